import psutil
import pytest

from gpumon.sources.host import HostSource
from tests.support import wait_for
from tests.ticks import tick_at


def test_it_agrees_with_psutil():
    source = HostSource()
    source.open()
    before = psutil.cpu_times()
    wait_for(lambda: sum(range(10**6)) and sum(psutil.cpu_times()) - sum(before) > 1)
    (point,) = source.read(tick_at(0))
    after, memory, fields = psutil.cpu_times(), psutil.virtual_memory(), point.fields
    idle = after.idle + after.iowait - before.idle - before.iowait
    assert fields["cpu_percent"] == pytest.approx(
        100 - 100 * idle / (sum(after) - sum(before)), abs=15
    )
    assert fields["memory_total_bytes"] == memory.total
    assert fields["memory_used_percent"] == pytest.approx(memory.percent, abs=3)
    assert fields["swap_used_bytes"] == pytest.approx(psutil.swap_memory().used, rel=0.1)
    assert fields["load_15m"] == pytest.approx(psutil.getloadavg()[2], abs=0.5)
