"""On a real GPU: what each NVML call costs, and how much the daemon slows a job."""

import contextlib
import ctypes
import importlib.util
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict

import psutil
import pynvml

from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.nvidia.gpu_reader import NvidiaGpu
from gpumon.sources.nvidia.session import NvmlSession
from tests.history import stored

TICKS = 30
ROUNDS, ROUND_SECONDS = 12, 2


def call_costs():
    """Times the calls that the product makes, by wrapping the binding while it reads GPU 0."""
    costs = defaultdict(list)
    look_up = pynvml._nvmlGetFunctionPointer

    def timed(name):
        function = look_up(name)

        def wrapper(*arguments):
            began = time.perf_counter()
            code = function(*arguments)
            size = f" ({arguments[1]} fields)" if name.endswith("FieldValues") else ""
            costs[name + size].append(time.perf_counter() - began)
            return code

        return wrapper

    pynvml._nvmlGetFunctionPointer = timed
    session, sweeps = NvmlSession(), defaultdict(list)
    device = NvidiaGpu(session, 0)
    for number in range(TICKS):
        depth = Depth.READINGS if number % 2 else Depth.FULL
        began = time.perf_counter()
        device.read(Tick(time.time_ns(), time.monotonic(), depth, reads_energy=False))
        sweeps[depth.name.lower()].append(time.perf_counter() - began)
        time.sleep(0.25)
    print(dict(device.tags)["model"], session.versions)
    device.close()
    session.close()
    pynvml._nvmlGetFunctionPointer = look_up
    for name, times in sorted((costs | sweeps).items(), key=lambda i: -statistics.median(i[1])):
        print(f"  {name:52}{statistics.median(times) * 1e6:8.0f} µs  ({len(times)} calls)")


def training():
    import torch

    layer = torch.nn.TransformerEncoderLayer(1024, 16, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(32, 256, 1024, device="cuda")

    def step():
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()

    return step


def cuda_call(name, *arguments):
    if code := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        raise RuntimeError(f"{name} failed with {code}")


@contextlib.contextmanager
def cuda_context():
    context = ctypes.c_void_p()
    cuda_call("cuInit", 0)
    cuda_call("cuCtxCreate_v2", ctypes.byref(context), 0, 0)
    yield
    cuda_call("cuCtxDestroy_v2", context)


def allocate():
    address = ctypes.c_uint64()
    cuda_call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(2**28))
    cuda_call("cuMemFree_v2", address)


def create_context():
    with cuda_context():
        pass


def step_seconds(step):
    began, steps = time.perf_counter(), 0
    while time.perf_counter() - began < ROUND_SECONDS:
        step()
        steps += 1
    return (time.perf_counter() - began) / steps


def slowdown(name, step):
    for interval in (1, 0.1):
        ratios, alone, cpu, memory, points = beside_the_daemon(step, interval)
        error = statistics.stdev(ratios) / ROUNDS**0.5
        print(
            f"  polling every {interval} s: {name} ({alone * 1e3:.2f} ms) takes"
            f" {statistics.mean(ratios):+.2f} % ± {error:.2f} longer; the daemon stored"
            f" {points} GPU points with {100 * cpu:.1f} % of a core and {memory:.0f} MiB"
        )


def beside_the_daemon(step, interval):
    """Rounds with the daemon running and frozen alternate, so that drift cancels out."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--quiet", f"--state_dir={folder}", f"--polling_interval={interval}"]
        plain = {name: value for name, value in os.environ.items() if "GPUMON_" not in name}
        command = [sys.executable, "-m", "gpumon", f"--env_file={os.devnull}", *options]
        daemon = subprocess.Popen(command, env=plain)
        try:
            step_seconds(step)
            usage, ratios = psutil.Process(daemon.pid), []
            cpu_before = sum(usage.cpu_times()[:2])
            for _ in range(ROUNDS):
                watched = step_seconds(step)
                daemon.send_signal(signal.SIGSTOP)
                alone = step_seconds(step)
                daemon.send_signal(signal.SIGCONT)
                ratios.append(100 * (watched / alone - 1))
            cpu = (sum(usage.cpu_times()[:2]) - cpu_before) / (ROUNDS * ROUND_SECONDS)
            memory = usage.memory_info().rss / 2**20
        finally:
            daemon.send_signal(signal.SIGCONT)
            daemon.terminate()
            daemon.wait()
        points = sum(point["up"] for point in stored("gpu", folder))
    assert points, "the daemon stored no reading, so its cost was not measured"
    return ratios, alone, cpu, memory, points


def real_gpu():
    """On this machine's GPU 0: each call's cost, and how much the daemon slows three loads."""
    call_costs()
    # These two wait for the GPU's lock, which the daemon's slow calls hold.
    slowdown("creating a context", create_context)
    with cuda_context():
        slowdown("allocating 256 MiB", allocate)
    if importlib.util.find_spec("torch"):
        slowdown("a training step", training())
    else:
        print("  Install torch to measure the slowdown of a training loop.")
