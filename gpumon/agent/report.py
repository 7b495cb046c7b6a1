"""A report from the store that the settings name, or for the demo from a simulation."""

import contextlib

from gpumon.accounting.prices import Prices
from gpumon.config.settings import Settings
from gpumon.model.periods import Period
from gpumon.queries.report import NothingRecorded, Report, build_report
from gpumon.storage.choice import open_reader

_DEMO = "These GPUs are SIMULATED."
_MADE_UP = "SIMULATED just now, as no demo was recorded in this period (gpumon --demo does)."


def report_for(
    settings: Settings, period: Period, by: str, host: str | None, with_charts: bool
) -> tuple[Report, str | None]:
    """With the words that mark it as simulated."""
    request = (period, by, Prices(settings.price, settings.gpu_hour_price), with_charts)
    try:
        with contextlib.closing(open_reader(settings, host)) as reader:
            return build_report(reader, *request), _DEMO if settings.demo else None
    except NothingRecorded:
        if not settings.demo or host:
            raise
    from gpumon.agent.simulation import simulated_reader

    with simulated_reader(settings.labels, period) as simulation:
        return build_report(simulation, *request), _MADE_UP
