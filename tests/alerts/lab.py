"""A made-up host that feeds a real notifier in this process, and what that notifier has saved."""

import json
import time
from pathlib import Path

from gpumon.alerts.inputs import MachineAlerts, watch_fleet
from gpumon.alerts.saved_state import parse_state
from gpumon.config.settings import load_settings
from gpumon.model.periods import SECOND
from gpumon.queries.fleet import host_now
from gpumon.sampling.sampler import Tick
from gpumon.sampling.schedule import Depth
from tests.stores import agent, gpu, happening

GPUS = 12


def saved_state(folder):
    """Returns None while there is no file, or while a notifier renames it."""
    try:
        (path,) = Path(folder).glob("alerts-v2/*.json")
        return parse_state(json.loads(path.read_text()))
    except (ValueError, FileNotFoundError):
        return None


def waiting(folder):
    state = saved_state(folder)
    return state and [each for outbox in state.outboxes.values() for each in outbox.waiting]


class Host:
    """Its clock gains 10 s with each sample. `sender` is "daemon" or "serve"."""

    def __init__(self, sender, store):
        self.sender, self._store = sender, store
        self.time_ns, self._health = time.time_ns(), dict.fromkeys(range(GPUS), 0)
        self._notifier = None
        self.sample()

    def start(self, urls, tags=None):
        options = self._store.options | {"hostname": "node1", "notify": " ".join(urls)}
        settings = load_settings(options, tags or {})
        if self.sender == "daemon":
            self._notifier = MachineAlerts(settings)
        else:
            self._notifier = watch_fleet(settings, lambda: [self._now])
        self.sample()

    def stop(self):
        if self._notifier:
            self.sample()
            self._notifier.close()
            self._notifier = None

    def change(self, index, health):
        """Returns the event, which `sample` or `store` must be given."""
        self.time_ns, self._health[index] = self.time_ns + SECOND, health
        return happening(self.time_ns, "health_changed", index, code=health, health_reason="why")

    def store(self, events):
        self._store.write(events)

    def sample(self, events=()):
        self.time_ns += 10 * SECOND
        points = [
            gpu(self.time_ns, index, health=health, health_reason="why", processes=0)
            for index, health in self._health.items()
        ]
        if events and self.sender == "serve":
            self.store(events)
        self._now = host_now("node1", self.time_ns, points)
        if self._notifier and self.sender == "daemon":
            tick = Tick(self.time_ns, time.monotonic(), Depth.FULL)
            self._notifier.write(tick, [*points, agent(self.time_ns), *events])
