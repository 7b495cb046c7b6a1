"""The waits, the memory and the single hours of `report --demand`."""

import random
from zoneinfo import ZoneInfo

import pytest

from gpumon.health.demand_stage import DemandStage
from gpumon.model.formats import GIB
from gpumon.model.periods import Period, viewer_zone
from gpumon.model.states import GpuState
from gpumon.queries.demand import read_demand
from gpumon.queries.demand.hours import Hour
from gpumon.queries.demand.jobs import Spread, Wait, Waits, waiting_by_hour
from gpumon.sampling.pipeline import Sample
from gpumon.storage.ownerless import OwnerlessReader
from tests.demand.labs import BUSY, FREE, Job, demand_of, record
from tests.stores import at, gpu, holder
from tests.ticks import tick_at


def test_a_job_counts_once_whatever_its_gpus_and_hosts(store):
    wide = Job("wide", gib=70, launched_hour=4, queued_seconds=7200)
    run = Job("run", gib=10, launched_hour=2.5, waited_seconds=1800)
    earlier = Job("earlier", gib=50, queued_seconds=9999)
    quick = Job("quick", gib=30, launched_hour=2, queued_seconds=5)

    def uses_at(hour):
        second = quick if 2 <= hour < 3 else run if 3 <= hour < 5 else FREE
        return [earlier, second, *[wide if hour >= 4 else FREE] * 2]

    store.write(record(uses_at, range(9)))
    store.write(record(lambda h: uses_at(h)[2:], range(9), "node2"), host="node2")
    (model,) = demand_of(store, range(1, 7)).models
    assert model.waits == {
        "slurm": Waits(jobs=2, long_waits=1, seconds=Spread(5, 7200, 7200)),
        "run": Waits(jobs=1, long_waits=1, seconds=Spread(1800, 1800, 1800)),
    }
    assert model.run_waiting_gpu_hours == pytest.approx(0.5)
    assert model.memory == (4, Spread(30 * GIB, 70 * GIB, 70 * GIB), 80 * GIB, (1, 1, 1, 1))


def test_a_visitor_who_may_not_see_owners_gets_the_hours_alone(history):
    history.write(record(lambda h: [BUSY._replace(queued_seconds=5)], range(3)))
    with history.reader() as reader:
        demand = read_demand(OwnerlessReader(reader), Period(at(0), at(3 * 3600)))
    (model,) = demand.models
    assert (model.hours.none_free, model.waits, model.memory) == (3, {}, None)
    assert not demand.shows_jobs


@pytest.mark.parametrize(
    ("zone", "cell"), [("UTC", (3, 2)), ("America/Denver", (2, 19)), ("Asia/Kolkata", (3, 7))]
)
def test_the_week_is_that_of_the_local_clock(history, zone, cell):
    history.write(record(lambda h: [BUSY if 2 <= h < 3 else FREE], range(5)))
    token = viewer_zone.set(ZoneInfo(zone))
    try:
        (model,) = demand_of(history).models
    finally:
        viewer_zone.reset(token)
    assert [each for each, counts in model.week.items() if counts.none_free] == [cell]
    assert len(model.week) == 5


@pytest.mark.parametrize(
    ("gpus", "free_seconds", "has_none_free", "is_short"),
    [
        (8, 1799, True, True),
        (8, 1800, False, False),
        (1000, 19 * 3600, False, True),
        (1000, 20 * 3600, False, False),
    ],
)
def test_none_is_free_only_if_the_sums_prove_it(gpus, free_seconds, has_none_free, is_short):
    hour = Hour(0, 3600, gpus * 3600, free_seconds)
    assert (hour.has_none_free, hour.is_short) == (has_none_free, is_short)


@pytest.mark.parametrize(
    ("idle_for", "booked"), [([599], None), ([602], 2), ([9000], 5), ([9000, 30], None)]
)
def test_a_pause_is_not_yet_an_idle_holder(idle_for, booked):
    points = [gpu(at(0), interval_seconds=5, gpu_state=int(GpuState.IDLE))]
    points += [holder(at(0), idle_since_seconds=at(-seconds) / 1e9) for seconds in idle_for]
    board = DemandStage().process(Sample(tick_at(0), points)).points[0]
    assert board.fields.get("demand_idle_seconds") == booked


@pytest.mark.parametrize("seed", range(20))
def test_each_hour_gets_its_part_of_each_wait(seed):
    rng, period = random.Random(seed), Period(at(0), at(6 * 3600))
    waits = {
        Wait(str(n), at(rng.randrange(0, 8 * 3600, 600)) / 1e9, rng.randrange(0, 20_000)): {
            *range(rng.randint(1, 4))
        }
        for n in range(8)
    }
    expected = [
        sum(
            len(gpus) * max(0, min(end, start + 3600) - max(end - seconds, start))
            for (_, end, seconds), gpus in waits.items()
        )
        for start in (at(3600 * hour) / 1e9 for hour in range(6))
    ]
    assert waiting_by_hour(waits, period) == pytest.approx(expected)
