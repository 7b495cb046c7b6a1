"""--period and --every, through the real commands and the pages."""

import csv
import json

import pytest

from gpumon.model.periods import MILLISECOND, SECOND
from tests.queries.test_report_jobs import job, record
from tests.stores import START_NS, Store, at
from tests.web.client import client_of

TOKYO = {"TZ": "Asia/Tokyo"}
JANUARY_2 = ("2026-01-01T15:00:00.000000+00:00", "2026-01-02T15:00:00.000000+00:00")


@pytest.fixture
def history(tmp_path):
    record(store := Store(tmp_path), [job(hours=(0, 48), job_program_id="long")], (0, 48))
    return store


def test_report_jobs_and_export_take_one_whole_local_day(gpumon, history):
    def output(*words):
        return gpumon(*words, "--period=2026-01-02", *history.arguments, env=TOKYO).stdout

    report, jobs = (json.loads(output(command, "--json")) for command in ("report", "jobs"))
    assert (report["since"], report["until"]) == (jobs["since"], jobs["until"]) == JANUARY_2
    assert report["held"]["gpu_hours"] == jobs["jobs"][0]["in_period"]["gpu_hours"] == 24
    times = [row["time"] for row in csv.DictReader(output("export", "--gpus=0").splitlines())]
    assert (times[0], len(times)) == (JANUARY_2[0], 24 * 12)
    for words in (["report"], ["report", "--html"], ["jobs"]):
        assert "all of 2 January 2026 (JST)" in output(*words)


def test_the_pages_take_a_period_in_the_visitors_zone(history):
    client = client_of(history)
    for page in ("/usage?", "/jobs?", "/host?name=node1&"):
        text = client.get(f"{page}period=2026-01-02&zone=Asia/Tokyo").text
        assert "all of 2 January 2026 (JST)" in text
        assert "period=2026-01-02&amp;zone=Asia%2FTokyo&amp;since" not in text
    assert client.get("/api/v1/report?period=2026-01").status_code == 200
    assert client.get("/api/v1/jobs?period=2026-01&since=1d").status_code == 400


def test_scraped_counters_are_divided_into_local_days(gpumon, victoria):
    own = f'host="n",gpu="0",uuid="GPU-0",counted_since="{START_NS // SECOND}"'
    lines = [
        f"gpu_measurements_{name}{{{own}}} {value} {at(second) // MILLISECOND}"
        for second in range(600, 70 * 3600, 600)
        for name, value in (("up", 1), ("booked_interval_seconds_total", second))
    ]
    victoria.request("POST", "/api/v1/import/prometheus", "\n".join(lines).encode())
    victoria.flush()
    words = ("--since=2026-01-02", "--until=2026-01-04", "--every=day", "--by=host", "--csv")
    rows = csv.DictReader(
        gpumon("report", "--host", victoria.url, *words, env=TOKYO).stdout.splitlines()
    )
    assert [(row["period_start"], row["gpu_hours"]) for row in rows if float(row["gpu_hours"])] == [
        (f"2026-01-0{day}T00:00:00.000000+09:00", "24.0") for day in (2, 3)
    ]
