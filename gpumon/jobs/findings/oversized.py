"""The job used far fewer cores or far less RAM than it had [asked for](resources.md#advice). A
plain program asks for nothing, and never has this finding.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from gpumon.jobs.findings import Finding, JobFacts, Kind, kinds, starved
from gpumon.jobs.resource_limits import is_short_of_cores, is_short_of_ram, waits_for_io
from gpumon.model.formats import cores, in_gib, short_gib
from gpumon.model.resources import Resources

# The job was measured for at least this long
MEASURED_SECONDS = 15
# The advice is at least this many times the mean use of cores
CORE_HEADROOM = 2
# The advice is at least this many times the peak of RAM
RAM_HEADROOM = 1.5
# The advice is at most this share of what the job asked for
ADVISED_PERCENT = 50
# Advice on cores frees at least this many cores on each host
FREED_CORES = 4
# Advice on RAM frees at least this many GiB on each host
FREED_GIB = 16


class _Advice(NamedTuple):
    used: str
    asked: str
    advised: int
    unit: str


def find(job: JobFacts) -> Iterator[Finding]:
    used = job.resources
    if not used or used.seconds < MEASURED_SECONDS or not _shows_its_needs(job):
        return
    if job.has(starved.KIND):  # it needs its idle cores for more workers, and those need RAM too
        return
    gpus = math.ceil(len(job.gpus) / used.hosts)
    advice = [each for each in (_fewer_cores(used, gpus), _less_ram(used)) if each]
    if advice:
        yield Finding(KIND.name, (), _evidence(used, advice))


def _shows_its_needs(job: JobFacts) -> bool:
    if job.ending.has_failed or any(kinds()[each.kind].hides_needs for each in job.findings):
        return False
    return bool(job.works or job.gpus_with_activity_finding())


def _fewer_cores(used: Resources, gpus: int) -> _Advice | None:
    mean, allowed = used.cpu_cores_used, used.cpu_cores_allowed
    if not used.cores_are_requested or mean is None or not allowed or is_short_of_cores(used):
        return None
    advised = _round_up(max(CORE_HEADROOM * (used.busiest_host_cores or mean), gpus + 1))
    if not _is_worth_it(advised, allowed / used.hosts, FREED_CORES):
        return None
    return _Advice(cores(mean), cores(allowed), advised, "cores")


def _less_ram(used: Resources) -> _Advice | None:
    peak, need, limit = used.peak_ram_bytes, used.host_ram_need_bytes, used.ram_limit_bytes
    if not (used.ram_is_requested and peak and need and limit):
        return None
    advised = _round_up(max(RAM_HEADROOM * in_gib(need), 2))
    if not _is_worth_it(advised, in_gib(limit) / used.hosts, FREED_GIB):
        return None
    if is_short_of_ram(used) or waits_for_io(used):  # the kernel caches files in spare RAM
        return None
    size = short_gib(peak)
    bound = "at most " if used.is_ram_upper_bound and size[0].isdigit() else ""
    return _Advice(bound + size, short_gib(limit), advised, "GiB")


def _round_up(number: float) -> int:
    """Returns one of 2, 4, 6, 8, 12, 16, 24 and so on."""
    sizes = itertools.chain([2], (size << n for n in itertools.count() for size in (4, 6)))
    return next(size for size in sizes if size >= number)


def _is_worth_it(advised: int, asked: float, least_freed: int) -> bool:
    return advised <= asked * ADVISED_PERCENT / 100 and asked - advised >= least_freed


def _evidence(used: Resources, advice: list[_Advice]) -> str:
    uses = " and ".join(f"{each.used} of {each.asked} {each.unit}" for each in advice)
    sizes = " and ".join(str(each.advised) for each in advice)
    where = f" on each of its {used.hosts} hosts" if used.hosts > 1 else ""
    evidence = f"The job used {uses}: ask for {sizes}{where}."
    need, peak = used.host_ram_need_bytes or 0, used.peak_ram_bytes or 0
    if advice[-1].unit == "GiB" and need > RAM_HEADROOM * peak and in_gib(need) > 1:
        evidence += f" It may have needed {short_gib(need)} GiB before or between the readings."
    return evidence


KIND = Kind(
    name="oversized",
    order=300,
    title="Asked for more than it used",
    advice="A smaller request starts sooner, and leaves room for other jobs. In Slurm, set"
    " --cpus-per-task and --mem. Keep enough for work that runs before or after the GPU's.",
    find=find,
)
