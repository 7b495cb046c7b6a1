"""The verdicts of `gpumon run` on real torch jobs."""

import json
import sys
from pathlib import Path

import pytest

from gpumon.jobs.work import MIN_SECONDS

pytestmark = pytest.mark.gpu

JOB = """
import time, torch
a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
end = time.monotonic() + {seconds}
while time.monotonic() < end:
    {step}
"""
STEPS = {
    "healthy": ("[a @ a for _ in range(20)]; torch.cuda.synchronize()", []),
    "starved": ("sum(range(3_000_000)); [a @ a for _ in range(4)]; float(a[0, 0])", ["starved"]),
    "idle": ("time.sleep(0.1)", ["idle"]),
}


@pytest.mark.parametrize("name", STEPS)
def test_the_verdict_on_a_real_job(gpumon, capsys, name):
    step, expected = STEPS[name]
    Path("job.py").write_text(JOB.format(seconds=MIN_SECONDS + 3, step=step))
    result = gpumon("run", "--json", "run.json", "--price", 0.3, "--", sys.executable, "job.py")
    with capsys.disabled():
        print(f"\n{name}:{result.stderr}")
    assert result.returncode == 0
    summary = json.loads(Path("run.json").read_text())
    assert [finding["kind"] for finding in summary["findings"]] == expected
    assert summary["outcome"] == ("findings" if expected else "nothing_found")
    [gpu] = summary["gpus"]
    assert MIN_SECONDS <= gpu["held_seconds"] <= summary["duration_seconds"] + 1
    assert gpu["peak_memory_bytes"] > 2 * 8192**2
    assert gpu["energy_joules"] == pytest.approx(gpu["power_watts"] * gpu["held_seconds"], rel=0.25)
