"""On a real GPU: what each NVML call costs, and how much the daemon slows a training loop."""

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
        device.read(Tick(time.time_ns(), time.monotonic(), depth))
        sweeps[depth.name.lower()].append(time.perf_counter() - began)
        time.sleep(0.25)
    print(dict(device.tags)["model"], session.versions)
    device.close()
    session.close()
    pynvml._nvmlGetFunctionPointer = look_up
    for name, times in sorted((costs | sweeps).items(), key=lambda i: -statistics.median(i[1])):
        print(f"  {name:52}{statistics.median(times) * 1e6:8.0f} µs  ({len(times)} calls)")


def training_slowdown(interval):
    """Rounds with the daemon running and frozen alternate, so that drift cancels out."""
    import torch

    layer = torch.nn.TransformerEncoderLayer(1024, 16, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(32, 256, 1024, device="cuda")

    def step_seconds():
        began, steps = time.perf_counter(), 0
        while time.perf_counter() - began < ROUND_SECONDS:
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(batch).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()
            steps += 1
        return (time.perf_counter() - began) / steps

    with tempfile.TemporaryDirectory() as folder:
        options = ["--quiet", f"--state_dir={folder}", f"--polling_interval={interval}"]
        daemon = subprocess.Popen([sys.executable, "-m", "gpumon", *options])
        try:
            step_seconds()
            usage, ratios = psutil.Process(daemon.pid), []
            cpu_before = sum(usage.cpu_times()[:2])
            for _ in range(ROUNDS):
                watched = step_seconds()
                daemon.send_signal(signal.SIGSTOP)
                alone = step_seconds()
                daemon.send_signal(signal.SIGCONT)
                ratios.append(100 * (watched / alone - 1))
            cpu = (sum(usage.cpu_times()[:2]) - cpu_before) / (ROUNDS * ROUND_SECONDS)
            memory = usage.memory_info().rss / 2**20
        finally:
            daemon.send_signal(signal.SIGCONT)
            daemon.terminate()
            daemon.wait()
    error = statistics.stdev(ratios) / ROUNDS**0.5
    print(
        f"  polling every {interval} s: a {alone * 1e3:.1f} ms training step takes"
        f" {statistics.mean(ratios):+.2f} % ± {error:.2f} longer;"
        f" the daemon uses {100 * cpu:.1f} % of a core and {memory:.0f} MiB"
    )


def real_gpu():
    """On this machine's GPU 0: the slowdown of a torch training loop, and each call's cost."""
    try:
        for interval in (1, 0.1):
            training_slowdown(interval)
    except ImportError:
        print("  Install torch to measure the slowdown of a training loop.")
    call_costs()
