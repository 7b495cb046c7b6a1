"""The Helm chart, as far as it goes without an API server."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from gpumon.config.settings import OPTIONS
from tests.stack.kubernetes import CHART, pod_of
from tests.support import ROOT, free_port, program, wait_for
from tests.web.client import get

EVERYTHING = (
    *("agent.mig=true", "agent.dcgmNames=true", "agent.env.GPUMON_POLLING_INTERVAL=5"),
    *("podMonitor.enabled=true", "rules.enabled=true", "rules.seriesName=lab-1"),
    *("serve.enabled=true", "serve.secret=", "serve.claim=sent", "imagePullSecrets[0].name=pull"),
)


def helm(*words, values=(), status=0):
    command = [program("helm"), *words, CHART, *(f"--set={value}" for value in values)]
    environment = os.environ | {"KUBECONFIG": str(Path("no-cluster").resolve())}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def render(*values):
    return {
        each["kind"]: each for each in yaml.safe_load_all(helm("template", "gpumon", values=values))
    }


@pytest.mark.parametrize("values", [(), EVERYTHING])
def test_it_passes_lint(values):
    assert "0 chart(s) failed" in helm("lint", "--strict", values=values)


def test_the_plain_daemonset_and_the_charts_rules_are_current():
    assert (ROOT / "deploy/daemonset.yml").read_text() == helm("template", "gpumon"), (
        "make manifests"
    )
    assert (CHART / "rules.json").read_text() == (
        ROOT / "grafana/prometheus/rules.json"
    ).read_text()


def test_the_agent_sees_every_gpu_reserves_none_and_yields_to_the_operator():
    pod, container, variables = pod_of(render()["DaemonSet"])
    assert variables.pop("NVIDIA_VISIBLE_DEVICES") == "all"
    del variables["POD_IP"]
    assert "nvidia.com/gpu" not in container["resources"]["limits"]
    assert pod["nodeSelector"] == {"nvidia.com/gpu.deploy.client": "true"}
    assert {name.removeprefix("GPUMON_").lower() for name in variables} <= OPTIONS.keys()
    assert variables["GPUMON_PROMETHEUS"].endswith(f":{container['ports'][0]['containerPort']}")
    assert {m["name"] for m in container["volumeMounts"]} == {v["name"] for v in pod["volumes"]}
    assert pod["hostPID"] and "privileged" not in container["securityContext"]


def test_with_everything_on_the_parts_fit_together(gpumon, driver):
    made, port = render(*EVERYTHING), free_port()
    _, container, variables = pod_of(made["DaemonSet"])
    assert container["securityContext"]["privileged"] and variables["NVIDIA_MIG_MONITOR_DEVICES"]
    for selector, kind in (
        (made["PodMonitor"]["spec"]["selector"]["matchLabels"], "DaemonSet"),
        (made["Service"]["spec"]["selector"], "Deployment"),
    ):
        assert selector == made[kind]["spec"]["template"]["metadata"]["labels"]
    agent = gpumon.start(*container["args"], env=variables | {"GPUMON_PROMETHEUS": port})
    agent.wait_for_output("every 5 s")
    wait_for(lambda: "DCGM_FI_DEV_GPU_TEMP" in get(port, "/metrics").text)
    _, container, variables = pod_of(made["Deployment"])
    assert "GPUMON_WEB_PASSWORD" in gpumon(*container["args"], env=variables).stderr
    Path("rules.json").write_text(text := json.dumps(made["PrometheusRule"]["spec"]))
    subprocess.run([program("promtool"), "check", "rules", "rules.json"], check=True)
    assert "lab_1_up == 0" in text and "{{ $labels.host }}" in text


@pytest.mark.parametrize(("pod_ip", "address"), [("10.0.0.7", "0.0.0.0"), ("fd00::7", "[::]")])
@pytest.mark.parametrize(
    ("kind", "variable"), [("DaemonSet", "GPUMON_PROMETHEUS"), ("Deployment", "GPUMON_WEB")]
)
def test_a_pod_listens_in_the_family_of_its_address(tmp_path, kind, variable, pod_ip, address):
    _, container, variables = pod_of(render("serve.enabled=true")[kind])
    # The real command would listen on every address of this machine.
    Path("gpumon").write_text(f'#!/bin/sh\necho "$@" "${variable}"')
    Path("gpumon").chmod(0o755)
    environment = {name: value for name, value in variables.items() if value}
    environment |= {"POD_IP": pod_ip, "PATH": f"{tmp_path}:{os.defpath}"}
    said = subprocess.check_output(container["command"] + container["args"], env=environment)
    port = container["ports"][0]["containerPort"]
    assert said.decode().split() == [*container["args"], f"{address}:{port}"]


@pytest.mark.parametrize(
    ("listener", "ports"),
    [("9400", [9400]), ("localhost:9400", [9400]), ("[::1]:9400", [9400]), ("", [])],
)
def test_an_agent_that_the_kubelet_cannot_reach_has_no_probe(listener, ports):
    setting = f"agent.env.GPUMON_PROMETHEUS={listener}"
    _, container, variables = pod_of(render(setting)["DaemonSet"])
    assert variables["GPUMON_PROMETHEUS"] == listener
    assert [each["containerPort"] for each in container.get("ports", ())] == ports
    assert "livenessProbe" not in container
    helm("template", "gpumon", values=[setting, "podMonitor.enabled=true"], status=1)


def test_a_listener_without_a_port_is_refused():
    helm("template", "gpumon", values=["agent.env.GPUMON_PROMETHEUS=0.0.0.0"], status=1)


def test_a_gpu_whose_instances_are_out_of_sight_is_named(gpumon, driver):
    driver.gpus[1].mig_mode = 1
    log = gpumon("--duration=0.1").stderr
    assert log.count("is in MIG mode, but shows no instance") == 1 and "GPU 1 is in MIG" in log
