"""Says why a GPU with no holder is not free, and who waits. `top` and the pages share this."""

from collections.abc import Iterator

from gpumon.model.claims import WaitingRun
from gpumon.model.formats import counted, first_few, gib, percent, short_duration
from gpumon.model.points import Fields, printable
from gpumon.model.states import UNLISTED_MEMORY, UNLISTED_WORK, GpuState
from gpumon.queries.availability import Requirements
from gpumon.queries.fleet import GpuNow, HostNow
from gpumon.views.fleet_text import request_text

MAX_NAMED = 5


def claim_phrase(gpu: Fields, now_seconds: float) -> str:
    """Returns text such as "by vision for 5m" to follow the state `claimed`, or else nothing."""
    if gpu.get("gpu_state") != GpuState.CLAIMED:
        return ""
    if "claimed_since_seconds" not in gpu:
        return "for a waiting run"
    by = f"by {printable(gpu['claimed_by'])} " if gpu.get("claimed_by") else ""
    return f"{by}for {short_duration(now_seconds - gpu['claimed_since_seconds'])}"


def unlisted_phrase(gpu: Fields) -> str:
    parts = (
        UNLISTED_MEMORY in gpu and f"{gib(gpu[UNLISTED_MEMORY])} GiB of memory was left behind",
        UNLISTED_WORK in gpu and f"it works at {percent(gpu[UNLISTED_WORK])}",
    )
    return " and ".join(part for part in parts if part)


def unlisted_text(gpu: GpuNow) -> str:
    """Takes a GPU that has unlisted use. The text starts in lower case."""
    text = f"{unlisted_phrase(gpu.fields)}, with no process listed."
    file = gpu.fields.get("device_file")
    if gpu.fields.get("mig_enabled"):
        return f"{text} It is in a MIG instance whose state is unknown."
    if gpu.device_users is None:
        return f"{text} On its host, sudo gpumon top --local names who has the device open."
    if not gpu.device_users:
        return f"{text} No process that you may see has {file} open; try sudo fuser -v {file}."
    named = [f"{each.pid} ({each.user}, {each.command})" for each in gpu.device_users]
    return f"{text} {file} is open in PID {first_names(named)}."


def waiting_text(host: HostNow, now_seconds: float) -> str:
    """Returns text such as "2 runs wait: vision for 2 GPUs, 5m; speech for 1 GPU, 10s"."""
    if not (count := host.waiting_count):
        return ""
    text = counted(count, "run") + (" waits" if count == 1 else " wait")
    if not (named := [_waiter(run, now_seconds) for run in host.waiting]):
        return f"{text} for GPUs"
    return f"{text}: {first_names(named, count, '; ')}"


def availability_notes(host: HostNow, now_seconds: float) -> Iterator[str]:
    for gpu in host.gpus:
        if gpu.has_unlisted_use:
            yield f"{host.name} GPU {gpu.tags.get('gpu')}: {unlisted_text(gpu)}"
    if waiting := waiting_text(host, now_seconds):
        yield f"{host.name}: {waiting}"


def _waiter(run: WaitingRun, now_seconds: float) -> str:
    request = request_text(run.count, Requirements(run.model, run.min_memory_gib or 0))
    waited = short_duration(now_seconds - run.since_seconds)
    return printable(f"{run.user or 'someone'} for {request}, {waited}")


def first_names(names: list[str], count: int = 0, separator: str = ", ") -> str:
    return first_few(names, MAX_NAMED, separator, count)
