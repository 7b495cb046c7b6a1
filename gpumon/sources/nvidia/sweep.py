"""Makes a table of driver calls, or reads a table of field values, with arguments prepared once.

It bypasses the binding's wrappers. They cost more CPU than everything else on a tick, and other
libraries replace them: importing gpustat changes the wrapper for memory.
"""

import ctypes
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpumon.model.points import Fields
from gpumon.sampling.watchdog import heartbeat, heartbeat_function
from gpumon.sources.nvidia.calls import Probe, driver_function
from gpumon.sources.nvidia.errors import UNSUPPORTED

ANSWER_BYTES = 128  # enough for the largest struct that a Call asks for
# nvmlFieldValue_t has an id, a scope, two times, the value's type, an error code and the value.
FIELD_BYTES = 40
_VALUE_FORMATS = ("d", "I4x", "Q", "Q", "q", "i4x", "H6x")  # by the value's type


class Call(NamedTuple):
    """A driver function that answers through a pointer."""

    symbol: str
    names: str  # of the numbers in the answer, separated by spaces
    layout: str = "I"  # of the answer, for `struct`
    arguments: tuple[int, ...] = ()  # between the handle and the pointer
    per_unit: float = 1  # how many of the driver's units make one of ours
    version: int = 0  # for a struct that starts with its version
    spare_pointer: bool = False  # the function gives a second answer, which gpumon does not use
    older: "Call | None" = None  # for drivers that lack this function


class Sweep:
    """All its calls answer into one buffer, which is then decoded in one step."""

    def __init__(self, probe: Probe, calls: Sequence[Call]) -> None:
        self._probe, self._wanted = probe, calls
        self._prepare()

    def read(self) -> Fields:
        """A call that fails leaves its names out, and an unsupported call is not made again."""
        beat, failed = heartbeat_function(), []
        for call, function, arguments in self._steps:
            beat()
            if code := function(*arguments):
                self._probe.note(call, code)
                if code in UNSUPPORTED:
                    self._prepare()
                    return self.read()
                failed += call.names.split()
        values = dict(zip(self._names, self._layout.unpack(self._answers), strict=True))
        for name, per_unit in self._scales:
            values[name] /= per_unit
        for name in failed:
            del values[name]
        self._probe.answers += len(values)
        return values

    def _prepare(self) -> None:
        calls = [call for wanted in self._wanted if (call := self._supported(wanted))]
        self._answers = ctypes.create_string_buffer(ANSWER_BYTES * len(calls))
        self._steps = [self._step(call, n * ANSWER_BYTES) for n, call in enumerate(calls)]
        self._names = [name for call in calls for name in call.names.split()]
        self._scales = [(call.names, call.per_unit) for call in calls if call.per_unit != 1]
        padded = (f"{c.layout}{ANSWER_BYTES - struct.calcsize(c.layout)}x" for c in calls)
        self._layout = struct.Struct("".join(padded))

    def _supported(self, call: Call) -> Call | None:
        if driver_function(call.symbol) is None or call in self._probe.unsupported:
            return self._supported(call.older) if call.older else None
        return call

    def _step(self, call: Call, offset: int) -> tuple[Call, Any, tuple[Any, ...]]:
        struct.pack_into("I", self._answers, offset, call.version)
        pointers = [ctypes.byref(self._answers, offset)]
        if call.spare_pointer:
            pointers.append(ctypes.byref(self._answers, offset + 8))
        return call, driver_function(call.symbol), (self._probe.handle, *call.arguments, *pointers)


class FieldSweep:
    """Reads many field values in one call. Each field is given by its id and its scope."""

    def __init__(self, probe: Probe, fields: Mapping[Any, tuple[int, int]]) -> None:
        self._probe = probe
        self._function = driver_function("nvmlDeviceGetFieldValues")
        self._prepare(fields if self._function else {})

    @property
    def is_supported(self) -> bool:
        return bool(self._fields)

    def read(self) -> dict[Any, Any]:
        """Returns the same dictionary for as long as no value changes, so do not change it."""
        if not self._fields:
            return {}
        heartbeat()
        if code := self._function(self._probe.handle, len(self._fields), self._entries):
            self._probe.note("nvmlDeviceGetFieldValues", code)
            return {}
        answers = self._answers.unpack(self._entries)
        if answers != self._last_answers:
            return self._decode(answers)
        return self._last_values

    def _prepare(self, fields: Mapping[Any, tuple[int, int]]) -> None:
        self._fields = fields
        blank = b"".join(struct.pack("II32x", *field) for field in fields.values())
        self._entries = ctypes.create_string_buffer(blank, FIELD_BYTES * len(fields))
        self._answers = struct.Struct("24x16s" * len(fields))  # each type, error code and value
        self._last_answers: tuple[bytes, ...] = ()
        self._last_values: dict[Any, Any] = {}

    def _decode(self, answers: tuple[bytes, ...]) -> dict[Any, Any]:
        values = {}
        for (name, field), answer in zip(self._fields.items(), answers, strict=True):
            kind, code = struct.unpack_from("II", answer)
            if code:
                self._probe.note(field, code)
            elif kind < len(_VALUE_FORMATS):
                (values[name],) = struct.unpack_from(_VALUE_FORMATS[kind], answer, 8)
        if len(values) == len(answers):
            self._last_answers, self._last_values = answers, values
        else:
            unsupported = self._probe.unsupported
            self._prepare({n: each for n, each in self._fields.items() if each not in unsupported})
        return values
