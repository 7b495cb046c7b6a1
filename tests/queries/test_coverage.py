"""A report's coverage counts the hosts that recorded nothing."""

import pytest

from gpumon.accounting.prices import Prices
from gpumon.model.catalogue import PRESENCE
from gpumon.model.periods import SECOND, Period
from gpumon.model.points import Point, make_tags
from gpumon.queries.presence import retirement
from gpumon.queries.report import build_report
from gpumon.queries.selection import Selection
from gpumon.storage.ownerless import OwnerlessReader
from tests.stores import at, held_hour

DAY = 86_400
PERIOD = Period(at(10 * DAY), at(10 * DAY + 3600))


def record_an_hour(store, host, day, gpus, tags=None, boards=None):
    """`boards` begins the UUIDs. By default, each host has its own boards."""
    time_ns = at(day * DAY + 1800)
    points = [
        point._replace(tags=make_tags(dict(point.tags) | {"uuid": f"GPU-{boards or host}-{index}"}))
        for index in range(gpus)
        for point in held_hour(time_ns, index)
    ]
    mark = Point(PRESENCE, (), {"presence_seen_seconds": time_ns / SECOND}, time_ns)
    store.write([*points, mark], host, tags)


@pytest.fixture
def fleet(store):
    record_an_hour(store, "alive", 10, 1, {"room": "a"})
    record_an_hour(store, "silent", 1, 3, {"room": "b"})
    return store


def report(store, hides_owners=False, **selection):
    with store.reader() as reader:
        reader = OwnerlessReader(reader) if hides_owners else reader
        return build_report(reader, PERIOD, "host", Prices(), selection=Selection(**selection))


def test_a_silent_host_counts_with_its_gpus_until_it_is_retired(fleet):
    for found in (report(fleet), report(fleet, hides_owners=True)):
        assert (found.coverage, found.hosts) == ((4, 25), {"alive": (1, 100), "silent": (3, 0)})
        assert "Nothing was recorded on silent," in " ".join(found.notes)
    fleet.write([retirement(at(20 * DAY))], "silent")
    assert (report(fleet).coverage, report(fleet).notes) == ((1, 100), [])


def test_a_host_that_joined_later_does_not_count_but_one_that_came_back_does(fleet):
    record_an_hour(fleet, "new", 11, 8)
    record_an_hour(fleet, "silent", 11, 3)
    assert report(fleet).coverage == (4, 25)


def test_replaced_boards_and_renamed_hosts_count_once(fleet):
    record_an_hour(fleet, "silent", 2, 3, boards="replacement")
    record_an_hour(fleet, "old-name", 1, 1, boards="alive")
    assert report(fleet).coverage == (4, 25)


def test_filters_apply_to_silent_hosts_too(fleet):
    assert report(fleet, tags={"host": ["alive"]}).coverage == (1, 100)
    assert report(fleet, tags={"room": ["a"]}).coverage == (1, 100)
    assert report(fleet, tags={"gpu": ["0"]}).coverage == (2, 50)
    of_a_user = report(fleet, tags={"user": ["vision"]})
    assert of_a_user.coverage == (1, 100)
    assert "Nothing was recorded on silent," in " ".join(of_a_user.notes)
