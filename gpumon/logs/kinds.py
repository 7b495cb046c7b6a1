"""Says what the column names of each kind of log mean."""

from typing import NamedTuple

from gpumon.model.catalogue import CATALOGUE, GPU
from gpumon.model.formats import MIB
from gpumon.model.metric import BYTES, COUNT, GAUGE, MEAN, PERCENT, TICK, Metric

# Every number that a log can hold: the catalogue's GPU fields, and a few of nvidia-smi alone.
READINGS = {name: row for name, row in CATALOGUE[GPU].items() if row.type is not str} | {
    name: Metric(name, *unit, GAUGE, MEAN, text, TICK)
    for name, unit, text in (
        ("jpeg_utilization_percent", PERCENT, "JPEG decoder use"),
        ("optical_flow_utilization_percent", PERCENT, "Optical flow accelerator use"),
        ("power_violation_percent", PERCENT, "Time slowed by the power limit"),
        ("thermal_violation", COUNT, "Above 0 when slowed by heat"),
        ("bar1_used_bytes", BYTES, "BAR1 memory in use"),
        ("protected_memory_used_bytes", BYTES, "Confidential memory in use"),
    )
}


class Column(NamedTuple):
    reading: str
    unit: str = ""  # as the file writes it, in lower case
    scale: int = 1  # from the file's unit to the reading's unit
    is_whole: bool = True  # the program that writes the column never writes a fraction


class Kind(NamedTuple):
    """One kind of log. Its column names are given in lower case, with _ between the words.

    If a log has two columns for the same reading, the column that is listed first here is used.
    """

    name: str
    labels: dict[str, str]  # for each column that is not a reading: what it says about the row
    columns: dict[str, Column]


def _columns(
    unit: str, scale: int = 1, is_whole: bool = True, /, **names: str
) -> dict[str, Column]:
    return {name: Column(reading, unit, scale, is_whole) for name, reading in names.items()}


GPUMON = Kind(
    "gpumon",
    {name: name for name in ("time", "host", "gpu", "uuid", "model", "format_version")},
    {
        name: Column(name, row.unit.lower().removeprefix("°"), 1, row.type is int)
        for name, row in READINGS.items()
    },
)

DMON = Kind(
    "dmon",
    {"date": "date", "time": "clock", "gpu": "gpu"},
    _columns("w", 1, False, pwr="power_watts")
    | _columns(
        "c",
        gtemp="temperature_celsius",
        temp="temperature_celsius",
        mtemp="memory_temperature_celsius",
    )
    | _columns(
        "%",
        sm="utilization_percent",
        mem="memory_utilization_percent",
        enc="encoder_utilization_percent",
        dec="decoder_utilization_percent",
        jpg="jpeg_utilization_percent",
        ofa="optical_flow_utilization_percent",
        pviol="power_violation_percent",
    )
    | _columns("mhz", mclk="memory_clock_mhz", pclk="sm_clock_mhz")
    | _columns(
        "mb",  # dmon's name for MiB
        MIB,
        fb="memory_used_bytes",
        bar1="bar1_used_bytes",
        ccpm="protected_memory_used_bytes",
    )
    | _columns("mb/s", 10**6, rxpci="pcie_rx_bytes_per_second", txpci="pcie_tx_bytes_per_second")
    | _columns(
        "",
        tviol="thermal_violation",
        sbecc="ecc_corrected_errors",
        dbecc="ecc_uncorrected_errors",
        pci="pcie_replays",
    ),
)

_REASONS = {
    "sw_power_cap": "throttle_power_cap",
    "hw_slowdown": "throttle_hardware_slowdown",
    "hw_thermal_slowdown": "throttle_hardware_thermal",
    "sw_thermal_slowdown": "throttle_software_thermal",
    "hw_power_brake_slowdown": "throttle_power_brake",
    "sync_boost": "throttle_sync_boost",
    "applications_clocks_setting": "throttle_application_clocks",
}

QUERY = Kind(
    "query-gpu",
    {"timestamp": "time", "hostname": "host", "index": "gpu", "name": "model", "count": "count"}
    | {"uuid": "uuid", "pci_bus_id": "bus", "serial": "serial"},
    _columns(
        "%",
        utilization_gpu="utilization_percent",
        utilization_memory="memory_utilization_percent",
        utilization_encoder="encoder_utilization_percent",
        utilization_decoder="decoder_utilization_percent",
        utilization_jpeg="jpeg_utilization_percent",
        utilization_ofa="optical_flow_utilization_percent",
        fan_speed="fan_percent",
    )
    | _columns(
        "mib",
        MIB,
        memory_used="memory_used_bytes",
        memory_free="memory_free_bytes",
        memory_reserved="memory_reserved_bytes",
        memory_total="memory_total_bytes",
        protected_memory_used="protected_memory_used_bytes",
    )
    | _columns(
        "c",
        temperature_gpu="temperature_celsius",
        temperature_memory="memory_temperature_celsius",
        temperature_gpu_tlimit="thermal_headroom_celsius",
    )
    | _columns(
        "w",
        1,
        False,
        power_draw="power_watts",
        power_draw_average="power_watts",
        power_draw_instant="power_watts",
        enforced_power_limit="power_limit_watts",
        power_limit="power_limit_configured_watts",
    )
    | _columns(
        "mhz",
        clocks_current_sm="sm_clock_mhz",
        clocks_sm="sm_clock_mhz",
        clocks_current_memory="memory_clock_mhz",
        clocks_mem="memory_clock_mhz",
        clocks_current_graphics="graphics_clock_mhz",
        clocks_gr="graphics_clock_mhz",
        clocks_current_video="video_clock_mhz",
        clocks_max_sm="sm_clock_max_mhz",
        clocks_max_memory="memory_clock_max_mhz",
        clocks_max_graphics="graphics_clock_max_mhz",
    )
    | _columns(
        "",
        pstate="pstate",
        pcie_link_gen_current="pcie_link_generation",
        pcie_link_gen_gpucurrent="pcie_link_generation",
        pcie_link_gen_max="pcie_link_max_generation",
        pcie_link_width_current="pcie_link_lanes",
        pcie_link_width_max="pcie_link_max_lanes",
        ecc_errors_corrected_volatile_total="ecc_corrected_errors",
        ecc_errors_uncorrected_volatile_total="ecc_uncorrected_errors",
        ecc_errors_corrected_aggregate_total="ecc_corrected_lifetime_errors",
        ecc_errors_uncorrected_aggregate_total="ecc_uncorrected_lifetime_errors",
    )
    | {
        f"clocks_{era}_reasons_{reason}": Column(reading)
        for era in ("event", "throttle")
        for reason, reading in _REASONS.items()
    },
)

KINDS = (GPUMON, DMON, QUERY)
