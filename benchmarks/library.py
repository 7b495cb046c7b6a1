"""What the library costs the program that it watches."""

import statistics
import time

from benchmarks.harness import Lab


def _step_seconds(collector, steps):
    """A scope with collect() in it. Between steps the training would run, and caches cool."""
    times = []
    for _ in range(steps):
        time.sleep(0.02)
        began = time.perf_counter()
        with collector("step"):
            metrics = collector.collect()
        times.append(time.perf_counter() - began)
    return statistics.median(times), len(metrics)


def collector():
    """A collector scope with collect() in each training step, 8 GPUs; medians."""
    with Lab() as lab:
        lab.driver().attach()
        import nvitop

        import gpumon

        ours, our_keys = _step_seconds(gpumon.ResourceMetricCollector(), 300)
        theirs, their_keys = _step_seconds(nvitop.ResourceMetricCollector(), 15)
    print(
        f"  gpumon {ours * 1e3:.3f} ms ({our_keys} keys),"
        f" nvitop {theirs * 1e3:.0f} ms ({their_keys} keys)"
    )
    print(f"  1/{theirs / ours:.0f} of nvitop's time")


def _lost_share(seconds):
    """Of a pure-Python loop's time, the share in which another thread had the interpreter."""
    began, cpu = time.perf_counter(), time.thread_time()
    while time.perf_counter() - began < seconds:
        sum(number * number for number in range(200))
    return 1 - (time.thread_time() - cpu) / (time.perf_counter() - began)


def python_loop():
    """Time that a pure-Python loop loses to a monitor in its process, 8 GPUs, 3 rounds of 10 s."""
    import gpumon

    with Lab() as lab:
        lab.driver().attach()
        alone, watched = [], []
        for _ in range(3):
            alone.append(_lost_share(10))
            monitor = gpumon.GPUStatMonitor()
            time.sleep(1)
            watched.append(_lost_share(10))
            monitor.stop()
    alone, watched = (100 * statistics.median(shares) for shares in (alone, watched))
    print(f"  {watched - alone:.2f} % ({watched:.2f} % with the monitor, {alone:.2f} % without)")
