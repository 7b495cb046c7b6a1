"""Runs calls that may never return. A driver call cannot be interrupted, only left behind."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from typing import Any

PATIENCE = 0.1  # after this, the jobs still queued get a thread each
STALL_SECONDS = 1.5
SLOW_JOB_WAIT = 0.3  # for a job that stalled last time, so that it delays the others only once


class Crew:
    """One thread does all jobs in turn while they are quick, which costs the least CPU."""

    def __init__(self) -> None:
        self.running: set[Hashable] = set()
        self._slow: set[Hashable] = set()

    def run(
        self, jobs: Mapping[Any, Callable[[], Any]], timeout: float = STALL_SECONDS
    ) -> dict[Any, Any]:
        """Each job's result or exception. A stalled job has none, and is not started again."""
        queue = deque(item for item in jobs.items() if item[0] not in self.running)
        started = {key for key, _ in queue}
        self.running |= started
        results: dict[Any, Any] = {}
        workers = [self._start(queue, results)] if queue else []
        # Waiting in slices keeps a pause of the whole process from looking like a stall.
        for waited in range(1, round(timeout / PATIENCE) + 1):
            if busy := [worker for worker in workers if worker.is_alive()]:
                slice_end = time.monotonic() + PATIENCE
                for worker in busy:
                    worker.join(max(0, slice_end - time.monotonic()))
            pending = started.difference(results.copy())
            if not pending or (pending <= self._slow and waited * PATIENCE >= SLOW_JOB_WAIT):
                break
            workers += [self._start(queue, results) for _ in range(len(queue))]
        return results.copy()

    def _start(self, queue: deque[Any], results: dict[Any, Any]) -> threading.Thread:
        worker = threading.Thread(
            target=self._work, args=(queue, results), name="gpumon-driver", daemon=True
        )
        worker.start()
        return worker

    def _work(self, queue: deque[Any], results: dict[Any, Any]) -> None:
        while True:
            try:
                key, job = queue.popleft()
            except IndexError:
                return
            began = time.monotonic()
            try:
                result = job()
            except Exception as error:
                result = error
            if time.monotonic() - began > STALL_SECONDS:
                self._slow.add(key)
            else:
                self._slow.discard(key)
            self.running.discard(key)
            results[key] = result
