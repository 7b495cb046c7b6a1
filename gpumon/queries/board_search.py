"""Finds stored boards by a serial number, a host or the beginning of a UUID."""

from gpumon.model.catalogue import BOARD, EVENT, GPU, GPU_SUMS
from gpumon.model.errors import UsageError
from gpumon.model.periods import DAY, Period
from gpumon.model.points import Point
from gpumon.queries.board import last_place, stored_uuids
from gpumon.queries.presence import SILENT_MEMORY_NS
from gpumon.storage.reader import Reader

MAX_FOUND = 64


def find_boards(reader: Reader, text: str, now_ns: int) -> list[Point]:
    """Returns where and when each matching board was last seen. Its host may be off, or gone.

    A host's name matches every board that was ever in that host.
    """
    uuids = (
        _uuids(reader.where({"host": [text]}), now_ns)
        or _by_serial_number(reader, text, now_ns)
        or _by_uuid(reader, text.lower().removeprefix("gpu-"), now_ns)
    )
    if len(uuids) > MAX_FOUND:
        raise UsageError(f"{len(uuids):,} boards match {text!r}. Give more of the UUID.")
    return [board for uuid in sorted(uuids) if (board := last_place(reader, uuid, now_ns))]


def _uuids(reader: Reader, now_ns: int) -> set[str]:
    measurements = (GPU, GPU_SUMS, BOARD, EVENT) if reader.keeps_events else (GPU,)
    all_time = Period(0, now_ns + DAY)
    return {uuid for each in measurements for uuid in reader.tag_values(each, "uuid", all_time)}


def _by_serial_number(reader: Reader, text: str, now_ns: int) -> set[str]:
    if uuids := stored_uuids(reader, text, now_ns):
        return set(uuids)
    # A run, the library and earlier releases store the number only with their readings.
    recent = Period(max(0, now_ns - SILENT_MEMORY_NS), now_ns + DAY)
    gpus = reader.newest(GPU, ["driver_version", "serial_number"], recent, ["uuid"])
    own = (gpu for gpu in gpus if gpu.fields.get("serial_number") == text)
    return {uuid for gpu in own if (uuid := gpu.tag("uuid"))}


def _by_uuid(reader: Reader, beginning: str, now_ns: int) -> set[str]:
    wanted = f"gpu-{beginning}"
    found = {uuid for uuid in _uuids(reader, now_ns) if uuid.lower().startswith(wanted)}
    return {uuid for uuid in found if uuid.lower() == wanted} or found
