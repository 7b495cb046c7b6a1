import contextlib
import itertools
import os
import signal
from urllib.parse import urlsplit

import pytest

from tests.later_influx import LaterInflux
from tests.scripted import Scripted
from tests.servers import InfluxServer, VictoriaServer
from tests.standin import Driver
from tests.stores import OwnServer, Store
from tests.support import Gpumon, isolate

# Machines that run only the GPU tests may lack hypothesis.
with contextlib.suppress(ImportError):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "quick",
        derandomize=True,
        deadline=None,
        max_examples=50,
        suppress_health_check=[HealthCheck.too_slow],
    )
    settings.load_profile("quick")

# The URL, with its login, of a server that takes the place of all stores.
OWN_SERVER = os.environ.get("TEST_SERVER")

_PROCESS_FIXTURES = {"gpumon", "influx", "own_influx", "victoria", "shared_victoria", "scripted"}
_PROCESS_FIXTURES |= {"browser", "hook", "mail", "visdom"}
_database_numbers = itertools.count()

# A shell's `&` and nohup ignore these, and the commands that tests start would inherit that.
# A handler that does nothing protects pytest alike, and is not inherited.
for _number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)


def _needs_a_process(item):
    """Whether a test needs a server, a browser, the gpumon command or another program."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    store = parameters.get("store") or parameters.get("any_store") or "history"
    runs_tools = item.path.parent.name == "stack"  # such as helm, promtool and make
    return runs_tools or store != "history" or not _PROCESS_FIXTURES.isdisjoint(item.fixturenames)


@pytest.hookimpl(tryfirst=True)  # before -m selects tests
def pytest_collection_modifyitems(items):
    for item in filter(_needs_a_process, items):
        item.add_marker("slow")
    for item in items:
        if item.path.parent.name == "vm":
            item.add_marker("vm")
            item.add_marker(pytest.mark.timeout(3600))  # emulation is slow
    # A process cannot unload the stand-in, so tests of the real driver go first.
    items.sort(key=lambda item: item.get_closest_marker("gpu") is None)


def _forbid_skip_in_ci(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"No test may be skipped in CI. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _forbid_skip_in_ci((yield))


@pytest.fixture(scope="session", autouse=True)
def isolated_session(tmp_path_factory):
    """Fixtures of a wider scope start before `isolated`, and need the same protection."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        isolate(tmp_path_factory.mktemp("session"), tmp_path_factory.mktemp("root"), monkeypatch)
        yield


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    isolate(tmp_path, tmp_path_factory.mktemp("root"), monkeypatch)
    # An earlier test's burst of events would date this one's up to a second ahead.
    monkeypatch.setattr("gpumon.model.events._event_clock._last_ms", 0)


@pytest.fixture
def driver(request, tmp_path_factory, monkeypatch):
    """A stand-in driver with two H100s, for this process and its children."""
    if request.node.get_closest_marker("gpu"):
        pytest.fail("a test marked `gpu` must use the real driver")
    driver = Driver(tmp_path_factory.mktemp("driver"))
    for name, value in driver.environment().items():
        monkeypatch.setenv(name, value)
    driver.attach()
    yield driver
    driver.detach()
    driver.heal()


@pytest.fixture
def gpumon(tmp_path_factory):
    with contextlib.closing(Gpumon(tmp_path_factory.mktemp("gpumon"))) as command:
        yield command


@pytest.fixture(scope="session")
def influx(tmp_path_factory):
    """An InfluxDB that tests share. One that stops its server takes `own_influx`."""
    with InfluxServer(tmp_path_factory.mktemp("influx")) as server:
        yield server


@pytest.fixture
def database():
    """The name of a database that does not exist yet."""
    return f"db{next(_database_numbers)}"


@pytest.fixture
def own_influx(tmp_path_factory):
    with InfluxServer(tmp_path_factory.mktemp("influx")) as server:
        yield server


@pytest.fixture
def victoria(tmp_path_factory):
    with VictoriaServer(tmp_path_factory.mktemp("victoria")) as server:
        yield server


@pytest.fixture
def scripted():
    with contextlib.closing(Scripted()) as server:
        yield server


@pytest.fixture(scope="session")
def shared_victoria(tmp_path_factory):
    with VictoriaServer(tmp_path_factory.mktemp("victoria"), dedup=True) as server:
        yield server


def _store(request, folder):
    if request.param == "at_test_server":
        url = urlsplit(OWN_SERVER)
        plain = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
        return Store(folder, OwnServer(plain, url.username or "", url.password or ""))
    if request.param.startswith("influx") and request.param[6:]:
        server = LaterInflux(request.getfixturevalue("influx"), int(request.param[6:]))
        request.addfinalizer(server.close)
        return Store(folder, server)
    fixture = {"influx": "influx", "victoria": "shared_victoria"}.get(request.param)
    return Store(folder, fixture and request.getfixturevalue(fixture))


@pytest.fixture(params=["at_test_server"] if OWN_SERVER else ["history", "influx", "victoria"])
def store(request, tmp_path):
    """Each kind of store in turn, empty."""
    return _store(request, tmp_path)


@pytest.fixture(
    params=["at_test_server"]
    if OWN_SERVER
    else ["history", "influx", "victoria", "influx2", "influx3"]
)
def any_store(request, tmp_path):
    return _store(request, tmp_path)
