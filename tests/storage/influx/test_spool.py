import contextlib
import errno
import os
import stat
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumon.model.catalogue import JOB, PROCESS_SUMS
from gpumon.model.points import Labels, Point
from gpumon.storage.influx import spool as spool_module
from gpumon.storage.influx.lines import Encoder
from gpumon.storage.influx.spool import Spool, backlog_bytes
from tests.stores import at, gpu, happening
from tests.support import full_disk


def lines(start, stop):
    return [f"m v={number}i,noise={hash((number, 1))}i {number}\n" for number in range(start, stop)]


def drain(spool):
    found = []
    while taken := spool.take():
        found = [line.decode() for line in taken[1]] + found
        spool.remove(taken[0])
    return found


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(spool_module, "SEGMENT_BYTES", 4000)
    return tmp_path / "state/spool-v1/destination"


@given(
    st.lists(st.tuples(st.sampled_from(["add", "send", "fail", "restart"]), st.integers(1, 700)))
)
def test_each_line_is_sent_once_or_counted_as_dropped(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("spool") / "a/b"
    spool, sent, added, dropped = Spool(folder, 30_000), [], 0, 0
    for action, count in steps:
        taken = spool.take() if action in ("send", "fail") else None
        spool.append(lines(added, added + count))  # also while a segment is being sent
        added += count
        if taken and action == "send":
            sent += [line.decode() for line in taken[1]]
            spool.remove(taken[0])
        elif taken:
            spool.put_back(taken[0])
        if action == "restart":
            spool.close()
            spool, dropped = Spool(folder, 30_000), dropped + spool.dropped
            spool.adopt()
        assert spool.size == backlog_bytes(folder)
    sent += drain(spool)
    spool.close()
    assert len(set(sent)) == len(sent) == added - dropped - spool.dropped
    assert set(sent) <= set(lines(0, added))


def test_at_the_cap_the_oldest_goes_with_one_warning(folder, caplog):
    spool = Spool(folder, 10_000)
    for start in range(0, 3000, 20):
        spool.append(lines(start, start + 20))
        assert backlog_bytes(folder) <= 10_000
    assert 0 < spool.dropped < 3000
    assert drain(spool) == lines(spool.dropped, 3000)
    assert caplog.text.count("--spool_limit") == 1


def minute(encoder, number):
    """Returns a minute's telemetry, and its points that must go last."""
    readings = [
        gpu(at(60 * number + n), power_watts=1 + hash((number, n)) % 700) for n in range(60)
    ]
    last = [happening(at(60 * number), "xid", 0), Point(JOB, (), {"job_id": "7"}, at(60 * number))]
    last.append(Point(PROCESS_SUMS, (), {"held_seconds": 60.0}, at(60 * number)))
    return [*map(encoder.line, readings)], [*map(encoder.line, last)]


@pytest.mark.parametrize("series", ["gpus", "my job,s", "per_job"])
@pytest.mark.parametrize("has_disk", [True, False])
def test_at_the_limit_telemetry_goes_before_sums_jobs_and_events(
    folder, monkeypatch, series, has_disk
):
    monkeypatch.setattr(spool_module, "MEMORY_LIMIT", 20_000)
    spool, kept = Spool(folder, 20_000), []
    with contextlib.nullcontext() if has_disk else full_disk(0):
        for number in range(80):
            readings, last = minute(Encoder(Labels(series, (("host", "a"),))), number)
            spool.append(readings + last)
            kept += last
            if number == 40 and has_disk:
                spool.close()
                dropped, spool = spool.dropped, Spool(folder, 20_000)
                spool.dropped = dropped
            assert spool.size <= 20_000
    sent = drain(spool)
    assert set(sent) >= {*kept, *readings}
    assert len(sent) == len(set(sent)) == 80 * 63 - spool.dropped < 40 * 63


@pytest.mark.parametrize(("code", "is_lost"), [(errno.EIO, True), (errno.EMFILE, False)])
def test_a_segment_that_cannot_be_read_at_the_limit_is_counted_or_kept(folder, code, is_lost):
    def fail(_):
        raise OSError(code, "")

    spool = Spool(folder, 5000)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pathlib.Path.read_bytes", fail)
        for start in range(0, 1000, 20):
            spool.append(lines(start, start + 20))
    assert (spool.dropped > 0) == is_lost
    assert len(drain(spool)) == 1000 - spool.dropped


def test_when_only_sums_jobs_and_events_are_left_their_oldest_go(folder):
    spool, encoder = Spool(folder, 5000), Encoder(Labels("gpus", (("host", "a"),)))
    minutes = [minute(encoder, number)[1] for number in range(600)]
    for last in minutes:
        spool.append(last)
        assert spool.size <= 5000
    assert spool.dropped > 0
    assert set(drain(spool)) == {line for last in minutes[spool.dropped // 3 :] for line in last}


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-5], lambda b: b[:-30] + b"\0" * 30, lambda b: b""]
)
def test_a_torn_file_costs_only_its_own_end(folder, damage):
    spool = Spool(folder, 10**6)
    for start in range(0, 400, 10):
        spool.append(lines(start, start + 10))
    spool.close()
    first = min(folder.glob("0/*.gz"))
    own = subprocess.run(["zcat", first], capture_output=True, text=True).stdout.splitlines(True)
    first.write_bytes(damage(first.read_bytes()))
    lost = own[-10:] if first.stat().st_size else own
    successor = Spool(folder, 10**6)
    successor.adopt()
    assert drain(successor) == [line for line in lines(0, 400) if line not in lost]
    assert backlog_bytes(folder) == 0


@pytest.mark.parametrize("is_audited", [False, True])
def test_the_newest_segment_is_sent_or_counted_if_its_file_is_removed(folder, is_audited):
    spool = Spool(folder, 10**6)
    spool.append(lines(0, 10))
    min(folder.glob("0/*.gz")).unlink()
    spool.append(lines(10, 20))
    if is_audited:
        spool.audit()
    assert spool.dropped == (10 if is_audited else 0)
    assert drain(spool) == lines(spool.dropped, 20)


def test_only_a_dead_instances_backlog_is_taken_over(folder):
    script = (
        "import sys, pathlib; from gpumon.storage.influx.spool import Spool\n"
        "spool = Spool(pathlib.Path(sys.argv[1]), 10**6); spool.append(['m v=1 1\\n'])\n"
        "print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script, folder], stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        spool = Spool(folder, 10**6)
        spool.adopt()
        assert drain(spool) == []
        other.kill()
    spool.adopt()
    assert drain(spool) == ["m v=1 1\n"]


def test_it_is_private_to_the_user(folder, tmp_path):
    spool = Spool(folder, 10**6)
    spool.append(lines(0, 1))
    spool.quarantine([b"bad\n"])
    paths = [tmp_path / "state", *(tmp_path / "state").rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o700, 0o600}


def test_a_full_disk_warns_once_and_loses_nothing(folder, caplog):
    spool = Spool(folder, 10**6)
    spool.append(lines(0, 10))
    with full_disk(50):
        for start in range(10, 300, 10):
            spool.append(lines(start, start + 10))
    assert caplog.text.count("Cannot write the spool") == 1
    spool.close()  # there is room again
    successor = Spool(folder, 10**6)
    successor.adopt()
    assert drain(successor) == lines(0, 300)


def test_without_a_disk_memory_is_bounded(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(spool_module, "MEMORY_LIMIT", 5000)
    (tmp_path / "state").write_text("a file is in the way")
    spool = Spool(folder, 10**6)
    for start in range(0, 2000, 20):
        spool.append(lines(start, start + 20))
        assert spool.size <= 5000
    assert drain(spool) == lines(spool.dropped, 2000)
    assert os.path.isfile(tmp_path / "state")
