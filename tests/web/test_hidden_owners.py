"""--web_hide_owners, on every route and each store."""

import contextlib
import re
from urllib.parse import urlencode

import pytest

from gpumon.model.catalogue import OWNER_TAGS
from gpumon.model.periods import SECOND, iso_time
from tests.receivers import Webhook
from tests.stores import Store
from tests.support import wait_for
from tests.web.client import GIB, client_of, get, serve, text_of
from tests.web.marked_fleet import MARK, OWNER, write_marked_fleet

JOB_ID = OWNER["job_id"]
JOB_ROUTES = {"/jobs", "/jobs.csv", "/job", "/api/v1/jobs", "/api/v1/job/<name>"}
# The parameters without which a route shows nothing. A new route must answer 200 with these.
REQUIRED = {"/host": "name=node1", "/board": "uuid=GPU-1", "/job": f"id={JOB_ID}"}
VARIANTS = (
    "",
    "by=gpu",
    "by=model",
    "by=rack",
    "wait=budgets",
    "wait=demand",
    "by=nothing",
    "gpus=1",
    "gpu=1",
    "since=9d&until=8d",
)
SPELLINGS = (
    *(*OWNER_TAGS, "job", "group", "account", "USER", "Job", "Group", "ACCOUNT", " user "),
    *("job name", "job-id", "job.id", "JOB-ID", "JobId", "pod/name", "run_id", "gpumon_texts"),
)


def answers(client):
    """Asks each route of the application. Returns the replies by route and variant."""
    replies = {}
    for route in client.application.url_map.iter_rules():
        path = re.sub("<.*>", JOB_ID, route.rule.replace("<path:filename>", "site.js"))
        for variant in VARIANTS:
            query = f"{REQUIRED.get(route.rule, '')}&{variant}"
            replies[route.rule, variant] = client.get(path, query_string=query)
    return replies


def marked_routes(replies):
    """A page repeats the ID that the visitor typed, which tells nothing."""
    texts = {key: f"{reply.headers}{text_of(reply)}" for key, reply in replies.items()}
    return {key[0] for key, text in texts.items() if MARK in text.replace(f"id={JOB_ID}", "")}


def test_no_route_shows_an_owner(store, tmp_path):
    write_marked_fleet(store)
    files = {name: tmp_path / f"{name}.csv" for name in ("projects", "budgets")}
    files["projects"].write_text(f"user,project\n{OWNER['user']},{MARK}-project\n")
    files["budgets"].write_text(f"user,gpu_hours,every\n{OWNER['user']},10,week\n")
    shown = marked_routes(answers(client_of(store, **files)))
    assert "/api/v1/budgets" in shown
    assert shown >= {"/", "/host", "/health", "/usage", "/usage.csv", "/api/v1/top", *JOB_ROUTES}
    assert "/usage.xlsx" in shown
    replies = answers(client_of(store, web_hide_owners=True, **files))
    assert marked_routes(replies) == set()
    statuses = {route: reply.status_code for (route, extra), reply in replies.items() if not extra}
    forbidden = {*JOB_ROUTES, "/api/v1/budgets"}
    assert statuses == {route: 403 if route in forbidden else 200 for route in statuses}
    assert [key for key, reply in replies.items() if reply.status_code >= 500] == []


@pytest.mark.parametrize("period", [{}, {"since": "9d", "until": "8d"}], ids=["data", "no data"])
def test_a_grouping_or_filter_by_owner_is_forbidden_in_any_spelling(store, period):
    write_marked_fleet(store)
    client = client_of(store, web_hide_owners=True)
    queries = [{"by": name} for name in SPELLINGS]
    for name in SPELLINGS:
        queries += [{"by": f"host,{name}"}, {"by": f"nothing, {name},"}, {"by": [name, "host"]}]
    for value in (JOB_ID, "nobody"):
        queries += [{"user": value}, {"job": value}, {"project": value}]
        queries += [{"where": f"{name}={value}"} for name in SPELLINGS]
    statuses = {
        (address := f"{path}?{urlencode(query | period, True)}"): client.get(address).status_code
        for query in queries
        for path in ("/usage", "/usage.csv", "/api/v1/report", "/jobs")
    }
    assert {address: status for address, status in statuses.items() if status != 403} == {}


def test_totals_and_holders_stay_right(store):
    now_ns = write_marked_fleet(store)
    plain, hiding = client_of(store), client_of(store, web_hide_owners=True)
    since, until = (iso_time(now_ns + s * SECOND)[:19] + "Z" for s in (-3600, 1))
    for by in ("host", "gpu", "model", "rack", "rack,model"):
        path = f"/api/v1/report?since={since}&until={until}&by={by}"
        report = hiding.get(path).json
        assert report == plain.get(path).json | {"runs": []}
        assert report["total"]["gpu_hours"] == pytest.approx(600 / 3600)
    holders = hiding.get("/api/v1/top").json["hosts"][0]["gpus"][1]["holders"]
    assert [each["memory_used_bytes"] for each in holders] == [20 * GIB, 10 * GIB]
    assert [each["user"] for each in holders] == ["hidden"] * 2
    assert 'class="owner"' not in hiding.get("/").text


def test_messages_still_name_the_owners(gpumon, tmp_path):
    write_marked_fleet(store := Store(tmp_path))
    with contextlib.closing(Webhook()) as hook:
        port = serve(gpumon, *store.arguments, "--web_hide_owners", "--notify", hook.url).port
        wait_for(lambda: OWNER["user"] in str(hook.messages))
        assert MARK not in get(port, "/api/v1/top").text
