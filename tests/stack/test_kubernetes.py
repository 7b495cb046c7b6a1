"""The chart, the plain DaemonSet and the manual's commands, on a real API server."""

import contextlib
import os
import re
import shlex
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from gpumon.config.settings import load_settings
from tests.stack.kubernetes import CHART, api_server, pod_of
from tests.support import ROOT, free_port

pytestmark = pytest.mark.xdist_group("kubernetes")  # one worker, so that one server starts

MANUAL = re.search(r"```sh\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.DOTALL)[1]
PASSWORDS = [
    *("plain", "p#w x", " a #b ", "${HOME}$HOME$$(POD_IP)", "it's", "'quoted'", '"quoted"'),
    *(r"a\nb\\c", "ends\\", "a=b,c: d", "pässwörd€", "2000000000"),
]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as server:
        yield server


@pytest.fixture
def namespace(api):
    name = f"test-{os.urandom(4).hex()}"
    api.run("kubectl", "create", "namespace", name)
    return name


@pytest.fixture
def install(api, namespace):
    """Installs or upgrades the chart with a values file, and returns a reader of its workloads."""

    def install(**values):
        Path("values.yaml").write_text(yaml.safe_dump(values))
        api.run("helm", "-n", namespace, "upgrade", "-i", "gpumon", CHART, "-f", "values.yaml")
        agent = api.workload(namespace, "daemonsets", "gpumon")
        serve = "serve" in values and api.workload(namespace, "deployments", "gpumon-serve")
        return agent, serve

    return install


@pytest.fixture(scope="module")
def as_in_the_manual(api, tmp_path_factory):
    """Follows the manual, and returns its command that makes the secret."""
    folder = tmp_path_factory.mktemp("manual")
    (folder / "deploy").symlink_to(ROOT / "deploy")
    (folder / "gpumon.env").write_text("GPUMON_HOST=localhost\n")
    commands = [shlex.split(line, comments=True) for line in MANUAL.splitlines()]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(folder)
        for command in commands:
            api.run(*command)
    return next(command for command in commands if "secret" in command)


def settings_in(api, namespace, workload, monkeypatch):
    """Gives this process the pod's variables and working folder, as the kubelet would."""
    pod, container, variables = pod_of(workload)
    volumes = {each["name"]: each for each in pod["volumes"]}
    Path("pod").mkdir()
    monkeypatch.chdir("pod")
    for mount in container["volumeMounts"]:
        if mount["mountPath"] == container.get("workingDir"):
            name = volumes[mount["name"]]["secret"]["secretName"]
            for key, content in api.secret(namespace, name).items():
                Path(key).write_bytes(content)
    for source in container["envFrom"]:
        for key, content in api.secret(namespace, source["secretRef"]["name"]).items():
            monkeypatch.setenv(key, content.decode())
    for name, value in variables.items():
        monkeypatch.setenv(name, value or "")
    return load_settings()


@pytest.mark.parametrize("password", PASSWORDS)
def test_the_manual_gives_the_agent_its_password(api, as_in_the_manual, password, monkeypatch):
    quoted = "'" + re.sub(r"[\\']", r"\\\g<0>", password) + "'"  # as docs/configuration.md says
    lines = [f"GPUMON_PASSWORD={quoted}", "GPUMON_USERNAME='writer'", "GPUMON_HOST=localhost"]
    Path("gpumon.env").write_text("\n".join(lines))
    api.request("DELETE", "/api/v1/namespaces/gpumon/secrets/gpumon")
    api.run(*as_in_the_manual)
    agent = api.workload("gpumon", "daemonsets", "gpumon")
    settings = settings_in(api, "gpumon", agent, monkeypatch)
    assert (settings.endpoint.username, settings.endpoint.password) == ("writer", password)


@pytest.mark.parametrize(
    "source", ["--from-file=.env=serve.env", "--from-literal=GPUMON_WEB_PASSWORD=p#w x"]
)
def test_serve_reads_a_secret_of_either_form(api, namespace, install, source, monkeypatch):
    Path("serve.env").write_text("GPUMON_WEB_PASSWORD='p#w x'")
    api.run("kubectl", "-n", namespace, "create", "secret", "generic", "gpumon-serve", source)
    _, serve = install(serve={"enabled": True})
    assert settings_in(api, namespace, serve, monkeypatch).web_password == "p#w x"


def test_the_plain_daemonset_is_the_chart_with_its_defaults(api, namespace, install):
    api.run("kubectl", "-n", namespace, "apply", "-f", ROOT / "deploy/daemonset.yml")
    plain = api.workload(namespace, "daemonsets", "gpumon")
    api.request("DELETE", f"/apis/apps/v1/namespaces/{namespace}/daemonsets/gpumon")
    agent, _ = install()
    assert plain["spec"] == agent["spec"]


def test_the_user_can_override_every_variable_that_the_chart_sets(install):
    agent, serve = {"mig": True, "dcgmNames": True}, {"enabled": True}
    defaults = install(agent=agent, serve=serve)
    for values, workload in zip((agent, serve), defaults, strict=True):
        values["env"] = dict.fromkeys(pod_of(workload)[2], "[::]:9400")
    overridden = install(agent=agent, serve=serve)
    for values, workload in zip((agent, serve), overridden, strict=True):
        _, container, variables = pod_of(workload)
        (port,) = container["ports"]
        probe = container.get("livenessProbe") or container["readinessProbe"]
        assert variables == values["env"]
        assert len(container["env"]) == len(variables)
        assert "command" not in container
        assert port["containerPort"] == 9400
        assert (probe.get("httpGet") or probe["tcpSocket"])["port"] == port["name"]


def test_gpumon_runs_with_the_users_values_on_ipv6(install, gpumon, driver):
    agent_port, serve_port = free_port(), free_port()
    own = {"GPUMON_HOSTNAME": "renamed", "GPUMON_SPOOL_LIMIT": 2_000_000_000}
    agent, serve = install(
        agent={"env": own | {"GPUMON_PROMETHEUS": f"[::1]:{agent_port}"}},
        serve={"enabled": True, "env": {"GPUMON_WEB": f"[::1]:{serve_port}"}},
    )
    for workload, path in ((agent, "/metrics"), (serve, "/")):
        _, container, variables = pod_of(workload)
        url = f"http://[::1]:{container['ports'][0]['containerPort']}{path}"
        running = gpumon.start(*container["args"], env=variables)
        running.wait_until(lambda url=url: "renamed" in page(url), "page that names the host")


def page(url):
    address = urlsplit(url)
    with (
        contextlib.closing(HTTPConnection(address.netloc, timeout=30)) as server,
        contextlib.suppress(ConnectionError),
    ):
        server.request("GET", address.path)
        return server.getresponse().read().decode()
    return ""


def test_numbers_and_flags_in_a_values_file_stay_as_they_were_written(install):
    given = {"BIG": 2_000_000_000, "PART": 0.25, "ZERO": 0, "OFF": False, "TEXT": 'a: "b"\n\\ #'}
    agent, serve = install(
        agent={
            "env": given | {"UNSET": None},
            "secret": 20260101,
            "resources": {"limits": {"memory": 2_000_000_000}},
        },
        serve={"enabled": True, "claim": 20260102},
    )
    _, container, variables = pod_of(agent)
    assert [variables[name] for name in given] == [
        "2000000000",
        "0.25",
        "0",
        "false",
        given["TEXT"],
    ]
    assert "UNSET" not in variables
    assert container["envFrom"] == [{"secretRef": {"name": "20260101"}}]
    assert container["resources"]["limits"] == {"memory": "2G"}
    assert pod_of(serve)[0]["volumes"][-1]["persistentVolumeClaim"] == {"claimName": "20260102"}


@pytest.mark.parametrize(
    ("on_node", "given", "selected"),
    [
        (["dcgm-exporter"], "", "nvidia.com/gpu.deploy.dcgm-exporter"),
        (["dcgm-exporter", "client"], "", "nvidia.com/gpu.deploy.client"),
        (["dcgm-exporter"], "example.org/gpu", "example.org/gpu"),
    ],
)
def test_the_agents_run_under_an_older_operator_too(api, install, on_node, given, selected):
    labels = {f"nvidia.com/gpu.deploy.{name}": "true" for name in on_node}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "gpu1", "labels": labels}}
    Path("node.yaml").write_text(yaml.safe_dump(node))
    api.run("kubectl", "create", "-f", "node.yaml")
    try:
        agent, _ = install(agent={"nodeLabel": given})
    finally:
        api.run("kubectl", "delete", "-f", "node.yaml")
    assert pod_of(agent)[0]["nodeSelector"] == {selected: "true"}
