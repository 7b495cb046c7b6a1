"""The command `gpumon run`."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpumon.cli.free_options import free_options, refuse_without_free
from gpumon.cli.help import READ_OPTIONS, Command
from gpumon.cli.options import FILES, settings_from, settings_options
from gpumon.config import parsing
from gpumon.config.origins import OriginKind
from gpumon.config.settings import COST_OPTIONS, EXTRA_OPTIONS, OPTIONS, Settings
from gpumon.config.tags import merge_tags
from gpumon.model.errors import UsageError, log
from gpumon.model.points import MAX_TAG_LENGTH, printable

if TYPE_CHECKING:
    from gpumon.jobs.summary import RunSummary

_SETTINGS = (*COST_OPTIONS, "gpus", "polling_interval", "no_owners", "notify", "quiet")


def _longest_wait(text: str) -> float:
    try:
        return 0.0 if text in ("0", "0s") else parsing.duration(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


@click.command(cls=Command, context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, metavar="-- COMMAND [ARGUMENT]...", shell_complete=FILES)
@click.option(
    "--json",
    "json_file",
    metavar="FILE",
    shell_complete=FILES,
    help="Also write the summary as JSON.",
)
@click.option(
    "--html",
    "html_file",
    metavar="FILE",
    shell_complete=FILES,
    help="Also write the summary as a page with charts.",
)
@click.option(
    "--free", type=click.IntRange(1), metavar="N", help="Wait for N free GPUs, and use those."
)
@free_options
@click.option(
    "--wait",
    type=_longest_wait,
    metavar="DURATION",
    help="With --free: give up after this time, with status 75.",
)
@click.option("--name", metavar="TEXT", help="The run's name in gpumon jobs.")
@settings_options(*_SETTINGS, "profile", "scrape", "hostname", *READ_OPTIONS)
@click.option("--tag", multiple=True, metavar="KEY=VALUE", help="A tag on the run and on its bill.")
def command(
    words: tuple[str, ...], json_file: str | None, html_file: str | None, **options: Any
) -> int:
    """Run COMMAND, then say on stderr what it used and what held it back.

    The command keeps its input, output, terminal, signals and exit status, and runs even if
    monitoring fails. Readings, and the run's start and end, go to InfluxDB if a host or database
    is set, else to the local history.
    """
    from gpumon.commands.run.command import run_watched
    from gpumon.sources.processes.run_labels import published

    files = _output_file("json", json_file), _output_file("html", html_file)
    if not words or not words[0]:
        raise UsageError("Name a command to run, as in: gpumon run -- python train.py")
    model, min_memory, wait = (options.pop(name) for name in ("model", "min_memory", "wait"))
    refuse_without_free(options["free"], model=model, min_memory=min_memory, wait=wait)
    settings, should_store = _load_settings(options)
    if options["notify"]:  # check the URLs now, and not after a run that took a day
        from gpumon.alerts.receivers import open_receivers

        open_receivers(settings.notify)

    def show(summary: "RunSummary") -> None:
        from gpumon.commands.run.outputs import show_run  # late, so the command starts sooner

        show_run(summary, settings.quiet, *files)

    name = options["name"] and printable(options["name"])[:MAX_TAG_LENGTH]
    with contextlib.ExitStack() as until_end:
        waited = None
        if options["free"]:
            from gpumon.commands.run.free_gpus import Wish, free_gpus_claimed
            from gpumon.queries.availability import Requirements

            wish = Wish(options["free"], Requirements(model, min_memory or 0), wait)
            waited = until_end.enter_context(free_gpus_claimed(settings, wish))
        elif named := os.environ.get("CUDA_VISIBLE_DEVICES"):
            from gpumon.commands.run.claim import named_gpus_claimed

            until_end.enter_context(named_gpus_claimed(named, settings.no_owners))
        if not settings.no_owners:
            until_end.enter_context(published(name, settings.tags, waited))
        return run_watched(words, name, settings, should_store, show, waited)


def _output_file(option: str, text: str | None) -> Path | None:
    """Returns the path for --json or --html. A mistake shows now, and not after a long run."""
    if text is None:
        return None
    if not text or text.startswith("-"):
        raise UsageError(f"--{option} needs a file name: stdout belongs to the command.")
    path = parsing.path(text)
    nearest = next(place for place in (path, *path.parents) if os.path.exists(place))
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        raise UsageError(f"--{option}: {text!r} cannot be written as a file. Choose another path.")
    return path


def _load_settings(options: Mapping[str, Any]) -> tuple[Settings, bool]:
    """Returns the settings, and whether the run can be stored.

    Only a wrong argument stops the command from running. After a mistake in the environment or in a
    settings file, the command runs, but is not stored.
    """
    given = {}
    try:
        for name in OPTIONS:
            if options.get(name) is not None:
                given[name] = OPTIONS[name].parse(str(options[name]))
        name = "tag"
        for key in (tags := parsing.tag_pairs(options[name])):
            parsing.tag_key(key)
    except ValueError as error:
        raise UsageError(f"--{name}: {error}.") from None
    try:
        settings = settings_from(options, list(options["tag"]), can_do_without=EXTRA_OPTIONS)
        should_store = True
    except Exception as error:
        log.warning("%s The command runs all the same, but is not stored.", error)
        settings, should_store = Settings(**given), False
        with contextlib.suppress(UsageError):  # a daemon can still bill the run under these tags
            settings = dataclasses.replace(settings, tags=merge_tags(None, tags, "--{}".format))
    log.setLevel(logging.DEBUG if settings.debug else logging.WARNING)
    if settings.is_argument("prices"):  # show a mistake now, and not after a long run
        from gpumon.accounting.prices import prices_of

        prices_of(settings)
    if settings.comes_from("notify", OriginKind.MACHINE_FILE):
        # These are the admin's receivers for faults. They do not want each user's runs.
        settings = dataclasses.replace(settings, notify=())
    elif mistake := settings.mistakes.get("notify"):
        log.warning("%s The command runs all the same, but sends no message.", mistake)
    if not settings.is_argument("scrape"):
        # GPUMON_SCRAPE is the daemon's. That server's tokens are not the work of every run.
        settings = dataclasses.replace(settings, scrape=None)
    return dataclasses.replace(settings, demo=False), should_store
