"""SM, tensor and link activity from GPU performance monitoring (GPM; Hopper and later)."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pynvml

from gpumon.metrics import Fields
from gpumon.sources.nvml.calls import UNSUPPORTED, NvmlError, attempt, call

MIB = 2**20
MIN_WINDOW = 0.11  # the driver needs over 100 ms between two samples
# Metric -> GPM id, and our units in one of GPM's.
ACTIVITY = {
    "sm_active_percent": (2, 1),
    "sm_occupancy_percent": (3, 1),
    "tensor_active_percent": (5, 1),
    "memory_bandwidth_percent": (10, 1),
    "fp64_active_percent": (11, 1),
    "fp32_active_percent": (12, 1),
    "fp16_active_percent": (13, 1),
}
TRAFFIC = {
    "pcie_tx_bytes_per_second": (20, MIB),
    "pcie_rx_bytes_per_second": (21, MIB),
    "nvlink_rx_bytes_per_second": (60, MIB),
    "nvlink_tx_bytes_per_second": (61, MIB),
}


class Turns:
    """Sampling several GPUs at once has crashed drivers. A hung holder is not waited for."""

    WAIT = 0.3

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken_at = 0.0

    @contextmanager
    def take(self) -> Iterator[bool]:
        is_hung = self._lock.locked() and time.monotonic() - self._taken_at > self.WAIT
        if is_hung or not self._lock.acquire(timeout=self.WAIT):
            yield False
            return
        self._taken_at = time.monotonic()
        try:
            yield True
        finally:
            self._lock.release()


def supports_profiling(handle: Any) -> bool:
    support = attempt("nvmlGpmQueryDeviceSupport", handle)
    return bool(support and support.isSupportedDevice)


class Profiler:
    """Compares each sample of one GPU, or of one of its MIG instances, with the one before."""

    def __init__(self, handle: Any, turns: Turns, instance: int | None = None) -> None:
        self._turns = turns
        self._metrics = ACTIVITY | TRAFFIC if instance is None else ACTIVITY
        self._sample_call = (
            ("nvmlGpmSampleGet", handle)
            if instance is None
            else ("nvmlGpmMigSampleGet", handle, instance)
        )
        self._samples: list[Any] = []  # older first
        self._sampled_at: float | None = None
        self._supported = True
        self._request = pynvml.c_nvmlGpmMetricsGet_t(version=1, numMetrics=len(self._metrics))
        self._results = self._request.metrics[: len(self._metrics)]
        for result, (metric_id, _) in zip(self._results, self._metrics.values(), strict=True):
            result.metricId = metric_id

    def read(self) -> Fields:
        too_soon = self._sampled_at and time.monotonic() - self._sampled_at < MIN_WINDOW
        if too_soon or not self._supported:
            return {}
        with self._turns.take() as our_turn:
            try:
                return self._compare() if our_turn else {}
            except NvmlError as error:
                self._supported = error.code not in UNSUPPORTED
                self._sampled_at = None
                return {}

    def close(self) -> None:
        while self._samples:
            attempt("nvmlGpmSampleFree", self._samples.pop())

    def _compare(self) -> Fields:
        while len(self._samples) < 2:
            self._samples.append(call("nvmlGpmSampleAlloc"))
        self._samples.reverse()
        call(*self._sample_call, self._samples[1])
        is_first, self._sampled_at = self._sampled_at is None, time.monotonic()
        if is_first:
            return {}
        self._request.sample1, self._request.sample2 = self._samples
        call("nvmlGpmMetricsGet", self._request)
        return {
            name: round(result.value * scale, 2)
            for result, (name, (_, scale)) in zip(self._results, self._metrics.items(), strict=True)
            if not result.nvmlReturn
        }
