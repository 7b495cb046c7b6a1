"""A known process costs little in each sample, and whatever changes about it is still seen."""

import os
import resource
import sys
from collections import Counter

import pytest

from gpumon.model.catalogue import GPU, PID
from gpumon.model.points import Point
from gpumon.sources.processes.infrastructure import Infrastructure
from gpumon.sources.processes.owners import Owners
from gpumon.sources.processes.procfs import CLOCK_TICKS
from tests.sources.test_owners import GPU_0, resolve
from tests.support import wait_for
from tests.ticks import tick_at

SLURM_CGROUP = "0::/system.slice/slurmstepd.scope/job_{}/step_0"


@pytest.mark.parametrize("count", [100, 1000])
@pytest.mark.parametrize("kind", [{}, {"is_mps_client": 1}], ids=["plain", "mps"])
def test_a_known_process_costs_one_file_and_a_few_calls(proc, count, kind):
    pids = range(2, 2 + count)
    for pid in pids:
        folder = proc.add(pid, cgroup=SLURM_CGROUP.format(pid))
        (folder / "environ").write_text(f"SLURM_JOB_ID={pid}\0SLURM_JOB_NAME=name{pid}\0")
    owners, infrastructure, counts = Owners(proc.root), Infrastructure(), Counter()
    readings = {"is_compute": 1, "memory_used_bytes": 2**28, **kind}

    def note(frame, event, function):
        counts["calls"] += event == "call"
        counts["files"] += event == "c_call" and function in (open, os.open)

    for seconds, profiler in ((0, None), (5, note)):
        holdings = [Point(PID, GPU_0, {"pid": pid, **readings}, 0) for pid in pids]
        gpu, tick = Point(GPU, GPU_0, {"processes": 0}, 0), tick_at(seconds)
        sys.setprofile(profiler)
        try:
            points = infrastructure.set_apart([gpu], owners.resolve(holdings, {GPU_0}, tick), tick)
        finally:
            sys.setprofile(None)
    assert gpu.fields["processes"] == count
    assert [point.tag("job_name") for point in points[1:]] == [f"name{pid}" for pid in pids]
    assert counts["files"] == count
    assert counts["calls"] <= 11 * count


def test_a_late_answer_of_slurm_reaches_a_known_process(proc, tmp_path):
    os.mkfifo(tmp_path / "answer")
    (tmp_path / "squeue").write_text('#!/bin/sh\nread -r line <answer; echo "$line"\n')
    (tmp_path / "squeue").chmod(0o755)
    (proc.add(50, cgroup=SLURM_CGROUP.format(9)) / "environ").write_text("SLURM_JOB_NAME=forged\0")
    owners = Owners(proc.root)
    before, _ = resolve(owners, 50)
    (tmp_path / "answer").write_text("9|7_2|physics|u|real\n")
    assert "job_name" not in before
    assert wait_for(lambda: resolve(owners, 50)[0].get("job_name")) == "real"
    assert resolve(owners, 50)[1]["job_array_id"] == "7_2"
    assert "job_restarts" not in resolve(owners, 50)[1]
    (tmp_path / "answer").write_text("9      1700000000      2  N/A  N/A\n")
    assert wait_for(lambda: resolve(owners, 50)[1].get("job_restarts")) == 2
    assert resolve(owners, 50)[1]["job_launched_seconds"] == 1_700_000_000


def test_a_job_that_slurm_does_not_know_has_its_own_name_but_no_account(proc, tmp_path):
    (tmp_path / "squeue").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "squeue").chmod(0o755)
    variables = "SLURM_JOB_ID=9\0SLURM_JOB_NAME=own\0SLURM_JOB_ACCOUNT=forged\0"
    (proc.add(50) / "environ").write_text(variables)
    owners = Owners(proc.root)
    assert wait_for(lambda: resolve(owners, 50)[0].get("job_name")) == "own"
    assert "job_account" not in resolve(owners, 50)[0]


def test_without_slurm_the_array_index_comes_from_the_environment(proc):
    variables = "SLURM_JOB_ID=9\0SLURM_ARRAY_JOB_ID=7\0SLURM_ARRAY_TASK_ID=2\0RANK=3\0"
    (proc.add(50) / "environ").write_text(variables)
    tags, fields = resolve(Owners(proc.root), 50)
    assert (tags["job_id"], fields["job_array_id"], fields["job_rank"]) == ("9", "7_2", 3)


def test_the_cpu_load_is_that_of_the_busiest_of_a_process_and_its_children(proc):
    def load_at(seconds, own_cpu_seconds, child_cpu_seconds):
        proc.add(50, cpu=own_cpu_seconds * CLOCK_TICKS)
        proc.add(51, cpu=child_cpu_seconds * CLOCK_TICKS, parent=50)
        return resolve(owners, 50, seconds)[1].get("cpu_load_percent")

    owners = Owners(proc.root)
    (task := proc.add(50) / "task/50").mkdir(parents=True)
    (task / "children").write_text("51 52 ")  # 52 has ended
    assert [load_at(0, 0, 0), load_at(10, 2, 7), load_at(20, 6, 8)] == [None, 70, 40]


def test_with_no_free_descriptor_the_owner_stays_and_no_old_usage_is_repeated(proc):
    proc.add(50)
    owners = Owners(proc.root)
    tags, fields = resolve(owners, 50)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        later_tags, later_fields = resolve(owners, 50, seconds=5)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert later_tags == tags
    assert later_fields["held_since_seconds"] == fields["held_since_seconds"]
    assert fields.keys() - later_fields.keys() == {"host_memory_bytes"}


@pytest.mark.parametrize(("parent", "command"), [(1, "python"), (40, "python train.py")])
def test_a_worker_has_its_programs_name_unless_init_has_adopted_it(proc, parent, command):
    proc.add(1, ["/sbin/init"], parent=0)
    proc.add(40, ["python", "train.py"])
    proc.add(50, ["python", "-c", "from multiprocessing.spawn import spawn_main"], parent=parent)
    assert resolve(Owners(proc.root), 50)[0]["command"] == command
