"""Which store the settings name. Each is imported only if it is chosen."""

from gpumon.config.settings import Settings
from gpumon.storage.reader import Reader
from gpumon.storage.store import Store

QUERY_SECONDS = 300.0


def open_store(settings: Settings) -> Store:
    if endpoint := settings.endpoint:
        from gpumon.storage.influx.writer import InfluxWriter

        return InfluxWriter(settings, endpoint)
    from gpumon.storage.sqlite.writer import HistoryWriter

    return HistoryWriter(settings.state_folder, settings.labels, settings.history_limit)


def open_reader(
    settings: Settings, host: str | None = None, timeout: float = QUERY_SECONDS
) -> Reader:
    """Of all hosts, unless one is named."""
    reader: Reader
    if endpoint := settings.endpoint:
        from gpumon.storage.influx.reader import InfluxReader

        reader = InfluxReader(endpoint, settings.labels.series, timeout)
    else:
        from gpumon.storage.sqlite.reader import HistoryReader

        reader = HistoryReader(settings.state_folder, settings.labels.series)
    return reader if host is None else reader.where({"host": [host]})
