"""Each alert, as start.sh renders it, on a recording in which each host has one fault."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path

import pytest
import yaml

from gpumon.accounting.holders import by_owner
from gpumon.model.catalogue import PRESENCE
from gpumon.model.periods import DAY_SECONDS as DAY
from gpumon.model.periods import SECOND
from gpumon.model.points import Labels, Point, make_tags
from gpumon.model.xids import xid_event
from gpumon.queries.presence import retirement
from gpumon.storage.influx.lines import Encoder
from tests.stack.queries import GRAFANA, expand
from tests.stack.recording import MINUTE, START, agent, down, gpu, gpu_tags, record
from tests.support import ROOT, program, wait_for

SERIES = "a/b & c-d"
BEGINS, ENDS, LENGTH = 15 * MINUTE, 80 * MINUTE, 115 * MINUTE
STEP = 30
# Each host is named after its fault.
FIRES = {
    "down": "gpumon-gpu-down",
    "missing": "gpumon-gpu-missing",
    "no-driver": "gpumon-gpu-missing",
    "silent": "gpumon-agent-silent",
    "faulty": "gpumon-gpu-faulty",
    "degraded": "gpumon-gpu-degraded",
    "switch": "gpumon-host-faulty",
    "port": "gpumon-host-degraded",
    "idle": "gpumon-held-but-idle",
    "backlog": "gpumon-backlog-growing",
    "hang": "gpumon-job-hang",
    "loss": "gpumon-points-lost",
}
LONG_SILENT = "gpumon-agent-long-silent"  # only in Grafana
HARMLESS = ("healthy", "application-xid", "briefly-degraded", "often-idle", "steady-backlog")
HARMLESS += ("waiting-server",)


def sample(host, second):
    fault = host if BEGINS <= second < ENDS else None
    if fault == "silent":
        return []
    is_always_idle = fault in ("idle", "waiting-server")
    is_idle = is_always_idle or (fault == "often-idle" and second % (20 * MINUTE) > 0)
    is_degraded = fault == "degraded" or (fault == "briefly-degraded" and second % 900 < MINUTE)
    health = 2 if fault == "faulty" else int(is_degraded)
    first = by_owner(gpu(host, 0, 300, 0 if is_idle else 90, ["vision"], health=health))
    if fault == "hang":
        first[1].fields["hang_since_seconds"] = float(START + BEGINS)
    if is_idle:
        since = BEGINS if is_always_idle else second - second % (20 * MINUTE)
        first[1].fields["idle_since_seconds"] = float(START + since)
    if command := {"waiting-server": "VLLM::EngineCore", "idle": "python train_vllm.py"}.get(host):
        first[1] = first[1]._replace(tags=make_tags(dict(first[1].tags) | {"command": command}))
    second_gpu = {"down": down(host, 1), "missing": []}.get(fault, gpu(host, 1))
    points = [] if host == "no-driver" else first + second_gpu
    if fault == "application-xid" and second % (10 * MINUTE) == 0:
        points.append(xid_event(31, gpu_tags(host, 0)))
    backlog = {"backlog": 700 * (second - BEGINS), "steady-backlog": 50_000}.get(fault, 0)
    machine = {
        "driver_up": fault != "no-driver",
        "host_health": 2 * (fault in ("switch", "no-driver")) + (fault == "port"),
        "dropped_points": min(max(0, second - BEGINS), ENDS - BEGINS) if host == "loss" else 7,
    }
    return [*points, agent(points, spool_bytes=backlog, **machine)]


def start_grafana(folder, store="influxdb"):
    """Returns the environment that Grafana would start with."""
    given = {"GF_PATHS_PROVISIONING": str(folder), "GPUMON_STORE": store}
    given["GPUMON_WEB_URL"] = "https://lab.example.org/a&b/"
    done = subprocess.run(
        ["sh", GRAFANA / "start.sh", "env"],
        env={"PATH": os.environ["PATH"], "GPUMON_SERIES_NAME": SERIES, **given},
        capture_output=True,
        text=True,
        check=True,
    )
    return dict(line.split("=", 1) for line in done.stdout.splitlines())


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    start_grafana(folder := tmp_path_factory.mktemp("provisioning"))
    (group,) = yaml.safe_load((folder / "alerting/gpumon.json").read_text())["groups"]
    return group["rules"]


@pytest.fixture(scope="module")
def firing(influx, rules):
    influx.query("CREATE DATABASE alerts")
    for host in (*FIRES, *HARMLESS):
        influx.write("alerts", record(SERIES, host, lambda s, h=host: sample(h, s), LENGTH, STEP))

    def breaching(rule, now):
        query, _, threshold = rule["data"]
        text = expand(query["model"]["query"], "", now - query["relativeTimeRange"]["from"], now)
        last = {}
        for row in influx.query(text, "alerts"):
            del row["time"]
            _, value = row.popitem()
            if value is not None:
                last[tuple(row.items())] = value
        evaluator = threshold["model"]["conditions"][0]["evaluator"]
        sign = {"gt": 1, "lt": -1}[evaluator["type"]]
        return {tags for tags, value in last.items() if sign * (value - evaluator["params"][0]) > 0}

    def firing(second):
        """A rule fires for the series that breach it in every minute of its pending time."""
        for rule in rules:
            pending = int(rule["for"][:-1]) * {"s": 1, "m": 60, "h": 3600}[rule["for"][-1]]
            series = breaching(rule, START + second)
            for ago in range(MINUTE, pending + 1, MINUTE):
                series = series and series & breaching(rule, START + second - ago)
            yield from ((rule, dict(tags)) for tags in series)

    return lambda second: list(firing(second))


def test_all_is_quiet_before_the_faults(firing):
    assert firing(BEGINS - 1) == []


@pytest.mark.parametrize("late", [1, 59])  # in a minute that has just begun, and one nearly over
def test_each_fault_fires_its_own_alert_and_no_other(firing, rules, late):
    fired = firing(ENDS - MINUTE + late)
    assert sorted((tags["host"], rule["uid"]) for rule, tags in fired) == sorted(FIRES.items())
    assert {*FIRES.values(), LONG_SILENT} == {rule["uid"] for rule in rules}
    for rule, tags in fired:
        named = re.findall(r"\.Labels\.(\w+)", rule["annotations"]["summary"])
        assert "host" in named and all(tags[name] for name in named)
        assert rule["annotations"]["description"]


def test_every_alert_clears(firing):
    assert firing(LENGTH) == []


def test_alerts_of_a_present_state_clear_within_minutes(firing):
    assert [tags["host"] for _, tags in firing(ENDS + 3 * MINUTE)] == ["loss"]
    assert firing(ENDS + 6 * MINUTE) == []


def marked_host(host, days, retired_day=None):
    """Returns the lines of a daemon that ran for these days, with a sample and a mark on each."""
    times = [START + day * DAY for day in days]
    points = [Point(PRESENCE, (), {"presence_seen_seconds": float(t)}, t * SECOND) for t in times]
    points += [agent([])._replace(time_ns=t * SECOND) for t in times]
    if retired_day is not None:
        points.append(retirement((START + retired_day * DAY) * SECOND))
    return [*map(Encoder(Labels("gpu_measurements", (("host", host),))).line, points)]


@pytest.mark.parametrize("store", ["influxdb", "victoria"])
@pytest.mark.parametrize("has_retired", [False, True])
def test_a_silent_host_keeps_its_alert_until_it_is_retired(
    request, influx, database, store, has_retired
):
    lines = marked_host("gone", range(3)) + marked_host("running", range(21))
    if has_retired:
        lines += marked_host("retired", range(3), 4) + marked_host("came-back", [0, 6], 4)
    now, text = START + 20 * DAY + MINUTE, "".join(lines)
    if store == "victoria":
        (server := request.getfixturevalue("victoria")).write(database, text)
        (group,) = json.loads((GRAFANA / "prometheus/rules.json").read_text())["groups"]
        (rule,) = (each for each in group["rules"] if each["alert"] == "GpumonAgentSilent")
        wait_for(lambda: server.export("gpu_measurements_agent_gpus_up"))
        hosts = {each["metric"]["host"] for each in server.promql(rule["expr"], time=now)}
    else:
        influx.query(f"CREATE DATABASE {database}")
        influx.write(database, text)
        (group,) = json.loads((GRAFANA / "influxdb/alerts.json").read_text())["groups"]
        (data,) = (each["data"][0] for each in group["rules"] if each["uid"] == LONG_SILENT)
        query = data["model"]["query"].replace("gpuseries", "gpu_measurements")
        query = expand(query, "", now - data["relativeTimeRange"]["from"], now)
        hosts = {row["host"] for row in influx.query(query, database) if row["count"]}
    assert hosts == ({"gone", "came-back"} if has_retired else {"gone"})


def scraped(hosts, restarts=(), gap=0, sample=sample):
    """Returns promtool's input series. After each restart and its gap, the pod has a new IP."""
    values = defaultdict(lambda: ["stale"] * (LENGTH // STEP))
    for host, second in product(hosts, range(0, LENGTH, STEP)):
        if any(restart <= second < restart + gap for restart in restarts):
            continue
        address = f"10.0.0.{sum(restart <= second for restart in restarts)}:9835"
        target = (("host", host), ("instance", address), ("cluster", "a"))
        for point in sample(host, second):
            labels = ",".join(f'{k}="{v}"' for k, v in (*target, *point.tags))
            prefix = Labels("gpu_measurements", ()).name(point.measurement)
            for name, value in point.fields.items():
                if not isinstance(value, str):
                    value -= START * name.endswith("since_seconds")  # promtool's clock starts at 0
                    values[f"{prefix}_{name}{{{labels}}}"][second // STEP] = str(value)
    return [{"series": name, "values": " ".join(each)} for name, each in values.items()]


def alerts_at(second, fired, selector='alertstate="firing"'):
    """Returns promtool's check that the hosts in `fired` have one alert each, and no other host."""
    names = {host: name.title().replace("-", "") for host, name in fired.items()}
    return {
        "expr": f"count by (host, alertname) (ALERTS{{{selector}}})",
        "eval_time": f"{second}s",
        "exp_samples": [
            {"labels": f'{{host="{host}",alertname="{name}"}}', "value": 1}
            for host, name in names.items()
        ],
    }


def check_in_promtool(series, *checks):
    test = {"interval": f"{STEP}s", "input_series": series, "promql_expr_test": checks}
    rules = {"rule_files": [str(GRAFANA / "prometheus/rules.json")], "tests": [test]}
    Path("test.yml").write_text(json.dumps(rules))
    command = [program("promtool"), "test", "rules", "test.yml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("restarts", "gap"),
    [((), 0), ((BEGINS,), 5 * MINUTE), ((ENDS - 3 * MINUTE,), 0)],
    ids=["one pod", "a reboot as the fault begins", "a new pod during the fault"],
)
def test_prometheus_fires_the_same_alerts_for_the_same_faults(restarts, gap):
    tagged = {host: name for host, name in FIRES.items() if host not in ("silent", "hang")}
    check_in_promtool(
        scraped((*FIRES, *HARMLESS), restarts, gap),
        alerts_at(BEGINS - MINUTE, {}),
        alerts_at(ENDS - 2 * MINUTE, FIRES),
        alerts_at(ENDS - MINUTE, FIRES),
        alerts_at(ENDS - MINUTE, tagged, 'alertstate="firing",cluster="a"'),
        alerts_at(ENDS - MINUTE, {}, 'instance!=""'),  # or each new pod would send it again
        alerts_at(LENGTH - MINUTE, {}),
    )


def test_prometheus_sees_points_that_a_new_pod_lost_before_its_first_scrape():
    def counts(host, second):
        before, after = {"loss": (0, 3), "earlier-loss": (7, 0)}[host]
        return [agent([], dropped_points=before if second < BEGINS else after)]

    check_in_promtool(
        scraped(["loss", "earlier-loss"], [BEGINS], MINUTE, counts),
        alerts_at(BEGINS + 2 * MINUTE, {"loss": FIRES["loss"]}),
        alerts_at(BEGINS + 7 * MINUTE, {}),
    )


def test_a_rule_can_be_turned_off_or_given_another_duration(tmp_path):
    changes = "--alert_rules=gpu-faulty=10m,held-but-idle=off"
    subprocess.run(
        [sys.executable, "-m", "grafana.source", tmp_path, changes], cwd=ROOT, check=True
    )
    for name in ("influxdb/alerts.json", "prometheus/rules.json"):
        (group,) = json.loads((tmp_path / name).read_text())["groups"]
        names = {rule.get("uid") or rule["alert"] for rule in group["rules"]} - {LONG_SILENT}
        assert len(names) == len(set(FIRES.values())) - 1
        (faulty,) = (each for each in group["rules"] if "no work." in str(each["annotations"]))
        assert faulty["for"] == "10m"


def test_rules_use_the_provisioned_data_source(rules):
    (source,) = yaml.safe_load((GRAFANA / "influxdb/datasource.yml").read_text())["datasources"]
    assert {rule["data"][0]["datasourceUid"] for rule in rules} == {source["uid"]}


@pytest.mark.parametrize("store", ["influxdb", "prometheus"])
def test_the_fleet_is_the_home_page(tmp_path, store):
    environment = start_grafana(tmp_path, store)
    with open(environment["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]) as file:
        home = json.load(file)
    (source,) = yaml.safe_load((tmp_path / "datasources/gpumon.yml").read_text())["datasources"]
    assert home["title"].startswith("Fleet")
    assert home["templating"]["list"][0]["query"] == source["type"]
    (provider,) = yaml.safe_load((tmp_path / "dashboards/gpumon.yml").read_text())["providers"]
    usage = Path(environment[provider["options"]["path"][1:]], "usage.json").read_text()
    committed = (GRAFANA / store / "dashboards/usage.json").read_text()
    assert usage != committed
    assert usage == committed.replace("http://127.0.0.1:9836", "https://lab.example.org/a&b")
