"""The sampler's use of time, on a clock that the test moves."""

import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumon.model.catalogue import EVENT, HOST
from gpumon.model.periods import SECOND
from gpumon.model.points import Point
from gpumon.recording import shared_sampler
from gpumon.sampling.sampler import Clock, Sampler, Subscription
from gpumon.sampling.schedule import Depth, Schedule
from tests.support import wait_for
from tests.ticks import START_NS, of


class Collected:
    def __init__(self):
        self.ticks, self.points = [], []

    def write(self, tick, points):
        self.ticks += [tick] if tick.depth else []
        self.points += points

    def times(self, depth=None):
        chosen = [tick for tick in self.ticks if depth in (None, tick.depth)]
        return [(tick.time_ns - START_NS) / SECOND for tick in chosen]


class World:
    """A source, a clock, and a sampler that steps only when the clock is moved."""

    def __init__(self, *intervals, sources=()):
        self.elapsed_ms, self.offset_ms = 300, 0
        wall = lambda: START_NS + (self.elapsed_ms + self.offset_ms) * 10**6  # noqa: E731
        self.sampler = Sampler([*sources, self], Clock(wall, lambda: self.elapsed_ms / 1000))
        self.sampler.subscriptions = tuple(Subscription(Collected(), each) for each in intervals)
        self.sinks = [subscription.sink for subscription in self.sampler.subscriptions]
        self.sampler.step()

    def read(self, tick):
        return [Point(HOST, (), {}, tick.time_ns)]

    def run(self, seconds, step_ms=100):
        for _ in range(round(seconds * 1000 / step_ms)):
            self.elapsed_ms += step_ms
            self.sampler.step()


def test_after_a_first_full_sample_each_sink_gets_its_own_grid():
    world = World(1, 2.5, 60)
    world.run(10)
    fast, slower, slowest = world.sinks
    assert fast.times() == [0.3, *range(1, 11)]
    assert fast.times(Depth.FULL) == [0.3, 5, 10]
    assert slower.times() == [0.3, 2.5, 5, 7.5, 10]
    assert slowest.times() == [0.3]


@pytest.mark.parametrize(
    ("interval", "expected"), [(0.5, [4.5, 9.5]), (1, [4, 9]), (2, [3, 7]), (10, [9])]
)
def test_a_daemon_is_told_of_each_full_sample_at_most_a_second_before(interval, expected):
    world, told = World(interval), []
    (subscription,) = world.sampler.subscriptions
    subscription.is_daemon = True
    subscription.sink.write = lambda tick, _: told.extend([tick] * tick.precedes_full)
    world.run(0.7, step_ms=700)
    world.run(9, step_ms=round(1000 * min(1, interval)))
    assert [(tick.time_ns - START_NS) / SECOND for tick in told] == expected


def test_a_late_tick_is_skipped_and_counted_and_its_full_sample_made_up():
    world = World(1)
    world.run(5.2, step_ms=5200)
    world.run(1.5)
    assert world.sinks[0].times() == [0.3, 6, 7]
    assert world.sinks[0].times(Depth.FULL) == [0.3, 6]
    assert world.sampler.subscriptions[0].schedule.missed == 5


def test_a_slow_first_sample_misses_no_tick():
    class SlowToStart(World):
        def read(self, tick):
            self.elapsed_ms = max(self.elapsed_ms, 1500)
            return super().read(tick)

    world = SlowToStart(1)
    world.run(1.5)
    assert world.sinks[0].times() == [0.3, 2, 3]
    assert world.sampler.subscriptions[0].schedule.missed == 0


def test_a_suspend_causes_no_burst_and_counts_no_time():
    world = World(1)
    world.run(2)
    world.offset_ms += 3_600_000
    world.run(2)
    (sink,) = world.sinks
    assert sink.times() == [0.3, 1, 2, 3603, 3604]
    assert [tick.monotonic for tick in sink.ticks] == [0.3, 1, 2, 3, 4]
    assert [event.tag("kind") for event in of(EVENT, sink.points)] == ["clock_step"]
    assert world.sampler.subscriptions[0].schedule.missed == 0


def test_a_clock_set_back_neither_pauses_nor_overwrites():
    world = World(1)
    world.run(3)
    world.offset_ms -= 2000
    world.run(3)
    assert world.sinks[0].times() == [0.3, 1, 2, 3, 2.001, 3.001, 4]


def test_a_failing_source_or_sink_is_logged_once_and_stops_nothing(caplog):
    class Broken:
        def read(self, tick):
            raise KeyError("read")

    world = World(1, 1, sources=[Broken()])
    world.sinks[0].write = None
    world.run(3)
    assert len(of(HOST, world.sinks[1].points)) == 4
    assert len(caplog.records) == 2


@given(st.floats(0.01, 7), st.lists(st.integers(0, 9 * SECOND), max_size=50))
def test_every_slot_is_taken_or_counted_as_missed(interval, waits):
    schedule, now, taken = Schedule(interval), START_NS, []
    interval_ns = round(interval * SECOND)
    schedule.restart(now)
    for wait in waits:
        now += wait
        if (tick := schedule.take(now)) is not None:
            assert tick % interval_ns == 0 and 0 <= now - tick <= 0.35 * SECOND
            taken.append(tick)
    assert len(set(taken)) == len(taken)
    assert len(taken) + schedule.missed == now // interval_ns - START_NS // interval_ns


@pytest.mark.parametrize("last_sample", [True, False])
def test_subscribers_share_one_sampler_that_ends_with_the_last(driver, last_sample):
    subscriptions = [Subscription(Collected(), interval) for interval in (0.05, 3600 * 24 * 365)]
    for subscription in subscriptions:
        shared_sampler.subscribe(subscription)
    wait_for(lambda: len(subscriptions[0].sink.ticks) > 3)
    assert [thread.name for thread in threading.enumerate()].count("gpumon-sampler") == 1
    for subscription in subscriptions:
        shared_sampler.unsubscribe(subscription, last_sample)
    wait_for(lambda: "gpumon-sampler" not in [thread.name for thread in threading.enumerate()])
    assert len(subscriptions[1].sink.ticks) == 1 + last_sample
    assert (driver.calls("nvmlInit"), driver.open_sessions) == (1, 0)
