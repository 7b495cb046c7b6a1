"""Which NVML call or field gives which metric."""

import pynvml

from gpumon.model.points import Fields
from gpumon.sources.nvidia.calls import Probe
from gpumon.sources.nvidia.sweep import Call, FieldSweep, Sweep
from gpumon.sources.nvidia.throttling import throttle_details, throttle_summary

GRAPHICS, SM, MEMORY, VIDEO = range(4)
MILLI, NANO = 1e3, 1e9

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
TICK_FIELDS = {"memory_temperature_celsius": 82}

FULL_SAMPLE = (
    Call("nvmlDeviceGetClockInfo", "graphics_clock_mhz", arguments=(GRAPHICS,)),
    Call("nvmlDeviceGetClockInfo", "video_clock_mhz", arguments=(VIDEO,)),
    Call("nvmlDeviceGetPerformanceState", "pstate"),
    Call("nvmlDeviceGetPowerManagementLimit", "power_limit_configured_watts", per_unit=MILLI),
    Call(
        "nvmlDeviceGetMarginTemperature",
        "thermal_headroom_celsius",
        "4xi",
        version=pynvml.nvmlMarginTemperature_v1,
    ),
    Call("nvmlDeviceGetCurrPcieLinkGeneration", "pcie_link_generation"),
    Call("nvmlDeviceGetCurrPcieLinkWidth", "pcie_link_lanes"),
    Call("nvmlDeviceGetMigMode", "mig_enabled", spare_pointer=True),
)
COUNTERS = {
    "ecc_corrected_errors": 3,
    "ecc_uncorrected_errors": 4,
    "ecc_corrected_lifetime_errors": 5,
    "ecc_uncorrected_lifetime_errors": 6,
    "retired_single_bit_pages": 29,
    "retired_double_bit_pages": 30,
    "retirement_pending": 31,
    "nvlink_links": 91,
    "pcie_replays": 94,
    "remapped_corrected_rows": 142,
    "remapped_uncorrected_rows": 143,
    "remap_pending": 144,
    "remap_failed": 145,
    "pcie_correctable_errors": 173,
    "pcie_fatal_errors": 180,
    "recovery_action": 230,
}
NANOSECOND_COUNTERS = {
    "throttle_power_cap_seconds": 74,
    "throttle_thermal_seconds": 75,
    "throttle_sync_boost_seconds": 76,
}
# Before this driver the same ids mean something else, and answer without an error.
NEWER_COUNTERS_SINCE = (580, 82)
NEWER_NANOSECOND_COUNTERS = {
    "throttle_software_thermal_seconds": 269,
    "throttle_hardware_thermal_seconds": 270,
    "throttle_power_brake_seconds": 271,
}
MAX_NVLINKS = 64
# Metric -> the field to add up over the links (Hopper), and the one for all (up to Ampere).
NVLINK_SUMS = {
    "nvlink_crc_errors": (163, 38),
    "nvlink_replay_errors": (161, 52),
    "nvlink_recovery_errors": (162, 59),
}
NVLINK_STATE, NVLINK_ACTIVE = 165, 1

# Facts of the board, asked once: the maximum clocks take 2 ms each on an H200.
CONSTANTS = (
    Call("nvmlDeviceGetMaxClockInfo", "sm_clock_max_mhz", arguments=(SM,)),
    Call("nvmlDeviceGetMaxClockInfo", "memory_clock_max_mhz", arguments=(MEMORY,)),
    Call("nvmlDeviceGetMaxClockInfo", "graphics_clock_max_mhz", arguments=(GRAPHICS,)),
    Call("nvmlDeviceGetMaxClockInfo", "video_clock_max_mhz", arguments=(VIDEO,)),
    Call("nvmlDeviceGetTemperatureThreshold", "slowdown_temperature_celsius", arguments=(1,)),
    Call("nvmlDeviceGetMaxPcieLinkGeneration", "pcie_link_max_generation"),
    Call("nvmlDeviceGetMaxPcieLinkWidth", "pcie_link_max_lanes"),
)


class Readings:
    """Of one GPU. It gives up on what the probe finds unsupported; a new one asks again."""

    def __init__(self, probe: Probe, driver: tuple[int, ...]) -> None:
        def fields(ids: dict[str, int]) -> FieldSweep:
            return FieldSweep(probe, {name: (field, 0) for name, field in ids.items()})

        newer = NEWER_NANOSECOND_COUNTERS if driver >= NEWER_COUNTERS_SINCE else {}
        self._probe = probe
        self._tick, self._tick_fields = Sweep(probe, EVERY_TICK), fields(TICK_FIELDS)
        self._full, self._counters = Sweep(probe, FULL_SAMPLE), fields(COUNTERS)
        self._nanoseconds = fields(NANOSECOND_COUNTERS | newer)
        self._per_link: dict[int, FieldSweep] = {}

    def every_tick(self) -> Fields:
        values = with_memory_share(self._tick.read())
        values |= self._tick_fields.read()
        values |= throttle_summary(values.get("throttle_reasons"))
        return values

    def full(self, throttle_reasons: int | None) -> Fields:
        values = self._full.read() | self._counters.read() | throttle_details(throttle_reasons)
        values |= {name: time / NANO for name, time in self._nanoseconds.read().items()}
        if 0 < (links := values.get("nvlink_links", 0)) <= MAX_NVLINKS:
            if states := self._over_links(NVLINK_STATE, links):
                values["nvlink_active_links"] = states.count(NVLINK_ACTIVE)
            for name, (each, whole) in NVLINK_SUMS.items():
                if errors := self._over_links(each, links) or self._over_links(whole, 1):
                    values[name] = sum(errors)
        return values

    def _over_links(self, field: int, links: int) -> list[int]:
        if field not in self._per_link:
            self._per_link[field] = FieldSweep(self._probe, {n: (field, n) for n in range(links)})
        return list(self._per_link[field].read().values())


def with_memory_share(values: Fields) -> Fields:
    if total := values.get("memory_total_bytes"):
        values["memory_used_percent"] = round(100 * values["memory_used_bytes"] / total, 3)
    elif total == 0:  # memory shared with the CPU
        values |= dict.fromkeys(MEMORY_INFO.names.split())
    return values
