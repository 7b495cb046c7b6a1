"""The stand-in itself, through the real pynvml."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pynvml as nvml
import pytest

from tests.standin import ALL_LINKS, PROFILES, Process
from tests.support import wait_for


@pytest.fixture
def handles(driver):
    nvml.nvmlInit()
    return [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(2)]


def error_of(call, *arguments):
    with pytest.raises(nvml.NVMLError) as caught:
        call(*arguments)
    return caught.value.value


def field(handle, field_id, scope=0):
    return nvml.nvmlDeviceGetFieldValues(handle, [(field_id, scope)])[0]


def in_new_process(code, environment):
    command = [sys.executable, "-c", f"from pynvml import *; nvmlInit(); {code}"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_sessions_are_counted(driver):
    assert error_of(nvml.nvmlDeviceGetCount) == nvml.NVML_ERROR_UNINITIALIZED
    nvml.nvmlInit()
    nvml.nvmlInit()
    nvml.nvmlShutdown()
    assert (nvml.nvmlDeviceGetCount(), driver.open_sessions, driver.calls("nvmlInit")) == (2, 1, 2)


@pytest.mark.parametrize("profile", PROFILES)
def test_every_gpu_has_its_own_values(driver, handles, profile):
    driver.install(*[profile] * 64)
    for gpu in driver.gpus:
        handle = nvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        assert nvml.nvmlDeviceGetIndex(handle) == gpu.index
        assert nvml.nvmlDeviceGetPciInfo(handle).busId == gpu.pci_bus_id
        assert nvml.nvmlDeviceGetPowerUsage(handle) == gpu.power_mw
    assert len({gpu.power_mw for gpu in driver.gpus}) == 64


def test_readings_follow_the_attributes(driver, handles):
    driver.gpus[1].set(memory_used=0, memory_reserved=308, temperature=None, name=b"\xf8")
    assert nvml.nvmlDeviceGetMemoryInfo(handles[1]).used == 308
    assert nvml.nvmlDeviceGetMemoryInfo(handles[1], nvml.nvmlMemory_v2).used == 0
    assert error_of(nvml.nvmlDeviceGetTemperatureV, handles[1], 0) == 3
    assert nvml.nvmlDeviceGetTemperatureV(handles[0], 0) == driver.gpus[0].temperature
    with pytest.raises(UnicodeDecodeError):
        nvml.nvmlDeviceGetName(handles[1])
    with pytest.raises(AttributeError):
        driver.gpus[0].utilisation = 5


def test_energy_rises_without_jumps(driver, handles):
    gpu, started = driver.gpus[0], time.monotonic()
    gpu.reset_energy()
    before = wait_for(lambda: nvml.nvmlDeviceGetTotalEnergyConsumption(handles[0]))
    gpu.freeze_energy()
    frozen = nvml.nvmlDeviceGetTotalEnergyConsumption(handles[0])
    assert before <= frozen <= (time.monotonic() - started) * gpu.power_mw
    gpu.power_mw = 65_000
    assert field(handles[0], 83).value.ullVal == frozen
    gpu.energy_watts = None
    assert gpu.energy_watts == 65


def test_fields_have_types_scopes_and_errors(driver, handles):
    gpu = driver.gpus[0]
    gpu.set_field(161, 9, scope=17)
    gpu.fail_field(3, 999)
    assert field(handles[0], 161, 17).value.ullVal == 9
    assert field(handles[0], 138, ALL_LINKS).value.ullVal == 18 * gpu.get_field(138)
    assert field(handles[0], 193).value.siVal == -8
    assert [field(handles[0], number).valueType for number in (82, 83, 94)] == [1, 3, 1]
    assert [field(handles[0], number).nvmlReturn for number in (3, 4, 29)] == [999, 0, 3]


def test_a_fault_hits_only_its_gpu_and_call(driver, handles):
    driver.gpus[1].fail(15, "nvmlDeviceGetHandleByIndex")
    assert error_of(nvml.nvmlDeviceGetHandleByIndex, 1) == 15
    assert nvml.nvmlDeviceGetHandleByIndex(0)
    assert nvml.nvmlDeviceGetPowerUsage(handles[1])
    driver.heal()
    assert nvml.nvmlDeviceGetHandleByIndex(1)


def test_a_hang_lasts_until_healed(driver, handles):
    driver.gpus[0].hang()
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(nvml.nvmlDeviceGetPowerUsage, handles[0])
        wait_for(lambda: driver.calls("nvmlDeviceGetPowerUsage"))
        other, was_done = nvml.nvmlDeviceGetPowerUsage(handles[1]), stuck.done()
        driver.heal()
    assert not was_done
    assert [stuck.result(), other] == [gpu.power_mw for gpu in driver.gpus]


def test_only_a_new_process_escapes_a_stale_driver(driver, handles):
    driver.fail_running_processes(999)
    assert error_of(nvml.nvmlInit) == 999
    assert in_new_process("print(nvmlDeviceGetCount())", {}).stdout == "2\n"


@pytest.mark.parametrize(
    ("build", "error"),
    [("old", "FunctionNotFound"), ("no_processes", "FunctionNotFound"), ("missing", "LibraryNot")],
)
def test_other_builds_lack_symbols(driver, build, error):
    code = "nvmlDeviceGetComputeRunningProcesses_v3(nvmlDeviceGetHandleByIndex(0))"
    assert error in in_new_process(code, driver.environment(build)).stderr


def test_this_process_can_use_another_build(driver):
    driver.attach("old")
    nvml.nvmlInit()
    handle = nvml.nvmlDeviceGetHandleByIndex(0)
    assert error_of(nvml.nvmlDeviceGetTemperatureV, handle, 0) == 13
    assert nvml.nvmlDeviceGetComputeRunningProcesses_v2(handle) == []


def test_processes(driver, handles):
    assert error_of(nvml.nvmlDeviceGetProcessUtilization, handles[0], 0) == 6
    driver.gpus[0].set_processes(
        [Process(10, 500, utilization=40), Process(11, None), Process(12, kinds=["graphics"])]
    )
    listed = nvml.nvmlDeviceGetComputeRunningProcesses_v3(handles[0])
    assert [(each.pid, each.usedGpuMemory) for each in listed] == [(10, 500), (11, None)]
    busy = nvml.nvmlDeviceGetProcessUtilization(handles[0], 0)
    assert [(each.pid, each.smUtil) for each in busy] == [(10, 40)]
    driver.set(wide_process_records=True)
    assert [each.pid for each in nvml.nvmlDeviceGetComputeRunningProcesses_v3(handles[0])] == [
        10,
        0,
    ]


def test_each_event_set_gets_each_later_xid(driver, handles):
    driver.gpus[1].xid(13)
    waiting, polling = nvml.nvmlEventSetCreate(), nvml.nvmlEventSetCreate()
    for events in (waiting, polling):
        nvml.nvmlDeviceRegisterEvents(handles[1], nvml.nvmlEventTypeXidCriticalError, events)
    with ThreadPoolExecutor() as pool:
        woken = pool.submit(nvml.nvmlEventSetWait_v2, waiting, 30_000)
        wait_for(lambda: driver.calls("nvmlEventSetWait"))
        driver.gpus[0].xid(31)
        driver.gpus[1].xid(79)
        assert woken.result(timeout=10).eventData == 79
    assert nvml.nvmlDeviceGetIndex(nvml.nvmlEventSetWait_v2(polling, 0).device) == 1
    assert error_of(nvml.nvmlEventSetWait_v2, polling, 0) == 10


def test_gpm_needs_samples_100_ms_apart(driver, handles):
    driver.gpus[0].set_gpm(2, 42.5)
    request = nvml.c_nvmlGpmMetricsGet_t()
    request.version, request.numMetrics, request.metrics[0].metricId = 1, 1, 2
    request.sample1 = request.sample2 = nvml.nvmlGpmSampleGet(handles[0], nvml.nvmlGpmSampleAlloc())
    assert error_of(nvml.nvmlGpmMetricsGet, request) == 2
    driver.delay(0.1, "nvmlGpmSampleGet")
    request.sample2 = nvml.nvmlGpmSampleGet(handles[0], nvml.nvmlGpmSampleAlloc())
    assert nvml.nvmlGpmMetricsGet(request).metrics[0].value == 42.5


def test_mig(driver, handles):
    gpu = driver.gpus[0]
    gpu.set_mig([{}, None, {"memory_used": 5}])
    gpu.set_processes([Process(10, instance=0), Process(11, instance=gpu.mig[1])])
    assert error_of(nvml.nvmlDeviceGetUtilizationRates, handles[0]) == 3
    assert error_of(nvml.nvmlDeviceGetMigDeviceHandleByIndex, handles[0], 1) == 6
    instance = nvml.nvmlDeviceGetMigDeviceHandleByIndex(handles[0], 2)
    assert nvml.nvmlDeviceGetUUID(instance) == gpu.mig[1].uuid
    assert nvml.nvmlDeviceGetMemoryInfo(instance).used == 5
    assert [each.pid for each in nvml.nvmlDeviceGetComputeRunningProcesses_v3(instance)] == [11]
