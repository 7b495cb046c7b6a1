"""The stage that decides the state of each GPU and MIG instance."""

from gpumon.accounting.stages import LedgerStage
from gpumon.model.catalogue import GPU, MIG, PROCESS
from gpumon.model.gpus import by_gpu, gpu_id
from gpumon.model.host_faults import state_on_host
from gpumon.model.points import Point
from gpumon.model.states import GpuState, instance_state, state_of
from gpumon.sampling.pipeline import Sample, Stage
from gpumon.sampling.schedule import Depth

_REQUEST_FIELDS = ("claimed_since_seconds", "waiting_runs")


class StateStage(Stage):
    """Adds `gpu_state` to a full sample. It needs LedgerStage and a health stage before it."""

    def process(self, sample: Sample) -> Sample:
        if sample.tick.depth is not Depth.FULL:
            return sample
        gpus, holders = by_gpu(sample.points, GPU), by_gpu(sample.points, PROCESS)
        knows_idleness = LedgerStage not in sample.failed_stages

        def state(point: Point) -> GpuState:
            identity = gpu_id(point.tags)
            if point.measurement == MIG:
                return instance_state(point.fields, gpus[identity][0].fields)
            state = state_of(point.fields, holders[identity])
            if state is GpuState.BUSY and not knows_idleness:
                return GpuState.UNKNOWN
            # A waiting run keeps every GPU that it could use, so no other run would get this one.
            if state is GpuState.FREE and any(map(point.fields.get, _REQUEST_FIELDS)):
                return GpuState.CLAIMED
            return state

        points = [
            p.with_fields({"gpu_state": int(state_on_host(state(p), sample.host_verdict))})
            if p.measurement in (GPU, MIG)
            else p
            for p in sample.points
        ]
        return sample._replace(points=points)

    def on_failure(self, sample: Sample) -> Sample:
        """Without a stored state, a reader would work one out and could call a claimed GPU free."""
        if sample.tick.depth is not Depth.FULL:
            return sample
        points = [
            p.with_fields({"gpu_state": int(GpuState.UNKNOWN if p.fields["up"] else GpuState.DOWN)})
            if p.measurement == GPU
            else p
            for p in sample.points
        ]
        return sample._replace(points=points)
