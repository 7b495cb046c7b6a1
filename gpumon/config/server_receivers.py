"""The receivers to which a joined machine's server sends alerts. The daemon leaves them to it."""

import os
from collections.abc import Iterable
from dataclasses import replace

from gpumon.config.locks import fingerprint
from gpumon.config.settings import Settings
from gpumon.model.errors import log

KEY = "GPUMON_SERVER_RECEIVERS"  # gpumon setup --join sets it


def receiver_marks(urls: Iterable[str]) -> str:
    """Returns a text by which these receivers can be recognized, without their URLs."""
    return ",".join(map(fingerprint, urls))


def without_server_receivers(settings: Settings) -> Settings:
    marks = os.environ.get(KEY, "").split(",")
    own = tuple(url for url in settings.notify if fingerprint(url) not in marks)
    if left := len(settings.notify) - len(own):
        log.info("The server sends this machine's alerts to %d of its receivers", left)
    return replace(settings, notify=own)
