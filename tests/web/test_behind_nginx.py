"""The pages behind a real nginx, which takes its path prefix off or leaves it on."""

import contextlib
import html
import re
from urllib.parse import quote, urljoin, urlsplit

import pytest

from gpumon.web.pages import PAGES
from tests.stores import Store
from tests.support import free_port
from tests.web.client import serve, write_fleet
from tests.web.nginx import NAME, Nginx, manuals_location

PASSWORD = "sésame: open"


@pytest.fixture(params=["prefix taken off", "prefix left on"])
def proxy_at(request, gpumon, tmp_path):
    """Gives a function that starts the pages, and nginx before them at a path prefix."""
    write_fleet(store := Store(tmp_path))

    def start(prefix):
        url = f"--web_url=https://{NAME}{quote(prefix)}"
        port = serve(gpumon, *store.arguments, url, env={"GPUMON_WEB_PASSWORD": PASSWORD}).port
        location = manuals_location(prefix, port)
        if request.param == "prefix left on":
            location = location.replace(f"{port}/;", f"{port};")
        return stack.enter_context(Nginx(tmp_path / "nginx", location))

    with contextlib.ExitStack() as stack:
        yield start


def test_the_pages_need_a_password_and_recording_goes_on_without_them(gpumon, driver):
    port, url = free_port(), f"--web_url=https://{NAME}/gpus"
    refused = gpumon("serve", port, url)
    assert refused.returncode == 2 and "GPUMON_WEB_PASSWORD" in refused.stderr
    daemon = gpumon.start("record", "--web", port, url)
    daemon.wait_for_output("Recording 2 GPUs")
    assert daemon.stop() == 0 and "without the pages" in daemon.output()


def crawl(proxy, start):
    """Follows one link to each path. Returns the replies by path."""
    replies, waiting = {}, [start]
    while waiting:
        if (path := urlsplit(address := waiting.pop(0)).path) not in replies:
            replies[path] = reply = proxy.get(address, password=PASSWORD)
            page = reply.text if reply.headers["Content-Type"].startswith("text/html") else ""
            links = re.findall(r'(?:href|src|action)="([^"#]+)"', page)
            waiting += [urljoin(address, html.unescape(link)) for link in links]
    return replies


# The last three prefixes are also paths of the pages themselves.
@pytest.mark.parametrize("prefix", ["", "/gpus", "/lab/größe", "/usage", "/api", "/static"])
def test_every_link_stays_under_the_prefix_and_leads_to_its_page(proxy_at, prefix):
    proxy, base = proxy_at(prefix), f"{quote(prefix)}/"
    replies = crawl(proxy, base)
    assert [path for path in replies if not path.startswith(base)] == []
    assert {path: reply.status for path, reply in replies.items() if reply.status != 200} == {}
    shown = {path: re.findall(r'class="page-(\w+)', replies[base + path].text) for path in PAGES}
    assert shown == {path: [path or "fleet"] for path in PAGES}
    assert replies[f"{base}usage.csv"].headers["Content-Type"].startswith("text/csv")
    assert len(proxy.get(f"{base}api/v1/top", password=PASSWORD).json["hosts"]) == 2


def test_the_password_and_the_host_name_are_checked_through_the_proxy(proxy_at):
    proxy = proxy_at("/gpus")
    for path in ("/gpus/", "/gpus/api/v1/top", "/gpus/static/site.js"):
        statuses = [proxy.get(path, password=each).status for each in (None, "x", PASSWORD)]
        assert statuses == [401, 401, 200]
    assert proxy.get("/gpus/").headers["Www-Authenticate"].startswith("Basic ")
    names = (f"{NAME}:{proxy.port}", NAME.upper(), "other.example.org")
    statuses = [proxy.get("/gpus/", password=PASSWORD, Host=name).status for name in names]
    assert statuses == [200, 200, 403]
    assert "Content-Security-Policy" in proxy.get("/gpus/", password=PASSWORD).headers
    assert urlsplit(proxy.get("/gpus").headers["Location"]).path == "/gpus/"
