"""Makes a table of driver calls with arguments prepared once.

It goes past the binding's wrappers, which cost more CPU than all else on a tick, and which other
libraries replace: importing gpustat changes the one for memory.
"""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import pynvml

from gpumon.metrics import Fields
from gpumon.sources.nvml.calls import UNSUPPORTED, Probe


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
        self.plan()

    def plan(self) -> None:
        """Call it again after the probe has forgotten what is unsupported."""
        self._plan = [step for call in self._calls if (step := self._prepare(call))]

    def read(self) -> Fields:
        """A call that fails leaves its names out, and an unsupported one is not made again."""
        values: Fields = {}
        for call, function, arguments, answer, unpack, names in self._plan:
            if code := function(*arguments):
                self._probe.note(call, code)
                if code in UNSUPPORTED:
                    self.plan()
                    return self.read()
            elif call.per_unit != 1:
                values[names[0]] = unpack(answer)[0] / call.per_unit
            else:
                values.update(zip(names, unpack(answer), strict=True))
        self._probe.answers += len(values)
        return values

    def _prepare(self, call: Call) -> tuple[Any, ...] | None:
        try:
            function = pynvml._nvmlGetFunctionPointer(call.symbol)
        except pynvml.NVMLError:
            function = None
        if function is None or call in self._probe.unsupported:
            return self._prepare(call.older) if call.older else None
        answer = (ctypes.c_uint64 * 8)(call.version)
        spare = [ctypes.byref(answer, 8)] * call.spare_pointer
        arguments = (self._probe.handle, *call.arguments, answer, *spare)
        unpack = struct.Struct(call.layout).unpack_from
        return call, function, arguments, answer, unpack, call.names.split()
