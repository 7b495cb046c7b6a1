"""What the daemon alone decides: the ledger, health and each GPU's state."""

import contextlib
import threading
from typing import IO

from gpumon.accounting.ledger import Ledger
from gpumon.agent.health.authority import Authority, DemoAuthority
from gpumon.config.settings import Settings
from gpumon.model.errors import WarnOnce
from gpumon.model.points import Fields, Point
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from gpumon.storage.locks import fingerprint, try_lock


class Books:
    """Of twin daemons, one keeps them: their first and last intervals would overlap."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._ledger = Ledger(settings.polling_interval)
        self._authority: Authority | DemoAuthority | None = None
        twins = (settings.endpoint, settings.labels, sorted(settings.gpus))
        self._name = fingerprint(*twins, settings.polling_interval)
        self._lock: IO[bytes] | None = None
        self._standby = WarnOnce()
        self._in_use = threading.Lock()
        self._is_closed = False
        self._claim()

    def are_ours(self, tick: Tick) -> bool:
        if self._standby.message and tick.depth is Depth.FULL:
            self._claim()
        return not self._standby.message

    def keep(self, tick: Tick, points: list[Point]) -> list[Point]:
        with self._in_use:
            if not self._authority or self._is_closed:
                return []
            return self._authority.decide(tick, self._ledger.book(tick, points))

    def host_fields(self) -> Fields:
        return self._authority.host_fields() if self._authority else {}

    def close(self) -> None:
        with self._in_use:
            self._is_closed = True
            if self._authority:
                self._authority.close()
        if self._lock:
            self._lock.close()

    def _claim(self) -> None:
        settings = self._settings
        path = settings.state_folder / f"ledger-{self._name}.lock"
        # With no state folder, a twin's points still overwrite ours on the grid.
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not (lock := try_lock(path)):
                self._standby.begin(
                    "Another gpumon runs with the same settings, and keeps the ledger."
                )
                return
            self._lock = lock
        self._standby.end("The other gpumon has stopped; this one now keeps the ledger.")
        name = fingerprint(path)
        self._authority = DemoAuthority() if settings.demo else Authority(settings, name)
