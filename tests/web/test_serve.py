"""gpumon serve and --web, over HTTP."""

import json
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from gpumon.model.errors import Failure
from gpumon.model.periods import SECOND, Period, iso_time
from gpumon.web import query_service
from gpumon.web.cache import Cache
from tests.stores import Store, agent, gpu, happening
from tests.support import free_port, wait_for
from tests.web.client import HOSTILE, client_of, get, serve, write_fleet

PAGES = ("/", "/host?name=node1", "/jobs", "/job?id=77", "/usage", "/health", "/board?uuid=GPU-2")
ROUTES = ("top", "report", "jobs", "job/77", "health?hostname=node1")
PATHS = (*PAGES, "/usage.csv", *(f"/api/v1/{route}" for route in ROUTES))


@pytest.fixture
def history(tmp_path):
    write_fleet(store := Store(tmp_path))
    return store


def test_the_api_gives_what_the_commands_give(gpumon, store):
    now_ns = write_fleet(store)
    port = serve(gpumon, *store.arguments, "--price=2").port
    since, until = (iso_time(now_ns + s * SECOND)[:19] + "Z" for s in (-3600, -10))
    period, options = f"since={since}&until={until}", f"--since={since} --until={until} --price=2"
    pairs = {
        f"report?{period}&by=job&user=vision": f"report {options} --by=job --user=vision",
        f"jobs?{period}&sort=idle": f"jobs {options} --sort=idle",
        "job/77": "job 77 --price=2",
        "job/77?other=r1": "job 77 r1 --price=2",
        "job/77?other=r1&other=77": "job 77 r1 77 --price=2",
        "health?hostname=node1": "health --hostname=node1",
        "health?hostname=node9": "health --hostname=node9",
        "health?hostname=node1&gpu=2": "health 2 --hostname=node1",
    }
    if store.server:  # with none, top reads this machine
        pairs["top?gpus=1,2"] = "top --gpus=1,2"
    for route, command in pairs.items():
        printed = json.loads(gpumon(*command.split(), "--json", *store.arguments).stdout)
        assert get(port, f"/api/v1/{route}").json | {"time": 0} == printed | {"time": 0}, route
    printed = gpumon("report", *options.split(), "--csv", *store.arguments).stdout
    assert get(port, f"/usage.csv?{period}").text == printed and "vision" in printed


def test_every_answer_has_the_policy_and_keeps_names_as_text(history):
    client = client_of(history)
    for path in PATHS:
        reply = client.get(path)
        assert reply.status_code == 200, path
        assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
        assert "unsafe" not in reply.headers["Content-Security-Policy"]
        assert client.post(path).status_code == 405
        if path in PAGES:
            assert "<img" not in reply.text and not re.search(r"https?:| style=", reply.text)
    assert "&lt;img src=x" in client.get("/").text
    assert "<img" not in client.get("/jobs", query_string={"since": HOSTILE, HOSTILE: HOSTILE}).text


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/usage?since=500d", 400, "at most 400 days"),
        ("/usage?since=soon", 400, "neither a duration nor a date"),
        ("/usage?by=rack", 400, "no such tag"),
        ("/usage?since=9d&until=8d", 404, "Nothing was recorded"),
        ("/jobs?sort=size", 400, "give one of start"),
        ("/jobs?rows=999999", 400, "from 0 to 5,000"),
        ("/?free_gib=nan", 400, "give a number"),
        ("/host", 400, "is missing"),
        ("/host?name=node5", 404, "Nothing was recorded on the host"),
        (f"/host?name={'x' * 400}", 400, "300 characters"),
        ("/job?id=history.sqlite", 404, "There is no job"),
        ("/job?id=1" + "&other=2" * 20, 400, "at most 20 jobs"),
        ("/board?uuid=GPU-9", 404, "No stored board"),
        ("/api/v1/report?usr=vision", 400, "no parameter 'usr'"),
        ("/api/v1/health", 400, "hostname"),
        ("/api/v1/top?hostname=node5", 404, "stored nothing"),
    ],
)
def test_what_cannot_be_answered_is_refused_with_the_cause(history, path, status, words):
    reply = client_of(history).get(path)
    assert reply.status_code == status and words in reply.text
    assert str(history.options["state_dir"]) not in reply.text


def test_rows_and_time_are_bounded(history, monkeypatch):
    now_ns = time.time_ns()
    ends = (happening(now_ns - n * SECOND, "job_end", job_id=f"j{n}") for n in range(1, 5001))
    history.write([*ends, *(gpu(now_ns - n * SECOND) for n in range(1000, 30_000))])
    assert "5,002 rows" in client_of(history).get("/api/v1/jobs").json["error"]
    assert "These are the first 100." in client_of(history).get("/jobs").text
    monkeypatch.setattr(query_service, "OTHER_TIMEOUT", 0)
    assert "no answer in 0 s" in client_of(history).get("/host?name=node1").text


def test_a_read_ends_at_its_deadline(store):
    store.write(gpu(n * SECOND) for n in range(1, 30_000))
    with store.reader() as reader:
        reader.deadline = time.monotonic()
        with pytest.raises(Failure):
            reader.newest("gpu", ["up"], Period(0, 2**60), [])


def test_times_are_those_of_the_viewers_zone(tmp_path):
    (store := Store(tmp_path)).write([gpu(1_767_225_600 * SECOND, power_watts=5)])
    client, path = client_of(store), "/host?name=node1&since=2026-01-01T09:00&until=2026-01-02"
    client.set_cookie("gpumon_zone", "Asia/Tokyo")
    page = client.get(path).text
    assert "1 January 2026, from 09:00 to midnight (JST)" in page
    assert "since=2026-01-01T00:00:00Z&amp;until=2026-01-01T15:00:00Z" in page
    assert client.get(f"{path}&zone=Europe/Berlin").status_code == 404
    assert (
        client.get("/host?name=node1&since=2025-12-31&until=2026-01-02&zone=../a").status_code
        == 200
    )


def test_on_loopback_other_names_are_refused_and_a_prefix_may_stay_or_go(gpumon, history):
    url = "--web_url=https://lab.example.org/gpus"
    port = serve(gpumon, *history.arguments, url, "--web_open").port
    names = ("localhost", f"[::1]:{port}", "lab.example.org", "other.example.org", "[", "")
    assert [get(port, "/", Host=name).status for name in names] == [200] * 3 + [403] * 3
    assert {get(port, path).status for path in ("/gpus/", "/gpus/static/site.js", "/jobs")} == {200}
    assert get(port, "/gpus").headers["Location"] == "/gpus/"
    assert not any(re.search('(href|src|action)="/', get(port, path).text) for path in PAGES)


def test_another_address_needs_a_password_or_to_be_declared_open(gpumon, history):
    for command in (["serve", "0.0.0.0:1"], ["--demo", "--web=0.0.0.0:1"]):
        refused = gpumon(*command)
        assert refused.returncode == 2 and "GPUMON_WEB_PASSWORD" in refused.stderr
    running = serve(gpumon, *history.arguments, "--debug", env={"GPUMON_WEB_PASSWORD": "sésame"})
    for path in ("/", "/api/v1/top", "/usage.csv", "/static/site.js"):
        statuses = [get(running.port, path, password=p).status for p in (None, "", "x", "sésame")]
        assert statuses == [401, 401, 401, 200]
    assert running.stop() == 0 and "sésame" not in running.output()


def test_a_store_that_is_down_says_so_and_its_login_stays_here(gpumon, own_influx, tmp_path):
    write_fleet(store := Store(tmp_path, own_influx))
    own_influx.query("CREATE USER pages WITH PASSWORD 'hunter2' WITH ALL PRIVILEGES")
    running = serve(gpumon, *store.arguments, "--username=pages", "--password=hunter2")
    own_influx.stop()
    for path in PATHS:
        reply = get(running.port, path)
        assert reply.status == 503, path
        assert not re.search(f"hunter2|{own_influx.port}", reply.text)
    own_influx.start()
    wait_for(lambda: get(running.port, "/").status == 200)
    assert own_influx.url in running.output() and "hunter2" not in running.output()


def test_a_hundred_pages_cost_the_store_no_more_than_one(own_influx, tmp_path, monkeypatch):
    write_fleet(store := Store(tmp_path, own_influx))
    for name in ("FLEET_SECONDS", "OTHER_SECONDS"):
        monkeypatch.setattr(query_service, name, 3600)

    def queries_for(paths):
        app, before = client_of(store).application, own_influx.log().count("POST /query")
        with ThreadPoolExecutor(32) as visitors:
            assert {*visitors.map(lambda p: app.test_client().get(p).status_code, paths)} == {200}
        # A slow part of the page is still being read after the page has been sent.
        assert app.test_client().get("/usage?wait=demand").status_code == 200
        own_influx.request("GET", "/ping", mark=len(paths))
        wait_for(lambda: f"mark={len(paths)} " in own_influx.log())
        return own_influx.log().count("POST /query") - before

    many = [f"{path}{n}" for n in range(1, 51) for path in ("/?free_gib=", "/usage?rows=")]
    assert queries_for(many) == queries_for(["/", "/usage"]) > 0


def test_the_cache_serves_the_last_answer_only_while_it_is_recent(monkeypatch):
    clock, cache, may_end = [0], Cache(5, 2), threading.Event()
    monkeypatch.setattr("gpumon.web.cache.time", type("", (), {"monotonic": lambda: clock[0]}))
    assert [cache.get("a", lambda: 1), cache.get("a", lambda: 2)] == [1, 1]
    clock[0], has_begun = 6, threading.Event()
    with ThreadPoolExecutor() as threads:
        threads.submit(cache.get, "a", lambda: has_begun.set() or (may_end.wait() and 3))
        has_begun.wait()
        assert cache.get("a", lambda: 4) == 1
        clock[0] = 11
        late = threads.submit(cache.get, "a", lambda: 5)
        may_end.set()
        assert late.result() == 3
    assert [cache.get(key, lambda: 6) for key in "bca"] == [6, 6, 6]


def test_an_empty_store_and_stale_data_look_like_what_they_are(tmp_path):
    store = Store(tmp_path)
    assert "Nothing has been recorded in the store" in client_of(store).get("/").text
    store.write([gpu(t := time.time_ns() - 600 * SECOND, health=0, processes=0), agent(t)])
    page = client_of(store).get("/").text
    assert "silent for 10m" in page
    assert not re.search(r"\d free", page)
    assert 'class="tile' not in page


def test_a_busy_port_does_not_stop_the_recording_and_the_pages_end_with_it(gpumon, driver):
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        assert "cannot listen" in gpumon("serve", port).stderr
        daemon = gpumon.start("--web", port, "--state_dir=relative")
        daemon.wait_for_output("Recording goes on")
    daemon.wait_for_output(f"The pages are at http://127.0.0.1:{port}/")
    assert len(get(port, "/api/v1/top").json["hosts"][0]["gpus"]) == 2
    (first,) = psutil.Process(daemon.pid).children()
    assert first.nice() == 19
    first.kill()
    wait_for(lambda: daemon.output().count("The pages are at") == 2)
    (second,) = psutil.Process(daemon.pid).children()
    daemon.process.kill()
    wait_for(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE)


def test_the_daemon_imports_nothing_of_the_pages(gpumon, driver):
    Path("flask.py").write_text("raise SystemExit('the working folder was searched')")
    plain = gpumon("--duration=0.1", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "gpumon.daemon.main" in plain.stderr
    assert not re.search(r"flask|jinja2|waitress|apprise|gpumon\.web|\.alerts", plain.stderr)
    daemon = gpumon.start("--web", free_port())
    daemon.wait_for_output("The pages are at")
    children = psutil.Process(daemon.pid).children()
    assert daemon.stop() == 0 and not psutil.wait_procs(children, timeout=30)[1]


def test_a_repeated_grouping_is_a_list_of_groupings(history):
    client = client_of(history)
    report = client.get("/api/v1/report?by=host&by=user").json
    assert report["by"] == "host,user"
    assert list(report["rows"][0])[:3] == ["kind", "host", "user"]
    page = client.get("/usage?by=host&by=user").text
    assert 'name="by" value="host,user"' in page
    assert "<th>Host</th><th>User</th>" in re.sub(r"\s", "", page)
