"""Decides which free GPUs a waiting run may take, and which it keeps from later runs.

Each run decides for itself, from its own samples and from the requests of the others.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gpumon.model.states import GpuState, word
from gpumon.queries.availability import (
    Device,
    Requirements,
    can_take,
    could_serve,
    free_gpus,
    whole_gpu,
)
from gpumon.queries.fleet import GpuNow
from gpumon.sources.claims.requests import Request, Requests, gpu_key

# When a GPU comes back into service, an earlier run may notice that so much later than this one.
NOTICE_SECONDS = 3.0
# After a job's end a GPU may be neither held nor free for a moment. Later it counts as stuck.
STUCK_SECONDS = 15.0


class Turn(NamedTuple):
    place: int  # 1 if no earlier run waits for one of the same GPUs
    offered: list[Device]  # the free GPUs that this run may take
    states: Counter[str]  # of the GPUs that fit
    spare_count: int  # how many GPUs stay free after the earlier runs have taken theirs


class Turns:
    """All times are on the monotonic clock."""

    def __init__(self, count: int, requirements: Requirements) -> None:
        self._count, self._requirements = count, requirements
        self._fitting: list[Device] = []
        self._best_first: list[str] = []  # the free ones
        self._stuck_since: dict[str, float] = {}
        self.free_since: dict[str, float] = {}
        self.awaited: set[int] = set()  # empty while too few GPUs could serve the run

    def see(self, gpus: Sequence[GpuNow], now: float) -> None:
        wanted, gpus = self._requirements, [*map(_without_claim, gpus)]
        self._fitting = [gpu for gpu in map(whole_gpu, gpus) if wanted.could_be_met_by(gpu)]
        serving = [whole_gpu(gpu) for gpu in gpus if could_serve(gpu, wanted)]
        free = self._best_first = [gpu.uuid for gpu in free_gpus(gpus, wanted)]
        stuck = [gpu.uuid for gpu in serving if gpu.uuid not in free and not _is_held(gpu)]
        self.free_since = {uuid: self.free_since.get(uuid, now) for uuid in free}
        self._stuck_since = {uuid: self._stuck_since.get(uuid, now) for uuid in stuck}
        usable = {
            gpu_key(gpu.uuid)
            for gpu in serving
            if now - self._stuck_since.get(gpu.uuid, now) < STUCK_SECONDS
        }
        self.awaited = usable if len(usable) >= self._count else set()

    def turn(self, own: Request, others: Requests, taken: Collection[str], now: float) -> Turn:
        """`taken` has the GPUs that are not free, although the last sample says so."""
        fitting = {gpu_key(gpu.uuid) for gpu in self._fitting}
        queue = others.queue_against(own.outer_mark)
        earlier = [run for run in queue if run.turn < own.turn and fitting & {*run.gpus}]
        kept = [(fitting & {*run.gpus}) - run.left_to_others for run in earlier]
        claimed = others.claims_against(own.outer_mark)
        offered, states = [], Counter[str]()
        for gpu in self._fitting:
            key = gpu_key(gpu.uuid)
            if gpu.uuid not in self.free_since:
                state = "short of memory" if can_take(gpu) else word(gpu.state)
            elif key in claimed or gpu.uuid in taken:
                state = word(GpuState.CLAIMED)
            elif any(key in gpus for gpus in kept):
                state = "kept for an earlier run"
            else:
                state = word(GpuState.FREE)
                if not earlier or now - self.free_since[gpu.uuid] >= NOTICE_SECONDS:
                    offered.append(gpu)
            states[state] += 1
        offered.sort(key=lambda gpu: self._best_first.index(gpu.uuid))
        free = {gpu_key(uuid) for uuid in self.free_since if uuid not in taken} - claimed.keys()
        wanted = sum(run.gpu_count for run, gpus in zip(earlier, kept, strict=True) if gpus & free)
        spare_count = max(len(free) - wanted, len(free.difference(*kept)))
        return Turn(1 + sum(map(bool, kept)), offered, states, spare_count)


def _without_claim(gpu: GpuNow) -> GpuNow:
    """A sample's claims and queue may be over. `turn` gets the present ones."""
    if gpu.state is not GpuState.CLAIMED:
        return gpu
    return gpu._replace(fields=gpu.fields | {"gpu_state": int(GpuState.FREE)})


def _is_held(gpu: Device) -> bool:
    return gpu.state in (GpuState.BUSY, GpuState.IDLE) or "claimed_since_seconds" in gpu.fields
