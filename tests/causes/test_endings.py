"""How gpumon learns that a job has failed."""

import signal
import time

import pytest

from gpumon.jobs import slurm_endings
from gpumon.jobs.endings import Ending
from gpumon.model.errors import PartErrors
from gpumon.sources.processes.oom import OomKills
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
