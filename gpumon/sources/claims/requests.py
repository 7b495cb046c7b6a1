"""Each run's request for GPUs, first while it waits and then as its claim.

The requests are rows of a lock table on the driver's library. That is the one file which all users,
the sandboxed service and every container with GPUs have in common.
"""

import os
import time
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpumon.config.shared import system_path
from gpumon.model.points import printable
from gpumon.sources.claims.lock_table import Row
from gpumon.sources.nvidia.library_file import library_path

FORMAT_VERSION = 1
SILENT_SECONDS = 5  # a waiting run that has not renewed its request for so long is suspended
HIDDEN_USER = 2**32 - 1  # no user has this ID


class Request(NamedTuple):
    """The fields before `model` are stored as they are, so each is a number of 32 bits."""

    mark: int  # see `marks`; 0 while the run waits
    outer_mark: int  # that of the job which started this run, or 0
    user_id: int
    since_seconds: int  # since 1970: when it asked, or when it got its claim
    asked_seconds: int = 0  # this and the next are on the boot clock, which no one can set
    asked_microseconds: int = 0
    process_id: int = 0  # it orders the runs that asked at the same time
    renewed_seconds: int = 0  # on the monotonic clock, which stands still while the machine sleeps
    gpu_count: int = 0
    min_memory_mib: int = 0
    model: str = ""
    gpus: tuple[int, ...] = ()  # see `gpu_key`; those that it has claimed, or that fit its request
    left_to_others: frozenset[int] = frozenset()  # those of them that a waiting run cannot use now

    @property
    def turn(self) -> tuple[int, int, int]:
        return self.asked_seconds, self.asked_microseconds, self.process_id


_PLAIN_FIELDS = Request._fields.index("model")


class Requests(NamedTuple):
    claims: Sequence[Request] = ()
    queue: Sequence[Request] = ()  # in the order of their turns

    def claims_around(self, mark: int) -> list[Request]:
        """Returns the claim of the job with this mark, and those of the jobs that started it."""
        by_mark, around = {claim.mark: claim for claim in self.claims}, []
        while claim := by_mark.pop(mark, None):
            around.append(claim)
            mark = claim.outer_mark
        return around

    def claims_against(self, mark: int) -> dict[int, Request]:
        """Returns the oldest claim on each GPU. For a process of a job, its own do not count."""
        around = self.claims_around(mark)
        newest_first = sorted(self.claims, key=lambda claim: -claim.since_seconds)
        return {gpu: claim for claim in newest_first if claim not in around for gpu in claim.gpus}

    def gpus_around(self, mark: int) -> set[int]:
        return {gpu for claim in self.claims_around(mark) for gpu in claim.gpus}

    def queue_against(self, mark: int) -> list[Request]:
        """Returns the queue as it counts for a process of the job with this mark.

        The GPUs of a job are for the runs that it starts. The others wait for that job's end.
        """
        inner = self.gpus_around(mark)
        return [
            run
            if run.outer_mark == mark
            else run._replace(left_to_others=run.left_to_others | inner)
            for run in self.queue
        ]


def gpu_key(uuid: str) -> int:
    """Returns a number of 31 bits. The last bit of a stored GPU says if it is left to others."""
    return zlib.crc32(os.fsencode(f"{system_path('/')}\0{uuid}")) >> 1


def open_row() -> Row:
    """Raises OSError if there is no driver."""
    return Row(os.open(library_path(), os.O_RDONLY))


def publish(row: Row, request: Request) -> None:
    text = request.model.encode()
    model = [int.from_bytes(text[at : at + 4], "little") for at in range(0, len(text), 4)]
    gpus = (2 * gpu + (gpu in request.left_to_others) for gpu in request.gpus)
    plain: Iterable[int] = request[:_PLAIN_FIELDS]  # type: ignore[assignment]
    row.write([FORMAT_VERSION, *plain, len(model), *model, *gpus])


def read_requests(row: Row) -> Requests:
    """Returns the requests of all other rows. With a file server, some may be another machine's."""
    rows = (each[1:] for each in row.read_others() if each[:1] == [FORMAT_VERSION])
    requests = [_request(numbers) for numbers in rows if len(numbers) > _PLAIN_FIELDS]
    now = time.monotonic()
    queue = [r for r in requests if not r.mark and abs(now - r.renewed_seconds) <= SILENT_SECONDS]
    return Requests([r for r in requests if r.mark], sorted(queue, key=lambda r: r.turn))


def _request(numbers: list[int]) -> Request:
    length, *rest = numbers[_PLAIN_FIELDS:]
    text = b"".join(number.to_bytes(4, "little") for number in rest[:length])
    model = printable(text.rstrip(b"\0").decode(errors="replace"))
    gpus = tuple(number // 2 for number in rest[length:])
    left = frozenset(number // 2 for number in rest[length:] if number % 2)
    return Request._make([*numbers[:_PLAIN_FIELDS], model, gpus, left])
