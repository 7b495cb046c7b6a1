"""Gives a run's summary in each form that was asked for."""

from pathlib import Path

import click

from gpumon.agent.run.command import whatever_fails
from gpumon.jobs.summary import RunSummary
from gpumon.views.json_shapes import as_json, run_shape
from gpumon.views.terminal.console import open_console
from gpumon.views.terminal.run import run_text


def show_run(
    summary: RunSummary, quiet: bool, json_file: Path | None, html_file: Path | None
) -> None:
    if json_file:
        with whatever_fails(f"Writing {json_file}"):
            _write(json_file, as_json(run_shape(summary)))
    if html_file:
        with whatever_fails(f"Writing {html_file}"):
            from gpumon.views.html.run import run_page

            _write(html_file, run_page(summary))
    if not quiet:
        console = open_console(stderr=True)
        with console.capture() as capture:
            console.print(run_text(summary))
        click.echo("\n".join(map(str.rstrip, capture.get().splitlines())), err=True)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
