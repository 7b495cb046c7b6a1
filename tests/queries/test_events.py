import time

import pytest

from gpumon.model.periods import SECOND
from gpumon.queries.events import faults
from tests.stores import gpu, happening, held_hour
from tests.web.client import client_of


def xid(second, **fields):
    return happening(second * SECOND, "xid", 7, "Xid 31.", 31, **fields)


def test_a_fault_has_its_holders_whichever_copy_comes_first():
    copies = [xid(10), xid(11, fault_holders="a"), xid(20, fault_holders="b"), xid(21), xid(30)]
    (fault,) = faults(copies)
    assert fault.times_ns == [10 * SECOND, 20 * SECOND, 30 * SECOND]
    assert fault.holders == {10 * SECOND: "a", 20 * SECOND: "b"}


def test_the_board_report_names_the_holders_as_plain_text(gpumon, driver, store):
    second = int(time.time()) - 60
    store.write([gpu(second * SECOND, 7), xid(second, fault_holders="vision (\x1b[2Jtrain)")])
    assert "vision (?[2Jtrain)" in gpumon("health", "GPU-7", *store.arguments).stdout


XID_79, LOST = ("xid", 79, {"health": 2}), ("gpu_lost", 15, {})
HEALTHY_AGAIN, ANSWERS_AGAIN = ("health_changed", 0, {}), ("gpu_recovered", 0, {})


@pytest.mark.parametrize(
    ("sequence", "count"),
    [
        ([XID_79, LOST], 1),
        ([LOST, XID_79], 1),
        ([XID_79, ("xid", 48, {"health": 2}), LOST], 1),
        ([XID_79, LOST, HEALTHY_AGAIN, XID_79, LOST], 2),
        ([XID_79, HEALTHY_AGAIN, LOST], 2),
        ([LOST, ANSWERS_AGAIN, XID_79], 2),
        ([("xid", 31, {"health": 0}), LOST], 2),
    ],
)
def test_one_failure_counts_once(sequence, count):
    events = [
        happening(10 * number * SECOND, kind, 7, code=code, **fields)
        for number, (kind, code, fields) in enumerate(sequence)
    ]
    assert sum(fault.failure_count for fault in faults(events)) == count


def test_a_report_counts_xid_79_and_its_loss_as_one_fault_and_lists_both(store):
    time_ns = (int(time.time()) - 60) * SECOND
    lost = [happening(time_ns + SECOND, "gpu_lost", index, code=15) for index in (6, 7)]
    store.write([happening(time_ns, "xid", 7, code=79, health=2), *lost, *held_hour(time_ns)])
    client = client_of(store)
    report = client.get("/api/v1/report").json
    assert [(board["gpu"], board["faults"]) for board in report["boards"]] == [("6", 1), ("7", 1)]
    assert len(report["faults"]) == 3
    assert "<dt>Faults</dt><dd>2</dd>" in client.get("/usage").text
