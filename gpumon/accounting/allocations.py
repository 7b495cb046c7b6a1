"""Books a GPU that a scheduler has given to a job, but on which no process runs, to that job."""

import contextlib
import re
from pathlib import Path

from gpumon.accounting.holders import HIDDEN
from gpumon.model.catalogue import GPU, PROCESS
from gpumon.model.errors import WarnOnce
from gpumon.model.gpus import by_gpu, gpu_id
from gpumon.model.points import Point, Tags, make_tags
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.sampling.watchdog import Watchdog
from gpumon.sources.processes.slurm import SlurmJobs

NO_PROCESS = "(no process)"
MAX_FILE_BYTES, MAX_JOBS = 4096, 64
_NAMES = ("user", "job_name", "job_account")


class Allocations:
    """The folder is dcgm-exporter's: a file for each GPU's index, with a job's ID on each line."""

    def __init__(self, folder: Path, anonymous: bool) -> None:
        self._folder, self._anonymous = folder, anonymous
        self._jobs: dict[str, list[str]] = {}  # by GPU
        self._seen: dict[str, dict[str, str]] = {}  # by job: the tags of its last process
        self._since: dict[tuple[Tags, str], float] = {}
        self._slurm, self._unreadable = SlurmJobs(), WarnOnce()
        self._reading = Watchdog(keep_worker=True)  # the folder may be on a network

    def add_to(self, tick: Tick, points: list[Point]) -> list[Point]:
        """Takes points that are added up by owner."""
        if tick.depth is Depth.FULL:
            self._refresh(points)
        holders, since, added = by_gpu(points, PROCESS), {}, []
        for gpu in (point for point in points if point.measurement == GPU):
            for job in self._jobs.get(gpu.tag("gpu") or "", ()):
                began = since[gpu.tags, job] = self._since.get((gpu.tags, job), tick.time_ns / 1e9)
                if "processes" in gpu.fields and not holders[gpu_id(gpu.tags)]:
                    fields = {
                        "processes": 0,
                        "utilization_percent": 0.0,
                        "held_since_seconds": began,
                    }
                    added.append(Point(PROCESS, gpu.tags + self._owner(job), fields, tick.time_ns))
        self._since = self._since if tick.depth is Depth.EVENTS else since
        return points + list({point.tags: point for point in added}.values())

    def close(self) -> None:
        self._reading.dismiss()

    def _refresh(self, points: list[Point]) -> None:
        found = self._reading.run({"jobs": self._read}).get("jobs")
        if isinstance(found, dict):
            self._unreadable.end(f"Reading {self._folder} again.")
        else:
            cause = getattr(found, "strerror", None) or "no answer"
            self._unreadable.begin(
                f"--job_mapping_dir: cannot read {self._folder}: {cause}. Until then, a GPU with no"
                " process counts as unheld."
            )
        self._jobs = found if isinstance(found, dict) else {}
        jobs = {job for listed in self._jobs.values() for job in listed}
        holders = (dict(point.tags) for point in points if point.measurement == PROCESS)
        self._seen |= {tags["job_id"]: tags for tags in holders if "job_id" in tags}
        self._seen = {job: tags for job, tags in self._seen.items() if job in jobs}
        self._slurm.keep_only(jobs)

    def _read(self) -> dict[str, list[str]]:
        jobs = {}
        for path in (each for each in self._folder.iterdir() if each.name.isdecimal()):
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:  # by an epilog
                words = file.read(MAX_FILE_BYTES).decode("utf-8-sig", "replace").split()
                # PBS adds its server's name.
                jobs[path.name] = [re.sub(r"^([\d\[\]]+)\..*", r"\1", w) for w in words[:MAX_JOBS]]
        return jobs

    def _owner(self, job: str) -> Tags:
        if self._anonymous:
            return HIDDEN
        known = self._seen.get(job) or (job.isdecimal() and self._slurm.describe(job)) or {}
        names = {name: known.get(name) for name in _NAMES}
        user = names.pop("user") or "unknown"
        return make_tags({"user": user, "command": NO_PROCESS, "job_id": job, **names})
