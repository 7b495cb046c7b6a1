"""What the alerts and the list "Needs attention" find in a host's data."""

import pytest

from gpumon.alerts.conditions import alerts_of, with_health_changes
from gpumon.model.events import EventKind
from gpumon.model.periods import Period
from gpumon.queries.fleet import HostNow, host_now
from gpumon.queries.health import rank_boards
from gpumon.views.html.attention import needing_attention
from tests.stores import at, gpu, happening, holder

REASON = "Xid 48, double-bit ECC error: reset the GPU"


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"message": "Any words: at all.", "health_reason": REASON}, id="now"),
        pytest.param({"message": f"GPU 0 is faulty: {REASON}."}, id="0.2"),
    ],
)
def test_every_store_returns_the_reason_of_a_health_change(store, fields):
    store.write([happening(at(1), "health_changed", 0, code=2, **fields)])
    period = Period(at(0), at(60))
    with store.reader() as reader:
        (change,) = reader.events(period, 10, [EventKind.HEALTH_CHANGED])
        (rank,) = rank_boards(reader, period, [], [change])
    changes = {("node1", "GPU-0"): change}
    host = with_health_changes(host_now("node1", at(0), [gpu(0, health=0)]), changes)
    (alert,) = alerts_of(host, changes)
    assert (alert.rule, alert.reason, alert.since_ns) == ("gpu-faulty", REASON, at(1))
    assert rank.reason == REASON


def test_the_pages_list_a_hung_job_once_and_a_loss_of_points():
    ranks = [holder(0, index, hang_since_seconds=at(0) / 1e9) for index in range(3)]
    host = host_now("node1", at(0), [gpu(0, index, health=0) for index in range(3)] + ranks)
    problems = needing_attention([host._replace(fields={"dropped_points": 7654})], at(0))
    assert [each.rule for each in problems] == ["job-hang", "points-lost"]
    assert "7,654" in problems[1].text


def test_the_pages_list_critical_problems_first_each_with_its_reason_or_duration():
    hosts = [
        host_now("node1", at(600), [gpu(0, health=1, health_reason="hot: clean the fan")]),
        HostNow("node2", at(0), True, []),
    ]
    silent, degraded = needing_attention(hosts, at(600))
    assert (silent.rule, degraded.rule) == ("agent-silent", "gpu-degraded")
    assert "10m" in silent.title
    assert degraded.text == "Hot: clean the fan."
