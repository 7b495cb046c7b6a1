"""The monitoring side of `gpumon run`. Nothing here may block or end the wait for the command."""

import contextlib
import os
import threading
import time
from collections.abc import Callable

from gpumon.accounting.prices import prices_or_problem
from gpumon.commands.run.failures import warn_on_failure
from gpumon.commands.run.long_texts import with_long_texts
from gpumon.commands.run.observers import Observers
from gpumon.commands.run.parts import RunParts
from gpumon.commands.run.resources import ResourceObserver
from gpumon.commands.run.tracer import Tracer
from gpumon.config.settings import Settings
from gpumon.jobs.identity import RUN, SCHEDULER
from gpumon.jobs.stored_verdict import verdict_fields, verdict_text
from gpumon.jobs.summary import Run, RunSummary, summarise
from gpumon.model.errors import Failure, log
from gpumon.model.events import EventKind, event
from gpumon.model.formats import duration
from gpumon.model.gpus import Gpu, gpu_names
from gpumon.model.points import Fields, Point
from gpumon.recording.recorder import Recorder
from gpumon.recording.stages import reading_stages
from gpumon.sources.nvidia.inventory import list_gpus
from gpumon.sources.nvidia.visible import is_order_uncertain, visible_gpus
from gpumon.sources.processes.membership import own_job_id
from gpumon.sources.system import user_name
from gpumon.storage.choice import open_own_store
from gpumon.storage.store import undelivered

OPEN_SECONDS = 4.0


class Watch:
    """Monitors one run. `run` has what is known at the start, the monotonic time `since`."""

    def __init__(
        self, settings: Settings, run: Run, since: float, store: bool, observers: Observers
    ) -> None:
        self._settings, self._observers = settings, observers
        self._visible: set[Gpu] | None = None
        self._recorder: Recorder | None = None  # it feeds the store
        self._name = "A run" if settings.no_owners else f"{run.command} of {user_name(os.getuid())}"
        self._names = _names(run, settings.no_owners)
        self._parts = RunParts(settings, self._names, since)
        observers.put_first(ResourceObserver(since, self._parts.set_measurement))
        self._tracer = Tracer(settings, run.id, since, self._parts)
        self._tracer.on_sample, self._tracer.observed = observers.sample, observers.readings
        start = event(EventKind.RUN_START, f"{self._name} started.", **self._names)
        # Each of these may wait for a disk or the driver, and the command's signals cannot wait.
        self._store_opener = _start_thread(self._start_storing, start) if store else None
        starters = (self._tracer.start, self._find_visible, *observers.starters(since))
        self._openers = [_start_thread(starter) for starter in starters]

    def summary(self, run: Run) -> RunSummary:
        """Stops watching, after one last sample for the faults that ended the job."""
        deadline = time.monotonic() + OPEN_SECONDS
        for opener in filter(None, [*self._openers, self._store_opener]):
            opener.join(max(0, deadline - time.monotonic()))
        trace = self._tracer.stop()
        self._observers.stop(trace)
        prices = prices_or_problem(self._settings)
        run = run._replace(user=self._names.get("user"))
        return self._observers.add_to(summarise(run, trace, self._visible, prices))

    def close(self, summary: RunSummary | None) -> None:
        """Stores the end of the run, and whatever still waits."""
        if not (recorder := self._recorder):
            if self._store_opener and self._store_opener.is_alive():
                log.warning("The store did not open in time, so this run is not stored.")
            return
        if summary:
            recorder.emit([self._end(summary)])
            self._parts.finish(summary)
        recorder.stop()
        for status in recorder.statuses():
            for problem in filter(None, (status.fatal, *undelivered(status))):
                log.warning("%s", problem)

    def _find_visible(self) -> None:
        if (value := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            with contextlib.suppress(Failure):  # the sampler reports a driver that fails
                named = visible_gpus(value, gpus := list_gpus())
                if not (named and is_order_uncertain(value, gpus)):  # or else it may be any GPU
                    self._visible = {gpu.board for gpu in named}

    def _start_storing(self, start: Point) -> None:
        try:
            store = open_own_store(self._settings)
        except Exception as error:
            log.warning("%s This run is not stored.", error)
            log.debug("Details:", exc_info=error)
            return
        recorder = Recorder(
            self._settings, reading_stages(self._settings), [(store, self._settings.flush_interval)]
        )
        recorder.emit([start])
        self._parts.open(recorder.emit)
        recorder.start()
        self._recorder = recorder

    def _end(self, summary: RunSummary) -> Point:
        run, total, verdict = summary.run, summary.total, summary.verdict
        where = f" on {gpu_names(trace.gpu for trace, _ in summary.gpus)}" if summary.gpus else ""
        end = event(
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
            run_has_failed=run.ending.is_known_failure and not run.got_stop_signal,
            duration_seconds=run.duration_seconds,
            run_energy_joules=total.energy_joules,
            run_utilization_percent=total.utilization_percent,
            run_peak_memory_bytes=total.peak_memory_bytes,
            **verdict_fields(verdict),
        )
        evidence = None if self._settings.no_owners else verdict_text(verdict)
        return with_long_texts(end, evidence, summary.details, self._settings.tags)


def _start_thread(target: Callable[..., None], *arguments: object) -> threading.Thread:
    def run() -> None:
        with warn_on_failure("Monitoring"):
            target(*arguments)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def _names(run: Run, no_owners: bool) -> Fields:
    """Returns the fields that name a run. Inside a scheduler's job, it takes that job's ID."""
    names: Fields = {"run_id": run.id, "job_id": run.id, "job_kind": RUN, "job_name": run.name}
    if run.waited_seconds is not None:
        names["job_waited_seconds"] = run.waited_seconds
    if no_owners:
        return names
    if job_id := own_job_id():
        names |= {"job_id": job_id, "job_kind": SCHEDULER}
    return names | {"user": user_name(os.getuid()), "command": run.command}
