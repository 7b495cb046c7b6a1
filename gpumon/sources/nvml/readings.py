"""Which NVML call or field gives which metric. None means that the GPU cannot say."""

from collections import defaultdict
from functools import cache
from typing import Any

import pynvml

from gpumon.metrics import Fields
from gpumon.sources.nvml.calls import FieldId, Probe
from gpumon.sources.nvml.sweep import Call, Sweep
from gpumon.sources.throttling import throttle_details, throttle_summary

GRAPHICS, SM, MEMORY, VIDEO = range(4)
MILLI, NANO = 1e3, 1e9
MEMORY_TEMPERATURE = (82, 0)

# The first version of this call counts the driver's reserved memory as used.
MEMORY_INFO = Call(
    "nvmlDeviceGetMemoryInfo_v2",
    "memory_total_bytes memory_reserved_bytes memory_free_bytes memory_used_bytes",
    "8x4Q",
    version=pynvml.nvmlMemory_v2,
    older=Call(
        "nvmlDeviceGetMemoryInfo", "memory_total_bytes memory_free_bytes memory_used_bytes", "3Q"
    ),
)
EVERY_TICK = (
    Call("nvmlDeviceGetUtilizationRates", "utilization_percent memory_utilization_percent", "II"),
    Call("nvmlDeviceGetEncoderUtilization", "encoder_utilization_percent", spare_pointer=True),
    Call("nvmlDeviceGetDecoderUtilization", "decoder_utilization_percent", spare_pointer=True),
    MEMORY_INFO,
    Call(
        "nvmlDeviceGetTemperatureV",
        "temperature_celsius",
        "8xi",
        version=pynvml.nvmlTemperature_v1,
        older=Call("nvmlDeviceGetTemperature", "temperature_celsius", arguments=(0,)),
    ),
    Call("nvmlDeviceGetFanSpeed", "fan_percent"),
    Call("nvmlDeviceGetPowerUsage", "power_watts", per_unit=MILLI),
    Call("nvmlDeviceGetEnforcedPowerLimit", "power_limit_watts", per_unit=MILLI),
    Call("nvmlDeviceGetTotalEnergyConsumption", "energy_joules", "Q", per_unit=MILLI),
    Call("nvmlDeviceGetClockInfo", "sm_clock_mhz", arguments=(SM,)),
    Call("nvmlDeviceGetClockInfo", "memory_clock_mhz", arguments=(MEMORY,)),
    Call(
        "nvmlDeviceGetCurrentClocksEventReasons",
        "throttle_reasons",
        "Q",
        older=Call("nvmlDeviceGetCurrentClocksThrottleReasons", "throttle_reasons", "Q"),
    ),
)

# Metric -> field id, and the field's units in one of ours.
COUNTERS = {
    "ecc_corrected_errors": (3, 1),
    "ecc_uncorrected_errors": (4, 1),
    "ecc_corrected_lifetime_errors": (5, 1),
    "ecc_uncorrected_lifetime_errors": (6, 1),
    "retired_single_bit_pages": (29, 1),
    "retired_double_bit_pages": (30, 1),
    "retirement_pending": (31, 1),
    "throttle_power_cap_seconds": (74, NANO),
    "throttle_thermal_seconds": (75, NANO),
    "throttle_sync_boost_seconds": (76, NANO),
    "nvlink_links": (91, 1),
    "pcie_replays": (94, 1),
    "remapped_corrected_rows": (142, 1),
    "remapped_uncorrected_rows": (143, 1),
    "remap_pending": (144, 1),
    "remap_failed": (145, 1),
    "pcie_correctable_errors": (173, 1),
    "pcie_fatal_errors": (180, 1),
    "recovery_action": (230, 1),
}
# Before this driver the same ids mean something else, and answer without an error.
SLOWDOWN_COUNTERS_SINCE = (580, 82)
SLOWDOWN_COUNTERS = {
    "throttle_software_thermal_seconds": (269, NANO),
    "throttle_hardware_thermal_seconds": (270, NANO),
    "throttle_power_brake_seconds": (271, NANO),
}
NVLINK_STATE = 165
MAX_NVLINKS = 64
# Metric -> the field for all links (up to Ampere), and the one for each link (Hopper).
NVLINK_ERRORS = {
    "nvlink_crc_errors": (38, 163),
    "nvlink_replay_errors": (52, 161),
    "nvlink_recovery_errors": (59, 162),
}


def constants(probe: Probe) -> Fields:
    """Facts of the board. Asked once: the maximum clocks take 2 ms each on an H200."""
    ask = probe.ask
    return {
        "sm_clock_max_mhz": ask("nvmlDeviceGetMaxClockInfo", SM),
        "memory_clock_max_mhz": ask("nvmlDeviceGetMaxClockInfo", MEMORY),
        "graphics_clock_max_mhz": ask("nvmlDeviceGetMaxClockInfo", GRAPHICS),
        "video_clock_max_mhz": ask("nvmlDeviceGetMaxClockInfo", VIDEO),
        "slowdown_temperature_celsius": ask("nvmlDeviceGetTemperatureThreshold", 1),
        "pcie_link_max_generation": ask("nvmlDeviceGetMaxPcieLinkGeneration"),
        "pcie_link_max_lanes": ask("nvmlDeviceGetMaxPcieLinkWidth"),
    }


def every_tick(probe: Probe, sweep: Sweep) -> Fields:
    values = with_memory_share(sweep.read())
    values["memory_temperature_celsius"] = probe.fields((MEMORY_TEMPERATURE,)).get(
        MEMORY_TEMPERATURE
    )
    values |= throttle_summary(values.get("throttle_reasons"))
    return values


def full(probe: Probe, driver: tuple[int, ...], throttle_reasons: int | None) -> Fields:
    ask = probe.ask
    counters = COUNTERS | SLOWDOWN_COUNTERS if driver >= SLOWDOWN_COUNTERS_SINCE else COUNTERS
    values = probe.fields(tuple((field, 0) for field, _ in counters.values()))
    readings = {name: _scaled(values.get((id_, 0)), per) for name, (id_, per) in counters.items()}
    mig_mode = ask("nvmlDeviceGetMigMode")
    return readings | {
        "graphics_clock_mhz": ask("nvmlDeviceGetClockInfo", GRAPHICS),
        "video_clock_mhz": ask("nvmlDeviceGetClockInfo", VIDEO),
        "pstate": ask("nvmlDeviceGetPerformanceState"),
        "power_limit_configured_watts": _scaled(ask("nvmlDeviceGetPowerManagementLimit"), MILLI),
        "thermal_headroom_celsius": ask("nvmlDeviceGetMarginTemperature"),
        "pcie_link_generation": ask("nvmlDeviceGetCurrPcieLinkGeneration"),
        "pcie_link_lanes": ask("nvmlDeviceGetCurrPcieLinkWidth"),
        "mig_enabled": mig_mode and mig_mode[0],
        **throttle_details(throttle_reasons),
        **_nvlink(probe, readings["nvlink_links"]),
    }


def with_memory_share(values: Fields) -> Fields:
    if total := values.get("memory_total_bytes"):
        values["memory_used_percent"] = round(100 * values["memory_used_bytes"] / total, 3)
    elif total == 0:  # memory shared with the CPU
        values |= dict.fromkeys(MEMORY_INFO.names.split())
    return values


def _nvlink(probe: Probe, count: int | None) -> Fields:
    if not count or count > MAX_NVLINKS:
        return {}
    values = defaultdict(list)
    for (field, _), value in probe.fields(_nvlink_fields(count)).items():
        values[field].append(value)
    states = values[NVLINK_STATE]
    readings = {"nvlink_active_links": states.count(1) if states else None}
    for name, (whole, each) in NVLINK_ERRORS.items():
        readings[name] = sum(errors) if (errors := values[each] or values[whole]) else None
    return readings


@cache
def _nvlink_fields(count: int) -> tuple[FieldId, ...]:
    per_link = [NVLINK_STATE, *(each for _, each in NVLINK_ERRORS.values())]
    return (
        *((field, link) for field in per_link for link in range(count)),
        *((whole, 0) for whole, _ in NVLINK_ERRORS.values()),
    )


def _scaled(value: Any, per_unit: float) -> Any:
    return value if value is None or per_unit == 1 else value / per_unit
