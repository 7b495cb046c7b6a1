"""The panels show what the commands say, for a day of the demo's lab on each server."""

import json
import re
import time
from datetime import datetime, timezone

import pytest

from gpumon.commands.run.long_texts import with_long_texts
from gpumon.demo.daemon import LIVE_SECONDS, LabDaemon
from gpumon.demo.hosts import HOSTS
from gpumon.jobs.details import Details
from gpumon.jobs.throughput import GpuUse, Throughput
from gpumon.model.catalogue import AGENT, GPU, PRESENCE, SERVER
from gpumon.model.causes import Cause
from gpumon.model.events import EventKind, event
from gpumon.model.periods import DAY, HOUR, MINUTE, SECOND
from gpumon.model.points import Point
from gpumon.model.profile import LOADING, Frame, Place, Profile
from gpumon.queries.presence import retirement
from tests.panels.frames import rows
from tests.servers import InfluxServer, VictoriaServer
from tests.stack.queries import dashboard
from tests.stores import Store
from tests.web.client import get, serve

pytestmark = pytest.mark.panels
SERIES, STEP = "gpu_measurements", 5 * MINUTE
FIRST = 1_767_744_000 * SECOND  # a Wednesday's midnight, on which a GPU is drained
LAST = FIRST + 26 * HOUR + 2 * STEP
SINCE, UNTIL = FIRST + 90 * MINUTE, FIRST + 25 * HOUR + 30 * MINUTE
END_TABLES = ["Throughput of runs", "Where the GPU waited", "Cores and RAM of jobs"]
WORK = Throughput(500, 16_000, None, None, 0.25, 128, joules=60_000, uses=(GpuUse(9, 60_000, "A"),))
PROFILE = Profile(1, 120, 90, 999, (Place(80, Frame("decode", "data.py", 88), LOADING),))


def iso(time_ns):
    return datetime.fromtimestamp(time_ns // SECOND, timezone.utc).strftime(
        "%Y-%m-%dT%H:%M:%S.000Z"
    )


PERIOD = (f"--since={iso(SINCE)}", f"--until={iso(UNTIL)}")


def run_end(run_id, time_ns, details):
    names = {"job_id": run_id, "run_id": run_id, "job_kind": "run", "user": "vision"}
    end = event(EventKind.RUN_END, "It ended.", command="python a.py", duration_seconds=9, **names)
    return with_long_texts(end._replace(time_ns=time_ns), None, details, ())


class DaemonWithQueue(LabDaemon):
    """The lab's runs store their waits. A real daemon also books the queue, as this one does."""

    def _with_drain(self, point):
        queue = {"demand_waiting_seconds": 150.0} if point.measurement == GPU else {}
        return super()._with_drain(point).with_fields(queue)


def served(second):
    """A server makes 40 tokens a second, and its count begins again after an hour."""
    tags = (("job_id", "9"), ("scrape_id", str(second // 3600)))
    fields = {"served_tokens": 40 * (second % 3600), "requests_running": 3, "requests_waiting": 0}
    return Point(SERVER, tags, fields, SINCE + second * SECOND)


@pytest.fixture(scope="module", params=[InfluxServer, VictoriaServer])
def server(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="module")
def lab(server, tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("state"), server)
    for host in HOSTS:
        daemon, times = DaemonWithQueue(host, FIRST + 20 * HOUR), range(FIRST - SECOND, LAST, STEP)
        store.write([p for t in times for p in daemon.sample(t, STEP / SECOND)], host.name)
    both, neither = Details(throughput=WORK, profile=PROFILE), Details()
    ends = [run_end("a1", SINCE + HOUR, both), run_end("a2", SINCE + 2 * HOUR, neither)]
    store.write([*ends, *map(served, range(0, 7200, 5))], "demo")
    return store


@pytest.fixture
def ask(gpumon, lab):
    def ask(*command, period=PERIOD):
        done = gpumon(*command, "--json", *period, *lab.arguments)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    return ask


@pytest.fixture
def page(look, lab):
    def page(name, start=SINCE, end=UNTIL, interval="1h", **more):
        more |= {"database": lab.options["database"], "sums_lead": 4_102_444_800 - FIRST // SECOND}
        more["sums_lead"] = str(more["sums_lead"])
        return look(lab.server, name, SERIES, start / SECOND, end / SECOND, interval, **more)

    return page


def numbers(table, key, column):
    return {name: float(text) for name, text in rows(table, key, column) if text != "-"}


def near(expected):
    return pytest.approx(expected, abs=0.0051)


def test_usage(page, ask):
    read = page("usage")
    report = ask("report", "--by=project")
    hours = {Cause(each["cause"]).heading: each["gpu_hours"] for each in report["hours_by_cause"]}
    assert all(hours.values())
    work = hours.pop(Cause.AT_WORK.heading) + hours.pop(Cause.FAILED.heading)
    hours["At work, or on a job that failed"] = work
    assert numbers(read["By cause"], "Cause", "GPU-hours") == near(hours)

    by_account = ask("report", "--by=account")["rows"]
    expected = {row["account"]: row["gpu_hours"] for row in by_account if row["account"]}
    (namespace,) = (row for row in report["rows"] if row["project"] == "chatbot")
    shown = numbers(read["By Slurm account or namespace"], "Account or namespace", "GPU-hours")
    assert shown == near(expected | {"chatbot": namespace["gpu_hours"]})

    by_cause = ask("report", "--by=user,cause")["rows"]
    for column, cause in (("Waiting h", Cause.WAITING_FOR_INPUT), ("Hung h", Cause.HUNG)):
        expected = {row["user"]: row["gpu_hours"] for row in by_cause if row["cause"] == cause}
        shown = numbers(read["By user"], "User", column)
        assert {user: hours for user, hours in shown.items() if hours} == near(expected)

    jobs = {job["id"]: job for job in ask("jobs")["jobs"]}
    scheduled = {name: job for name, job in jobs.items() if job["kind"] == "scheduler"}
    assert any(job["in_period"]["gpu_hours"] < job["gpu_hours"] for job in scheduled.values())
    shown = numbers(read["By job, within the period"], "Job", "GPU-hours")
    assert {name: shown[name] for name in scheduled} == near(
        {name: job["in_period"]["gpu_hours"] for name, job in scheduled.items()}
    )
    shown = numbers(read["Jobs that ended"], "ID", "GPU h")
    assert shown == near({name: jobs[name]["gpu_hours"] for name in shown})
    assert set(rows(read["Jobs that ended"], "Missing h")) == {("-",)}

    models = ask("report", "--demand")["demand"]
    assert any(0 < model["none_free_hours"] < model["known_hours"] for model in models)
    for column, key in (
        ("Hours known", "known_hours"),
        ("Hours with none free", "none_free_hours"),
        ("GPU-hours that runs waited for", "run_waiting_gpu_hours"),
    ):
        expected = {model["model"]: model[key] for model in models}
        assert numbers(read["Hours with no GPU free"], "Model", column) == near(expected)
    free = {value for value in read["Free GPU time"]["Simulated A100 40GB"] if value is not None}
    assert read["GPUs that runs waited for"]["Simulated A100 40GB"][3] == pytest.approx(2)
    assert min(free) == 0 < max(free) <= 100
    assert read.get("Host-hours missing", ["0"]) == ["0"]


def test_throughput_profile_and_resources(page, ask):
    read, run = page("usage", only=END_TABLES), ask("job", "a1", period=())
    (row,) = rows(read["Throughput of runs"], "ID", "Steps", "Per step", "J/step", "Tokens/s")
    assert row == ("a1", "500", "250 ms", "120 J", "-")
    names = ("steps", "seconds_per_step", "joules_per_step", "tokens_per_second")
    assert [run["throughput"][name] for name in names] == [500, 0.25, 120, None]
    ((job_id, text),) = rows(read["Where the GPU waited"], "ID", "Where it waited")
    assert job_id == "a1"
    assert "in {function} ({file}:{line}), while loading data".format(**run["profile"][0]) in text

    measured = rows(read["Cores and RAM of jobs"], "ID", "Cores", "Peak RAM")
    job_id, cores, ram = measured[0]
    used = ask("job", job_id, period=())["resources"]
    assert cores == f"{used['cpu_cores_used']:.1f}"
    assert ram == f"{used['peak_ram_bytes'] / 2**30:.1f} GiB"


def test_a_servers_tokens_go_on_across_a_new_count(page):
    read = page("host", end=SINCE + 2 * HOUR, interval="5m", only=["Tokens a second"])
    rates = [rate for rate in read["Tokens a second"]["demo 9"] if rate is not None]
    assert len(rates) >= 24
    assert rates == pytest.approx([40] * len(rates), rel=0.05)


def test_the_sums_of_a_host_that_died_are_called_missing(page, lab):
    read = page("usage", end=LAST + 2 * HOUR, only=["Host-hours missing", "GPU-hours"])
    has_sums = isinstance(lab.server, InfluxServer)
    assert read.get("Host-hours missing") == ([str(len(HOSTS))] if has_sums else None)


def test_the_link_opens_the_same_period(gpumon, lab):
    (link,) = (each for each in dashboard("usage")["links"] if each["type"] == "link")
    values = {"pages": "", "__from": iso(SINCE), "__to": iso(UNTIL)}
    address = re.sub(r"\$\{(\w+):.*?\}", lambda match: values[match[1]], link["url"])
    reply = get(serve(gpumon, *lab.arguments).port, address)
    assert (reply.status, "grasping" in reply.text) == (200, True)


def test_waiting_runs_drains_and_silent_hosts_are_those_of_top(look, gpumon, lab):
    now = time.time_ns() // SECOND * SECOND
    options = {"series_name": "now"}
    for name, steps in (("waits", [LIVE_SECONDS] * 3), ("waited", [LIVE_SECONDS] * 2 + [6])):
        daemon = LabDaemon(HOSTS[2], now - DAY)  # its runs wait only at the live interval
        times = range(now - 12 * SECOND, now, 5 * SECOND)
        points = [p for t, step in zip(times, steps, strict=True) for p in daemon.sample(t, step)]
        lab.write([Point(PRESENCE, (), seen(times[0]), times[0]), *points], name, **options)
    for name, last, retired in (
        ("gone", now - 9 * DAY, None),
        ("retired", now - HOUR, now - MINUTE),
        ("came-back", now - 9 * DAY, now - 20 * DAY),
    ):
        agent = Point(AGENT, (), {"driver_up": 1, "gpus_up": 0}, last)
        marks = [Point(PRESENCE, (), seen(last), last), *([retirement(retired)] if retired else [])]
        lab.write([agent, *marks], name, **options)
    hosts = json.loads(gpumon("top", "--json", "--series_name=now", *lab.arguments).stdout)["hosts"]
    only = ["Silent hosts", "Waiting runs", "Drains and claims"]

    def page(name, end=now / SECOND):
        return look(
            lab.server, name, "now", end - 900, end, database=lab.options["database"], only=only
        )

    fleet = page("fleet")
    assert {host["host"] for host in hosts} == {"waits", "waited", "gone", "came-back"}
    assert rows(page("health")["Silent hosts"], "Host") == [("came-back",), ("gone",)]
    assert (fleet["Silent hosts"], fleet["Waiting runs"]) == (["2"], ["1"])
    listed = rows(fleet["Drains and claims"], "Host", "GPU", "Drained by", "Claimed by")
    assert [[cell for cell in row if cell.strip("-")] for row in listed] == [
        ["waited", "2", "admin"],
        ["waits", "2", "admin"],
        ["waits", "3", "robotics"],
    ]
    later = page("fleet", now / SECOND + 600)
    assert (later["Silent hosts"], later["Waiting runs"]) == (["4"], ["0"])


def seen(time_ns):
    return {"presence_seen_seconds": time_ns / SECOND}
