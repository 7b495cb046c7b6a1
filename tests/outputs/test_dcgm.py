"""--dcgm_names, pods' names and the job-mapping folder, on a running daemon's parts."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from gpumon.model.catalogue import PROCESS
from gpumon.model.points import Point, make_tags
from gpumon.outputs.prometheus.dcgm import COUNTERS, GAUGES, dcgm_samples
from tests.history import events, stored
from tests.outputs.test_prometheus import scrape
from tests.standin import Process
from tests.stores import gpu, gpu_tags
from tests.support import free_port, program, wait_for
from tests.web.client import get


def test_its_metrics_have_dcgm_exporters_units_types_and_labels(gpumon, driver):
    driver.install("h100", "h100_mig")
    board, port = driver.gpus[0], free_port()
    board.set(memory_used=3 * 2**30 + 5, power_mw=250_500, utilization=37, energy_mj=7_000_000)
    board.energy_watts = 0
    board.set_gpm(5, 40)
    gpumon.start("--prometheus", port, "--dcgm_names", "--hostname=n1").wait_for_output("Recording")
    board.xid(31)

    def served():
        own = {s.name: s for s in scrape(port) if s.labels.get("UUID") == board.uuid}
        is_whole = "DCGM_FI_PROF_DRAM_ACTIVE" in own and own["DCGM_FI_DEV_XID_ERRORS"].value
        return is_whole and {name.removeprefix("DCGM_FI_"): each for name, each in own.items()}

    own = wait_for(served)
    assert own.keys() == {*GAUGES, *COUNTERS, "DEV_XID_ERRORS"}
    expected = {"DEV_FB_USED": 3072, "DEV_POWER_USAGE": 250.5, "DEV_GPU_UTIL": 37}
    expected |= {"PROF_PIPE_TENSOR_ACTIVE": 0.4, "DEV_XID_ERRORS": 31}
    assert {name: own[name].value for name in expected} == expected
    assert own["DEV_TOTAL_ENERGY_CONSUMPTION"].value == board.energy_mj
    assert own["DEV_GPU_TEMP"].labels == {
        "gpu": "0",
        "UUID": board.uuid,
        "device": "nvidia0",
        "modelName": board.name,
        "Hostname": "n1",
        "hostname": "n1",
        "pci_bus_id": board.pci_bus_id,
        "DCGM_FI_DRIVER_VERSION": driver.version,
    }
    sliced = [s for s in scrape(port) if s.labels.get("UUID") == driver.gpus[1].uuid]
    memory = [s.labels["GPU_I_PROFILE"] for s in sliced if s.name == "DCGM_FI_DEV_FB_USED"]
    assert len(memory) == len(driver.gpus[1].mig)
    assert re.fullmatch(r"\dg\.\d+gb", memory[0])
    assert sum(s.name == "DCGM_FI_DEV_POWER_USAGE" for s in sliced) == 1
    page = get(port, "/metrics").text
    for name in ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "gpu_measurements_energy_joules"):
        assert f"# TYPE {name} counter\n{name}{{" in page
    assert re.search(r'gpu_measurements_xids_total{code="31",gpu="0".* 1.0', page)
    assert re.search(r'gpu_measurements_info{.*health_reason="', page)
    lint = subprocess.run(
        [program("promtool"), "check", "metrics"], input=page, text=True, capture_output=True
    )
    assert lint.returncode in (0, 3)  # 3 means only remarks on style
    assert "error" not in lint.stderr.replace("_errors", "")


def test_pods_that_share_a_gpu_share_its_one_series():
    def holder(pod):
        names = {"pod_name": pod, "pod_namespace": "vision", "container_name": "main"}
        return Point(PROCESS, gpu_tags(0) + make_tags(names), {}, 0)

    (power,) = dcgm_samples([gpu(0, power_watts=300), holder("b"), holder("a")], {}, "n1")
    assert (
        power.labels.items() >= {"pod": "a,b", "namespace": "vision", "container": "main"}.items()
    )


@pytest.mark.parametrize("hidden", [False, True])
def test_an_allocated_gpu_with_no_process_is_its_jobs_and_idle(gpumon, driver, hidden):
    for each in driver.gpus:
        each.set(memory_used=0, utilization=0, encoder=0, decoder=0)
    Path("squeue").write_text("#!/bin/sh\necho '71|71|physics|vision|sweep'\n")
    Path("squeue").chmod(0o755)
    options = ["--job_mapping_dir=jobs", *(["--no_owners"] if hidden else [])]
    daemon = gpumon.start(*options, env={"PATH": f"{os.getcwd()}:{os.environ['PATH']}"})
    daemon.wait_for_output("--job_mapping_dir: cannot read")
    Path("jobs").mkdir()
    Path("jobs/1").write_bytes(b"\xef\xbb\xbf71\r\n\r\n")
    Path("jobs/README").write_text("Not a GPU.")
    wait_for(lambda: any(point.get("idle_seconds") for point in stored("process")))
    assert [p["gpu_state"] for p in stored("gpu") if "gpu_state" in p][-2:] == [0, 2]
    (host,) = json.loads(gpumon("top", "--json").stdout)["hosts"]
    assert [each["state"] for each in host["gpus"]] == ["free", "idle"]
    assert hidden or "vision" in gpumon("top").stdout
    refusals = [gpumon("top", "--free=2", env={"PBS_JOBID": n}).returncode for n in (None, 71, 70)]
    assert refusals == [1, 0, 0 if hidden else 1]
    with subprocess.Popen(["sleep", "60"], env=os.environ | {"SLURM_JOB_ID": "72"}) as other:
        driver.gpus[1].set_processes([Process(other.pid)])
        driver.gpus[1].memory_used = 2**30
        wait_for(lambda: any(point.get("processes") for point in stored("process")))
        other.kill()
    assert daemon.stop() == 0
    report = json.loads(gpumon("report", "--json", "--by=job").stdout)
    rows = {(row["job"], row["user"]): row for row in report["rows"] if row["kind"] == "held"}
    row = rows[(None, "hidden") if hidden else ("71", "vision")]
    assert row["idle_gpu_hours"] == pytest.approx(row["gpu_hours"])
    assert row["gpu_hours"] > 0
    assert round(report["held"]["gpu_hours"] / report["total"]["gpu_hours"], 9) <= 0.5
    assert hidden or events("job_start")[0]["job_name"] == "sweep"
