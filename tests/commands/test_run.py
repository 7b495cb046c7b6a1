import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpumon.model.catalogue import CATALOGUE
from gpumon.model.metric import LEDGER
from tests.history import events, stored
from tests.standin import Process
from tests.support import TIMEOUT, free_port, wait_for
from tests.terminals import in_terminal

GIB = 2**30
# Tells its PID, then waits for the file `go`.
JOB = "echo $$ > pid.tmp; mv pid.tmp pid; until [ -e go ]; do sleep 0.05; done"
# Notes each signal and its sender. SIGUSR2 ends it.
LISTENER = """
import os, signal
numbers = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
with open("signals", "w", buffering=1) as file:
    while (info := signal.sigwaitinfo(numbers)).si_signo != signal.SIGUSR2:
        print(info.si_signo, "passed on" if info.si_pid == os.getppid() else "direct", file=file)
"""


def read_summary():
    return json.loads(Path("run.json").read_text())


def start_job(gpumon, *options, script=JOB, env=None):
    options = ("--json", "run.json", "--polling_interval", 0.1, *options)
    running = gpumon.start("run", *options, "--", "sh", "-c", script, "s3cret", env=env)
    running.wait_until(Path("pid").exists, "job")
    return running, int(Path("pid").read_text())


def wait_for_samples(running, driver):
    """Whole ones: the first call of a sample says nothing of the later GPUs."""
    before = driver.calls("nvmlDeviceGetCount")
    running.wait_until(lambda: driver.calls("nvmlDeviceGetCount") > before + 8, "samples")


def finish(running, driver):
    wait_for_samples(running, driver)
    Path("go").touch()
    assert running.wait() == 0
    return read_summary()


def signals_heard(count):
    def lines():
        return Path("signals").read_text().splitlines()

    wait_for(lambda: Path("signals").exists() and len(lines()) >= count)
    return lines()


@pytest.fixture(autouse=True)
def always_the_standin(driver):
    """No test here may reach a real GPU."""


def test_the_command_keeps_its_streams_arguments_and_status(gpumon):
    script = 'cat; echo "$@"; echo oops >&2; exit 7'
    result = gpumon("run", "sh", "-c", script, "sh", "--json", "--", "-h", input="in\n")
    assert (result.returncode, result.stdout) == (7, "in\n--json -- -h\n")
    assert result.stderr.startswith("oops\n\ngpumon: sh failed with status 7 after")
    assert "Verdict: no GPU use seen" in result.stderr


def test_it_inherits_what_it_would_without_gpumon(gpumon):
    def inherited(*prefix):
        script = f"{shlex.join([*prefix, 'sh', '-c', probe])} 7</dev/null"
        plain = {k: v for k, v in os.environ.items() if not k.startswith(("LC_", "LANG"))}
        lines = subprocess.check_output(["nohup", "sh", "-c", script], env=plain, text=True)
        return sorted(line[-7:] if line.startswith("Sig") else line for line in lines.split("\n"))

    probe = "env; ls /proc/self/fd; exec grep -E 'Sig(Ign|Blk)' /proc/self/status"
    assert inherited(*gpumon.command, "run", "--") == inherited()


@pytest.mark.parametrize(
    ("content", "mode", "status", "said"),
    [
        (None, 0, 127, "not found"),
        (b"exit 0", 0o644, 126, "Permission denied"),
        (b"\x7fELF\0\0", 0o755, 126, "Exec format error"),
        (b"exit 5", 0o755, 5, "failed with status 5"),
        (b"#!/bin/sh\nkill -KILL $$", 0o755, 137, "was ended by SIGKILL"),
    ],
)
def test_the_status_is_a_shells(gpumon, content, mode, status, said):
    if content:
        Path("job").write_bytes(content)
        Path("job").chmod(mode)
    result = gpumon("run", "--", "./job")
    assert result.returncode == status
    assert said in result.stderr


def test_a_signal_reaches_it_once_whether_sent_to_gpumon_or_to_the_group(gpumon):
    running = gpumon.start("run", "--", sys.executable, "-c", LISTENER)
    signals_heard(0)
    running.signal(signal.SIGTERM)
    signals_heard(1)
    os.killpg(running.pid, signal.SIGINT)
    signals_heard(2)
    running.signal(signal.SIGUSR1)
    signals_heard(3)
    running.signal(signal.SIGINT)
    signals_heard(4)
    running.signal(signal.SIGUSR2)
    assert running.wait() == 0
    assert signals_heard(4) == ["15 passed on", "2 direct", "10 passed on", "2 passed on"]


@pytest.mark.parametrize(("prelude", "way"), [("pass", "direct"), ("os.setpgrp()", "passed on")])
def test_ctrl_c_reaches_it_exactly_once(gpumon, prelude, way):
    code = f"import os; assert os.isatty(0) and os.isatty(1); {prelude}{LISTENER}"
    with in_terminal(*gpumon.command, "run", sys.executable, "-c", code) as (process, keyboard):
        signals_heard(0)
        os.write(keyboard, b"\x03")
        signals_heard(1)
        process.send_signal(signal.SIGUSR2)
        assert process.wait(TIMEOUT) == 0
    assert signals_heard(1) == [f"2 {way}"]


def test_ctrl_c_ends_a_shells_loop_after_the_summary(gpumon):
    run = shlex.join([*gpumon.command, "run", "--json", "run.json", "sh", "-c", JOB])
    with in_terminal("bash", "-c", f"for n in 1 2; do {run}; touch next; done") as (shell, keys):
        wait_for(Path("pid").exists)
        os.write(keys, b"\x03")
        shell.wait(TIMEOUT)
    assert read_summary()["exit_status"] == events("run_end")[0]["code"] == 130
    assert not Path("next").exists()


@pytest.mark.parametrize("fault", ["driver", "hang", "history", "server", "env_file", "variable"])
def test_it_runs_whatever_fails(gpumon, driver, fault):
    Path("file").touch()
    options, env, said = {
        "driver": ([], {}, "not monitored"),
        "hang": ([], {}, "not monitored"),
        "history": (["--state_dir", "file/state"], {}, "is not stored"),
        "server": (["--host", f"127.0.0.1:{free_port()}"], {}, "wait in the spool"),
        "env_file": (["--env_file", "missing"], {}, "runs all the same"),
        "variable": ([], {"GPUMON_PORT": "many"}, "GPUMON_PORT"),
    }[fault]
    if fault == "driver":
        driver.fail(9)
    if fault == "hang":
        driver.hang()
    result = gpumon("run", *options, "--", "sh", "-c", "echo ran; exit 3", env=env)
    assert (result.returncode, result.stdout) == (3, "ran\n")
    assert said in result.stderr
    assert "Verdict" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("redirect", ["2>/dev/full", "2>&-"])
def test_a_summary_that_cannot_be_written_leaves_the_status_alone(gpumon, redirect):
    run = shlex.join([*gpumon.command, "run", "--json", "/dev/full", "sh", "-c", "exit 3"])
    result = subprocess.run(f"{run} {redirect}", shell=True, capture_output=True, timeout=TIMEOUT)
    assert (result.returncode, result.stdout) == (3, b"")
    assert events("run_end")[0]["code"] == 3


@pytest.mark.parametrize("options", ["--price dear", "--json --", "--html .", "--tag host=x"])
def test_a_wrong_argument_is_refused_before_the_command_starts(gpumon, options):
    result = gpumon("run", *options.split(), "touch", "ran")
    assert result.returncode == 2
    assert result.stderr.startswith(f"gpumon: {options.split()[0]}")
    assert not Path("ran").exists()


def test_an_orphaned_rank_is_the_job_and_the_run_is_stored(gpumon, driver):
    script = f"(setsid sh -c '{JOB}' &); until [ -e go ]; do sleep 0.05; done"
    options = ("--html", "out/run.html", "--gpu_hour_price", 3600, "--tag", "sweep=a")
    driver.gpus[1].delay(0.2, "nvmlDeviceGetSerial")  # it is opened well after GPU 0
    try:
        running, rank = start_job(gpumon, *options, script=script)
        driver.gpus[0].set_processes([Process(os.getpid())])
        driver.gpus[1].set(utilization=91, throttle_reasons=0x20)
        driver.gpus[1].set_processes([Process(rank, 5 * GIB)])
        wait_for_samples(running, driver)  # a GPU sends no Xid to those who have yet to open it
        driver.gpus[0].xid(79)
        driver.gpus[1].xid(31)
        summary = finish(running, driver)
    finally:
        Path("go").touch()
    [gpu] = summary["gpus"]
    assert (gpu["gpu"], gpu["attributed"], gpu["peak_memory_bytes"]) == (1, True, 5 * GIB)
    assert gpu["utilization_percent"] == pytest.approx(91)
    assert gpu["cost"] == pytest.approx(gpu["held_seconds"])
    assert [finding["kind"] for finding in summary["findings"]] == ["xid", "thermal"]
    assert "Xid 31" in summary["findings"][0]["evidence"]
    assert "Thermal throttling (GPU 1)" in running.output()
    assert "Thermal throttling (GPU 1)" in Path("out/run.html").read_text()
    [start], [end] = events("run_start"), events("run_end")
    assert start["run_id"] == end["run_id"] == summary["run_id"]
    assert (end["verdict"], end["findings"], end["sweep"]) == (summary["verdict"], 2, "a")
    assert end["verdict_codes"] == "xid,thermal"
    assert end["run_energy_joules"] == gpu["energy_joules"] > 0
    for measurement in ("gpu", "process"):
        names = {name for row in stored(measurement) for name in row}
        ledger = {row.name for row in CATALOGUE[measurement].values() if row.written == LEDGER}
        assert "memory_used_bytes" in names
        assert not names & ledger
    assert "s3cret" not in f"{summary}{stored('event')}{stored('process')}{running.output()}"


@pytest.mark.parametrize(("order", "expected"), [("FASTEST_FIRST", 1), ("PCI_BUS_ID", 0)])
def test_with_no_process_list_an_index_among_models_is_not_trusted(gpumon, driver, order, expected):
    """CUDA's first GPU is the H100, which is the driver's second."""
    driver.install("geforce", "h100")
    driver.fail(3, "nvmlDeviceGetComputeRunningProcesses")
    running, _ = start_job(gpumon, env={"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": order})
    for used in (2**30, 2**33):
        driver.gpus[1].set(memory_used=used)
        wait_for_samples(running, driver)
    assert [gpu["gpu"] for gpu in finish(running, driver)["gpus"]] == [expected]


def test_with_no_process_list_the_visible_gpus_stand_in(gpumon, driver):
    driver.fail(3, "nvmlDeviceGetComputeRunningProcesses")
    running, _ = start_job(gpumon, env={"CUDA_VISIBLE_DEVICES": "1"})
    summary = finish(running, driver)
    assert [(gpu["gpu"], gpu["attributed"]) for gpu in summary["gpus"]] == [(1, False)]
    assert "does not say which processes" in summary["notes"][0]


def test_a_lost_gpu_is_reported(gpumon, driver):
    running, pid = start_job(gpumon)
    driver.gpus[0].set_processes([Process(pid)])
    wait_for_samples(running, driver)
    driver.gpus[0].fail(15)
    [finding] = finish(running, driver)["findings"]
    assert (finding["kind"], finding["gpus"]) == ("gpu_lost", [0])
    assert finding["time"] > read_summary()["started"]


def test_an_xid_that_the_daemon_stores_too_counts_once_in_the_report(gpumon, driver):
    daemon = gpumon.start("record", "--polling_interval", 60, "--tag", "by=daemon")
    daemon.wait_until(lambda: stored("agent"), "the daemon's first sample")
    running, _ = start_job(gpumon)
    running.wait_until(lambda: events("run_start"), "the start")
    wait_for(lambda: len({row["time_ns"] for row in stored("gpu")}) > 5)
    driver.gpus[0].xid(31)
    wait_for(lambda: len(events("xid")) == 2)
    finish(running, driver)
    [fault] = json.loads(gpumon("report", "--json").stdout)["faults"]
    assert (fault["code"], fault["count"]) == (31, 1)


def test_influxdb_gets_the_run_and_no_owner_if_so_asked(gpumon, driver, influx, database):
    options = ("--host", influx.url, "--database", database, "--no_owners", "--quiet")
    login = {"GPUMON_USERNAME": influx.username, "GPUMON_PASSWORD": influx.password}
    running, pid = start_job(gpumon, *options, env=login)
    driver.gpus[0].set_processes([Process(pid)])
    finish(running, driver)
    start, end = influx.query("SELECT * FROM gpu_measurements_event", database)
    assert start["message"] == "A run started."
    assert end["message"].startswith("A run ended with status 0 after")
    assert end["message"].endswith("on GPU 0: too short to judge.")
    holders = influx.query("SELECT * FROM gpu_measurements_process", database)
    assert {(row["user"], row["command"], row.get("pids")) for row in holders} == {
        ("hidden", "hidden", None)
    }
    assert running.output() == ""
