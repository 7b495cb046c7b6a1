"""The daemon on a real GPU, beside nvidia-smi. With torch installed, the GPU is under load."""

import getpass
import importlib.util
import os
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from gpumon.model.catalogue import CATALOGUE, GPU
from tests.history import events, stored
from tests.support import Gpumon, Running, wait_for

pytestmark = pytest.mark.gpu

MIB = 2**20
SECONDS = 16
REAL_MACHINE = {"GPUMON_SYSTEM_ROOT": None}  # its own kernel log and PCI bus
LOAD = """
import torch
a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
for step in range(10**9):
    [a @ a for _ in range(20)]
    torch.cuda.synchronize()
    if step == 100:
        print("loaded", flush=True)
"""
REASONS, COUNTERS = "clocks_event_reasons.", "clocks_event_reasons_counters."
# Our field -> nvidia-smi's, our units in one of its, and the difference allowed between medians.
QUERIED = {
    "utilization_percent": ("utilization.gpu", 1, 5),
    "memory_utilization_percent": ("utilization.memory", 1, 5),
    "encoder_utilization_percent": ("utilization.encoder", 1, 5),
    "decoder_utilization_percent": ("utilization.decoder", 1, 5),
    "memory_used_bytes": ("memory.used", MIB, MIB),
    "memory_free_bytes": ("memory.free", MIB, MIB),
    "memory_reserved_bytes": ("memory.reserved", MIB, MIB),
    "memory_total_bytes": ("memory.total", MIB, MIB),
    "temperature_celsius": ("temperature.gpu", 1, 2),
    "memory_temperature_celsius": ("temperature.memory", 1, 2),
    "thermal_headroom_celsius": ("temperature.gpu.tlimit", 1, 3),
    "fan_percent": ("fan.speed", 1, 5),
    "power_watts": ("power.draw", 1, 15),
    "power_limit_watts": ("enforced.power.limit", 1, 0.01),
    "power_limit_configured_watts": ("power.limit", 1, 0.01),
    "sm_clock_mhz": ("clocks.sm", 1, 90),
    "graphics_clock_mhz": ("clocks.gr", 1, 120),
    "video_clock_mhz": ("clocks.video", 1, 120),
    "memory_clock_mhz": ("clocks.mem", 1, 0),
    "sm_clock_max_mhz": ("clocks.max.sm", 1, 0),
    "graphics_clock_max_mhz": ("clocks.max.gr", 1, 0),
    "memory_clock_max_mhz": ("clocks.max.mem", 1, 0),
    "pstate": ("pstate", 1, 0),
    "throttle_power_cap_seconds": (COUNTERS + "sw_power_cap", 1e-6, 4),
    "throttle_sync_boost_seconds": (COUNTERS + "sync_boost", 1e-6, 4),
    "throttle_software_thermal_seconds": (COUNTERS + "sw_thermal_slowdown", 1e-6, 4),
    "throttle_hardware_thermal_seconds": (COUNTERS + "hw_thermal_slowdown", 1e-6, 4),
    "throttle_power_brake_seconds": (COUNTERS + "hw_power_brake_slowdown", 1e-6, 4),
    "ecc_corrected_errors": ("ecc.errors.corrected.volatile.total", 1, 0),
    "ecc_uncorrected_errors": ("ecc.errors.uncorrected.volatile.total", 1, 0),
    "ecc_corrected_lifetime_errors": ("ecc.errors.corrected.aggregate.total", 1, 0),
    "ecc_uncorrected_lifetime_errors": ("ecc.errors.uncorrected.aggregate.total", 1, 0),
    "retired_single_bit_pages": ("retired_pages.sbe", 1, 0),
    "retired_double_bit_pages": ("retired_pages.dbe", 1, 0),
    "retirement_pending": ("retired_pages.pending", 1, 0),
    "remapped_corrected_rows": ("remapped_rows.correctable", 1, 0),
    "remapped_uncorrected_rows": ("remapped_rows.uncorrectable", 1, 0),
    "remap_pending": ("remapped_rows.pending", 1, 0),
    "remap_failed": ("remapped_rows.failure", 1, 0),
    "recovery_action": ("gpu_recovery_action", 1, 0),
    "pcie_link_generation": ("pcie.link.gen.current", 1, 0),
    "pcie_link_max_generation": ("pcie.link.gen.max", 1, 0),
    "pcie_link_lanes": ("pcie.link.width.current", 1, 0),
    "pcie_link_max_lanes": ("pcie.link.width.max", 1, 0),
    "mig_enabled": ("mig.mode.current", 1, 0),
}
# Under load these flip from one sample to the next, so our median need only be among theirs.
FLICKERING = {
    "throttle_reasons": REASONS + "active",
    "throttle_power_cap": REASONS + "sw_power_cap",
    "throttle_hardware_slowdown": REASONS + "hw_slowdown",
    "throttle_software_thermal": REASONS + "sw_thermal_slowdown",
    "throttle_hardware_thermal": REASONS + "hw_thermal_slowdown",
    "throttle_power_brake": REASONS + "hw_power_brake_slowdown",
    "throttle_sync_boost": REASONS + "sync_boost",
    "throttle_application_clocks": REASONS + "applications_clocks_setting",
}
# Our field -> the GPM id for `nvidia-smi dmon`, and as above.
PROFILED = {
    "graphics_active_percent": (1, 1, 5),
    "sm_active_percent": (2, 1, 5),
    "sm_occupancy_percent": (3, 1, 5),
    "tensor_active_percent": (5, 1, 5),
    "memory_bandwidth_percent": (10, 1, 5),
    "fp64_active_percent": (11, 1, 5),
    "fp32_active_percent": (12, 1, 5),
    "fp16_active_percent": (13, 1, 5),
    "pcie_tx_bytes_per_second": (20, MIB, 3 * MIB),
    "pcie_rx_bytes_per_second": (21, MIB, 3 * MIB),
}
WORDS = {"Active": 1, "Yes": 1, "Enabled": 1, "Not Active": 0, "No": 0, "Disabled": 0, "None": 0}


def smi(*arguments):
    return subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True).stdout


def number(cell):
    cell = cell.strip()
    if cell in WORDS or "N/A" in cell or cell.startswith("[") or cell == "-":
        return WORDS.get(cell)
    return int(cell, 16) if cell.startswith("0x") else float(cell.removeprefix("P"))


def median(values):
    known = [value for value in values if value is not None]
    return statistics.median_low(known) if known else None


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    load = None
    if importlib.util.find_spec("torch"):
        (folder / "load.py").write_text(LOAD)
        environment = os.environ | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        load = Running([sys.executable, folder / "load.py"], folder / "load.log", environment)
    command = Gpumon(folder)
    try:
        if load:
            load.wait_for_output("loaded", timeout=120)
        offered = smi("--help-query-gpu")
        wanted = {ours: row[0] for ours, row in QUERIED.items()} | FLICKERING
        names = {ours: name for ours, name in wanted.items() if f'"{name}"' in offered}
        ids = ",".join(str(row[0]) for row in PROFILED.values())
        dmon = ["nvidia-smi", "dmon", "-i", "0", "-s", "p", "--gpm-metrics", ids, "-c", "12"]
        profiler = Running(dmon, folder / "dmon.log")
        daemon = command.start("--gpus", 0, "--duration", SECONDS, "--state_dir", folder)
        rows = []
        while daemon.alive:
            query = f"--query-gpu={','.join(names.values())}"
            rows.append(smi("-i", "0", query, "--format=csv,noheader,nounits").split(","))
        seen = {ours: [number(row[i]) for row in rows] for i, ours in enumerate(names)}
        theirs = {
            ours: set(values) if ours in FLICKERING else median(values)
            for ours, values in seen.items()
        }
        profiler.wait()
        rows = [line.split() for line in profiler.output().splitlines() if line[:1] == " "]
        for i, ours in enumerate(PROFILED, -len(PROFILED)):
            theirs[ours] = median(number(row[i]) for row in rows if len(row) > len(PROFILED))
        apps = smi("--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits")
        assert daemon.wait() == 0
        assert "WARNING" not in daemon.output()
    finally:
        command.close()
        if load:
            load.kill()
    return folder, theirs, load and load.pid, apps


def test_each_field_agrees_with_nvidia_smi(recording):
    folder, theirs, _, _ = recording
    points, wrong = stored("gpu", folder), []
    print(f"\n{points[0]['model']}, driver {points[0]['driver_version']}")
    print(f"{'field':36}{'gpumon':>22}{'nvidia-smi':>22}")
    for name in CATALOGUE[GPU]:
        ours, other = median(point.get(name) for point in points), "not offered"
        if name in theirs and name in FLICKERING:
            other = theirs[name]
            if ours not in other:
                wrong.append(name)
        elif name in theirs:
            _, scale, tolerance = (QUERIED | PROFILED)[name]
            other = None if theirs[name] is None else theirs[name] * scale
            if ours != other and (None in (ours, other) or abs(ours - other) > tolerance):
                wrong.append(name)
        print(f"{name:36}{ours!s:>22}{other!s:>22}")
    assert wrong == []
    identity = smi("-i", "0", "--query-gpu=uuid,name,driver_version", "--format=csv,noheader")
    assert identity.strip() == ", ".join(points[0][k] for k in ("uuid", "model", "driver_version"))


def test_no_tick_is_missed_and_the_ledger_matches_the_power(recording):
    folder, theirs, _, _ = recording
    points = stored("gpu", folder)
    assert len(points) >= SECONDS + 1
    assert stored("agent", folder)[-1]["missed_ticks"] == 0
    seconds = sum(point.get("interval_seconds", 0) for point in points)
    joules = sum(point.get("energy_delta_joules", 0) for point in points)
    print(
        f"\nledger: {joules / seconds:.1f} W over {seconds:.2f} s; smi: {theirs['power_watts']} W"
    )
    assert seconds == pytest.approx(SECONDS, abs=0.5)
    counted = [point["energy_joules"] for point in points if "energy_joules" in point]
    assert joules == pytest.approx(counted[-1] - counted[0], rel=0.01)
    assert joules / seconds == pytest.approx(theirs["power_watts"], rel=0.1)


def test_the_load_is_charged_to_its_owner(recording):
    folder, _, pid, apps = recording
    if not pid:
        pytest.skip("install torch to put the GPU under load")
    ours = [point for point in stored("process", folder) if point["pids"] == str(pid)]
    print("\n", ours[2], "\nnvidia-smi:", apps)
    assert {(p["user"], p["command"]) for p in ours} == {
        (getpass.getuser(), f"{Path(sys.executable).name} load.py")
    }
    mebibytes = dict(line.split(", ") for line in apps.splitlines())[str(pid)]
    assert ours[-1]["memory_used_bytes"] == pytest.approx(int(mebibytes) * MIB, abs=MIB)
    assert median(point.get("utilization_percent") for point in ours) > 80
    assert sum(point.get("idle_seconds", 0) for point in ours) == 0


def test_sigusr1_closes_the_device_files_and_sigusr2_reads_again(gpumon):
    daemon = gpumon.start("--flush_interval", 0.2)

    def open_devices():
        links = map(os.path.realpath, Path(f"/proc/{daemon.pid}/fd").iterdir())
        return [link for link in links if link.startswith("/dev/nvidia")]

    wait_for(lambda: stored("gpu") and open_devices())
    daemon.signal(signal.SIGUSR1)
    (released,) = wait_for(lambda: events("driver_released"))
    assert open_devices() == []
    daemon.signal(signal.SIGUSR2)
    wait_for(lambda: [p for p in stored("gpu") if p["time_ns"] > released["time_ns"] and p["up"]])
    assert daemon.stop() == 0


def test_doctor_finds_no_problem(gpumon):
    result = gpumon("doctor", env=REAL_MACHINE)
    print("\n" + result.stdout)
    assert result.returncode == 0


def test_a_sound_machine_is_healthy_and_its_sheet_has_nvidia_smis_names(gpumon, recording):
    assert {point["health"] for point in stored("gpu", recording[0]) if "health" in point} == {0}
    assert gpumon("health", env=REAL_MACHINE).returncode == 0
    sheet = gpumon("health", 0, env=REAL_MACHINE).stdout
    print("\n" + sheet)
    names = smi("-i", "0", "--query-gpu=serial,pci.bus_id,vbios_version", "--format=csv,noheader")
    assert [name for name in names.strip().split(", ") if name not in sheet] in ([], ["[N/A]"])
