"""A loss is noticed, counted and survived; a failing output costs the others nothing."""

import contextlib
import os
import pty
import shutil
import signal
import socket
import subprocess
import sys
import termios
import urllib.request
from pathlib import Path

import psutil
import pytest

from gpumon.config.settings import load_settings
from gpumon.model.catalogue import HOST
from gpumon.model.errors import PartErrors
from gpumon.model.periods import DAY, HOUR
from gpumon.model.points import Point
from gpumon.outputs.http_server import MAX_CONNECTIONS
from gpumon.storage import batcher
from gpumon.storage.influx.spool import Spool
from gpumon.storage.sqlite.writer import HistoryWriter
from tests.history import stored
from tests.releases.surface import command_at
from tests.storage.test_batcher import NEVER, Shelf, finish, write
from tests.stores import at, gpu
from tests.support import free_port, wait_for
from tests.ticks import tick_at

QUICK = ("--state_dir=kept", "--polling_interval=0.1", "--flush_interval=0.1")


def test_a_removed_history_is_counted_as_lost_and_begun_again(gpumon, driver):
    daemon = gpumon.start(*QUICK)
    wait_for(lambda: len(stored("gpu", "kept")) > 4)
    shutil.rmtree("kept")
    daemon.wait_for_output("was removed")
    assert daemon.stop() == 0
    assert stored("agent", "kept")[-1]["dropped_points"] > 4
    assert "were dropped" in daemon.output()


def test_a_history_that_is_moved_aside_keeps_all_and_a_new_one_begins(tmp_path):
    history = HistoryWriter(tmp_path / "new", load_settings().labels, None)
    history.store([gpu(at(1))])
    (tmp_path / "old").mkdir()
    (tmp_path / "new/history.sqlite").rename("old/history.sqlite")
    history.store([gpu(at(2))])
    history.close(0)
    times = [[row["time_ns"] for row in stored("gpu", folder)] for folder in ("old", "new")]
    assert times == [[at(1)], [at(2)]] and history.status().dropped == 0


@pytest.mark.parametrize("is_restarted", [False, True])
def test_damage_to_the_spool_is_counted_and_the_rest_is_sent(tmp_path, monkeypatch, is_restarted):
    monkeypatch.setattr("gpumon.storage.influx.spool.CACHE_BYTES", 0)  # as for an older segment
    spool = Spool(tmp_path / "spool-v1/a", 10**9)
    for batch in range(3):
        spool.append([f"m v={batch} {n}\n" for n in range(100)])
    (path,) = tmp_path.rglob("*.gz")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)
    if is_restarted:
        spool.close()
        spool = Spool(tmp_path / "spool-v1/a", 10**9)
        spool.adopt()
    for _ in range(2):  # as during an outage
        segment, lines = spool.take()
        spool.put_back(segment)
    assert (len(lines), spool.dropped) == (200, 100) and lines[-1] == b"m v=2 99\n"


def test_a_removed_spool_is_counted(tmp_path, caplog):
    spool = Spool(tmp_path / "spool-v1/a", 10**9)
    spool.append(["m v=1 1\n"] * 30_000 * 5)
    shutil.rmtree(tmp_path / "spool-v1")
    spool.append(["m v=2 2\n"])
    assert (spool.dropped, spool.take()[1], len(spool)) == (150_000, [b"m v=2 2\n"], 1)
    assert "removed or damaged" in caplog.text


def test_runs_that_end_in_one_millisecond_get_one_each():
    script = (
        "import time; from gpumon.model.events import *; time.time_ns = lambda: 1234 * 10**15\n"
        "print(event(EventKind.RUN_END, '').time_ns // 10**6, flush=True); input()"
    )
    runs = [subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1) for _ in range(5)]
    times = {run.stdout.readline() for run in runs}
    for run in runs:
        run.communicate(b"\n")
    assert len(times) == 5


def test_a_clock_set_back_across_a_restart_overwrites_nothing(gpumon, driver):
    for use in (11, 22):
        driver.gpus[0].utilization = use
        gpumon.command = command_at(at(0))
        assert gpumon(*QUICK, "--duration=2.5").returncode == 0
        if use == 11:
            first = stored("gpu", "kept")
    both = stored("gpu", "kept")
    assert all(row in both for row in first) and len(both) > len(first) + 10


def test_a_clock_that_is_ahead_rolls_nothing_up_but_two_days_of_recording_do(tmp_path):
    def record(*times):
        history = HistoryWriter(tmp_path, load_settings().labels, None)
        history.store([gpu(time_ns) for time_ns in times])
        history.close(0)
        return {row["time_ns"] for row in stored("gpu", tmp_path)}

    record(at(0), at(3600))
    assert {at(0), at(3600)} < record(at(0) + 60 * DAY)
    assert at(0) not in record(*range(at(7200), at(7200) + 50 * HOUR, HOUR))


def test_the_ledger_reaches_the_disk_with_its_full_sample():
    shelf = Shelf()
    sink = batcher.Batcher(shelf, NEVER)
    write(sink, 1)
    wait_for(lambda: shelf.batches)
    sink.write(tick_at(5), [Point(HOST, (), {}, 2)])
    wait_for(lambda: len(shelf.batches) == 2)
    finish(sink)


def test_a_failing_store_is_tried_with_a_few_points_and_loses_none():
    shelf, offered = Shelf(), []
    shelf.error, store = OSError, shelf.store
    shelf.store = lambda points: (offered.append(len(points)), store(points))
    sink = batcher.Batcher(shelf, 0)
    write(sink, *range(20_000))
    wait_for(lambda: len(offered) > 2)
    assert set(offered[1:]) == {batcher.TRIAL_POINTS}
    shelf.error = None
    finish(sink)
    assert [at for batch in shelf.batches for at in batch] == list(range(20_000))


def test_a_failing_output_shows_in_the_agents_points_and_in_doctor(gpumon, driver):
    daemon = gpumon.start(*QUICK, "--csv=/dev/full")
    wait_for(lambda: any(row["failing_outputs"] for row in stored("agent", "kept")))
    assert "It said: Cannot write /dev/full" in gpumon("doctor", "--state_dir=kept").stdout
    assert daemon.stop() == 0


def test_each_different_error_of_a_part_is_logged_once(caplog):
    errors = PartErrors()
    for error in (KeyError("a"), KeyError("a"), ValueError("at 1"), ValueError("at 2")):
        errors.note(errors, error)
    warnings = [record for record in caplog.records if record.levelname == "WARNING"]
    assert (len(warnings), errors.count) == (2, 4) and "ValueError" in errors.last


def test_idle_connections_cost_a_scrape_nothing(gpumon, driver):
    daemon = gpumon.start("--prometheus", port := free_port())
    daemon.wait_for_output("Recording")
    process = psutil.Process(daemon.pid)
    with contextlib.ExitStack() as idle:
        for _ in range(900):
            idle.enter_context(socket.create_connection(("127.0.0.1", port))).send(b"GET /met")
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=20) as page:
            assert b"_power_watts{" in page.read()
        assert process.num_threads() < 20 and process.num_fds() < MAX_CONNECTIONS + 50
        assert daemon.stop() == 0


@pytest.mark.parametrize("end", ["SIGTERM", "duration"])
@pytest.mark.parametrize("stream", ["terminal", "pipe"])
def test_it_ends_though_no_one_reads_its_output(gpumon, driver, stream, end):
    ours, theirs = pty.openpty() if stream == "terminal" else os.pipe()
    if stream == "terminal":
        termios.tcflow(theirs, termios.TCOOFF)
    else:
        os.set_blocking(theirs, False)
        with contextlib.suppress(BlockingIOError):
            while os.write(theirs, b"x" * 4096):
                pass
        os.set_blocking(theirs, True)
    words = [*gpumon.command, *QUICK, *(["--duration=1"] if end == "duration" else [])]
    environment = os.environ | {"TERM": "xterm"}
    daemon = subprocess.Popen(words, stdout=theirs, stderr=theirs, env=environment)
    try:
        wait_for(lambda: len(stored("gpu", "kept")) > 4)
        if end == "SIGTERM":
            daemon.terminate()
        assert daemon.wait(30) == 0
    finally:
        daemon.kill()
        os.close(ours), os.close(theirs)
    assert any("interval_seconds" in row for row in stored("gpu", "kept"))


NOTES_SIGNALS = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
with open("heard", "w", buffering=1) as file:
    while (number := signal.sigwait(signal.valid_signals())) != signal.SIGTERM:
        print(int(number), file=file)
"""


@pytest.mark.parametrize("to", ["gpumon", "group"])
def test_any_signal_reaches_the_job_once_and_does_not_end_the_watch(gpumon, driver, to):
    names = "ALRM XCPU URG WINCH PWR ABRT PIPE PROF IO SYS SEGV RTMIN RTMAX TSTP CONT"
    numbers = [int(signal.Signals[f"SIG{name}"]) for name in names.split()]
    running, heard = gpumon.start("run", sys.executable, "-c", NOTES_SIGNALS), Path("heard")
    wait_for(heard.exists)
    for count, number in enumerate(numbers, 1):
        (os.kill if to == "gpumon" else os.killpg)(running.pid, number)
        wait_for(lambda count=count: len(heard.read_text().split()) >= count)
        wait_for(
            lambda: "ShdPnd:\t0000000000000000" in Path(f"/proc/{running.pid}/status").read_text()
        )
    assert running.stop() == 0 and "Verdict" in running.output()
    assert list(map(int, heard.read_text().split())) == numbers


def test_a_job_that_is_suspended_takes_gpumon_with_it_and_goes_on(gpumon, driver):
    job = [*gpumon.command, "run", "sh", "-c", "touch started; read line"]
    with subprocess.Popen(job, stdin=-1, preexec_fn=os.setpgrp) as running:
        wait_for(Path("started").exists)
        os.killpg(running.pid, signal.SIGTSTP)
        wait_for(lambda: psutil.Process(running.pid).status() == psutil.STATUS_STOPPED)
        os.killpg(running.pid, signal.SIGCONT)
        running.communicate(b"\n")
    assert running.returncode == 0
