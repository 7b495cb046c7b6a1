"""How gpumon says that something is wrong: once, with the cause and the remedy."""

import logging
import re
from collections import defaultdict

log = logging.getLogger("gpumon")
MAX_CAUSES = 10


class UsageError(ValueError):
    """A wrong argument, setting or input file. Commands exit with status 2."""


class Failure(RuntimeError):
    """The work cannot be done. Commands exit with status 1."""


class WarnOnce:
    """Logs each cause of a lasting problem once, and its end. `message` is None between."""

    def __init__(self) -> None:
        self.message: str | None = None
        self._causes: set[str] = set()

    def begin(self, message: str) -> bool:
        """Returns whether the problem is new."""
        is_new, self.message = self.message is None, message
        if is_new:
            self._causes = set()
        # Counts and addresses change from time to time; a status or an error code says more.
        cause = re.sub(r"0x\w+|(?<!HTTP )(?<!error )\b\d+", "", message)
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
    """One failing part never stops the rest. This logs and counts what each raises."""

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
        self._warnings[name].begin(f"{cause}. {self._rest}; --debug shows the details.")
        if cause != self.last:
            log.debug("Details:", exc_info=error)
        self.count, self.last = self.count + 1, cause
