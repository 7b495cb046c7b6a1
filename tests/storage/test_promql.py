"""What is particular to reading VictoriaMetrics, and a Prometheus that scrapes the daemon."""

import json
import signal
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumon.model.catalogue import PROCESS
from gpumon.model.errors import Failure
from gpumon.model.periods import HOUR, SECOND, Period, iso_time
from gpumon.model.points import Labels, printable
from gpumon.storage.influx.lines import Encoder
from gpumon.storage.promql.language import MILLISECOND, windows
from gpumon.storage.reader import Reduce
from tests.history import stored
from tests.queries.test_jobs import FREE, record
from tests.queries.test_rollups import daemon, nearly
from tests.servers import PrometheusServer, VictoriaServer
from tests.standin import Process
from tests.stores import START_NS, Store, agent, at, gpu, happening, holder
from tests.support import free_port, wait_for
from tests.web.client import get, serve

ALWAYS = Period(at(0), at(86_400))
HELD = {"seconds": Reduce("sum", "held_seconds")}


@given(st.integers(0, 10**13), st.integers(0, 10**13), st.sampled_from([0, 5 * SECOND, HOUR]))
def test_windows_cover_each_millisecond_once_and_keep_to_the_steps(start, length, step_ns):
    period = Period(START_NS + start, START_NS + start + length)
    first, end = (-(-time_ns // MILLISECOND) for time_ns in period)
    for when in (half for each in windows(period, step_ns) for half in each.halves()):
        assert when.start == first
        assert not (step_ns and when.length) or (
            first // (step := step_ns // MILLISECOND) == when.first_end // step
        )
        first = when.last_end + 1
    assert first == end


def test_every_command_gives_what_influxdb_gives(gpumon, influx, shared_victoria, tmp_path):
    stores = [Store(tmp_path / n, server) for n, server in (("a", influx), ("b", shared_victoria))]

    class Both:
        def write(self, points, *more):
            for store in stores:
                store.write(points, *more)

    Both().write(daemon(-7200, 7200, interval=60), "node3")
    Both().write([happening(at(50) + 123, "xid", 0, 'Xid 48: a \\ "b", c=d.', 48, health=2)])
    for host, use in (("node1", 95), ("node2", 30)):

        def gpus(second, use=use):
            return [{"utilization_percent": use} if second < 300 else FREE] * 2

        record(Both(), host, gpus, end=400, owner={"job_id": 9})
    period = ["--since", iso_time(at(-7000)), "--until", iso_time(at(7000))]
    commands = [
        ["jobs", *period],
        ["job", "9"],
        *(["report", *period, f"--by={by}"] for by in ("user", "job", "rack")),
    ]
    for command in commands:
        first, second = (gpumon(*command, "--json", "--price=2", *s.arguments) for s in stores)
        assert json.loads(second.stdout) == nearly(json.loads(first.stdout)), command
    for measurement in ("event", "job"):
        command = ("export", *period, "--hostname=node1", f"--measurement={measurement}")
        first, second = (gpumon(*command, *s.arguments).stdout.splitlines() for s in stores)
        assert first[0] == second[0] and len(first) == len(second) > 1
        assert [line.rsplit(",", 3)[1:] for line in first] == [
            line.rsplit(",", 3)[1:] for line in second
        ]


def test_any_text_comes_back_and_a_long_one_too(shared_victoria, tmp_path):
    store = Store(tmp_path, shared_victoria)
    said = ["a\\", 'x",job_id="7', " =,é\\ ", "12", "\N{SNOWMAN}" * 7000]
    store.write(
        happening(at(n), "run_end", None, text, job_name=text[:99]) for n, text in enumerate(said)
    )
    with store.reader() as reader:
        found = reader.events(ALWAYS, 9)
        assert [event.fields["message"] for event in found] == [*map(printable, said)]
        for text in said[:4]:
            (event,) = reader.having("job_name", text).events(ALWAYS, 9)
            assert event.fields["message"] == text and "job_id" not in event.fields


def test_what_the_first_release_wrote_is_worded_from_its_codes(shared_victoria, tmp_path):
    store = Store(tmp_path, shared_victoria)
    encoder = Encoder(Labels("gpu_measurements", (("host", "node1"),)))
    shared_victoria.write(
        store.options["database"], encoder.line(happening(at(1), "xid", 0, code=79))
    )
    shared_victoria.flush()
    with store.reader() as reader:
        (event,) = reader.events(ALWAYS, 9)
    assert event.fields["message"].startswith("Xid 79: the GPU has fallen off the bus")


def test_a_verdict_that_is_stored_without_its_reason_still_counts(gpumon, victoria, tmp_path):
    store, then_ns = Store(tmp_path, victoria), time.time_ns() - 15 * SECOND
    machine = agent(then_ns, 600)
    machine.fields["host_health"] = 2
    store.write([machine, gpu(then_ns, health=1, gpu_state=0, processes=0)])
    health = gpumon("health", "--hostname=node1", *store.arguments)
    assert (health.returncode, health.stdout.splitlines()) == (
        2,
        [f"{who}: its reason is not stored" for who in ("node1 is faulty", "GPU 0 is degraded")],
    )
    assert gpumon("top", "--once", *store.arguments).stdout.count("reason is not stored") == 2


def test_a_question_that_is_asked_again_finds_a_new_series(victoria, tmp_path):
    store = Store(tmp_path, victoria)
    encoder = Encoder(Labels("gpu_measurements", (("host", "node1"),)))

    def is_searchable(user):
        match = f'{{user="{user}",unused!="{time.time_ns()}"}}'
        return victoria.request("GET", "/api/v1/export", **{"match[]": match})

    with store.reader() as reader:
        for count, user in enumerate(("vision", "speech")):
            assert len(reader.reduce(PROCESS, HELD, ALWAYS, ["user"])) == count
            asked = int(time.time())
            line = encoder.line(holder(at(5), user=user, held_seconds=2))
            victoria.write(store.options["database"], line)  # a flush would empty its cache
            wait_for(lambda user=user, asked=asked: is_searchable(user) and time.time() > asked + 1)
        assert len(reader.reduce(PROCESS, HELD, ALWAYS, ["user"])) == 2


def test_what_is_over_the_servers_limit_is_read_in_parts_or_refused(tmp_path):
    with VictoriaServer(tmp_path / "vm", flags=["-search.maxUniqueTimeseries=50"]) as server:
        store, days = Store(tmp_path, server), Period(at(0), at(8 * 86_400))
        store.write(holder(at(3600 * n), owner={"job_id": n}, held_seconds=2) for n in range(190))
        with store.reader() as reader:
            assert reader.reduce(PROCESS, HELD, days, [])[0].fields == {"seconds": 380}
            store.write(holder(at(5), owner={"job_id": f"a{n}"}, held_seconds=2) for n in range(60))
            with pytest.raises(Failure, match="maxUniqueTimeseries"):
                reader.reduce(PROCESS, HELD, days, [])


@pytest.mark.parametrize(
    "body", ['{"status":"success","isPartial":true,"data":{"result":[]}}', '{"status":"succ']
)
def test_a_partial_reply_is_an_error(gpumon, scripted, body):
    listed = (200, {"status": "success", "data": ["node1"]}, {})
    scripted.answer = lambda request: listed if "/label" in request.path else (200, body, {})
    done = gpumon("report", "--host", f"{scripted.url}/insert/0/influx")
    assert (done.returncode, done.stdout) == (1, "") and "The answer of" in done.stderr
    assert scripted.requests[-1].path.startswith("/select/0/prometheus/api/v1/query")
    assert b"deny_partial_response=1" in scripted.requests[-1].body


def test_a_daemon_is_read_back_from_victoriametrics(gpumon, driver, victoria):
    gpumon.start(victoria.url, "--hostname=n1").wait_for_output("Recording")
    driver.gpus[1].xid(120)
    ask = ("health", "--host", victoria.url, "--hostname=n1")
    verdict = wait_for(lambda: "Xid" in (done := gpumon(*ask)).stdout and done, 90)
    assert verdict.returncode == 2
    assert verdict.stdout == "GPU 1 is faulty: Xid 120, the GPU's firmware failed: reset the GPU\n"
    assert "top and report can read it" in gpumon("doctor", "--host", victoria.url).stdout


def test_a_scraping_prometheus_bills_what_the_ledger_has_across_a_restart(gpumon, driver, tmp_path):
    driver.gpus[0].set_processes([Process(1, utilization=50)])
    driver.gpus[1].set(memory_used=0, utilization=0)
    driver.gpus[1].log_xid(120)
    port, seconds = (
        free_port(),
        "sum(max_over_time(gpu_measurements_booked_interval_seconds_total[1h]))",
    )
    with PrometheusServer(tmp_path / "prometheus", f"127.0.0.1:{port}") as server:
        host = ("--host", server.url)

        def scraped():
            return sum(float(each["value"][1]) for each in server.promql(seconds))

        def booked():
            return sum(point.get("interval_seconds", 0) for point in stored("gpu"))

        for _ in range(2):
            running, before = gpumon.start("--prometheus", port, "--flush_interval=0.1"), scraped()
            wait_for(lambda before=before: scraped() > before + 10, 90)
            top = json.loads(gpumon("top", "--json", *host).stdout)["hosts"][0]["gpus"]
            judged = gpumon("health", "--all", *host)
            running.signal(signal.SIGUSR1)  # with no GPU, nothing more is booked before the kill
            wait_for(lambda: stored("agent")[-1]["gpus_up"] == 0)
            wait_for(lambda: scraped() == pytest.approx(booked()))
            running.kill()
        assert [(each["state"], len(each["holders"])) for each in top] == [
            ("busy", 1),
            ("faulty", 0),
        ]
        assert "Xid 120" in top[1]["health_reason"]
        assert (judged.returncode, "GPU 1 is faulty: Xid 120" in judged.stdout) == (2, True)
        assert "cannot write there" in gpumon("health", "--retire=node1", *host).stderr
        theirs, ours = (json.loads(gpumon("report", "--json", *w).stdout) for w in (host, ()))
        assert theirs["rows"] == nearly(ours["rows"]) and theirs["total"]["energy_kwh"] > 0
        assert theirs["hours_by_cause"] == nearly(ours["hours_by_cause"])
        assert "No faults" not in (text := gpumon("report", *host).stdout) and "no events" in text
        assert "Scraped metrics have no jobs" in gpumon("jobs", *host).stderr
        pages = serve(gpumon, *host).port
        assert "keeps no events" in get(pages, "/health").text
        assert get(pages, "/usage").status == get(pages, "/").status == 200


def test_a_count_that_the_scrape_labels_anew_is_billed_once(gpumon, victoria):
    own = f'host="n",gpu="0",uuid="GPU-0",my_team="a",counted_since="{START_NS // SECOND}"'
    lines = [
        f"gpu_measurements_{name}{{{own}{more}}} {value} {at(second) // MILLISECOND}"
        for second, more in ((60, ""), (120, ""), (180, ',env="prod"'), (180, ',env="twice"'))
        for name, value in (("up", 1), ("booked_interval_seconds_total", second))
    ]
    victoria.request("POST", "/api/v1/import/prometheus", "\n".join(lines).encode())
    words = (
        "report",
        "--host",
        victoria.url,
        "--since=2026-01-01T00:00Z",
        "--until=2026-01-02T00:00Z",
    )
    victoria.flush()
    for by in ("user", "my-team"):
        done = gpumon(*words, "--json", "--by", by)
        assert json.loads(done.stdout)["total"]["gpu_hours"] == pytest.approx(180 / 3600), by
