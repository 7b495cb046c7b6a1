"""The stage that books a GPU to the job that a scheduler gave it to, while it has no process."""

import contextlib
import time
from pathlib import Path

from gpumon.accounting.holders import HIDDEN, without_empty_listings
from gpumon.model.catalogue import GPU, GROUP_TAG, NO_SCHEDULER_PROJECT, PROCESS, PROJECT_TAG
from gpumon.model.errors import PartErrors, WarnOnce
from gpumon.model.gpus import by_gpu, gpu_id
from gpumon.model.job_ids import short_job_id
from gpumon.model.periods import SECOND
from gpumon.model.points import Point, Tags, make_tags
from gpumon.sampling.pipeline import Sample, Stage
from gpumon.sampling.poller import Poller
from gpumon.sampling.schedule import Depth
from gpumon.sampling.watchdog import STALL_SECONDS
from gpumon.sources.processes.groups import UserGroups
from gpumon.sources.processes.slurm import SlurmJobs

NO_PROCESS = "(no process)"
MAX_FILE_BYTES, MAX_JOBS = 4096, 64
POLL_SECONDS, MAX_AGE_SECONDS = 1.0, 5.0
_NAMES = ("user", "job_name", "job_account", GROUP_TAG, PROJECT_TAG)

JobsByGpu = dict[str, list[str]]


class AllocationStage(Stage):
    """Adds a holder for each job that has a GPU with no process. It follows HolderStage.

    The folder has dcgm-exporter's format: a file for each GPU's index, with a job ID on each line.
    """

    def __init__(self, folder: Path, anonymous: bool, errors: PartErrors) -> None:
        self._folder, self._anonymous = folder, anonymous
        self._jobs: JobsByGpu = {}
        self._last_tags: dict[str, dict[str, str]] = {}  # of each job's last process
        self._held_since: dict[tuple[Tags, str], float] = {}
        self._from_slurm: dict[str, dict[str, str]] = {}
        self._slurm, self._groups, self._unreadable = SlurmJobs(), UserGroups(), WarnOnce()
        self._last_read: tuple[float, JobsByGpu | OSError] | None = None
        self._poller = Poller(self._poll, POLL_SECONDS, errors)  # the folder may be on a network
        self._poller.has_polled.wait(STALL_SECONDS)

    def process(self, sample: Sample) -> Sample:
        tick, points = sample.tick, sample.points
        if tick.depth is Depth.EVENTS:
            return sample
        if tick.depth is Depth.FULL:
            self._refresh(points)
        holders, held_since, added = by_gpu(points, PROCESS), {}, {}
        for gpu in (point for point in points if point.measurement == GPU):
            for job in self._jobs.get(gpu.tag("gpu") or "", ()):
                since = self._held_since.get((gpu.tags, job), tick.time_ns / SECOND)
                held_since[gpu.tags, job] = since
                if "processes" in gpu.fields and not holders[gpu_id(gpu.tags)]:
                    tags = gpu.tags + self._owner(job)
                    fields = {
                        "processes": 0,
                        "utilization_percent": 0.0,
                        "held_since_seconds": since,
                    }
                    added[tags] = Point(PROCESS, tags, fields, tick.time_ns)
        self._held_since = held_since
        return sample._replace(points=[*points, *added.values()])

    def on_failure(self, sample: Sample) -> Sample:
        return sample._replace(points=without_empty_listings(sample.points))

    def close(self) -> None:
        self._poller.close()

    def _refresh(self, points: list[Point]) -> None:
        read_at, found = self._last_read or (0, None)
        if time.monotonic() - read_at > MAX_AGE_SECONDS:
            found = None
        if isinstance(found, dict):
            self._unreadable.end(f"Reading {self._folder} again.")
        else:
            cause = found.strerror if found else "no answer"
            self._unreadable.begin(
                f"--job_mapping_dir: cannot read {self._folder}: {cause}. Until then, a GPU with no"
                " process counts as unheld.",
                found and found.errno,
            )
        self._jobs = found if isinstance(found, dict) else {}
        jobs = {job for listed in self._jobs.values() for job in listed}
        holders = (dict(point.tags) for point in points if point.measurement == PROCESS)
        self._last_tags |= {tags["job_id"]: tags for tags in holders if "job_id" in tags}
        self._last_tags = {job: tags for job, tags in self._last_tags.items() if job in jobs}

    def _poll(self) -> None:
        try:
            found = self._read()
        except OSError as error:
            self._last_read = (time.monotonic(), error)
            return
        jobs = {job for listed in found.values() for job in listed if job.isdecimal()}
        self._slurm.keep_only(jobs)
        self._from_slurm = {j: self._describe(j) for j in jobs if j not in self._last_tags}
        self._last_read = (time.monotonic(), found)

    def _describe(self, job: str) -> dict[str, str]:
        if not (answer := self._slurm.describe(job)):
            return {}
        group, _ = self._groups.look_up(answer["user"])
        project = answer["job_account"] or ("" if group else NO_SCHEDULER_PROJECT)
        return answer | {GROUP_TAG: group or "", PROJECT_TAG: project}

    def _read(self) -> JobsByGpu:
        jobs = {}
        for path in (each for each in self._folder.iterdir() if each.name.isdecimal()):
            # An epilog may remove the file at any moment.
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                words = file.read(MAX_FILE_BYTES).decode("utf-8-sig", "replace").split()
                jobs[path.name] = [short_job_id(word) for word in words[:MAX_JOBS]]
        return jobs

    def _owner(self, job: str) -> Tags:
        if self._anonymous:
            return HIDDEN
        known = self._last_tags.get(job) or self._from_slurm.get(job) or {}
        names = {name: known.get(name) for name in _NAMES}
        user = names.pop("user") or "unknown"
        return make_tags({"user": user, "command": NO_PROCESS, "job_id": job, **names})
