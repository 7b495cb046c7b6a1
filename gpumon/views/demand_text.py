"""The words of `gpumon report --demand`, which the terminal and the pages share."""

from collections.abc import Iterator
from typing import NamedTuple

from gpumon.model.demand_fields import LONG_IDLE_MINUTES
from gpumon.model.formats import (
    amount,
    capitalized,
    counted,
    duration,
    percent,
    share,
    short_gib,
    short_model,
)
from gpumon.model.gpu_models import sold_gib
from gpumon.model.periods import HOUR_SECONDS
from gpumon.queries.demand import Demand, ModelDemand
from gpumon.queries.demand.conclusion import MIN_KNOWN_HOURS, Conclusion, Shortage
from gpumon.queries.demand.hours import SHORT_PERCENT
from gpumon.queries.demand.jobs import LONG_WAIT_MINUTES, RUN, SLURM, Memory, Waits
from gpumon.views.period_text import period_text

TITLE = "Demand for GPUs"
NO_WHOLE_HOUR = "There is too little data: no whole hour of this period was recorded."
_QUEUES = {SLURM: "In Slurm", RUN: "In gpumon run --free"}
_ADVICE = {
    Conclusion.TOO_LITTLE_DATA: "There is too little data to say whether more GPUs would help",
    Conclusion.ENOUGH: "More GPUs of this model would help little",
    Conclusion.WAITS_WHILE_FREE: "Find out why jobs waited before you add GPUs",
    Conclusion.OUT_OF_SERVICE: "Put GPUs back into service before you add any",
    Conclusion.LESS_WASTE: "Less waste would help before more GPUs",
    Conclusion.MAYBE_LESS_WASTE: "Less waste may help before more GPUs",
    Conclusion.FULL_WITHOUT_WAITS: "More GPUs would shorten few waits",
    Conclusion.IDLENESS_UNKNOWN: "More GPUs would help if the holders were at work",
    Conclusion.MORE_GPUS: "More GPUs of this model would help",
}


class Grid(NamedTuple):
    title: str
    percents: list[list[float | None]]  # for each weekday and hour; None if no hour is known


def model_title(model: ModelDemand) -> str:
    name = short_model(model.pool.model) or "Unknown model"
    return f"{name}{' in MIG mode' if model.pool.is_mig else ''}, {counted(model.gpus, 'GPU')}"


def scope_text(demand: Demand) -> str:
    filters = str(demand.selection)
    period = period_text(demand.period)
    return f"{period}, only {filters}" if filters else period


def grids(model: ModelDemand) -> Iterator[Grid]:
    """Yields the grid of the hours with none free, and that of the short hours if it differs."""
    if not model.hours.short:
        return
    kinds = {"none_free": f"Hours with no {_device(model)} free"}
    if model.hours.short > model.hours.none_free:
        kinds["short"] = f"Hours with under {SHORT_PERCENT}% free"
    for name, title in kinds.items():
        percents = {cell: 100 * getattr(n, name) / n.known for cell, n in model.week.items()}
        rows = [[percents.get((day, hour)) for hour in range(24)] for day in range(7)]
        yield Grid(f"{title}, in percent, by weekday and local hour", rows)


def facts(demand: Demand, model: ModelDemand) -> Iterator[tuple[str, str]]:
    """Yields a label and its sentences."""
    yield "Hours", _hours_text(demand, model)
    if model.shortage:
        causes = f"{_idle_text(model.shortage)}, and {_service_text(model.shortage)}."
        yield "Shortage", capitalized(causes)
    yield "Waits", " ".join(_wait_sentences(demand, model))
    if model.memory:
        yield "Memory", _memory_text(model.memory)


def conclusion_text(model: ModelDemand) -> str:
    code, hours = model.conclusion, model.hours
    if code is Conclusion.TOO_LITTLE_DATA:
        known = f"{counted(hours.known, 'hour')} {'is' if hours.known == 1 else 'are'} known"
        return f"{_ADVICE[code]}: {known}, and it takes {MIN_KNOWN_HOURS}."
    advice, evidence = _ADVICE[code], [_shortage_text(model)]
    if model.shortage and code not in (Conclusion.ENOUGH, Conclusion.WAITS_WHILE_FREE):
        evidence.append(_idle_text(model.shortage))
        if round(model.shortage.out_of_service_percent):
            evidence.append(_service_text(model.shortage))
    if jobs := sum(each.jobs for each in model.waits.values()):
        long_waits = sum(each.long_waits for each in model.waits.values())
        evidence.append(
            f"{long_waits:,} of {counted(jobs, 'job')} waited {LONG_WAIT_MINUTES} minutes or more"
        )
    elif code is Conclusion.MORE_GPUS and not model.run_waiting_gpu_hours:
        evidence.append("it is not known whether anyone waited")
        advice = "More GPUs of this model would likely help"
    if len(evidence) > 1:
        evidence[-1] = f"and {evidence[-1]}"
    return f"{advice}: {', '.join(evidence)}."


def notes(demand: Demand) -> Iterator[str]:
    if not demand.models:
        return
    yield (
        "An hour has none free if the free time of all of a model's GPUs adds up to under half an"
        " hour. Drained, faulty and silent GPUs are out of service, and not free."
    )
    if any(model.shortage for model in demand.models):
        yield (
            f"A holder counts as idle after {LONG_IDLE_MINUTES} minutes without work. gpumon jobs"
            " --sort idle lists the idlest jobs."
        )
    if any(model.memory for model in demand.models):
        yield "A peak is what a job took. TensorFlow, JAX and vLLM take more than they need."
    if any(model.conclusion is Conclusion.WAITS_WHILE_FREE for model in demand.models):
        yield (
            "A job can wait beside free GPUs for a limit of its scheduler, for cores or RAM, or for"
            " several GPUs on one host. Without --job_mapping_dir, a GPU that a job was given but"
            " did not open counts as free."
        )
    if any(model.earlier_hours for model in demand.models):
        yield (
            "Some hours were stored by an earlier release. There, idle time includes short pauses"
            " and shared GPUs, and a GPU is out of service in each hour in which it was faulty."
        )


def _device(model: ModelDemand) -> str:
    return "instance" if model.pool.is_mig else "GPU"


def _hours_text(demand: Demand, model: ModelDemand) -> str:
    hours = model.hours
    unknown = round(demand.period.seconds / HOUR_SECONDS) - hours.known
    if not hours.known:
        return f"No hour of {unknown:,} is known."
    text = f"No {_device(model)} was free in {hours.none_free:,} of {counted(hours.known, 'hour')}"
    if not hours.none_free:
        text = f"None of {counted(hours.known, 'hour')} was without a free {_device(model)}"
    if hours.short > hours.none_free:
        text += f", and under {SHORT_PERCENT}% were free in {hours.short:,}"
    return (
        f"{text}. Nothing is known of {counted(unknown, 'other hour')}." if unknown else f"{text}."
    )


def _shortage_text(model: ModelDemand) -> str:
    hours = model.hours
    if not hours.short:
        return f"some were free in each of {hours.known:,} hours"
    few = "none was" if hours.short == hours.none_free else f"under {SHORT_PERCENT}% were"
    return f"{few} free in {share(100 * hours.short / hours.known)} of {hours.known:,} hours"


def _idle_text(shortage: Shortage) -> str:
    if shortage.idle_percent is None:
        return "it is not known which holders were idle"
    least, most = percent(shortage.idle_percent), percent(shortage.idle_percent_at_most)
    return f"idle holders explain {'' if least == most else 'at most '}{most} of the shortage"


def _service_text(shortage: Shortage) -> str:
    return f"GPUs that were out of service explain {percent(shortage.out_of_service_percent)}"


def _wait_sentences(demand: Demand, model: ModelDemand) -> Iterator[str]:
    if not demand.keeps_jobs:
        yield "Scraped metrics have no jobs, so their waits and their memory are not known."
    elif not demand.shows_jobs:
        yield "Jobs are hidden, so their waits and their memory are not shown."
    elif not (model.waits or model.run_waiting_gpu_hours):
        yield "They are not known. Only those in Slurm and in gpumon run --free are stored."
    for queue, place in _QUEUES.items():
        if queue in model.waits:
            yield f"{place}, {_waits_text(model.waits[queue])}."
    if hours := model.run_waiting_gpu_hours:
        yield f"Runs waited for {amount(hours)} GPU-hours in all, counting those that gave up."


def _waits_text(waits: Waits) -> str:
    median, ninetieth, highest = (duration(each) if each else "0 s" for each in waits.seconds)
    if not waits.seconds.highest:
        return f"{counted(waits.jobs, 'job')} started at once"
    if waits.jobs == 1:
        return f"1 job waited {highest}"
    return (
        f"half of {waits.jobs:,} jobs started within {median}, nine in ten within {ninetieth}, and"
        f" the longest wait was {highest}"
    )


def _memory_text(memory: Memory) -> str:
    median, ninetieth, highest = map(short_gib, memory.peak_bytes)
    text = f"1 job had a peak of {highest} GiB on one GPU."
    if memory.jobs > 1:
        text = (
            f"Half of {memory.jobs:,} jobs took at most {median} GiB on one GPU, nine in ten at"
            f" most {ninetieth}, and the largest {highest}."
        )
    if not (memory.size_bytes and memory.jobs_by_quarter):
        return text
    small = counted(sum(memory.jobs_by_quarter[:2]), "job")
    return f"{text} A GPU has {sold_gib(memory.size_bytes)} GiB, and {small} took at most half."
