import csv
import io
import json
import os
import time

import pytest

from tests.history import stored
from tests.servers import InfluxServer
from tests.standin import Process
from tests.stores import Store, at, gpu, happening, held_hour
from tests.support import free_port, wait_for

DAY = ("--since=2026-01-01T00:00Z", "--until=2026-01-02T00:00Z")
HOSTILE = ("=cmd()", "<script>alert(1)</script>", "'; DROP", "\x1b[2Jgone", "[/bold] :smile:")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "history")


@pytest.mark.parametrize(
    ("by", "names"),
    [
        ("user", "user"),
        ("job", "job,user,command"),
        ("gpu", "host,gpu,uuid,model"),
        ("cost", "tag_cost"),
    ],
)
def test_the_csv_columns_keep_their_released_order(gpumon, store, by, names):
    store.write(held_hour(at(1)), tags={"cost": "lab"})
    header = gpumon("report", *store.arguments, *DAY, "--csv", "--by", by).stdout.split()[0]
    assert header == (
        f"kind,{names},gpu_hours,idle_gpu_hours,utilization_percent,peak_memory_bytes,energy_kwh,"
        "cost,series,since,until,format_version,co2_kg,unheld_gpu_hours,unheld_energy_kwh,points_missing"
        ",currency,invoice_cents"
    )


def test_a_daemons_recording_is_reported(gpumon, driver):
    driver.gpus[1].set(memory_used=0, utilization=0)
    driver.gpus[0].set_processes([Process(os.getpid(), 2**30)])
    daemon = gpumon.start("--polling_interval=0.1")
    wait_for(lambda: stored("gpu"))
    assert daemon.stop() == 0
    report = json.loads(gpumon("report", "--json").stdout)
    booked = sum(row.get("interval_seconds", 0) for row in stored("gpu"))
    held, unheld = report["rows"]
    assert (held["user"], held["peak_memory_bytes"]) == (stored("process")[0]["user"], 2**30)
    assert held["gpu_hours"] == pytest.approx(booked / 2 / 3600) == unheld["gpu_hours"]
    assert (report["version"], report["hosts"][0]["double_counted"]) == (1, False)


def test_the_table(gpumon, store):
    end = happening(at(60), "run_end", message="train ended well.", run_id="a")
    store.write([*held_hour(at(1)), happening(at(9), "xid", 0, "Xid 79: gone.", 79), end])
    done = gpumon("report", *store.arguments, *DAY, "--price=10", env={"TZ": "UTC"})
    lines = [line.split() for line in done.stdout.splitlines()]
    assert ["vision", "1.00", "0.25", "80%", "1.0", "0.100", "1.00"] in lines
    for text in ("covers 4.2% of", "node1 GPU 0, 2026-01-01 00:00:09", "Xid 79", "ended well"):
        assert text in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_names_are_harmless_in_every_form(gpumon, store, tmp_path):
    for index, name in enumerate(HOSTILE):
        text = name.replace("\x1b", "")
        events = [happening(at(index), kind, index, text) for kind in ("xid", "run_end")]
        store.write(held_hour(at(1), index, name, {"command": name}) + events, name)
    report = ("report", *store.arguments, *DAY, "--by=job")
    rows = list(csv.DictReader(io.StringIO(gpumon(*report, "--csv").stdout)))
    assert {"'=cmd()", HOSTILE[1], "?[2Jgone"} < {row["user"] for row in rows}
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert sum(float(row["gpu_hours"]) for row in rows) == len(HOSTILE)
    table = gpumon(*report, env={"COLUMNS": 200}).stdout
    assert "\x1b" not in table
    assert "[/bold] :smile: [/bold] :smile:" in table
    assert gpumon(*report, "--html", "out.html").stdout == ""
    page = (tmp_path / "out.html").read_text()
    assert "&lt;script&gt;alert" in page
    assert not any(text in page for text in ("<script", "\x1b", "http:", "https:", "src="))
    assert page.count("<figure>") == 2  # no power or temperature was stored
    assert 'class="mark bad"' in page


def test_double_counting_is_said_in_every_form(gpumon, store):
    for daemon in "ab":
        points = [gpu(at(second), interval_seconds=5) for second in range(0, 600, 5)]
        store.write(points, tags={"daemon": daemon})
    assert "On node1, more time" in gpumon("report", *store.arguments, *DAY).stdout
    assert "On node1, more time" in gpumon("report", *store.arguments, *DAY, "--csv").stderr
    assert "On node1, more time" in gpumon("report", *store.arguments, *DAY, "--html").stdout


def test_the_demo_is_simulated_until_one_is_recorded(gpumon, store):
    report = ("report", "--demo", "--since=2m", *store.arguments)
    assert "SIMULATED just now" in gpumon(*report).stdout
    assert not store.options["state_dir"].exists()
    store.write(held_hour(time.time_ns(), user="recorded"), demo=True)
    data = json.loads(gpumon(*report, "--json").stdout)
    assert (data["simulated"], data["rows"][0]["user"]) == (True, "recorded")
    assert "It has gpu_measurements_demo" in gpumon("report", *store.arguments).stderr


def test_a_log_is_summarised(gpumon):
    assert gpumon("--demo", "--duration=0.1", "--csv=log.csv").returncode == 0
    assert "H100" in gpumon("report", "log.csv").stdout
    assert len(json.loads(gpumon("report", "log.csv", "--json").stdout)["gpus"]) == 8
    assert "power_watts" in gpumon("report", "log.csv", "--csv").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--json", "--csv"], 2, "only one of"),
        (["--html", "log.csv"], 2, "ends in .html"),
        (["--csv", "out.csv"], 2, "write > FILE"),
        (["log.csv", "--since=1h"], 2, "summarised whole"),
        (["--demo", "--since=9s", "--html=missing/out.html"], 1, "Cannot write missing/out.html"),
        ([], 1, "Nothing has been recorded"),
        ([f"--host=127.0.0.1:{free_port()}"], 1, "Cannot reach"),
    ],
    ids=range(7),
)
def test_mistakes_get_one_message(gpumon, arguments, status, message):
    done = gpumon("report", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert message in done.stderr


def test_a_missing_database_and_a_wrong_password(gpumon, influx, database):
    report = ("report", "--host", influx.url, "--database", database, "--username=admin")
    assert "Check --database" in gpumon(*report, "--password", influx.password).stderr
    assert "Check the user name" in gpumon(*report, "--password=wrong").stderr


def test_a_servers_limits_never_shorten_a_report_unseen(gpumon, tmp_path):
    limits = {"http": {"max-row-limit": 2}, "coordinator": {"max-select-series": 50}}
    with InfluxServer(tmp_path / "influx", config=limits) as server:
        store = Store(tmp_path, server)
        store.write([point for index in range(5) for point in held_hour(at(1), index)])
        report = json.loads(gpumon("report", *store.arguments, *DAY, "--json").stdout)
        assert report["total"]["gpu_hours"] == 5
        store.write([point for index in range(60) for point in held_hour(at(1), index)])
        done = gpumon("report", *store.arguments, *DAY)
    assert (done.returncode, done.stdout) == (1, "")
    assert "max-select-series" in done.stderr
