"""The systemd unit and the health checks, in cases that tests/vm cannot show."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

UNIT = (ROOT / "deploy/gpumon.service").read_text()


def test_the_unit_hides_neither_the_gpus_nor_their_owners():
    keys = {line.partition("=")[0] for line in UNIT.splitlines()}
    assert {"User", "CapabilityBoundingSet", "SystemCallFilter"} <= keys
    assert not keys & {
        "DynamicUser",
        "PrivateDevices",
        "ProtectClock",
        "ProtectProc",
        "ProcSubset",
        "PrivateUsers",
    }


def test_the_detectors_rule_runs_a_command_that_keeps_its_convention(driver, gpumon):
    config = json.loads((ROOT / "deploy/node-problem-detector.json").read_text())
    ((rule,), (condition,)) = config["rules"], config["conditions"]
    assert rule["condition"] == condition["type"] and f"ExecStart={rule['path']} " in UNIT
    assert gpumon(*rule["args"]).returncode == 0
    driver.gpus[1].set_field(145, 1)
    result = gpumon(*rule["args"])
    assert (result.returncode, result.stdout[:15]) == (1, "GPU 1 is faulty")


# Keeps the node's reason as Slurm shows it, and notes each update.
SCONTROL = """#!/bin/sh
if [ "$1" = show ]; then
    echo "NodeName=$3 State=IDLE"
    [ ! -s reason ] || echo "   Reason=$(cat reason) [root@2026-01-01T00:00:00]"
else
    echo "$2 $3" >> updates
    printf %s "${4#Reason=}" > reason
fi
"""


@pytest.mark.parametrize(
    ("before", "harm", "updates", "after"),
    [
        ("", "none", [], ""),
        ("", "degraded", [], ""),
        (
            "",
            "faulty",
            ["DRAIN"],
            "gpumon: GPU 0 is faulty: row remapping failed: replace the board",
        ),
        ("gpumon: GPU 0 is faulty", "none", ["RESUME"], ""),
        ("gpumon: GPU 0 is faulty", "degraded", ["RESUME"], ""),
        ("gpumon: GPU 0 is faulty", "unknown", [], "gpumon: GPU 0 is faulty"),
        ("new disks, then gpumon:", "none", [], "new disks, then gpumon:"),
        ("new disks", "faulty", [], "new disks"),
    ],
)
def test_slurm_drains_a_faulty_node_and_resumes_only_its_own(
    driver, tmp_path, before, harm, updates, after
):
    (tmp_path / "scontrol").write_text(SCONTROL)
    (tmp_path / "scontrol").chmod(0o755)
    (tmp_path / "reason").write_text(before)
    (tmp_path / "updates").touch()
    if harm == "unknown":
        driver.fail(4)
    elif harm != "none":
        driver.gpus[0].set_field({"degraded": 144, "faulty": 145}[harm], 1)
    path = f"{tmp_path}:{Path(sys.executable).parent}"
    for _ in range(2):
        environment = os.environ | {"PATH": path, "SLURMD_NODENAME": "node1"}
        subprocess.run(ROOT / "deploy/slurm-health-check", env=environment, check=True)
    assert (tmp_path / "updates").read_text().splitlines() == [
        f"NodeName=node1 State={state}" for state in updates
    ]
    assert (tmp_path / "reason").read_text() == after
