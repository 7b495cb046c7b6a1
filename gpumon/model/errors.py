"""gpumon's errors and warnings. Each is reported once, with its cause and its remedy."""

import logging
from collections import defaultdict

log = logging.getLogger("gpumon")
MAX_CAUSES = 10


class UsageError(ValueError):
    """A wrong argument, setting or input file. Commands exit with status 2."""


class Failure(RuntimeError):
    """The work cannot be done. Commands exit with status 1."""

    def __init__(self, message: str, cause: object = None) -> None:
        super().__init__(message)
        self.cause = cause  # a code for logic to use, since no logic may read the message


def cause_of(error: BaseException) -> tuple[object, ...]:
    """Returns a code that is the same for two errors with the same cause."""
    return type(error), getattr(error, "cause", None), getattr(error, "errno", None)


class WarnOnce:
    """Logs each cause of a lasting problem once, and its end. Otherwise `message` is None."""

    def __init__(self) -> None:
        self.message: str | None = None
        self._causes: set[object] = set()

    def begin(self, message: str, cause: object = None) -> bool:
        """Logs the message unless this cause has been logged. Returns whether the problem is new.

        `cause` is a code, such as an errno or an HTTP status. Without one, only the first message
        of a problem is logged.
        """
        is_new, self.message = self.message is None, message
        if is_new:
            self._causes = set()
        if cause not in self._causes and len(self._causes) < MAX_CAUSES:
            self._causes.add(cause)
            log.warning("%s", message)
        return is_new

    def end(self, message: str) -> bool:
        """Returns whether there was a problem."""
        if self.message is None:
            return False
        log.info("%s", message)
        self.message = None
        return True


class PartErrors:
    """Counts what the stages, sources and outputs raise, and logs each kind of error once."""

    def __init__(self, rest: str = "Recording goes on") -> None:
        self._rest = rest
        self.count = 0
        self.last: str | None = None
        self._warnings: defaultdict[str, WarnOnce] = defaultdict(WarnOnce)

    def note(self, part: object, error: Exception) -> None:
        name = type(part).__name__
        cause = (
            str(error).rstrip(".") if isinstance(error, Failure) else f"{name} failed: {error!r}"
        )
        self._warnings[name].begin(
            f"{cause}. {self._rest}; --debug shows the details.", cause_of(error)
        )
        if cause != self.last:
            log.debug("Details:", exc_info=error)
        self.count, self.last = self.count + 1, cause
