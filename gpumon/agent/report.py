"""A report from the store that the settings name, or for the demo from a simulation."""

import contextlib

from gpumon.accounting.prices import prices_of
from gpumon.config.settings import Settings
from gpumon.model.periods import Period
from gpumon.queries.report import NothingRecorded, Report, build_report
from gpumon.queries.selection import Selection
from gpumon.storage.choice import open_reader

_DEMO = "These GPUs are SIMULATED."
_MADE_UP = "SIMULATED just now, as no demo was recorded in this period (gpumon --demo does)."


def report_for(
    settings: Settings, period: Period, by: str, selection: Selection, with_charts: bool
) -> tuple[Report, str | None]:
    """With the words that mark it as simulated."""
    request = (period, by, prices_of(settings), with_charts, selection)
    try:
        with contextlib.closing(open_reader(settings, period=period)) as reader:
            return build_report(reader, *request), _DEMO if settings.demo else None
    except NothingRecorded:
        if not settings.demo:
            raise
    from gpumon.agent.simulation import simulated_reader

    with simulated_reader(settings.labels, period) as simulation:
        return build_report(simulation, *request), _MADE_UP
