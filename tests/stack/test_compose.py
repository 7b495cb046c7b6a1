"""The settings of the Compose files. tests/vm/test_docker.py runs the main file and the image."""

import base64
import http.client
import os
import re
import shutil

import pytest

from gpumon.config.settings import OPTIONS, load_settings
from gpumon.health.drains import MACHINE_FOLDER
from tests.servers import VictoriaServer
from tests.stack.project import Project
from tests.stack.queries import GRAFANA
from tests.support import ROOT, Running, free_port, program, wait_for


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
            is_made_by_docker = kind == "volume" or source in ("/run/gpumon", MACHINE_FOLDER)
            assert is_made_by_docker or os.path.exists(
                source.replace(str(project.folder), str(ROOT))
            )


def test_the_pages_have_the_hosts_time_zone(project, gpumon):
    web = project.services()["web"]
    target = web["environment"]["TZ"].removeprefix(":")
    assert mounts(web)[target] == ("bind", "/etc/localtime")
    zone = {"TZ": web["environment"]["TZ"].replace(target, "/usr/share/zoneinfo/Asia/Tokyo")}
    assert "JST" in gpumon("report", "--demo", "--since", "yesterday 9am", env=zone).stdout
    project.configure(TZ="Europe/Berlin")
    assert project.services()["web"]["environment"]["TZ"] == "Europe/Berlin"


def test_the_daemon_reads_the_drains_that_the_host_has_saved(project):
    assert mounts(project.services()["gpumon"])[MACHINE_FOLDER] == ("bind", MACHINE_FOLDER)


def test_the_example_file_holds_the_defaults(project):
    defaults = project.config()
    shutil.copy(ROOT / ".env.example", project.folder / ".env")
    assert project.config() == defaults


def test_the_example_file_takes_the_command_to_the_stack():
    settings = load_settings({"password": "one"}, env_file=ROOT / ".env.example")
    assert settings.endpoint[:4] == ("http://localhost:8086", "gpudb", "admin", "one")
    assert settings.series_name == "gpuseries"


def test_every_variable_of_the_daemon_is_a_setting(project):
    agent = project.services()["gpumon"]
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
    assert not services["gpumon"].keys() & {"deploy", "pid", "uts", "user", "cap_add"}
    assert services["gpumon"].get("entrypoint") is None  # Compose prints the key even then
    assert services["grafana"]["environment"]["GPUMON_SERIES_NAME"] == "gpuseries_demo"


@pytest.mark.parametrize("override", [None, "victoria"])
def test_grafana_gets_every_variable_of_its_data_source(project, override):
    environment = project.services(override)["grafana"]["environment"]
    text = (GRAFANA / environment["GPUMON_STORE"] / "datasource.yml").read_text()
    assert all(environment[name] for name in re.findall(r"\$(\w+)", text))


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
