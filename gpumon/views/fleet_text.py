"""The words about free GPUs that the terminal and the pages share."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gpumon.model.formats import counted
from gpumon.model.host_faults import blocks_its_gpus
from gpumon.model.states import word
from gpumon.queries.availability import (
    ANY_DEVICE,
    Requirements,
    can_take,
    free_gpus,
    mig_instances,
    possible_gpus,
    whole_gpu,
)
from gpumon.queries.fleet import GpuNow, HostNow

NO_DAEMON = (
    "no daemon records this host, only a run or the library. Without one, no GPU counts as free."
    " Start gpumon record there"
)


def free_instances_text(gpus: Iterable[GpuNow]) -> str | None:
    """Counts the free MIG instances, which never count as free GPUs. None means no instances."""
    if not (instances := [instance for gpu in gpus for instance in mig_instances(gpu)]):
        return None
    return f"{sum(map(can_take, instances)):,} of {counted(len(instances), 'MIG instance')} free"


def lacks_daemon(host: HostNow) -> bool:
    """Only a daemon stores an agent point and a GPU's state."""
    has_verdict = any("gpu_state" in gpu.fields or "health" in gpu.fields for gpu in host.gpus)
    return bool(host.gpus) and not host.fields and not has_verdict


def unknown_health_reasons(host: HostNow) -> Iterator[tuple[str, str]]:
    """Yields the name of the host, and of each GPU, whose health is unknown, with the reason."""
    if host.health is None and (reason := host.fields.get("host_health_reason")):
        yield host.name, reason
    if lacks_daemon(host):
        yield host.name, NO_DAEMON
    for gpu in host.gpus:
        if gpu.health is None and (reason := gpu.fields.get("health_reason")):
            yield f"{host.name} GPU {gpu.tags.get('gpu')}", reason


def request_text(count: int, requirements: Requirements) -> str:
    """Returns text such as "2 GPUs (a100, 40 GiB)"."""
    model, memory = requirements
    details = ", ".join(filter(None, (model, f"{memory:g} GiB" if memory else None)))
    return counted(count, "GPU") + (f" ({details})" if details else "")


def why_never(gpus: Sequence[GpuNow], count: int, requirements: Requirements) -> str | None:
    """Says why waiting would not help. None means that these GPUs can meet the request some day."""
    if len(fitting := possible_gpus(gpus, requirements)) >= count:
        return None
    kinds = Counter(map(_kind, gpus))
    has = ", ".join(f"{number} x {kind}" for kind, number in kinds.items()) or "no GPU"
    if fitting:
        remedy = f"Ask for at most {len(fitting)}."
    elif not gpus:
        remedy = "Check CUDA_VISIBLE_DEVICES and --gpus."
    elif any(requirements.could_be_met_by(whole_gpu(gpu)) for gpu in gpus):
        remedy = "A GPU in MIG mode cannot be taken; name an instance in CUDA_VISIBLE_DEVICES."
    elif any(Requirements(requirements.model).could_be_met_by(whole_gpu(gpu)) for gpu in gpus):
        remedy = "Lower --min_memory."
    else:
        remedy = "Give --model whole words of one of these names."
    request = request_text(count, requirements)
    return f"This machine can never give {request}: you can use {has}. {remedy}"


def _kind(gpu: GpuNow) -> str:
    device = whole_gpu(gpu)
    size = f" with {device.size_gib} GiB" if device.size_gib else ""
    return device.model + size + (" in MIG mode" if gpu.fields.get("mig_enabled") else "")


def too_few_free_text(host: HostNow, wanted_count: int, wanted: Requirements = ANY_DEVICE) -> str:
    unfit = (gpu for gpu in host.gpus if not can_take(whole_gpu(gpu), wanted))
    others = ", ".join(f"GPU {gpu.tags.get('gpu', '?')} {_why_not(gpu, wanted)}" for gpu in unfit)
    if blocks_its_gpus(host.fields):
        condition = "faulty" if host.health else "not ready"
        others += f"; the machine is {condition}: {host.fields['host_health_reason']}"
    details = filter(None, (others or "there are no more", free_instances_text(host.gpus)))
    return (
        f"Too few free GPUs: {len(free_gpus(host.gpus, wanted))} of {len(host.gpus)},"
        f" not {wanted_count} ({'; '.join(details)}). Ask for fewer, or wait."
    )


def free_gib_text(gib: float, decimals: int = 1) -> str:
    """Rounds down, so that a request for the amount that is shown gets the GPU."""
    return f"{math.floor(gib * 10**decimals) / 10**decimals:.{decimals}f}"


def _why_not(gpu: GpuNow, wanted: Requirements) -> str:
    if can_take(device := whole_gpu(gpu), Requirements(wanted.model)):
        return f"has only {free_gib_text(device.offered_gib)} GiB free"
    if can_take(device):
        return "does not fit"
    return word(gpu.state) + (" and in use with no process" if gpu.has_unlisted_use else "")
