"""Divides one job's GPU time among the causes, by the same rules as a report."""

from collections import Counter
from collections.abc import Sequence

from gpumon.accounting.cause_division import divide
from gpumon.model.causes import Cause
from gpumon.model.periods import Period
from gpumon.queries.causes.failures import Failures
from gpumon.queries.job_part import JobPart
from gpumon.queries.job_rows import counted_parts
from gpumon.storage.reader import Reader


def seconds_by_cause(
    reader: Reader, parts: Sequence[JobPart], life: Period
) -> tuple[tuple[Cause, float], ...]:
    """Returns nothing for a job that no daemon has recorded, since only a daemon books causes."""
    parts = counted_parts(parts)
    if not any(part.is_of_daemon and part.number is not None for part in parts):
        return ()
    failures = Failures().read(reader.where({"host": {part.host for part in parts}}), life)
    seconds = Counter[Cause]()
    for part in parts:
        causes = divide(part.amounts, failures.of(part) is not None, None)
        seconds.update({cause: amounts.seconds or 0 for cause, amounts in causes.items()})
    return tuple((cause, seconds[cause]) for cause in Cause if seconds[cause])
