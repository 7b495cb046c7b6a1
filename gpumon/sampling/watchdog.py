"""Runs calls that may never return. A driver call cannot be interrupted, so its thread is left."""

import threading
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from operator import length_hint
from queue import SimpleQueue
from typing import Any

from gpumon.sampling.wakes import Wakes

CHECK_SECONDS = 0.1  # after this time, each job that still waits gets a thread of its own
STALL_SECONDS = 1.5  # a job with no heartbeat for this long is stalled
SLOW_JOB_WAIT = 0.3  # for a job that stalled last time, so that it delays the others only once
MAX_ROUND_SECONDS = 20.0

_beating: set[int] = set()  # the threads that have given a heartbeat since the last check


def heartbeat() -> None:
    """A job calls this between its calls, so that many slow calls are not taken for a stall."""
    _beating.add(threading.get_ident())


def heartbeat_function() -> Callable[[], None]:
    """Returns a faster `heartbeat` for this thread, for use in a loop."""
    return partial(_beating.add, threading.get_ident())


class _Round:
    def __init__(self, jobs: list[tuple[Any, Callable[[], Any]]]) -> None:
        self.queue = iter(jobs)
        self.pending = {key for key, _ in jobs}
        self.threads: dict[Any, int] = {}
        self.results: dict[Any, Any] = {}
        self.done = Wakes()

    def take_heartbeats(self) -> set[Any]:
        """Returns the jobs that have given a heartbeat since the last call."""
        beats = {key: thread for key, thread in self.threads.copy().items() if thread in _beating}
        _beating.difference_update(beats.values())
        return set(beats)


class Watchdog:
    """One thread does all jobs in turn while they are quick, which costs the least CPU.

    With `keep_worker` that thread waits for the next round, until `close`.
    """

    def __init__(self, keep_worker: bool = False) -> None:
        self.running: set[Hashable] = set()
        self._slow: set[Hashable] = set()
        self._keep_worker = keep_worker
        self._worker: threading.Thread | None = None
        self._inbox: SimpleQueue[_Round | None] = SimpleQueue()
        self._worker_is_free = False

    def run(
        self, jobs: Mapping[Any, Callable[[], Any]], timeout: float = STALL_SECONDS
    ) -> dict[Any, Any]:
        """Returns each job's result or exception. A stalled job has none and is not restarted."""
        round_ = _Round([item for item in jobs.items() if item[0] not in self.running])
        if not round_.pending:
            return {}
        started = round_.pending.copy()
        self.running |= started
        self._hand_out(round_)
        quiet = dict.fromkeys(started, 0.0)
        # Waiting in slices keeps a pause of the whole process from looking like a stall.
        for _ in range(round(MAX_ROUND_SECONDS / CHECK_SECONDS)):
            if round_.done.wait(CHECK_SECONDS):
                break
            for _ in range(length_hint(round_.queue)):
                _thread(self._work, round_)
            beating = round_.take_heartbeats()
            quiet = {
                k: 0 if k in beating else quiet[k] + CHECK_SECONDS for k in round_.pending.copy()
            }
            if all(quiet[k] >= (SLOW_JOB_WAIT if k in self._slow else timeout) for k in quiet):
                break
        results = round_.results.copy()
        self._slow = (self._slow | started) - results.keys()
        return results

    def close(self) -> None:
        if worker := self._worker:
            self._inbox.put(None)
            self._worker, self._inbox = None, SimpleQueue()
            worker.join(CHECK_SECONDS)

    def _hand_out(self, round_: _Round) -> None:
        if self._keep_worker and not self._worker:
            self._worker, self._worker_is_free = _thread(self._serve, self._inbox), True
        if self._worker and self._worker_is_free:
            self._worker_is_free = False
            self._inbox.put(round_)
        else:
            _thread(self._work, round_)

    def _serve(self, inbox: "SimpleQueue[_Round | None]") -> None:
        while round_ := inbox.get():
            self._work(round_, is_kept=True)

    def _work(self, round_: _Round, is_kept: bool = False) -> None:
        for key, job in round_.queue:  # other threads may take jobs from the same iterator
            round_.threads[key] = threading.get_ident()
            round_.results[key] = self._attempt(key, job)
            round_.pending.discard(key)
        if is_kept:
            self._worker_is_free = True
        if not round_.pending:
            round_.done.wake()

    def _attempt(self, key: Hashable, job: Callable[[], Any]) -> Any:
        try:
            return job()
        except Exception as error:
            return error
        finally:
            self.running.discard(key)


def _thread(target: Callable[[Any], None], argument: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=(argument,), name="gpumon-driver", daemon=True)
    thread.start()
    return thread
