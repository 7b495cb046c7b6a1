"""Runs a command and monitors it. The command goes on even if the monitoring fails."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpumon.commands.run.child import Child
from gpumon.commands.run.failures import warn_on_failure
from gpumon.commands.run.observers import Observers, observers_of
from gpumon.config.settings import Settings
from gpumon.model.errors import log
from gpumon.model.points import printable
from gpumon.sources.processes.oom import count_oom_kills

if TYPE_CHECKING:
    from gpumon.jobs.summary import RunSummary


def run_watched(
    words: Sequence[str],
    name: str | None,
    settings: Settings,
    store: bool,
    show: Callable[["RunSummary"], None],
    waited_seconds: float | None,
) -> int:
    """Runs the command `words`, passes its summary to `show`, and returns its exit status."""
    observers = Observers([])
    with warn_on_failure("Monitoring"):
        observers = Observers(observers_of(settings))
    observers.prepare()
    start_ns, since = time.time_ns(), time.monotonic()
    oom_kills = count_oom_kills()
    try:
        child = Child(words)
    except OSError as error:
        observers.close()
        return _report_start_error(words[0], error)
    watch = summary = None
    with warn_on_failure("Monitoring"):
        # These imports are slow, so they come after the command has started.
        from gpumon.commands.run.watch import Watch
        from gpumon.jobs.summary import Run
        from gpumon.sources.processes.commands import short_command
        from gpumon.sources.processes.membership import run_id

        command = printable(short_command([os.path.basename(words[0]), *words[1:]]))
        run = Run(run_id(Path("/proc/self")), command, settings.labels.host, start_ns, 0, 0)
        run = run._replace(name=name, tags=settings.tags, waited_seconds=waited_seconds)
        watch = Watch(settings, run, since, store, observers)
    status = child.wait()
    if watch:
        seconds = time.monotonic() - since
        with warn_on_failure("The summary"):
            run = run._replace(duration_seconds=seconds, exit_status=status, signal=child.killed_by)
            run = run._replace(
                oom_kills=count_oom_kills().since(oom_kills), got_stop_signal=child.got_stop_signal
            )
            summary = watch.summary(run)
            show(summary)
        with warn_on_failure("Storing the run"):
            watch.close(summary)
    observers.close()
    if summary and settings.notify:
        with warn_on_failure("The message"):
            _notify(summary, settings)
    _drop_broken_stderr()
    child.exit_if_interrupted()
    return status


def _notify(summary: "RunSummary", settings: Settings) -> None:
    from gpumon.alerts.delivery import send_now
    from gpumon.alerts.messages import run_message
    from gpumon.alerts.receivers import open_receivers

    problems = send_now(open_receivers(settings.notify), run_message(summary, settings))
    for problem in problems.values():
        log.warning("%s", problem)


def _report_start_error(program: str, error: OSError) -> int:
    """Logs why the command could not start, and returns the status that a shell would give."""
    if isinstance(error, FileNotFoundError):
        log.error("Cannot run %r: not found. Check its name, the PATH and any #! line.", program)
        return 127
    log.error("Cannot run %r: %s. Check that it is an executable file.", program, error.strerror)
    return 126


def _drop_broken_stderr() -> None:
    """If stderr can no longer be written, Python's last flush would change our status to 120."""
    try:
        if sys.stderr:
            sys.stderr.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
