"""What the Host, Health and Board pages say, from each kind of store."""

import html
import re
import time

import pytest

from gpumon.accounting.rollups import HourlyRollups
from gpumon.model.catalogue import NETWORK
from gpumon.model.periods import DAY, HOUR, MINUTE, SECOND, Period, url_time
from gpumon.model.points import Point
from gpumon.model.states import GpuState
from gpumon.queries import health
from gpumon.queries.host import read_host
from gpumon.views.html.host import host_values
from tests.servers import PrometheusServer
from tests.standin import Process
from tests.stores import Store, agent, at, happening, holder
from tests.support import free_port, wait_for
from tests.web.client import board, client_of, get, serve
from tests.web.troubled_fleet import SERIALS, write_change_of_hands, write_troubled_fleet


def values_of(store, start_ns, end_ns):
    with store.reader() as reader:
        return host_values(read_host(reader, "node1", Period(start_ns, end_ns)))


def band_of(values):
    """Returns each span of GPU 0 as its label, and its ends in seconds from `at(0)`."""
    spans, origin = values["drawing"].bands[0].spans, at(0) / SECOND
    return [(span.label, span.start - origin, span.end - origin) for span in spans if span.label]


def text_of(reply, status=200):
    assert reply.status_code == status, reply.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


def follow(client, reply, name):
    address = re.search(rf'href="([^"]*)"[^>]*>{name}<', reply.text)[1]
    return client.get("/" + html.unescape(address))


def test_the_band_changes_hands_at_the_right_second(store):
    write_change_of_hands(store, at(1000))
    for start, end in ((970, 1030), (800, 1200)):
        band = band_of(values_of(store, at(start), at(end)))
        assert band == [("vision", start, 1000), ("speech", 1000, end)]
    assert [row[5] for row in values_of(store, at(970), at(1030))["held_periods"]] == ["30 s"] * 2
    band = band_of(values_of(store, at(0), at(7200)))
    assert band == [("vision", 697, 1000), ("speech", 1000, 1297)]


def test_a_long_step_names_everyone_who_held_a_part_of_it(store):
    write_change_of_hands(store, at(1000))
    band = band_of(values_of(store, at(0), at(0) + DAY))
    assert band == [("vision", 600, 900), ("speech, vision", 900, 1200), ("speech", 1200, 1500)]


def test_each_fault_has_its_own_holder_and_time_in_its_row_and_its_pin(store):
    write_change_of_hands(store, at(1000))
    values = values_of(store, at(0), at(7200))
    holders = [row[3] for row in values["events"]["faults"]]
    assert [(each.text, each.address.get("id")) for each in holders] == [
        ("Held by speech (train).", f"2@{url_time(at(1006))}"),
        ("Held by vision (train).", f"1@{url_time(at(994))}"),
    ]
    (pin,) = values["drawing"].pins
    assert [(when[-2:], text) for when, text in pin.entries] == [
        ("34", "GPU 0: Xid 31. Held by vision (train)."),
        ("46", "GPU 0: Xid 31. Held by speech (train)."),
    ]


def test_a_report_names_the_holders_too(gpumon, tmp_path):
    write_change_of_hands(store := Store(tmp_path), time.time_ns() // SECOND * SECOND - HOUR)
    last = "The last time: held by speech (train)."
    assert last in gpumon("report", *store.arguments).stdout
    page = text_of(client_of(store).get("/usage"))
    assert last in page
    assert "Xid 31. Held by vision (train)." in page


def test_merged_pins_have_a_line_at_each_event(store):
    events = [happening(at(1000), "health_changed", 0), happening(at(1060), "xid", 0, health=2)]
    store.write([board(at(900), 0), *events])
    (pin,) = values_of(store, at(0), at(4000))["drawing"].pins
    assert pin.lines == [("25.00%", "good"), ("26.50%", "bad")]


def two_held_hours():
    for minute in range(120):
        time_ns, user = at(60 * minute + 30), "vision" if minute < 60 else "speech"
        yield [
            board(time_ns, 0, 30, interval_seconds=60, utilization_percent=10 + minute // 60),
            holder(time_ns, 0, user, held_seconds=60),
        ]


def assert_shows_whole_hours(store):
    values = values_of(store, at(1200), at(1500))
    assert (values["period"], values["rollup"]) == (Period(at(0), at(3600)), "hour")
    assert band_of(values) == [("vision", 0, 3600)]
    values = values_of(store, at(3500), at(3700))
    assert band_of(values) == [("vision", 0, 3600), ("speech", 3600, 7200)]
    ((_, (line,)),) = values["drawing"].plots[0].lines
    assert [value for _, value in line] == [10, 10, 10, 11, 11, 11]
    assert line[-1][0] - line[0][0] > 7100
    assert band_of(values_of(store, at(-600), at(600))) == [("vision", 0, 3600)]


def test_a_zoom_into_hourly_sums_shows_the_hours_that_cover_it(store):
    rollups, sums = HourlyRollups(), []
    for points in [
        [board(at(-30), 0, interval_seconds=None)],
        *two_held_hours(),
        [board(at(7230), 0)],
    ]:
        sums += rollups.add(points[0].time_ns, points)
    store.write(sums)
    assert_shows_whole_hours(store)


def test_a_zoom_into_the_local_history_shows_its_minutes_and_then_its_hours(tmp_path):
    store = Store(tmp_path)
    store.write([point for points in two_held_hours() for point in points])
    store.tidy(at(0) + 10 * DAY)
    values = values_of(store, at(1210), at(1230))
    assert (values["rollup"], band_of(values)) == ("minute", [("vision", 1200, 1260)])
    store.tidy(at(0) + 200 * DAY)
    assert_shows_whole_hours(store)
    page = client_of(store).get(
        f"/host?name=node1&since={url_time(at(9))}&until={url_time(at(99))}"
    )
    assert "only one roll-up for each hour is left" in text_of(page)


def test_a_port_that_is_down_is_listed(store):
    fields = {"rdma_up": 0, "rdma_state": 1, "rdma_link_layer": "InfiniBand"}
    store.write([board(at(5), 0), Point(NETWORK, (("rdma_port", "mlx5_0:1"),), fields, at(5))])
    (port,) = values_of(store, at(0), at(60))["port_states"]
    assert port[:2] == ["mlx5_0:1 InfiniBand", "down"]


def test_changes_of_health_push_no_fault_off_the_page(store, monkeypatch):
    write_troubled_fleet(store)
    page = (client := client_of(store)).get("/health")
    assert "Xid 79" in text_of(page)
    assert "Watch it" in text_of(page)
    assert "Change 129." not in text_of(page)
    assert "Change 129." in text_of(follow(client, page, "Show all"))
    assert "Xid 79" not in text_of(client.get("/health?since=2d"))
    assert "Xid 79" not in text_of(client.get("/health?hostname=node9"))
    assert "Change" not in text_of(client.get("/health?text=xid+79"))
    monkeypatch.setattr(health, "MAX_EVENTS", 100)
    page = client.get("/health?since=6d")
    assert "Xid 79" in text_of(page)
    assert "Change 101." in text_of(follow(client, page, "Show that time"))


@pytest.mark.parametrize("hides_owners", [False, True])
def test_every_board_is_found_also_on_a_host_that_is_off(store, hides_owners):
    write_troubled_fleet(store)
    client = client_of(store, web_hide_owners=hides_owners)
    for host, serial in SERIALS.items():
        assert f"Place {host}, GPU" in text_of(client.get(f"/board?find={serial}"))
    assert SERIALS["node9"] in text_of(client.get("/board?find=AB9"))
    assert "2 boards" in text_of(client.get("/board?find=gpu-ab"))
    assert "No stored board" in text_of(client.get("/board?uuid=nonsense"), 404)
    sheet = follow(client, follow(client, client.get("/health"), "Its boards"), "node9 GPU 0")
    assert "Recommendation: keep" in text_of(sheet)
    assert "Utilization" in text_of(follow(client, sheet, "Charts of its last day"))


def test_silent_and_retired_hosts_say_so_and_lead_to_their_last_day(store):
    write_troubled_fleet(store)
    client = client_of(store)
    assert re.search("node9 silent .* node8 retired since", text_of(client.get("/health")))
    for host, state in (("node9", "silent"), ("node8", "retired")):
        page = client.get(f"/host?name={host}")
        assert f"This host is {state}" in text_of(page)
        assert "Utilization" in text_of(follow(client, page, "Show its last day"))
    assert "Nothing was recorded" in text_of(client.get("/host?name=node7"), 404)


def test_drains_and_claims_say_who_why_and_since_when(store):
    now_ns = time.time_ns() - 11 * SECOND
    since = (now_ns - 2 * HOUR - MINUTE) / SECOND
    drain = {"drained_by": "ops", "drained_reason": "a new fan", "drained_since_seconds": since}
    claim = {"claimed_by": "speech", "claimed_since_seconds": since}
    drained = board(now_ns, 0, gpu_state=int(GpuState.DRAINED), **drain)
    claimed = board(now_ns, 1, gpu_state=int(GpuState.CLAIMED), **claim)
    store.write([drained, claimed, agent(now_ns, 120)])
    client = client_of(store)
    for path in ("/host?name=node1", "/health", "/board?uuid=GPU-0"):
        assert re.search(r"by ops since [-\d :]+: a new fan", text_of(client.get(path))), path
    for path in ("/host?name=node1", "/board?uuid=GPU-1"):
        assert "by speech for 2" in text_of(client.get(path)), path
    assert "1 claimed" in text_of(client.get("/health"))


def test_the_pages_work_from_a_prometheus_that_scrapes(gpumon, driver, tmp_path):
    driver.gpus[0].set_processes([Process(1, utilization=50)])
    with PrometheusServer(tmp_path / "prometheus", f"127.0.0.1:{(port := free_port())}") as server:
        gpumon.start("--prometheus", port, "--hostname=node1")
        booked = "sum(gpu_measurements_booked_interval_seconds_total) > 20"
        wait_for(lambda: server.promql(booked), 90)
        pages = serve(gpumon, "--host", server.url).port
        assert 'class="span held' in get(pages, "/host?name=node1&since=10m").text
        assert "keeps no events" in get(pages, "/health").text
        found = re.search(r'href="(board[^"]*)">node1 GPU 1', get(pages, "/board?find=node1").text)
        assert "Recommendation: keep" in get(pages, f"/{found[1]}").text
