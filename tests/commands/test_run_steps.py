"""Steps that real processes mark under a real `gpumon run`."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.commands.test_jobs import answer
from tests.commands.test_run import JOB, finish, read_summary, start_job, wait_for_samples
from tests.standin import Process
from tests.support import free_port, wait_for

PRELUDE = """
import multiprocessing, os, signal, subprocess, sys, time
import gpumon

def train(steps, barrier=None):
    for _ in range(steps):
        gpumon.step(tokens=10)
        barrier and barrier.wait()

def ranks(method, world_size="2"):
    os.environ["WORLD_SIZE"] = world_size
    context = multiprocessing.get_context(method)
    barrier = context.Barrier(2)
    both = [context.Process(target=train, args=(20, barrier)) for _ in range(2)]
    [each.start() for each in both], [each.join() for each in both]

if __name__ == "__main__":
    exec(sys.argv[1])
"""
TRAIN = f"{sys.executable} train.py"


@pytest.fixture(autouse=True)
def script(driver, isolated):
    Path("train.py").write_text(PRELUDE)


@pytest.mark.parametrize(
    ("code", "steps", "tokens"),
    [
        ("train(3); ranks('fork'); ranks('spawn')", 43, 830),
        ("ranks('fork', world_size='1')", None, 400),
        ("train(7); os.kill(os.getpid(), signal.SIGKILL)", 7, 70),
        ("subprocess.run([sys.executable, 'train.py', 'train(5)'], env={}); train(2)", 7, 70),
        ("train(3); os.closerange(3, 99); train(3)", 6, 60),
    ],
)
def test_no_step_is_lost_or_counted_twice(gpumon, code, steps, tokens):
    gpumon("run", "--json=run.json", sys.executable, "train.py", code, env={"TMPDIR": "/proc"})
    work = read_summary()["throughput"]
    assert (work["steps"], work["tokens"]) == (steps, tokens)


def test_a_signal_handler_may_mark_steps_even_within_the_first_call(gpumon):
    code = "signal.signal(signal.SIGALRM, lambda *_: gpumon.step());"
    code += "signal.setitimer(0, 1e-3, 1e-3); train(50_000); signal.setitimer(0, 0)"
    assert gpumon("run", "--json=run.json", sys.executable, "train.py", code).returncode == 0
    assert read_summary()["throughput"]["tokens"] == 500_000


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_job_goes_on_without_its_wrapper(gpumon, number):
    code = (
        f"train(1); os.kill(os.getppid(), {number}); train(9999); ranks('fork'); open('end', 'w')"
    )
    running = gpumon.start("run", sys.executable, "train.py", code)
    wait_for(Path("end").exists)
    assert "Traceback" not in running.output()


def test_gpumon_job_has_the_runs_figures_at_its_own_prices(gpumon, driver, store):
    options = (*store.arguments, "--gpu_hour_price=3600", "--html=run.html")
    running, pid = start_job(gpumon, *options, script=f"{TRAIN} 'train(50)'; {JOB}")
    driver.gpus[0].set_processes([Process(pid, utilization=90)])
    wait_for_samples(running, driver)
    own = finish(running, driver)
    work, total = own["throughput"], own["total"]
    assert work["joules_per_token"] == pytest.approx(total["energy_joules"] / 500)
    assert work["cost_per_million_tokens"] == pytest.approx(total["held_seconds"] * 2000)
    store.settle(time.time_ns())
    again = answer(gpumon, "job", own["run_id"], *store.arguments, "--gpu_hour_price=7200")
    doubled = {name: 2 * work[name] for name in ("cost_per_step", "cost_per_million_tokens")}
    assert again["throughput"] == pytest.approx(work | doubled)
    for text in (running.output(), Path("run.html").read_text()):
        assert "500 tokens: " in text
        assert "This estimates MFU" in text


def test_the_runs_of_a_batch_job_on_two_hosts_are_joined(gpumon):
    meet = (
        "open(os.environ['RANK'], 'w')\nwhile not all(map(os.path.exists, '01')): time.sleep(0.01)"
    )
    command = (sys.executable, "train.py", f"train(10); {meet}\ntrain(10)")
    runs = [
        gpumon.start(
            *("run", f"--hostname=node{rank}", f"--json={rank}.json", *command),
            env={"SLURM_JOB_ID": 77, "RANK": rank, "WORLD_SIZE": 2},
        )
        for rank in range(2)
    ]
    assert [run.wait() for run in runs] == [0, 0]
    names = ("steps", "tokens", "ranks", "world_size")
    one, job = json.loads(Path("0.json").read_text()), answer(gpumon, "job", 77)
    assert [one["throughput"][name] for name in names] == [20, 200, 1, 2]
    assert [job["throughput"][name] for name in names] == [20, 400, 2, 2]


@pytest.mark.frameworks
def test_a_restart_by_torchrun_adds_up(gpumon):
    code = """
train(10)
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    open(os.environ["RANK"], "w")
    while not all(map(os.path.exists, "01")): time.sleep(0.01)
    sys.exit(1)
"""
    gpumon("run", "--json=run.json", *torchrun("--max_restarts=1"), "train.py", code)
    work = read_summary()["throughput"]
    assert (work["steps"], work["tokens"], work["ranks"]) == (20, 400, 2)


@pytest.mark.frameworks
def test_a_trainers_tokens_count_once_under_torchrun(gpumon):
    code = "from tests.library.training import token_trainer; token_trainer().train()"
    env = {"PYTHONPATH": os.pathsep.join(sys.path), "HF_HUB_OFFLINE": 1}
    result = gpumon("run", "--json=run.json", *torchrun(), "train.py", code, env=env, timeout=200)
    assert result.returncode == 0, result.stderr
    work = read_summary()["throughput"]
    assert (work["steps"], work["tokens"], work["ranks"]) == (4, 2 * 16 * 3, 2)


def torchrun(*options):
    local = ("--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}")
    return sys.executable, "-m", "torch.distributed.run", *local, *options
