"""How gpumon learns that a job has failed."""

import json
import signal
import time
from pathlib import Path

import pytest

from gpumon.jobs import slurm_endings
from gpumon.jobs.endings import Ending
from gpumon.model.errors import PartErrors
from gpumon.sources.processes.oom import OomKills
from tests.history import stored
from tests.standin import Process
from tests.stores import happening
from tests.support import wait_for


@pytest.mark.parametrize(
    ("ending", "is_failure"),
    [
        (Ending(137, signal.SIGKILL, OomKills(in_cgroup=1)), True),
        (Ending(137, signal.SIGKILL), False),
        (Ending(134), True),
        (Ending(138, signal.SIGUSR1), False),
        (Ending(), False),
    ],
)
def test_a_signal_is_a_failure_only_if_no_person_can_have_sent_it(ending, is_failure):
    assert ending.is_known_failure == is_failure


def test_slurm_is_asked_until_a_job_has_its_last_state(tmp_path, monkeypatch):
    # Job 3 still runs at the first question.
    (tmp_path / "squeue").write_text(
        f"#!/bin/sh\ncd {tmp_path}\nprintf '1|CANCELLED\\n2|TIMEOUT\\n4|COMPLETED\\n'\n"
        "if [ -e asked ]; then echo '3|OUT_OF_MEMORY'; else echo '3|RUNNING'; fi\n: >asked\n"
    )
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(slurm_endings, "ASK_SECONDS", 0.01)
    endings = slurm_endings.SlurmEndings(PartErrors())
    fields = {"job_kind": "scheduler", "user": "vision", "duration_seconds": 600}
    found = endings.follow(
        happening(time.time_ns(), "job_end", job_id=job_id, **fields) for job_id in "1243"
    )
    wait_for(lambda: found.extend(endings.follow([])) or found)
    endings.close()
    assert [(each.tag("kind"), each.fields["job_id"]) for each in found] == [("job_failed", "3")]
    assert found[0].fields["duration_seconds"] >= 600


@pytest.mark.parametrize(("is_stopped", "cause"), [(False, "failed"), (True, "at_work")])
def test_a_run_that_exits_with_an_error_has_failed_unless_it_was_stopped(
    gpumon, driver, is_stopped, cause
):
    daemon = gpumon.start("--flush_interval=0.1", "--polling_interval=0.1")
    script = "trap 'exit 1' TERM; echo $$ >pid; until [ -e done ]; do sleep 0.1; done; exit 1"
    run = gpumon.start("run", "--polling_interval=0.1", "sh", "-c", script)
    pid = wait_for(lambda: Path("pid").exists() and Path("pid").read_text())
    driver.gpus[1].set_processes([Process(int(pid), utilization=90)])
    wait_for(lambda: sum("cause_work_seconds" in row for row in stored("process")) > 1)
    if is_stopped:
        run.signal(signal.SIGTERM)
    else:
        Path("done").touch()
    assert run.wait() == 1
    driver.gpus[1].set_processes([])
    assert daemon.stop() == 0
    answer = json.loads(gpumon("report", "--json", "--where=command=sh").stdout)
    largest = max(answer["hours_by_cause"], key=lambda each: each["gpu_hours"])
    assert largest["cause"] == cause
