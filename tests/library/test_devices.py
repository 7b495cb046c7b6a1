import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpumon
from gpumon import CudaDevice, Device
from gpumon.model.errors import UsageError
from tests.library.watching import python, warnings_in


def test_import_loads_only_step_and_reaches_everything():
    python(
        "-c",
        "import sys, gpumon\n"
        "loaded = {name for name in sys.modules if name.startswith(('gpumon.', 'pynvml'))}\n"
        "assert loaded == {'gpumon.library', 'gpumon.library.steps'}\n"
        "assert gpumon.monitor.GPUStatMonitor is gpumon.GPUStatMonitor\n"
        "assert gpumon.file.log_context and gpumon.influxdb.log_context and gpumon.callbacks\n"
        "assert all(getattr(gpumon, name).__name__ == name for name in gpumon.__all__)\n"
        "assert not {'torch', 'keras', 'pandas'} & set(sys.modules)\n"
        "assert not hasattr(gpumon, 'GpuStatMonitor')",
    )


@pytest.mark.parametrize(("module", "remedy"), [("tf", "tensorflow"), ("lightning", "lightning")])
def test_a_missing_framework_is_named_with_its_install_command(module, remedy):
    done = python(
        "-c",
        "import sys, gpumon\n"
        "sys.modules.update(keras=None, lightning=None, pytorch_lightning=None)\n"
        f"try: gpumon.callbacks.{module}\n"
        "except ImportError as error: print(error)",
    )
    assert f"pip install {remedy}" in done.stdout


def test_only_cuda_devices_follow_cuda_visible_devices(driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", driver.gpus[1].uuid[:12])
    assert (gpumon.device_count(), gpumon.device_name()) == (2, "NVIDIA H100 80GB HBM3")
    assert [device.index for device in Device.all()] == [0, 1]
    assert [(device.cuda_index, device.index) for device in Device.cuda.all()] == [(0, 1)]
    assert CudaDevice(0) == Device(1) == Device(driver.gpus[1].uuid)
    assert Device.from_indices(np.int64(1)) == [Device(1)]
    assert (Device.count(), CudaDevice.count()) == (2, 1)
    assert [device.uuid() for device in Device.from_indices([1])] == [driver.gpus[1].uuid]
    assert driver.open_sessions == 0


def test_mig_devices_are_named_by_gpu_and_slot(driver, monkeypatch):
    driver.gpus[1].set_mig([{}, None, {}])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", driver.gpus[1].mig[1].uuid)
    assert [device.index for device in Device(1).mig_devices()] == [(1, 0), (1, 2)]
    assert CudaDevice.all() == [Device((1, 2))]
    assert CudaDevice(0).uuid() == driver.gpus[1].mig[1].uuid


@pytest.mark.parametrize("index", [2, -1, "GPU-none", (0, 0), None])
def test_an_unknown_device_is_refused_with_the_choices(driver, index):
    with pytest.raises(UsageError, match="There are: 0, 1"):
        Device(index)


def test_without_a_driver_there_are_no_devices_and_one_warning(driver, caplog):
    driver.fail(9, "nvmlInit")
    assert (gpumon.device_count(), gpumon.device_name(), Device.all()) == (0, None, [])
    assert CudaDevice(0).index == 0
    assert len(warnings_in(caplog)) == 1


@pytest.mark.parametrize("has_started", [True, False])
def test_mixed_models_are_numbered_as_a_started_pytorch_does(driver, monkeypatch, has_started):
    driver.install("geforce", "h100")
    in_pci_order = [gpu.uuid for gpu in driver.gpus]
    fastest_first = [SimpleNamespace(uuid=uuid.removeprefix("GPU-")) for uuid in in_pci_order[::-1]]
    cuda = SimpleNamespace(
        is_initialized=lambda: has_started,
        device_count=lambda: 2,
        get_device_properties=fastest_first.__getitem__,
    )
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    assert [each.uuid() for each in CudaDevice.all()] == in_pci_order[:: -1 if has_started else 1]


def test_mixed_models_get_one_warning_unless_their_order_is_fixed(driver, caplog, monkeypatch):
    driver.install("geforce", "h100")
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert CudaDevice.all() and not warnings_in(caplog)
    monkeypatch.delenv("CUDA_DEVICE_ORDER")
    assert CudaDevice.all() == CudaDevice.all()
    assert ["PCI_BUS_ID" in warning for warning in warnings_in(caplog)] == [True]
