"""Opens the stores and outputs that the daemon's settings ask for, beside its main store."""

from gpumon.config.exposure import unguarded_proxy
from gpumon.config.settings import Settings
from gpumon.model.errors import log
from gpumon.sampling.sampler import Output
from gpumon.storage.store import Store


def open_extra_stores(settings: Settings) -> list[tuple[Store, float]]:
    """Returns each store with its flush interval."""
    stores: list[tuple[Store, float]] = []
    if settings.csv:
        from gpumon.outputs.csv_file import CsvFile

        with settings.naming_origin("csv"):
            stores.append((CsvFile(settings.csv, settings.labels), 0))
    if settings.visdom:
        from gpumon.outputs.visdom import Visdom

        with settings.naming_origin("visdom"):
            stores.append((Visdom(settings.visdom), 0))
    return stores


def open_outputs(settings: Settings) -> list[Output]:
    outputs: list[Output] = []
    if settings.prometheus:
        from gpumon.outputs.prometheus.exporter import Exporter

        labels, interval = settings.labels, settings.polling_interval
        with settings.naming_origin("prometheus"):
            outputs.append(Exporter(settings.prometheus, labels, interval, settings.dcgm_names))
    if settings.notify:
        from gpumon.alerts.inputs import MachineAlerts

        with settings.naming_origin("notify"):
            outputs.append(MachineAlerts(settings))
    if settings.notify and (settings.budgets or settings.weekly_digest):
        from gpumon.daemon.notices import Notices

        outputs.append(Notices(settings, is_daemon=True))
    if settings.web and (problem := unguarded_proxy(settings)):
        log.warning("Recording without the pages. %s", problem)
    elif settings.web:
        from gpumon.daemon.pages_process import PagesProcess

        with settings.naming_origin("web"):
            outputs.append(PagesProcess(settings))
    return outputs
