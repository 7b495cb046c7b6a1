"""SM, tensor and link activity from GPU performance monitoring (GPM; Hopper and later)."""

import ctypes
import math
import struct
import threading
import time
from typing import Any

import pynvml

from gpumon.model.formats import MIB
from gpumon.model.points import Fields
from gpumon.sampling.watchdog import heartbeat
from gpumon.sources.driver import DriverError
from gpumon.sources.nvidia.calls import attempt, call, driver_function, nvml_error
from gpumon.sources.nvidia.errors import UNSUPPORTED

MIN_WINDOW = 0.11  # the driver needs over 100 ms between two samples
# Metric -> GPM id, and our units in one of GPM's.
ACTIVITY = {
    "graphics_active_percent": (1, 1),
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
# Of nvmlGpmMetric_t: an error code and the value. The binding's own attributes are slow.
_RESULT = struct.Struct(f"4xId{ctypes.sizeof(pynvml.c_nvmlGpmMetric_t) - 16}x")


class ProfilingLock:
    """Sampling several GPUs at once has crashed drivers. A hung holder is not waited for."""

    WAIT = 0.3

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken_at = math.inf

    def acquire(self) -> bool:
        while not self._lock.acquire(blocking=False):
            if time.monotonic() - self._taken_at > self.WAIT:
                return False
            heartbeat()
            time.sleep(0.005)
        self._taken_at = time.monotonic()
        return True

    def release(self) -> None:
        self._taken_at = math.inf
        self._lock.release()


def supports_profiling(handle: Any) -> bool:
    support = attempt("nvmlGpmQueryDeviceSupport", handle)
    return bool(support and support.isSupportedDevice)


class Profiler:
    """Compares each sample of one GPU, or of one of its MIG instances, with the one before."""

    def __init__(self, handle: Any, lock: ProfilingLock, instance: int | None = None) -> None:
        self._lock = lock
        self._metrics = ACTIVITY | TRAFFIC if instance is None else ACTIVITY
        self._target = (handle,) if instance is None else (handle, instance)
        self._sample = driver_function(
            "nvmlGpmSampleGet" if instance is None else "nvmlGpmMigSampleGet"
        )
        self._compute = driver_function("nvmlGpmMetricsGet")
        self._samples: list[Any] = []  # older first
        self._sampled_at: float | None = None
        self._supported = bool(self._sample and self._compute)
        request = pynvml.c_nvmlGpmMetricsGet_t(version=1, numMetrics=len(self._metrics))
        for slot, (metric_id, _) in enumerate(self._metrics.values()):
            request.metrics[slot].metricId = metric_id
        self._request = ctypes.byref(request)
        self._pair = (ctypes.c_void_p * 2).from_buffer(request, type(request).sample1.offset)
        self._results = memoryview(request.metrics).cast("B")[: _RESULT.size * len(self._metrics)]

    def read(self) -> Fields:
        too_soon = self._sampled_at and time.monotonic() - self._sampled_at < MIN_WINDOW
        if too_soon or not self._supported or not self._lock.acquire():
            return {}
        try:
            return self._compare()
        except DriverError as error:
            self._supported = error.code not in UNSUPPORTED
            self._sampled_at = None
            return {}
        finally:
            self._lock.release()

    def close(self) -> None:
        while self._samples:
            attempt("nvmlGpmSampleFree", self._samples.pop())

    def _compare(self) -> Fields:
        while len(self._samples) < 2:
            self._samples.append(ctypes.cast(call("nvmlGpmSampleAlloc"), ctypes.c_void_p))
        self._samples.reverse()
        if code := self._sample(*self._target, self._samples[1]):
            raise nvml_error(code)
        is_first, self._sampled_at = self._sampled_at is None, time.monotonic()
        if is_first:
            return {}
        self._pair[:] = self._samples
        if code := self._compute(self._request):
            raise nvml_error(code)
        results = zip(self._metrics.items(), _RESULT.iter_unpack(self._results), strict=True)
        return {
            name: (100 * value * scale + 0.5) // 1 / 100  # to two decimals; round() is slow
            for (name, (_, scale)), (code, value) in results
            if not code
        }
