"""Log the GPUs to a file during a block of code, and read any GPU log."""

import contextlib
import errno
import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpumon.errors import UsageError
from gpumon.library.context import Watched, local_settings, recording
from gpumon.sinks.csv_file import CsvFile

__all__ = ["log_context", "open_log"]

FIRST_ROW_SECONDS = 3.0


class Log:
    """A log on disk. Each call reads it afresh."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __call__(self, all_columns: bool = False) -> Any:
        """A pandas DataFrame with a row for each GPU and sample, and NaN for what is unknown."""
        _require("pandas")
        from gpumon.analysis.logs.frame import read_frame

        return read_frame(self.path, all_columns)

    def plot(
        self,
        gpu_measurement: str = "sm",
        num_gpus: int | None = None,
        plot_width: int = 600,
        plot_height: int = 400,
        y_range: tuple[float, float] | None = None,
    ) -> Any:
        """A Bokeh figure of one column, with a line for each GPU, or for the first `num_gpus`."""
        _require("bokeh")
        from gpumon.views.plot import plot_frame

        frame = self(all_columns=True)
        return plot_frame(frame, gpu_measurement, num_gpus, (plot_width, plot_height), y_range)


class LiveLog(Log, Watched):
    """The log of a context, which also knows the block's energy."""

    def __init__(self, store: CsvFile) -> None:
        Log.__init__(self, store.path)
        Watched.__init__(self)
        self._first_rows: Any = store.has_stored

    def __call__(self, all_columns: bool = False) -> Any:
        if first_rows := self._first_rows:
            self._first_rows = None
            first_rows.wait(FIRST_ROW_SECONDS)
        frame = super().__call__(all_columns)
        frame.attrs["partial"] |= self.partial
        return frame


@contextlib.contextmanager
def log_context(log_file: str | os.PathLike[str], interval_seconds: float = 1) -> Iterator[LiveLog]:
    """Writes every GPU's readings to `log_file`, in place of what it held, until the block ends."""
    settings = local_settings(interval_seconds)
    store = CsvFile(Path(log_file).expanduser().absolute(), settings.labels, replace=True)
    log = LiveLog(store)
    with recording(settings, store, log):
        yield log


def open_log(path: str | os.PathLike[str]) -> Log:
    """A log of gpumon, gpu_monitor, `nvidia-smi dmon` or `nvidia-smi --query-gpu`."""
    if not (found := Path(path).expanduser().absolute()).exists():
        raise UsageError(f"Cannot read {path}: {os.strerror(errno.ENOENT)}. Name a log.")
    return Log(found)


def _require(package: str) -> None:
    if not find_spec(package):
        raise ModuleNotFoundError(
            f'This needs {package}. In your clone of gpumon, run: pip install ".[plot]"',
            name=package,
        )
