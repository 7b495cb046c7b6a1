"""What the judge remembers of each GPU and of the machine, across restarts."""

import contextlib
import json
import os
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from gpumon.model.catalogue import GPU_TAGS
from gpumon.model.errors import WarnOnce, log
from gpumon.model.points import Tags, make_tags, printable
from gpumon.model.states import Health

FORMAT_VERSION = 1
MACHINE = "machine"  # the key of its record; a GPU's is its UUID


class Problem(NamedTuple):
    health: Health
    text: str  # the reason, and what to do
    last_ns: int  # when it was last seen


@dataclass
class Record:
    boot_id: str = ""
    tags: Tags = ()
    address: str = ""
    problems: dict[str, Problem] = field(default_factory=dict)
    announced: list[str] = field(default_factory=list)  # the problems of the last event
    accepted: list[str] = field(default_factory=list)  # rules whose finding is meant
    most_links: int = 0
    has_wired_links: bool = False
    last_readings: dict[str, float] = field(default_factory=dict)  # those that show a reset
    cleared_ns: int = 0
    kernel_sequence: int = -1  # the machine's: the last entry judged

    @property
    def health(self) -> Health:
        return max((problem.health for problem in self.problems.values()), default=Health.HEALTHY)

    @property
    def reason(self) -> str:
        worst_first = sorted(self.problems.values(), key=lambda problem: -problem.health)
        return "; ".join(problem.text for problem in worst_first) or "ok"

    def in_boot(self, boot_id: str) -> "Record":
        """A reboot cures what it can; the rules find the rest again. Bridges may have moved."""
        if boot_id == self.boot_id:
            return self
        return Record(
            boot_id,
            announced=self.announced,
            accepted=self.accepted,
            most_links=self.most_links if self.has_wired_links else 0,
        )

    def as_json(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, **vars(self)}


def parse_gpu_tags(given: Mapping[str, Any]) -> Tags:
    tags = make_tags({key: given.get(key) for key in GPU_TAGS})
    if tags and not re.fullmatch(r"[0-9]{1,4}", dict(tags).get("gpu", "")):
        raise ValueError("it names no GPU")
    return tags


def parse_record(data: Any) -> Record:
    """Raises ValueError. Another user may have written it, so no part is taken on trust."""
    try:
        if data["version"] != FORMAT_VERSION:
            raise ValueError(f"it has format {data['version']}")
        blank = Record()
        names = [each.name for each in fields(Record) if each.name in data]
        record = Record(**{name: type(getattr(blank, name))(data[name]) for name in names})
        record.tags = parse_gpu_tags(dict(record.tags))
        record.problems = {
            key: Problem(Health(health), printable(text), int(last_ns))
            for key, (health, text, last_ns) in record.problems.items()
        }
        record.announced = [str(key) for key in record.announced]
        record.last_readings = {name: float(n) for name, n in record.last_readings.items()}
    except (TypeError, KeyError, OverflowError) as error:
        raise ValueError(f"it lacks a part ({error})") from None
    return record


class Memory:
    """A file for each record, so that daemons for different GPUs can share a state folder."""

    def __init__(self, state_folder: Path) -> None:
        self._folder = state_folder / f"health-v{FORMAT_VERSION}"
        self._saved: dict[str, str] = {}
        self._unwritable = WarnOnce()
        self._waiting: SimpleQueue[dict[str, str] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="gpumon-memory", daemon=True)

    def load(self) -> dict[str, Record]:
        records = {}
        with contextlib.suppress(OSError):
            for path in self._folder.glob("*.json"):
                try:
                    records[path.stem] = parse_record(json.loads(path.read_bytes()))
                except (OSError, ValueError) as error:
                    log.warning("Cannot read %s, so its faults are forgotten: %s", path, error)
        return records

    def save(self, records: Mapping[str, Record]) -> None:
        """Returns at once: a disk that hangs must not hold up the sampler."""
        texts = {key: json.dumps(record.as_json()) for key, record in records.items()}
        self._waiting.put({key: texts[key] for key in texts if re.fullmatch(r"[\w-]+", key)})
        if self._thread.ident is None:
            self._thread.start()

    def close(self, timeout: float) -> None:
        self._waiting.put(None)
        if self._thread.ident:
            self._thread.join(timeout)

    def _run(self) -> None:
        while (texts := self._waiting.get()) is not None:
            try:
                for key in (key for key in texts if texts[key] != self._saved.get(key)):
                    self._write(self._folder / f"{key}.json", texts[key])
                    self._saved[key] = texts[key]
            except OSError as error:
                self._unwritable.begin(
                    f"Cannot write {self._folder}: {error.strerror}. A restart may forget a GPU's"
                    " fault; free some space, or use another --state_dir."
                )
            else:
                self._unwritable.end(f"{self._folder} can be written again.")

    def _write(self, path: Path, text: str) -> None:
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        try:
            draft.write_text(text)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
