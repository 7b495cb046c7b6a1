"""A callback for Hugging Face's Trainer."""

import inspect
import math
from typing import Any

from gpumon.library.collector import ResourceMetricCollector
from gpumon.library.devices import CudaDevice
from gpumon.library.feed import positive_seconds
from gpumon.model.periods import HOUR_SECONDS

try:
    from transformers import TrainerCallback
except ImportError as error:
    raise ImportError(
        f"gpumon.callbacks.huggingface needs transformers ({error}). Install it with pip."
    ) from None

__all__ = ["GpuStatsCallback"]

_SCOPE = "trainer"
# For each logged key: the end of the collector's key, the aggregate over the GPUs, and a divisor.
_KEYS = {
    "gpu_utilization_percent": ("/gpu_utilization (%)/mean", "mean", 1),
    "gpu_peak_memory_gib": ("/memory_used (MiB)/max", "max", 1024),
    "gpu_power_watts": ("/power_usage (W)/mean", "mean", 1),
    "gpu_temperature_celsius": ("/temperature (C)/max", "max", 1),
}


class GpuStatsCallback(TrainerCallback):  # type: ignore[misc]
    """Adds the visible GPUs' use since the last log, and their energy so far, to each log.

    Args:
        interval: Seconds between samples.

    Example:
        Trainer(model, args, callbacks=[GpuStatsCallback()])
    """

    def __init__(self, interval: float = 1.0) -> None:
        self.interval = positive_seconds("interval", interval)
        self._collector: ResourceMetricCollector | None = None
        self._joules = 0.0

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # This callback must run before the loggers, which come first in the Trainer's list. The
        # Trainer does not pass that list to a callback, so it is taken from the calling frame.
        frame = inspect.currentframe()
        handler = frame and frame.f_back and frame.f_back.f_locals.get("self")
        if handler and self in getattr(handler, "callbacks", ()):
            handler.callbacks = [self, *(each for each in handler.callbacks if each is not self)]
        if state.is_world_process_zero:
            self._collector = ResourceMetricCollector(
                CudaDevice.all(), root_pids=(), interval=self.interval
            )
            self._collector.start(_SCOPE)
            self._joules = 0.0

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not self._collector or (logs := kwargs.get("logs")) is None:
            return
        collected = self._collector.collect()
        self._collector.clear(_SCOPE)
        added = {}
        for key, (suffix, aggregate, divisor) in _KEYS.items():
            values = [
                v / divisor
                for n, v in collected.items()
                if n.endswith(suffix) and not math.isnan(v)
            ]
            if values:
                added[key] = round(
                    max(values) if aggregate == "max" else sum(values) / len(values), 2
                )
        if (joules := collected.get(f"{_SCOPE}/energy (J)", math.nan)) >= 0:
            self._joules += joules
            added["gpu_energy_kwh"] = self._joules / (1000 * HOUR_SECONDS)
        logs |= added
        if state.log_history:
            state.log_history[-1] |= added

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._collector = None
