"""Who holds a GPU: real child processes, and /proc trees of other machines."""

import getpass
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from gpumon.accounting.holders import by_owner
from gpumon.model.catalogue import GPU, PID, PROCESS, PROJECT_TAG
from gpumon.model.points import Point
from gpumon.sources.processes.commands import short_command
from gpumon.sources.processes.owners import HOST_PID_NAMESPACE, Owners
from tests.standin import Process
from tests.ticks import Bench, of, tick_at

GIB = 2**30
GPU_0 = (("gpu", "0"),)
ID, OTHER_ID = "ab12" * 16, "cd34" * 16
POD = "1f0e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"
POD_ = POD.replace("-", "_")


class Proc:
    def __init__(self, root, namespace=HOST_PID_NAMESPACE):
        self.root = root / "proc"
        (self.root / "self/ns").mkdir(parents=True)
        (self.root / "self/ns/pid").symlink_to(namespace)

    def add(self, pid, argv=("job",), uid=61234, cgroup="0::/", start=100, cpu=0, parent=1):
        folder = self.root / str(pid)
        (folder / "fd").mkdir(parents=True, exist_ok=True)
        stat = ["S", parent, *[0] * 9, cpu, 0, *[0] * 6, start, 0, 256]
        (folder / "stat").write_text(f"{pid} (a) b) {' '.join(map(str, stat))}\n")
        (folder / "status").write_text(f"Name:\tx\nUid:\t{uid}\t0\t0\t0\n")
        (folder / "cmdline").write_bytes(b"\0".join(map(os.fsencode, argv)) + b"\0")
        (folder / "cgroup").write_text(cgroup + "\n")
        return folder


def resolve(owners, pid, seconds=0):
    holding = Point(PID, GPU_0, {"pid": pid}, 0)
    (point,) = owners.resolve([holding], {GPU_0}, tick_at(seconds))
    return dict(point.tags[1:]), point.fields


def holders(bench, **options):
    points = of(PROCESS, by_owner(bench.read(), **options))
    return [dict(point.tags) | point.fields for point in points]


@pytest.fixture
def children(tmp_path):
    (tmp_path / "train.py").write_text("print(flush=True); input()")
    command = [sys.executable, "-u", "train.py", "--api-key", "hunter2"]
    started = [subprocess.Popen(command, stdin=-1, stdout=-1) for _ in range(2)]
    for child in started:
        child.stdout.readline()
    yield [child.pid for child in started]
    for child in started:
        child.communicate(b"\n")


def test_a_process_whose_arguments_are_stuck_hides_no_other_owner(tmp_path):
    proc = Proc(tmp_path)
    proc.add(8, ["train"])
    (stuck := proc.add(7) / "cmdline").unlink()
    os.mkfifo(stuck)
    owners = Owners(proc.root)
    holdings = [Point(PID, GPU_0, {"pid": pid}, 0) for pid in (7, 8)]
    for seconds in (0, 1):
        resolved = owners.resolve(holdings, {GPU_0}, tick_at(seconds))
        assert [point.tag("command") for point in resolved] == ["unknown", "train"]
    stuck.write_text("")


def test_processes_of_one_owner_are_added_into_one_point(driver, bench, children):
    bench.source._owners.sees_host = True  # wherever the tests run, these PIDs are ours
    first, second = children
    both_lists = ("compute", "graphics")
    driver.gpus[1].set_processes(
        [Process(first, 3 * GIB, 30, both_lists), Process(second, GIB, 25)]
    )
    (holder,) = holders(bench)
    assert (holder["gpu"], holder["user"]) == ("1", getpass.getuser())
    assert holder["command"] == f"{Path(sys.executable).name} train.py"
    assert (holder["processes"], holder["memory_used_bytes"]) == (2, 4 * GIB)
    assert holder["utilization_percent"] == 55
    assert holder["pids"] == ",".join(map(str, sorted(children)))
    assert holder["host_memory_bytes"] > 2**20
    assert "hunter2" not in str(holder)
    (hidden,) = holders(bench, anonymous=True)
    assert (hidden["user"], hidden["command"], hidden["processes"]) == ("hidden", "hidden", 2)
    assert "pids" not in hidden


def test_a_vanished_process_keeps_its_memory_and_unknown_memory_keeps_its_process(driver, bench):
    driver.gpus[0].set_processes([Process(2**22, 2 * GIB)])
    driver.gpus[1].set_processes([Process(2**22, None)])
    first, second = holders(bench)
    assert (first["user"], first["memory_used_bytes"]) == ("unknown", 2 * GIB)
    assert second["processes"] == 1
    assert "memory_used_bytes" not in second


def test_an_idle_holder_is_quiet_and_at_zero(driver, bench, caplog):
    driver.gpus[0].set(utilization=0, encoder=0, decoder=0)
    driver.gpus[0].set_processes([Process(os.getpid())])
    assert holders(bench)[0]["utilization_percent"] == 0
    assert not [record for record in caplog.records if "namespace" not in record.getMessage()]


@pytest.mark.parametrize(
    ("build", "count"), [("old", 3), ("no_processes", None), ("early_535", None)]
)
def test_a_list_that_cannot_be_trusted_is_unknown_not_empty(driver, bench, build, count):
    driver.attach(build)
    driver.set(wide_process_records=build == "early_535")
    driver.gpus[0].set_processes([Process(os.getpid()), Process(1), Process(2)])
    points = bench.read()
    assert of(GPU, points)[0].fields.get("processes") == count
    assert len(of(PID, points)) == (count or 0)


def test_processes_in_mig_instances_are_listed(driver, bench):
    driver.install("h100_mig")
    driver.gpus[0].set_processes([Process(11, GIB, instance=0), Process(12, GIB, instance=3)])
    found = {point.fields["pid"]: point.fields["mig_instance"] for point in of(PID, bench.read())}
    assert found == {11: 7, 12: 10}


def test_in_a_container_a_namesake_is_not_charged_and_used_memory_is_not_free(
    driver, tmp_path, caplog
):
    proc = Proc(tmp_path, namespace="pid:[4026532999]")
    proc.add(7, ["bash"])
    (proc.add(8, ["trainer"]) / "fd/5").symlink_to("/dev/nvidiactl")
    driver.gpus[0].set_processes([Process(7), Process(8)])
    bench = Bench(Owners(proc.root))
    assert {h["pids"]: h["command"] for h in holders(bench)} == {"7": "unknown", "8": "trainer"}
    assert "processes" not in bench.gpus()[1]
    assert caplog.text.count("--pid=host") == 1
    bench.source.close()


@pytest.mark.parametrize(
    ("cgroup", "expected"),
    [
        ("0::/user.slice/user-1000.slice/session-3.scope", {}),
        ("5:cpu,cpuacct:/\n4:devices:/slurm_n1/uid_9/job_481/step_0/task_1", {"job_id": "481"}),
        ("0::/system.slice/n1_slurmstepd.scope/job_77/step_batch/user/task_0", {"job_id": "77"}),
        ("0::/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0", {"job_id": "s5K1KKYAYG5D00"}),
        (f"3:memory:/docker/{ID}", {"container": ID[:12]}),
        (f"0::/system.slice/docker-{ID}.scope", {"container": ID[:12]}),
        (f"0::/machine.slice/libpod-{ID}.scope/container", {"container": ID[:12]}),
        (f"0::/machine.slice/libpod-conmon-{ID}.scope", {}),
        (f"0::/../crio-{ID}.scope", {"container": ID[:12]}),
        (f"2:cpu:/kubepods/burstable/pod{POD}/{ID}", {"container": ID[:12], "pod": POD}),
        (
            f"0::/kubepods.slice/kubepods-pod{POD_}.slice/cri-containerd-{ID}.scope",
            {"container": ID[:12], "pod": POD},
        ),
        (
            f"0::/kubepods-besteffort-pod{POD_}.slice:cri-containerd:{ID}",
            {"container": ID[:12], "pod": POD},
        ),
        (
            f"0::/docker/{OTHER_ID}/kubepods/pod{'9e' * 16}/{ID}",
            {"container": ID[:12], "pod": "9e" * 16},
        ),
    ],
)
def test_job_container_and_pod_come_from_the_cgroup(tmp_path, cgroup, expected):
    proc = Proc(tmp_path)
    proc.add(50, cgroup=cgroup)
    owner = {"user": "61234", "command": "job", PROJECT_TAG: "(none)"}
    assert resolve(Owners(proc.root), 50)[0] == owner | expected


def test_a_job_id_is_found_in_the_step_daemons_title(tmp_path):
    proc = Proc(tmp_path)
    proc.add(40, ["slurmstepd: [9912.batch]"])
    proc.add(45, ["bash"], parent=40)
    proc.add(50, parent=45, cgroup="0::/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_batch")
    assert resolve(Owners(proc.root), 50)[0]["job_id"] == "9912"


def test_a_reused_pid_gets_its_new_owner(tmp_path):
    proc = Proc(tmp_path)
    owners = Owners(proc.root)
    proc.add(50, uid=61001, cpu=100)
    tags, fields = resolve(owners, 50)
    assert tags["user"] == "61001"
    assert "cpu_percent" not in fields
    assert fields["held_since_seconds"] == fields["started_seconds"]
    proc.add(50, uid=61001, cpu=100 + 10 * os.sysconf("SC_CLK_TCK"))
    assert resolve(owners, 50, seconds=5)[1]["cpu_percent"] == 200
    proc.add(50, uid=61002, start=999)
    tags, fields = resolve(owners, 50, seconds=10)
    assert tags["user"] == "61002"
    assert "cpu_percent" not in fields
    assert fields["held_since_seconds"] == tick_at(10).time_ns / 1e9


def test_a_hostile_name_becomes_a_plain_tag(tmp_path):
    proc = Proc(tmp_path)
    proc.add(50, ["python", "\x1b[2Ja\n\udcff\\"])
    assert resolve(Owners(proc.root), 50)[0]["command"] == "python ?[2Ja?\ufffd/"


def test_short_lived_processes_leave_series_and_memory_bounded(tmp_path):
    proc = Proc(tmp_path)
    owners, series = Owners(proc.root), set()
    folder = proc.add(1)
    for first in range(2, 100_002, 1000):
        if first == 95_002:
            tracemalloc.start()
        folder = folder.rename(proc.root / str(first))  # the other 999 are gone already
        holdings = [Point(PID, GPU_0, {"pid": pid}, 0) for pid in range(first, first + 1000)]
        series |= {p.tags for p in by_owner(owners.resolve(holdings, {GPU_0}, tick_at(first)))}
    del holdings
    # pathlib interns names, and the table of those is the whole process's.
    ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/gpumon/*")])
    tracemalloc.stop()
    kept = sum(trace.size for trace in ours.traces)
    assert len(series) == 2
    assert 0 < kept < 500_000  # one round's worth


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        (["/opt/env/bin/python3.12", "-u", "/home/x/train.py", "--key=s"], "python3.12 train.py"),
        (["python", "-X", "dev", "-Wignore", "run.py"], "python run.py"),
        (["python", "-um", "torch.distributed.run", "x.py"], "torchrun x.py"),
        (["python", "-mvllm", "--token", "s"], "python vllm"),
        (["python", "-c", "secret()", "x.py"], "python"),
        (["python", "-Bcsecret()"], "python"),
        (["python", "-", "secret"], "python"),
        (["bash", "-c", "echo secret.sh"], "bash"),
        (["julia", "sim.jl", "secret"], "julia sim.jl"),
        (["java", "-jar", "/srv/app.jar"], "java app.jar"),
        (["server --password /x/secret"], "server"),
        (["/usr/bin/ffmpeg", "-i", "rtsp://u:secret@camera"], "ffmpeg"),
        (["python train.py --lr 1", "", ""], "python train.py"),
        (["/my env/bin/python", "train.py"], "python train.py"),
        ([""], ""),
    ],
)
def test_a_command_keeps_no_argument_but_its_script(argv, expected):
    assert short_command(argv) == expected


def test_a_pods_names_come_from_the_kubelets_file_names(tmp_path, monkeypatch):
    monkeypatch.setattr("gpumon.sources.processes.pods.RELIST_SECONDS", -1)
    proc, logs = Proc(tmp_path), Path(os.environ["GPUMON_SYSTEM_ROOT"], "var/log")
    for pid, container in ((7, ID), (8, OTHER_ID)):
        proc.add(
            pid, cgroup=f"0::/kubepods/kubepods-pod{POD_}.slice/cri-containerd-{container}.scope"
        )
    owners = Owners(proc.root)

    def names(pid):
        return [*map(resolve(owners, pid)[0].get, ("pod_namespace", "pod_name", "container_name"))]

    assert names(7) == [None] * 3
    (logs / "containers").mkdir(parents=True)
    (logs / f"containers/train-0_vision_main-gpu-{ID}.log").symlink_to("nowhere")
    assert names(7) == ["vision", "train-0", "main-gpu"]
    assert resolve(owners, 7)[0][PROJECT_TAG] == "vision"
    for container in ("main-gpu", "sidecar"):
        (logs / f"pods/vision_train-0_{POD}/{container}").mkdir(parents=True)
    assert names(8) == ["vision", "train-0", None]
