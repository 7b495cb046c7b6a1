"""Real jobs under `gpumon run`, and beside a daemon."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpumon.sources.processes.slurm import MAX_AT_ONCE, SlurmJobs
from tests.commands.test_jobs import WAITS, answer, pids
from tests.history import events, stored
from tests.standin import Process
from tests.support import wait_for

MIB, GIB = 2**20, 2**30
BURNS = "import time\nwhile time.process_time() < 0.6: pass\n"
FORKS = """
import os, time
data = b"x" * 100 * 2**20
for _ in range(4):
    if not os.fork():
        while not os.path.exists("done"):
            time.sleep(0.05)
        os._exit(0)
"""


def fake_squeue(monkeypatch, script):
    Path("bin").mkdir()
    Path("bin/squeue").write_text(f"#!/bin/sh\n{script}\n")
    Path("bin/squeue").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")


def ask_slurm(monkeypatch):
    details = "9 1700000000 0 N/A N/A OK cpu=32,mem=256G,node=1,billing=32"
    fake_squeue(monkeypatch, f'case "$4" in --format*) echo "9|9|a|u|n";; *) echo {details};; esac')


def test_a_run_counts_children_that_no_sample_has_seen_and_opens_again(gpumon, driver):
    Path("burn.py").write_text(BURNS)
    script = f"{sys.executable} burn.py; {sys.executable} burn.py"
    done = gpumon("run", "--json=run.json", "--html=run.html", "sh", "-c", script)
    used = json.loads(Path("run.json").read_text())["resources"]
    assert 1.15 < used["cpu_cores_used"] * used["measured_seconds"] < 1.6
    assert used["cpu_cores_allowed"] == len(os.sched_getaffinity(0))
    assert (used["source"], used["cpu_is_requested"]) == ("processes", False)
    assert "Cores and RAM" in done.stderr
    assert "Cores and RAM" in Path("run.html").read_text()
    assert answer(gpumon, "job", "last")["resources"] == used


def test_the_daemon_measures_a_job_with_no_wrapper_and_what_it_asked_slurm_for(
    gpumon, driver, monkeypatch
):
    ask_slurm(monkeypatch)
    Path("train.py").write_text(FORKS + WAITS)
    gpumon.start("--flush_interval=0.1")
    with subprocess.Popen([sys.executable, "train.py"], env=os.environ | {"SLURM_JOB_ID": "9"}):
        try:
            for gpu in driver.gpus:
                gpu.set_processes([Process(*pids(1), utilization=90)])
            wait_for(lambda: events("job_start"))
            used = wait_for(lambda: answer(gpumon, "job", "9")["resources"], timeout=60)
        finally:
            Path("done").touch()
    assert 100 * MIB < used["peak_ram_bytes"] < 150 * MIB
    assert (used["cpu_cores_allowed"], used["ram_limit_bytes"]) == (32, 256 * GIB)
    assert used["cpu_cores_used"] < 0.5


def test_a_run_keeps_its_request_while_the_driver_lists_its_ended_process(
    gpumon, driver, monkeypatch
):
    ask_slurm(monkeypatch)
    Path("train.py").write_text(WAITS)
    words = ("--json=run.json", "--polling_interval=0.1")
    run = gpumon.start("run", *words, sys.executable, "train.py", env={"SLURM_JOB_ID": 9})
    driver.gpus[0].set_processes([Process(*pids(1), utilization=90)])
    wait_for(
        lambda: any(row.get("resources_cores_are_requested") for row in stored("job_progress"))
    )
    Path("done").touch()
    assert run.wait() == 0
    used = json.loads(Path("run.json").read_text())["resources"]
    assert (used["cpu_cores_allowed"], used["ram_limit_bytes"]) == (32, 256 * GIB)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ("OK cpu=64,mem=512G,node=2,billing=64,gres/gpu=8", (32, 256 * GIB)),
        ("OK cpu=3,mem=3000M,node=1", (3, 3000 * MIB)),
        ("YES cpu=2K,mem=1.50T,node=16", (128, 96 * GIB)),
        ("OK cpu=8,mem=40G,node=1,gres/gpumem=80G", (8, 40 * GIB)),
        ("OK cpu=8,node=1,billing=8", (8, 0)),
        ("NO cpu=128,mem=16G,node=1", (0, 0)),
        ("OK N/A", (None, None)),
        ("OK", (None, None)),
    ],
)
def test_a_request_is_that_for_one_host(monkeypatch, columns, expected):
    details = f"9 1700000000 0 N/A N/A {columns}"
    script = f'case "$4" in --format*) echo "9|9|a|u|n";; *) echo {details};; esac'
    fake_squeue(monkeypatch, script)
    slurm = SlurmJobs()
    slurm.describe("9")
    found = wait_for(lambda: slurm.launch("9"))
    assert (found.get("job_request_cores"), found.get("job_request_ram_bytes")) == expected


def test_many_new_jobs_wait_their_turn_at_slurm(monkeypatch):
    script = """
        touch running/$$; ls running | wc -l >>counts
        until [ -e go ]; do sleep 0.02; done
        rm running/$$"""
    fake_squeue(monkeypatch, script)
    Path("running").mkdir()
    slurm = SlurmJobs()
    for job_id in range(20):
        slurm.describe(str(job_id))
    wait_for(lambda: len(os.listdir("running")) >= MAX_AT_ONCE)
    Path("go").touch()
    wait_for(lambda: len(slurm.unanswered) == 20)
    counts = [*map(int, Path("counts").read_text().split())]
    assert (len(counts), max(counts)) == (20, MAX_AT_ONCE)
