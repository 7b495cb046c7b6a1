"""The steps that setup is made of, and the loops that print or run them."""

import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from gpumon.model.errors import Failure, UsageError
from gpumon.model.points import printable

PUBLIC, PRIVATE, EXECUTABLE = 0o644, 0o600, 0o755
Say = Callable[[str], None]


class Dialog(NamedTuple):
    """How setup talks to the person who runs it."""

    say: Say
    confirm: Callable[[str], bool]
    ask: Callable[[str, bool], str]  # takes the question, and whether the answer is secret


class SetupFault(Enum):
    NO_ROOT = auto()
    NO_SYSTEMD = auto()
    HIDDEN_PROGRAM = auto()
    ALREADY_RUNNING = auto()
    OTHER_ROLE = auto()
    UNSUITABLE_STORE = auto()
    NO_CONSENT = auto()
    OPEN_STORE = auto()
    UNIT_STOPPED = auto()
    NO_SERVER = auto()
    STEP_FAILED = auto()


class Step(NamedTuple):
    """One change to the machine. Running a step twice does no harm."""

    title: str  # a command or a short sentence, which never has a password
    action: Callable[[], object]
    is_done: Callable[[], bool] = lambda: False  # asked just before the step would run
    content: str = ""  # what a dry run prints below the title, with no password


def print_steps(steps: Sequence[Step], say: Say) -> None:
    for step in steps:
        try:
            remark = "  (not needed at present)" if step.is_done() else ""
        except (OSError, Failure, UsageError):  # only root can tell
            remark = ""
        say(step.title + remark)
        for line in step.content.splitlines():
            say(f"    {printable(line)}".rstrip())


def run_steps(steps: Sequence[Step], say: Say) -> None:
    """Runs the steps that are not done yet, and prints each. Stops at the first that fails."""
    for number, step in enumerate(steps, 1):
        try:
            if not step.is_done():
                say(step.title)
                step.action()
        except (OSError, Failure, UsageError, KeyboardInterrupt) as error:
            cause = str(error) or "Setup was interrupted."
            raise Failure(
                f"Step {number} of {len(steps)} failed: {step.title}\n{cause}\nThe steps before it"
                " are done. Remove the cause, and run the same command again to finish.",
                SetupFault.STEP_FAILED,
            ) from None


def call(*words: str | Path) -> str:
    """Runs a program, and returns its output. Raises Failure with the end of its error output."""
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise Failure(f"The program {words[0]} is missing. Install it.") from None
    if done.returncode:
        lines = (done.stderr or done.stdout).splitlines()[-10:]
        raise Failure("\n".join([f"{words[0]} exited with {done.returncode}.", *lines]))
    return done.stdout


def succeeds(*words: str | Path) -> bool:
    try:
        call(*words)
    except Failure:
        return False
    return True


def wait_for(attempt: Callable[[], object], seconds: float) -> None:
    """Calls `attempt` until it raises no Failure. After `seconds`, its Failure is passed on.

    The Failure of a unit that has stopped is passed on at once.
    """
    deadline = time.monotonic() + seconds
    while True:
        try:
            attempt()
            return
        except Failure as error:
            if error.cause is SetupFault.UNIT_STOPPED or time.monotonic() > deadline:
                raise
        time.sleep(0.5)


def command(*words: str | Path, is_done: Callable[[], bool] = lambda: False) -> Step:
    return Step(shlex.join(map(str, words)), lambda: call(*words), is_done)


def write_file(path: Path, text: str, mode: int = PUBLIC, shown: str | None = None) -> Step:
    """Returns the step that writes a file. A dry run prints `shown`, if the text has secrets."""

    def is_done() -> bool:
        is_same = path.is_file() and path.read_bytes() == text.encode()
        return is_same and path.stat().st_mode & 0o777 == mode

    return Step(
        f"Write {path} (mode {mode:o})",
        lambda: replace_file(path, text, mode),
        is_done,
        text if shown is None else shown,
    )


def replace_file(path: Path, text: str, mode: int) -> None:
    """Writes the file whole or not at all. No other user can read it before it has its mode."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def remove_file(path: Path) -> Step:
    return Step(f"rm {path}", path.unlink, lambda: not os.path.lexists(path))


def remove_folder(path: Path) -> Step:
    return Step(f"rm -r {path}", lambda: shutil.rmtree(path), lambda: not path.is_dir())


def remove_empty_folder(path: Path) -> Step:
    return Step(f"rmdir {path}", path.rmdir, lambda: not path.is_dir() or any(path.iterdir()))
