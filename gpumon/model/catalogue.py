"""Every field that gpumon stores. A released row keeps its name, type and meaning for ever."""

# fmt: off
# ruff: noqa: E501
from typing import NamedTuple

GPU, MIG, PROCESS, HOST, EVENT, AGENT = "gpu", "mig", "process", "host", "event", "agent"
STORED = (GPU, MIG, PROCESS, HOST, EVENT, AGENT)
PID = "pid"  # one process on one GPU; added up into PROCESS, and never stored

GPU_TAGS = ("gpu", "uuid", "model")
OWNER_TAGS = ("user", "command", "job_id", "container", "pod")
TAGS = {
    GPU: GPU_TAGS,
    MIG: (*GPU_TAGS, "mig_instance"),
    PROCESS: (*GPU_TAGS, *OWNER_TAGS),
    HOST: (),
    EVENT: (*GPU_TAGS, "kind"),
    AGENT: (),
}


class Unit(NamedTuple):
    symbol: str
    type: type
    low: float
    high: float


class Metric(NamedTuple):
    name: str
    unit: str
    type: type
    low: float
    high: float
    help: str
    written: str  # TICK, FULL, LEDGER or ONCE


TICK, FULL, LEDGER, ONCE = "every tick", "full sample", "ledger", "when it happens"

PERCENT = Unit("%", float, 0, 100)
FAN_PERCENT = Unit("%", float, 0, 200)
CORE_PERCENT = Unit("% of a core", float, 0, 1e6)
BYTES = Unit("B", int, 0, 2**56)
BYTE_RATE = Unit("B/s", float, 0, 1e14)
CELSIUS = Unit("°C", float, 1, 150)  # boards without a sensor answer 0
MARGIN = Unit("°C", float, -100, 150)
WATTS = Unit("W", float, 0.001, 10_000)
JOULES = Unit("J", float, 0, 1e15)
SECONDS = Unit("s", float, 0, 1e10)
EPOCH = Unit("s since 1970", float, 0, 1e10)
MHZ = Unit("MHz", int, 0, 50_000)
COUNT = Unit("", int, 0, 2**62)
FLAG = Unit("0 or 1", int, 0, 1)
LINK = Unit("", int, 1, 64)
PSTATE = Unit("", int, 0, 15)
NUMBER = Unit("", float, 0, 1e15)
TEXT = Unit("", str, 0, 0)


def _rows(written: str, *rows: tuple[str, Unit, str]) -> dict[str, Metric]:
    return {name: Metric(name, *unit, text, written) for name, unit, text in rows}


_PROFILING = _rows(
    TICK,
    ("sm_active_percent", PERCENT, "Share of SMs with work to do (Hopper and later)"),
    ("sm_occupancy_percent", PERCENT, "Resident warps, as a share of the most possible"),
    ("tensor_active_percent", PERCENT, "Time the tensor cores were active"),
    ("fp16_active_percent", PERCENT, "Time the FP16 pipes were active, tensor cores aside"),
    ("fp32_active_percent", PERCENT, "Time the FP32 pipes were active"),
    ("fp64_active_percent", PERCENT, "Time the FP64 pipes were active"),
    ("memory_bandwidth_percent", PERCENT, "Share of the DRAM bandwidth in use"),
)

_GPU = _rows(
    TICK,
    ("up", FLAG, "1 if the GPU answered. A point with 0 has no other field"),
    ("utilization_percent", PERCENT, "Time that any kernel was running"),
    ("memory_utilization_percent", PERCENT, "Time that memory was being read or written"),
    ("encoder_utilization_percent", PERCENT, "Video encoder use"),
    ("decoder_utilization_percent", PERCENT, "Video decoder use"),
    ("memory_used_bytes", BYTES, "Allocated memory. Drivers before R510 give no reserved part"),
    ("memory_free_bytes", BYTES, "Memory that can still be allocated"),
    ("memory_reserved_bytes", BYTES, "Memory that the driver keeps for itself"),
    ("memory_total_bytes", BYTES, "Installed memory"),
    ("memory_used_percent", PERCENT, "Used memory as a share of the total"),
    ("temperature_celsius", CELSIUS, "Die temperature"),
    ("memory_temperature_celsius", CELSIUS, "Memory temperature"),
    ("fan_percent", FAN_PERCENT, "Commanded fan speed: a jammed fan reads normal"),
    ("power_watts", WATTS, "Board power, a 1 s mean on most recent cards"),
    ("power_limit_watts", WATTS, "Power limit in force, out-of-band caps included"),
    ("energy_joules", JOULES, "The driver's energy counter; it restarts with the driver"),
    ("sm_clock_mhz", MHZ, "SM clock"),
    ("memory_clock_mhz", MHZ, "Memory clock"),
    ("throttle_reasons", COUNT, "NVML's bit mask of clock event reasons"),
    ("throttle_power_cap", FLAG, "Slowed to stay under the power limit"),
    ("throttle_thermal", FLAG, "Slowed by heat, in software or hardware"),
    ("throttle_hardware_slowdown", FLAG, "Clocks halved or worse, by heat or the power supply"),
    ("pcie_tx_bytes_per_second", BYTE_RATE, "PCIe traffic from the GPU (Hopper and later)"),
    ("pcie_rx_bytes_per_second", BYTE_RATE, "PCIe traffic to the GPU"),
    ("nvlink_tx_bytes_per_second", BYTE_RATE, "NVLink traffic from the GPU"),
    ("nvlink_rx_bytes_per_second", BYTE_RATE, "NVLink traffic to the GPU"),
) | _PROFILING | _rows(
    FULL,
    ("health", COUNT, "0 healthy, 1 degraded, 2 faulty"),
    ("health_reason", TEXT, "Why `health` is what it is"),
    ("processes", COUNT, "Processes that hold the GPU; absent when they cannot be listed"),
    ("graphics_clock_mhz", MHZ, "Graphics clock"),
    ("video_clock_mhz", MHZ, "Video clock"),
    ("sm_clock_max_mhz", MHZ, "Highest SM clock"),
    ("memory_clock_max_mhz", MHZ, "Highest memory clock"),
    ("graphics_clock_max_mhz", MHZ, "Highest graphics clock"),
    ("video_clock_max_mhz", MHZ, "Highest video clock"),
    ("pstate", PSTATE, "Performance state, from 0 (fastest) to 15"),
    ("power_limit_configured_watts", WATTS, "Power limit as set with `nvidia-smi -pl`"),
    ("thermal_headroom_celsius", MARGIN, "Degrees left before the GPU slows down"),
    ("slowdown_temperature_celsius", CELSIUS, "Temperature at which the hardware slows down"),
    ("throttle_software_thermal", FLAG, "Slowed by the driver because of heat"),
    ("throttle_hardware_thermal", FLAG, "Slowed by the hardware because of heat"),
    ("throttle_power_brake", FLAG, "Slowed by the power supply's brake signal"),
    ("throttle_sync_boost", FLAG, "Held to the clocks of other GPUs in its group"),
    ("throttle_application_clocks", FLAG, "Held to clocks that a user set"),
    ("throttle_display_clocks", FLAG, "Held to the display's clock setting"),
    ("throttle_power_cap_seconds", SECONDS, "Counter of time slowed by the power limit"),
    ("throttle_thermal_seconds", SECONDS, "Counter of time slowed by heat"),
    ("throttle_sync_boost_seconds", SECONDS, "Counter of time held by sync boost"),
    ("throttle_software_thermal_seconds", SECONDS, "Counter of software thermal slowdown (580.82 and later)"),
    ("throttle_hardware_thermal_seconds", SECONDS, "Counter of hardware thermal slowdown (580.82 and later)"),
    ("throttle_power_brake_seconds", SECONDS, "Counter of power brake time (580.82 and later)"),
    ("ecc_corrected_errors", COUNT, "Corrected ECC errors since the driver loaded"),
    ("ecc_uncorrected_errors", COUNT, "Uncorrected ECC errors since the driver loaded"),
    ("ecc_corrected_lifetime_errors", COUNT, "Corrected ECC errors in the board's life"),
    ("ecc_uncorrected_lifetime_errors", COUNT, "Uncorrected ECC errors in the board's life"),
    ("retired_single_bit_pages", COUNT, "Pages retired after single-bit errors (before Ampere)"),
    ("retired_double_bit_pages", COUNT, "Pages retired after double-bit errors"),
    ("retirement_pending", FLAG, "A page waits for a reset to be retired"),
    ("remapped_corrected_rows", COUNT, "Rows remapped after corrected errors (Ampere and later)"),
    ("remapped_uncorrected_rows", COUNT, "Rows remapped after uncorrected errors"),
    ("remap_pending", FLAG, "A row waits for a reset to be remapped"),
    ("remap_failed", FLAG, "A row could not be remapped"),
    ("recovery_action", COUNT, "What the driver asks for: 0 nothing, 1 GPU reset, 2 reboot, 3 and up other steps"),
    ("reset_required", FLAG, "A call was refused until the GPU is reset"),
    ("xid_errors", COUNT, "Xids since gpumon started"),
    ("pcie_link_generation", LINK, "PCIe generation now; it drops when idle"),
    ("pcie_link_max_generation", LINK, "Highest generation of the GPU and its slot"),
    ("pcie_link_lanes", LINK, "PCIe width now"),
    ("pcie_link_max_lanes", LINK, "Greatest PCIe width"),
    ("pcie_replays", COUNT, "Counter of PCIe packets sent again"),
    ("pcie_correctable_errors", COUNT, "Counter of correctable PCIe errors"),
    ("pcie_fatal_errors", COUNT, "Counter of fatal PCIe errors"),
    ("nvlink_links", COUNT, "NVLink links on the board"),
    ("nvlink_active_links", COUNT, "NVLink links that are up"),
    ("nvlink_crc_errors", COUNT, "Counter of NVLink CRC errors on all links (up to Hopper)"),
    ("nvlink_replay_errors", COUNT, "Counter of NVLink replays on all links"),
    ("nvlink_recovery_errors", COUNT, "Counter of NVLink recoveries on all links"),
    ("mig_enabled", FLAG, "MIG mode is on"),
    ("driver_version", TEXT, "NVIDIA driver version"),
    ("cuda_version", TEXT, "Newest CUDA version that the driver supports"),
) | _rows(
    LEDGER,
    ("interval_seconds", SECONDS, "Time that this point's ledger fields cover"),
    ("energy_delta_joules", JOULES, "Board energy in that time"),
    ("energy_estimated", FLAG, "Some of that energy was integrated from power"),
    ("energy_mismatch", FLAG, "The counter and integrated power differ by over 25 % under a steady load"),
    ("unheld_seconds", SECONDS, "Time that no process held the GPU"),
    ("unheld_energy_delta_joules", JOULES, "Energy in unheld time"),
    ("unattributed_seconds", SECONDS, "Time in which processes could not be listed"),
    ("unattributed_energy_delta_joules", JOULES, "Energy in unattributed time"),
)

_MIG = _rows(
    TICK,
    ("memory_used_bytes", BYTES, "The instance's allocated memory"),
    ("memory_free_bytes", BYTES, "Its free memory"),
    ("memory_reserved_bytes", BYTES, "Its memory that the driver keeps"),
    ("memory_total_bytes", BYTES, "Its share of the board's memory"),
    ("memory_used_percent", PERCENT, "Used memory as a share of the total"),
) | _PROFILING | _rows(
    FULL,
    ("mig_uuid", TEXT, "UUID of its first MIG device, for `CUDA_VISIBLE_DEVICES`"),
    ("mig_index", COUNT, "Index of that device on the board"),
    ("mig_name", TEXT, "Its name, which ends in the profile"),
)

_HOLDING = _rows(
    FULL,
    ("memory_used_bytes", BYTES, "GPU memory"),
    ("utilization_percent", PERCENT, "Time that the owner's kernels were running"),
    ("memory_utilization_percent", PERCENT, "Time that they read or wrote memory"),
    ("cpu_percent", CORE_PERCENT, "CPU use of these processes, repeated on each GPU that they hold"),
    ("host_memory_bytes", BYTES, "Their resident RAM, repeated likewise"),
    ("held_since_seconds", EPOCH, "When the first took the GPU; its start time if gpumon was not watching"),
)

_PROCESS = _rows(
    FULL,
    ("processes", COUNT, "Number of processes with these tags"),
    ("pids", TEXT, "Their PIDs, separated by commas; at most 64"),
) | _HOLDING | _rows(
    LEDGER,
    ("held_seconds", SECONDS, "The owner's share of the interval"),
    ("idle_seconds", SECONDS, "The part of that share spent idle"),
    ("energy_delta_joules", JOULES, "The owner's share of the board's energy"),
    ("idle_since_seconds", EPOCH, "When gpumon first saw this idle stretch; absent while busy"),
)

_PID = _HOLDING | _rows(
    FULL,
    ("pid", COUNT, "Process id, as the driver gives it"),
    ("started_seconds", EPOCH, "When the process started"),
    ("mig_instance", COUNT, "The GPU instance that it runs in"),
)

_HOST = _rows(
    TICK,
    ("cpu_percent", PERCENT, "CPU use over all cores"),
    ("memory_used_bytes", BYTES, "RAM that is not available to new programs"),
    ("memory_total_bytes", BYTES, "Installed RAM"),
    ("memory_used_percent", PERCENT, "Used RAM as a share of the total"),
    ("swap_used_bytes", BYTES, "Swap in use"),
    ("swap_used_percent", PERCENT, "Swap in use as a share of the total; absent with no swap"),
    ("load_1m", NUMBER, "Load average over 1 minute"),
    ("load_5m", NUMBER, "Load average over 5 minutes"),
    ("load_15m", NUMBER, "Load average over 15 minutes"),
)

_EVENT = _rows(
    ONCE,
    ("code", COUNT, "The Xid, NVML's error code or the run's exit status; otherwise 0"),
    ("message", TEXT, "What happened, in words"),
    ("hardware", FLAG, "`xid`: 1 if hardware is the likely cause, 0 if the application is; absent if unclear"),
    ("run_id", TEXT, "`run_start`, `run_end`: pairs the two"),
    ("duration_seconds", SECONDS, "`run_end`: how long the command ran"),
    ("run_energy_joules", JOULES, "`run_end`: energy of the GPUs that it used"),
    ("run_utilization_percent", PERCENT, "`run_end`: their mean utilization"),
    ("run_peak_memory_bytes", BYTES, "`run_end`: its peak memory on one GPU"),
    ("findings", COUNT, "`run_end`: number of findings in the verdict"),
    ("verdict", TEXT, "`run_end`: the verdict in short"),
)

_AGENT = _rows(
    FULL,
    ("driver_up", FLAG, "The driver answers"),
    ("gpus_up", COUNT, "GPUs that answered"),
    ("gpus_down", COUNT, "GPUs that are lost, stalled or missing"),
    ("missed_ticks", COUNT, "Ticks skipped since the start because they were late"),
    ("spool_bytes", BYTES, "Compressed backlog that waits for the server"),
    ("dropped_points", COUNT, "Points lost since the start: refused by the server, or past a cap"),
    ("polling_interval_seconds", SECONDS, "The polling interval"),
    ("schema_version", COUNT, "Version of this schema"),
    ("gpumon_version", TEXT, "Version of the agent"),
)

SCHEMA_VERSION = 1
CATALOGUE = {GPU: _GPU, MIG: _MIG, PROCESS: _PROCESS, HOST: _HOST, EVENT: _EVENT, AGENT: _AGENT, PID: _PID}
