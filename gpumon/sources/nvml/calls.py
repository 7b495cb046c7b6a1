"""The one guarded way to ask a GPU something."""

from collections.abc import Sequence
from typing import Any

import pynvml

NOT_FOUND, RESET_REQUIRED, VERSION_MISMATCH, UNKNOWN = 6, 16, 18, 999
NO_PERMISSION = 4
# Invalid argument, not supported, no permission, no such function, struct version, deprecated.
UNSUPPORTED = {2, 3, NO_PERMISSION, 13, 25, 26}
# Not initialised, driver not loaded, GPU lost, library mismatch, GPU not found.
GONE = {1, 9, 15, VERSION_MISMATCH, 28}
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")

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
            self._note(key, error.value)
            return None
        except UnicodeDecodeError:
            return None
        self.answers += 1
        return value

    def fields(self, wanted: Sequence[FieldId]) -> dict[FieldId, Any]:
        """Reads many field values in one call."""
        if not (supported := [key for key in wanted if key not in self.unsupported]):
            return {}
        try:
            entries = pynvml.nvmlDeviceGetFieldValues(self.handle, supported)
        except pynvml.NVMLError as error:
            for key in supported:
                self._note(key, error.value)
            return {}
        values = {}
        for key, entry in zip(supported, entries, strict=True):
            if code := entry.nvmlReturn:
                self._note(key, code)
            elif (value_type := entry.valueType) < len(_VALUE_MEMBERS):
                values[key] = getattr(entry.value, _VALUE_MEMBERS[value_type])
        return values

    def _note(self, key: object, code: int) -> None:
        if code in GONE:
            raise NvmlError(code)
        if code in UNSUPPORTED:
            self.unsupported.add(key)
        else:
            self.errors.add(code)
