"""A process that cannot go on exits. These tests lower the limits of real processes."""

import contextlib
import os
import resource
import socket
import subprocess
import threading
from pathlib import Path

import psutil
import pytest

from gpumon.config.settings import load_settings
from gpumon.model.errors import Failure
from gpumon.sampling import self_check
from gpumon.sampling.self_check import SelfCheck
from gpumon.storage.influx.client import Client, NetworkFault, Unreachable
from tests.stores import Store
from tests.support import free_port, program, wait_for
from tests.web.client import get, serve, write_fleet

CAUSES = {"nofile": "ulimit -n", "nproc": "ulimit -u"}
# A function raises an error from the moment at which the file exists.
BREAKAGE = """
import os, {module}
def broken(*given, usual={module}.{function}):
    if os.path.exists({path!r}):
        raise ZeroDivisionError
    return usual(*given)
{module}.{function} = broken
"""


class Limits:
    """Starts gpumon with shorter waits, and changes the limits of its processes."""

    def __init__(self, gpumon, folder, monkeypatch):
        self._as_user, self._site = [], folder / "sitecustomize.py"
        if os.getuid() == 0:  # root has no limit on threads
            self._as_user = [program("setpriv"), "--reuid=54321"]
            self._as_user += ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
        gpumon.command = [*self._as_user, *gpumon.command]
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        self._site.write_text("from gpumon.sampling import self_check\n")
        self.run_at_start("self_check.CHECK_SECONDS, self_check.GIVE_UP_SECONDS = 0.1, 2")

    def run_at_start(self, code):
        self._site.write_text(f"{self._site.read_text()}{code}\n")

    def set(self, pid, name, soft_limit):
        command = [program("prlimit"), f"--pid={pid}", f"--{name}={soft_limit}:"]
        subprocess.run([*self._as_user, *command], check=True)

    def use_up(self, pid, name):
        """Leaves the process no descriptor or thread. Returns the limit that it had."""
        used = {int(each) for each in os.listdir(f"/proc/{pid}/fd")}
        self.set(pid, name, min({*range(999)} - used) if name == "nofile" else 1)
        return psutil.Process().rlimit(getattr(psutil, f"RLIMIT_{name.upper()}"))[0]


@pytest.fixture
def limits(gpumon, tmp_path_factory, monkeypatch):
    return Limits(gpumon, tmp_path_factory.mktemp("site"), monkeypatch)


def last_line(running):
    return running.output().splitlines()[-1]


def start_daemon(gpumon, *options):
    daemon = gpumon.start(*options)
    daemon.wait_for_output("Recording 2")
    return daemon


@pytest.mark.parametrize("name", CAUSES)
def test_serve_exits_and_names_the_limit(gpumon, limits, influx, tmp_path, name):
    write_fleet(store := Store(tmp_path, influx))
    running = serve(gpumon, *store.arguments, f"--notify=json://127.0.0.1:{free_port()}")
    assert get(running.port, "/").status == 200
    limits.use_up(running.pid, name)
    assert running.wait() == 1
    assert CAUSES[name] in last_line(running)
    assert "Traceback" not in running.output()


def test_without_descriptors_the_store_is_not_blamed(gpumon, limits, store):
    limits.run_at_start("self_check.CHECK_SECONDS = 999")
    write_fleet(store)
    running = serve(gpumon, *store.arguments)
    process = psutil.Process(running.pid)
    descriptors = process.num_fds()
    assert get(running.port, "/api/v1/jobs").status == 200  # all modules are loaded
    wait_for(lambda: process.num_fds() == descriptors)
    limits.set(running.pid, "nofile", descriptors + 1)  # for the visitor's connection
    assert get(running.port, "/api/v1/jobs?since=1h").status == 503
    running.wait_for_output("WARNING")
    assert CAUSES["nofile"] in last_line(running)


@pytest.mark.parametrize("name", CAUSES)
def test_the_daemon_exits_and_names_the_limit(gpumon, driver, limits, name):
    daemon = start_daemon(gpumon)
    limits.use_up(daemon.pid, name)
    assert daemon.wait() == 1
    assert CAUSES[name] in last_line(daemon)


@pytest.mark.parametrize("name", CAUSES)
def test_the_pages_process_exits_and_the_daemon_restarts_it(gpumon, driver, limits, name):
    daemon = gpumon.start("--web", port := free_port())
    daemon.wait_for_output("The pages are at")
    (child,) = psutil.Process(daemon.pid).children()
    limits.use_up(child.pid, name)
    daemon.wait_until(lambda: daemon.output().count("The pages are at") == 2, "restart")
    (error,) = [line for line in daemon.output().splitlines() if " ERROR " in line]
    assert CAUSES[name] in error
    assert get(port, "/static/site.js").status == 200
    assert daemon.stop() == 0


@pytest.mark.parametrize("name", CAUSES)
def test_the_daemon_outlives_a_passing_shortage(gpumon, driver, limits, influx, tmp_path, name):
    limits.run_at_start("self_check.GIVE_UP_SECONDS = 999")
    store = Store(tmp_path, influx)

    def stored_count():
        rows = influx.query("SELECT count(up) FROM gpu_measurements", store.options["database"])
        return rows[0]["count"] if rows else 0

    daemon = start_daemon(gpumon, *store.arguments, "--flush_interval=0.1")
    wait_for(stored_count)
    usual = limits.use_up(daemon.pid, name)
    daemon.wait_for_output(CAUSES[name])
    limits.set(daemon.pid, name, usual)
    daemon.wait_for_output("has ended")
    count = stored_count()
    wait_for(lambda: stored_count() > count)
    assert daemon.stop() == 0


def test_only_an_unbroken_shortage_counts(monkeypatch):
    def check_at(seconds, shortage):
        monkeypatch.setattr(self_check, "time", type("", (), {"monotonic": lambda: seconds}))
        monkeypatch.setattr(self_check, "descriptor_shortage", lambda: shortage)
        checker.check()

    checker = SelfCheck()
    for moment in ((0, "short"), (59, "short"), (60, None), (61, "short"), (120, "short")):
        check_at(*moment)
    with pytest.raises(Failure):
        check_at(121, "short")


def test_an_error_while_stopping_does_not_replace_the_cause(monkeypatch):
    monkeypatch.setattr(self_check, "descriptor_shortage", lambda: "short")
    with pytest.raises(Failure), SelfCheck(wait_share=0) as checker, contextlib.ExitStack() as stop:
        stop.callback(lambda: 1 / 0)
        checker.check()
        checker.check()


def test_a_client_without_descriptors_does_not_blame_the_server(scripted):
    client = Client(load_settings({"host": scripted.url}).endpoint)
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, usual[1]))
    try:
        with pytest.raises(Unreachable) as caught:
            client.request("GET", "/ping")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)
    assert caught.value.cause is NetworkFault.NO_DESCRIPTORS


@pytest.mark.parametrize(
    ("command", "module", "function", "thread"),
    [
        ("record", "gpumon.sampling.sampler", "Sampler.step", "gpumon-sampler"),
        ("serve", "waitress.wasyncore", "poll2", "gpumon-http"),
    ],
)
def test_the_death_of_a_needed_thread_ends_the_process(
    gpumon, driver, limits, command, module, function, thread
):
    path = Path("broken").absolute()
    limits.run_at_start(BREAKAGE.format(module=module, function=function, path=str(path)))
    running = serve(gpumon) if command == "serve" else start_daemon(gpumon)
    path.touch()
    assert running.wait() == 1
    assert thread in last_line(running)
    assert "ZeroDivisionError" in last_line(running)


@pytest.mark.parametrize("name", ["gpumon-driver", "a library's thread"])
def test_the_death_of_another_thread_does_not(monkeypatch, name):
    monkeypatch.setattr(threading, "excepthook", (deaths := []).append)
    with SelfCheck() as checker:
        (thread := threading.Thread(target=lambda: 1 / 0, name=name)).start()
        thread.join()
        checker.check()
    assert len(deaths) == 1


def test_visitors_cannot_use_up_the_daemons_descriptors(gpumon, driver, limits):
    limits.run_at_start("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))")
    daemon = start_daemon(gpumon, "--prometheus", port := free_port())
    with contextlib.ExitStack() as visitors:
        for _ in range(300):
            visitors.enter_context(socket.create_connection(("127.0.0.1", port))).send(b"GET /met")
        assert get(port, "/metrics").status == 200
        assert psutil.Process(daemon.pid).num_fds() < 48
    assert daemon.stop() == 0
    assert CAUSES["nofile"] not in daemon.output()
