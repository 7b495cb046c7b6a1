"""A real Slurm controller and node on loopback, over the stand-in driver."""

import contextlib
import getpass
import os
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import pytest

from gpumon.sampling.schedule import FULL_INTERVAL
from gpumon.sources.processes.owners import Owners
from gpumon.sources.processes.slurm import REQUEST_FIELDS, SlurmJobs
from tests.commands.test_jobs import WAITS, answer, pids
from tests.history import stored
from tests.sources.programs import fields_of
from tests.standin import Process
from tests.support import ROOT, Running, free_port, program, wait_for

pytestmark = pytest.mark.frameworks


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.strip()


def node():
    """Slurm adds a star to the state of a resumed node until the node has answered again."""
    return slurm("sinfo", "--noheader", "--format=%T %E").replace("*", "")


@pytest.fixture(autouse=True)
def cluster(driver, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin")
    folder, me = Path(tempfile.mkdtemp()), getpass.getuser()  # a socket's path must be short
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": "localhost(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmdPort": free_port(),
        "SlurmUser": me,
        "SlurmdUser": me,
        "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
        "AuthInfo": f"socket={folder}/munge",
        "ProctrackType": "proctrack/linuxproc",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder,
        "SelectType": "select/cons_tres",
        "SlurmctldPidFile": folder / "ctld.pid",
        "SlurmdPidFile": folder / "d.pid",
        "SlurmdParameters": "config_overrides",
        "SelectTypeParameters": "CR_CPU_Memory",
        "DefMemPerCPU": 1000,
        "MailProg": "/bin/true",
        "ReturnToService": 2,
        "NodeName": "node1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=300000",
        "PartitionName": "gpu Nodes=node1 Default=YES",
    }
    (folder / "slurm.conf").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    (folder / "key").write_bytes(os.urandom(128))
    files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
    munged = [
        "munged",
        "--foreground",
        "--force",
        *(f"--{k}={folder / v}" for k, v in files.items()),
    ]
    with contextlib.ExitStack() as servers:
        servers.callback(shutil.rmtree, folder, ignore_errors=True)
        for name, *words in (munged, ["slurmctld", "-D"], ["slurmd", "-D", "-N", "node1"]):
            server = Running([program(name), *words], tmp_path / f"{name}.log")
            servers.callback(server.kill)
            server.wait_until((folder / "munge").exists, "munge's socket")
        server.wait_until(lambda: node().startswith("idle"), "idle node", timeout=60)
        yield
        (tmp_path / "done").touch()
        wait_for(lambda: not slurm("squeue", "--noheader"))


def test_a_job_and_an_array_are_found_by_slurms_ids_names_and_accounts(gpumon, driver):
    driver.install(*["h100"] * 3)
    Path("train.py").write_text(WAITS)
    submit = ("sbatch", "--parsable", f"--wrap=SLURM_JOB_ACCOUNT=forged {sys.executable} train.py")
    single = slurm(*submit, "--job-name=one|1", "--account=physics")
    array = slurm(*submit, "--job-name=sweep", "--account=biology", "--array=4-5")
    for gpu, pid in zip(driver.gpus, pids(3), strict=True):
        gpu.set_processes([Process(pid, utilization=50)])
    daemon = gpumon.start("--flush_interval=0.1")
    wait_for(lambda: sum("job_account" in r and "held_seconds" in r for r in stored("process")) > 5)
    assert daemon.stop() == 0
    jobs = {job["id"]: (job["name"], job["account"]) for job in answer(gpumon, "jobs")["jobs"]}
    tasks = {f"{array}_{task}": ("sweep", "biology") for task in (4, 5)}
    assert jobs == {single: ("one|1", "physics"), **tasks}
    assert len(answer(gpumon, "jobs", "--job", array)["jobs"]) == 2
    assert len(answer(gpumon, "job", f"{array}_4")["gpus"]) == 1
    rows = answer(gpumon, "report", "--by=account")["rows"]
    assert [row["account"] for row in rows if row["account"]] == ["biology", "physics"]
    # Until squeue has answered and the next full sample is taken, a job's time has no account.
    early_hours = sum(row["gpu_hours"] for row in rows if not row["account"])
    assert 3600 * early_hours <= len(driver.gpus) * FULL_INTERVAL


def test_slurm_gives_the_start_of_a_job_and_counts_its_requeues():
    def launch():
        (pid,), owners = pids(1), Owners()
        return wait_for(lambda: "job_restarts" in (f := fields_of([pid], owners)[0]) and f)

    Path("train.py").write_text(WAITS)
    command = f"env -u SLURM_RESTART_COUNT {sys.executable} train.py"
    job_id = slurm("sbatch", "--parsable", "--requeue", f"--wrap={command}")
    first = launch()
    start = slurm("squeue", "--noheader", f"--jobs={job_id}", "--format=%S")
    assert first["job_launched_seconds"] == datetime.fromisoformat(start).timestamp()
    assert first["job_restarts"] == 0
    Path(f"{first['pid']}.pid").unlink()
    slurm("scontrol", "requeue", job_id)
    wait_for(lambda: slurm("squeue", "--noheader", "--format=%T") == "PENDING")
    slurm("scontrol", "update", f"JobId={job_id}", "StartTime=now")
    assert launch()["job_restarts"] == 1


def test_slurm_gives_what_a_job_has_asked_for():
    def request(*options):
        job_id = slurm("sbatch", "--parsable", *options, "--wrap=sleep 60")
        wait_for(lambda: slurm("squeue", "--noheader", f"--jobs={job_id}", "-o%T") == "RUNNING")
        jobs.describe(job_id)
        found = wait_for(lambda: jobs.launch(job_id))
        slurm("scancel", job_id)
        return [found[name] for name in REQUEST_FIELDS]

    jobs = SlurmJobs()
    assert request("--cpus-per-task=3", "--mem=200G") == [3, 200 * 2**30]
    assert request("--ntasks=2", "--mem-per-cpu=700M") == [2, 1400 * 2**20]
    assert request() == [1, 1000 * 2**20]
    assert request("--exclusive", "--mem=1G") == [0, 0]


def test_a_wait_in_slurm_begins_when_nothing_but_the_lack_of_resources_keeps_the_job_back():
    def submit(*options):
        return slurm("sbatch", "--parsable", *options, "--wrap=sleep 60")

    def start_of_wait(job_id):
        wait_for(lambda: slurm("squeue", "--noheader", f"--jobs={job_id}", "-o%T") == "RUNNING")
        jobs.describe(job_id)
        launch = wait_for(lambda: jobs.launch(job_id))
        return launch["job_launched_seconds"] - launch["job_queued_seconds"]

    jobs, before = SlurmJobs(), int(time.time())
    whole_node = submit("--exclusive")
    start_of_wait(whole_node)
    blocked, backdated, held_later = submit(), submit("--begin=2020-01-01"), submit()
    submitted = int(time.time())
    slurm("scontrol", "hold", held_later)
    held, dependent = submit("--hold"), submit(f"--dependency=afterany:{whole_node}")
    released = wait_for(lambda: (now := int(time.time())) > submitted + 3 and now)
    slurm("scontrol", "release", f"{held},{held_later}")
    slurm("scancel", whole_node)
    for job_id in (blocked, backdated):
        assert before <= start_of_wait(job_id) < released
        slurm("scancel", job_id)
    for job_id in (held_later, held, dependent):
        assert start_of_wait(job_id) >= released
        slurm("scancel", job_id)


def test_the_health_check_drains_and_resumes_only_its_own(driver):
    def check(is_faulty):
        driver.gpus[0].set_field(145, int(is_faulty))
        environment = os.environ | {"SLURMD_NODENAME": "node1"}
        subprocess.run(ROOT / "deploy/slurm-health-check", env=environment, check=True)
        return node()

    assert check(True).startswith("drained gpumon: GPU 0 is faulty")
    assert check(False).startswith("idle")
    driver.machine.set_uptime(30)
    driver.gpus[0].set_field(144, 1)  # the line of a degraded GPU must not become the reason
    driver.gpus[1].fabric_state = 2
    assert check(False).startswith("drained gpumon: GPU 1 is of unknown health: it is still start")
    driver.gpus[1].fabric_state = 3
    assert check(False).startswith("idle")
    slurm("scontrol", "update", "NodeName=node1", "State=DRAIN", "Reason=new disks")
    assert check(True).endswith("new disks") and check(False).startswith("drained")
