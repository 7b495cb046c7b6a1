"""The words with which `gpumon top` tells more about a process, its job and its GPU."""

from collections.abc import Iterator

from gpumon.jobs.summary import RunSummary, why_no_cost
from gpumon.model.formats import counted, duration, energy, short_model
from gpumon.model.periods import SECOND, local_time
from gpumon.model.points import printable
from gpumon.model.process_rows import ProcessRow
from gpumon.queries.board import BoardReport
from gpumon.queries.events import FaultRecord
from gpumon.views.health_wording import board_reason, drain_phrase, health_phrase
from gpumon.views.job_sections import detail_sections
from gpumon.views.job_wording import GPU_HEADER, gpu_rows, run_details, total_row
from gpumon.views.section import Section

MAX_FAULTS = 10


def process_section(row: ProcessRow, now_seconds: float) -> Section:
    title = f"Process {row.pid}" if row.pid and row.processes == 1 else "Holder"
    sentences = [row.command_line] if row.command_line else []
    if row.processes not in (None, 1):
        sentences.append(f"It has {row.processes or 'no'} processes on this GPU.")
    if row.started_seconds:
        sentences.append(f"Since {local_time(round(row.started_seconds * SECOND))}.")
    if idle := row.idle_seconds(now_seconds):
        sentences.append(f"It has left this GPU idle for at least {duration(idle)}.")
    return Section(f"{title} of {row.user}" if row.user else title, sentences)


def job_sections(summary: RunSummary) -> list[Section]:
    run, verdict = summary.run, summary.verdict
    state = "has run for" if run.is_running else "was recorded for"
    job = Section(
        f"Job {run.id}",
        [f"{run.command} {state} {duration(run.duration_seconds)}.", run_details(run)],
        GPU_HEADER if summary.gpus else (),
        list(filter(None, [*gpu_rows(summary), total_row(summary)])),
        text_columns=2,
    )
    findings = [f"{f.heading}. {f.evidence} Try: {f.advice}" for f in verdict.findings]
    if verdict.not_judged:
        findings.append(f"Not judged: {verdict.not_judged_words}.")
    so_far = " so far" if run.is_running else ""
    return [
        Section(f"Verdict{so_far}: {verdict.headline}", findings, remarks=verdict.notes),
        Section(f"Cost{so_far}", list(_cost_sentences(summary))),
        job,
        *detail_sections(summary),
    ]


def no_job_section(why: str) -> Section:
    return Section("Verdict and cost: not known", [why])


def gpu_section(report: BoardReport) -> Section:
    tags = report.gpu.tags
    health = ": ".join(filter(None, (health_phrase(report.health), board_reason(report))))
    sentences = [f"It is {health}."]
    if report.gpu.is_drained:
        sentences.append(f"It is {drain_phrase(report.gpu.fields)}")
    sentences += [f"{name}: {count:,}." for name, count, *_ in report.counters if count]
    if (faults := report.faults) is not None:
        sentences += [_fault_sentence(fault) for fault in faults[:MAX_FAULTS]]
        if not faults:
            sentences.append("No fault is stored.")
        elif faults[MAX_FAULTS:]:
            sentences.append(f"{counted(len(faults) - MAX_FAULTS, 'more fault')} are left out.")
    title = f"GPU {tags.get('gpu')} of {report.host}, {short_model(tags.get('model', 'unknown'))}"
    return Section(title, sentences, remarks=report.notes)


def printable_section(section: Section) -> Section:
    title, sentences, header, rows, text_columns, remarks = section
    return Section(
        printable(title),
        [*map(printable, sentences)],
        [*map(printable, header)],
        [[*map(printable, row)] for row in rows],
        text_columns,
        [*map(printable, remarks)],
    )


def _cost_sentences(summary: RunSummary) -> Iterator[str]:
    total, prices = summary.total, summary.prices
    if total.cost is not None:
        yield f"{prices.money(total.cost)}, at {prices}."
    used = [f"{duration(total.held_seconds)} of GPU time"]
    if total.idle_seconds:
        used.append(f"{duration(total.idle_seconds)} of it idle")
    if total.energy_joules is not None:
        used.append(energy(total.energy_joules, total.energy_estimated))
    yield f"{', '.join(used)}."
    if not prices.are_set:
        yield "For the cost in money, set GPUMON_PRICE or GPUMON_GPU_HOUR_PRICE."
    elif total.cost is None:
        yield why_no_cost([trace for trace, _ in summary.gpus], prices)


def _fault_sentence(fault: FaultRecord) -> str:
    last_ns = fault.times_ns[-1]
    repeats = f", the last of {len(fault.times_ns):,}" if fault.times_ns[1:] else ""
    holders = f" Held by {fault.holders[last_ns]}." if last_ns in fault.holders else ""
    return f"{local_time(last_ns)}{repeats}: {fault.message}{holders}"
