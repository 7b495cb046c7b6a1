"""The order in which real runs of several users get their GPUs."""

import json
import os
import shlex
import signal
from pathlib import Path

import psutil
import pytest

from gpumon.health.claim_stage import ClaimStage
from gpumon.model.catalogue import GPU
from gpumon.model.claims import stored_queue
from gpumon.model.points import Point
from gpumon.sampling.pipeline import Sample
from gpumon.sources.system import user_name
from tests.commands.test_jobs import answer
from tests.history import stored
from tests.standin import Process
from tests.support import TIMEOUT, wait_for
from tests.terminals import in_terminal
from tests.ticks import tick_at

SHOW_GPUS = ("printenv", "CUDA_VISIBLE_DEVICES")


def fields_of(gpus, hides_users=False):
    stage = ClaimStage(hides_users)
    points = [Point(GPU, (("uuid", gpu.uuid),), {"up": 1}, 0) for gpu in gpus]
    stage.close()
    return [point.fields for point in stage.process(Sample(tick_at(0), points)).points]


def test_six_runs_of_several_users_start_in_the_order_in_which_they_asked(
    gpumon, busy_gpus, start_as
):
    """The third asks for both GPUs. The runs for one do not pass it, though GPU 0 is free."""
    users, counts = [61001, 61002, 61003] * 2, [1, 1, 2, 1, 1, 1]
    first = {"CUDA_VISIBLE_DEVICES": "0"}
    runs = [
        start_as(
            *(user, "run", f"--free={count}", "sh", "-c", f"echo {number} >> order"),
            env=first if count == 1 else {},
        )
        for number, (user, count) in enumerate(zip(users, counts, strict=True), 1)
    ]
    for number, run in enumerate(runs, 1):
        run.wait_for_output(f"as number {number} in the queue")
    assert "Waiting for 2 GPUs, as number 3 in the queue: 2 " in runs[2].output()
    fields = wait_for(lambda: (f := fields_of(busy_gpus))[0]["host_waiting_runs"] == 6 and f)
    assert [each["waiting_runs"] for each in fields] == [6, 1]
    names = [user_name(os.getuid() or user) for user in users]
    assert [waiter.user for waiter in stored_queue(fields[0])] == names
    assert [waiter.count for waiter in stored_queue(fields[0])] == counts
    assert {w.user for w in stored_queue(fields_of(busy_gpus, hides_users=True)[0])} == {None}

    busy_gpus[0].set_processes([])
    assert runs[1].wait() == 0
    newcomer = ("run", "--free=1", "--wait=0", "true")
    wait_for(lambda: "number 5 in the queue: 1 kept for an earlier" in gpumon(*newcomer).stderr)
    assert Path("order").read_text().split() == ["1", "2"]
    top = gpumon("top", "--once").stdout
    assert "0 free, 1 claimed" in top and "for a waiting run" in top
    assert "GPU 0 claimed" in gpumon("top", "--free=1").stderr
    busy_gpus[1].set_processes([])
    assert [run.wait() for run in runs] == [0] * 6
    assert Path("order").read_text().split() == ["1", "2", "3", "4", "5", "6"]


def test_a_waiter_that_is_killed_or_suspended_blocks_no_one(gpumon, busy_gpus):
    gpumon.command = ["nohup", *gpumon.command]
    killed, stopped, paused, last = runs = [
        gpumon.start("run", "--free=1", *SHOW_GPUS) for _ in range(4)
    ]
    for run in runs:
        run.wait_for_output("Waiting")
    last.signal(signal.SIGHUP)
    killed.kill()
    stopped.signal(signal.SIGSTOP)
    paused.signal(signal.SIGTSTP)
    wait_for(lambda: psutil.Process(paused.pid).status() == psutil.STATUS_STOPPED)
    busy_gpus[0].set_processes([])
    assert last.wait() == 0
    stopped.signal(signal.SIGCONT)
    assert stopped.wait() == 0


def test_wait_gives_up_with_the_reason_and_its_own_status(gpumon, busy_gpus):
    done = gpumon("run", "--free=1", "--model=h100", "--wait=0.5", "--quiet", "touch", "ran")
    assert done.returncode == 75 and not Path("ran").exists()
    assert "waiting for 1 GPU (h100), as number 1 in the queue: 2 " in done.stderr


def test_a_hung_driver_does_not_outlast_wait_or_a_signal(gpumon, driver):
    driver.hang("nvmlInit")
    stopped = gpumon.start("run", "--free=1", "touch", "ran")
    wait_for(lambda: driver.calls("nvmlInit"))
    limited = gpumon.start("run", "--free=1", "--wait=0", "touch", "ran")
    stopped.signal(signal.SIGTERM)
    assert (stopped.wait(), limited.wait()) == (128 + signal.SIGTERM, 75)
    assert "waiting for the NVIDIA driver" in limited.output() and not Path("ran").exists()


def test_a_run_that_may_not_wait_gets_a_gpu_that_no_earlier_run_can_use(gpumon, busy_gpus):
    busy_gpus[1].set(name="NVIDIA L4")
    busy_gpus[1].set_processes([])
    gpumon.start("run", "--free=1", "--model=h100", "true").wait_for_output("Waiting")
    done = gpumon("run", "--free=1", "--wait=0", *SHOW_GPUS)
    assert (done.returncode, done.stdout.strip()) == (0, busy_gpus[1].uuid)


def test_ctrl_c_on_a_waiting_run_ends_a_shells_loop(gpumon, busy_gpus):
    run = shlex.join([*gpumon.command, "run", "--free=1", "true"])
    with in_terminal("bash", "-c", f"{run} 2> said; touch next") as (shell, keys):
        wait_for(lambda: Path("said").exists() and "Waiting" in Path("said").read_text())
        os.write(keys, b"\x03")
        assert shell.wait(TIMEOUT) == -signal.SIGINT
    assert not Path("next").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--wait=1m"], "--wait works only with --free"),
        (["--free=1", "--wait=soon"], "write it like"),
        (["--free=1", "--min_memory=nan"], "a number of GiB"),
    ],
)
def test_a_wrong_option_stops_the_run(gpumon, options, message):
    done = gpumon("run", *options, "true")
    assert done.returncode == 2 and message in done.stderr


def test_the_wait_is_stored_with_the_job(gpumon, busy_gpus, store):
    run = gpumon.start("run", "--free=1", "--json=run.json", *store.arguments, "true")
    run.wait_for_output("Waiting")
    busy_gpus[0].set_processes([])
    assert run.wait() == 0 and "after a wait of" in run.output()
    own = json.loads(Path("run.json").read_text())
    assert 0 < own["waited_seconds"] < 60
    job = wait_for(lambda: gpumon("job", own["run_id"], "--json", *store.arguments).stdout)
    assert json.loads(job)["waited_seconds"] == pytest.approx(own["waited_seconds"])


def test_the_daemon_stores_the_wait_of_a_run_that_stores_elsewhere(gpumon, busy_gpus, tmp_path):
    daemon = gpumon.start("--flush_interval=0.1", "--polling_interval=0.1")
    words = ("run", "--free=1", "sh", "-c", "echo $$ > pid; exec sleep 60")
    run = gpumon.start(*words, env={"XDG_STATE_HOME": tmp_path / "own"})
    run.wait_for_output("Waiting")
    busy_gpus[0].set_processes([])
    pid = wait_for(lambda: Path("pid").exists() and Path("pid").read_text())
    busy_gpus[0].set_processes([Process(int(pid))])
    daemon.wait_until(lambda: any("run_id" in row for row in stored("job_part")), "the job")
    (run_id,) = {row["run_id"] for row in stored("job_part") if "run_id" in row}
    assert answer(gpumon, "job", run_id)["waited_seconds"] > 0


def test_the_daemon_reads_the_queue_just_before_a_full_sample(gpumon, busy_gpus):
    stage = ClaimStage(hides_users=False, poll_seconds=3600)
    points = [Point(GPU, (("uuid", gpu.uuid),), {"up": 1}, 0) for gpu in busy_gpus]
    gpumon.start("run", "--free=1", "true").wait_for_output("Waiting")
    sample = Sample(tick_at(0)._replace(precedes_full=True), points)
    wait_for(lambda: "waiting_runs" in stage.process(sample).points[0].fields)
    stage.close()
