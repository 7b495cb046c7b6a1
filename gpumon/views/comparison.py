"""Makes the table that compares jobs, for the terminal and the pages."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gpumon.jobs.profile.wording import main_place, where
from gpumon.jobs.summary import RunSummary
from gpumon.jobs.throughput import Throughput
from gpumon.model.causes import Cause
from gpumon.model.formats import (
    UNKNOWN,
    cores,
    duration,
    energy,
    gib,
    percent,
    ram_size,
    short_model,
)
from gpumon.model.periods import TimeForm, local_time
from gpumon.model.resources import Resources
from gpumon.views.job_wording import how_it_ended
from gpumon.views.throughput import small_cost, three_digits

LEAST_CHANGE = 0.05  # a smaller change is not pointed out
_KEY = (
    f"In brackets: a change of {LEAST_CHANGE:.0%} or more from the oldest job that has the figure."
    " A dash is unknown."
)


class Comparison(NamedTuple):
    """Each row has a title, and then a cell for each job. The oldest job comes first."""

    jobs: list[RunSummary]
    header: list[str]
    groups: list[list[list[str]]]  # of rows: the texts, and then the figures by their subject
    footer: list[str]  # its paragraphs

    @property
    def rows(self) -> list[list[str]]:
        return [row for group in self.groups for row in group]

    def turned(self) -> list[list[list[str]]]:
        """Returns a table for each group, with a header and then a row for each job."""
        return [[*map(list, zip(self.header, *rows, strict=True))] for rows in self.groups]


def compare(jobs: Sequence[RunSummary]) -> Comparison:
    jobs = sorted(jobs, key=lambda job: job.run.start_ns)
    ids, names = [job.run.id for job in jobs], [job.run.name or UNKNOWN for job in jobs]
    if UNKNOWN not in names and len(set(names)) == len(names):
        header, texts = ["Name", *names], [["ID", *ids]]
    else:
        header, texts = ["ID", *ids], [["Name", *names]] if set(names) != {UNKNOWN} else []
    texts.append(["Start", *(local_time(job.run.start_ns, TimeForm.DATE_MINUTE) for job in jobs)])
    shared, facts = [], [*map(_texts, jobs)]
    for title in dict.fromkeys(title for each in facts for title in each):
        cells = [each.get(title) or UNKNOWN for each in facts]
        if len(set(cells)) > 1:
            texts.append([title, *cells])
        elif cells[0] != UNKNOWN:
            shared.append(f"{title}: {cells[0]}")
    footer = [f"The same for all. {'. '.join(shared)}.", _KEY] if shared else [_KEY]
    booked = {cause for job in jobs for cause, _ in job.seconds_by_cause}
    causes = partial(_causes, [cause for cause in Cause if cause in booked])
    subjects: list[Callable[[RunSummary], dict[str, _Figure]]]
    subjects = [_totals, causes, _work, _gpu_use, _host_use]
    figures = ([*_figure_rows([*map(of, jobs)])] for of in subjects)
    return Comparison(jobs, header, [texts, *filter(None, figures)], footer)


def _texts(job: RunSummary) -> dict[str, str | None]:
    models = sorted({short_model(trace.gpu.model) for trace, _ in job.gpus})
    place = job.details.profile and main_place(job.details.profile)
    return {
        "Command": job.run.command,
        "User": job.run.user,
        "Project": job.run.project,
        "Hosts": job.run.host,
        "Model": ", ".join(models),
        "End": how_it_ended(job.run),
        "Verdict": job.verdict.headline,
        "Most waiting": where(place) if place else None,
        **{
            f"Tag {key}": value
            for key, value in job.run.tags
            if key != "project" or value != job.run.project
        },
    }


class _Figure(NamedTuple):
    value: float | None
    to_text: Callable[[float], str]
    is_growing: bool = False  # a sum of a job that still runs would only seem to be smaller


def _totals(job: RunSummary) -> dict[str, _Figure]:
    total, sum_of = job.total, partial(_Figure, is_growing=job.run.is_running)
    # With no readings, a job's GPUs are not listed. Only the verdict says that it had none.
    has_no_gpu = job.verdict.outcome == "no_gpu"
    return {
        "Time": sum_of(job.run.duration_seconds, duration),
        "Time in the queue": _Figure(job.run.queued_seconds, duration),
        "Wait for GPUs": _Figure(job.run.waited_seconds, duration),
        "GPUs": _Figure(0 if has_no_gpu else len(job.gpus) or None, str),
        "GPU time": sum_of(0 if has_no_gpu else total.held_seconds or None, duration),
        "Idle GPU time": sum_of(total.idle_seconds, duration),
        "Energy": sum_of(total.energy_joules, lambda each: energy(each, total.energy_estimated)),
        "Cost": sum_of(total.cost, job.prices.money),
    }


def _causes(causes: Sequence[Cause], job: RunSummary) -> dict[str, _Figure]:
    seconds = dict(job.seconds_by_cause)
    is_complete = seconds and Cause.NOT_KNOWN not in seconds
    return {
        f"GPU time {cause.words}": _Figure(
            seconds.get(cause, 0 if is_complete else None), duration, job.run.is_running
        )
        for cause in causes
        if cause is not Cause.NOT_KNOWN
    }


def _work(job: RunSummary) -> dict[str, _Figure]:
    work = job.details.throughput or Throughput()
    cost_text = partial(small_cost, currency=job.prices.currency)
    return {
        "Steps": _Figure(work.steps, "{:,}".format, job.run.is_running),
        "Seconds a step": _Figure(work.seconds_per_step, three_digits),
        "Joules a step": _Figure(work.joules_per_step, three_digits),
        "Cost a step": _Figure(work.cost_per_step, cost_text),
        "Samples a second": _Figure(work.samples_per_second, three_digits),
        "Tokens a second": _Figure(work.tokens_per_second, three_digits),
        "Joules a token": _Figure(work.joules_per_token, three_digits),
        "Cost of 1M tokens": _Figure(work.cost_per_million_tokens, cost_text),
    }


def _gpu_use(job: RunSummary) -> dict[str, _Figure]:
    total = job.total
    return {
        "Use": _Figure(total.utilization_percent, percent),
        "SM activity": _Figure(total.sm_active_percent, percent),
        "Tensor activity": _Figure(total.tensor_active_percent, percent),
        "Tensor peak": _Figure(total.tensor_peak_percent, percent),
        "Watts a GPU": _Figure(total.power_watts, "{:.0f}".format),
        "Peak GPU GiB": _Figure(total.peak_memory_bytes, gib),
    }


def _host_use(job: RunSummary) -> dict[str, _Figure]:
    host = job.details.resources or Resources(seconds=0)
    at_most = "up to " if host.is_ram_upper_bound else ""
    return {
        "Cores used": _Figure(host.cpu_cores_used, cores),
        "Cores allowed": _Figure(host.cpu_cores_allowed, "{:g}".format),
        "Peak RAM": _Figure(host.peak_ram_bytes, lambda each: at_most + ram_size(each)),
    }


def _figure_rows(by_job: Sequence[dict[str, _Figure]]) -> Iterator[list[str]]:
    """Yields a row for each figure that is known for any of the jobs."""
    for title in by_job[0]:
        figures = [each[title] for each in by_job]
        if known := [each for each in figures if each.value is not None]:
            base = next((each for each in known if not each.is_growing), known[0])
            yield [title, *(_cell(figure, base) for figure in figures)]


def _cell(figure: _Figure, base: _Figure) -> str:
    if figure.value is None:
        return UNKNOWN
    text = figure.to_text(figure.value)
    if figure.is_growing:
        return f"{text} so far"
    if not base.value or text == base.to_text(base.value):
        return text
    change = figure.value / base.value - 1
    return f"{text} ({change:+,.0%})" if abs(change) >= LEAST_CHANGE else text
