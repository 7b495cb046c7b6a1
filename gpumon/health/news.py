"""What the judge learns from the machine, beside the driver's readings."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple


class Logged(Enum):
    XID = auto()
    SXID = auto()
    DRIVER_LOADED = auto()


class KernelEntry(NamedTuple):
    kind: Logged
    time_ns: int
    sequence: int
    address: str = ""
    code: int = 0
    instance: int | None = None
    is_fatal: bool = False


class Bus(NamedTuple):
    """The addresses of NVIDIA GPUs on the PCI bus that the driver does not list."""

    missing: frozenset[str] = frozenset()
    foreign: frozenset[str] = frozenset()  # of a VM, another container or another driver


class News(NamedTuple):
    kernel: Sequence[KernelEntry] = ()
    bus: Bus | None = None  # None if this process watches only some GPUs
    cleared_ns: Mapping[str, int] = {}  # when each record was last cleared by command


def pci_address(text: str) -> str:
    """NVML, sysfs and the kernel log each write one in their own way."""
    match = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2})(?:\.\d)?", text.lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else ""
