"""Calls into the driver, and what their error codes mean for a GPU."""

from typing import Any

import pynvml

NOT_FOUND, RESET_REQUIRED, VERSION_MISMATCH, UNKNOWN = 6, 16, 18, 999
NO_PERMISSION = 4
# Invalid argument, not supported, no permission, no such function, struct version, deprecated.
UNSUPPORTED = {2, 3, NO_PERMISSION, 13, 25, 26}
# Not initialised, driver not loaded, GPU lost, library mismatch, GPU not found.
GONE = {1, 9, 15, VERSION_MISMATCH, 28}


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
        return getattr(pynvml, name)(*arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):
        return None


def driver_function(symbol: str) -> Any:
    """The C function itself, which returns an error code; None if this driver lacks it."""
    try:
        return pynvml._nvmlGetFunctionPointer(symbol)
    except pynvml.NVMLError:
        return None


class Probe:
    """Asks one GPU or MIG device, and remembers what it does not support."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.unsupported: set[object] = set()
        self.errors: set[int] = set()  # other failures, until the caller clears them
        self.answers = 0  # values that sweeps have read, likewise

    def ask(self, name: str, *arguments: Any, empty: Any = None) -> Any:
        """None if the device cannot say, `empty` if it finds nothing. Raises if it is gone."""
        key = (name, arguments) if empty is None else name
        if key in self.unsupported:
            return None
        try:
            return getattr(pynvml, name)(self.handle, *arguments)
        except pynvml.NVMLError as error:
            # The binding raises "success" when a sizing call finds nothing.
            if error.value in (NOT_FOUND, 0):
                return empty
            self.note(key, error.value)
            return None
        except UnicodeDecodeError:
            return None

    def note(self, key: object, code: int) -> None:
        """Sorts a call's error code. Raises if the GPU is gone."""
        if code in GONE:
            raise NvmlError(code)
        if code in UNSUPPORTED:
            self.unsupported.add(key)
        else:
            self.errors.add(code)
