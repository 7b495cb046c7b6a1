"""Draw the GPUs live on a Visdom server during a block of code."""

import contextlib
from collections.abc import Iterator

from gpumon.config import parsing
from gpumon.library.context import Watched, local_settings, recording
from gpumon.model.errors import UsageError
from gpumon.outputs.visdom import Visdom

__all__ = ["log_context"]


@contextlib.contextmanager
def log_context(url: str = "localhost", interval_seconds: float = 2) -> Iterator[Watched]:
    """`url` is a name, name:port or a URL. If it ends in /env/NAME, the windows go there."""
    try:
        address = parsing.address(str(url))
    except ValueError as error:
        raise UsageError(f"url: {error}.") from None
    watched = Watched()
    with recording(local_settings(interval_seconds), Visdom(address), watched):
        yield watched
