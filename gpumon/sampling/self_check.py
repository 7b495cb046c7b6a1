"""Notices that this process cannot go on, so that it can exit and its supervisor restarts it."""

import _thread
import errno
import os
import resource
import threading
import time

from gpumon.model.errors import Failure, WarnOnce, log

CHECK_SECONDS = 5.0
GIVE_UP_SECONDS = 60.0  # shorter than the wait of the alert `store-down`, which blames the store
MIN_FREE_DESCRIPTORS = 4  # one read of the local history opens three files
# Recording goes on without these threads. Every other thread named gpumon-* is needed.
_OPTIONAL_THREADS = ("gpumon-driver", "gpumon-replay", "gpumon-output", "gpumon-visdom")


def descriptor_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def descriptor_shortage() -> str | None:
    """Returns a sentence if this process has run out of file descriptors, and otherwise None."""
    limit = descriptor_limit()
    try:
        # The listing includes its own descriptor.
        used = sum(int(name) < limit for name in os.listdir("/proc/self/fd")) - 1
    except OSError as error:
        if error.errno == errno.ENFILE:
            return "This machine has run out of file descriptors: see sysctl fs.file-max."
        used = limit if error.errno == errno.EMFILE else 0
    if limit - used >= MIN_FREE_DESCRIPTORS:
        return None
    return f"gpumon has run out of file descriptors: its limit (ulimit -n) is {limit}."


def _thread_shortage() -> str | None:
    """Tries to start a thread, because several limits apply and other processes share them."""
    try:
        _thread.start_new_thread(lambda: None, ())  # a Thread object would cost twice as much
    except RuntimeError:
        return "gpumon cannot start a thread: check ulimit -u, TasksMax and the free memory."
    return None


class SelfCheck:
    """Watches the process while the context is open. The main thread must call `check` regularly.

    `wait_share` is the share of GIVE_UP_SECONDS for which a shortage may last.
    """

    def __init__(self, wait_share: float = 1.0) -> None:
        self._seconds = wait_share * GIVE_UP_SECONDS
        self._short_since: float | None = None
        self._shortage = WarnOnce()
        self._dead_thread: str | None = None
        self.failure: Failure | None = None  # what `check` has raised
        self._usual_hook = threading.excepthook

    def __enter__(self) -> "SelfCheck":
        threading.excepthook = self._note_dead_thread
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        threading.excepthook = self._usual_hook
        if self.failure and error is not self.failure:
            # Stopping needs descriptors and threads too. Its errors must not replace the cause.
            log.debug("Details:", exc_info=error)
            raise self.failure from None

    def check(self) -> None:
        """Raises Failure if a needed thread has died, or if a shortage has lasted too long."""
        if cause := self._dead_thread or self._lasting_shortage():
            self.failure = Failure(f"{cause} gpumon exits, so that its supervisor can restart it.")
            # With the spare descriptors, the points that wait in memory can still be stored.
            _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
            raise self.failure

    def _lasting_shortage(self) -> str | None:
        now = time.monotonic()
        if not (shortage := descriptor_shortage() or _thread_shortage()):
            self._short_since = None
            self._shortage.end("The shortage of file descriptors or threads has ended.")
        elif self._short_since is None:
            self._short_since = now
            self._shortage.begin(f"{shortage} If this lasts for {self._seconds:g} s, it exits.")
        elif now - self._short_since >= self._seconds:
            return f"{shortage} This has lasted for {self._seconds:g} s."
        return None

    def _note_dead_thread(self, death: threading.ExceptHookArgs) -> None:
        name = death.thread.name if death.thread else ""
        if name.startswith("gpumon-") and name not in _OPTIONAL_THREADS:
            self._dead_thread = f"The thread {name} has died of {death.exc_value!r}."
        self._usual_hook(death)
