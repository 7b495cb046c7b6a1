"""Divides the parts of the job record among the slices of a period."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from gpumon.accounting.amounts import Amounts, is_booked
from gpumon.jobs.parts import AMOUNT_FIELDS, HOUR_END
from gpumon.model.catalogue import JOB_PART
from gpumon.model.periods import HOUR, Period
from gpumon.queries.job_part import JobPart, amounts_of
from gpumon.queries.parts import PartKey, begin_parts_at
from gpumon.queries.slices import Slice, even_runs, span_of
from gpumon.storage.reader import Reader

_FIELDS = ["part_id", *AMOUNT_FIELDS.values()]


class PartSlices:
    """What each open part had booked at the end of each slice. One slice needs no query."""

    def __init__(self, reader: Reader, slices: Sequence[Slice]) -> None:
        self._slices = slices
        self._starts = [each.period.start_ns for each in slices]
        # For each part and each slice's index: the newest time in that slice, with its amounts.
        self._newest: defaultdict[PartKey, dict[int, tuple[int, Amounts]]] = defaultdict(dict)
        cuts = self._starts[1:] if reader.keeps_events else []
        in_hours = [begin_parts_at(reader, cut) for cut in cuts if cut % HOUR]
        hours = (Slice("", Period(cut - HOUR, cut)) for cut in cuts if not cut % HOUR)
        spans = map(span_of, even_runs(hours))
        hour_ends = reader.where({"part_snapshot": [HOUR_END]})
        for row in chain(*(hour_ends.rows(JOB_PART, ["host"], _FIELDS, span) for span in spans)):
            key = row.tag("host") or "", row.fields.get("part_id", -1)
            self._keep(key, row.time_ns, amounts_of(row.fields))
        for read in in_hours:
            for key, part in read().items():
                self._keep(key, part.end_ns, part.amounts)

    def of(self, part: JobPart) -> Iterator[tuple[str, Amounts]]:
        """Yields the name of each slice in which a part of `read_parts` was booked, and how much.

        A peak is the part's largest up to the end of that slice.
        """
        if part.in_period is None:
            return
        last = max(0, self._index(part.end_ns))
        newest = self._newest.get((part.host, part.number or 0), {})
        if not (earlier := sorted(index for index in newest if index < last)):
            yield self._slices[last].name, part.in_period
            return
        before = part.amounts.minus(part.in_period)
        for index in (*earlier, last):
            so_far = part.amounts if index == last else newest[index][1]
            if is_booked((amounts := so_far.minus(before)).seconds):
                yield self._slices[index].name, _only_known(amounts, so_far)
            before = so_far

    def _keep(self, key: PartKey, time_ns: int, amounts: Amounts) -> None:
        own, index = self._newest[key], self._index(time_ns)
        if index >= 0 and (index not in own or own[index][0] < time_ns):
            own[index] = time_ns, amounts

    def _index(self, time_ns: int) -> int:
        return bisect_right(self._starts, time_ns) - 1


def _only_known(amounts: Amounts, so_far: Amounts) -> Amounts:
    """A reading that the part got only later is unknown in this slice, and not 0."""
    for name in amounts.fields().keys() - so_far.fields().keys():
        setattr(amounts, name, None)
    return amounts
