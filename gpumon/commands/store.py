"""Runs a query on the store that the settings name, or on the demo's simulated lab."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from gpumon.config.settings import Settings
from gpumon.model.periods import Period
from gpumon.storage.choice import open_reader
from gpumon.storage.reader import Reader

_RECORDED_DEMO_NOTE = "These GPUs are SIMULATED."
_LAB_NOTE = "This lab was SIMULATED just now, with its users, projects and prices."
_STORE_OPTIONS = ("host", "database", "state_dir")
# A fleet's jobs are a million objects, which Python's default would examine again and again.
_OBJECTS_PER_COLLECTION = 1_000_000

Answer = TypeVar("Answer")


def reads_lab(settings: Settings) -> bool:
    """The demo is always the same lab, unless an argument names a store with a recorded demo."""
    return settings.demo and not any(map(settings.is_argument, _STORE_OPTIONS))


def ask(
    settings: Settings,
    period: Period,
    query: Callable[[Reader], Answer],
    job_names: Sequence[str] = (),
) -> tuple[Answer, str | None]:
    """Returns the query's answer, and a note for the user if the data is simulated.

    The demo simulates only what is needed: the period, and the time of the named jobs.
    """
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    with opened_store(settings, period, job_names) as (reader, note):
        return query(reader), note


@contextlib.contextmanager
def opened_store(
    settings: Settings, period: Period, job_names: Sequence[str] = ()
) -> Iterator[tuple[Reader, str | None]]:
    """Gives a reader, and a note for the user if its data is simulated."""
    if not reads_lab(settings):
        with contextlib.closing(open_reader(settings, period=period)) as reader:
            if not settings.demo or reader.extent(period):
                yield reader, _RECORDED_DEMO_NOTE if settings.demo else None
                return
    from gpumon.demo.lab import lab_reader

    with lab_reader(settings, period, job_names) as reader:
        yield reader, _LAB_NOTE
