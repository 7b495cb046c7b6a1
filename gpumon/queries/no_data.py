"""Says why a query found nothing."""

from gpumon.model.errors import Failure
from gpumon.model.periods import Period
from gpumon.model.points import printable
from gpumon.queries.selection import Selection
from gpumon.storage.reader import Reader

_OTHER_PERIOD = "another --period or an earlier --since"
_JOB_FILTER_HINT = "gpumon jobs lists the IDs."


class NothingRecorded(Failure):
    pass


def why_empty(reader: Reader, period: Period) -> str:
    """Returns the message for a query that found nothing: the likely cause, and what to try."""
    return " ".join(filter(None, (_cause_of_no_data(reader, period), reader.remark)))


def _cause_of_no_data(reader: Reader, period: Period) -> str:
    if reader.filters.keys() - {"host"}:
        hint = f" {_JOB_FILTER_HINT}" if "job_id" in reader.filters else ""
        return (
            f"Nothing that fits {Selection(reader.filters)} was recorded from {period} in"
            f" {reader.place}. Check the filters, or try {_OTHER_PERIOD}.{hint}"
        )
    if reader.extent(period):
        return (
            f"There are readings from {period}, but no ledger: gpumon record alone writes it,"
            " from its second full sample on."
        )
    names = reader.series_names()
    if reader.series in names:
        if "host" in reader.filters:
            hosts = ", ".join(map(repr, sorted(reader.filters["host"])))
            return (
                f"Nothing was recorded on the host {hosts} from {period} in {reader.place}."
                f" Check --hostname, or try {_OTHER_PERIOD}."
            )
        return f"Nothing was recorded from {period} in {reader.place}. Try {_OTHER_PERIOD}."
    if not names:
        return f"Nothing has been recorded in {reader.place}. Start gpumon record, or try --demo."
    return (
        f"There is no series {reader.series} in {reader.place}. It has"
        f" {printable(', '.join(names[:10]))}: use --series_name, or --demo for one that ends so."
    )
