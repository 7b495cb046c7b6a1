"""The one guarded way to ask a GPU something."""

import ctypes
import struct
from functools import lru_cache
from typing import Any

import pynvml

NOT_FOUND, RESET_REQUIRED, VERSION_MISMATCH, UNKNOWN = 6, 16, 18, 999
NO_PERMISSION = 4
# Invalid argument, not supported, no permission, no such function, struct version, deprecated.
UNSUPPORTED = {2, 3, NO_PERMISSION, 13, 25, 26}
# Not initialised, driver not loaded, GPU lost, library mismatch, GPU not found.
GONE = {1, 9, 15, VERSION_MISMATCH, 28}
_FIELD = struct.Struct("24xII8s")  # of nvmlFieldValue_t: the value's type, an error code, the value
_VALUE_TYPES = [struct.Struct(code) for code in "dILQqiH"]

FieldId = tuple[int, int]  # id and scope


class NvmlError(Exception):
    """pynvml's own errors are unhashable and cannot be compared with None."""

    def __init__(self, code: int, message: str | None = None) -> None:
        super().__init__(message or f"{pynvml.NVMLError(code)} (NVML error {code})")
        self.code = code


def call(name: str, *arguments: Any) -> Any:
    """For calls whose failure the caller must know about."""
    try:
        return getattr(pynvml, name)(*arguments)
    except pynvml.NVMLError as error:
        raise NvmlError(error.value) from None


def attempt(name: str, *arguments: Any) -> Any:
    """For calls whose failure changes nothing."""
    try:
        return call(name, *arguments)
    except (NvmlError, UnicodeDecodeError):
        return None


class Probe:
    """Asks one GPU or MIG device, and remembers what it does not support."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.unsupported: set[object] = set()
        self.errors: set[int] = set()  # other failures, until the caller clears them
        self.answers = 0

    def ask(self, name: str, *arguments: Any, empty: Any = None) -> Any:
        """None if the device cannot say, `empty` if it finds nothing. Raises if it is gone."""
        key = (name, arguments) if empty is None else name
        if key in self.unsupported:
            return None
        try:
            value = getattr(pynvml, name)(self.handle, *arguments)
        except pynvml.NVMLError as error:
            # The binding raises "success" when a sizing call finds nothing.
            if error.value in (NOT_FOUND, 0):
                return empty
            self.note(key, error.value)
            return None
        except UnicodeDecodeError:
            return None
        self.answers += 1
        return value

    def fields(self, wanted: tuple[FieldId, ...]) -> dict[FieldId, Any]:
        """Reads many field values in one call.

        The binding's own wrapper spends ten times the call's CPU on filling and reading structs.
        """
        if not (supported := tuple(key for key in wanted if key not in self.unsupported)):
            return {}
        entries = ctypes.create_string_buffer(
            _blank_entries(supported), _FIELD.size * len(supported)
        )
        try:
            function = pynvml._nvmlGetFunctionPointer("nvmlDeviceGetFieldValues")
            call_code = function(self.handle, len(supported), entries)
        except pynvml.NVMLError as error:
            call_code = error.value
        values = {}
        for key, (kind, code, raw) in zip(supported, _FIELD.iter_unpack(entries), strict=True):
            if call_code or code:
                self.note(key, call_code or code)
            elif kind < len(_VALUE_TYPES):
                (values[key],) = _VALUE_TYPES[kind].unpack_from(raw)
        return values

    def note(self, key: object, code: int) -> None:
        """Sorts a call's error code. Raises if the GPU is gone."""
        if code in GONE:
            raise NvmlError(code)
        if code in UNSUPPORTED:
            self.unsupported.add(key)
        else:
            self.errors.add(code)


@lru_cache(maxsize=64)
def _blank_entries(keys: tuple[FieldId, ...]) -> bytes:
    return b"".join(struct.pack("II", *key).ljust(_FIELD.size, b"\0") for key in keys)
