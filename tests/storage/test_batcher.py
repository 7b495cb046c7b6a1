import threading
import time

import pytest

from gpumon.model.catalogue import HOST, PROCESS_SUMS
from gpumon.model.errors import Failure
from gpumon.model.events import EventKind, event
from gpumon.model.points import Point
from gpumon.sampling.schedule import Depth
from gpumon.storage import batcher as batcher_module
from gpumon.storage.batcher import Batcher
from gpumon.storage.store import Status, Store
from tests.support import wait_for
from tests.ticks import tick_at

NEVER = 10**8


class Shelf(Store):
    def __init__(self):
        self.batches, self.error = [], None
        self.entered, self.open = threading.Event(), threading.Event()
        self.open.set()

    def store(self, points):
        self.entered.set()
        self.open.wait()
        if self.error:
            raise self.error("The shelf is full.")
        self.batches.append([point.time_ns for point in points])

    def close(self, deadline):
        pass

    def status(self):
        return Status("the shelf", sum(map(len, self.batches)))


def write(batcher, *times):
    batcher.write(tick_at(0, Depth.READINGS), [Point(HOST, (), {}, at) for at in times])


def finish(batcher):
    batcher.finish(time.monotonic() + 30)
    batcher.join()


def test_the_first_batch_and_events_go_at_once_and_the_rest_at_the_end():
    shelf = Shelf()
    batcher = Batcher(shelf, NEVER)
    write(batcher, 1)
    wait_for(lambda: shelf.batches)
    write(batcher, 2)
    batcher.write(tick_at(0), [event(EventKind.XID, "")._replace(time_ns=3)])
    wait_for(lambda: len(shelf.batches) == 2)
    write(batcher, 4)
    finish(batcher)
    assert shelf.batches == [[1], [2, 3], [4]]


@pytest.mark.parametrize("error", [Failure, OSError])
def test_points_outlast_a_failing_store(caplog, error):
    shelf = Shelf()
    shelf.error = error
    batcher = Batcher(shelf, 0.01)
    write(batcher, 1, 2)
    wait_for(lambda: batcher.status().problem)
    write(batcher, 3)
    shelf.error = None
    finish(batcher)
    assert [at for batch in shelf.batches for at in batch] == [1, 2, 3]
    assert caplog.text.count("The shelf is full") == 1


def test_a_full_queue_drops_telemetry_before_any_sum(monkeypatch):
    monkeypatch.setattr(batcher_module, "MAX_QUEUED_POINTS", 3)
    shelf = Shelf()
    shelf.open.clear()
    batcher = Batcher(shelf, NEVER)
    write(batcher, 0)
    shelf.entered.wait()
    batcher.write(tick_at(0, Depth.READINGS), [Point(PROCESS_SUMS, (), {}, 1)])
    write(batcher, *range(2, 11))
    shelf.open.set()
    finish(batcher)
    assert shelf.batches == [[0], [1, 9, 10]]
    assert batcher.status().dropped == 7


def test_a_stuck_store_never_blocks_the_sampler_and_costs_the_oldest(monkeypatch):
    monkeypatch.setattr(batcher_module, "MAX_QUEUED_POINTS", 3)
    shelf = Shelf()
    shelf.open.clear()
    batcher = Batcher(shelf, NEVER)
    write(batcher, 0)
    shelf.entered.wait()
    for at in range(1, 11):
        write(batcher, at)
    shelf.open.set()
    finish(batcher)
    assert (shelf.batches, batcher.status().dropped) == ([[0], [8, 9, 10]], 7)
