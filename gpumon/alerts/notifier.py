"""Looks at the hosts on a thread of its own, and remembers what it has told whom."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import IO, Any

from gpumon.alerts.conditions import Changes
from gpumon.alerts.messages import Message
from gpumon.alerts.outbox import Outbox
from gpumon.alerts.receivers import open_receivers
from gpumon.alerts.tracker import Tracker
from gpumon.config.locks import fingerprint, try_lock
from gpumon.config.settings import Settings
from gpumon.config.state_files import StateFiles
from gpumon.model.alert_rules import chosen_rules
from gpumon.model.errors import PartErrors, WarnOnce
from gpumon.queries.fleet import HostNow

FORMAT_VERSION = 1
CLOSE_SECONDS = 0.2

# It gives no list if the store cannot be read, and an empty one while there is nothing to judge.
Survey = Callable[[], tuple[list[HostNow] | None, Changes]]


class Notifier:
    """`role` tells its memory from that of others who use the same store."""

    def __init__(self, settings: Settings, role: object, survey: Survey, pause: float) -> None:
        pages = settings.pages_url
        self._outboxes = [Outbox(each, pages) for each in open_receivers(settings.notify)]
        self._tracker = Tracker(chosen_rules(settings.alert_rules), pages)
        self._settings, self._survey, self._pause = settings, survey, pause
        self._name = fingerprint(role, settings.endpoint, settings.labels.series)
        self._folder = settings.state_folder / f"alerts-v{FORMAT_VERSION}"
        self._files = StateFiles(self._folder, "the messages that were sent")
        self._lock: IO[bytes] | None = None
        self._is_ours = False
        self._standby, self._errors = WarnOnce(), PartErrors()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gpumon-alerts", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """What has not been sent is sent after the next start."""
        self._closed.set()
        self._thread.join(CLOSE_SECONDS)
        for outbox in self._outboxes:
            outbox.close()
        if self._is_ours:
            self._save()
        self._files.close()
        if self._lock:
            self._lock.close()

    def _run(self) -> None:
        while not self._closed.wait(self._pause):
            try:
                if self._is_ours or self._claim():
                    self._look()
            except Exception as error:
                self._errors.note(self, error)

    def _look(self) -> None:
        hosts, changes = self._survey()
        if hosts != []:
            messages = self._tracker.look(hosts, changes, time.time_ns())
            if self._settings.demo:
                messages = [each._replace(topic=f"SIMULATED {each.topic}") for each in messages]
            for outbox in self._outboxes:
                outbox.add(messages)
        self._save()

    def _claim(self) -> bool:
        """Of twins, one speaks."""
        with contextlib.suppress(OSError):  # saving warns of a folder that cannot be written
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            if not (lock := try_lock(self._folder / f"{self._name}.lock")):
                self._standby.begin("Another gpumon with the same settings sends the messages.")
                return False
            self._lock = lock
        self._standby.end("The other gpumon has stopped; this one now sends the messages.")
        self._files.load(self._remember, self._name)
        self._is_ours = True
        return True

    def _remember(self, document: Any) -> None:
        self._tracker.remember(document)
        for outbox in self._outboxes:
            outbox.add(Message(*each) for each in document["waiting"].get(outbox.receiver.key, ()))

    def _save(self) -> None:
        waiting = {outbox.receiver.key: outbox.waiting for outbox in self._outboxes}
        self._files.save({self._name: self._tracker.memory() | {"waiting": waiting}})
