import time

from gpumon.model.catalogue import MIG
from gpumon.model.periods import HOUR, SECOND
from gpumon.model.points import Point
from gpumon.model.states import GpuState
from gpumon.queries.availability import mig_instances
from gpumon.queries.fleet import read_fleet
from tests.stores import agent, gpu, gpu_tags


def test_a_runs_newer_point_of_a_mig_instance_does_not_hide_the_daemons_state(store):
    now_ns = time.time_ns() // SECOND * SECOND
    daemons_ns, tags = now_ns - 9 * SECOND, (*gpu_tags(0), ("mig_instance", "7"))
    readings = {"mig_uuid": "MIG-a", "memory_used_bytes": 0, "memory_total_bytes": 2**33}
    store.write(
        [
            agent(daemons_ns),
            gpu(daemons_ns, health=0, mig_enabled=1, processes=0, gpu_state=GpuState.MIG),
            Point(MIG, tags, readings | {"processes": 0, "gpu_state": 0}, daemons_ns),
            Point(MIG, tags, readings, daemons_ns + SECOND),
        ]
    )
    with store.reader() as reader:
        (host,) = read_fleet(reader, now_ns, HOUR)
    assert [instance.state for instance in mig_instances(host.gpus[0])] == [GpuState.FREE]
