"""Reports and lists of jobs by project, and by the group that was stored with each holder."""

import json
from datetime import date
from pathlib import Path

import pytest

from gpumon.accounting.prices import Prices
from gpumon.accounting.projects import NO_PROJECTS, Assignment, Projects, read_projects
from gpumon.model.calendar import day_start_ns
from gpumon.model.catalogue import GROUP_TAG, NO_SCHEDULER_PROJECT, PROCESS, PROJECT_TAG
from gpumon.model.periods import HOUR, Period
from gpumon.queries import job_holders
from gpumon.queries.export import export
from gpumon.queries.jobs import list_jobs
from gpumon.queries.no_data import NothingRecorded
from gpumon.queries.report import build_report
from gpumon.queries.selection import Selection, unix_group
from gpumon.storage.ownerless import OwnerlessReader
from gpumon.storage.reader import OwnersHidden
from tests.queries.test_report_jobs import DAY_1, H100, OTHER_H100, T4, job, record
from tests.stores import START_NS, Store, at

NEW = {GROUP_TAG: "staff"}
ALWAYS = Period(0, 2**62)
FILE = Projects({"vision": [Assignment(ALWAYS, "filed")]})


def new_job(name, gpu, hours, owner=None, project=None, user="vision"):
    fields = {"job_program_id": name}
    if project:
        fields = {"run_id": name, "job_run_tags": json.dumps({"project": project})}
    return job([gpu], hours, user, NEW | (owner or {}), **fields)


def in_slurm(job_id, account, project=None):
    return {"job_id": job_id, "job_account": account, PROJECT_TAG: project or account}


def report(store, by="project", projects=NO_PROJECTS, period=DAY_1, host=None, **tags):
    with store.reader(host) as reader:
        return build_report(
            reader, period, by, Prices(gpu_hour=2), selection=Selection(tags), projects=projects
        )


def hours(store, *arguments, **options):
    held = report(store, *arguments, **options).usage.held
    return {k[0] if len(k) == 1 else k: round(row.gpu_hours, 6) for k, row in held.items()}


def jobs(store, projects=NO_PROJECTS, period=DAY_1, **tags):
    with store.reader() as reader:
        found = list_jobs(
            reader, period, at(10**6), Selection(tags), Prices(), "start", projects=projects
        )
    return {row.id: row.project for row in found.jobs}


def record_each_source(store):
    pod = {"pod": "0123456789ab", "pod_namespace": "speech-ns", PROJECT_TAG: "speech-ns"}
    tagged_host = [
        new_job("a", H100, (0, 3), in_slurm(1, "physics"), project="own"),
        new_job("b", OTHER_H100, (0, 0.5), pod),
        new_job("c", OTHER_H100, (0.5, 2.5), project="own"),
        new_job("d", T4, (0, 1), in_slurm(2, "forged", NO_SCHEDULER_PROJECT)),
    ]
    record(store, tagged_host, tags={"project": "lab"})
    plain_host = [new_job("e", H100, (0, 1.5)), new_job("f", T4, (0, 0.25), user="audio")]
    record(store, plain_host, host="node2")


@pytest.mark.parametrize("most_parts", [10**6, 0], ids=["whole record", "only tagged runs"])
def test_the_first_source_gives_the_project(store, monkeypatch, most_parts):
    monkeypatch.setattr(job_holders, "MAX_PARTS_READ_WHOLE", most_parts)
    record_each_source(store)
    expected = {"physics": 3, "speech-ns": 0.5, "own": 2, "lab": 1, "filed": 1.5, None: 0.25}
    assert hours(store, projects=FILE) == expected
    assert hours(store)[None] == 1.75
    assert hours(store, "project,user", FILE)[None, "audio"] == 0.25
    total, by_user = (report(store, by, FILE).usage.total for by in ("project", "user"))
    assert total._asdict() == pytest.approx(by_user._asdict())
    for project in filter(None, expected):
        assert hours(store, "user", FILE, project=[project]) == {"vision": expected[project]}
    inner = Period(at(2700), at(6300))
    assert hours(store, period=inner, project=["own", "physics"]) == {"own": 1, "physics": 1}
    with pytest.raises(NothingRecorded, match="project=forged"):
        report(store, project=["forged"])


def test_with_many_jobs_a_rows_use_is_right_or_unknown(tmp_path, monkeypatch):
    record_each_source(store := Store(tmp_path))
    tagged = new_job("h", T4, (1, 2), project="own", user="audio")
    record(store, [new_job("g", T4, (0, 1), user="audio"), tagged], host="node3")

    def use():
        usage = report(store).usage
        rows = {"all": usage.all_held, **usage.held}
        return {key: (row.utilization_percent, row.peak_memory_bytes) for key, row in rows.items()}

    whole = use()
    monkeypatch.setattr(job_holders, "MAX_PARTS_READ_WHOLE", 0)
    quick = use()
    assert None not in whole[None,] and quick[None,] == (None, None)
    assert quick["own",] == whole["own",] and quick["all"] == whole["all"]


def test_a_job_has_the_project_of_its_hours(store):
    record_each_source(store)
    expected = {"1": "physics", "0123456789ab": "speech-ns", "c": "own", "2": "lab"}
    assert jobs(store, FILE) == expected | {"e": "filed", "f": None}
    assert {key[1]: key[0] for key in hours(store, "project,job", FILE)} == jobs(store, FILE)
    assert jobs(store, FILE, project=["own", "filed"]) == {"c": "own", "e": "filed"}


def test_a_run_cannot_pose_as_the_scheduler(tmp_path):
    forged = json.dumps({PROJECT_TAG: "forged", "job_account": "forged", GROUP_TAG: "forged"})
    record(store := Store(tmp_path), [job(owner=NEW, run_id="a", job_run_tags=forged)])
    assert hours(store, "project,group") == {(None, "staff"): 1}
    assert jobs(store) == {"a": None}


def test_a_daemons_projects_keep_their_unheld_time(store):
    record(store, [new_job("a", H100, (0, 1))], tags={"project": "lab"})
    assert report(store).usage.held["lab",].unheld_gpu_hours == pytest.approx(8)


def test_released_data_with_the_tag_keeps_its_rows_beside_new_data(store):
    account = {"job_id": 1, "job_account": "physics"}
    record(store, [job(owner=account)], (0, 2), {"project": "lab"})
    record(store, [job(owner={"pod": "ab", "pod_namespace": "ns"})], (0, 2), host="node2")
    released = Period(at(0), at(7201))
    before = report(store, period=released).usage.held
    assert {key: round(row.unheld_gpu_hours) for key, row in before.items()} == {
        ("lab",): 5,
        (None,): 5,
    }
    later = [new_job("a", H100, (3, 6), in_slurm(2, "physics"))]
    record(store, later, (3, 6), {"project": "lab"})
    assert report(store, period=released).usage.held == before
    assert hours(store) == {"physics": 3, "lab": 1, None: 1}
    assert hours(store, host="node2") == {None: 1}
    assert jobs(store) == {"1": "lab", "ab": None, "2": "physics"}


def test_released_accounts_are_projects_and_stay_so_when_a_tag_comes_into_use(store):
    account, pod = {"job_id": 1, "job_account": "physics"}, {"pod": "ab", "pod_namespace": "ns"}
    record(store, [job(hours=(0, 3), owner=account), job([T4], (0, 3), owner=pod)])
    assert hours(store) == {"physics": 3, "ns": 3}
    later = [new_job("a", H100, (4, 5), project="own"), new_job("b", T4, (4, 6))]
    record(store, later, (4, 7), {"project": "lab"})
    assert hours(store) == {"physics": 3, "ns": 3, "own": 1, "lab": 2}


def test_a_released_runs_tag_still_wins_over_its_account(store):
    tags = json.dumps({"project": "own"})
    account = {"job_id": 1, "job_account": "physics"}
    record(store, [job(owner=account, run_id="a", job_run_tags=tags)])
    record(store, [new_job("b", H100, (0, 2), in_slurm(2, "physics"), "own")], host="node2")
    assert hours(store) == {"own": 1, "physics": 2}


def test_a_lines_dates_divide_a_job(store):
    Path("projects.csv").write_text(
        "user,project,from,until\nvision,old,,2026-01-02\nvision,new,2026-01-03,\n"
    )
    projects = read_projects(Path("projects.csv"))
    cut = (day_start_ns(date(2026, 1, 3)) - START_NS) / HOUR
    first = int(cut) - 2
    running = [new_job("a", H100, (first, first + 5))]
    record(store, running, (first, first + 5))
    days = Period(at(0), at(4 * 86_400))
    expected = {"old": cut - first, "new": first + 5 - cut}
    # The sample at midnight books the five minutes before it.
    by_ledger = hours(store, "project", projects, days)
    assert by_ledger == pytest.approx(expected, abs=0.1)
    by_job = hours(store, "project,job", projects, days)
    assert {key[0]: held for key, held in by_job.items()} == by_ledger
    assert hours(store, "user", projects, days, project=["new"]) == {"vision": by_ledger["new"]}
    assert jobs(store, projects, days, project=["new"]) == {"a": "old"}
    after = days._replace(start_ns=at(cut * 3600))
    assert jobs(store, projects, after) == {"a": "new"}
    assert not jobs(store, projects, after, project=["old"])


def test_hidden_owners_hide_projects(tmp_path):
    record(store := Store(tmp_path), [new_job("a", H100, (0, 1), in_slurm(1, "physics"))])
    with store.reader() as reader:
        for by, tags in (("project", {}), ("host", {"project": ["physics"]}), (PROJECT_TAG, {})):
            with pytest.raises(OwnersHidden):
                build_report(OwnerlessReader(reader), DAY_1, by, Prices(), False, Selection(tags))


def test_the_stored_group_counts_and_only_older_data_takes_todays(store):
    today = unix_group("root")
    moved = [job([H100], (0, 2), "root", {GROUP_TAG: "optics"}, job_program_id="a")]
    moved += [job([H100], (2, 3), "root", {GROUP_TAG: "lasers"}, job_program_id="b")]
    moved += [job([T4], (0, 1), "deleted-user", {GROUP_TAG: "optics"}, job_program_id="c")]
    record(store, moved)
    assert hours(store, "group") == {"optics": 3, "lasers": 1}
    assert not any("group" in note for note in report(store, "group").notes)
    record(store, [job(hours=(0, 0.5), user="root", job_program_id="d")], host="node2")
    assert hours(store, "group") == {"optics": 3, "lasers": 1, today: 0.5}
    assert any("knows it today" in note for note in report(store, "group").notes)
    assert hours(store, "user", group=["optics"]) == {"root": 2, "deleted-user": 1}
    assert hours(store, "user", group=[today]) == {"root": 0.5}
    assert jobs(store, group=["lasers", today]).keys() == {"b", "d"}
    with store.reader() as reader:
        points = export(reader, PROCESS, DAY_1, Selection({"group": ["lasers"]})).points
        assert {point.tag(GROUP_TAG) for point in points} == {"lasers"}
