"""Shows the summary of a run or a job in the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from gpumon.jobs.summary import RunSummary
from gpumon.model.formats import duration
from gpumon.model.points import printable
from gpumon.views.job_sections import detail_sections
from gpumon.views.job_wording import GPU_HEADER, gpu_rows, how_it_ended, run_details, total_row
from gpumon.views.section import Section
from gpumon.views.terminal.cells import indented


def run_text(summary: RunSummary) -> Group:
    run, verdict = summary.run, summary.verdict
    title = f"gpumon: {run.command} {how_it_ended(run)} after {duration(run.duration_seconds)}"
    parts: list[RenderableType] = [
        Text(),
        _text(title, "bold"),
        indented(_text(run_details(run), "dim")),
    ]
    if summary.gpus:
        parts.append(indented(_table(summary)))
    if (cost := summary.total.cost) is not None:
        parts.append(indented(Text(f"Cost: {summary.prices.money(cost)} ({summary.prices})")))
    for section in detail_sections(summary):
        parts += section_parts(section)
    colour = "yellow" if verdict.findings else "green" if verdict.outcome == "nothing_found" else ""
    parts.append(Text(f"Verdict: {verdict.headline}", f"bold {colour}"))
    for finding in verdict.findings:
        parts += [
            indented(Text(finding.heading, "bold")),
            indented(_text(finding.evidence), 4),
            indented(Text(f"Try: {finding.advice}"), 4),
        ]
    if verdict.not_judged:
        parts.append(indented(Text(f"Not judged: {verdict.not_judged_words}.")))
    parts += [indented(_text(f"Next time: {words}")) for words in verdict.next_time]
    return Group(*parts, *(indented(_text(f"Note: {note}", "dim")) for note in verdict.notes))


def section_parts(section: Section) -> Iterator[RenderableType]:
    yield _text(section.title, "bold")
    yield from (indented(_text(sentence)) for sentence in section.sentences)
    if section.rows:
        table = Table(box=None, pad_edge=False)
        for number, name in enumerate(section.header):
            if number < section.text_columns:
                table.add_column(_text(name), overflow="fold")
            else:
                table.add_column(_text(name), justify="right", no_wrap=True)
        for row in section.rows:
            table.add_row(*map(_text, row))
        yield indented(table)
    yield from (indented(_text(remark, "dim")) for remark in section.remarks)


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _table(summary: RunSummary) -> Table:
    # On a narrow screen, only the model's column is cut.
    numbers = (Column(name, justify="right", no_wrap=True) for name in GPU_HEADER[2:])
    table = Table(
        Column(GPU_HEADER[0], no_wrap=True), GPU_HEADER[1], *numbers, box=None, pad_edge=False
    )
    for row in filter(None, [*gpu_rows(summary), total_row(summary)]):
        table.add_row(*(Text(cell, no_wrap=True) for cell in row))
    return table
