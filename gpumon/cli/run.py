"""gpumon run."""

import contextlib
import dataclasses
import logging
import os
import secrets
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpumon.agent.run.child import Child
from gpumon.cli.options import CONTEXT, STORE_OPTIONS, settings_from, settings_options
from gpumon.config import parsing
from gpumon.config.settings import OPTIONS, Settings
from gpumon.model.errors import UsageError, log
from gpumon.model.points import printable

if TYPE_CHECKING:
    from gpumon.jobs.summary import RunSummary

_SETTINGS = ("price", "gpu_hour_price", "gpus", "polling_interval", "no_owners", "quiet")


@click.command(context_settings=CONTEXT | {"allow_interspersed_args": False})
@click.argument("words", nargs=-1, metavar="-- COMMAND [ARGUMENT]...")
@click.option("--json", "json_file", metavar="FILE", help="Also write the summary as JSON.")
@click.option("--html", "html_file", metavar="FILE", help="Also write it as a page with charts.")
@settings_options(*_SETTINGS, *STORE_OPTIONS)
@click.option("--tag", multiple=True, metavar="KEY=VALUE", help="An extra tag on what is stored.")
def command(
    words: tuple[str, ...], json_file: str | None, html_file: str | None, **options: Any
) -> int:
    """Run COMMAND, then say on stderr what it used and what held it back.

    The command keeps its input, output, terminal, signals and exit status, and runs even if
    monitoring fails. Readings, and the run's start and end, go to InfluxDB if a host or database
    is set, else to the local history.
    """
    files = _output_file("json", json_file), _output_file("html", html_file)
    if not words or not words[0]:
        raise UsageError("Name a command to run, as in: gpumon run -- python train.py")
    settings, store = _settings(options)
    start_ns, since = time.time_ns(), time.monotonic()
    try:
        child = Child(words)
    except OSError as error:
        return _refuse(words[0], error)
    watch = summary = None
    with _whatever_fails("Monitoring"):
        from gpumon.agent.run.watch import Watch
        from gpumon.jobs.summary import Run
        from gpumon.sources.processes.commands import short_command

        name = printable(short_command([os.path.basename(words[0]), *words[1:]]))
        run = Run(secrets.token_hex(8), name, settings.labels.host, start_ns, 0, 0)
        watch = Watch(settings, run, since, store)
    status = child.wait()
    if watch:
        seconds = time.monotonic() - since
        with _whatever_fails("The summary"):
            run = run._replace(duration_seconds=seconds, exit_status=status, signal=child.killed_by)
            summary = watch.summary(run)
            _show(summary, settings.quiet, *files)
        with _whatever_fails("Storing the run"):
            watch.close(summary)
    _let_go_of_stderr()
    child.share_interrupt()
    return status


def _output_file(option: str, text: str | None) -> Path | None:
    """Checked now, so that a slip does not show only after a day's run."""
    if text is None:
        return None
    if not text or text.startswith("-"):
        raise UsageError(f"--{option} needs a file name: stdout belongs to the command.")
    path = parsing.path(text)
    nearest = next(place for place in (path, *path.parents) if os.path.exists(place))
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        raise UsageError(f"--{option}: {text!r} cannot be written as a file. Choose another path.")
    return path


def _settings(options: Mapping[str, Any]) -> tuple[Settings, bool]:
    """Also whether to store. Only a wrong argument keeps the command from running."""
    given = {}
    try:
        for name in OPTIONS:
            if options.get(name) is not None:
                given[name] = OPTIONS[name].parse(str(options[name]))
        name = "tag"
        for key in parsing.tag_pairs(options[name]):
            parsing.tag_key(key)
    except ValueError as error:
        raise UsageError(f"--{name}: {error}.") from None
    try:
        settings, store = settings_from(options, list(options["tag"])), True
    except Exception as error:
        log.warning("%s The command runs all the same, but is not stored.", error)
        settings, store = Settings(**given), False
    log.setLevel(logging.DEBUG if settings.debug else logging.WARNING)
    return dataclasses.replace(settings, demo=False), store


def _refuse(program: str, error: OSError) -> int:
    if isinstance(error, FileNotFoundError):
        log.error("Cannot run %r: not found. Check its name, the PATH and any #! line.", program)
        return 127
    log.error("Cannot run %r: %s. Check that it is an executable file.", program, error.strerror)
    return 126


@contextlib.contextmanager
def _whatever_fails(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("%s failed: %s", what, printable(str(error) or repr(error)))
        log.debug("Details:", exc_info=error)


def _show(
    summary: "RunSummary", quiet: bool, json_file: Path | None, html_file: Path | None
) -> None:
    from rich.console import Console

    from gpumon.views.html.run import run_page
    from gpumon.views.terminal.run import run_json, run_text

    for path, render in ((json_file, run_json), (html_file, run_page)):
        if path:
            with _whatever_fails(f"Writing {path}"):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(render(summary), "utf-8")
    if not quiet:
        console = Console(stderr=True)
        with console.capture() as capture:
            console.print(run_text(summary))
        click.echo("\n".join(map(str.rstrip, capture.get().splitlines())), err=True)


def _let_go_of_stderr() -> None:
    """If no one reads it any more, Python's own last flush would turn our status into 120."""
    try:
        click.echo(nl=False, err=True)  # flushes
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
