"""The demo lab's hosts and their jobs. The A100s are short by day, and the L40S plentiful."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from gpumon.model.periods import SECOND, Period
from gpumon.sources.demo import H100_SERVER, DemoHardware
from gpumon.sources.demo_jobs import ID_TURNS, NOTEBOOK, POD, PROGRAM, RUN, UNLISTED, Job

# fmt: off
_FOLD = Job(
    6, "proteins", "python fold.py", (0, 1), 33.5, 0.95, 61, 0.03, 12,
    project="enzymes", hang_hours=2, longest_wait_minutes=180,
)
_POLICY = Job(
    7, "robotics", "python policy.py", (2,), 28, 0.9, 43, 0.05, 6,
    kind=RUN, project="grasping", night_share=0.3, longest_wait_minutes=90,
)
_LEFT_OPEN = Job(
    9, "student", NOTEBOOK, (3,), 9.4, 0, 1, 1, 12,
    kind=PROGRAM, group="students", day_share=0.4, night_share=0,
)
_SWEEP = Job(
    5, "student", "python sweep.py", (3,), 3.1, 0.7, 31, 0.1, 6,
    project="enzymes", group="students", day_share=0.9, night_share=0.15, longest_wait_minutes=120,
)
_LEAK = Job(
    4, "language", "python distill.py", (0,), 2, 0.92, 90, 0.04, 24, 14,
    kind=RUN, project="dialects", leak_gib=42.3, exit_status=1,
)
_CHAT = Job(
    10, "serving", "python serve.py", (1,), 36.2, 0.8, 47, 0.2, 12,
    kind=POD, project="chatbot", group="staff", night_share=0.3,
)
_RENDER = Job(
    8, "guest", "python render.py", (0,), 14.8, 0.88, 53, 0.05, 8, 2,
    kind=PROGRAM, group="visitors", night_share=0.4,
)
_IN_A_VIRTUAL_MACHINE = Job(11, "", "", (1,), 8, 0.6, 29, 0.1, 24, 22, kind=UNLISTED)
# fmt: on


class LabHost(NamedTuple):
    name: str
    gpus: int
    hardware: DemoHardware
    broken_gpu: str | None = None
    drained_gpu: str | None = None
    claimed_gpu: str | None = None


def _hardware(model: str, memory_mib: int, watts: int, *jobs: Job) -> DemoHardware:
    return DemoHardware(f"Simulated {model}", memory_mib, watts, jobs, None, None, seed_seconds=0)


_A100 = _hardware("A100 40GB", 40_960, 400, _FOLD, _POLICY, _LEFT_OPEN, _SWEEP)
_L40S = _hardware("L40S", 46_068, 350, _LEAK, _CHAT)
HOSTS = (
    LabHost("demo", 8, H100_SERVER._replace(xid_gpu=None)),
    LabHost("node2", 4, _A100, broken_gpu="2"),
    LabHost("node3", 4, _L40S, drained_gpu="2", claimed_gpu="3"),
    LabHost("workstation", 2, _hardware("RTX 4090", 24_564, 450, _RENDER, _IN_A_VIRTUAL_MACHINE)),
)
LAB_JOBS = tuple(job for host in HOSTS for job in host.hardware.jobs)


def period_of_job(name: str, now_ns: int) -> Period | None:
    """Returns when the job with this ID last ran or, for a name, when one of that name did."""
    return next(filter(None, (next(_turns(job, name, now_ns), None) for job in LAB_JOBS)), None)


def _turns(job: Job, name: str, now_ns: int) -> Iterator[Period]:
    job_id = name.partition("@")[0]
    for turn in itertools.islice(
        itertools.count(job.turn(now_ns / SECOND), -1), ID_TURNS // job.hours
    ):
        if (job.id(turn) == job_id or job.command == name) and job.runs_at(job.start(turn)):
            yield Period(job.start(turn) * SECOND, job.end(turn) * SECOND)
