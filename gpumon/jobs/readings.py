"""What a timeline keeps of one sample of one GPU."""

from gpumon.jobs import thresholds as limit
from gpumon.model.points import Fields, Point
from gpumon.model.states import work_percent
from gpumon.sources.processes.tree import JobState

_WHILE_BUSY = {
    "busy_percent": "utilization_percent",
    "busy_sm_percent": "sm_active_percent",
    "busy_tensor_percent": "tensor_active_percent",
    "busy_clock_mhz": "sm_clock_mhz",  # a GPU at rest lowers its clock
}
_THROTTLES = {
    "capped": "throttle_power_cap",
    "hot": "throttle_thermal",
    "braked": "throttle_hardware_slowdown",
}


def of_the_gpu(gpu: Fields, own: list[Fields], instances: list[Point]) -> Fields:
    values = gpu | (instances[0].fields if instances else {})
    memory = [process["memory_used_bytes"] for process in own if "memory_used_bytes" in process]
    values["job_memory_bytes"] = sum(memory) if memory else values.get("memory_used_bytes")
    if values.get("memory_total_bytes") and "memory_free_bytes" in values:
        full = 100 - 100 * values["memory_free_bytes"] / values["memory_total_bytes"]
        values |= {"memory_full_percent": full, "is_memory_full": full >= limit.MEMORY_FULL_PERCENT}
    if "utilization_percent" in values:
        work = values["work_percent"] = work_percent(values) or 0
        values["is_idle"] = work < limit.IDLE_PERCENT
        values["is_busy"] = values["utilization_percent"] >= limit.BUSY_PERCENT
    if values.get("is_busy"):
        values |= {name: values.get(reading) for name, reading in _WHILE_BUSY.items()}
    if values.keys() >= {"power_watts", "power_limit_watts"}:  # a log often lacks the flag
        most_watts = values["power_limit_watts"] * limit.AT_LIMIT_PERCENT / 100
        values.setdefault("throttle_power_cap", values["power_watts"] >= most_watts)
    for name, flag in _THROTTLES.items():
        # A GPU with no work is not held back, whatever its flags say.
        if flag in values:
            values[f"is_{name}"] = 0 if values.get("is_idle") else values[flag]
        if values.get(f"is_{name}"):
            values[f"{name}_clock_mhz"] = values.get("sm_clock_mhz")
    if values.get("is_hot"):
        values["is_braked"] = False  # heat sets this flag too
    for bus in ("pcie", "nvlink"):
        names = (f"{bus}_{way}_bytes_per_second" for way in ("tx", "rx"))
        if rates := [values[name] for name in names if name in values]:
            values[f"{bus}_bytes_per_second"] = sum(rates)
    return values


def of_the_host(own: list[Fields], hosts: list[Fields], job: JobState) -> Fields:
    """Where the job's process tree was not followed, its processes on the GPU stand for it."""

    def known(name: str, points: list[Fields]) -> list[float]:
        return [fields[name] for fields in points if name in fields]

    cpu, load = job.cpu_percent, job.cpu_load_percent
    if cpu is None and (each := known("cpu_percent", own)):
        cpu = sum(each)
    if load is None and not job.is_followed and (loads := known("cpu_load_percent", own)):
        load = max(loads + known("cpu_percent", hosts))
    return {
        "cpu_percent": cpu,
        "cpu_load_percent": load,
        "cpu_iowait_percent": max(known("cpu_iowait_percent", hosts), default=None),
        "job_rank": min(known("job_rank", own), default=None),
    }
