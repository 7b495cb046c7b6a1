"""The stage that marks the claimed GPUs, and adds the queue of the runs that wait for one."""

import contextlib
import time
from functools import lru_cache

from gpumon.accounting.holders import without_empty_listings
from gpumon.model.catalogue import GPU
from gpumon.model.claims import WaitingRun, queue_fields
from gpumon.model.errors import PartErrors, log
from gpumon.model.points import Fields, Point
from gpumon.sampling.pipeline import Sample, Stage
from gpumon.sampling.poller import Poller
from gpumon.sampling.schedule import Depth
from gpumon.sources.claims.marks import own_mark
from gpumon.sources.claims.requests import (
    HIDDEN_USER,
    Request,
    Requests,
    gpu_key,
    open_row,
    read_requests,
)
from gpumon.sources.system import user_name

COMMAND_POLL_SECONDS, DAEMON_POLL_SECONDS = 1.0, 10.0
CPU_SHARE = 0.005  # a queue that takes more than this to read is read less often


class ClaimStage(Stage):
    """A thread reads the requests, because a file server or a user's name may be slow to answer.

    It reads them just before each full sample. A daemon gets a tick in every second, and so needs
    hardly any other reading.
    """

    def __init__(self, hides_users: bool, poll_seconds: float = COMMAND_POLL_SECONDS) -> None:
        self._hides_users = hides_users
        self._claims: dict[int, Fields] = {}  # the thread replaces this and the next
        self._queue: list[tuple[Request, WaitingRun]] = []
        self._next_read = 0.0
        self._key_of = lru_cache(lambda tags: gpu_key(dict(tags).get("uuid", "")))
        self._poll()
        self._poller = Poller(self._poll, poll_seconds, PartErrors())

    def process(self, sample: Sample) -> Sample:
        claims, queue = self._claims, self._queue
        if sample.tick.precedes_full:
            self._poller.wake()
        if sample.tick.depth is not Depth.FULL or not (claims or queue):
            return sample
        gpus = [point for point in sample.points if point.measurement == GPU]
        keys = {self._key_of(gpu.tags) for gpu in gpus}
        queue = [(request, run) for request, run in queue if not keys.isdisjoint(request.gpus)]
        first = next((gpu for gpu in gpus if gpu.fields["up"]), gpus[0]) if queue else None
        requests = [(r.gpu_count, {*r.gpus}.difference(r.left_to_others)) for r, _ in queue]

        def marked(gpu: Point) -> Point:
            key = self._key_of(gpu.tags)
            fields = dict(claims.get(key, {}))
            if gpu is first:
                fields |= queue_fields([run for _, run in queue])
            if shares := [count / len(usable) for count, usable in requests if key in usable]:
                fields["waiting_runs"] = len(shares)
                if seconds := gpu.fields.get("interval_seconds"):
                    fields["demand_waiting_seconds"] = sum(shares) * seconds
            return gpu.with_fields(fields) if fields else gpu

        points = [marked(p) if p.measurement == GPU else p for p in sample.points]
        return sample._replace(points=points)

    def on_failure(self, sample: Sample) -> Sample:
        """Any GPU may be claimed, so none may look free."""
        return sample._replace(points=without_empty_listings(sample.points))

    def close(self) -> None:
        self._poller.close()

    def _poll(self) -> None:
        if time.monotonic() < self._next_read:
            return
        before, requests = time.thread_time(), Requests()
        try:
            with contextlib.closing(open_row()) as row:
                requests = read_requests(row)
        except OSError as error:
            log.debug("The claims cannot be read: %s", error)
        mark = own_mark()
        claims = requests.claims_against(mark)
        self._claims = {gpu: self._claim_fields(claim) for gpu, claim in claims.items()}
        self._queue = [(run, self._waiting_run(run)) for run in requests.queue_against(mark)]
        self._next_read = time.monotonic() + min((time.thread_time() - before) / CPU_SHARE, 10)

    def _claim_fields(self, claim: Request) -> Fields:
        fields: Fields = {"claimed_since_seconds": claim.since_seconds}
        return fields | {"claimed_by": user} if (user := self._user(claim)) else fields

    def _waiting_run(self, request: Request) -> WaitingRun:
        return WaitingRun(
            self._user(request),
            request.since_seconds,
            request.gpu_count,
            request.model or None,
            round(request.min_memory_mib / 1024, 2) or None,
        )

    def _user(self, request: Request) -> str | None:
        is_hidden = self._hides_users or request.user_id == HIDDEN_USER
        return None if is_hidden else user_name(request.user_id)
