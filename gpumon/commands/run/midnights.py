"""Keeps what a run had used at each midnight, since that is when a price can change."""

from collections.abc import Mapping
from copy import copy
from datetime import timedelta

from gpumon.accounting.amounts import Amounts
from gpumon.model.calendar import day_start_ns, local_day
from gpumon.model.gpus import GpuId, gpu_id
from gpumon.model.points import Tags


class Midnights:
    def __init__(self, start_ns: int) -> None:
        self._next_ns = _midnight_after(start_ns)
        self._totals: dict[int, dict[GpuId, Amounts]] = {}

    def pass_to(self, time_ns: int, totals: Mapping[Tags, Amounts]) -> None:
        """`totals` has what was booked on each GPU before this time."""
        while self._next_ns <= time_ns:
            self._totals[self._next_ns] = {gpu_id(tags): copy(a) for tags, a in totals.items()}
            self._next_ns = _midnight_after(self._next_ns)

    def of(self, gpu: GpuId) -> dict[int, Amounts]:
        return {time_ns: totals.get(gpu, Amounts()) for time_ns, totals in self._totals.items()}


def _midnight_after(time_ns: int) -> int:
    return day_start_ns(local_day(time_ns) + timedelta(1))
