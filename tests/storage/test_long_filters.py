"""No query's length grows with the fleet. Each server is behind an nginx with a small limit."""

import pytest

from gpumon.accounting.prices import Prices
from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.periods import DAY, Period
from gpumon.model.points import Labels
from gpumon.queries.report import build_report
from gpumon.queries.selection import Selection
from gpumon.storage.influx.lines import Encoder
from gpumon.storage.reader import Reduce
from tests.queries.test_deduplication import daemon
from tests.servers import Nginx, PrometheusServer
from tests.stores import Store, at, gpu, happening, holder
from tests.support import free_port

ALWAYS = Period(at(0), at(0) + DAY)
HOSTS = [f"gpu-node-{number:03}.cluster.example.org" for number in range(600)]
LIMITED = "client_max_body_size 16k; location / {{ proxy_pass {}; }}"


@pytest.fixture(params=["influx", "shared_victoria"])
def store(request, tmp_path):
    store = Store(tmp_path, request.getfixturevalue(request.param))
    with Nginx(tmp_path / "nginx", LIMITED.format(store.server.url)) as proxy:
        store.options["host"] = proxy.url
        yield store


def write(store, points_by_host):
    lines = (
        Encoder(Labels("gpu_measurements", (("host", host),))).line(point)
        for host, points in points_by_host.items()
        for point in points
    )
    store.server.write(store.options["database"], "".join(lines))
    store.settle(at(0))


def test_every_read_takes_a_filter_of_many_hosts(store):
    write(
        store,
        {
            host: [
                gpu(at(second)),
                holder(at(second), held_seconds=2),
                happening(at(second), "xid"),
            ]
            for number, host in enumerate(HOSTS)
            for second in [number * 7 % 600]  # so that the order of time is not that of the names
        },
    )
    with store.reader() as reader:
        view = reader.where({"host": HOSTS[1:]})
        (total,) = view.reduce(PROCESS, {"seconds": Reduce("sum", "held_seconds")}, ALWAYS, [])
        assert total.fields == {"seconds": 2 * 599}
        assert view.tag_values(GPU, "host", ALWAYS) == HOSTS[1:]
        assert "uuid" in view.tag_names(GPU)
        assert view.extent(ALWAYS) == (at(1), at(599) + 1)
        assert [p.time_ns for p in view.events(ALWAYS, 3)] == [at(597), at(598), at(599)]
        assert [p.time_ns for p in view.points(GPU, [], ALWAYS)] == [*map(at, range(1, 600))]
        assert [p.time_ns for p in view.newest(GPU, ["up"], ALWAYS, ["uuid"])] == [at(599)]


def test_a_fleet_that_is_rolled_out_after_a_pilot_host_is_billed(store):
    pilot = {"pilot": daemon(-1800, 5 * 3600, 1800)}
    later = {host: daemon(3 * 3600, 5 * 3600, 1800, mark=n / 100) for n, host in enumerate(HOSTS)}
    write(store, pilot | later)
    with store.reader() as reader:
        whole = build_report(reader, ALWAYS, "user", Prices(gpu_hour=1), with_charts=True)
        owned = Selection({"user": ["vision"]})
        of_user = build_report(reader, ALWAYS, "host", Prices(gpu_hour=1), True, owned)
    assert whole.usage.all_held.cost == pytest.approx(5.5 + 2 * 600)
    assert of_user.usage.all_held.cost == pytest.approx(5.5 + 2 * 600)


def test_a_prometheus_takes_a_filter_of_many_hosts(tmp_path):
    with (
        PrometheusServer(tmp_path / "prometheus", f"127.0.0.1:{free_port()}") as server,
        Nginx(tmp_path / "nginx", LIMITED.format(server.url)) as proxy,
    ):
        store = Store(tmp_path)
        store.options["host"] = proxy.url
        with store.reader() as reader:
            view = reader.where({"host": HOSTS})
            assert view.tag_values(GPU, "host", ALWAYS) == []
            assert view.newest(GPU, ["up"], ALWAYS, ["host"]) == []
            assert view.reduce(GPU, {"up": Reduce("max", "up")}, ALWAYS, []) == []
