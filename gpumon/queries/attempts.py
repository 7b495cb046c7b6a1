"""Starts a read again if roll-ups arrive meanwhile, because they could count twice or never."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from gpumon.accounting.projects import Projects
from gpumon.model.errors import Failure
from gpumon.model.periods import Period
from gpumon.queries.alignment import cut_into_slices
from gpumon.queries.question import Question, parse_question
from gpumon.queries.rollups import RollupPlan
from gpumon.queries.selection import Selection
from gpumon.storage.reader import Reader

MAX_ATTEMPTS = 3

Answer = TypeVar("Answer")


def read_until_current(reader: Reader, read: Callable[[Reader], Answer | None]) -> Answer:
    """`read` takes a snapshot of the store. It returns None if its plan has become outdated."""
    for _ in range(MAX_ATTEMPTS):
        # Without a snapshot, the holders' totals could be newer than the boards' totals.
        with reader.snapshot() as snapshot:
            if (answer := read(snapshot)) is not None:
                return answer
    raise Failure(f"A backlog is arriving in {reader.place}, and changes the sums. Try again soon.")


def answer_in_slices(
    reader: Reader,
    period: Period,
    by: str,
    selection: Selection,
    projects: Projects,
    cuts: Sequence[int],
    answer: Callable[[Question, RollupPlan], Answer],
) -> Answer:
    """A new slice begins at each of the times `cuts`, and wherever a user's project changes."""

    def read(snapshot: Reader) -> Answer | None:
        question = parse_question(snapshot, period, by, selection, projects)
        hosts = question.readers.hosts
        slices = cut_into_slices(hosts, period, [*cuts, *question.derived.cuts(period)])
        plan = RollupPlan.of_slices(hosts, slices)
        found = answer(question, plan)
        return None if plan.is_outdated() else found

    return read_until_current(reader, read)
