"""Heat slowed the GPU, by its throttle flag or by the [health rule](health.md) `hot_and_slow`.
A GPU that sets the flag while it is cool, as a laptop does for its power profile, gets only a note.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpumon.jobs.evidence import clause, clock_clause, share_of_time
from gpumon.jobs.findings import Finding, JobFacts, Kind, needs
from gpumon.jobs.gpu_trace import USE, GpuTrace, gpus_of, total_of
from gpumon.model.formats import duration
from gpumon.model.gpus import gpu_names
from gpumon.model.heat import is_too_cool_to_throttle

# A slowdown, also a `hardware_slowdown`, lasts this share of the held time. Less gets a note
SLOWED_SHARE_PERCENT = 2
# With no throttle flag, as in many logs, a GPU that gets this hot leaves a doubt
DOUBT_CELSIUS = 88


class Slowdown(NamedTuple):
    """The rule for a GPU that cuts its clocks. `hardware_slowdown` uses the same rule."""

    kind: str
    cause: str  # the subject of the evidence
    flag: str  # the reading that says that the GPU is slowed
    clock: str  # the reading that has the SM clock while the GPU is slowed
    health_code: str  # of the health rule that finds such a slowdown where no flag is set
    is_flag_wrong: Callable[[GpuTrace], bool] = lambda _: False

    def matters_on(self, gpu: GpuTrace) -> bool:
        return gpu.total.share(self.flag) >= SLOWED_SHARE_PERCENT and not self.is_flag_wrong(gpu)

    def find(self, job: JobFacts) -> Iterator[Finding]:
        if slowed := [gpu for gpu in job.gpus if self.matters_on(gpu)]:
            total = total_of(slowed)
            evidence = (
                f"{self.cause} slowed the GPU {share_of_time(total, self.flag)}"
                f"{clock_clause(total, self.clock)}."
                + clause(" It reached {:.0f} °C.", total.peak("temperature_celsius"))
            )
            yield Finding(self.kind, gpus_of(slowed), evidence)
        for gpu in gpus_of(gpu for gpu in job.gpus if gpu not in slowed):
            if gpu in job.health and self.health_code in job.health[gpu].codes:
                yield Finding(self.kind, (gpu,), f"It is degraded: {job.health[gpu].reason}.")

    def notes(self, job: JobFacts) -> Iterator[str]:
        slowed = [gpu for gpu in job.gpus if gpu.total.mean(self.flag) > 0]
        if cool := [gpu for gpu in slowed if self.is_flag_wrong(gpu)]:
            celsius = total_of(cool).peak("temperature_celsius")
            yield (
                f"{gpu_names(gpus_of(cool))} reported thermal throttling at only {celsius:.0f} °C."
                " The cause is likely a limit of the platform, such as a laptop's power profile."
            )
        if brief := [gpu for gpu in slowed if gpu not in cool and not self.matters_on(gpu)]:
            seconds = max(gpu.total.mean(self.flag) * gpu.total.seconds for gpu in brief)
            names = gpu_names(gpus_of(brief))
            yield f"{self.cause} slowed {names} for {duration(seconds)}, too briefly to matter."


_HEAT_READINGS = ("temperature_celsius", "memory_temperature_celsius")


def _stayed_cool(gpu: GpuTrace) -> bool:
    peaks = {name: gpu.total.peak(name) for name in (USE, *_HEAT_READINGS) if gpu.total.has(name)}
    peaks["throttle_hardware_thermal"] = gpu.total.peak("is_hardware_hot") > 0
    return is_too_cool_to_throttle(peaks, gpu.gpu.model)


def _doubts(job: JobFacts) -> Iterator[str]:
    unflagged = (gpu for gpu in job.gpus if not gpu.total.has(HEAT.flag))
    if hot := [gpu for gpu in unflagged if gpu.total.peak("temperature_celsius") >= DOUBT_CELSIUS]:
        yield (
            f"{gpu_names(gpus_of(hot))} reached {total_of(hot).peak('temperature_celsius'):.0f} °C,"
            " at which most cards slow down. Log clocks_event_reasons.active to see whether it did."
        )


HEAT = Slowdown("thermal", "Heat", "is_hot", "hot_clock_mhz", "hot_and_slow", _stayed_cool)
KIND = Kind(
    name=HEAT.kind,
    order=70,
    title="Thermal throttling",
    advice="Check fans, airflow and dust, or use another GPU. It is not a fault in the job.",
    find=HEAT.find,
    readings=_HEAT_READINGS,
    doubts=_doubts,
    notes=HEAT.notes,
    notes_order=10,
    can_judge=needs(HEAT.flag),
)
