"""The profile and the throughput that `gpumon run --profile` would store for a simulated job."""

from gpumon.jobs.details import Details
from gpumon.jobs.profile.stack import frame_label
from gpumon.jobs.throughput import GpuUse, Throughput
from gpumon.model.periods import SECOND
from gpumon.model.points import Point
from gpumon.model.profile import LOADING, SAVING, Frame, Place, Profile
from gpumon.sources.demo_jobs import Job

PROFILED = ("python finetune.py", "python distill.py")  # the first is a run within a Slurm job
TOKENS_PER_STEP = 65_536
# Each has a share of the waiting, an activity, the job's own line, and the library's function.
_PLACES = (
    (0.81, LOADING, ("load_batch", 41), Frame("__next__", "dataloader.py")),
    (0.12, SAVING, ("save_checkpoint", 73), Frame("save", "serialization.py")),
    (0.05, None, ("log_metrics", 88), Frame("add_scalar", "writer.py")),
)


def run_details(job: Job, model: str, end: Point) -> Details:
    """`end` is the job's `job_end` event. A step is one cycle of computing and pausing."""
    seconds, held = end.fields["duration_seconds"], end.fields["job_held_seconds"]
    steps = int(seconds / job.step_seconds)
    throughput = Throughput(
        steps=steps,
        tokens=steps * TOKENS_PER_STEP,
        seconds_per_step=job.step_seconds,
        tokens_per_second=TOKENS_PER_STEP / job.step_seconds,
        start_time=end.time_ns / SECOND - seconds,
        seconds=seconds,
        uses=(GpuUse(held, end.fields.get("run_energy_joules"), model),),
    )
    return Details(throughput=throughput, profile=_profile(job, held))


def _profile(job: Job, held_seconds: float) -> Profile:
    script, waited = job.command.split()[-1], held_seconds * (1 - job.load * (1 - job.pause_share))
    places, stacks, labels = [], [], [frame_label(Frame("train", script, 112))]
    for share, activity, (function, line), library in _PLACES:
        frame = Frame(function, script, line)
        places.append(Place(share * waited, frame, activity, gpus=job.gpus))
        stacks.append((round(1000 * share * waited), 0, len(labels), len(labels) + 1))
        labels += map(frame_label, (frame, library))
    profile = Profile(len(job.gpus), held_seconds, waited, round(held_seconds), tuple(places))
    return profile._replace(labels=tuple(labels), stacks=tuple(stacks))
