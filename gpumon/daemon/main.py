"""The daemon's main thread: signals, the screen, and the reasons to stop."""

import contextlib
import gc
import itertools
import math
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator

from gpumon.config.settings import Settings
from gpumon.daemon.log_thread import exit_if_output_is_stuck, in_background, logging_in_background
from gpumon.daemon.outputs import open_extra_stores, open_outputs
from gpumon.daemon.recorder import DaemonRecorder
from gpumon.model.catalogue import GPU
from gpumon.model.errors import Failure, UsageError, log
from gpumon.model.formats import counted, short_size
from gpumon.model.gpus import is_selected
from gpumon.model.points import Point
from gpumon.outputs.latest import Latest
from gpumon.recording.recorder import Recorder
from gpumon.sampling.sampler import Output, Tick
from gpumon.sampling.self_check import CHECK_SECONDS, SelfCheck
from gpumon.sources.inference import require_parser
from gpumon.storage.choice import open_store
from gpumon.storage.store import Status

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
FAST_POLLING_SECONDS = 0.1
# Samples make many objects and no cycles. With 1,000 jobs, Python's default costs a tenth more CPU.
OBJECTS_BETWEEN_COLLECTIONS = 10_000

# Opens the live table, and gives the function that redraws it.
Screen = Callable[
    [Settings, Latest, Callable[[], list[Status]]],
    contextlib.AbstractContextManager[Callable[[], None]],
]


class _FirstSample(Output):
    """Keeps the first sample, and wakes the main thread for it."""

    def __init__(self, wake: "queue.SimpleQueue[int]") -> None:
        self.tick: Tick | None = None
        self.gpus: list[Point] = []
        self._wake = wake

    def write(self, tick: Tick, points: list[Point]) -> None:
        if self.tick is None and tick.depth:
            self.gpus = [point for point in points if point.measurement == GPU]
            self.tick = tick
            self._wake.put(0)


def run_daemon(settings: Settings, screen: Screen | None = None) -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    form = "%(message)s" if screen else "%(asctime)s %(levelname)s %(message)s"
    try:
        with logging_in_background(form), SelfCheck() as self_check:
            _record(settings, screen, self_check)
    except (Failure, UsageError) as error:
        exit_if_output_is_stuck(1 if isinstance(error, Failure) else 2)
        raise
    exit_if_output_is_stuck(0)


def _record(settings: Settings, screen: Screen | None, self_check: SelfCheck) -> None:
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()  # the one queue that a handler may use
    for number in (*STOP_SIGNALS, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda received, _: signals.put(received))
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # under nohup it stays ignored
        signal.signal(signal.SIGHUP, lambda *_: signals.put(signal.SIGTERM))
    if settings.endpoint and settings.polling_interval < FAST_POLLING_SECONDS:
        from gpumon.storage.influx.client import Client

        Client(settings.endpoint).close()  # loads its library now, and not during the first ticks
    if settings.scrape:
        require_parser()
    first = _FirstSample(signals)
    extra_stores = open_extra_stores(settings)
    with settings.naming_origin("state_dir"):
        stores = [(open_store(settings), settings.flush_interval), *extra_stores]
    outputs, latest = [first, *open_outputs(settings)], Latest()
    if screen:
        outputs.append(latest)
    recorder = DaemonRecorder(settings, stores, outputs)
    recorder.start()
    try:
        with _drawing(screen, recorder, latest) if screen else contextlib.nullcontext():
            _watch(recorder, first, signals, self_check)
    finally:
        recorder.stop()
        if self_check.failure:
            _log_totals(recorder)
    _raise_if_fatal(recorder)
    _log_totals(recorder)


@contextlib.contextmanager
def _drawing(screen: Screen, recorder: Recorder, latest: Latest) -> Iterator[None]:
    is_over = threading.Event()

    def draw() -> None:
        with screen(recorder.settings, latest, recorder.statuses) as refresh:
            pause = 0.05
            while not is_over.wait(pause):
                pause = 1 if latest.snapshot.tick else pause
                refresh()

    with in_background(draw):
        try:
            yield
        finally:
            is_over.set()


def _watch(
    recorder: Recorder,
    first: _FirstSample,
    signals: "queue.SimpleQueue[int]",
    self_check: SelfCheck,
) -> None:
    ends_at = math.inf
    for rounds in itertools.count():
        if (left := ends_at - time.monotonic()) <= 0:
            return
        try:  # only a refused login at the start must be noticed quickly
            received = signals.get(timeout=min(left, 1 if rounds < 5 else CHECK_SECONDS))
        except queue.Empty:
            received = None
        if received in STOP_SIGNALS:
            return
        if received in (signal.SIGUSR1, signal.SIGUSR2) and recorder.connection:
            recorder.connection.release = received == signal.SIGUSR1
        if received == 0 and first.tick:
            ends_at = first.tick.monotonic + (recorder.settings.duration or math.inf)
            _announce(recorder, first.gpus)
        _raise_if_fatal(recorder)
        self_check.check()


def _announce(recorder: Recorder, gpus: list[Point]) -> None:
    settings = recorder.settings
    absent = [name for name in settings.gpus if not any(is_selected(g.tags, [name]) for g in gpus)]
    if absent and (settings.demo or (recorder.connection and recorder.connection.is_up)):
        message = f"--gpus: there is no GPU {', '.join(sorted(absent))}. gpumon doctor lists them."
        message += f" {settings.origin_of('gpus')}"
        if recorder.connection and not all(gpu.tags for gpu in recorder.connection.gpus):
            message += " Waiting, since a GPU has not yet said which one it is."
        elif not gpus:
            raise UsageError(message)
        log.warning("%s", message)
    recorded = counted(len(gpus), "SIMULATED GPU" if settings.demo else "GPU")
    if recorder.connection and recorder.connection.starting:
        recorded = "the GPUs, once they have woken,"
    log.info(
        "Recording %s every %g s as %s into %s%s",
        recorded,
        *(settings.polling_interval, settings.labels.series),
        " and ".join(status.destination for status in recorder.statuses()),
        f", tagged with {', '.join(dict(settings.tags))}" if settings.tags else "",
    )


def _raise_if_fatal(recorder: Recorder) -> None:
    for status in recorder.statuses():
        if status.fatal:
            raise Failure(status.fatal)
    if recorder.connection and recorder.connection.needs_new_process:
        raise Failure(
            "The NVIDIA driver no longer answers this process. Start gpumon, or its container,"
            " again; what it recorded is kept."
        )


def _log_totals(recorder: Recorder) -> None:
    for status in recorder.statuses():
        log.info("Stored %d points in %s", status.stored, status.destination)
        if status.backlog_bytes:
            waiting = short_size(status.backlog_bytes)
            log.warning("%s wait in the spool; the next start sends them.", waiting)
        if status.dropped:
            log.warning("%d points for %s were dropped.", status.dropped, status.destination)
