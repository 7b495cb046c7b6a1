"""The replaced tools and ours, side by side on one driver."""

import io
import json
import math
import os

import pytest

from gpumon import CudaDevice, Device, GPUStatMonitor, ResourceMetricCollector
from tests.library.watching import FAST, fresh, python
from tests.standin import Process

pytestmark = pytest.mark.frameworks

# In a process of its own, because nvitop patches pynvml and keeps its session.
NVITOP = """
import json, sys, nvitop
devices = getattr(nvitop, sys.argv[1]).all()
root = nvitop.HostProcess(int(sys.argv[2]))  # its collector holds only a weak reference
with nvitop.ResourceMetricCollector(devices, root_pids={root.pid})("a") as collector:
    with collector("b"):
        print(json.dumps(collector.collect()))
"""


@pytest.mark.parametrize(
    ("profiles", "kind", "visible"),
    [
        (("h100", "geforce"), Device, "1"),
        (("h100", "h100", "h100"), CudaDevice, "2,0"),
        (("h100_mig", "h100"), Device, ""),
        (("h100", "h100_mig"), CudaDevice, "0,1"),
    ],
)
def test_keys_and_values_are_nvitops(driver, monkeypatch, profiles, kind, visible):
    driver.install(*profiles)
    first = driver.gpus[0]
    first.set_processes([Process(os.getpid(), 3 * 2**30, 40, instance=1 if first.mig else None)])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    theirs = json.loads(python("-c", NVITOP, kind.__name__, os.getpid()).stdout)
    with ResourceMetricCollector(kind.all(), interval=FAST)("a") as collector, collector("b"):
        ours = {k: v for k, v in fresh(collector, "a/b").items() if "energy" not in k}
    del ours["a/b/too_short"]
    assert set(ours) == set(theirs)
    for key in theirs:
        if "pid:" in key and "gpu:(" in key and "utilization" in key:
            assert theirs[key] == 0
            theirs[key] = math.nan  # the driver cannot tell this on a MIG device
    on_gpus = [key for key in ours if "gpu:" in key]
    assert len(on_gpus) >= 40
    assert {key: ours[key] for key in on_gpus} == pytest.approx(
        {key: theirs[key] for key in on_gpus}, nan_ok=True
    )
    for key in ours:
        if key.endswith(("host_memory (MiB)/last", "host_memory_percent (%)/last", "(GiB)/last")):
            assert ours[key] == pytest.approx(theirs[key], rel=0.5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"show_cmd": True, "show_fan_speed": True, "show_power": "draw", "gpuname_width": 30},
        {"show_cmd": True, "show_user": True, "show_pid": True, "show_power": True},
        {"show_codec": "enc,dec", "show_power": "draw,limit", "gpuname_width": 0},
        {"show_codec": "dec", "no_processes": True, "gpuname_width": 1},
    ],
)
def test_lines_are_gpustats(driver, capsys, options):
    import gpustat

    driver.install("h100", "geforce")
    for gpu in driver.gpus:
        gpu.set(power_mw=300_000, memory_reserved=0)
    driver.gpus[1].set_processes([Process(os.getpid())])
    monitor = GPUStatMonitor(display_options=options)
    ours = monitor.stop()
    monitor.display_average_stats_per_gpu()
    theirs = gpustat.new_query()
    lines = [gpu.print_to(io.StringIO(), **options).getvalue() for gpu in theirs]
    assert capsys.readouterr().out.splitlines() == lines
    assert ours.jsonify().keys() == theirs.jsonify().keys()
    assert ours[0].jsonify() == theirs[0].jsonify() | {"energy": ours[0]["energy"]}
    assert ours[1].processes[0].keys() == theirs[1].processes[0].keys()
