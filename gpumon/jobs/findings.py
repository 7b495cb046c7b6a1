"""The words of a verdict: each kind's title and advice, and how evidence is phrased."""

import math
from typing import NamedTuple

from gpumon.model.gpus import Gpu, gpu_names

KINDS = {
    "xid": (
        "Xid error",
        "If the application is to blame, run it again with CUDA_LAUNCH_BLOCKING=1 or under"
        " compute-sanitizer. Otherwise give the administrator the time and the Xid.",
    ),
    "gpu_lost": (
        "Lost GPU",
        "Check the results from that time on. See dmesg for an Xid; the GPU may need a reset.",
    ),
    "faulty_gpu": (
        "Faulty GPU",
        "Distrust the results, and use another GPU: gpumon top --free passes over this one."
        " gpumon health says more.",
    ),
    "killed": (
        "Killed",
        "If RAM ran out, ask for more or use fewer loader workers. Otherwise see the job's last"
        " output, and the scheduler's reason (sacct).",
    ),
    "out_of_memory": (
        "Likely out of GPU memory",
        "Lower the batch size or the sequence length, or use mixed precision or activation"
        " checkpointing.",
    ),
    "memory_growth": (
        "Memory growth",
        "Look for tensors that are kept from step to step, such as a loss that is summed without"
        " .item(), or a cache with no limit.",
    ),
    "hang": (
        "Likely a hang",
        "Compare the ranks' stacks with py-spy dump, and run again with NCCL_DEBUG=INFO. One rank"
        " may have skipped a collective, or died.",
    ),
    "thermal": (
        "Thermal throttling",
        "Check fans, airflow and dust, or use another GPU. It is not a fault in the job.",
    ),
    "hardware_slowdown": (
        "Hardware slowdown",
        "Have the power supply and its cables checked. It is not a fault in the job.",
    ),
    "power_capped": (
        "Power-capped",
        "A lower clock does not always cost as much speed: measure a step. Compare the limit with"
        " the default in nvidia-smi -q -d POWER. An administrator can raise it with -pl.",
    ),
    "shared": (
        "Shared with another user",
        "Take a free GPU: gpumon top shows them. Utilization and energy here include the"
        " other's work.",
    ),
    "memory_limit": (
        "Near the memory limit",
        "Lower the batch size, or use mixed precision or activation checkpointing.",
    ),
    "idle": (
        "Held but idle",
        "Check that the model and the data are on the GPU, and that the job does not hang. Do long"
        " CPU work before taking the GPU, and hide spare GPUs with CUDA_VISIBLE_DEVICES.",
    ),
    "starved": (
        "Starved of input",
        "Use more loader workers or cores, prepare the data ahead of time or on the GPU, or use"
        " larger batches. py-spy shows where the CPU time goes.",
    ),
    "waiting": (
        "Waiting",
        "Profile a few steps with torch.profiler. Put the data on a local disk, prefetch it, and"
        " offload or synchronise less.",
    ),
    "underused": (
        "Underused server",
        "Send it more requests at once, share the GPU with another model, or use a smaller one.",
    ),
    "straggler": (
        "Straggler",
        "Compare that rank's share of the work, its data loading and its GPU's cooling with the"
        " others'. Ranks that keep in step go at the pace of the slowest.",
    ),
    "few_sms": (
        "Busy, but on few SMs",
        "Kernels are too small to fill the GPU, or wait for other GPUs. Use larger batches, or"
        " fuse kernels with torch.compile.",
    ),
    "no_tensor_cores": (
        "Busy, but without tensor cores",
        "If the job multiplies matrices, use bf16 or fp16 (torch.autocast) or allow TF32.",
    ),
}


class Finding(NamedTuple):
    kind: str
    gpus: tuple[Gpu, ...]
    evidence: str
    time_ns: int | None = None  # of a fault

    @property
    def title(self) -> str:
        return KINDS[self.kind][0]

    @property
    def advice(self) -> str:
        return KINDS[self.kind][1]

    @property
    def heading(self) -> str:
        return f"{self.title} ({gpu_names(self.gpus)})" if self.gpus else self.title


def clause(template: str, *values: float) -> str:
    """Nothing, if one of the values is not known."""
    return "" if any(map(math.isnan, values)) else template.format(*values)
