"""The systemd unit and the DaemonSet, as far as they go without systemd or a cluster."""

import subprocess

import yaml

from gpumon.config.settings import OPTIONS
from tests.history import stored
from tests.support import ROOT, program

UNIT = (ROOT / "deploy/gpumon.service").read_text()


def analyze(gpumon, folder, *arguments):
    unit = folder / "gpumon.service"
    unit.write_text(UNIT.replace("/opt/gpumon/bin/gpumon", " ".join(gpumon.command)))
    command = [program("systemd-analyze"), *arguments, unit]
    return subprocess.run(command, capture_output=True, text=True)


def test_systemd_accepts_the_unit(gpumon, tmp_path):
    done = analyze(gpumon, tmp_path, "verify")
    assert done.returncode == 0 and "gpumon.service" not in done.stdout + done.stderr


def test_the_unit_hides_neither_the_gpus_nor_their_owners():
    keys = {line.partition("=")[0] for line in UNIT.splitlines()}
    assert {"DynamicUser", "CapabilityBoundingSet", "SystemCallFilter"} <= keys
    assert not keys & {
        "PrivateDevices",
        "ProtectClock",
        "ProtectProc",
        "ProcSubset",
        "PrivateUsers",
    }


def test_the_units_command_records_into_its_state_folder(driver, gpumon, tmp_path):
    values = dict(line.split("=", 1) for line in UNIT.splitlines() if "=" in line)
    key, folder = values["Environment"].replace("%S", str(tmp_path)).split("=")
    assert folder == str(tmp_path / values["StateDirectory"])
    daemon = gpumon.start(*values["ExecStart"].split()[1:], env={key: folder})
    daemon.wait_for_output("Recording 2 GPUs")
    assert daemon.stop() == 0
    assert stored("gpu", folder)


def test_the_daemonset_watches_every_gpu_and_reserves_none():
    pod = yaml.safe_load((ROOT / "deploy/daemonset.yml").read_text())["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    assert variables.pop("NVIDIA_VISIBLE_DEVICES") == "all"
    assert "nvidia.com/gpu" not in container["resources"]["limits"]
    assert {name.removeprefix("GPUMON_").lower() for name in variables} <= OPTIONS.keys()
    assert variables["GPUMON_PROMETHEUS"].endswith(f":{container['ports'][0]['containerPort']}")
    mounts = {each["mountPath"]: each["name"] for each in container["volumeMounts"]}
    volumes = {each["name"]: each for each in pod["volumes"]}
    assert pod["hostPID"] and "hostPath" in volumes[mounts["/var/lib/gpumon"]]
