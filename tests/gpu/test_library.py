"""The library beside real CUDA training, with forked DataLoader workers."""

import time

import pytest

import gpumon

pytestmark = pytest.mark.gpu

EPOCH_SECONDS = 3
HELD_MIB = 1024


def test_a_cuda_fit_gives_plausible_values():
    import lightning.pytorch as root
    import torch

    from tests.library.training import fit

    matrix = torch.randn(16384, 16384, device="cuda", dtype=torch.float32)  # HELD_MIB
    collector = gpumon.ResourceMetricCollector([gpumon.CudaDevice(0)], interval=0.2)
    assert collector.devices[0].uuid().endswith(str(torch.cuda.get_device_properties(0).uuid))
    steps = []

    def work(trainer):
        with collector("step"):
            end = time.monotonic() + EPOCH_SECONDS / 4
            while time.monotonic() < end:
                (matrix[:4096] @ matrix).sum().item()
            steps.append(collector.collect())

    ours = gpumon.callbacks.lightning
    printer = ours.PyTorchGpuMonitorCallback(0.2, {"show_power": True, "show_cmd": True})
    callbacks = [ours.GPUStatsMonitor(*[True] * 6, interval=0.2), printer]
    with collector("fit"):
        rows = fit(root, callbacks, work, workers=2, accelerator="cuda", devices=1)
        whole = collector.collect()
    print(*whole.items(), *rows[-3:], sep="\n")

    gpu = f"cuda:0 (gpu:{collector.devices[0].index})"
    limit, seconds = whole[f"fit/{gpu}/power_limit (W)/last"], whole["fit/duration (s)"]
    watts = whole[f"fit/{gpu}/power_usage (W)/mean"]
    assert 20 < watts < 1.2 * limit
    assert whole["fit/energy (J)"] == pytest.approx(watts * seconds, rel=0.3)
    assert (whole["fit/energy_estimated"], whole["fit/energy_partial"]) == (0, 0)
    assert len(steps) == 8
    assert steps[-1][f"fit/step/{gpu}/gpu_utilization (%)/max"] > 50
    assert sum(step["fit/step/energy (J)"] for step in steps) < 1.2 * whole["fit/energy (J)"]

    last_batch, epoch = rows[-2][1], rows[-1][1]
    assert last_batch["device_id: 0/utilization.gpu (%)"] > 50
    assert last_batch["device_id: 0/memory.used (MB)"] > HELD_MIB
    assert 10 < last_batch["device_id: 0/temperature.gpu (°C)"] < 100
    assert last_batch["batch_time/intra_step (ms)"] >= 1000 * EPOCH_SECONDS / 4
    averages = printer.monitor.average_stats[collector.devices[0].physical_index]
    assert epoch["device_id: 0/energy (J)"] == pytest.approx(averages.energy.joules, rel=0.2)
    assert averages.energy.joules > 20 * EPOCH_SECONDS
    assert torch.cuda.memory_usage() >= 0, "PyTorch's own use of NVML still works"
