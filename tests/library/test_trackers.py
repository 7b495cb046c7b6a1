"""The collector's keys and values, read back from the files of W&B and TensorBoard."""

import json
import math
import struct

import pytest

from gpumon import ResourceMetricCollector
from tests.library.watching import python

pytestmark = pytest.mark.frameworks

BLOCK, HEADER = 32768, 7
WANDB = """
import json, wandb, gpumon
settings = wandb.Settings(
    x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True,
    disable_git=True, console="off",
)
run = wandb.init(dir=".", settings=settings)
collector, rows = gpumon.ResourceMetricCollector(gpumon.CudaDevice.all()), []
for step in range(3):
    with collector("train"):
        rows.append(collector.collect())
    run.log(dict(rows[-1]), step=step)
run.finish()
wandb.teardown()
print(json.dumps(rows))
"""


def wandb_history(path):
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, joined = path.read_bytes(), HEADER, b""
    while at < len(data):
        _, length, kind = struct.unpack_from("<IHB", data, at)
        joined += data[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if (left := -at % BLOCK) < HEADER:
            at += left
        if kind in (1, 4):  # whole, or the last part
            items, joined = Record.FromString(joined).history.item, b""
            if items:
                yield {i.key or i.nested_key[0]: json.loads(i.value_json) for i in items}


def test_wandb_offline(driver, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    logged = json.loads(python("-c", WANDB).stdout)
    stored = list(wandb_history(next(tmp_path.glob("wandb/offline-run-*/run-*.wandb"))))
    assert [row["_step"] for row in stored] == [0, 1, 2]
    assert stored[2]["train/cuda:1 (gpu:1)/gpu_utilization (%)/mean"] == 80
    for row, metrics in zip(stored, logged, strict=True):
        assert {key: row[key] for key in metrics} == pytest.approx(metrics, nan_ok=True)


def test_tensorboard(driver, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path / "run") as writer, ResourceMetricCollector()("train") as collector:
        metrics = collector.collect()
        for key, value in metrics.items():
            writer.add_scalar(key, value, global_step=7)
    events = EventAccumulator(str(tmp_path / "run"), size_guidance={"scalars": 0}).Reload()
    stored = {key: events.Scalars(key)[0].value for key in events.Tags()["scalars"]}
    assert stored == pytest.approx(metrics, nan_ok=True)
    assert stored["train/gpu:0/power_usage (W)/mean"] == 412.5
    assert math.isnan(stored["train/gpu:0/fan_speed (%)/mean"])
