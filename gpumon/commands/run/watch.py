"""The monitoring side of `gpumon run`. Nothing here may block or end the wait for the command."""

import contextlib
import os
import threading
import time

from gpumon.accounting.prices import prices_of
from gpumon.config.settings import Settings
from gpumon.health.client import HealthClient
from gpumon.jobs.identity import RUN, SCHEDULER
from gpumon.jobs.stored_verdict import verdict_text
from gpumon.jobs.summary import Run, RunSummary, summarise
from gpumon.jobs.trace import Trace
from gpumon.model.errors import Failure, log
from gpumon.model.events import EventKind, event
from gpumon.model.formats import duration
from gpumon.model.gpus import Gpu, gpu_names
from gpumon.model.points import Fields, Point
from gpumon.recording import shared_sampler
from gpumon.recording.gpu_numbers import GpuNumbers
from gpumon.recording.recorder import Recorder
from gpumon.sampling.sampler import Subscription, Tick
from gpumon.sampling.schedule import Depth
from gpumon.sources.nvidia.inventory import list_gpus
from gpumon.sources.nvidia.visible import visible_gpus
from gpumon.sources.processes.membership import own_job_id
from gpumon.sources.processes.owners import Owners
from gpumon.sources.processes.tree import ProcessTree
from gpumon.sources.system import user_name
from gpumon.storage.choice import open_own_store
from gpumon.storage.store import undelivered

# The verdict needs a sample a second whatever is stored, and gains nothing from over ten.
LEAST_INTERVAL, MOST_INTERVAL = 0.1, 1.0
OPEN_SECONDS = 4.0


class Watch:
    """A sink. `run` has what is known at the start, and `since` is that time, monotonic."""

    def __init__(self, settings: Settings, run: Run, since: float, store: bool) -> None:
        self._settings, self._since = settings, since
        interval = min(max(settings.polling_interval, LEAST_INTERVAL), MOST_INTERVAL)
        self._subscription = Subscription(self, interval, 0, settings.gpus)
        self._tree = ProcessTree(os.getpid())
        self._trace = Trace(user_name(os.getuid()), interval, Owners().sees_host)
        self._health = HealthClient(settings)
        self._numbering = GpuNumbers()
        self._lock = threading.Lock()
        self._is_over = False
        self._visible: set[Gpu] | None = None
        self._recorder: Recorder | None = None
        self._name = "A run" if settings.no_owners else f"{run.command} of {user_name(os.getuid())}"
        self._names = _names(run, settings.no_owners)
        start = event(EventKind.RUN_START, f"{self._name} started.", **self._names)
        self._openers = [threading.Thread(target=self._find_visible, daemon=True)]
        if store:
            self._openers.append(threading.Thread(target=self._record, args=[start], daemon=True))
        shared_sampler.subscribe(self._subscription)
        for opener in self._openers:
            opener.start()

    def write(self, tick: Tick, points: list[Point]) -> None:
        points = self._numbering.apply(self._health.complete(tick, points))
        job = self._tree.read(tick.monotonic) if tick.depth is Depth.FULL else None
        with self._lock:
            if not self._is_over:
                self._trace.add_events(points)
                if job:
                    self._trace.add(tick.monotonic - self._since, points, job)

    def summary(self, run: Run) -> RunSummary:
        """Stops watching, after one last sample for the faults that ended the job."""
        deadline = time.monotonic() + OPEN_SECONDS
        for opener in self._openers:
            opener.join(max(0, deadline - time.monotonic()))
        shared_sampler.unsubscribe(self._subscription)
        with self._lock:
            self._is_over = True
        self._health.close()
        prices = prices_of(self._settings)
        run = run._replace(user=self._names.get("user"))
        return summarise(run, self._trace, self._visible, prices)

    def close(self, summary: RunSummary | None) -> None:
        """Stores the end of the run, and whatever still waits."""
        if not (recorder := self._recorder):
            if any(opener.is_alive() for opener in self._openers[1:]):
                log.warning("The store did not open in time, so this run is not stored.")
            return
        if summary:
            recorder.emit(self._end(summary))
        recorder.stop()
        for status in recorder.statuses():
            for problem in filter(None, (status.fatal, *undelivered(status))):
                log.warning("%s", problem)

    def _find_visible(self) -> None:
        if (value := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            with contextlib.suppress(Failure):  # the sampler reports a driver that fails
                self._visible = {gpu.board for gpu in visible_gpus(value, list_gpus())}

    def _record(self, start: Point) -> None:
        try:
            store = open_own_store(self._settings)
        except Exception as error:
            log.warning("%s This run is not stored.", error)
            log.debug("Details:", exc_info=error)
            return
        recorder = Recorder(self._settings, [(store, self._settings.flush_interval)])
        recorder.emit(start)
        recorder.start()
        self._recorder = recorder

    def _end(self, summary: RunSummary) -> Point:
        run, total, verdict = summary.run, summary.total, summary.verdict
        where = f" on {gpu_names(trace.gpu for trace, _ in summary.gpus)}" if summary.gpus else ""
        return event(
            EventKind.RUN_END,
            f"{self._name} ended with status {run.exit_status} after"
            f" {duration(run.duration_seconds)}{where}: {verdict.short}.",
            code=run.exit_status or 0,
            **self._names,
            job_gpus=",".join(str(trace.gpu.index) for trace, _ in summary.gpus) or None,
            job_model=summary.gpus[0][0].gpu.model if summary.gpus else None,
            job_held_seconds=total.held_seconds,
            job_idle_seconds=total.idle_seconds,
            run_signal=run.signal,
            run_verdict=None if self._settings.no_owners else verdict_text(verdict),
            duration_seconds=run.duration_seconds,
            run_energy_joules=total.energy_joules,
            run_utilization_percent=total.utilization_percent,
            run_peak_memory_bytes=total.peak_memory_bytes,
            findings=len(verdict.findings),
            verdict=verdict.short,
        )


def _names(run: Run, no_owners: bool) -> Fields:
    """Within a scheduler's job, a run is a part of that job."""
    names = {"run_id": run.id, "job_id": run.id, "job_kind": RUN, "job_name": run.name}
    if no_owners:
        return names
    if job_id := own_job_id():
        names |= {"job_id": job_id, "job_kind": SCHEDULER}
    return names | {"user": user_name(os.getuid()), "command": run.command}
