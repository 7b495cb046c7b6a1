"""A job's throughput, in words."""

import math
from collections.abc import Iterator

from gpumon.jobs.summary import RunSummary
from gpumon.jobs.throughput import Throughput
from gpumon.model.formats import counted, duration, with_currency
from gpumon.views.section import Section


def throughput_section(summary: RunSummary) -> Section | None:
    if not (work := summary.details.throughput):
        return None
    return Section(
        "Throughput",
        [*_figures(work, summary.prices.currency), *_warnings(work)],
        remarks=[*_coverage(work)],
    )


def three_digits(value: float) -> str:
    """Formats a number of any size with at least three digits, and with no exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def small_cost(cost: float, currency: str | None) -> str:
    return with_currency(three_digits(cost), currency)


def _figures(work: Throughput, currency: str | None) -> Iterator[str]:
    cost = f"a cost of {with_currency('{}', currency)}"
    if work.steps:
        steps = counted(work.steps, "step") + (f" on {work.ranks} ranks" if work.ranks > 1 else "")
        each = [(work.seconds_per_step, "{} s each")]
        if not work.tokens:
            each += [(work.joules_per_step, "{} J each"), (work.cost_per_step, f"{cost} each")]
        yield _line(steps, *each)
    if work.samples:
        yield _line(counted(work.samples, "sample"), (work.samples_per_second, "{} a second"))
    if work.tokens is not None:
        tokens = counted(work.tokens, "token")
        if work.prompt_tokens is not None:
            tokens += f" generated from {counted(work.prompt_tokens, 'prompt token')}"
        yield _line(
            tokens,
            (work.tokens_per_second, "{} a second"),
            (work.joules_per_token, "{} J each"),
            (work.cost_per_million_tokens, f"{cost} for a million"),
        )


def _line(subject: str, *figures: tuple[float | None, str]) -> str:
    known = [
        words.replace("{}", three_digits(value)) for value, words in figures if value is not None
    ]
    return f"{subject}: {', '.join(known)}." if known else f"{subject}."


def _warnings(work: Throughput) -> Iterator[str]:
    if work.has_parallel_trainings:
        yield (
            "The steps are not known, because separate trainings worked at the same time. Give each"
            " training a run of its own. If they were the ranks of one training, set WORLD_SIZE."
        )
    if work.slowdown:
        early, late = map(three_digits, work.slowdown)
        yield f"Steps grew slower: from {early} s early in the training to {late} s at its end."
    for noun, total, left_out in (
        ("samples", work.samples, work.left_out_samples),
        ("tokens", work.tokens, work.left_out_tokens),
    ):
        if left_out:
            result = f"leave out {counted(left_out, 'step')}" if total else "are not known"
            yield (
                f"The {noun} {result}. Give gpumon.step a number of 0 or more, and no tensor that"
                " is on a GPU."
            )
    if work.ranks < work.world_size:
        yield (
            f"Only {work.ranks} of the training's {work.world_size} ranks marked steps here. The"
            " samples and tokens are what those gave."
        )


def _coverage(work: Throughput) -> Iterator[str]:
    sentences = []
    if work.seconds_per_step:
        sentences.append(f"Times cover the {duration(work.seconds)} after the first step.")
    if work.prompt_tokens is not None:
        time = "" if work.is_training else f" in the {duration(work.seconds)} that were watched"
        sentences.append(f"The rates are of the tokens generated{time}, without prompt tokens.")
    if work.joules is not None or work.cost is not None:
        what = "Energy is" if work.cost is None else "Energy and cost are"
        runs = "the whole run" if work.runs == 1 else f"its {work.runs} runs that counted work"
        span = f"{runs}, with start-up and pauses" if work.runs else "that time, with its pauses"
        sentences.append(f"{what} the job's share over {span}.")
    if sentences:
        yield " ".join(sentences)
