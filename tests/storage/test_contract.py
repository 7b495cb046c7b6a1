"""What every Reader promises, on each store."""

import random
import statistics
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpumon.model.catalogue import CATALOGUE, EVENT, GPU, PROCESS, STORED
from gpumon.model.events import EventKind
from gpumon.model.periods import DAY, HOUR, Period
from gpumon.model.points import Point, make_tags
from gpumon.storage.reader import CannotAnswer, Reduce
from gpumon.storage.sqlite.tiers import ROLLED_UP
from tests.stores import Store, at, gpu, happening, holder

ALWAYS = Period(at(0), at(86_400))
FUNCTIONS = {"sum": sum, "mean": statistics.fmean, "min": min, "max": max}
HELD = {"seconds": Reduce("sum", "held_seconds")}


@pytest.fixture
def store(any_store):
    return any_store


def every_field(measurement):
    """Five points. One lacks all fields but the first, and one lies in another hour."""
    rng = random.Random(measurement)

    def value(metric):
        if metric.type is str:
            return f'{rng.random()} "é" \\'
        return metric.type(round(rng.uniform(metric.low, min(metric.high, 1e6))) + 0.0)

    metrics = list(CATALOGUE[measurement].values())
    return [
        Point(measurement, (), {m.name: value(m) for m in metrics[:count]}, at(second))
        for second, count in [(1, None), (2, 1), (3, None), (61, None), (3700, None)]
    ]


def check_each_reduction(reader, measurement, points):
    """Returns those that the reader declares it cannot answer."""
    refused = set()
    for name, metric in CATALOGUE[measurement].items():
        values = [point.fields[name] for point in points if name in point.fields]
        wanted = {function: Reduce(function, name) for function in FUNCTIONS}
        for function, each in list(wanted.items()):
            if reader.why_not(measurement, each, ALWAYS):
                refused.add(wanted.pop(function))
                with pytest.raises(CannotAnswer, match=name):
                    reader.reduce(measurement, {"x": each}, ALWAYS, [])
        if wanted:
            (answer,) = reader.reduce(measurement, wanted, ALWAYS, [])
            assert answer.fields == pytest.approx({f: FUNCTIONS[f](values) for f in wanted}), name
            for function, value in answer.fields.items():
                assert type(value) is (metric.type if function in ("min", "max") else float), name
    return refused


def reductions_of_text(measurement):
    texts = [name for name, metric in CATALOGUE[measurement].items() if metric.type is str]
    return {Reduce(function, name) for name in texts for function in FUNCTIONS}


@pytest.mark.parametrize("measurement", STORED)
def test_every_field_comes_back_and_every_number_can_be_reduced(store, measurement):
    points = every_field(measurement)
    store.write(points)
    with store.reader() as reader:
        (newest,) = reader.newest(measurement, list(CATALOGUE[measurement]), ALWAYS, [])
        assert newest == points[-1]
        assert {name: type(value) for name, value in newest.fields.items()} == {
            name: metric.type for name, metric in CATALOGUE[measurement].items()
        }
        assert check_each_reduction(reader, measurement, points) == reductions_of_text(measurement)
        if measurement == EVENT:
            found = reader.events(ALWAYS, 9)
            found[1].fields.pop("message", None)  # VictoriaMetrics's reader words one with none
            assert [p.fields for p in found] == [p.fields for p in points]


@pytest.mark.parametrize("age", [2 * DAY + HOUR, 40 * DAY], ids=["partly", "hours"])
@pytest.mark.parametrize("measurement", ROLLED_UP)
def test_a_rolled_up_history_answers_rightly_or_says_that_it_cannot(tmp_path, measurement, age):
    store, points = Store(tmp_path), every_field(measurement)
    store.write(points)
    store.tidy(at(0) + age)
    with store.reader() as reader:
        refused = check_each_reduction(reader, measurement, points)
    assert refused == {
        Reduce(function, name)
        for name, metric in CATALOGUE[measurement].items()
        for function in FUNCTIONS
        if function.replace("mean", "count") not in metric.roll_up.functions
    }


def test_a_name_that_is_no_field_is_refused(store):
    with store.reader() as reader, pytest.raises(CannotAnswer, match="no field"):
        reader.reduce(GPU, {"x": Reduce("max", "up) FROM series; --")}, ALWAYS, [])


@pytest.mark.parametrize(
    ("filters", "seconds"),
    [
        ([{"user": ["vision"]}], 1 + 4),
        ([{"user": ["vision", "speech"]}], 1 + 2 + 4),
        ([{"user": ["vision"], "host": ["node1"]}], 1),
        ([{"user": ["vision", "speech"]}, {"user": ["speech", "student"]}], 2),
        ([{"my team.x": ["a' OR 1=1"]}], 4),
        ([{"uuid": ["GPU-1"]}], 2),
        ([{"user": ["Vision"]}], None),
        ([{"job_id": [""]}], None),
        ([{"held_seconds": ["1"]}], None),
        ([{'no"such': ["x"]}], None),
    ],
)
def test_any_tag_filters(store, filters, seconds):
    store.write([holder(at(1), 0, held_seconds=1), holder(at(1), 1, "speech", held_seconds=2)])
    store.write([holder(at(1), 0, held_seconds=4)], "node2", {"my team.x": "a' OR 1=1"})
    with store.reader() as reader:
        view = reader
        for tags in filters:
            view = view.where(tags)
        sums = [point.fields["seconds"] for point in view.reduce(PROCESS, HELD, ALWAYS, [])]
        assert sums == ([seconds] if seconds else [])
        newest = view.newest(PROCESS, ["held_seconds"], ALWAYS, ["host", "uuid"])
        assert sum(point.fields["held_seconds"] for point in newest) == (seconds or 0)
        assert reader.reduce(PROCESS, HELD, ALWAYS, [])[0].fields == {"seconds": 7}


def test_events_are_filtered_by_kind_before_the_limit(store):
    kinds = ["xid", "gpu_lost", "xid", "clock_step", "run_start", "clock_step"]
    store.write([happening(at(second), kind) for second, kind in enumerate(kinds)])
    with store.reader() as reader:
        found = reader.events(ALWAYS, 2, [EventKind.XID, EventKind.GPU_LOST])
        assert [(e.time_ns, e.tag("kind")) for e in found] == [(at(1), "gpu_lost"), (at(2), "xid")]
        assert len(reader.events(ALWAYS, 9)) == 6


def test_an_open_reader_sees_new_points_and_new_series(store):
    with store.reader() as reader:
        assert reader.extent(ALWAYS) is None
        store.write([gpu(at(1))])
        assert reader.extent(ALWAYS) == Period(at(1), at(1) + 1)
        store.write([gpu(at(2), 1)], "node2")
        assert len(reader.newest(GPU, ["up"], ALWAYS, ["host"])) == 2


def test_many_threads_share_one_reader(store):
    store.write([holder(at(1), 0, f"user{n}", held_seconds=n) for n in range(1, 41)])

    def ask(number):
        view = reader.where({"user": [f"user{number}"]})
        (total,) = view.reduce(PROCESS, HELD, ALWAYS, [])
        (newest,) = view.newest(PROCESS, ["held_seconds"], ALWAYS, [])
        return total.fields["seconds"], newest.fields["held_seconds"]

    with store.reader() as reader, ThreadPoolExecutor(16) as threads:
        assert list(threads.map(ask, range(1, 41))) == [(n, n) for n in range(1, 41)]


@pytest.mark.parametrize(
    "job_ids",
    [("7", "17", "1.pbs", "12[3].server", "a-b", None), ("7", "a/b", "é|.*", "it's"), (None,)],
)
def test_the_view_of_booked_jobs_gives_the_same_totals(store, job_ids):
    def booked(seconds, job_id, amount):
        fields = {"held_seconds": amount, "idle_seconds": amount / 2, "energy_delta_joules": 8.0}
        tags = make_tags({"gpu": 0, "user": "ann"} | ({"job_id": job_id} if job_id else {}))
        return Point(PROCESS, tags, fields, at(seconds))

    inside = [booked(10, job_id, 2.0**number) for number, job_id in enumerate(job_ids)]
    store.write([*inside, booked(100, "later", 1000.0)])
    wanted = {name: Reduce("sum", name) for name in inside[0].fields}
    with store.reader() as reader:
        (total,) = reader.of_booked_jobs().reduce(PROCESS, wanted, Period(at(0), at(50)), ["user"])
    assert total.fields == {name: sum(each.fields[name] for each in inside) for name in wanted}


def test_steps_can_begin_at_a_local_midnight(store):
    midnight = at(7 * 3600)
    times = (midnight, midnight + DAY - HOUR, midnight + DAY, midnight + 2 * DAY + HOUR)
    store.write([holder(time_ns, held_seconds=2**n) for n, time_ns in enumerate(times)])
    with store.reader() as reader:
        period = Period(midnight, midnight + 3 * DAY)
        days = reader.with_steps_from(midnight).reduce(PROCESS, HELD, period, [], DAY)
    found = [(day.time_ns - midnight, day.fields["seconds"]) for day in days]
    assert found == [(0, 1 + 2), (DAY, 4), (2 * DAY, 8)]
