"""Asks the store that the settings name, or for the demo a simulation."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

from gpumon.config.settings import Settings
from gpumon.model.periods import Period
from gpumon.storage.choice import open_reader
from gpumon.storage.reader import Reader

_DEMO = "These GPUs are SIMULATED."
_MADE_UP = "SIMULATED just now, as no demo was recorded in this period (gpumon --demo does)."

Answer = TypeVar("Answer")


def ask(
    settings: Settings, period: Period, question: Callable[[Reader], Answer]
) -> tuple[Answer, str | None]:
    """With the words that mark it as simulated."""
    with contextlib.closing(open_reader(settings, period=period)) as reader:
        if not settings.demo or reader.extent(period):
            return question(reader), _DEMO if settings.demo else None
    from gpumon.demo.simulation import simulated_reader

    with simulated_reader(settings.labels, period) as simulation:
        return question(simulation), _MADE_UP
