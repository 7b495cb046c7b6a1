"""Files through which a daemon's verdict reaches every user of its machine, until a reboot.

They lie in /run/gpumon, where only root lets a daemon write, or else in /dev/shm.
"""

import contextlib
import fcntl
import json
import os
import stat
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpumon.config.shared import system_path
from gpumon.health.fault_store import Record, parse_gpu_tags, parse_record
from gpumon.model.catalogue import AGENT, CATALOGUE, GPU, PROCESS, TAGS
from gpumon.model.errors import WarnOnce, log
from gpumon.model.points import Fields, Point, make_tags, printable, valid_fields
from gpumon.sources.system import boot_id

FORMAT_VERSION = 1
FRESH_SECONDS = 30  # a daemon writes at least every 5 s, unless it hangs
MAX_BYTES = 2**20
_VERDICT, _CLEARED = f"gpumon-health-v{FORMAT_VERSION}-", f"gpumon-cleared-v{FORMAT_VERSION}-"


class HealthStatus(NamedTuple):
    """What one daemon says."""

    host: Fields  # those of an agent point that are about health
    gpus: Sequence[Point]
    idle_since: Mapping[str, float]  # by UUID
    records: Mapping[str, Record]
    covers_all_gpus: bool
    allocations: Sequence[Point] = ()  # holders with no process, from --job_mapping_dir
    user_id: int = 0
    is_system: bool = False  # root runs it, or has let it write to /run/gpumon
    is_live: bool = False
    written_ns: int = 0


def _folders() -> tuple[Path, Path]:
    return system_path("/run/gpumon"), system_path("/dev/shm")


def _create(prefix: str, document: object) -> tuple[int, Path]:
    """A new file that all may read, in the first folder that takes it. It is left open."""
    system, shared = _folders()
    with contextlib.suppress(OSError):
        system.mkdir()
        system.chmod(0o755)
    folder = system if os.access(system, os.W_OK) else shared
    descriptor, name = tempfile.mkstemp(prefix=prefix, dir=folder)
    try:
        os.fchmod(descriptor, 0o644)
        with open(descriptor, "w", closefd=False) as file:
            file.write(json.dumps({"boot_id": boot_id(), "content": document}))
    except OSError:
        os.close(descriptor)
        os.unlink(name)
        raise
    return descriptor, Path(name)


class StatusPublisher:
    """It holds a lock on its file for as long as it lives.

    Daemons with the same `memory` know all that their stopped forerunners knew.
    """

    def __init__(self, memory: str, name: str) -> None:
        self._prefix = f"{_VERDICT}{os.getuid()}-{memory}-"
        self._name = self._prefix + name
        self._descriptor: int | None = None
        self._path: Path | None = None
        self._unwritable = WarnOnce()

    def publish(self, bulletin: HealthStatus) -> None:
        document = bulletin._asdict() | {
            "allocations": [[dict(each.tags), each.fields] for each in bulletin.allocations],
            "gpus": [[dict(gpu.tags), gpu.fields] for gpu in bulletin.gpus],
            "records": {key: record.as_json() for key, record in bulletin.records.items()},
        }
        try:
            descriptor, draft = _create(".gpumon-draft-", document)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._path = draft.replace(draft.with_name(self._name))
            except OSError:
                os.close(descriptor)
                draft.unlink()
                raise
        except OSError as error:
            self._unwritable.begin(
                f"Cannot write to /run/gpumon or /dev/shm: {error.strerror}. Other commands on"
                " this machine judge the GPUs for themselves meanwhile."
            )
            return
        self._unwritable.end("Other commands on this machine get this daemon's verdict again.")
        if self._descriptor is None:
            self._remove_forerunners()
        self._unlock()
        self._descriptor = descriptor

    def close(self, keep: bool) -> None:
        """A file that is kept tells others of past faults and cures while no daemon runs."""
        if self._path and not keep:
            with contextlib.suppress(OSError):
                self._path.unlink()
        self._unlock()

    def _remove_forerunners(self) -> None:
        """Or a fault that this daemon sees cured would come back from them."""
        for path, _, is_locked, _ in _read_all(self._prefix):
            if not is_locked:
                with contextlib.suppress(OSError):
                    path.unlink()

    def _unlock(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def read_statuses(system_only: bool = False) -> list[HealthStatus]:
    """The most trusted first: the system's daemons, then this user's, then other users'."""
    bulletins = []
    for path, status, is_locked, content in _read_all(_VERDICT):
        try:
            bulletin = _parse_bulletin(content)
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
            log.debug("%s is left out: %r", path, error)
            continue
        bulletin = bulletin._replace(
            user_id=status.st_uid,
            is_system=_is_systems(path, status),
            is_live=is_locked and abs(time.time() - status.st_mtime) < FRESH_SECONDS,
            written_ns=status.st_mtime_ns,
        )
        if bulletin.is_system or not system_only:
            bulletins.append(bulletin)
    return sorted(bulletins, key=lambda each: (trust_rank(each), -each.written_ns))


def trust_rank(bulletin: HealthStatus) -> int:
    return 0 if bulletin.is_system else 1 if bulletin.user_id == os.getuid() else 2


def ask_to_clear(keys: Collection[str]) -> int:
    """Returns the time of the request. Raises OSError."""
    now_ns = time.time_ns()
    descriptor, draft = _create(".gpumon-draft-", dict.fromkeys(keys, now_ns))
    os.close(descriptor)
    draft.replace(draft.with_name(f"{_CLEARED}{now_ns}-{draft.name[-8:]}"))
    return now_ns


def read_clearances(user_ids: Collection[int]) -> dict[str, int]:
    """When root or one of these users last asked to clear each record."""
    cleared: dict[str, int] = {}
    for path, status, _, content in _read_all(_CLEARED):
        if (_is_systems(path, status) or status.st_uid in user_ids) and isinstance(content, dict):
            for key, time_ns in content.items():
                if isinstance(time_ns, int):
                    cleared[key] = max(time_ns, cleared.get(key, 0))
    return cleared


def _is_systems(path: Path, status: os.stat_result) -> bool:
    return status.st_uid == 0 or path.parent == _folders()[0]


def _read_all(prefix: str) -> Iterator[tuple[Path, os.stat_result, bool, Any]]:
    for folder in _folders():
        try:
            names = [name for name in os.listdir(folder) if name.startswith(prefix)]
        except OSError:
            continue
        for name in names:
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
                status, is_locked, document = _read(folder / name)
                if status.st_nlink == 0:  # its daemon has just replaced it
                    status, is_locked, document = _read(folder / name)
                if document["boot_id"] == boot_id():
                    yield folder / name, status, is_locked, document["content"]


def _read(path: Path) -> tuple[os.stat_result, bool, Any]:
    """Anyone can put anything into /dev/shm."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise ValueError("it is no file")
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            is_locked = False
        except BlockingIOError:
            is_locked = True
        return os.fstat(file.fileno()), is_locked, json.loads(file.read(MAX_BYTES))


def _parse_bulletin(content: Any) -> HealthStatus:
    gpus = [
        Point(GPU, parse_gpu_tags(tags), _fields(GPU, {"up": 0} | fields), 0)
        for tags, fields in content["gpus"]
    ]
    return HealthStatus(
        _fields(AGENT, content["host"]),
        [gpu for gpu in gpus if gpu.tags and "up" in gpu.fields],
        {uuid: float(since) for uuid, since in content["idle_since"].items()},
        {key: parse_record(record) for key, record in content["records"].items()},
        bool(content["covers_all_gpus"]),
        [_parse_holder(*each) for each in content.get("allocations", ())],
    )


def _parse_holder(tags: Any, fields: Any) -> Point:
    known = make_tags({name: tags.get(name) for name in TAGS[PROCESS]})
    return Point(PROCESS, known, _fields(PROCESS, fields), 0)


def _fields(measurement: str, given: Mapping[str, Any]) -> Fields:
    """A newer daemon may have fields that this gpumon does not know."""
    known = {name: value for name, value in given.items() if name in CATALOGUE[measurement]}
    fields = valid_fields(measurement, known)
    return {name: printable(v) if isinstance(v, str) else v for name, v in fields.items()}
