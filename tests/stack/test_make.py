"""The stack's make targets. `docker` is a script that notes its calls; the real Compose reads."""

import http.server
import os
import subprocess
import sys
import threading

import pytest

from gpumon.config.settings import load_settings
from tests.stack.project import Project
from tests.support import ROOT, program

DOCKER = """#!/bin/sh
shift
case "$*" in
*"config --format json") exec "{compose}" "$@" ;;
"ls --quiet") exec cat volumes ;;
esac
echo "${{BIND_ADDRESS:+[$BIND_ADDRESS] }}$*" >>calls
"""
UP = "up --detach --wait --remove-orphans"
DEMO = "-p gpumon-demo -f docker-compose.yml -f docker-compose.demo.yml"
STRONG = {
    "INFLUXDB_USER_PASSWORD": "'one$1'",
    "INFLUXDB_READ_USER_PASSWORD": "two",
    "GF_SECURITY_ADMIN_PASSWORD": "three",
}


class Stack(Project):
    def make(self, *arguments, answer=""):
        """Returns the status, what was printed, and the calls that would change something."""
        docker, calls = self.folder / "docker", self.folder / "calls"
        docker.write_text(DOCKER.format(compose=self.compose))
        docker.chmod(0o755)
        calls.write_text("")
        (self.folder / "volumes").touch()
        ours = ("COMPOSE_", "GF_", "GRAFANA_", "BIND_", "MAKE")
        environment = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
        done = subprocess.run(
            [program("make"), *arguments, "VENV=", f"PYTHON={sys.executable}"],
            cwd=self.folder,
            env=environment | {"PATH": f"{self.folder}:{os.environ['PATH']}"},
            input=answer,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert "Traceback" not in done.stdout
        return done.returncode, done.stdout, calls.read_text().splitlines()


@pytest.fixture
def stack(tmp_path, driver):
    return Stack(tmp_path)


@pytest.fixture
def grafana_port():
    """A server that knows one login, admin:three."""

    class Login(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            is_known = self.headers["Authorization"] == "Basic YWRtaW46dGhyZWU="
            self.send_response(200 if is_known else 401)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Login) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server.server_port
        server.shutdown()


def test_help_is_the_default(stack):
    _, output, calls = stack.make()
    targets = {line.split()[1] for line in output.splitlines()}
    assert targets >= {"help", "run", "demo", "stop", "remove", "clean", "test-stack"}
    assert calls == []


def test_run_starts_everything_and_says_where_to_look(stack):
    stack.configure(GPUMON_SERIES_NAME="my gpus")
    status, output, calls = stack.make("run")
    assert (status, calls) == (0, [UP])
    assert "http://127.0.0.1:3000/d/gpumon-fleet?var-series=my%20gpus" in output


def test_with_no_gpu_only_the_servers_start(stack, driver):
    driver.fail(9, "nvmlInit")
    status, output, calls = stack.make("run")
    assert (status, calls) == (0, ["stop gpumon", f"{UP} grafana influxdb web"])
    assert "no NVIDIA GPU" in output


def test_the_agent_can_be_left_out(stack):
    stack.configure(COMPOSE_FILE="docker-compose.yml:docker-compose.victoria.yml")
    status, _, calls = stack.make("run", "ARGS=--servers_only")
    assert (status, calls[-1]) == (
        0,
        f"{UP} grafana vmauth vminsert vmselect vmstorage-1 vmstorage-2 web",
    )


@pytest.mark.parametrize("key", STRONG)
@pytest.mark.parametrize("password", ["pw", "password"])
def test_ports_do_not_open_with_an_example_password(stack, key, password):
    stack.configure(BIND_ADDRESS="0.0.0.0", **STRONG | {key: password})
    status, output, calls = stack.make("run")
    assert status and calls == [] and f"set {key}." in output


def test_ports_open_only_once_the_servers_have_the_new_passwords(stack, own_influx, grafana_port):
    ports = {"INFLUXDB_PORT": own_influx.port, "GRAFANA_PORT": grafana_port}
    stack.configure(BIND_ADDRESS="0.0.0.0", **ports, **STRONG)
    closed = f"[127.0.0.1] {UP} grafana influxdb web"
    own_influx.query("CREATE USER grafana WITH PASSWORD 'two'")
    status, output, calls = stack.make("run")
    assert status and calls == [closed] and "accept INFLUXDB_USER_PASSWORD:" in output
    own_influx.query("SET PASSWORD FOR admin = 'one$1'")
    status, output, calls = stack.make("run")
    assert (status, calls) == (0, [closed, UP])
    assert "one$1" not in output and "three" not in output


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("INFLUXDB_DB", "gpu-db"),
        ("INFLUXDB_USER", "grafana"),
        ("INFLUXDB_USER_PASSWORD", "two words"),
        ("GPUMON_SERIES_NAME", "'a\"b'"),
    ],
)
def test_a_setting_that_would_break_the_first_start_is_refused(stack, key, value):
    stack.configure(**{key: value})
    status, output, calls = stack.make("run")
    assert status and calls == [] and output.startswith(key)


def test_the_pages_open_only_with_a_password_or_on_purpose(stack):
    stack.configure(WEB_ADDRESS="0.0.0.0")
    status, output, calls = stack.make("run")
    assert status and calls == [] and "set GPUMON_WEB_PASSWORD" in output
    for given in ({"GPUMON_WEB_PASSWORD": "four"}, {"GPUMON_WEB_OPEN": "true"}):
        stack.configure(WEB_ADDRESS="0.0.0.0", **given)
        assert stack.make("run")[::2] == (0, [UP])


def test_pages_behind_a_proxy_need_a_password(stack):
    stack.configure(GPUMON_WEB_URL="https://lab.example.org/gpus")
    status, output, calls = stack.make("run")
    assert status and calls == [] and "set GPUMON_WEB_PASSWORD" in output


def passwords(stack):
    grafana, agent = (stack.services()[name]["environment"] for name in ("grafana", "gpumon"))
    keys = ("GPUMON_READER_PASSWORD", "GF_SECURITY_ADMIN_PASSWORD")
    return [agent["GPUMON_PASSWORD"], *map(grafana.get, keys)]


@pytest.mark.parametrize("given", ["", "GF_SECURITY_ADMIN_PASSWORD=pw"])
def test_the_first_start_makes_the_passwords_that_are_not_set(stack, given):
    if given:
        (stack.folder / ".env").write_text(given)
    status, output, _ = stack.make("run")
    admin, reader, grafana = made = passwords(stack)
    assert status == 0 and len(set(made)) == 3 and admin not in output
    assert "pw" not in (admin, reader) and (grafana == "pw") == bool(given)
    assert (stack.folder / ".env").stat().st_mode & 0o077 == 0
    found = load_settings(env_file=stack.folder / ".env").endpoint
    assert found[:4] == ("http://localhost:8086", "gpudb", "admin", admin)
    stack.make("run")
    assert passwords(stack) == made


@pytest.mark.parametrize("has_folder", [False, True])
def test_a_stack_that_has_data_keeps_its_passwords(stack, has_folder):
    if has_folder:
        (stack.folder / "store/meta").mkdir(parents=True)
        stack.configure(INFLUXDB_DATA_LOCATION=stack.folder / "store")
    else:
        (stack.folder / "volumes").write_text("other\ngpumon_influxdb\n")
    assert stack.make("run")[::2] == (0, [UP])
    assert passwords(stack) == ["pw"] * 3


def test_a_demo_with_the_old_passwords_starts_anew(stack):
    (stack.folder / "volumes").write_text("gpumon-demo_influxdb\n")
    assert stack.make("run")[::2] == (0, [f"{DEMO} down --remove-orphans --volumes", UP])


def test_the_demo_is_a_project_of_its_own(stack):
    status, output, calls = stack.make("demo")
    assert (status, calls) == (0, [f"{DEMO} {UP}"])
    assert "http://127.0.0.1:3001/d/gpumon-fleet?var-series=gpuseries_demo" in output


@pytest.mark.parametrize(("target", "more"), [("stop", ""), ("remove", " --rmi all")])
def test_stop_and_remove_keep_the_data(stack, target, more):
    down = f"down --remove-orphans{more}"
    assert stack.make(target)[2] == [down, f"{DEMO} {down}"]


@pytest.mark.parametrize("answer", ["", "\n", "no\n"])
def test_clean_deletes_nothing_without_a_yes(stack, answer):
    _, output, calls = stack.make("clean", answer=answer)
    assert calls == [] and "Nothing was deleted" in output


def test_clean_deletes_only_the_servers_own_files(stack):
    stack.configure(INFLUXDB_DATA_LOCATION="/srv/shared")
    status, output, calls = stack.make("clean", answer="yes\n")
    assert status == 0 and "data, meta, wal in /srv/shared" in output
    (removal,) = [call for call in calls if call.startswith("run")]
    assert removal.endswith(
        "-rf /var/lib/influxdb/data /var/lib/influxdb/meta /var/lib/influxdb/wal"
    )
    assert calls[-2:] == [
        "down --remove-orphans --volumes",
        f"{DEMO} down --remove-orphans --volumes",
    ]


def test_without_docker(tmp_path):
    command = [sys.executable, ROOT / "scripts/stack.py", "run"]
    done = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("The stack needs Docker")


def test_a_password_that_compose_and_gpumon_read_differently_is_refused(stack):
    (stack.folder / ".env").write_text("INFLUXDB_USER_PASSWORD=one$two\n")
    status, output, calls = stack.make("run")
    assert status and "would read it differently" in output and not calls
    (stack.folder / ".env").write_text("INFLUXDB_USER_PASSWORD='one$two'\n")
    assert stack.make("run")[0] == 0
