"""The Usage page: its parameters, its CSV file, its slow parts and the files behind it."""

import csv
import html
import re
import threading
import time

import pytest

from gpumon.model.periods import DAY, SECOND
from gpumon.web import pages, query_service, usage
from tests.stores import Store, gpu, holder
from tests.web.client import client_of, text_of, write_fleet

NEW_YEAR_IN_TOKYO_NS = 1_767_193_200 * SECOND  # it is still 2025 in UTC
REQUIRED = {"host": "name=node1", "job": "id=77", "board": "uuid=GPU-2"}


@pytest.fixture
def history(tmp_path):
    write_fleet(store := Store(tmp_path / "state"))
    return store


def held(time_ns, seconds=3600, user="vision"):
    return [gpu(time_ns, interval_seconds=seconds), holder(time_ns, 0, user, held_seconds=seconds)]


def csv_link(page):
    return "/" + html.unescape(re.search(r'id="csv" href="([^"]+)"', page)[1])


def rows_of(reply):
    rows = csv.DictReader(reply.text.removeprefix("\ufeff").splitlines())
    return [row for row in rows if row["kind"] == "held"]


def test_no_route_ignores_an_unknown_parameter(history):
    client = client_of(history)
    for route in client.application.url_map.iter_rules():
        if not route.rule.startswith("/static"):
            path = re.sub("<.*>", "77", route.rule)
            reply = client.get(f"{path}?{REQUIRED.get(path[1:], '')}&acount=bio")
            assert reply.status_code == 400, path
            assert "no parameter 'acount'" in html.unescape(reply.text), path


@pytest.mark.parametrize("path", pages.PAGES)
def test_a_page_leads_away_from_an_unknown_parameter(history, path):
    client = client_of(history)
    page = client.get(f"/{path}?{REQUIRED.get(path, '')}&colour=red").text
    address = re.search(r'href="([^"]+)">Open this page with its known', page)[1]
    assert 'name="colour"' not in page
    assert client.get("/" + address.removeprefix("./")).status_code == 200


def test_the_csv_of_an_open_period_ends_where_the_page_ended(history):
    client = client_of(history)
    link = csv_link(client.get("/usage?since=1h").text)
    history.write(held(time.time_ns(), 1, "speech"))
    assert [row["user"] for row in rows_of(client.get(link))] == ["vision"]
    assert len(rows_of(client.get("/usage.csv?since=1h"))) == 2


@pytest.mark.parametrize(
    ("period", "days"),
    [("2026-01", "2026-01-01-to-2026-01-31"), ("2026-01-01", "2026-01-01")],
)
def test_the_csv_is_named_after_its_local_days(tmp_path, period, days):
    (store := Store(tmp_path)).write(held(NEW_YEAR_IN_TOKYO_NS + 3600 * SECOND))
    client = client_of(store)
    reply = client.get(csv_link(client.get(f"/usage?period={period}&zone=Asia/Tokyo").text))
    assert reply.headers["Content-Disposition"].endswith(f"=gpu-use-{days}.csv")
    assert len(rows_of(reply)) == 1


def test_the_workbook_has_the_bill_of_the_page(tmp_path):
    start_ns = NEW_YEAR_IN_TOKYO_NS + 2 * DAY
    (store := Store(tmp_path)).write([*held(start_ns), *held(start_ns + 1, user="speech")])
    page = (client := client_of(store)).get("/usage?period=2026-01&user=vision").text
    reply = client.get("/" + html.unescape(re.search('id="xlsx" href="(.*?)"', page)[1]))
    assert reply.headers["Content-Disposition"].endswith("2026-01-01-to-2026-01-31.xlsx")
    texts = set(re.findall("<t>(.*?)</t>", text_of(reply)))
    assert texts & {"invoice_cents", "vision", "speech"} == {"invoice_cents", "vision"}


def test_rows_by_project_and_day_follow_the_projects_file(tmp_path):
    store, start_ns = Store(tmp_path / "state"), NEW_YEAR_IN_TOKYO_NS + 2 * DAY
    store.write([*held(start_ns), *held(start_ns + DAY), *held(start_ns + 1, user="speech")])
    (projects := tmp_path / "projects.csv").write_text("user,project\nvision,imaging\n")
    client = client_of(store, projects=projects)
    query = "period=2026-01&by=project,user&every=day&project=imaging"
    for rows in (
        client.get(f"/api/v1/report?{query}").json["rows"],
        rows_of(client.get(csv_link(client.get(f"/usage?{query}").text))),
    ):
        found = [(row["project"], row["user"], float(row["gpu_hours"])) for row in rows]
        assert found == [("imaging", "vision", 1)] * 2


@pytest.mark.parametrize("name", ["prices", "projects", "budgets"])
def test_a_bad_file_shows_its_line_and_no_folder(history, tmp_path, name):
    headers = {"prices": "model,price", "projects": "user,project", "budgets": "user,gpu_hours"}
    (path := tmp_path / f"{name}.csv").write_text(f"{headers[name]},from\nH100,2,someday\n")
    reply = client_of(history, **{name: path}).get("/usage?wait=budgets")
    assert reply.status_code == 200
    assert f"{name}.csv, line 2" in reply.text and "vision" in reply.text
    assert str(tmp_path) not in reply.text


def test_a_bad_projects_file_gives_no_wrong_bill_and_names_no_hidden_owner(history, tmp_path):
    (path := tmp_path / "projects.csv").write_text("user,project,from\nvision,imaging,vision\n")
    client = client_of(history, projects=path)
    for address in ("/usage?by=Project", "/usage.csv?project=imaging", "/api/v1/jobs"):
        assert client.get(address).status_code == 409, address
    assert (
        "vision" not in client_of(history, projects=path, web_hide_owners=True).get("/usage").text
    )
    path.write_text("user,project\nvision,imaging\n")
    assert "imaging" in client.get("/usage?by=project").text


def test_a_slow_part_does_not_hold_up_the_page(history, monkeypatch):
    may_answer, read_demand = threading.Event(), query_service.read_demand
    monkeypatch.setattr(usage, "PARTS_SECONDS", 0)
    monkeypatch.setattr(
        query_service, "read_demand", lambda *request: may_answer.wait(60) and read_demand(*request)
    )
    client = client_of(history)
    page = client.get("/usage").text
    may_answer.set()
    assert "vision" in page and 'href="usage?wait=demand#part-demand"' in page
    assert "wait=demand" not in client.get("/usage?wait=demand").text


def test_a_part_that_fails_does_not_break_the_page(history, monkeypatch):
    monkeypatch.setattr(query_service, "read_demand", lambda *_: 1 / 0)
    reply = client_of(history).get("/usage?wait=demand")
    assert reply.status_code == 200
    assert "vision" in reply.text and "This part failed" in reply.text


def test_bad_budgets_leave_the_report_and_never_pass_for_none(history, tmp_path):
    (path := tmp_path / "budgets.csv").write_text("user,gpu_hours,every\nvision,many,week\n")
    client = client_of(history, budgets=path)
    report = client.get("/api/v1/report").json
    assert report["rows"] and "budgets.csv, line 2" in report["budgets_problem"]
    assert client.get("/api/v1/budgets").status_code == 409
