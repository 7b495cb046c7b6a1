"""The file of --projects."""

import random
from datetime import date, timedelta
from pathlib import Path

import pytest

from gpumon.accounting.projects import read_projects
from gpumon.model.calendar import day_start_ns
from gpumon.model.errors import UsageError
from gpumon.model.periods import Period


def read(*lines):
    Path("projects.csv").write_text("\n".join(lines))
    return read_projects(Path("projects.csv"))


def test_the_last_day_is_included():
    projects = read("user,project,from,until", "vision,atlas,2026-11-02,2026-11-30")
    start_ns, end_ns = map(day_start_ns, (date(2026, 11, 2), date(2026, 12, 1)))
    found = [projects.of("vision", t) for t in (start_ns - 1, start_ns, end_ns - 1, end_ns)]
    assert found == [None, "atlas", "atlas", None]
    assert projects.changes(Period(start_ns, end_ns + 1)) == [end_ns]


def test_a_spreadsheets_spelling_does_not_matter():
    projects = read(
        *("Our projects;;", "", "Login;Grant;Valid until", "Vision;Atlas;31.12.9999"),
        *(";;", "\uff53peech ;ATLAS;", "audio;;"),
    )
    users = ("vision", "Speech", "audio", "other", None)
    assert [projects.of(user, 10**18) for user in users] == ["Atlas", "Atlas", None, None, None]


def test_without_last_days_a_line_holds_until_the_users_next():
    rng = random.Random(29)
    days = sorted(date(2026, 1, 1) + timedelta(n) for n in rng.sample(range(365), 20))
    lines = [f"vision,p{number},{day}" for number, day in enumerate(days)]
    projects = read("user,project,from", *rng.sample(lines, len(lines)))
    assert [projects.of("vision", day_start_ns(day)) for day in days] == [
        projects.of("vision", day_start_ns(day) - 1) for day in (*days[1:], date(2030, 1, 1))
    ]
    assert len({projects.of("vision", day_start_ns(day)) for day in days}) == len(days)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["vision,a,,", "speech,a,,", "Vision,b,,"], "line 4: .* line 2"),
        (["vision,b,2026-03-01,", "vision,a,,2026-03-01"], "line 3: .* line 2"),
        (["vision,a,2026-01-01,", "vision,b,2026-03-01,2026-03-02"], "line 3: .* line 2"),
        (["vision,a,2026-03-02,2026-03-01"], "line 2: it ends on 2026-03-01, before"),
        ([",a,,"], "line 2: it has no user"),
        (['"vision, speech",a,,'], "line 2: .* Give each user a line"),
    ],
)
def test_a_wrong_line_is_named(lines, message):
    with pytest.raises(UsageError, match=message):
        read("user,project,from,until", *lines)
