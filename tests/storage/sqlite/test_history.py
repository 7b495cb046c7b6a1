import contextlib
import sqlite3
import subprocess
import sys

import pytest

from gpumon.model.catalogue import GPU
from gpumon.model.errors import Failure
from gpumon.model.periods import DAY, Period
from gpumon.model.points import Labels
from gpumon.storage.reader import Reduce
from gpumon.storage.sqlite.database import FILE_NAME
from gpumon.storage.sqlite.reader import HistoryReader
from gpumon.storage.sqlite.writer import HistoryWriter
from tests.history import stored
from tests.stores import at, gpu
from tests.support import ROOT, full_disk

LABELS = Labels("lab", (("host", "node1"),))
WRITER = """
from gpumon.storage.sqlite import upkeep
upkeep.RECOUNT_SECONDS = 0
import sys
from pathlib import Path
from gpumon.model.errors import Failure
from gpumon.model.points import Labels
from gpumon.storage.sqlite.writer import HistoryWriter
from tests.stores import at, gpu

history = HistoryWriter(Path(sys.argv[1]), Labels("lab", (("host", sys.argv[2]),)), 10**9)
for step in range(int(sys.argv[3])):
    while True:  # as the batcher does
        try:
            history.store([gpu(at(step * 9000), index, interval_seconds=1) for index in range(4)])
            break
        except Failure:
            pass
    print(step, flush=True)
history.close(0)
"""


def open_history(folder):
    return HistoryWriter(folder, LABELS, 10**9)


def booked(folder):
    with contextlib.closing(HistoryReader(folder, "lab")) as reader:
        wanted = {"seconds": Reduce("sum", "interval_seconds")}
        points = reader.reduce(GPU, wanted, Period(0, at(10**9)), ["host"])
    return {point.tag("host"): point.fields["seconds"] for point in points}


def start_writer(folder, host, steps):
    command = [sys.executable, "-c", WRITER, folder, host, str(steps)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE)


def test_points_of_one_series_and_time_are_merged(tmp_path):
    history = open_history(tmp_path)
    history.store([gpu(at(0), power_watts=100, fan_percent=30)])
    history.store([gpu(at(0), power_watts=200), gpu(at(1))])
    first, second = stored(GPU, tmp_path)
    assert (first["power_watts"], first["fan_percent"]) == (200, 30)
    assert "power_watts" not in second


@pytest.mark.slow
def test_processes_write_roll_up_and_read_at_once(tmp_path):
    writers = [start_writer(tmp_path, f"node{number}", 400) for number in range(3)]
    before = {}
    while any(writer.poll() is None for writer in writers):
        now = booked(tmp_path)
        # Half a batch, or a row in two tiers or in none, would break one of these.
        assert all(seconds % 4 == 0 for seconds in now.values())
        assert all(now[host] >= seconds for host, seconds in before.items())
        before = now
    assert [writer.communicate() and writer.returncode for writer in writers] == [0, 0, 0]
    assert booked(tmp_path) == {"node0": 1600, "node1": 1600, "node2": 1600}
    assert len(stored(GPU, tmp_path)) < 4800


def test_a_killed_writer_loses_nothing_that_it_stored(tmp_path):
    with start_writer(tmp_path, "node1", 10**6) as writer:
        for _ in range(50):
            writer.stdout.readline()
        writer.kill()
        steps = 50 + len(writer.stdout.readlines())
    assert booked(tmp_path)["node1"] in (4 * steps, 4 * steps + 4)


def test_a_snapshot_keeps_its_view_during_a_roll_up(tmp_path):
    history = open_history(tmp_path)
    history.store([gpu(at(0), interval_seconds=5)])
    with HistoryReader(tmp_path, "lab").snapshot() as reader:
        history.tidy(at(0) + 3 * DAY)
        assert stored(GPU, tmp_path) == []
        assert reader.bucket_ns(at(0)) == 0
        assert reader.extent(Period(0, at(9))) == Period(at(0), at(0) + 1)


@pytest.mark.parametrize("use", [open_history, booked])
def test_a_file_that_is_no_history_is_named_and_left_alone(tmp_path, use):
    (tmp_path / FILE_NAME).write_bytes(b"not a database" * 100)
    with pytest.raises(Failure, match=rf"{FILE_NAME}.*damaged: move it aside"):
        use(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == b"not a database" * 100


def test_damage_deep_in_the_file_is_reported(tmp_path):
    history = open_history(tmp_path)
    history.store([gpu(at(second), interval_seconds=1) for second in range(5000)])
    history.close(0)
    with (tmp_path / FILE_NAME).open("r+b") as file:
        file.seek(-40_960, 2)
        file.write(b"\xff" * 40_960)
    with pytest.raises(Failure, match="damaged"):
        booked(tmp_path)
    with pytest.raises(Failure, match="damaged"):
        open_history(tmp_path).store([gpu(at(5000))])


@pytest.mark.parametrize("use", [open_history, booked])
def test_a_newer_format_is_refused_and_left_alone(tmp_path, use):
    with contextlib.closing(sqlite3.connect(tmp_path / FILE_NAME)) as database:
        database.execute("PRAGMA user_version = 2")
    content = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(Failure, match="format 2, from a newer gpumon"):
        use(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == content


def test_a_history_gains_the_columns_that_it_lacks(tmp_path):
    open_history(tmp_path).close(0)
    with contextlib.closing(sqlite3.connect(tmp_path / FILE_NAME)) as database:
        database.execute("ALTER TABLE gpu RENAME COLUMN fan_percent TO retired")
        database.execute("ALTER TABLE event RENAME COLUMN verdict TO retired")
    reader, always = HistoryReader(tmp_path, "lab"), Period(0, at(9))
    assert reader.reduce(GPU, {"fan": Reduce("max", "fan_percent")}, always, []) == []
    assert reader.newest(GPU, ["fan_percent"], always, []) == reader.events(always, 1) == []
    open_history(tmp_path).store([gpu(at(0), fan_percent=30)])
    assert stored(GPU, tmp_path)[0]["fan_percent"] == 30


def test_a_full_disk_refuses_a_batch_whole_and_takes_it_later(tmp_path):
    history = open_history(tmp_path)
    history.store([gpu(at(-1), interval_seconds=1)])
    batch = [gpu(at(second), interval_seconds=1) for second in range(10_000)]
    with pytest.raises(Failure, match="free space"), full_disk(500_000):
        history.store(batch)
    assert booked(tmp_path) == {"node1": 1}
    history.store(batch)
    assert booked(tmp_path) == {"node1": 10_001}
    assert history.status().stored == 10_001


def test_a_full_disk_postpones_a_roll_up(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("gpumon.model.errors.log.handlers", [caplog.handler])
    history = open_history(tmp_path)
    history.store([gpu(at(second), interval_seconds=1) for second in range(100)])
    with full_disk(0):
        history.tidy(at(0) + 3 * DAY)
    assert "Cannot roll up" in caplog.text
    assert len(stored(GPU, tmp_path)) == 100
    history.tidy(at(0) + 3 * DAY)
    assert (stored(GPU, tmp_path), booked(tmp_path)) == ([], {"node1": 100})


def test_reading_creates_nothing(tmp_path):
    assert booked(tmp_path / "missing") == {}
    assert not (tmp_path / "missing").exists()
