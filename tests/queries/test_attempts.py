"""A read starts again while roll-ups arrive, but not for ever."""

import contextlib
from types import SimpleNamespace

import pytest

from gpumon.model.errors import Failure
from gpumon.queries.attempts import MAX_ATTEMPTS, read_until_current

READER = SimpleNamespace(place="the store", snapshot=contextlib.nullcontext)


def test_an_outdated_read_starts_again_and_an_empty_answer_counts():
    answers = iter([*[None] * (MAX_ATTEMPTS - 1), []])
    assert read_until_current(READER, lambda _: next(answers)) == []


def test_a_backlog_that_keeps_arriving_gives_no_answer():
    answers = iter([*[None] * MAX_ATTEMPTS, "too late"])
    with pytest.raises(Failure, match="backlog is arriving in the store"):
        read_until_current(READER, lambda _: next(answers))
