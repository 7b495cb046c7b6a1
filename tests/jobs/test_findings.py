"""The kinds of finding as a set: how they are found, and their page in the manual."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from gpumon.jobs.findings import kinds
from gpumon.jobs.verdict import OUTCOMES
from tests.support import ROOT

SCRIPT = runpy.run_path(str(ROOT / "scripts/verdicts_page.py"))
NEW_KIND = """
from gpumon.jobs.findings import Finding, Kind

def find(job):
    if any(gpu.total.mean("fan_percent") > 90 for gpu in job.gpus):
        yield Finding("loud", (), "The fan was fast.")

KIND = Kind("loud", 75, "Loud", "Close the door.", find, readings=("fan_percent",))
"""
USE_NEW_KIND = """
from pathlib import Path
from tests.queries.test_job_verdicts import stored_codes
from tests.queries.test_jobs import RESTING, Store, between, kinds, opened, record

store, gpu = Store(Path("store")), RESTING | {"fan_percent": 99}
record(store, "node1", between(0, 60, gpu, {"throttle_thermal": 1}), owner={"job_id": 7})
print(*stored_codes(store))
print(*kinds(opened(store, "7")))
"""


def test_one_new_file_adds_a_kind_to_the_daemon_and_to_stored_jobs(tmp_path):
    shutil.copytree(ROOT / "gpumon", tmp_path / "gpumon")
    (tmp_path / "gpumon/jobs/findings/loud.py").write_text(NEW_KIND)
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    command = [sys.executable, "-c", USE_NEW_KIND]
    output = subprocess.check_output(command, env=environment, text=True)
    assert output.splitlines() == ["thermal loud idle"] * 2


def test_each_kind_has_the_name_of_its_file_and_not_that_of_an_outcome():
    files = Path(ROOT, "gpumon/jobs/findings").glob("[!_]*.py")
    assert kinds().keys() == {path.stem for path in files}
    assert kinds().keys().isdisjoint(OUTCOMES)


def test_the_manual_is_current_and_has_every_threshold_and_outcome():
    manual = (ROOT / "docs/verdicts.md").read_text()
    assert manual == SCRIPT["page"](), "run python scripts/verdicts_page.py"
    thresholds = {
        f"| `{name}` | {value} |"
        for module in SCRIPT["kind_modules"]().values()
        for name, value in vars(module).items()
        if name.isupper() and isinstance(value, int | float)
    }
    assert [row for row in thresholds if row not in manual] == []
    assert [outcome for outcome in OUTCOMES if f"| `{outcome}` |" not in manual] == []
