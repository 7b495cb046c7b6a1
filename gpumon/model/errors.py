"""How gpumon says that something is wrong: once, with the cause and the remedy."""

import logging

log = logging.getLogger("gpumon")


class UsageError(ValueError):
    """A wrong argument, setting or input file. Commands exit with status 2."""


class Failure(RuntimeError):
    """The work cannot be done. Commands exit with status 1."""


class WarnOnce:
    """Logs a lasting problem when it begins and when it ends. `message` is None between."""

    def __init__(self) -> None:
        self.message: str | None = None

    def begin(self, message: str) -> bool:
        """Returns whether the problem is new."""
        is_new = self.message is None
        if is_new:
            log.warning("%s", message)
        self.message = message
        return is_new

    def end(self, message: str) -> bool:
        """Returns whether there was a problem."""
        if self.message is None:
            return False
        log.info("%s", message)
        self.message = None
        return True
