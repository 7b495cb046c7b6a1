"""What each Xid means, and where the blame most likely lies."""

from gpumon.model.events import EventKind, event
from gpumon.model.points import Point, Tags

APPLICATION = {
    13: "graphics engine exception",
    31: "memory page fault",
    43: "the GPU stopped processing a faulty program",
    45: "a program's channels were cleaned up",
}
HARDWARE = {
    48: "double-bit ECC error",
    62: "internal microcontroller halt",
    63: "a memory row or page was marked for remapping",
    64: "a memory row or page could not be remapped",
    74: "NVLink error",
    79: "the GPU has fallen off the bus",
    92: "high rate of single-bit ECC errors",
    94: "contained ECC error",
    95: "uncontained ECC error",
    119: "the GPU's firmware timed out",
    120: "the GPU's firmware failed",
    140: "unrecovered ECC error",
}
UNCLEAR = {
    8: "the GPU stopped processing",
    32: "corrupted command stream",
    68: "video decoder exception",
    69: "graphics engine class error",
    109: "context switch timeout",
    154: "the recovery action changed",
}


def xid_event(code: int, tags: Tags) -> Point:
    if code in HARDWARE:
        meaning, cause, hardware = HARDWARE[code], "Likely the hardware", True
    elif code in APPLICATION:
        meaning, cause, hardware = APPLICATION[code], "Likely the application", False
    else:
        meaning = UNCLEAR.get(code, "see NVIDIA's Xid catalogue")
        cause, hardware = "The cause is unclear; see dmesg", None
    return event(EventKind.XID, f"Xid {code}: {meaning}. {cause}.", tags, code, hardware=hardware)
