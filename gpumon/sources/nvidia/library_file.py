"""Finds the file of the driver's library, without starting the driver."""

import ctypes
from functools import cache

LIBRARY = "libnvidia-ml.so.1"
_RTLD_DI_LINKMAP = 2


@cache  # a process never unloads the library
def library_path() -> bytes:
    """Raises OSError if the library cannot be loaded."""
    handle = ctypes.c_void_p(ctypes.CDLL(LIBRARY)._handle)
    link_map = ctypes.POINTER(ctypes.c_char_p)()  # its members begin with an address and the path
    ctypes.CDLL(None).dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(link_map))
    return bytes(link_map[1])
