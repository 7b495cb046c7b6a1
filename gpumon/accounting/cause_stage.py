"""The stage that books the causes of GPU time to holders and boards."""

from collections import defaultdict

from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.cause_fields import CAUSE_FIELDS
from gpumon.model.gpus import GpuId, gpu_id
from gpumon.model.points import Fields, Point, Tags
from gpumon.model.states import GpuState, Health
from gpumon.sampling.pipeline import Sample, Stage
from gpumon.sampling.schedule import Depth

_OUT_OF_SERVICE = (GpuState.DRAINED, GpuState.FAULTY)


class CauseStage(Stage):
    """Adds up the causes that JobStage has given to the jobs' entries. It needs `gpu_state`.

    Without jobs, only idle time has a known cause.
    """

    def __init__(self, with_jobs: bool) -> None:
        self._with_jobs = with_jobs

    def process(self, sample: Sample) -> Sample:
        if sample.tick.depth is not Depth.FULL:
            return sample
        holders: defaultdict[Tags, Fields] = defaultdict(dict)
        boards: defaultdict[GpuId, Fields] = defaultdict(dict)
        for _, tags, fields, _ in sample.job_holders:
            causes = fields if self._with_jobs else idle_fields(fields)
            holder, board = holders[tags], boards[gpu_id(tags)]
            for name in CAUSE_FIELDS.keys() & causes:
                holder[name] = holder.get(name, 0) + causes[name]
                board[name] = board.get(name, 0) + causes[name]
        points, past = list(sample.points), list(sample.past)
        for each in (points, past):  # `past` has the holders that have just left
            for index, (measurement, tags, fields, time_ns) in enumerate(each):
                if measurement == PROCESS:
                    causes = holders[tags]
                elif measurement == GPU:
                    causes = boards[gpu_id(tags)]
                    if fields.get("unheld_seconds"):
                        causes |= _out_of_service_fields(fields)
                else:
                    continue
                if causes:
                    each[index] = Point(measurement, tags, fields | causes, time_ns)
        return sample._replace(points=points, past=past)


def share_fields(entry: Fields, cause: str, seconds: float) -> Fields:
    """Returns the fields that book this much of a ledger entry to `cause_CAUSE_*`."""
    if seconds <= 0:
        return {}
    fields = {f"cause_{cause}_seconds": seconds}
    if "energy_delta_joules" in entry:
        share = seconds / entry["held_seconds"]
        fields[f"cause_{cause}_joules"] = entry["energy_delta_joules"] * share
    return fields


def idle_fields(entry: Fields) -> Fields:
    return share_fields(entry, "idle", entry.get("idle_seconds", 0))


def _out_of_service_fields(gpu: Fields) -> Fields:
    if gpu.get("gpu_state") not in _OUT_OF_SERVICE and gpu.get("health") != Health.FAULTY:
        return {}
    fields = {"out_of_service_seconds": gpu["unheld_seconds"]}
    if "unheld_energy_delta_joules" in gpu:
        fields["out_of_service_joules"] = gpu["unheld_energy_delta_joules"]
    return fields
