"""The one polling loop. On each tick it reads the sources and hands their points to sinks."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from gpumon.model.catalogue import EVENT
from gpumon.model.errors import PartErrors, log
from gpumon.model.events import EventKind, event
from gpumon.model.gpus import is_selected
from gpumon.model.periods import MILLISECOND, SECOND
from gpumon.model.points import Point
from gpumon.sampling.schedule import FULL_INTERVAL, Depth, Schedule
from gpumon.sampling.wakes import Wakes

EVENT_POLL_NS = SECOND
CLOCK_STEP_NS = SECOND


class Tick(NamedTuple):
    time_ns: int
    monotonic: float  # for durations, since this clock never jumps and stops in a suspend
    depth: Depth
    gpus: frozenset[str] = frozenset()  # the indices and UUIDs to read; empty means all
    follows_holders: bool = False  # list changed processes between full samples too
    reads_energy: bool = False  # read the slow energy counter between full samples too
    precedes_full: bool = False  # for a sink: its next tick is a full sample, within a second


class Source(Protocol):
    """Only the sampler's thread calls a source. No method may block for over a few seconds."""

    def open(self) -> None: ...

    def read(self, tick: Tick) -> list[Point]: ...

    def close(self) -> None: ...


class Sink(Protocol):
    def write(self, tick: Tick, points: list[Point]) -> None:
        """Takes each of the sink's ticks, on the sampler's thread. It must not block."""


class Output(Sink, Protocol):
    """A sink that a recorder feeds with the pipeline's results, and closes."""

    def write_stored(self, tick: Tick, points: list[Point]) -> None:
        """Takes what the stores get, which also has the entries of holders that have left.

        It has the ledger of all GPUs, while the stores get only that of the GPUs booked here.
        """
        return

    def close(self) -> None:
        """Is called once, after the last sample."""
        return


class ClockHistory(NamedTuple):
    """What the sampler needs so that it overwrites no point after the clock was set back."""

    newest_ns: int = 0
    steps_back: int = 0


class Subscription:
    """One sink's place in the sampler. It gets a full sample at once, then ticks of its own."""

    def __init__(
        self,
        sink: Sink,
        interval: float,
        full_interval: float = FULL_INTERVAL,
        gpus: frozenset[str] = frozenset(),
    ) -> None:
        self.sink = sink
        self.reads_energy = True  # whether each of its ticks has the energy counter
        self.is_daemon = False  # a daemon gets every poll for events, and each change of holders
        self.schedule = Schedule(interval, full_interval)
        self.gpus = gpus
        self.sampled = threading.Event()  # set once the sink has had its first sample
        self.errors = PartErrors()  # of the sources and the sink
        self.clock_history = ClockHistory()  # the sampler keeps it current
        self.is_urgent = False  # it wants a full sample before its next tick
        self.leaving = False
        self.left = threading.Event()


class Clock(NamedTuple):
    wall_ns: Callable[[], int] = time.time_ns
    monotonic: Callable[[], float] = time.monotonic


class Sampler:
    """Runs from its first subscription until `close`."""

    def __init__(self, sources: Sequence[Source], clock: Clock | None = None) -> None:
        self.subscriptions: tuple[Subscription, ...] = ()
        self._sources = sources
        self._clock = clock or Clock()
        self._lock = threading.Lock()
        self._wakes = Wakes()
        self._closed = False
        self._offset_ns = self._clock_offset_ns()
        self._newest_ns = 0
        self._steps_back = 0
        self._thread = threading.Thread(target=self._run, name="gpumon-sampler", daemon=True)

    def add(self, subscription: Subscription) -> None:
        with self._lock:
            self._newest_ns = max(self._newest_ns, subscription.clock_history.newest_ns)
            self._steps_back = max(self._steps_back, subscription.clock_history.steps_back)
            self.subscriptions += (subscription,)
            if self._thread.ident is None:
                self._thread.start()
        self._wakes.wake()

    def remove(self, subscription: Subscription, last_sample_timeout: float = 0) -> None:
        """Removes the subscription. With a timeout, its sink first gets a last full sample."""
        if last_sample_timeout:
            subscription.leaving = True
            self._wakes.wake()
            subscription.left.wait(last_sample_timeout)
        with self._lock:
            self.subscriptions = tuple(s for s in self.subscriptions if s is not subscription)

    def close(self, timeout: float) -> None:
        self._closed = True
        self._wakes.wake()
        if self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def _run(self) -> None:
        for source in self._sources:
            source.open()
        while not self._closed:
            self.step()
            if not self._closed:
                self._wait()
        for source in self._sources:
            source.close()

    def _wait(self) -> None:
        self._wakes.wait(self._pause())

    def _pause(self) -> float:
        now_ns = self._clock.wall_ns()
        due = [s.schedule.due_ns for s in self.subscriptions if not s.left.is_set()]
        next_poll_ns = now_ns - now_ns % EVENT_POLL_NS + EVENT_POLL_NS
        return max(0, min([next_poll_ns, *due]) - now_ns) / SECOND

    def step(self) -> None:
        """Takes the sample that is due now, if there is one."""
        subscriptions = [s for s in self.subscriptions if not s.left.is_set()]
        if not subscriptions:
            return
        events = self._follow_clock(subscriptions)
        now_ns = self._clock.wall_ns()
        leaving = [s for s in subscriptions if s.leaving]
        time_ns, depths = self._due(subscriptions, leaving, now_ns)
        if time_ns <= self._newest_ns:
            # The clock was set back, so points may already be stored for this exact time.
            time_ns += self._steps_back * MILLISECOND
        self._newest_ns = max(self._newest_ns, time_ns)
        wanted = [s.gpus for s in subscriptions]
        tick = Tick(
            time_ns,
            self._clock.monotonic(),
            max(depths.values(), default=Depth.EVENTS),
            frozenset().union(*wanted) if all(wanted) else frozenset(),
            any(s.is_daemon for s in subscriptions),
            any(s.reads_energy for s in depths),
        )
        points = self._read(tick) + events
        for subscription in depths:
            if (
                not subscription.sampled.is_set()
            ):  # the first sample is slow, so ticks start after it
                subscription.schedule.restart(self._clock.wall_ns())
        for subscription in subscriptions:
            subscription.clock_history = ClockHistory(self._newest_ns, self._steps_back)
            self._deliver(subscription, tick, depths.get(subscription, Depth.EVENTS), points)
        for subscription in leaving:
            subscription.left.set()

    def _due(
        self, subscriptions: list[Subscription], leaving: list[Subscription], now_ns: int
    ) -> tuple[int, dict[Subscription, Depth]]:
        """Returns the time of this sample, and the depth that is due for each subscription."""
        if off_grid := [s for s in subscriptions if s in leaving or not s.sampled.is_set()]:
            return now_ns, {s: s.schedule.depth(now_ns, force_full=True) for s in off_grid}
        ticks = {s: at for s in subscriptions if (at := s.schedule.take(now_ns)) is not None}
        depths = {s: s.schedule.depth(at, force_full=s.is_urgent) for s, at in ticks.items()}
        depths = depths or {s: Depth.FULL for s in subscriptions if s.is_urgent}
        return max(ticks.values(), default=now_ns), depths

    def _clock_offset_ns(self) -> int:
        return self._clock.wall_ns() - round(self._clock.monotonic() * SECOND)

    def _follow_clock(self, subscriptions: list[Subscription]) -> list[Point]:
        step_ns = self._clock_offset_ns() - self._offset_ns
        if abs(step_ns) >= CLOCK_STEP_NS:  # a pause between reading the two clocks looks the same
            step_ns = min(step_ns, self._clock_offset_ns() - self._offset_ns, key=abs)
        self._offset_ns += step_ns
        if abs(step_ns) < CLOCK_STEP_NS:
            return []
        self._steps_back += step_ns < 0
        for subscription in subscriptions:
            subscription.schedule.restart(self._clock.wall_ns())
        message = f"The clock jumped by {step_ns / SECOND:+.0f} s: a suspend, or a new time."
        log.info("%s", message)
        return [event(EventKind.CLOCK_STEP, message)]

    def _read(self, tick: Tick) -> list[Point]:
        points = []
        for source in self._sources:
            try:
                points += source.read(tick)
            except Exception as error:
                for subscription in self.subscriptions[:1]:
                    subscription.errors.note(source, error)
        return points

    def _deliver(self, to: Subscription, tick: Tick, depth: Depth, points: list[Point]) -> None:
        if depth is Depth.EVENTS:
            points = [point for point in points if point.measurement == EVENT]
            if not points and not to.is_daemon:
                return
        if depth is Depth.FULL:
            to.is_urgent = False
        if to.gpus:
            points = [point for point in points if is_selected(point.tags, to.gpus)]
        precedes_full = to.schedule.is_full_next(tick.time_ns)
        own = Tick(tick.time_ns, tick.monotonic, depth, to.gpus, precedes_full=precedes_full)
        try:
            to.sink.write(own, points)
        except Exception as error:
            to.errors.note(to.sink, error)
        if depth is Depth.FULL:
            to.sampled.set()
