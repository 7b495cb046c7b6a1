"""The whole daemon while the server, a GPU, the driver or the daemon itself fails."""

import csv
import fcntl
import os
import random
import signal
import socket
import subprocess
import time
from datetime import datetime
from functools import partial
from pathlib import Path

import pytest

from tests.history import events, stored
from tests.support import wait_for

FAST = ("--polling_interval=0.1", "--flush_interval=0.2")


def test_sigterm_works_while_the_driver_and_the_server_hang(gpumon, driver, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(30)
        daemon = gpumon.start(f"127.0.0.1:{silent.getsockname()[1]}", *FAST)
        with silent.accept()[0]:
            driver.hang()
            daemon.wait_for_output("stalled")
            assert daemon.stop() == 0
    assert "wait in the spool" in daemon.output()
    assert list(tmp_path.rglob("*.lp.gz"))


def test_sigterm_works_while_the_driver_hangs_at_the_start(gpumon, driver):
    driver.hang("nvmlInit")
    daemon = gpumon.start()
    wait_for(lambda: driver.calls("nvmlInit"))
    assert daemon.stop() == 0


def test_sigusr1_lets_go_of_the_driver_and_sigusr2_takes_it_up(gpumon, driver):
    daemon = gpumon.start(*FAST)
    daemon.wait_for_output("Recording")
    daemon.signal(signal.SIGUSR1)
    wait_for(lambda: events("driver_released"))
    assert driver.open_sessions == 0
    driver.install("geforce")
    daemon.signal(signal.SIGUSR2)
    wait_for(lambda: "GeForce" in stored("gpu")[-1]["model"])
    assert daemon.stop() == 0
    assert events("gpu_lost") == []


def test_a_driver_that_only_a_new_process_can_reach_ends_this_one(gpumon, driver):
    daemon = gpumon.start(*FAST)
    daemon.wait_for_output("Recording")
    driver.fail_running_processes(999)
    assert daemon.wait(timeout=90) == 1
    assert "Start gpumon, or its container, again" in daemon.output()
    assert stored("gpu")[-1]["up"] == 0
    assert gpumon("--duration=0.1").returncode == 0
    assert stored("gpu")[-1]["up"] == 1


def test_a_log_that_nobody_reads_costs_no_sample(gpumon, driver):
    reader, writer = os.pipe()
    os.write(writer, b"\n" * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
    with subprocess.Popen([*gpumon.command, *FAST], stderr=writer) as daemon, open(reader) as log:
        os.close(writer)
        try:
            wait_for(lambda: stored("gpu"))
            driver.gpus[1].fail(15)
            wait_for(lambda: [row["up"] for row in stored("gpu")].count(0) > 3)
        finally:
            daemon.terminate()
        assert "GPU 1 is lost" in log.read()
    assert daemon.returncode == 0


def test_a_gpu_chosen_by_uuid_that_is_down_at_the_start_is_waited_for(gpumon, driver):
    driver.gpus[1].fail(15)
    daemon = gpumon.start(*FAST, "--gpus", driver.gpus[1].uuid)
    daemon.wait_for_output("Recording")
    driver.heal()
    assert {row["uuid"] for row in wait_for(lambda: stored("gpu"))} == {driver.gpus[1].uuid}


def test_an_xid_is_stored_between_slow_ticks(gpumon, driver):
    gpumon.start("--polling_interval=52w", "--flush_interval=52w").wait_for_output("Recording")
    driver.gpus[1].xid(79)
    (xid,) = wait_for(lambda: events("xid"))
    assert (xid["code"], xid["hardware"], xid["uuid"]) == (79, 1, driver.gpus[1].uuid)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_run_of_faults_accounts_for_every_sample(gpumon, driver, own_influx, tmp_path, seed):
    """Each daemon's CSV log says what it sampled. Only a killed one's last flush may be missing."""
    chance, logs = random.Random(seed), []
    driver.install(*["h100"] * 3)

    def start():
        logs.append(Path(f"{len(logs)}.csv"))
        running = gpumon.start(own_influx.url, "admin", "pw", "db", *FAST, "--csv", logs[-1])
        running.wait_for_output("Recording")
        return running

    def sampled(log):
        with log.open() as file:
            rows = [row for row in csv.DictReader(file) if row["format_version"]]
        milliseconds = lambda text: round(datetime.fromisoformat(text).timestamp() * 1000)  # noqa: E731
        return {(milliseconds(row["time"]), row["gpu"]): int(row["up"]) for row in rows}

    def more_ticks(count):
        goal = len(sampled(logs[-1])) + 3 * count
        wait_for(lambda: len(sampled(logs[-1])) >= goal)

    own_influx.kill()  # down from the start
    daemon = start()
    faults = ["server", "server", "server", "kill", "kill", "lose", "hang", "heal"]
    for fault in [*chance.sample(faults, len(faults)), "heal"]:
        more_ticks(chance.randint(8, 14))
        if fault == "kill":
            daemon.kill()
            daemon = start()
        elif fault == "server":
            own_influx.kill() if own_influx._running else own_influx.start()
        else:
            gpu = driver.gpus[chance.randint(1, 2)]
            {"lose": partial(gpu.fail, 15), "hang": gpu.hang, "heal": driver.heal}[fault]()
    own_influx.start()
    more_ticks(3)
    stopped = time.time_ns()
    assert daemon.stop() == 0
    while list(tmp_path.rglob("*.lp.gz")):
        assert gpumon(own_influx.url, "admin", "pw", "db", "--duration=0.1").returncode == 0
        assert time.time_ns() - stopped < 60e9

    rows = own_influx.query("SELECT up, gpu, power_watts FROM gpu_measurements", "db")
    arrived = {(round(row["time"] / 1e6), row["gpu"]): row["up"] for row in rows}
    assert len(arrived) == len(rows)
    assert all((row["power_watts"] is not None) == row["up"] for row in rows)
    assert all(row["up"] for row in rows if row["gpu"] == "0")
    assert not all(arrived.values())
    for log in logs:
        samples = sampled(log)
        missing = sorted(key for key, up in samples.items() if arrived.get(key) != up)
        allowed = sorted(samples)[-3 * 5 :] if log is not logs[-1] else []  # 2 ticks, and slack
        assert set(missing) <= set(allowed)
