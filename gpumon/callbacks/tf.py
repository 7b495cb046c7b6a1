"""A callback for Keras, on any back end."""

from typing import Any

from gpumon.library.epochs import EpochAverages

try:
    from keras.callbacks import Callback
except ImportError as error:
    raise ImportError(
        f"gpumon.callbacks.tf needs Keras and a back end ({error}). Run `pip install tensorflow`,"
        " or `pip install keras torch` and set KERAS_BACKEND=torch."
    ) from None

__all__ = ["TFGpuMonitorCallback"]


class TFGpuMonitorCallback(EpochAverages, Callback):  # type: ignore[misc]
    """Prints each GPU's averages, and the energy, after every epoch.

    Args:
        delay: Seconds between samples.
        display_options: gpustat's options, such as `{"show_power": True}`.

    Example:
        model.fit(x, y, callbacks=[TFGpuMonitorCallback()])
    """

    # There is no batch hook, because that would turn off Keras's asynchronous dispatch.
    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._begin_epoch()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._end_epoch()

    def on_train_end(self, logs: Any = None) -> None:
        self._end_training()
