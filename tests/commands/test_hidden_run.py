"""A run beside a daemon, where only one of the two stores the process with its owner."""

import json
import sys
from pathlib import Path

import pytest

from tests.commands.test_jobs import WAITS, answer, pids
from tests.history import stored
from tests.standin import Process
from tests.support import wait_for


@pytest.mark.parametrize(("of_daemon", "of_run"), [([], ["--no_owners"]), (["--no_owners"], [])])
def test_it_is_not_said_to_have_shared_its_gpu_with_itself(gpumon, driver, of_daemon, of_run):
    Path("train.py").write_text(WAITS)
    gpumon.start("--flush_interval=0.1", "--polling_interval=0.1", *of_daemon)
    words = (*of_run, "--name=hid", "--json=run.json", "--polling_interval=0.1")
    run = gpumon.start("run", *words, sys.executable, "train.py")
    driver.gpus[1].set_processes([Process(*pids(1), utilization=90)])
    wait_for(lambda: len({point["user"] for point in stored("process")}) == 2)
    assert "shared" not in answer(gpumon, "job", "hid")["verdict"]
    Path("done").touch()
    assert run.wait() == 0
    seen = json.loads(Path("run.json").read_text())
    assert answer(gpumon, "job", "hid")["verdict"] == seen["verdict"]
