"""The list of jobs, a job's page and the comparison, on every store and in Chromium."""

import csv
import html
import json
import random
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from gpumon.accounting.prices import Prices
from gpumon.model.periods import url_time
from gpumon.queries.job import read_job
from gpumon.views.comparison import compare
from tests.causes.lab import IDLES, SPINS, WORKS, Phase, minutes_of, recording, report, run_end
from tests.causes.test_cause_reports import write_random_lab
from tests.stores import Store, at
from tests.web.client import HOSTILE, client_of, serve
from tests.web.test_browser import browser, look_at, visit  # noqa: F401
from tests.web.test_usage import csv_link

# ruff: noqa: F811 (the fixtures are imported)
ALL = f"since={url_time(at(0))}&until={url_time(at(4 * 3600))}"
LONG_NAME = f"{'sweep_learning_rate_' * 9}seed7"


def write_jobs(store):
    """The run `fast` does the work of `slow` in half the time, and with half the power."""

    def labelled(points):
        accounts = {"7": "bio", "8": "physics"}
        for point in points:
            account = accounts.get(point.fields.get("job_id"))
            yield point.with_fields({"job_account": account}) if account else point

    named = {"job_run_name": "Train"}
    phases = [
        Phase("slow", (10, 70), WORKS, fields=named),
        Phase("fast", (80, 110), (95, 40, 300, 5), fields=named),
        Phase("7", (0, 30), WORKS, 1, "speech", HOSTILE, {"job_queued_seconds": 1200}),
        Phase("7", (30, 120), IDLES, 1, "speech", HOSTILE, {"job_queued_seconds": 1200}),
        Phase("8", (130, 150), WORKS, 1, "u" * 60, LONG_NAME),
        Phase("8", (150, 170), SPINS, 1, "u" * 60, LONG_NAME),
        Phase("crash", (120, 140), WORKS),
    ]
    end = run_end("crash", (120, 140), 1, user="vision")
    store.write([*labelled(recording(phases, (0, 180), gpus=2)), end])


def text_of(reply):
    assert reply.status_code == 200, reply.text
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", reply.text)).split())


def test_the_list_its_file_and_its_json_take_the_same_filters(store, tmp_path):
    write_jobs(store)
    (projects := tmp_path / "projects.csv").write_text("user,project\nvision,imaging\n")
    client = client_of(store, projects=projects)
    for query, ids in {
        "name=train": {"slow", "fast", "crash"},
        "name=SEED7": {"8"},
        "account=bio": {"7"},
        "account=bio&account=physics": {"7", "8"},
        "project=imaging": {"slow", "fast", "crash"},
        "verdict=failed": {"crash"},
        "verdict=hang": {"8"},
        "verdict=hang&account=bio": set(),
    }.items():
        page = client.get(f"/jobs?{ALL}&{query}").text
        assert set(re.findall(r'aria-label="Compare (\w+)"', page)) == ids, query
        rows = csv.DictReader(client.get(csv_link(page)).text.splitlines())
        assert {row["id"] for row in rows} == ids, query
        listed = client.get(f"/api/v1/jobs?{ALL}&{query}").json["jobs"]
        assert {job["id"] for job in listed} == ids, query
    assert "vision imaging" in text_of(client.get(f"/jobs?{ALL}"))


def test_a_jobs_page_has_its_idle_hours_its_causes_and_its_part_of_the_period(store):
    write_jobs(store)
    client = client_of(store)
    whole = text_of(client.get(f"/job?id=7&{ALL}"))
    assert "Idle GPU-hours 1.50 of 2.00 held, or 75%" in whole
    assert "Held but idle 1 h 30 min 75%" in whole
    assert "20 min 0 s in Slurm's queue" in whole
    assert "Only a part" not in whole
    first_hour = f"since={url_time(at(0))}&until={url_time(at(3600))}"
    assert "1.00 GPU-hours, 0.500 idle GPU-hours" in text_of(client.get(f"/job?id=7&{first_hour}"))
    assert "1.00 of 2.00" in text_of(client.get(f"/jobs?account=bio&{first_hour}"))
    assert "Spent on a job that failed" in text_of(client.get("/job?id=crash"))


def test_a_jobs_causes_are_those_of_its_report(tmp_path):
    write_random_lab(store := Store(tmp_path), random.Random(2))
    with store.reader() as reader:
        ids = [job["id"] for job in client_of(store).get(f"/api/v1/jobs?{ALL}").json["jobs"]]
        jobs = [read_job(reader, name, at(86_400), Prices()) for name in ids[::2]]
    assert len({cause for job in jobs for cause, _ in job.seconds_by_cause}) >= 5
    for job in jobs:
        own = {cause.value: seconds / 60 for cause, seconds in job.seconds_by_cause}
        expected = minutes_of(report(store, job=job.run.id).causes.totals)
        assert own == pytest.approx(expected, abs=0.01), job.run.id


@pytest.mark.parametrize("query", ["id=fast&id=slow", "id=fast&other=Train", "id=Train&id=Train"])
def test_a_comparison_takes_names_and_runs_from_the_older_job(history_with_jobs, query):
    page = client_of(history_with_jobs).get(f"/job?{query}")
    assert "ID slow fast" in text_of(page)
    assert re.search(r"GPU time 1 h 0 min 30 min 0 s \(-50%\)", text_of(page))
    assert "gpumon job" not in text_of(page)


@pytest.fixture
def history_with_jobs(tmp_path):
    write_jobs(store := Store(tmp_path))
    return store


def test_a_name_links_to_the_other_jobs_of_that_name(history_with_jobs):
    page = client_of(history_with_jobs).get("/job?id=Train")
    assert 'href="job?id=slow"' in page.text
    assert "gpumon job" not in text_of(page)


def test_a_part_of_a_name_leads_to_the_list_and_keeps_the_other_job(history_with_jobs):
    page = client_of(history_with_jobs).get("/job?id=slow&other=seed7&period=today")
    (link,) = re.findall(r'href="(jobs[^"]*)">Jobs of 7 days', page.text)
    query = parse_qs(urlsplit(html.unescape(link)).query)
    assert query == {"name": ["seed7"], "since": ["7d"], "id": ["slow"]}


def test_a_jobs_json_has_its_causes_and_its_wait(history_with_jobs):
    job = client_of(history_with_jobs).get("/api/v1/job/7").json
    assert job["queued_seconds"] == 1200
    assert job["seconds_by_cause"] == pytest.approx({"at_work": 1800, "held_but_idle": 5400})


def test_the_file_covers_the_time_of_its_page_and_has_local_days(history_with_jobs):
    client = client_of(history_with_jobs)
    link = csv_link(client.get("/jobs?since=300d").text)
    as_of_ns = int(parse_qs(urlsplit(link).query)["as_of"][0])
    reply = client.get(link.replace(str(as_of_ns), str(at(3600))))
    rows = {row["id"]: row for row in csv.DictReader(reply.text.splitlines())}
    assert rows.keys() == {"7", "slow"}
    assert float(rows["7"]["in_period_gpu_hours"]) == pytest.approx(1)
    reply = client.get("/jobs.csv?period=2026-01-01&zone=Asia/Tokyo")
    assert reply.headers["Content-Disposition"].endswith("=gpu-jobs-2026-01-01.csv")


def test_no_project_is_shown_while_its_file_has_a_mistake(history_with_jobs, tmp_path):
    (projects := tmp_path / "projects.csv").write_text("colour\nred\n")
    client = client_of(history_with_jobs, projects=projects)
    shown = text_of(client.get(f"/jobs?{ALL}"))
    assert "Nothing can be shown by project" in shown
    assert "User Project Name" not in shown
    assert client.get(f"/jobs.csv?{ALL}").status_code == 409


@pytest.fixture
def server(gpumon, history_with_jobs):
    return serve(gpumon, *history_with_jobs.arguments, "--gpu_hour_price=1000", "--currency=EUR")


def test_ticks_outlast_a_sort_a_filter_and_back(visit, server):
    page = visit(server, f"/jobs?{ALL}")
    button = page.get_by_role("button", name="Compare")
    expect(button).to_be_in_viewport()
    page.get_by_label("Compare 7").check()
    page.get_by_label("Compare fast").check()
    page.get_by_role("link", name="Idle h").click()
    page.wait_for_url("**sort=idle**")
    expect(page.get_by_label("Compare fast")).to_be_checked()
    page.get_by_label("Compare 7").uncheck()
    page.get_by_label("Verdict").select_option("failed")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("h1")).to_have_text("1 job")
    page.get_by_label("Compare crash").check()
    expect(page.get_by_role("status")).to_have_text("2 jobs are ticked.")
    button.click()
    expect(page.locator("thead").first).to_contain_text(re.compile(r"fast\s+crash"))
    page.go_back()
    expect(page.get_by_label("Compare crash")).to_be_checked()
    page.get_by_label("Verdict").select_option("hang")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert [row["id"] for row in rows] == ["8"]


def test_a_job_leads_to_a_comparison_with_the_same_scales(visit, server):
    page = visit(server, "/job?id=fast")
    page.get_by_role("link", name="jobs of the same name").click()
    expect(page.get_by_label("Compare fast")).to_be_checked()
    page.get_by_label("Compare slow").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".charts")).to_have_count(2)
    lengths = page.locator(".charts").evaluate_all(
        "all => all.map(a => a.dataset.end - a.dataset.start)"
    )
    assert lengths[0] == pytest.approx(lengths[1])
    old, new = page.locator('.plot[data-unit="W"]').all()
    watts = [json.loads(each.get_attribute("data-lines"))[0][1][1][1] for each in (old, new)]
    assert watts == [600, 300]
    levels = [each.locator('text[text-anchor="end"]').all_text_contents() for each in (old, new)]
    assert levels[0] == levels[1] != []
    assert old.bounding_box()["y"] == new.bounding_box()["y"]


def test_a_long_name_leaves_the_verdicts_in_view(visit, server):
    page = visit(server)
    for width in (320, 768, 1024, 1260, 1366):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(f"/jobs?{ALL}")
        assert "seed7" in look_at(page, f"jobs-long-name-{width}")
        assert page.locator(".jobs").evaluate("a => a.scrollWidth <= a.clientWidth"), width
        for path in ("/job?id=8", "/job?id=8&id=7"):
            page.goto(path)
            look_at(page, f"job-long-name-{len(path)}-{width}")


def test_a_period_is_typed_in_the_visitors_zone(visit, server):
    page = visit(server, "/jobs", timezone_id="Asia/Tokyo")
    page.get_by_label("From").fill("Jan 1 2026 9am")
    page.get_by_label("To", exact=True).fill("Jan 1 2026 9:05")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("header")).to_contain_text(
        "1 January 2026, from 09:00:00 to 09:05:00 (JST)"
    )
    expect(page.locator("h1")).to_have_text("1 job")


def test_the_sums_of_a_running_job_are_not_compared(history_with_jobs):
    with history_with_jobs.reader() as reader:
        slow, fast = (read_job(reader, name, at(86_400), Prices()) for name in ("slow", "fast"))
    running = fast._replace(run=fast.run._replace(is_running=True))
    cells = {title: new for title, _, new in compare([slow, running]).rows}
    assert (cells["GPU time"], cells["Watts a GPU"]) == ("30 min 0 s so far", "300 (-50%)")
