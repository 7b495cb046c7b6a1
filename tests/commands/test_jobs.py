"""gpumon jobs and gpumon job, and what run gives a researcher."""

import getpass
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from gpumon.sources.processes.cgroups import workload
from gpumon.sources.processes.commands import short_command
from tests.history import events, stored
from tests.standin import Process
from tests.support import free_port, wait_for

WAITS = """
import os, sys, time
with open(f"{os.getpid()}.pid", "w") as file:
    file.write(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
while not os.path.exists("done"):
    time.sleep(0.02)
sys.exit(int(os.environ.get("STATUS", 0)))
"""


def answer(gpumon, *words):
    result = gpumon(*words, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def pids(count):
    wait_for(lambda: len(list(Path().glob("*.pid"))) >= count)
    return sorted(int(path.stem) for path in Path().glob("*.pid"))


def free(driver):
    for gpu in driver.gpus:
        gpu.set(memory_used=0, utilization=0)


@pytest.fixture(autouse=True)
def script(isolated):
    Path("train.py").write_text(WAITS)


def test_a_run_beside_a_daemon_is_one_job_whose_verdict_opens_again(gpumon, driver):
    gpumon.start("--flush_interval=0.1")
    words = ("--name=lr 3e-4", "--tag=seed=1", "--json=run.json", "--polling_interval=0.1")
    run = gpumon.start("run", *words, sys.executable, "train.py", env={"STATUS": 139})
    driver.gpus[1].set_processes([Process(*pids(1), utilization=90)])
    wait_for(lambda: events("job_start"))
    (running,) = answer(gpumon, "jobs")["jobs"]
    Path("done").touch()
    assert run.wait() == 139
    driver.gpus[1].set_processes([])
    own = json.loads(Path("run.json").read_text())
    assert f"ID {own['run_id']}" in run.output()
    (job,) = answer(gpumon, "jobs", "--where=seed=1")["jobs"]
    assert (running["id"], running["state"]) == (own["run_id"], "running")
    assert [job[name] for name in ("id", "state", "name", "gpus", "exit_status")] == [
        *(own["run_id"], "ended", "lr 3e-4", 1, 139)
    ]
    again = answer(gpumon, "job", job["id"])
    assert again.keys() == own.keys()
    assert again["tags"] == {"seed": "1"}
    assert [again[name] for name in ("findings", "notes")] == [own["findings"], own["notes"]]
    assert [gpu["gpu"] for gpu in again["gpus"]] == [1]
    assert "<svg" in gpumon("job", job["id"], "--html").stdout


def test_two_runs_of_one_script_on_one_gpu_share_its_bill(gpumon, driver):
    runs = [gpumon.start("run", "--polling_interval=0.1", sys.executable, "train.py") for _ in "ab"]
    driver.gpus[0].set_processes([Process(pid, n * 2**30) for n, pid in enumerate(pids(2), 1)])
    wait_for(lambda: len(events("run_start")) == 2)
    assert gpumon("--duration=1").returncode == 0
    Path("done").touch()
    assert [run.wait() for run in runs] == [0, 0]
    jobs = answer(gpumon, "jobs")["jobs"]
    held = answer(gpumon, "report")["held"]
    assert [job["gpu_hours"] for job in jobs] == pytest.approx([held["gpu_hours"] / 2] * 2)
    thirds = [held["energy_kwh"] / 3, 2 * held["energy_kwh"] / 3]  # by memory, as neither works
    assert sorted(job["energy_kwh"] for job in jobs) == pytest.approx(thirds)
    peaks = [answer(gpumon, "job", job["id"])["total"]["peak_memory_bytes"] for job in jobs]
    assert peaks == [job["peak_memory_bytes"] for job in jobs]
    assert sorted(peaks) == [2**30, 2**31]


@pytest.mark.parametrize("variables", [{}, {"SLURM_JOB_ID": "4711"}])
def test_a_run_with_no_owners_beside_a_daemon_is_listed_once(gpumon, driver, variables):
    gpumon.start("--flush_interval=0.1")
    words = ("--no_owners", "--name=secret", "--polling_interval=0.1", sys.executable, "train.py")
    run = gpumon.start("run", *words, env=variables)
    driver.gpus[1].set_processes([Process(*pids(1), utilization=90)])
    wait_for(lambda: events("job_start"))
    Path("done").touch()
    assert run.wait() == 0
    # The stand-in still lists the process that has ended, which is then of the user "unknown".
    (job,) = (job for job in answer(gpumon, "jobs")["jobs"] if job["user"] != "unknown")
    assert (job["user"], job["id"]) == (getpass.getuser(), variables.get("SLURM_JOB_ID", job["id"]))
    for name in (job["id"], "last", "secret"):
        assert answer(gpumon, "job", name)["version"]


def test_no_owners_hides_jobs(gpumon, driver):
    driver.gpus[0].set_processes([Process(os.getpid())])
    assert gpumon("--no_owners", "--duration=0.5").returncode == 0
    assert gpumon("run", "--no_owners", "true").returncode == 0
    text = json.dumps([stored(name) for name in ("event", "job", "process")])
    assert not events("job_start")
    assert f'"{getpass.getuser()}"' not in text
    assert "true" not in text


@pytest.mark.parametrize(
    ("variables", "job_id"),
    [
        ({"PBS_JOBID": "12[3].head", "PBS_JOBNAME": "n", "PBS_ACCOUNT": "a"}, "12[3]"),
        (
            {"LSB_JOBID": "40", "LSB_JOBINDEX": "0", "LSB_JOBNAME": "n", "LSB_PROJECT_NAME": "a"},
            "40",
        ),
    ],
)
def test_a_schedulers_job_is_known_by_its_environment(gpumon, driver, variables, job_id):
    with subprocess.Popen([sys.executable, "train.py"], env=variables | {"KEY": "secret"}) as job:
        driver.gpus[0].set_processes([Process(*pids(1))])
        assert gpumon("--duration=0.5").returncode == 0
        job.kill()
    found = answer(gpumon, "job", f"{job_id}.head")
    assert (found["run_id"], found["name"], found["account"]) == (job_id, "n", "a")
    assert "secret" not in json.dumps([stored(name) for name in ("event", "job", "process")])


@pytest.mark.parametrize(
    ("cgroup", "job_id"),
    [
        ("4:memory:/pbs_jobs.service/jobid/123.head", "123"),
        ("4:cpuset:/torque/55[2].head", "55[2]"),
        ("0::/lsf/cluster1/job.771.9001.1700000000", "771"),
    ],
)
def test_or_by_its_cgroup(cgroup, job_id):
    assert workload(cgroup, Path("/none/1"))["job_id"] == job_id


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (
            "torchrun --nproc_per_node 8 --rdzv-conf a=b.py a/train.py --key s.py",
            "torchrun train.py",
        ),
        ("python /env/bin/torchrun -m pkg.train --key s", "torchrun pkg.train"),
        ("python3 /env/bin/accelerate launch --config_file c.yaml run.py", "accelerate run.py"),
        ("mpirun -np 4 ./solver secret", "mpirun"),
    ],
)
def test_a_launcher_is_named_with_its_script(words, name):
    assert short_command(words.split()) == name


def test_logs_are_judged_and_compared(gpumon):
    for name, use in {"slow.csv": 20, "fast.csv": 95}.items():
        rows = (
            f"2026/01/01 10:{s // 60:02}:{s % 60:02}.000, {gpu}, "
            + ("0 %, 0 MiB, 50 W\n" if gpu else f"{use} %, 9000 MiB, 300 W\n")
            for s in range(0, 120, 2)
            for gpu in (0, 1)
        )
        header = "timestamp, index, utilization.gpu [%], memory.used [MiB], power.draw [W]\n"
        Path(name).write_text(header + "".join(rows))
    slow, fast = answer(gpumon, "job", "slow.csv", "fast.csv")["jobs"]
    assert [finding["kind"] for finding in slow["findings"]] == ["waiting"]
    assert fast["outcome"] == "nothing_found"
    assert len(slow["gpus"]) == 1
    assert (slow["duration_seconds"], slow["total"]["energy_joules"]) == (120, 118 * 300)
    text = gpumon("job", "slow.csv", "fast.csv").stdout
    assert "+375%" in text
    assert gpumon("job", "slow.csv", "fast.csv", "--html").stdout.count("<h2>Verdict") == 2


def test_a_logs_warning_is_printed_once(gpumon):
    rows = "".join(f"0, {use} %, 9000 MiB\n" for use in (90, 90, "many", 90))
    Path("odd.csv").write_text("index, utilization.gpu [%], memory.used [MiB]\n" + rows)
    for others in ([], ["odd.csv"]):
        done = gpumon("job", "odd.csv", *others)
        assert (done.stdout + done.stderr).count("many") == 1


def test_the_cgroups_oom_killer_is_named(gpumon, driver):
    root = driver.machine.root
    for folder in ("proc/self", "sys/fs/cgroup/job"):
        (root / folder).mkdir(parents=True)
    (root / "proc/self/cgroup").write_text("0::/job\n")
    (counts := root / "sys/fs/cgroup/job/memory.events").write_text("oom 4\noom_kill 2\n")
    # With a plain error status, only the cgroup's counter can say that a process was killed.
    result = gpumon("run", "--json=run.json", "sh", "-c", f"echo oom_kill 3 > {counts}; exit 1")
    assert result.returncode == 1
    (finding,) = json.loads(Path("run.json").read_text())["findings"]
    assert finding["kind"] == "killed"


def test_callers_at_once_never_share_a_gpu_and_a_dead_jobs_claim_lapses(gpumon, driver):
    driver.install(*["h100"] * 6)
    free(driver)
    driver.gpus[4].set_processes([Process(os.getpid())])
    driver.gpus[5].set_field(144, 1)  # degraded
    runs = [gpumon.start("run", "--free=2", sys.executable, "train.py") for _ in range(10)]
    wait_for(lambda: sum("Waiting for" in run.output() for run in runs) >= 8, timeout=90)
    first = pids(2)
    given = [wait_for(Path(f"{pid}.pid").read_text).split(",") for pid in first]
    assert sorted(given[0] + given[1]) == sorted(gpu.uuid for gpu in driver.gpus[:4])
    assert "claimed" in gpumon("top", "--free=2").stderr
    next(run for run in runs if run.pid == psutil.Process(first[0]).ppid()).kill()
    (third,) = set(pids(3)) - set(first)
    assert wait_for(Path(f"{third}.pid").read_text).split(",") == given[0]
    waiting = next(run for run in runs if run.alive and not psutil.Process(run.pid).children())
    waiting.signal(signal.SIGINT)
    assert waiting.wait() == -signal.SIGINT and len(pids(3)) == 3


def test_free_keeps_to_the_visible_gpus_and_refuses_too_many(gpumon, driver):
    free(driver)
    words = ("run", "--quiet", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES")
    done = gpumon(words[0], "--free=1", *words[1:], env={"CUDA_VISIBLE_DEVICES": "1"})
    assert done.stdout.strip() == driver.gpus[1].uuid
    done = gpumon(words[0], "--free=3", *words[1:])
    assert (done.returncode, done.stdout) == (2, "") and "at most 2" in done.stderr


@pytest.mark.frameworks
def test_a_real_torchrun_is_one_job_with_its_ranks(gpumon, driver):
    launcher = [Path(sys.executable).with_name("torchrun"), "--nproc_per_node=2"]
    launcher += ["--master_addr=127.0.0.1", f"--master_port={free_port()}", "train.py"]
    with subprocess.Popen(launcher):
        try:
            for gpu, pid in zip(driver.gpus, pids(2), strict=True):
                gpu.set_processes([Process(pid, utilization=90)])
            assert gpumon("--duration=0.5").returncode == 0
        finally:
            Path("done").touch()
    (job,) = answer(gpumon, "jobs")["jobs"]
    assert (job["name"], job["gpus"]) == ("torchrun train.py", 2)
    assert {row["job_rank"] for row in stored("process")} == {0, 1}
    assert len(answer(gpumon, "job", job["id"])["gpus"]) == 2
