"""Explains why a store lists no host."""

from gpumon.model.periods import Period
from gpumon.queries.fleet import read_expected_fleet, read_fleet
from gpumon.queries.no_data import why_empty
from gpumon.queries.presence import SILENT_MEMORY_NS
from gpumon.storage.reader import Reader


def why_no_hosts(reader: Reader, now_ns: int, memory_ns: int = SILENT_MEMORY_NS) -> str:
    if read_fleet(reader, now_ns, memory_ns) and not read_expected_fleet(reader, now_ns, memory_ns):
        return f"Only retired hosts have written to {reader.place}. A new sample brings one back."
    if reader.extent(period := Period(max(0, now_ns - memory_ns), now_ns)):
        return (
            f"No daemon writes to {reader.place}, so it is not known which GPUs are free. It has"
            " only earlier readings, such as those of a run. Start gpumon record."
        )
    return why_empty(reader, period)
