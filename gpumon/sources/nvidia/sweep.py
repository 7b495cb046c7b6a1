"""Makes tables of driver calls, and reads tables of field values, with arguments prepared once.

It goes past the binding's wrappers, which cost more CPU than all else on a tick, and which other
libraries replace: importing gpustat changes the one for memory.
"""

import ctypes
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpumon.model.points import Fields
from gpumon.sampling.watchdog import heartbeat
from gpumon.sources.nvidia.calls import Probe, driver_function
from gpumon.sources.nvidia.errors import UNSUPPORTED

# nvmlFieldValue_t: id, scope, two times, the value's type, an error code, the value.
FIELD_BYTES = 40
_VALUE_FORMATS = ("d", "I4x", "Q", "Q", "q", "i4x", "H6x")  # by the value's type


class Call(NamedTuple):
    """A driver function that answers through a pointer."""

    symbol: str
    names: str  # of the numbers in the answer, separated by spaces
    layout: str = "I"  # of the answer, for `struct`
    arguments: tuple[int, ...] = ()  # between the handle and the pointer
    per_unit: float = 1  # the driver's units in one of ours
    version: int = 0  # for a struct that starts with one
    spare_pointer: bool = False  # for a second answer, of no use to us
    older: "Call | None" = None  # for drivers that lack this one


class Sweep:
    def __init__(self, probe: Probe, calls: Sequence[Call]) -> None:
        self._probe, self._calls = probe, calls
        self._replan()

    def _replan(self) -> None:
        self._plan = [step for call in self._calls if (step := self._prepare(call))]

    def read(self) -> Fields:
        """A call that fails leaves its names out, and an unsupported one is not made again."""
        values: Fields = {}
        for call, function, arguments, answer, unpack, names in self._plan:
            heartbeat()
            if code := function(*arguments):
                self._probe.note(call, code)
                if code in UNSUPPORTED:
                    self._replan()
                    return self.read()
            elif call.per_unit != 1:
                values[names[0]] = unpack(answer)[0] / call.per_unit
            else:
                values.update(zip(names, unpack(answer), strict=True))
        self._probe.answers += len(values)
        return values

    def _prepare(self, call: Call) -> tuple[Any, ...] | None:
        function = driver_function(call.symbol)
        if function is None or call in self._probe.unsupported:
            return self._prepare(call.older) if call.older else None
        answer = (ctypes.c_uint64 * 16)(call.version)
        spare = [ctypes.byref(answer, 8)] if call.spare_pointer else []
        arguments = (self._probe.handle, *call.arguments, answer, *spare)
        unpack = struct.Struct(call.layout).unpack_from
        return call, function, arguments, answer, unpack, call.names.split()


class FieldSweep:
    """Reads many field values, each named by its id and scope, in one call."""

    def __init__(self, probe: Probe, fields: Mapping[Any, tuple[int, int]]) -> None:
        self._probe = probe
        self._function = driver_function("nvmlDeviceGetFieldValues")
        self._prepare(fields if self._function else {})

    def read(self) -> dict[Any, Any]:
        if not self._fields:
            return {}
        heartbeat()
        if code := self._function(self._probe.handle, len(self._fields), self._entries):
            self._probe.note("nvmlDeviceGetFieldValues", code)
            return {}
        outcomes = self._outcomes.unpack(self._entries)
        if outcomes == self._usual:
            return dict(zip(self._fields, self._values.unpack(self._entries), strict=True))
        return self._read_slowly(outcomes)

    def _prepare(self, fields: Mapping[Any, tuple[int, int]]) -> None:
        self._fields = fields
        blank = b"".join(struct.pack("II32x", *field) for field in fields.values())
        self._entries = ctypes.create_string_buffer(blank, FIELD_BYTES * len(fields))
        self._outcomes = struct.Struct("24xII8x" * len(fields))  # each one's type and error code
        self._usual: tuple[int, ...] = ()  # outcomes with no error, which `_values` can decode

    def _read_slowly(self, outcomes: tuple[int, ...]) -> dict[Any, Any]:
        formats = {}
        kinds, codes = outcomes[::2], outcomes[1::2]
        for (name, field), kind, code in zip(self._fields.items(), kinds, codes, strict=True):
            if code:
                self._probe.note(field, code)
            elif kind < len(_VALUE_FORMATS):
                formats[name] = _VALUE_FORMATS[kind]
        self._values = struct.Struct("".join(f"32x{formats.get(n, '8x')}" for n in self._fields))
        values = dict(zip(formats, self._values.unpack(self._entries), strict=True))
        if len(formats) == len(self._fields):
            self._usual = outcomes
        else:
            unsupported = self._probe.unsupported
            self._prepare(
                {n: field for n, field in self._fields.items() if field not in unsupported}
            )
        return values
