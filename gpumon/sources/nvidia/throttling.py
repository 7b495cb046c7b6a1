"""NVML's mask of clock event reasons, as flags. Bit 0x1, idle, is not throttling."""

from gpumon.model.points import Fields

POWER_CAP, HARDWARE_SLOWDOWN, SOFTWARE_THERMAL, HARDWARE_THERMAL = 0x4, 0x8, 0x20, 0x40
_DETAILS = {
    "throttle_application_clocks": 0x2,
    "throttle_sync_boost": 0x10,
    "throttle_software_thermal": SOFTWARE_THERMAL,
    "throttle_hardware_thermal": HARDWARE_THERMAL,
    "throttle_power_brake": 0x80,
    "throttle_display_clocks": 0x100,
}


def throttle_summary(mask: int | None) -> Fields:
    if mask is None:
        return {}
    return {
        "throttle_reasons": mask,
        "throttle_power_cap": bool(mask & POWER_CAP),
        "throttle_thermal": bool(mask & (SOFTWARE_THERMAL | HARDWARE_THERMAL)),
        "throttle_hardware_slowdown": bool(mask & HARDWARE_SLOWDOWN),
    }


def throttle_details(mask: int | None) -> Fields:
    return {} if mask is None else {name: bool(mask & bit) for name, bit in _DETAILS.items()}
