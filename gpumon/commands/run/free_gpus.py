"""gpumon run --free: waits for its turn and for enough free GPUs, and claims them."""

import contextlib
import math
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn, TypeVar

from gpumon.commands.run.child import PASSED_ON, raise_with_default_action
from gpumon.commands.run.claim import Claim, new_request
from gpumon.commands.run.turns import Turn, Turns
from gpumon.commands.top import this_machine
from gpumon.config.settings import Settings
from gpumon.health.drains import DrainFiles
from gpumon.model.errors import Failure, UsageError, log
from gpumon.model.formats import duration
from gpumon.queries.availability import Requirements, choose
from gpumon.queries.fleet import GpuNow
from gpumon.sources.claims.lock_table import Row
from gpumon.sources.claims.names import is_name_held
from gpumon.sources.claims.requests import (
    SILENT_SECONDS,
    Request,
    gpu_key,
    open_row,
    publish,
    read_requests,
)
from gpumon.sources.nvidia.inventory import list_gpus
from gpumon.sources.nvidia.library_file import LIBRARY
from gpumon.sources.nvidia.visible import visible_gpus
from gpumon.sources.processes.procfs import START_TICKS, read_stat
from gpumon.views.fleet_text import request_text, why_never

GAVE_UP_STATUS = os.EX_TEMPFAIL
POLLING_SECONDS, PAUSE_SECONDS = 1.0, 0.2
MAX_STARTUP_SECONDS = 60
GRACE_SECONDS = 10  # after --wait, for a slow driver or a run that the free GPUs are enough for
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_Answer = TypeVar("_Answer")


class Wish(NamedTuple):
    gpu_count: int
    requirements: Requirements = Requirements()
    max_seconds: float | None = None


@contextlib.contextmanager
def free_gpus_claimed(settings: Settings, wish: Wish) -> Iterator[float]:
    """Claims GPUs, sets CUDA_VISIBLE_DEVICES, and gives the seconds that the run has waited."""
    settings, asked = replace(settings, polling_interval=POLLING_SECONDS), _time_of_asking()
    # Threads started here may outlive the wait, and must not receive the command's signals.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*PASSED_ON, signal.SIGCHLD})
    with contextlib.ExitStack() as until_end:
        try:
            allowed = _await_driver(_allowed_gpus, wish, asked)
            claim = Claim(until_end.enter_context(_row()), settings.no_owners)
            with _row() as row:
                uuids, waited = _Waiter(settings, wish, asked, allowed, row).wait_for(claim)
            until_end.enter_context(claim.kept())
        except OSError as error:
            raise Failure(
                f"--free keeps its queue in locks on {LIBRARY}, which failed:"
                f" {error.strerror or error}. Name the GPUs in CUDA_VISIBLE_DEVICES instead."
            ) from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
        yield waited


def _time_of_asking() -> float:
    """Returns when the process began, since Python's start takes longer in one run than another.

    A shell that has run other commands and then became gpumon began too early for that.
    """
    now = time.clock_gettime(time.CLOCK_BOOTTIME)
    began = int(read_stat("/proc/self")[1][START_TICKS]) / os.sysconf("SC_CLK_TCK")
    had_children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
    return began if 0 <= now - began < MAX_STARTUP_SECONDS and not had_children else now


def _allowed_gpus() -> list[str]:
    # Only whole GPUs are handed out, so CUDA's rules for MIG devices must not hide any of them.
    whole = [gpu._replace(partitions=None) for gpu in list_gpus()]
    return [gpu.uuid for gpu in visible_gpus(os.environ.get("CUDA_VISIBLE_DEVICES"), whole)]


def _await_driver(ask: Callable[[], _Answer], wish: Wish, asked: float) -> _Answer:
    """Asks on a thread, so that signals and --wait still work while the driver hangs."""
    answer: futures.Future[_Answer] = futures.Future()

    def run() -> None:
        try:
            answer.set_result(ask())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not futures.wait([answer], PAUSE_SECONDS).done:
        _exit_on_stop_signal()
        waited = time.clock_gettime(time.CLOCK_BOOTTIME) - asked
        if wish.max_seconds is not None and waited >= wish.max_seconds + GRACE_SECONDS:
            _give_up(waited, "the NVIDIA driver. See gpumon doctor, and dmesg.")
    return answer.result()


def _give_up(seconds: float, awaited: str) -> NoReturn:
    waited = duration(seconds)
    log.error("Gave up after %s of waiting for %s The command did not run.", waited, awaited)
    sys.exit(GAVE_UP_STATUS)


def _pending_signals() -> set[int]:
    # Even a signal that nohup ignores is pending, because it is blocked.
    return {each for each in signal.sigpending() if signal.getsignal(each) != signal.SIG_IGN}


def _exit_on_stop_signal() -> None:
    if stops := _pending_signals() & _STOP_SIGNALS:
        if (number := signal.sigwait(stops)) == signal.SIGINT:
            raise_with_default_action(number)  # after status 130, a shell's loop would go on
        sys.exit(128 + number)


def _row() -> "contextlib.closing[Row]":
    return contextlib.closing(open_row())


class _Waiter:
    def __init__(
        self, settings: Settings, wish: Wish, asked: float, allowed: list[str], row: Row
    ) -> None:
        self._settings, self._wish, self._asked = settings, wish, asked
        self._allowed, self._row = allowed, row
        self._turns = Turns(wish.gpu_count, wish.requirements)
        self._told: object = None
        self._request = new_request(settings.no_owners)._replace(
            since_seconds=int(time.time() - self._seconds()),
            asked_seconds=int(asked),
            asked_microseconds=int(asked % 1 * 1e6),
            process_id=os.getpid(),
            gpu_count=min(wish.gpu_count, len(allowed)),
            min_memory_mib=round(wish.requirements.min_memory_gib * 1024),
            model=wish.requirements.model or "",
            gpus=tuple(map(gpu_key, allowed)),
        )

    def wait_for(self, claim: Claim) -> tuple[list[str], float]:
        """Returns the UUIDs that it has claimed, and the wait, which is 0 if they were free."""
        self._renew(self._request)  # the first sample takes a while
        limit = self._wish.max_seconds
        next_try, grace_end, free = -math.inf, math.inf, self._turns.free_since
        machine = this_machine(self._settings, with_idleness=False)
        with contextlib.ExitStack() as stack:
            start = partial(stack.enter_context, machine)
            read_hosts = _await_driver(start, self._wish, self._asked)
            while True:
                now = time.monotonic()
                self._see(read_hosts()[0].gpus, now)
                is_late = limit is not None and self._seconds() >= limit
                if is_late or now >= next_try or free != self._turns.free_since:
                    turn, uuids = self._try_to_claim(claim, now)
                    if uuids:
                        return uuids, self._seconds() if self._told else 0.0
                    if is_late:
                        grace_end = min(grace_end, now + GRACE_SECONDS)
                        if turn.spare_count < self._wish.gpu_count or now >= grace_end:
                            _give_up(self._seconds(), self._situation(turn))
                    self._tell(turn)
                    # A long queue costs time to read, so the later runs read it less often.
                    free = self._turns.free_since
                    next_try = now + turn.place * (PAUSE_SECONDS if free else POLLING_SECONDS)
                self._pause(now)

    def _see(self, gpus: Sequence[GpuNow], now: float) -> None:
        gpus = [gpu for gpu in gpus if gpu.tags.get("uuid", "") in self._allowed]
        if reason := why_never(gpus, self._wish.gpu_count, self._wish.requirements):
            raise UsageError(reason)
        self._turns.see(gpus, now)
        left = frozenset(self._request.gpus) - self._turns.awaited
        self._renew(self._request._replace(left_to_others=left))

    def _renew(self, request: Request) -> None:
        publish(self._row, request._replace(renewed_seconds=round(time.monotonic())))

    def _try_to_claim(self, claim: Claim, now: float) -> tuple[Turn, list[str]]:
        others, free = read_requests(self._row), self._turns.free_since
        # A job that has started this run already holds the names of its GPUs.
        inner = others.gpus_around(self._request.outer_mark)
        named = [uuid for uuid in free if gpu_key(uuid) not in inner]
        # A sample can show that a job has ended, and still lack the drain that came before that.
        drains = DrainFiles(self._settings).read().drains if free else {}
        taken = {*filter(is_name_held, named), *drains}
        turn = self._turns.turn(self._request, others, taken, now)
        uuids = [gpu.uuid for gpu in choose(turn.offered, self._wish.gpu_count)]
        has_claim = uuids and claim.try_to_take(uuids, [uuid for uuid in uuids if uuid in named])
        return turn, uuids if has_claim else []

    def _tell(self, turn: Turn) -> None:
        news = turn.place, bool(self._turns.awaited)
        if news != self._told and not self._settings.quiet:
            log.warning("Waiting for %s", self._situation(turn))
        self._told = news

    def _situation(self, turn: Turn) -> str:
        request = request_text(self._wish.gpu_count, self._wish.requirements)
        states = ", ".join(f"{count} {state}" for state, count in turn.states.items())
        remark = "" if self._turns.awaited else " Too few can be used, so later runs may pass."
        return f"{request}, as number {turn.place} in the queue: {states}.{remark}"

    def _pause(self, since: float) -> None:
        time.sleep(PAUSE_SECONDS)  # after a stop, Python's sigtimedwait can invent a signal
        _exit_on_stop_signal()
        if signal.SIGTSTP in _pending_signals():  # Ctrl-Z. The run keeps its place
            self._row.clear()
            signal.raise_signal(signal.SIGSTOP)
        if time.monotonic() - since > SILENT_SECONDS:  # it was suspended, and its sample is old
            time.sleep(2 * POLLING_SECONDS)

    def _seconds(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self._asked
