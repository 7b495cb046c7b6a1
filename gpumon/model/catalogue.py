"""Every field that gpumon stores. A released row keeps its name, type and meaning for ever."""

# fmt: off
# ruff: noqa: E501
from gpumon.model.metric import (
    AMOUNT,
    BYTE_RATE,
    BYTES,
    CELSIUS,
    CORE_PERCENT,
    COUNT,
    COUNTER,
    EPOCH,
    FAN_PERCENT,
    FLAG,
    FULL,
    GAUGE,
    HOURLY,
    JOULES,
    LABEL,
    LEDGER,
    LINK,
    MARGIN,
    MAX,
    MEAN,
    MHZ,
    MIN,
    NONE,
    NUMBER,
    ONCE,
    PERCENT,
    PSTATE,
    SECONDS,
    TEXT,
    TICK,
    WATTS,
    Metric,
    Unit,
)
from gpumon.model.metric import rows as _rows

GPU, MIG, PROCESS, HOST, EVENT, AGENT = "gpu", "mig", "process", "host", "event", "agent"
RAW = (GPU, MIG, PROCESS, HOST, EVENT, AGENT)
GPU_SUMS, PROCESS_SUMS, USER_SUMS, SUMS = "gpu_sums", "process_sums", "user_sums", "sums"
STORED = (*RAW, GPU_SUMS, PROCESS_SUMS, USER_SUMS, SUMS)
PID = "pid"  # one process on one GPU; added up into PROCESS, and never stored

GPU_TAGS = ("gpu", "uuid", "model")
OWNER_TAGS = ("user", "command", "job_id", "container", "pod", "job_name", "job_account")
TAGS = {
    GPU: GPU_TAGS,
    MIG: (*GPU_TAGS, "mig_instance"),
    PROCESS: (*GPU_TAGS, *OWNER_TAGS),
    HOST: (),
    EVENT: (*GPU_TAGS, "kind"),
    AGENT: (),
    GPU_SUMS: GPU_TAGS,
    PROCESS_SUMS: (*GPU_TAGS, *OWNER_TAGS),
    USER_SUMS: ("model", "user", "job_account"),
    SUMS: (),
}


_PROFILING = _rows(
    TICK,
    ("sm_active_percent", PERCENT, GAUGE, MEAN, "Share of SMs with work to do (Hopper and later)"),
    ("sm_occupancy_percent", PERCENT, GAUGE, MEAN, "Resident warps, as a share of the most possible"),
    ("tensor_active_percent", PERCENT, GAUGE, MEAN, "Time the tensor cores were active"),
    ("fp16_active_percent", PERCENT, GAUGE, MEAN, "Time the FP16 pipes were active, tensor cores aside"),
    ("fp32_active_percent", PERCENT, GAUGE, MEAN, "Time the FP32 pipes were active"),
    ("fp64_active_percent", PERCENT, GAUGE, MEAN, "Time the FP64 pipes were active"),
    ("memory_bandwidth_percent", PERCENT, GAUGE, MEAN, "Share of the DRAM bandwidth in use"),
)

_USE = _rows(
    LEDGER,
    ("utilized_seconds", SECONDS, AMOUNT, MEAN, "The booked time, multiplied by its utilization"),
    ("utilization_known_seconds", SECONDS, AMOUNT, MEAN, "The booked time of known utilization. Mean use is the ratio of the two"),
)

_GPU = _rows(
    TICK,
    ("up", FLAG, GAUGE, MEAN, "1 if the GPU answered. A point with 0 has no readings"),
    ("utilization_percent", PERCENT, GAUGE, MEAN, "Time that any kernel was running"),
    ("memory_utilization_percent", PERCENT, GAUGE, MEAN, "Time that memory was being read or written"),
    ("encoder_utilization_percent", PERCENT, GAUGE, MEAN, "Video encoder use"),
    ("decoder_utilization_percent", PERCENT, GAUGE, MEAN, "Video decoder use"),
    ("memory_used_bytes", BYTES, GAUGE, MEAN, "Allocated memory. Drivers before R510 give no reserved part"),
    ("memory_free_bytes", BYTES, GAUGE, MEAN, "Memory that can still be allocated"),
    ("memory_reserved_bytes", BYTES, GAUGE, MEAN, "Memory that the driver keeps for itself"),
    ("memory_total_bytes", BYTES, GAUGE, MEAN, "Installed memory"),
    ("memory_used_percent", PERCENT, GAUGE, MEAN, "Used memory as a share of the total"),
    ("temperature_celsius", CELSIUS, GAUGE, MEAN, "Die temperature"),
    ("memory_temperature_celsius", CELSIUS, GAUGE, MEAN, "Memory temperature"),
    ("fan_percent", FAN_PERCENT, GAUGE, MEAN, "Commanded fan speed: a jammed fan reads normal"),
    ("power_watts", WATTS, GAUGE, MEAN, "Board power, a 1 s mean on most recent cards"),
    ("power_limit_watts", WATTS, GAUGE, MEAN, "Power limit in force, out-of-band caps included"),
    ("energy_joules", JOULES, COUNTER, MEAN, "The driver's energy counter; it restarts with the driver"),
    ("sm_clock_mhz", MHZ, GAUGE, MEAN, "SM clock"),
    ("memory_clock_mhz", MHZ, GAUGE, MEAN, "Memory clock"),
    ("throttle_reasons", COUNT, GAUGE, MEAN, "NVML's bit mask of clock event reasons"),
    ("throttle_power_cap", FLAG, GAUGE, MEAN, "Slowed to stay under the power limit"),
    ("throttle_thermal", FLAG, GAUGE, MEAN, "Slowed by heat, in software or hardware"),
    ("throttle_hardware_slowdown", FLAG, GAUGE, MEAN, "Clocks halved or worse, by heat or the power supply"),
    ("pcie_tx_bytes_per_second", BYTE_RATE, GAUGE, MEAN, "PCIe traffic from the GPU (Hopper and later)"),
    ("pcie_rx_bytes_per_second", BYTE_RATE, GAUGE, MEAN, "PCIe traffic to the GPU"),
    ("nvlink_tx_bytes_per_second", BYTE_RATE, GAUGE, MEAN, "NVLink traffic from the GPU"),
    ("nvlink_rx_bytes_per_second", BYTE_RATE, GAUGE, MEAN, "NVLink traffic to the GPU"),
) | _PROFILING | _rows(
    FULL,
    ("health", COUNT, GAUGE, MAX, "0 healthy, 1 degraded, 2 faulty: the daemon's verdict"),
    ("health_reason", TEXT, LABEL, NONE, "Why `health` is what it is, and what to do"),
    ("gpu_state", COUNT, GAUGE, MAX, "0 free, 1 busy, 2 idle, 3 MIG, 4 unknown, 5 faulty, 6 down"),
    ("processes", COUNT, GAUGE, MAX, "Processes that hold the GPU; absent when they cannot be listed"),
    ("infrastructure_memory_bytes", BYTES, GAUGE, MAX, "Memory of the display servers and other processes that are not holders; absent with none"),
    ("infrastructure_utilization_percent", PERCENT, GAUGE, MAX, "Their use of the GPU, video included"),
    ("graphics_clock_mhz", MHZ, GAUGE, MAX, "Graphics clock"),
    ("video_clock_mhz", MHZ, GAUGE, MAX, "Video clock"),
    ("sm_clock_max_mhz", MHZ, GAUGE, MAX, "Highest SM clock"),
    ("memory_clock_max_mhz", MHZ, GAUGE, MAX, "Highest memory clock"),
    ("graphics_clock_max_mhz", MHZ, GAUGE, MAX, "Highest graphics clock"),
    ("video_clock_max_mhz", MHZ, GAUGE, MAX, "Highest video clock"),
    ("pstate", PSTATE, GAUGE, MAX, "Performance state, from 0 (fastest) to 15"),
    ("power_limit_configured_watts", WATTS, GAUGE, MAX, "Power limit as set with `nvidia-smi -pl`"),
    ("thermal_headroom_celsius", MARGIN, GAUGE, MIN, "Degrees left before the GPU slows down"),
    ("slowdown_temperature_celsius", CELSIUS, GAUGE, MAX, "Temperature at which the hardware slows down"),
    ("throttle_software_thermal", FLAG, GAUGE, MAX, "Slowed by the driver because of heat"),
    ("throttle_hardware_thermal", FLAG, GAUGE, MAX, "Slowed by the hardware because of heat"),
    ("throttle_power_brake", FLAG, GAUGE, MAX, "Slowed by the power supply's brake signal"),
    ("throttle_sync_boost", FLAG, GAUGE, MAX, "Held to the clocks of other GPUs in its group"),
    ("throttle_application_clocks", FLAG, GAUGE, MAX, "Held to clocks that a user set"),
    ("throttle_display_clocks", FLAG, GAUGE, MAX, "Held to the display's clock setting"),
    ("throttle_power_cap_seconds", SECONDS, COUNTER, MAX, "Counter of time slowed by the power limit"),
    ("throttle_thermal_seconds", SECONDS, COUNTER, MAX, "Counter of time slowed by heat"),
    ("throttle_sync_boost_seconds", SECONDS, COUNTER, MAX, "Counter of time held by sync boost"),
    ("throttle_software_thermal_seconds", SECONDS, COUNTER, MAX, "Counter of software thermal slowdown (580.82 and later)"),
    ("throttle_hardware_thermal_seconds", SECONDS, COUNTER, MAX, "Counter of hardware thermal slowdown (580.82 and later)"),
    ("throttle_power_brake_seconds", SECONDS, COUNTER, MAX, "Counter of power brake time (580.82 and later)"),
    ("ecc_corrected_errors", COUNT, COUNTER, MAX, "Corrected ECC errors since the driver loaded"),
    ("ecc_uncorrected_errors", COUNT, COUNTER, MAX, "Uncorrected ECC errors since the driver loaded"),
    ("ecc_corrected_lifetime_errors", COUNT, COUNTER, MAX, "Corrected ECC errors in the board's life"),
    ("ecc_uncorrected_lifetime_errors", COUNT, COUNTER, MAX, "Uncorrected ECC errors in the board's life"),
    ("retired_single_bit_pages", COUNT, COUNTER, MAX, "Pages retired after single-bit errors (before Ampere)"),
    ("retired_double_bit_pages", COUNT, COUNTER, MAX, "Pages retired after double-bit errors"),
    ("retirement_pending", FLAG, GAUGE, MAX, "A page waits for a reset to be retired"),
    ("remapped_corrected_rows", COUNT, COUNTER, MAX, "Rows remapped after corrected errors (Ampere and later)"),
    ("remapped_uncorrected_rows", COUNT, COUNTER, MAX, "Rows remapped after uncorrected errors"),
    ("remap_pending", FLAG, GAUGE, MAX, "A row waits for a reset to be remapped"),
    ("remap_failed", FLAG, GAUGE, MAX, "A row could not be remapped"),
    ("repair_pending", FLAG, GAUGE, MAX, "A memory channel or TPC waits for a reset to be repaired"),
    ("memory_unrepairable", FLAG, GAUGE, MAX, "The memory has no spare parts left"),
    ("sram_threshold_exceeded", FLAG, GAUGE, MAX, "SRAM errors are over NVIDIA's limit for replacement (root only)"),
    ("recovery_action", COUNT, GAUGE, MAX, "What the driver asks for: 0 nothing, 1 GPU reset, 2 reboot, 3 and up other steps"),
    ("reset_required", FLAG, GAUGE, MAX, "A call was refused until the GPU is reset"),
    ("xid_errors", COUNT, COUNTER, MAX, "Xids since the daemon started, repeats of one fault counted once"),
    ("pcie_link_generation", LINK, GAUGE, MAX, "PCIe generation now; it drops when idle"),
    ("pcie_link_max_generation", LINK, GAUGE, MAX, "Highest generation of the GPU and its slot"),
    ("pcie_link_lanes", LINK, GAUGE, MIN, "PCIe width now"),
    ("pcie_link_max_lanes", LINK, GAUGE, MAX, "Greatest PCIe width"),
    ("pcie_replays", COUNT, COUNTER, MAX, "Counter of PCIe packets sent again"),
    ("pcie_correctable_errors", COUNT, COUNTER, MAX, "Counter of correctable PCIe errors"),
    ("pcie_fatal_errors", COUNT, COUNTER, MAX, "Counter of fatal PCIe errors"),
    ("nvlink_links", COUNT, GAUGE, MAX, "NVLink links on the board"),
    ("nvlink_active_links", COUNT, GAUGE, MIN, "NVLink links that are up"),
    ("nvlink_sleeping_links", COUNT, GAUGE, MAX, "NVLink links that sleep to save power"),
    ("nvlink_crc_errors", COUNT, COUNTER, MAX, "Counter of NVLink CRC errors on all links (up to Hopper)"),
    ("nvlink_replay_errors", COUNT, COUNTER, MAX, "Counter of NVLink replays on all links"),
    ("nvlink_recovery_errors", COUNT, COUNTER, MAX, "Counter of NVLink recoveries on all links"),
    ("nvlink_failed_recoveries", COUNT, COUNTER, MAX, "Counter of recoveries that left a link down (Blackwell and later)"),
    ("nvlink_integrity_errors", COUNT, COUNTER, MAX, "Counter of times that a link's errors passed its own threshold (likewise)"),
    ("nvlink_packet_errors", COUNT, COUNTER, MAX, "Counter of NVLink packets that were bad, overran or were discarded (likewise)"),
    ("nvlink_symbol_errors", COUNT, COUNTER, MAX, "Counter of NVLink symbols received with errors (likewise)"),
    ("nvlink_effective_errors", COUNT, COUNTER, MAX, "Counter of NVLink errors left after correction (likewise)"),
    ("fabric_state", COUNT, GAUGE, MIN, "Joining the NVSwitch fabric: 1 not started, 2 in progress, 3 done. Absent with no fabric"),
    ("fabric_failed", FLAG, GAUGE, MAX, "Joining the fabric ended in an error"),
    ("fabric_health", COUNT, GAUGE, MAX, "The fabric's own summary: 1 healthy, 2 unhealthy, 3 limited"),
    ("mig_enabled", FLAG, GAUGE, MAX, "MIG mode is on"),
    ("serial_number", TEXT, LABEL, NONE, "The board's serial number; desktop cards have none"),
    ("pci_bus_id", TEXT, LABEL, NONE, "PCI address, as nvidia-smi writes it"),
    ("vbios_version", TEXT, LABEL, NONE, "VBIOS version"),
    ("driver_version", TEXT, LABEL, NONE, "NVIDIA driver version"),
    ("cuda_version", TEXT, LABEL, NONE, "Newest CUDA version that the driver supports"),
) | _rows(
    LEDGER,
    ("interval_seconds", SECONDS, AMOUNT, MEAN, "Time that this point's ledger fields cover"),
    ("energy_delta_joules", JOULES, AMOUNT, MEAN, "Board energy in that time"),
    ("energy_estimated", FLAG, GAUGE, MEAN, "Some of that energy was integrated from power"),
    ("energy_mismatch", FLAG, GAUGE, MEAN, "The counter and integrated power differ by over 25 % under a steady load"),
    ("unheld_seconds", SECONDS, AMOUNT, MEAN, "Time that no process held the GPU"),
    ("unheld_energy_delta_joules", JOULES, AMOUNT, MEAN, "Energy in unheld time"),
    ("unattributed_seconds", SECONDS, AMOUNT, MEAN, "Time in which processes could not be listed"),
    ("unattributed_energy_delta_joules", JOULES, AMOUNT, MEAN, "Energy in unattributed time"),
) | _USE

_MIG = _rows(
    TICK,
    ("memory_used_bytes", BYTES, GAUGE, MEAN, "The instance's allocated memory"),
    ("memory_free_bytes", BYTES, GAUGE, MEAN, "Its free memory"),
    ("memory_reserved_bytes", BYTES, GAUGE, MEAN, "Its memory that the driver keeps"),
    ("memory_total_bytes", BYTES, GAUGE, MEAN, "Its share of the board's memory"),
    ("memory_used_percent", PERCENT, GAUGE, MEAN, "Used memory as a share of the total"),
) | _PROFILING | _rows(
    FULL,
    ("mig_uuid", TEXT, LABEL, NONE, "UUID of its first MIG device, for `CUDA_VISIBLE_DEVICES`"),
    ("mig_index", COUNT, GAUGE, MAX, "Index of that device on the board"),
    ("mig_name", TEXT, LABEL, NONE, "Its name, which ends in the profile"),
    ("processes", COUNT, GAUGE, MAX, "Processes that hold the instance; absent when they cannot be listed"),
    ("gpu_state", COUNT, GAUGE, MAX, "As a GPU's: 0 free, 1 busy, 4 unknown, 5 faulty"),
)

_HOLDING = _rows(
    FULL,
    ("memory_used_bytes", BYTES, GAUGE, MEAN, "GPU memory"),
    ("utilization_percent", PERCENT, GAUGE, MEAN, "Time that the owner's kernels were running"),
    ("memory_utilization_percent", PERCENT, GAUGE, MEAN, "Time that they read or wrote memory"),
    ("encoder_utilization_percent", PERCENT, GAUGE, MEAN, "The owner's use of the video encoder"),
    ("decoder_utilization_percent", PERCENT, GAUGE, MEAN, "Its use of the video decoder"),
    ("cpu_percent", CORE_PERCENT, GAUGE, MEAN, "CPU use of these processes, repeated on each GPU that they hold"),
    ("host_memory_bytes", BYTES, GAUGE, MEAN, "Their resident RAM, repeated likewise"),
    ("held_since_seconds", EPOCH, GAUGE, MEAN, "When the first took the GPU; its start time if gpumon was not watching"),
)

_PROCESS = _rows(
    FULL,
    ("processes", COUNT, GAUGE, MEAN, "Number of processes with these tags; absent if they left since the last full sample"),
    ("pids", TEXT, LABEL, NONE, "Their PIDs, separated by commas; at most 64"),
    ("mig_instances", TEXT, LABEL, NONE, "The MIG GPU instances that they run in, likewise"),
) | _HOLDING | _rows(
    LEDGER,
    ("held_seconds", SECONDS, AMOUNT, MEAN, "The owner's share of the interval"),
    ("idle_seconds", SECONDS, AMOUNT, MEAN, "The part of that share spent idle"),
    ("energy_delta_joules", JOULES, AMOUNT, MEAN, "The owner's share of the board's energy"),
    ("idle_since_seconds", EPOCH, GAUGE, MEAN, "When gpumon first saw this idle stretch; absent while busy"),
) | _USE

_PID = _HOLDING | _rows(
    FULL,
    ("pid", COUNT, GAUGE, NONE, "Process id, as the driver gives it"),
    ("started_seconds", EPOCH, GAUGE, NONE, "When the process started"),
    ("mig_instance", COUNT, GAUGE, NONE, "The GPU instance that it runs in"),
    ("is_compute", FLAG, GAUGE, NONE, "The driver lists it as a compute process"),
    ("is_graphics", FLAG, GAUGE, NONE, "The driver lists it as a graphics process"),
    ("is_mps_client", FLAG, GAUGE, NONE, "The driver lists it as a client of MPS"),
    ("is_infrastructure", FLAG, GAUGE, NONE, "It is on the GPU, but does not hold it"),
)

_HOST = _rows(
    TICK,
    ("cpu_percent", PERCENT, GAUGE, MEAN, "CPU use over all cores"),
    ("memory_used_bytes", BYTES, GAUGE, MEAN, "RAM that is not available to new programs"),
    ("memory_total_bytes", BYTES, GAUGE, MEAN, "Installed RAM"),
    ("memory_used_percent", PERCENT, GAUGE, MEAN, "Used RAM as a share of the total"),
    ("swap_used_bytes", BYTES, GAUGE, MEAN, "Swap in use"),
    ("swap_used_percent", PERCENT, GAUGE, MEAN, "Swap in use as a share of the total; absent with no swap"),
    ("load_1m", NUMBER, GAUGE, MEAN, "Load average over 1 minute"),
    ("load_5m", NUMBER, GAUGE, MEAN, "Load average over 5 minutes"),
    ("load_15m", NUMBER, GAUGE, MEAN, "Load average over 15 minutes"),
)

_EVENT = _rows(
    ONCE,
    ("code", COUNT, GAUGE, NONE, "The Xid, NVML's error code, the new health or the run's exit status; otherwise 0"),
    ("message", TEXT, LABEL, NONE, "What happened, in words"),
    ("hardware", FLAG, GAUGE, NONE, "`xid`: 1 if hardware is the likely cause, 0 if the application is; absent if unclear"),
    ("health", COUNT, GAUGE, NONE, "`xid`, `driver_down`: the health that it leaves behind"),
    ("mig_instance", COUNT, GAUGE, NONE, "`xid`: the MIG GPU instance that it hit"),
    ("run_id", TEXT, LABEL, NONE, "`run_start`, `run_end`: pairs the two"),
    ("duration_seconds", SECONDS, AMOUNT, NONE, "`run_end`: how long the command ran"),
    ("run_energy_joules", JOULES, AMOUNT, NONE, "`run_end`: energy of the GPUs that it used"),
    ("run_utilization_percent", PERCENT, GAUGE, NONE, "`run_end`: their mean utilization"),
    ("run_peak_memory_bytes", BYTES, GAUGE, NONE, "`run_end`: its peak memory on one GPU"),
    ("findings", COUNT, GAUGE, NONE, "`run_end`: number of findings in the verdict"),
    ("verdict", TEXT, LABEL, NONE, "`run_end`: the verdict in short"),
)

_AGENT = _rows(
    FULL,
    ("driver_up", FLAG, GAUGE, MIN, "The driver answers"),
    ("gpus_up", COUNT, GAUGE, MIN, "GPUs that answered"),
    ("gpus_down", COUNT, GAUGE, MAX, "GPUs that are lost, stalled or missing"),
    ("host_health", COUNT, GAUGE, MAX, "As `health`, for what is not one listed GPU's: the driver, NVSwitches, a missing GPU"),
    ("host_health_reason", TEXT, LABEL, NONE, "Why, and what to do"),
    ("kernel_log_readable", FLAG, GAUGE, MIN, "The daemon reads Xids from the kernel log"),
    ("missed_ticks", COUNT, COUNTER, MAX, "Ticks skipped since the start because they were late"),
    ("spool_bytes", BYTES, GAUGE, MAX, "Compressed backlog that waits for the server"),
    ("dropped_points", COUNT, COUNTER, MAX, "Points lost since the start: refused by the server, past a cap, or in a file that was removed or damaged"),
    ("failing_outputs", COUNT, GAUGE, MAX, "Stores and other outputs that cannot be written now"),
    ("part_errors", COUNT, COUNTER, MAX, "Unexpected errors of the daemon's parts since the start"),
    ("problem_reason", TEXT, LABEL, NONE, "Why those outputs fail, or else the last of those errors"),
    ("polling_interval_seconds", SECONDS, GAUGE, MAX, "The polling interval"),
    ("schema_version", COUNT, GAUGE, MAX, "Version of this schema"),
    ("gpumon_version", TEXT, LABEL, NONE, "Version of the agent"),
)

# What the hourly sums keep of a measurement's fields, beside the sum of each amount.
_SUMMED_READINGS = {
    GPU: {
        "utilization_percent": ("sum", "count"), "power_watts": ("sum", "count"), "temperature_celsius": ("sum", "count"),
        "memory_used_bytes": ("sum", "count", "max"), "energy_estimated": ("max",), "health": ("max",),
    },
    PROCESS: {"utilization_percent": ("sum", "count"), "memory_used_bytes": ("max",)},
}


def _summed(measurement: str, rows: dict[str, Metric]) -> dict[tuple[str, str], Metric]:
    summed = {
        ("sum", name): row._replace(roll_up=NONE, written=HOURLY, help="The sum of the field of this name")
        for name, row in rows.items() if row.kind is AMOUNT
    }
    for name, functions in _SUMMED_READINGS[measurement].items():
        for function in functions:
            unit = Unit(rows[name].unit, rows[name].type if function == "max" else float, 0, 1e30)
            row = (f"{name}_{function}", COUNT if function == "count" else unit, GAUGE if function == "max" else AMOUNT)
            summed[function, name] = _rows(HOURLY, (*row, NONE, f"The {function} of `{name}`"))[row[0]]
    return summed


# For a measurement, that of its sums; and there, the field for each function of a raw field.
SUMS_OF = {GPU: GPU_SUMS, PROCESS: PROCESS_SUMS}
SUMMED = {GPU: _summed(GPU, _GPU), PROCESS: _summed(PROCESS, _PROCESS)}
_GPU_SUMS, _PROCESS_SUMS = ({row.name: row for row in SUMMED[each].values()} for each in (GPU, PROCESS))

_SUMS = _rows(
    HOURLY,
    ("sums_opened", FLAG, AMOUNT, NONE, "1, when a daemon books its first time in the hour"),
    ("sums_whole", FLAG, AMOUNT, NONE, "When it stores the hour's sums: 1 if it ran through the whole hour"),
    ("sums_hour_seconds", EPOCH, GAUGE, NONE, "With the latter: when the hour began"),
)

# Users may have tags with these names, which the first release did not have. Then theirs stay.
LATER_NAMES = frozenset({
    "gpu_state", "repair_pending", "memory_unrepairable", "sram_threshold_exceeded", "nvlink_sleeping_links",
    "nvlink_failed_recoveries", "nvlink_integrity_errors", "nvlink_packet_errors", "nvlink_symbol_errors",
    "nvlink_effective_errors", "fabric_state", "fabric_failed", "fabric_health", "serial_number", "pci_bus_id",
    "vbios_version", "host_health", "host_health_reason", "kernel_log_readable", "job_name", "job_account",
    "infrastructure_memory_bytes", "infrastructure_utilization_percent", "mig_instances", *_USE,
    "failing_outputs", "part_errors", "problem_reason",
    *_SUMS, *({*_GPU_SUMS, *_PROCESS_SUMS} - {*_GPU, *_PROCESS}),
})
SCHEMA_VERSION = 1
CATALOGUE = {GPU: _GPU, MIG: _MIG, PROCESS: _PROCESS, HOST: _HOST, EVENT: _EVENT, AGENT: _AGENT, PID: _PID}
CATALOGUE |= {GPU_SUMS: _GPU_SUMS, PROCESS_SUMS: _PROCESS_SUMS, USER_SUMS: _PROCESS_SUMS, SUMS: _SUMS}
