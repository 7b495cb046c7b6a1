"""The table of Xids: what each means, its likely cause, and its effect on the GPU's health.

Severities follow the immediate actions in NVIDIA's Xid catalogue of October 2025. Xids 173
to 176 are newer, and follow their names and uses in NVIDIA's open kernel module.
"""

from enum import Enum
from typing import NamedTuple

from gpumon.model.events import EventKind, event
from gpumon.model.formats import capitalized
from gpumon.model.points import Point, Tags
from gpumon.model.states import Health

UNAVAILABLE = 0  # stands for the Xid of a dead GPU, whose number the driver does not give
CONTAINED_ECC, RECOVERY_ACTION = 94, 154


class Cause(Enum):
    """The likely cause of an Xid."""

    APPLICATION = "Likely the application"
    HARDWARE = "Likely the hardware"
    UNCLEAR = "The cause is unclear; see dmesg"


class Xid(NamedTuple):
    """One row of the table. `health` is the GPU's health after the Xid."""

    meaning: str
    cause: Cause
    health: Health = Health.HEALTHY
    advice: str = ""


APPLICATION, HARDWARE, UNCLEAR = Cause
DEGRADED, FAULTY = Health.DEGRADED, Health.FAULTY
RESET, REBOOT = "reset the GPU", "reboot the machine"
RESET_LATER = "reset the GPU when it is next free"
_NVLINK_5 = dict.fromkeys(range(144, 151), Xid("NVLink error", HARDWARE))

_GROUPS: dict[tuple[int, ...], Xid] = {
    # The program that was running ends, and the GPU goes on.
    (13,): Xid("graphics engine exception", APPLICATION),
    (31,): Xid("memory page fault", APPLICATION),
    (43,): Xid("the GPU stopped processing a faulty program", APPLICATION),
    (11, 25): Xid("a program sent an invalid command stream", APPLICATION),
    (137,): Xid("a program made an NVLink access that it may not", APPLICATION),
    (8,): Xid("a program made no progress and was stopped", UNCLEAR),
    (32, 80): Xid("commands or data arrived corrupted", UNCLEAR),
    (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136)): Xid("copy engine error", UNCLEAR),
    (60, 68, 83, 84, 88, 89, 96, 97, 98): Xid("video decoder error", UNCLEAR),
    (82, *range(99, 106)): Xid("JPEG decoder error", UNCLEAR),
    (86, 139): Xid("optical flow engine error", UNCLEAR),
    (69,): Xid("graphics engine class error", UNCLEAR),
    (159,): Xid("error on the coherent link to the CPU", UNCLEAR),
    # These Xids follow another error, or need no action.
    (45,): Xid("work was cleaned up, after a kill or an earlier Xid", UNCLEAR),
    (RECOVERY_ACTION,): Xid("the driver changed the recovery that it asks for", UNCLEAR),
    (171, 172): Xid("details of an uncorrected ECC error", HARDWARE),
    (37, 38): Xid("the firmware met an error and went on", UNCLEAR),
    (44,): Xid("graphics engine fault while switching programs", UNCLEAR),
    (66, 67): Xid("the driver made an invalid access", UNCLEAR),
    (93,): Xid("the InfoROM was written more often than planned", UNCLEAR),
    (106, 107): Xid("a test message from the board's controller", UNCLEAR),
    (121,): Xid("corrected errors on the link to the CPU", HARDWARE),
    (141,): Xid("error on CUDA's fast path", UNCLEAR),
    (152, 153): Xid("deep learning accelerator error", UNCLEAR),
    (157, 161): Xid("a failing part had no spare to take its place", HARDWARE),
    (160,): Xid("a memory channel was marked for repair", HARDWARE),
    (162, 163): Xid("power smoothing was switched on or off", HARDWARE),
    (164, 165): Xid("the power smoothing circuit is near or at the end of its life", HARDWARE),
    (174,): Xid("a program's channel was reset, which ends that program", UNCLEAR),
    (176,): Xid("a PCIe error was corrected", HARDWARE),
    # The GPU is usable, but should be checked.
    (63,): Xid("a memory row or page was marked for remapping", HARDWARE, DEGRADED, RESET_LATER),
    (92,): Xid("many corrected ECC errors", HARDWARE, DEGRADED, "watch for uncorrected ones"),
    (CONTAINED_ECC,): Xid("an ECC error ended one program", HARDWARE, DEGRADED, RESET_LATER),
    # The catalogue asks for a reset, but NVIDIA's device plugin blames the application.
    (109,): Xid("a switch between programs timed out", UNCLEAR, DEGRADED, f"{RESET} if it recurs"),
    (78,): Xid("a vGPU did not start", UNCLEAR, DEGRADED, "match the host's and guest's drivers"),
    (142,): Xid("video encoder error", HARDWARE, DEGRADED, "tell the vendor"),
    (166, 170): Xid("confidential computing error", UNCLEAR, DEGRADED, RESET_LATER),
    (168,): Xid("errors in protected memory", HARDWARE, DEGRADED, RESET_LATER),
    # The GPU should get no work.
    (UNAVAILABLE,): Xid("the GPU is unavailable, as after Xid 79 or 119", HARDWARE, FAULTY, RESET),
    (46,): Xid("the GPU stopped processing", UNCLEAR, FAULTY, RESET),
    (48,): Xid("double-bit ECC error", HARDWARE, FAULTY, RESET),
    (54,): Xid("a power cable is not connected", HARDWARE, FAULTY, "switch off and check it"),
    (62, 169): Xid("a microcontroller halted", HARDWARE, FAULTY, RESET),
    (64,): Xid("a memory row or page could not be remapped", HARDWARE, FAULTY, RESET),
    (74,): Xid("NVLink error", HARDWARE, FAULTY, RESET),
    (79,): Xid("the GPU has fallen off the bus", HARDWARE, FAULTY, REBOOT),
    (95,): Xid("an ECC error reached every program", HARDWARE, FAULTY, RESET),
    (110,): Xid("security fault", HARDWARE, FAULTY, RESET),
    (119,): Xid("the GPU's firmware timed out", HARDWARE, FAULTY, RESET),
    (120,): Xid("the GPU's firmware failed", HARDWARE, FAULTY, RESET),
    (136,): Xid("an NVLink did not train", HARDWARE, FAULTY, RESET),
    (140,): Xid("an ECC error could not be recovered from", HARDWARE, FAULTY, RESET),
    (143,): Xid("the GPU did not initialise", HARDWARE, FAULTY, RESET),
    (151,): Xid("confidential computing's keys did not rotate", UNCLEAR, FAULTY, "restart the VM"),
    (155,): Xid("an NVLink went down unexpectedly", UNCLEAR, FAULTY, RESET),
    (156,): Xid("a failing part was marked for repair", HARDWARE, FAULTY, RESET),
    (158,): Xid("a fatal timeout inside the GPU", HARDWARE, FAULTY, RESET),
    (167,): Xid("a fatal PCIe timeout", HARDWARE, FAULTY, REBOOT),
    (173,): Xid("the chip-to-chip link has failed", HARDWARE, FAULTY, REBOOT),
    (175,): Xid("the GPU's memory system is stuck", HARDWARE, FAULTY, RESET),
}
XIDS = {code: xid for codes, xid in _GROUPS.items() for code in codes} | _NVLINK_5
_UNKNOWN = Xid("not known to gpumon", UNCLEAR, DEGRADED, "look it up in NVIDIA's Xid catalogue")
_FATAL_NVLINK = Xid("fatal NVLink error", HARDWARE, FAULTY, RESET)

# The driver prints these SXids as non-fatal, but they stall NVLink, and the next GPU access hangs.
STALLING_SXIDS = (11004, 12028)


class XidOrigin(NamedTuple):
    """What the kernel log knows of an Xid beyond its event."""

    pid: int | None = None  # in the host's PID namespace
    is_backlog: bool = False  # it was logged before gpumon began to read the log


def look_up(code: int, is_fatal: bool = False) -> Xid:
    """Returns the row of an Xid. Only the kernel log says whether an NVLink 5 error is fatal."""
    return _FATAL_NVLINK if is_fatal and code in _NVLINK_5 else XIDS.get(code, _UNKNOWN)


def xid_event(code: int, tags: Tags, instance: int | None = None, is_fatal: bool = False) -> Point:
    """Returns the event for an Xid. `instance` is the MIG instance in which it happened."""
    xid = look_up(code, is_fatal)
    where = "" if instance is None else f", in MIG instance {instance}"
    message = f"{_name(code)}: {xid.meaning}{where}. {xid.cause.value}."
    if xid.advice:
        message += f" {capitalized(xid.advice)}."
    hardware = None if xid.cause is UNCLEAR else xid.cause is HARDWARE
    fields = {"hardware": hardware, "health": xid.health, "mig_instance": instance}
    return event(EventKind.XID, message, tags, code, **fields)


def with_rebuilt_message(stored: Point) -> Point:
    """Rebuilds an event's message from its kind and code, for a store that lacks the text."""
    kind, code = stored.tag("kind") or "event", stored.fields.get("code", 0)
    message = f"{kind.replace('_', ' ').capitalize()}, with code {code}."
    if kind == EventKind.XID and stored.tag("gpu"):
        message = xid_event(code, (), stored.fields.get("mig_instance")).fields["message"]
    no_reason = {"health_reason": ""} if kind == EventKind.HEALTH_CHANGED else {}
    return stored._replace(fields=no_reason | stored.fields | {"code": code, "message": message})


def xid_problem(code: int, is_fatal: bool) -> str:
    """Returns the text that an Xid adds to the GPU's `health_reason`."""
    xid = look_up(code, is_fatal)
    return f"{_name(code)}, {xid.meaning}: {xid.advice}"


def switch_event(code: int, address: str, is_fatal: bool) -> Point:
    """Returns the event for an NVSwitch's SXid. Its five digits set it apart from any Xid."""
    kind = "a fatal" if is_fatal else "a non-fatal"
    message = f"SXid {code}: {kind} error in the NVSwitch at {address}."
    health = FAULTY if is_fatal else Health.HEALTHY
    return event(EventKind.XID, message, code=code, hardware=True, health=health)


def switch_problem(code: int) -> str:
    """Returns the text that a fatal SXid adds to `host_health_reason`."""
    return f"SXid {code}, a fatal NVSwitch error: {REBOOT}"


def _name(code: int) -> str:
    return "Xid of unknown number" if code == UNAVAILABLE else f"Xid {code}"
