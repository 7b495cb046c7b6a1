"""The Helm chart, as far as it goes without a cluster."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from gpumon.config.settings import OPTIONS
from tests.support import ROOT, free_port, program, wait_for
from tests.web.client import get

CHART = ROOT / "deploy/chart"
EVERYTHING = (
    *("agent.mig=true", "agent.dcgmNames=true", "agent.env.GPUMON_POLLING_INTERVAL=5"),
    *("podMonitor.enabled=true", "rules.enabled=true", "rules.seriesName=lab-1"),
    *("serve.enabled=true", "serve.secret=", "serve.claim=sent", "imagePullSecrets[0].name=pull"),
)


def helm(*words, values=()):
    command = [program("helm"), *words, CHART, *(f"--set={value}" for value in values)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def render(*values):
    return {
        each["kind"]: each for each in yaml.safe_load_all(helm("template", "gpumon", values=values))
    }


def pod_of(workload):
    pod = workload["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    return pod, container, {each["name"]: each.get("value") for each in container["env"]}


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


def test_a_gpu_whose_instances_are_out_of_sight_is_named(gpumon, driver):
    driver.gpus[1].mig_mode = 1
    log = gpumon("--duration=0.1").stderr
    assert log.count("is in MIG mode, but shows no instance") == 1 and "GPU 1 is in MIG" in log
