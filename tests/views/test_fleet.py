"""`top`, its JSON, the daemon's table and the Fleet page agree on what is free and what is idle."""

import re
import time

import pytest

from gpumon.model.catalogue import MIG
from gpumon.model.formats import GIB
from gpumon.model.periods import HOUR
from gpumon.model.points import Point
from gpumon.model.states import GpuState
from gpumon.queries.availability import Requirements, free_gpus
from gpumon.queries.fleet import host_now, read_fleet
from gpumon.views.fleet_text import free_instances_text, too_few_free_text
from gpumon.views.html.fleet import FleetFilter, fleet_values
from gpumon.views.html.health import health_values
from gpumon.views.html.links import Address
from gpumon.views.html.page import render_served
from gpumon.views.json_shapes import top_shape
from gpumon.views.terminal import top
from gpumon.views.terminal.live import holders_text
from gpumon.views.terminal.screen.gpu_table import Place, host_columns
from tests.stores import agent, at, gpu, gpu_tags, holder

NOW = at(0)


def empty_gpu(index, state, health=0, **fields):
    memory = {"memory_used_bytes": 0, "memory_total_bytes": 80 * GIB}
    return gpu(NOW, index, gpu_state=state.value, health=health, processes=0, **memory, **fields)


def instance(index, number, state):
    fields = {"mig_uuid": f"MIG-{number}", "mig_name": "H100 MIG 1g.10gb", "gpu_state": state.value}
    fields |= {"processes": 0, "memory_used_bytes": 0, "memory_total_bytes": 10 * GIB}
    return Point(MIG, (*gpu_tags(index), ("mig_instance", str(number))), fields, NOW)


# No process holds any of these GPUs.
POINTS = [
    empty_gpu(0, GpuState.FREE, health=1, health_reason="hot"),
    empty_gpu(1, GpuState.CLAIMED),
    empty_gpu(2, GpuState.MIG, mig_enabled=1),
    *(instance(2, number, GpuState.FREE) for number in (1, 2, 3)),
    instance(2, 4, GpuState.UNKNOWN),
    empty_gpu(3, GpuState.FREE),
    empty_gpu(4, GpuState.FAULTY, health=2, health_reason="broken"),
]
HOST = host_now("node1", NOW, POINTS)


def tiles(host, now_ns=NOW, **wanted):
    groups = fleet_values([host], now_ns, FleetFilter(**wanted))["groups"]
    return [tile for cards in groups.values() for card in cards for tile in card.tiles]


def numbers(text):
    return [int(number) for number in re.findall(r"\b\d+\b", text)]


def test_every_store_gives_the_states_and_the_order_of_preference(store):
    store.write([agent(NOW), *POINTS])
    with store.reader() as reader:
        (host,) = read_fleet(reader, at(1), HOUR)
    assert [each.state for each in host.gpus] == [0, 7, 3, 0, 5]
    assert [device.uuid for device in free_gpus(host.gpus)] == ["GPU-3", "GPU-0"]
    assert numbers(free_instances_text(host.gpus)) == [3, 4]


@pytest.mark.parametrize("was_free", [True, False])
def test_a_gpu_whose_health_is_unknown_is_read_as_it_was_last_stored(store, was_free):
    earlier = [empty_gpu(0, GpuState.FREE)._replace(time_ns=at(-10))] if was_free else []
    store.write([*earlier, agent(NOW), JOINING, empty_gpu(1, GpuState.FREE)])
    with store.reader() as reader:
        (host,) = read_fleet(reader, at(1), HOUR)
    assert [(each.state, each.health) for each in host.gpus] == [(GpuState.UNKNOWN, None), (0, 0)]
    assert host.gpus[0].fields["health_reason"] == "it is still starting"


def test_every_view_counts_two_free_gpus():
    page = fleet_values([HOST], NOW, FleetFilter())
    assert numbers(page["title"]) == [2]
    assert page["figures"][0].value == "2"
    assert numbers(page["groups"][""][0].summary)[:2] == [2, 5]
    assert numbers(top.summary([HOST], False).plain)[:2] == [5, 2]
    assert host_columns([Place(HOST)], 0, 80)[1].text_of(Place(HOST))[0] == "2"
    assert numbers(too_few_free_text(HOST, 3))[:3] == [2, 5, 3]
    listed = top_shape([HOST], NOW, False)["hosts"][0]["gpus"]
    assert [each["state"] for each in listed] == ["free", "claimed", "mig", "free", "faulty"]


def test_every_view_counts_free_instances_apart_and_in_the_same_words():
    page, text = fleet_values([HOST], NOW, FleetFilter()), free_instances_text(HOST.gpus)
    assert text in page["subtitle"]
    assert text in page["groups"][""][0].summary
    assert text in top.summary([HOST], False).plain
    assert text in too_few_free_text(HOST, 3)


def test_the_pages_figures_add_up_to_the_number_of_gpus():
    figures = fleet_values([HOST], NOW, FleetFilter())["figures"]
    assert sum(int(figure.value) for figure in figures) == len(HOST.gpus)


@pytest.mark.parametrize(
    ("wanted", "shown"),
    [
        ({"only_free": True}, ["2:1", "2:2", "2:3", "3", "0"]),
        ({"only_free": True, "free_gib": 11}, ["3", "0"]),
        ({"only_free": True, "model": "MIG 1g.10gb"}, ["2:1", "2:2", "2:3"]),
        ({"free_gib": 11}, ["3", "0", "1"]),
        ({"model": "H100"}, ["3", "0", "1", "4"]),
    ],
)
def test_the_pages_filter(wanted, shown):
    assert [tile.device.number for tile in tiles(HOST, **wanted)] == shown


def test_top_names_an_amount_of_free_memory_that_a_request_would_get():
    memory = {"memory_total_bytes": 24 * 2**30, "memory_used_bytes": int(1.04 * 2**30)}
    host = host_now("node1", NOW, [empty_gpu(0, GpuState.FREE).with_fields(memory)])
    assert "GPU 0 has only 22.9 GiB free" in too_few_free_text(host, 1, Requirements(None, 23))
    assert free_gpus(host.gpus, Requirements(None, 22.9))


def test_requirements_narrow_the_free_gpus():
    assert len(free_gpus(HOST.gpus, Requirements("H100", 80))) == 2
    assert free_gpus(HOST.gpus, Requirements("A100")) == []
    assert free_gpus(HOST.gpus, Requirements(min_memory_gib=81)) == []


@pytest.mark.parametrize("state", GpuState)
def test_every_view_can_show_every_state(state):
    point, name = empty_gpu(0, state), state.name.lower()
    host = host_now("node1", NOW, [point])
    assert name in top.gpu_lines([host], NOW, 80)[1].plain.split()
    assert name in top.legend().plain.split()
    assert holders_text(point.fields, []).plain == name
    layout = {"error": None, "here": Address(""), "refresh": None, "as_of": "", "zone": None}
    layout |= {"is_simulated": False, "shows_owners": True}
    page = render_served("site/fleet.html", **fleet_values([host], NOW, FleetFilter()), **layout)
    assert re.findall(r'class="tile (\w+)', page) == [name]


@pytest.mark.parametrize(
    ("second_idle_seconds", "shown"), [(None, "9h"), (0, "9h"), (3.5 * 3600, "3h")]
)
def test_every_view_gives_the_time_since_all_holders_are_idle(second_idle_seconds, shown):
    now = time.time()
    # The first holder has the most memory, but it came later and stopped working earlier.
    first = {"held_since_seconds": now - 7.5 * 3600, "idle_since_seconds": now - 5.5 * 3600}
    second = {"held_since_seconds": now - 9.5 * 3600}
    if second_idle_seconds is not None:
        # A time ahead of the clock stays too short to show, however slowly the test runs.
        second["idle_since_seconds"] = now - (second_idle_seconds or -3600)
    holders = [holder(NOW, memory_used_bytes=GIB, **first), holder(NOW, user="speech", **second)]
    point, now_ns = gpu(NOW, health=0, processes=2), round(now * 1e9)
    host = host_now("node1", now_ns, [point, *holders])
    texts = (
        top.gpu_lines([host], now_ns, 80)[1].plain,
        holders_text(point.fields, holders).plain,
        tiles(host, now_ns)[0].duration,
    )
    assert [re.findall(r"\b\d+[smh]\b", text)[-1] for text in texts] == [shown] * 3


STARTING = {"host_health_reason": "it is still starting", "host_blocks_gpus": 1}
JOINING = gpu(NOW, 0, gpu_state=GpuState.UNKNOWN.value, health_reason="it is still starting")


@pytest.mark.parametrize(
    ("points", "fields"),
    [
        ([], STARTING),
        ([empty_gpu(0, GpuState.UNKNOWN)], STARTING),
        ([JOINING], {}),
        ([JOINING.with_fields({"up": 0})], {}),
    ],
    ids=["no module", "a pause", "no fabric", "no answer"],
)
def test_every_view_says_that_a_machine_is_still_starting(points, fields):
    host = host_now("node1", NOW, points)._replace(fields=fields)
    (line,) = top.problem_lines([host])
    assert line.plain.endswith(": it is still starting")
    page = health_values([host], NOW, [])
    (entry,) = page["attention"]
    assert (entry.level, entry.text, page["unknown_count"]) == ("info", "It is still starting.", 0)
