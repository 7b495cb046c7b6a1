"""What `report --demand` concludes for labs whose truth is known."""

import contextlib

import pytest

from gpumon.config.settings import load_settings
from gpumon.model.periods import SECOND, Period
from gpumon.queries.demand import HourCounts, read_demand
from gpumon.queries.presence import retirement
from gpumon.queries.selection import Selection
from gpumon.storage.choice import open_reader
from gpumon.views.demand_text import conclusion_text, facts
from tests.demand.labs import (
    BUSY,
    CLAIMED,
    DOWN,
    DRAINED,
    FAULTY,
    FREE,
    H100,
    HOURS,
    IDLE,
    L4,
    Job,
    Split,
    as_earlier_release,
    demand_of,
    only_sums,
    record,
    scrapes,
)
from tests.stores import at


def one_after_another(hour, queued_seconds):
    start = int(hour) // 4 * 4
    return Job(str(start), launched_hour=start, queued_seconds=queued_seconds)


# Each lab has what its GPUs do at an hour, its conclusion, and its hours with none free.
LABS = {
    "truly short": (lambda h: [BUSY] * 3 + [one_after_another(h, 7200)], "more_gpus", 120),
    "short by day": (lambda h: [BUSY] * 3 + [BUSY if 9 <= h % 24 < 17 else FREE], "more_gpus", 40),
    "idle holders": (lambda h: [BUSY, BUSY, IDLE, IDLE], "less_waste", 120),
    "a queue beside one idle holder": (
        lambda h: [BUSY, BUSY, IDLE, one_after_another(h, 20 * 3600)],
        "more_gpus",
        120,
    ),
    "drained": (lambda h: [BUSY, BUSY, DRAINED, DRAINED], "out_of_service", 120),
    "faulty": (lambda h: [BUSY, BUSY, BUSY, FAULTY], "out_of_service", 120),
    "lost": (lambda h: [BUSY] * 3 + [FREE if h < 10 else DOWN], "out_of_service", 110),
    "lost before": (lambda h: [BUSY, BUSY, BUSY, DOWN], "out_of_service", 120),
    "claimed": (lambda h: [BUSY, BUSY, BUSY, CLAIMED], "more_gpus", 120),
    "plenty": (lambda h: [BUSY, IDLE, DRAINED, FREE], "enough", 0),
    "one full hour": (lambda h: [BUSY] * 3 + [BUSY if 5 <= h < 6 else FREE], "enough", 1),
    "limits": (lambda h: [FREE] * 3 + [one_after_another(h, 7200)], "waits_while_free", 0),
    "no queue": (lambda h: [BUSY] * 3 + [one_after_another(h, 1)], "full_without_waits", 120),
}


@pytest.mark.parametrize("name", LABS)
def test_a_lab_gets_its_true_conclusion(store, name):
    uses_at, conclusion, none_free = LABS[name]
    store.write(record(uses_at))
    (model,) = demand_of(store).models
    assert model.hours == HourCounts(HOURS, none_free, none_free)
    assert model.conclusion == conclusion
    assert f"{HOURS} hours" in conclusion_text(model)


@pytest.mark.parametrize("name", ["short by day", "idle holders", "drained", "lost", "claimed"])
def test_the_hourly_sums_alone_give_the_same_answer(store, name):
    uses_at, conclusion, none_free = LABS[name]
    store.write(only_sums(record(uses_at)))
    (model,) = demand_of(store).models
    assert (model.hours.none_free, model.conclusion, model.memory) == (none_free, conclusion, None)


def test_scraped_metrics_give_the_hours_and_say_that_they_lack_the_jobs(victoria, tmp_path):
    points = record(lambda h: [BUSY, DRAINED if h >= 7 else FREE, IDLE if h >= 60 else BUSY])
    victoria.request("POST", "/api/v1/import/prometheus", "\n".join(scrapes(points)).encode())
    victoria.flush()
    with contextlib.closing(open_reader(load_settings({"host": victoria.url}))) as reader:
        demand = read_demand(reader, Period(at(0), at(3600 * HOURS)))
    (model,) = demand.models
    assert (model.hours, model.conclusion) == (HourCounts(120, 113, 113), "out_of_service")
    assert model.shortage.idle_percent == pytest.approx(100 * 60 / 113, abs=0.2)
    assert "Scraped metrics have no jobs" in dict(facts(demand, model))["Waits"]


def test_a_history_that_is_rolled_up_gives_the_same_answer(history):
    history.write(record(LABS["a queue beside one idle holder"][0]))
    before = demand_of(history)
    history.tidy(at(400 * 86_400))
    assert demand_of(history) == before
    assert before.models[0].memory.size_bytes


@pytest.mark.parametrize(
    ("name", "conclusion"),
    [
        ("short by day", "more_gpus"),
        ("idle holders", "maybe_less_waste"),
        ("faulty", "out_of_service"),
    ],
)
def test_the_sums_of_an_earlier_release_claim_no_more_than_they_know(store, name, conclusion):
    uses_at, _, none_free = LABS[name]
    store.write(as_earlier_release(only_sums(record(uses_at))))
    (model,) = demand_of(store).models
    assert (model.hours.none_free, model.conclusion) == (none_free, conclusion)
    assert model.earlier_hours == HOURS
    assert ("at most" in conclusion_text(model)) == (name == "idle holders")


def test_an_earlier_release_does_not_tell_whether_a_mig_instance_was_free(history):
    history.write(as_earlier_release(record(lambda h: [Split(1)] * 2)))
    (model,) = demand_of(history).models
    assert (model.hours.known, model.conclusion) == (0, "too_little_data")


def test_idle_holders_explain_the_short_hours_in_which_they_were_idle(history):
    def uses_at(hour):
        return [BUSY] * 3 + [FREE if hour >= 100 else IDLE if hour < 25 else BUSY]

    history.write(record(uses_at))
    (model,) = demand_of(history).models
    assert model.shortage.idle_percent == pytest.approx(25, abs=0.2)
    assert model.conclusion == "more_gpus"


def test_too_few_hours_decide_nothing(store):
    store.write(record(lambda h: [BUSY] * 4, range(HOURS - 1)))
    (model,) = demand_of(store).models
    assert model.conclusion == "too_little_data"
    assert "119 hours are known" in conclusion_text(model)


def test_hours_without_data_are_neither_free_nor_full(store):
    store.write(record(lambda h: [BUSY] * 4, range(3)))
    store.write(record(lambda h: [FREE] * 4, range(10, 12)))
    # Four GPUs for 20 minutes add up to more than an hour, but tell nothing of the other 40.
    store.write([p for p in record(lambda h: [BUSY] * 4, range(6, 7)) if p.time_ns == at(6 * 3600)])
    assert demand_of(store).models[0].hours == HourCounts(known=5, none_free=3, short=3)


def test_models_and_hosts_are_kept_apart(store):
    store.write(record(lambda h: [BUSY, BUSY, FREE], models=(H100, H100, L4)))
    store.write(record(lambda h: [FREE if h < 30 else BUSY], host="node2"), host="node2")
    h100, l4 = demand_of(store).models
    assert (h100.gpus, h100.hours.none_free, h100.conclusion) == (3, 90, "more_gpus")
    assert (l4.gpus, l4.hours.none_free, l4.conclusion) == (1, 0, "enough")
    (own,) = demand_of(store, selection=Selection({"host": ["node1"], "model": [H100]})).models
    assert (own.gpus, own.hours.none_free) == (2, 120)


def test_a_board_that_another_model_has_replaced_is_not_out_of_service(history):
    history.write(record(lambda h: [BUSY, BUSY], range(10)))
    history.write(record(lambda h: [BUSY, FREE], range(11, HOURS + 1), models=(H100, L4)))
    h100, _ = demand_of(history, range(HOURS + 1)).models
    assert (h100.shortage.out_of_service_percent, h100.conclusion) == (0, "more_gpus")


def test_mig_instances_are_counted_apart(store):
    store.write(record(lambda h: [BUSY, Split(6 if h < 20 else 7), Split(7)]))
    whole, split = demand_of(store).models
    assert (whole.gpus, whole.hours.none_free, whole.memory.jobs) == (1, 120, 1)
    assert (split.gpus, split.hours.none_free, split.memory.jobs) == (2, 100, 14)
    assert (whole.conclusion, split.conclusion) == ("more_gpus", "idleness_unknown")
    assert split.memory.size_bytes is None


@pytest.mark.parametrize("start", [0, 20])
@pytest.mark.parametrize("is_retired", [False, True])
def test_a_silent_host_is_out_of_service_until_it_is_retired(store, start, is_retired):
    store.write(record(lambda h: [BUSY] * 2, range(start + HOURS)))
    mark = retirement(at(0))._replace(fields={"presence_seen_seconds": at(0) / SECOND})
    marks = [mark, *([retirement(at(30 * 3600))] if is_retired else [])]
    store.write(record(lambda h: [FREE] * 2, range(10), "node2") + marks, host="node2")
    (model,) = demand_of(store, range(start, start + HOURS)).models
    assert model.hours.none_free == (120 if start else 110)
    assert model.conclusion == ("more_gpus" if is_retired else "out_of_service")


def seen(hour):
    return retirement(at(0))._replace(fields={"presence_seen_seconds": at(3600 * hour) / SECOND})


def test_a_host_that_came_back_after_the_period_was_silent_in_it(store):
    store.write(record(lambda h: [BUSY] * 2, range(20, 20 + HOURS)))
    for hours in (range(3), range(150, 153)):
        store.write([*record(lambda h: [FREE] * 2, hours, "node2"), seen(hours[0])], host="node2")
    (model,) = demand_of(store, range(20, 20 + HOURS)).models
    assert model.conclusion == "out_of_service"


def test_a_host_with_a_new_name_is_not_silent(history):
    history.write([*record(lambda h: [BUSY] * 2, range(3)), seen(0)], host="old-name")
    history.write(record(lambda h: [BUSY] * 2, range(20, 20 + HOURS)))
    (model,) = demand_of(history, range(20, 20 + HOURS)).models
    assert (model.shortage.out_of_service_percent, model.conclusion) == (0, "more_gpus")


@pytest.mark.parametrize(("last_hour", "wanted"), [(8, None), (20 + HOURS, H100)])
def test_another_hosts_board_counts_only_as_the_model_that_it_has_now(store, last_hour, wanted):
    store.write(record(lambda h: [BUSY] * 2, range(20, 20 + HOURS)))
    earlier = record(lambda h: [FREE], range(3), "node2")
    later = record(lambda h: [FREE], range(5, last_hour), "node2", [L4])
    store.write([*earlier, *later, seen(0)], host="node2")
    selection = Selection({"model": [wanted]}) if wanted else None
    (model,) = demand_of(store, range(20, 20 + HOURS), selection).models
    assert (model.shortage.out_of_service_percent, model.conclusion) == (0, "more_gpus")
