"""The Compose files and the image's steps, as far as they go without a Docker engine."""

import base64
import http.client
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from gpumon.config.settings import OPTIONS, load_settings
from tests.servers import VictoriaServer
from tests.stack.project import Project
from tests.stack.queries import GRAFANA
from tests.support import ROOT, Running, free_port, program, wait_for
from tests.web.client import get


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def ports(services):
    listed = [port for service in services.values() for port in service.get("ports", [])]
    return sorted(f"{port['host_ip']}:{port['published']}" for port in listed)


def mounts(service):
    return {volume["target"]: (volume["type"], volume["source"]) for volume in service["volumes"]}


@pytest.mark.parametrize("override", [None, "victoria", "mig", "demo"])
def test_every_service_is_pinned_watched_and_closed_to_other_machines(project, override):
    services = project.services(override)
    numbers = (3001, 9837) if override == "demo" else (3000, 8086, 9836)
    assert ports(services) == [f"127.0.0.1:{number}" for number in numbers]
    for name, service in services.items():
        assert service["restart"] == "unless-stopped" and service["healthcheck"]["test"]
        check = " ".join(service["healthcheck"]["test"])  # Docker passes its proxy to containers
        assert re.search("wget -q -Y off|curl .*--noproxy|python", check)
        assert name in ("gpumon", "web") or re.search(r":v?\d+\.\d+\.\d+", service["image"])
        for kind, source in mounts({"volumes": [], **service}).values():
            assert kind == "volume" or os.path.exists(
                source.replace(str(project.folder), str(ROOT))
            )


def test_the_example_file_holds_the_defaults(project):
    defaults = project.config()
    shutil.copy(ROOT / ".env.example", project.folder / ".env")
    assert project.config() == defaults


def test_the_example_file_takes_the_command_to_the_stack():
    settings = load_settings(env_file=ROOT / ".env.example")
    assert settings.endpoint[:4] == ("http://localhost:8086", "gpudb", "admin", "pw")
    assert settings.series_name == "gpuseries"


def test_the_agent_sees_the_host_and_its_gpus(project):
    agent = project.services()["gpumon"]
    assert (agent["pid"], agent["uts"]) == ("host", "host")
    assert agent["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
    assert mounts(agent)["/var/lib/gpumon"] == ("volume", "spool")
    names = {key.removeprefix("GPUMON_").lower() for key in agent["environment"]}
    assert names <= {*OPTIONS, "tag"}


def test_gpu_monitors_keys_keep_their_meaning(project):
    project.configure(
        INFLUXDB_DB="lab",
        INFLUXDB_USER="ops",
        INFLUXDB_USER_PASSWORD="one",
        INFLUXDB_ADMIN_ENABLED="true",
        GF_SECURITY_ADMIN_PASSWORD="two",
        GRAFANA_DATA_LOCATION="/srv/g",
        INFLUXDB_DATA_LOCATION="/srv/i",
        GF_PATHS_PROVISIONING="/p",
    )
    influxdb, grafana, agent = map(project.services().get, ("influxdb", "grafana", "gpumon"))
    for service, keys in (
        (influxdb, ("INFLUXDB_DB", "INFLUXDB_ADMIN_USER", "INFLUXDB_ADMIN_PASSWORD")),
        (agent, ("GPUMON_DATABASE", "GPUMON_USERNAME", "GPUMON_PASSWORD")),
    ):
        assert [service["environment"][key] for key in keys] == ["lab", "ops", "one"]
    assert grafana["environment"]["GF_SECURITY_ADMIN_PASSWORD"] == "two"
    assert "one" not in grafana["environment"].values()
    assert grafana["tmpfs"] == ["/p:mode=1777"]
    assert mounts(influxdb)["/var/lib/influxdb"] == ("bind", "/srv/i")
    assert mounts(grafana)["/var/lib/grafana"] == ("bind", "/srv/g")


def test_the_demo_shares_nothing_with_the_real_stack(project):
    project.configure(
        INFLUXDB_DATA_LOCATION="/srv/i", GRAFANA_DATA_LOCATION="/srv/g", BIND_ADDRESS="0.0.0.0"
    )
    demo = project.config("demo")
    services = demo["services"]
    assert ports(services) == ["127.0.0.1:3001", "127.0.0.1:9837"]
    assert all(volume["name"].startswith("gpumon-demo_") for volume in demo["volumes"].values())
    binds = [v for service in services.values() for v in service["volumes"] if v["type"] == "bind"]
    assert [volume["target"] for volume in binds] == ["/etc/gpumon"]
    assert not services["gpumon"].keys() & {"deploy", "pid", "uts"}
    assert services["grafana"]["environment"]["GPUMON_SERIES_NAME"] == "gpuseries_demo"


@pytest.mark.parametrize("override", [None, "victoria"])
def test_grafana_gets_every_variable_of_its_data_source(project, override):
    environment = project.services(override)["grafana"]["environment"]
    text = (GRAFANA / environment["GPUMON_STORE"] / "datasource.yml").read_text()
    assert all(environment[name] for name in re.findall(r"\$(\w+)", text))


def install_as_the_dockerfile_does(root):
    """Its COPY and pip steps, under `root`. The dependencies are this environment's."""
    dockerfile = (ROOT / "Dockerfile").read_text()
    allowed = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for *sources, target in map(str.split, re.findall(r"^COPY (.+)", dockerfile, re.MULTILINE)):
        assert set(sources) <= set(allowed)
        (root / target[1:]).parent.mkdir(parents=True, exist_ok=True)
        if target.endswith("/"):
            (root / target[1:]).mkdir(exist_ok=True)
        subprocess.run(["cp", "-R", *sources, root / target[1:]], cwd=ROOT, check=True)
    *pip, source = shlex.split(re.search(r"^RUN (pip [^&]+)", dockerfile, re.MULTILINE)[1])
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--target", root / "site"]
    subprocess.run([sys.executable, "-m", *pip, *offline, f"{root}{source}"], check=True)
    return root / "site"


def test_the_images_steps_and_the_services_command(project, driver, own_influx, tmp_path):
    site = install_as_the_dockerfile_does(tmp_path / "image")
    services = project.services()
    agent, server = services["gpumon"], services["influxdb"]["environment"]
    login = server["INFLUXDB_ADMIN_USER"], server["INFLUXDB_ADMIN_PASSWORD"]
    assert login == (own_influx.username, own_influx.password)
    environment = os.environ | {key: value for key, value in agent["environment"].items() if value}
    environment |= {"GPUMON_HOST": own_influx.url, "GPUMON_PROMETHEUS": str(free_port())}
    environment["PYTHONPATH"] = str(site)

    def is_healthy():
        check = [sys.executable, *agent["healthcheck"]["test"][2:]]
        return subprocess.run(check, env=environment, capture_output=True).returncode == 0

    assert not is_healthy()
    own_influx.query("CREATE DATABASE gpudb")
    running = Running([site / "bin/gpumon", *agent["command"]], tmp_path / "log", environment)
    try:
        running.wait_until(is_healthy, "health")
        assert running.stop() == 0
    finally:
        running.kill()
    assert len(own_influx.query("SELECT last(up) FROM gpuseries GROUP BY uuid", "gpudb")) == 2


def test_the_pages_service_reads_with_the_read_only_login(project, gpumon, own_influx):
    project.configure(INFLUXDB_READ_USER_PASSWORD="two")
    service, port = project.services()["web"], free_port()
    own_influx.query("CREATE DATABASE gpudb; CREATE USER grafana WITH PASSWORD 'two'")
    own_influx.query("GRANT READ ON gpudb TO grafana")
    gpumon(own_influx.url, "admin", "pw", "gpudb", "--demo", "--series_name=a", "--duration=0.1")
    environment = service["environment"] | {"GPUMON_HOST": own_influx.url}
    command = [word.replace("0.0.0.0:9836", str(port)) for word in service["command"]]
    running = gpumon.start(*command, env=environment | {"GPUMON_SERIES_NAME": "a_demo"})
    running.wait_for_output("The pages are at")
    assert len(get(port, "/api/v1/top").json["hosts"][0]["gpus"]) == 8
    check = service["healthcheck"]["test"][-1].replace("9836", str(port))
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_vmauth_lets_agents_write_and_grafana_read(project, gpumon, tmp_path):
    """One VictoriaMetrics stands in for vminsert and vmselect, under their paths."""
    services = project.services("victoria")
    assert "influxdb" not in services
    agent, grafana, door = (services[n]["environment"] for n in ("gpumon", "grafana", "vmauth"))
    write_path, read_path = (
        url.removeprefix("http://vmauth:8480")
        for url in (agent["GPUMON_HOST"], grafana["GPUMON_QUERY_URL"])
    )
    port = free_port()

    def status(path, user, password="pw"):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        login = base64.b64encode(f"{user}:{password}".encode()).decode()
        try:
            connection.request("GET", path, headers={"Authorization": f"Basic {login}"})
            return connection.getresponse().status
        except OSError:
            return None
        finally:
            connection.close()

    class Mounted(VictoriaServer):
        def __init__(self, name, path):
            super().__init__(tmp_path / name, flags=[f"-http.pathPrefix={path}"])
            self.path = path

        def request(self, method, path, body=None, **parameters):
            return super().request(method, self.path + path, body, **parameters)

    with Mounted("insert", write_path) as vminsert, Mounted("select", read_path) as vmselect:
        vmauth = Running(
            [
                program("vmauth"),
                f"-httpListenAddr=127.0.0.1:{port}",
                f"-auth.config={ROOT}/deploy/vmauth.yml",
            ],
            tmp_path / "vmauth.log",
            door | {"VMINSERT": vminsert.url, "VMSELECT": vmselect.url},
        )
        try:
            vmauth.wait_until(lambda: status("/health", "nobody") == 200, "answer")
            query = f"{read_path}/api/v1/query?query=1"
            assert status(query, "grafana") == 200
            assert status(query, "grafana", "wrong") in (400, 401)
            assert status(query, "admin") == 400
            assert status(f"{write_path}/write", "grafana") == 400
            url = f"http://127.0.0.1:{port}{write_path}"
            done = gpumon(url, "admin", "pw", "gpudb", "--demo", "--duration", 0.1)
            assert done.returncode == 0, done.stderr
            wait_for(lambda: len(vminsert.export("gpu_measurements_demo_up")) == 8)
        finally:
            vmauth.kill()
