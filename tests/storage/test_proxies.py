"""Each store behind a real nginx: hidden headers, a prefix, few paths, and nginx's own answers."""

import contextlib
import json
import random
import socket

import pytest

from gpumon.commands.doctor_store import check_store
from gpumon.config.settings import load_settings
from gpumon.model.catalogue import EVENT, PROCESS
from gpumon.model.checks import OK, PROBLEM
from gpumon.model.errors import Failure
from gpumon.model.periods import DAY, Period
from gpumon.storage.choice import open_reader
from gpumon.storage.influx import admin
from gpumon.storage.influx.delivery import Delivery, TryLater
from gpumon.storage.influx.server import Server
from gpumon.storage.reader import Reduce
from tests.servers import Nginx, PrometheusServer
from tests.stores import Store, at, happening, holder
from tests.support import free_port, wait_for

ALWAYS = Period(at(0), at(0) + DAY)
HELD = {"seconds": Reduce("sum", "held_seconds")}
HEADERS = ("X-Server-Hostname", "X-Influxdb-Version", "X-Influxdb-Build", "X-Request-Id")
HIDDEN = "".join(f"proxy_hide_header {name};" for name in HEADERS)
KINDS = {"influx": admin.INFLUXDB, "shared_victoria": admin.VICTORIA}
# The path in the user's URL, and nginx's locations. UPSTREAM stands for the store's URL.
LAYOUTS = {
    "root": ("", "location / { proxy_pass UPSTREAM; }"),
    "prefix": ("/gpu/db", "location /gpu/db/ { proxy_pass UPSTREAM/; }"),
    "prefix named influx": ("/influx", "location /influx/ { proxy_pass UPSTREAM/; }"),
    "no ping": ("", "location /ping { return 404; } location / { proxy_pass UPSTREAM; }"),
}
VICTORIA_LAYOUTS = {
    "nginx's error pages": (
        "",
        "proxy_intercept_errors on; error_page 400 /error;"
        " location /error { return 400; } location / { proxy_pass UPSTREAM; }",
    ),
    "its own influx path": ("/influx", LAYOUTS["root"][1]),
    "both influx paths": ("/influx/influx", LAYOUTS["prefix named influx"][1]),
    "a cluster's paths": (
        "/insert/0/influx",
        "location /insert/0/influx/ { proxy_pass UPSTREAM/; }"
        " location /select/0/prometheus/ { proxy_pass UPSTREAM/; }",
    ),
}


@pytest.fixture
def nginx(tmp_path_factory):
    """Starts an nginx before a URL, and returns its own URL."""
    with contextlib.ExitStack() as stack:

        def start(upstream, directives):
            proxy = Nginx(
                tmp_path_factory.mktemp("nginx"), directives.replace("UPSTREAM", upstream)
            )
            return stack.enter_context(proxy).url

        yield start


@pytest.fixture(params=KINDS)
def store(request, tmp_path):
    store = Store(tmp_path, request.getfixturevalue(request.param))
    store.kind = KINDS[request.param]
    return store


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """A Prometheus, and the port on which it scrapes a daemon."""
    port = free_port()
    with PrometheusServer(tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{port}") as server:
        yield server, port


@pytest.fixture(params=[*KINDS, "prometheus"])
def any_url(request, tmp_path):
    """The settings for reading each kind of server."""
    if request.param == "prometheus":
        return {"host": request.getfixturevalue("prometheus")[0].url}
    return Store(tmp_path, request.getfixturevalue(request.param)).options


@pytest.fixture
def hung():
    """The URL of a port that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def kind_of(options):
    with contextlib.closing(Server(load_settings(options).endpoint)) as server:
        return admin.identify(server).kind


def messages(store):
    with store.reader() as reader:
        return [event.fields["message"] for event in reader.events(ALWAYS, 1000)]


def failed_read(options):
    with (
        pytest.raises(Failure) as caught,
        contextlib.closing(open_reader(load_settings(options))) as reader,
    ):
        reader.reduce(PROCESS, HELD, ALWAYS, [])
        reader.extent(ALWAYS)
    return caught.value


def failed_write(options):
    server = Server(load_settings(options).endpoint)
    with contextlib.closing(server), pytest.raises(TryLater) as caught:
        Delivery(server, None, None).send([b"m v=1\n"], None)
    return caught.value


def assert_works_at(store, url):
    store.options["host"] = url
    store.write([happening(at(1), "run_end", message="Its text."), holder(at(1), held_seconds=5)])
    assert kind_of(store.options) == store.kind
    assert messages(store) == ["Its text."]
    with store.reader() as reader:
        assert reader.reduce(PROCESS, HELD, ALWAYS, [])[0].fields == {"seconds": 5}
        assert reader.tag_names(EVENT) == ["host", "kind"]
    assert {check.level for check in check_store(store.doctors_settings())} == {OK}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_store_is_written_and_read_with_its_headers_hidden(store, nginx, layout):
    path, locations = LAYOUTS[layout]
    assert_works_at(store, nginx(store.server.url, HIDDEN + locations) + path)


@pytest.mark.parametrize("store", ["shared_victoria"], indirect=True)
@pytest.mark.parametrize("layout", VICTORIA_LAYOUTS)
def test_victoriametrics_is_known_in_each_layout(store, nginx, layout):
    path, locations = VICTORIA_LAYOUTS[layout]
    assert_works_at(store, nginx(store.server.url, HIDDEN + locations) + path)


@pytest.mark.parametrize("store", ["shared_victoria"], indirect=True)
def test_a_single_victoriametrics_is_read_under_influx_with_no_proxy(store):
    assert_works_at(store, f"{store.server.url}/influx")


def test_texts_arrive_through_a_proxy_that_passes_only_writes(store, nginx):
    locations = "location /write { proxy_pass UPSTREAM; } location / { return 403; }"
    url = nginx(store.server.url, HIDDEN + locations)
    store.options["host"] = url
    store.write([happening(at(1), "run_end", message="Its text.")])
    store.options["host"] = store.server.url
    assert messages(store) == ["Its text."]


def test_the_retention_is_set_on_an_influxdb_whose_version_is_hidden(
    gpumon, driver, influx, nginx, database
):
    url = nginx(influx.url, HIDDEN + LAYOUTS["root"][1])
    gpumon(url, "admin", "pw", database, "--retention_duration=3d", "--duration=0.1")
    (policy,) = influx.query(f"SHOW RETENTION POLICIES ON {database}")
    assert policy["duration"] == "72h0m0s"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_prometheus_is_read_through_a_proxy(gpumon, driver, prometheus, nginx, layout):
    (server, port), (path, locations) = prometheus, LAYOUTS[layout]
    name = f"--hostname=node{[*LAYOUTS].index(layout)}"
    host = ("--host", nginx(server.url, HIDDEN + locations) + path, name)
    gpumon.start("--prometheus", port, name)
    assert kind_of({"host": host[1]}) == admin.PROMETHEUS
    shown = wait_for(
        lambda: '"uuid"' in (text := gpumon("top", "--json", *host).stdout) and text, 90
    )
    assert len(json.loads(shown)["hosts"][0]["gpus"]) == 2


def test_a_body_limit_loses_no_point_and_no_text(store, nginx):
    store.options["host"] = nginx(store.server.url, "client_max_body_size 4k;" + LAYOUTS["root"][1])
    rng = random.Random(0)
    said = [rng.randbytes(100).hex() for _ in range(200)]  # gzip cannot shrink them much
    store.write(happening(at(n), "run_end", message=text) for n, text in enumerate(said))
    assert messages(store) == said


def test_a_body_limit_that_nothing_fits_is_named(any_url, nginx):
    options = any_url | {
        "host": nginx(any_url["host"], "client_max_body_size 5;" + LAYOUTS["root"][1])
    }
    for error in (failed_read(options), failed_write(options)):
        assert error.cause == 413
        assert "client_max_body_size" in str(error)


def test_a_gateway_timeout_is_not_blamed_on_the_url(any_url, nginx, hung):
    slow = r"/(write|query|query_range|values)$"
    locations = (
        f"location ~ {slow} {{ proxy_pass {hung}; proxy_read_timeout 50ms; }} {LAYOUTS['root'][1]}"
    )
    options = any_url | {"host": nginx(any_url["host"], locations)}
    for error in (failed_read(options), failed_write(options)):
        assert error.cause == 504
        assert "proxy_read_timeout" in str(error)
        assert "Check the URL" not in str(error)


def test_a_server_that_is_down_behind_its_proxy_is_not_blamed_on_the_url(nginx):
    options = {"host": nginx(f"http://127.0.0.1:{free_port()}", LAYOUTS["root"][1])}
    for error in (failed_read(options), failed_write(options)):
        assert error.cause == 502
        assert "Check the URL" not in str(error)


def test_a_redirect_names_the_url_to_use(any_url, nginx):
    target = any_url["host"]
    with_login = target.replace("//", "//someone:hunter2@")
    options = any_url | {"host": nginx(with_login, "return 308 UPSTREAM$request_uri;")}
    *_, check = check_store(load_settings(options))
    assert check.level == PROBLEM
    for text in (str(failed_read(options)), str(failed_write(options)), check.text):
        assert f"HTTP 308: a redirect to {target}. " in text
