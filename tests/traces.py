"""Made-up runs for the verdict of `gpumon run`: noisy, with a warm-up and checkpoint pauses."""

import random

from gpumon.accounting.prices import Prices
from gpumon.jobs.summary import Run, summarise
from gpumon.jobs.trace import Trace
from gpumon.model.catalogue import GPU, PID
from gpumon.model.points import Point, make_tags, valid_fields
from gpumon.sources.processes.tree import JobState

GIB = 2**30
START = 1_780_000_000
OURS, THEIRS = 100, 200
HEALTHY = {
    "utilization_percent": 94,
    "sm_active_percent": 78,
    "tensor_active_percent": 45,
    "memory_used_bytes": 40 * GIB,
    "power_watts": 550,
    "sm_clock_mhz": 1900,
    "temperature_celsius": 66,
    "cpu": 100,  # CUDA spins while it waits
}
ACTIVITY = ("utilization_percent", "sm_active_percent", "tensor_active_percent")
RESTING = dict.fromkeys(ACTIVITY, 0) | {"power_watts": 110}


def tags(index):
    return make_tags({"gpu": index, "uuid": f"GPU-{index}", "model": "NVIDIA H200"})


def sample(index, values):
    """Besides readings, `values` may have `pid`, `user`, and `other`: user, GiB and utilization."""
    fields = {"up": 1, "processes": 1, "memory_total_bytes": 80 * GIB, "power_limit_watts": 700}
    fields |= {"sm_clock_max_mhz": 1980, "throttle_power_cap": 0, "throttle_thermal": 0}
    fields |= {"throttle_hardware_slowdown": 0} | values
    fields.pop("cpu")
    pid, user, other = fields.pop("pid", OURS), fields.pop("user", "vision"), fields.pop("other", 0)
    fields["memory_free_bytes"] = 80 * GIB - fields["memory_used_bytes"]
    holders = [(pid, user, fields["memory_used_bytes"], None)] if pid else []
    holders += [(THEIRS, other[0], other[1] * GIB, other[2])] if other else []
    points = [Point(GPU, tags(index), valid_fields(GPU, fields), 0)]
    for pid, user, memory, use in holders:
        readings = {"pid": pid, "memory_used_bytes": memory, "utilization_percent": use}
        owner = make_tags({"user": user, "command": "python"})
        points.append(Point(PID, tags(index) + owner, valid_fields(PID, readings), 0))
    return points


def steady(*gpus, seconds=60, sees_host=True):
    """Each GPU is what differs from HEALTHY, or a function of the time that gives it."""
    trace = Trace("vision", 1.0, sees_host)
    for second in range(1, seconds + 1):
        each = [HEALTHY | (gpu(second) if callable(gpu) else gpu) for gpu in gpus]
        points = [point for n, values in enumerate(each) for point in sample(n, values)]
        trace.add(second, points, JobState(frozenset([OURS]), each[0]["cpu"], each[0]["cpu"]))
    return trace


def noisy(seed, *gpus):
    """Up to 45 % of it is a CPU-bound warm-up with blips, and up to 20 % of the rest pauses."""
    rng = random.Random(seed)
    seconds = rng.choice([90, 240, 700])
    warm_up, final_save = seconds * rng.uniform(0.05, 0.45), seconds * rng.uniform(0, 0.15)
    period = seconds / rng.uniform(3, 12)
    pause = period * rng.uniform(0.05, 0.2)

    def with_noise(changes):
        def at(second):
            values = HEALTHY | (changes(rng) if callable(changes) else changes)
            if second < warm_up or second > seconds - final_save or second % period < pause:
                blip = second < warm_up and rng.random() < 0.2 and values["utilization_percent"]
                values |= {name: value for name, value in RESTING.items() if values[name]}
                values |= {"cpu": 100} | ({"utilization_percent": 12} if blip else {})
            for name in (*ACTIVITY, "cpu", "sm_clock_mhz", "power_watts"):
                if values[name]:
                    values[name] *= rng.gauss(1, 0.06)
                    values[name] = min(values[name], 100 if name in (*ACTIVITY, "cpu") else 1980)
            return values

        return at

    return steady(*map(with_noise, gpus), seconds=seconds)


def summary_of(trace, seconds=60, status=0, visible=None, command="python train.py", **prices):
    run = Run("0123abcd", command, "node1", START * 10**9, seconds, status)
    return summarise(run, trace, visible, Prices(**prices))
