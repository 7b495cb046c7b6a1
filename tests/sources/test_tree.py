import os
import shutil

from gpumon.sources.processes.tree import ProcessTree, usable_cores

TICKS = os.sysconf("SC_CLK_TCK")


def put(proc, pid, parent, seconds=0, reaped_seconds=0):
    (proc / str(pid)).mkdir(exist_ok=True)
    times = f"{round(seconds * TICKS)} 0 {round(reaped_seconds * TICKS)} 0"
    (proc / f"{pid}/stat").write_text(f"{pid} (a) b) S {parent}{' 0' * 9} {times} 0")


def test_descendants_count_and_are_remembered_for_one_more_sample(tmp_path):
    for pid, parent in {1: 0, 10: 1, 11: 10, 5: 11, 20: 1, 21: 20}.items():
        put(tmp_path, pid, parent)
    tree = ProcessTree(10, tmp_path)
    assert tree.read(0)[:3] == ({11, 5}, None, None)
    shutil.rmtree(tmp_path / "5")
    assert tree.read(1).pids == {11, 5}
    assert tree.read(2).pids == {11}


def test_one_whose_parent_vanished_while_reading_is_not_written_off(tmp_path):
    for pid, parent in {1: 0, 10: 1, 12: 11}.items():
        put(tmp_path, pid, parent)
    tree = ProcessTree(10, tmp_path)
    tree.read(0)
    put(tmp_path, 12, 10)
    assert tree.read(1).pids == {12}


def test_cpu_counts_workers_that_have_ended_but_not_the_monitor(tmp_path, monkeypatch):
    monkeypatch.setattr("gpumon.sources.processes.tree.usable_cores", lambda: 4)
    for pid, parent in {10: 0, 11: 10, 12: 11}.items():
        put(tmp_path, pid, parent, 1)
    tree = ProcessTree(10, tmp_path)
    tree.read(0)
    put(tmp_path, 10, 0, 9)
    put(tmp_path, 11, 10, 2)
    put(tmp_path, 12, 11, 2.5)
    assert tree.read(2)[1:3] == (125, 75)
    shutil.rmtree(tmp_path / "12")
    put(tmp_path, 11, 10, 2, reaped_seconds=2.5 + 3.5)
    assert tree.read(3)[1:3] == (350, 87.5)


def test_waiting_for_a_core_on_a_crowded_host_is_a_full_cpu(tmp_path):
    put(tmp_path, 10, 0)
    put(tmp_path, 11, 10)
    tree = ProcessTree(10, tmp_path)
    tree.read(0)
    put(tmp_path, 11, 10, 0.3)
    (tmp_path / "11/schedstat").write_text("300000000 650000000 9\n")
    assert tree.read(1)[1:3] == (30, 95)


def test_a_quota_limits_the_cores(tmp_path):
    (quota := tmp_path / "cpu.max").write_text("50000 100000\n")
    assert usable_cores(quota) == 0.5
    quota.write_text("max 100000\n")
    assert usable_cores(quota) == len(os.sched_getaffinity(0))
