"""The Fleet page, and what all pages do after Back, a refused value or a changed password."""

import re
import time
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from gpumon.jobs.findings import kinds
from gpumon.model.claims import WaitingRun, queue_fields
from gpumon.model.periods import MINUTE, SECOND
from gpumon.model.states import GpuState
from gpumon.views.html.command_links import with_links
from gpumon.views.html.links import Address
from gpumon.web.errors import login_refused
from gpumon.web.pages import PAGES
from tests.stores import Store, agent, gpu, holder
from tests.web.client import GIB, HOSTILE, board, client_of, get, serve, write_fleet
from tests.web.test_browser import SCREENS, browser, faults, look_at, visit  # noqa: F401

# ruff: noqa: F811 (the fixtures are imported)
PORT_DOWN = "InfiniBand port mlx5_0:1 is down: check its cable and its switch port"
QUESTION = re.compile(r"gpumon (top|jobs?|report|health)\b(?! --(drain|resume|clear|retire))")
FORMS = {"/": "Free GiB", "/host?name=node1": "From", "/jobs": "From", "/usage": "From"}


def write_lab(store):
    """node1 is degraded and has a GPU in every state. node2 has a busy and a free GPU."""
    now_ns = time.time_ns() // SECOND * SECOND
    since = now_ns // SECOND - 600
    queue = queue_fields([WaitingRun("speech", since, 2, None, None)]) | {"waiting_runs": 1}
    drain = {"drained_since_seconds": since, "drained_by": "admin", "drained_reason": "a new fan"}
    claim = {"claimed_since_seconds": since, "claimed_by": "robotics"}
    host = {"host_health": 1, "host_health_reason": PORT_DOWN}
    hang = {"held_seconds": 5, "hang_since_seconds": since, "owner": {"job_id": "77"}}
    node1 = [
        board(now_ns, 0, gpu_state=GpuState.FAULTY, health=2, health_reason="Xid 48"),
        board(now_ns, 1, gpu_state=GpuState.DRAINED, **drain),
        board(now_ns, 2, 10, gpu_state=GpuState.BUSY),
        holder(now_ns, 2, **hang),
        board(now_ns, 3, gpu_state=GpuState.CLAIMED, **claim),
        board(now_ns, 4, gpu_state=GpuState.CLAIMED, **queue),
        board(now_ns, 5, gpu_state=GpuState.FREE, health=1, health_reason="it is hot"),
    ]
    store.write([*node1, agent(now_ns, 60).with_fields(host)])
    store.write([board(now_ns, 0, 10), board(now_ns, 1), agent(now_ns, 60)], host="node2")


def test_every_store_shows_drains_claims_waits_and_ports(store):
    write_lab(store)
    texts = ("a new fan", "by robotics for 10m", "for a waiting run", "speech for 2 GPUs")
    for path in ("/", "/?model=H100"):
        page = client_of(store).get(path).text
        assert [text for text in (*texts, PORT_DOWN, "job?id=77") if text not in page] == []
        assert "<h1>2 free</h1>" in page
        assert not QUESTION.search(page)
    hidden = client_of(store, web_hide_owners=True).get("/").text
    assert "seems to hang" in hidden
    assert not re.search("robotics|speech|vision|admin|id=77", hidden)


def test_without_a_daemon_every_store_says_why_nothing_is_free(store):
    store.write([gpu(time.time_ns() - 5 * MINUTE)])
    assert "No daemon writes to the store" in client_of(store).get("/").text
    store.write([gpu(time.time_ns(), processes=0, memory_used_bytes=0, memory_total_bytes=GIB)])
    for path in ("/", "/?free=1"):
        page = client_of(store).get(path).text
        assert "<h1>0 free</h1>" in page
        assert page.count("No daemon runs on node1") == page.count("Start gpumon record") == 1


def test_a_dead_host_whose_clock_was_ahead_is_not_on_offer(store):
    times = [time.time_ns() + ahead_ns for ahead_ns in (-11 * SECOND, 20 * MINUTE)]
    store.write(point for t in times for point in (board(t, 0), agent(t)))
    page = client_of(store).get("/?free=1").text
    assert "node1 may be down: its clock is ahead" in page
    assert 'class="tile' not in page


def test_a_live_host_whose_clock_is_ahead_is_shown_once_a_sample_has_arrived(
    visit, gpumon, tmp_path
):
    store = Store(tmp_path)

    def write():
        time_ns = time.time_ns() + 20 * MINUTE + 50 * SECOND
        store.write([board(time_ns, 0), agent(time_ns)])

    write()
    page = visit(serve(gpumon, *store.arguments), screen="phone")
    assert "may be down" in look_at(page, "clock-ahead")
    write()
    expect(page.locator("h1")).to_have_text("1 free")
    expect(page.locator(".note h3")).to_contain_text("The clock of node1 is 20m ahead")


@pytest.mark.parametrize("copies", [1, 20], ids=["large", "small"])
def test_the_filter_takes_a_gpu_for_the_memory_that_its_tile_shows(tmp_path, copies):
    sizes = [(39.55, 0), (22.49, 0), (79.6, 40.05), (79.6, 39.64), (24, 1.04)]
    now_ns, store = time.time_ns(), Store(tmp_path)
    boards = [
        board(now_ns, index, memory_total_bytes=int(total * GIB), memory_used_bytes=int(used * GIB))
        for index, (total, used) in enumerate(sizes * copies)
    ]
    store.write([*boards, agent(now_ns, 60)])
    client = client_of(store)

    def shown(path):
        tiles = re.findall(r'<li class="tile.*?</li>', client.get(path).text, re.DOTALL)
        pattern = r"<b>(?:GPU )?(\d+)</b>.*>([\d.]+)(?: of \d+)? GiB"
        return dict(re.search(pattern, tile, re.DOTALL).groups() for tile in tiles)

    amounts = shown("/")
    assert len(amounts) == len(boards)
    for number in map(str, range(len(sizes))):
        assert number in shown(f"/?free_gib={amounts[number]}")
    assert "0" in shown("/?free_gib=40")


@pytest.mark.parametrize("screen", SCREENS)
def test_a_filter_puts_free_gpus_first_and_still_names_a_new_fault(visit, gpumon, tmp_path, screen):
    write_lab(store := Store(tmp_path))
    page = visit(serve(gpumon, *store.arguments), screen=screen)
    look_at(page, f"fleet-lab-{screen}")
    page.get_by_label("Model").select_option("H100")
    page.get_by_role("button", name="Filter").click()
    states = ["free", "free", "busy", "claimed", "claimed", "busy", "faulty", "drained"]
    expect(page.locator(".tile .state strong")).to_have_text(states)
    expect(page.locator(".host h2 a").first).to_have_text("node2")
    look_at(page, f"fleet-filtered-{screen}")
    page.get_by_label("Only free").check()
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".tile")).to_have_count(2)
    lost = {"up": 0, "gpu_state": GpuState.DOWN, "health": 2, "health_reason": "it is lost"}
    store.write([gpu(time.time_ns(), 1, **lost)], host="node2")
    expect(page.get_by_role("link", name="GPU 1 of node2 does not answer")).to_be_visible()
    expect(page.locator(".tile")).to_have_count(1)


@pytest.mark.parametrize("has_script", [True, False])
def test_after_back_the_form_shows_what_the_page_shows(visit, faults, has_script):
    page = visit(faults, java_script_enabled=has_script)
    for path, label in FORMS.items():
        page.goto(path)
        field = page.get_by_label(label, exact=True)
        field.fill("40" if path == "/" else "2h")
        with page.expect_navigation():
            field.press("Enter")
        page.go_back(wait_until="networkidle")
        assert field.input_value() == "", path


def test_every_form_stays_after_a_refused_value_and_is_not_restored(tmp_path):
    write_fleet(store := Store(tmp_path))
    client = client_of(store)
    for path, page in PAGES.items():
        subject = {"host": "name=node1", "board": "uuid=GPU-2", "job": "id=77"}.get(path, "")
        text, tag = client.get(f"/{path}?{subject}").text, r'<form[^>]*class="filters[^>]*>'
        assert all('autocomplete="off"' in form for form in re.findall(tag, text)), path
        forms = re.findall(tag, text.partition('id="content"')[0])
        for name in {"free_gib", "since", "sort", "every", "where"} & {*page.parameters}:
            reply = client.get(f"/{path}?{subject}&{name}=-x")
            assert all(form in reply.text for form in forms), (path, name)
            if reply.status_code == 400:
                assert f'<a href="{path or "./"}{"?" * bool(subject)}{subject}">Open' in reply.text
    for path in ("/board?find=gone", "/job?id=77&other=gone"):
        assert 'value="gone"' in client.get(path).text, path
    assert "MIG 1g.10gb</option>" in client.get("/?free_gib=20000").text


def test_a_changed_password_is_no_outage(visit, gpumon, tmp_path):
    write_fleet(store := Store(tmp_path))
    first = serve(gpumon, *store.arguments, env={"GPUMON_WEB_PASSWORD": "the first password"})
    page = visit(first, http_credentials={"username": "any", "password": "the first password"})
    first.stop()
    gpumon.start(
        "serve", first.port, *store.arguments, env={"GPUMON_WEB_PASSWORD": "the second one"}
    )
    expect(page.get_by_role("alert")).to_contain_text("The password of these pages has changed")
    look_at(page, "changed-password")
    by_script = get(first.port, "/", password="the first password", **{"X-Requested-With": "fetch"})
    assert "WWW-Authenticate" not in by_script.headers
    with page.expect_response(lambda reply: reply.request.is_navigation_request()) as asked:
        page.get_by_role("link", name="Sign in again").click()
    assert asked.value.status == 401 and asked.value.header_value("WWW-Authenticate")


def test_a_changed_password_of_the_store_is_no_outage(influx, tmp_path):
    reply = client_of(Store(tmp_path, influx), password="the old password").get("/")
    assert reply.status_code == 503 and login_refused().title in reply.text
    assert "the old password" not in reply.text


def test_an_unknown_address_leads_home(visit, faults):
    page = visit(faults, "/no/such/page", "phone")
    look_at(page, "unknown-address")
    page.get_by_role("link", name="Fleet page").click()
    expect(page.locator("h1")).to_have_text("1 free")


@pytest.mark.parametrize("path", ["/fleet", "/jobs/", "/a/b/c"])
@pytest.mark.parametrize("kept_prefix", ["", "/lab/gpus"])
def test_an_unknown_address_leads_home_behind_a_proxy(tmp_path, path, kept_prefix):
    home = "http://localhost/lab/gpus"
    client = client_of(Store(tmp_path), web_url=home)
    reply = client.get(kept_prefix + path, headers={"Accept": "text/html"})
    assert reply.status_code == 404
    assert urljoin(home + path, re.search('<a href="(.*?)"', reply.text)[1]) == f"{home}/"


def test_advice_links_to_the_page_in_place_of_a_command(tmp_path):
    here = Address("job").but(since="7d")
    for name, kind in kinds().items():
        if name != "uneven_hosts":  # only the list of jobs has this finding, and shows no advice
            assert not QUESTION.search(with_links(kind.advice, here, True)), name
    text = with_links(f"{HOSTILE} (see gpumon health)", here, True)
    assert "<img" not in text and '<a href="health?since=7d">the Health page</a>' in text
    write_fleet(store := Store(tmp_path))
    for path in ("/job?id=gone", "/usage?job=gone", "/usage?wait=demand", "/job?id=77", "/health"):
        assert not QUESTION.search(client_of(store).get(path).text), path
