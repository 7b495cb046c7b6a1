"""Draws the GPUs live on a Visdom server during a block of code."""

import contextlib
from collections.abc import Iterator

from gpumon.config import parsing
from gpumon.library.context import Watched, local_settings, recording
from gpumon.model.errors import UsageError
from gpumon.outputs.visdom import Visdom

__all__ = ["log_context"]


@contextlib.contextmanager
def log_context(url: str = "localhost", interval_seconds: float = 2) -> Iterator[Watched]:
    """Draws live charts of every GPU on a Visdom server until the block ends.

    Args:
        url: A name, name:port or a URL. If it ends in /env/NAME, the windows go there.
        interval_seconds: The time between samples.

    Yields:
        An object with the block's `energy_joules`, and its `problems`.

    Example:
        with gpumon.visdom.log_context("localhost:8097"):
            train()
    """
    try:
        address = parsing.address(str(url))
    except ValueError as error:
        raise UsageError(f"url: {error}.") from None
    watched = Watched()
    with recording(local_settings(interval_seconds), Visdom(address), watched):
        yield watched
