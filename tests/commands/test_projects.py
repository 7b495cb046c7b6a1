"""Projects on the command line, in doctor, and from scraped metrics."""

import json
from pathlib import Path

import pytest

from gpumon.model.catalogue import GROUP_TAG, PROJECT_TAG
from gpumon.model.periods import MILLISECOND, SECOND
from tests.stores import START_NS, at

DAY_1 = ("--since=2026-01-01T00:00Z", "--until=2026-01-02T00:00Z")


@pytest.mark.parametrize("command", [("report",), ("jobs",), ("job", "last")], ids=" ".join)
def test_a_bad_file_gets_one_message(gpumon, command):
    Path("projects.csv").write_text("user,project\nvision,atlas\nvision,bison\n")
    done = gpumon(*command, "--projects=projects.csv")
    assert done.returncode == 2
    assert "projects.csv, line 3: its days overlap with those of line 2" in done.stderr


def test_doctor_checks_the_file(gpumon, driver, monkeypatch):
    monkeypatch.setenv("GPUMON_PROJECTS", str(path := Path("projects.csv").resolve()))
    path.write_text("user,project\nvision,atlas\nspeech,atlas\n")
    assert "2 users" in " ".join(gpumon("doctor").stdout.split())
    path.write_text("user,project\n,atlas\n")
    assert "line 2: it has no user" in " ".join(gpumon("doctor").stdout.split())


def test_scraped_metrics_have_projects_and_groups(gpumon, victoria):
    board = f'host="n",gpu="0",uuid="GPU-0",project="lab",counted_since="{START_NS // SECOND}"'
    in_slurm = f',user="vision",job_id="9",job_account="physics",{PROJECT_TAG}="physics"'
    series = [
        ("up", "", 0),
        ("process_processes", f'{in_slurm},{GROUP_TAG}="optics"', 1),
        ("booked_interval_seconds_total", "", 1),
        ("process_booked_held_seconds_total", f'{in_slurm},{GROUP_TAG}="optics"', 0.75),
        ("process_booked_held_seconds_total", f',user="speech",{GROUP_TAG}="lasers"', 0.25),
    ]
    lines = [
        f"projects_{name}{{{board}{owner}}} {share * second} {at(second) // MILLISECOND}"
        for second in (60, 3600)
        for name, owner, share in series
    ]
    victoria.request("POST", "/api/v1/import/prometheus", "\n".join(lines).encode())
    victoria.flush()
    store = (f"--host={victoria.url}", "--series_name=projects")
    done = gpumon("report", *store, *DAY_1, "--by=project,group", "--json")
    held = (row for row in json.loads(done.stdout)["rows"] if row["kind"] == "held")
    assert {(row["project"], row["group"]): row["gpu_hours"] for row in held} == pytest.approx(
        {("physics", "optics"): 0.75, ("lab", "lasers"): 0.25}
    )
