"""A host whose clock is ahead, and a daemon that was restarted, leave no GPU on offer."""

import json
import time

import pytest

from gpumon.alerts.conditions import alerts_of
from gpumon.model.periods import HOUR, MINUTE, SECOND
from gpumon.queries.arrivals import Arrivals
from gpumon.queries.availability import free_gpus
from gpumon.queries.fleet import read_expected_fleet
from tests.stores import Store, agent, gpu
from tests.support import wait_for


def sample(time_ns, indices=(0,), **agent_fields):
    gpus = [gpu(time_ns, index, health=0, processes=0, gpu_state=0) for index in indices]
    return [*gpus, agent(time_ns).with_fields(agent_fields)]


def host_at(store, now_ns, **options):
    with store.reader() as reader:
        (host,) = read_expected_fleet(reader, now_ns, **options)
    return host


@pytest.fixture
def start_ns():
    """It is in the past, so that a time far ahead of it is in the past too."""
    return time.time_ns() // SECOND * SECOND - 3 * HOUR


def test_a_host_whose_clock_is_ahead_is_on_offer_only_while_its_samples_arrive(store, start_ns):
    ahead_ns, arrivals = 30 * MINUTE, Arrivals()

    def free_count(seconds):
        return len(free_gpus(host_at(store, start_ns + seconds * SECOND, arrivals=arrivals).gpus))

    store.write(sample(start_ns + ahead_ns))
    assert free_count(0) == 0
    store.write(sample(start_ns + ahead_ns + 5 * SECOND))
    assert [free_count(5), free_count(55)] == [1, 1]
    # At 1,805 s the dead host's last sample looks new.
    assert [free_count(seconds) for seconds in (65, 900, 1805, 1860, 1900)] == [0] * 5
    store.write(sample(start_ns + 2000 * SECOND))  # it is back, and its clock is right
    assert free_count(2000) == 1


def test_a_sample_that_came_between_two_distant_reads_proves_nothing(store, start_ns):
    arrivals = Arrivals()
    for passed_ns in (0, 10 * MINUTE):
        store.write(sample(start_ns + 30 * MINUTE + passed_ns // 100))
        assert host_at(store, start_ns + passed_ns, arrivals=arrivals).is_silent


def test_samples_that_come_into_reach_of_a_query_have_not_just_arrived(store, start_ns):
    store.write(p for n in range(-1, 6) for p in sample(start_ns + HOUR + 5 * n * SECOND))
    arrivals = Arrivals()
    for seconds in (0, 10, 20):
        assert host_at(store, start_ns + seconds * SECOND, arrivals=arrivals).is_silent


def test_the_alert_names_the_clock(store, start_ns):
    store.write(sample(start_ns + 30 * MINUTE))
    (alert,) = alerts_of(host_at(store, start_ns), {})
    assert alert.rule == "agent-silent"
    assert "30m in the future" in alert.details[0]


def test_top_and_health_name_the_clock(gpumon, store):
    now_ns = time.time_ns()  # the host has written for longer than its clock is ahead
    store.write([*sample(now_ns - 11 * SECOND), *sample(now_ns + 30 * MINUTE)])
    if store.server:
        top = gpumon("top", "--once", *store.arguments).stdout
        assert "0 free" in top
        assert "clock is ahead" in top
    health = gpumon("health", "--all", *store.arguments)
    assert health.returncode == 3
    assert "m in the future" in health.stdout
    assert json.loads(gpumon("health", "--all", "--json", *store.arguments).stdout)["hosts"][0][
        "silent"
    ]


def test_only_gpus_that_were_seen_since_the_daemons_start_count(store, start_ns):
    restart_ns = start_ns + 2 * SECOND + 678_900_000
    store.write(sample(start_ns, (0, 1, 2), agent_started_seconds=start_ns / SECOND - 100))
    store.write(sample(restart_ns, (0,), agent_started_seconds=restart_ns / SECOND))
    store.write([gpu(restart_ns + SECOND, 2)])  # a run still reads this one
    host = host_at(store, restart_ns + 2 * SECOND)
    assert [each.tags["gpu"] for each in host.gpus] == ["0", "2"]
    assert [device.number for device in free_gpus(host.gpus)] == ["0"]


def test_a_gpu_that_a_restarted_daemon_leaves_out_is_gone_at_once(gpumon, driver, tmp_path):
    store = Store(tmp_path)

    def record(*options):
        since_ns = time.time_ns()
        daemon = gpumon.start("record", *store.arguments, "--flush_interval=0.2", *options)
        wait_for(lambda: any(host.fields and host.seen_ns > since_ns for host in hosts()))
        assert daemon.stop() == 0
        return [each.tags["gpu"] for each in hosts()[0].gpus]

    def hosts():
        with store.reader() as reader:
            return read_expected_fleet(reader, time.time_ns())

    assert record() == ["0", "1"]
    assert record("--gpus=1") == ["1"]
