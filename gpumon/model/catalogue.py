"""Lists every field that gpumon stores. A released field keeps its name, type and meaning for ever."""

# fmt: off
# ruff: noqa: E501
from gpumon.model.cause_fields import CAUSE_FIELDS, PART_CAUSE_FIELDS
from gpumon.model.gpu_fields import GPU_FIELDS, MIG_FIELDS, USE_FIELDS
from gpumon.model.metric import (
    AMOUNT,
    BYTES,
    CORE_PERCENT,
    COUNT,
    COUNTER,
    DAILY,
    EPOCH,
    FLAG,
    FULL,
    GAUGE,
    HOURLY,
    JOULES,
    LABEL,
    LEDGER,
    MAX,
    MEAN,
    MIN,
    NONE,
    NUMBER,
    ONCE,
    PERCENT,
    SECONDS,
    TEXT,
    TICK,
    WHILE_RUNNING,
    Metric,
    Unit,
)
from gpumon.model.metric import rows as _rows
from gpumon.model.network_fields import NETWORK_FIELDS, PORT_TAG
from gpumon.model.resource_fields import RESOURCE_FIELDS
from gpumon.model.served import COUNT_TAG, SERVER_FIELDS, SERVER_HOLDER_FIELDS
from gpumon.model.summary_fields import SUMMARY_FIELDS

GPU, MIG, PROCESS, HOST, EVENT, AGENT = "gpu", "mig", "process", "host", "event", "agent"
JOB, JOB_PART, JOB_PROGRESS = "job", "job_part", "job_progress"
NETWORK, SERVER = "network", "server"
RAW = (GPU, MIG, PROCESS, HOST, NETWORK, SERVER, EVENT, AGENT, JOB, JOB_PART, JOB_PROGRESS)
GPU_SUMS, PROCESS_SUMS, USER_SUMS, SUMS = "gpu_sums", "process_sums", "user_sums", "sums"
BOARD, PRESENCE = "board", "presence"  # what must outlast the raw points
STORED = (*RAW, GPU_SUMS, PROCESS_SUMS, USER_SUMS, SUMS, BOARD, PRESENCE)
# When a queue, the spool or the local history is full, these are the last to be dropped.
KEPT_LONGEST = (EVENT, JOB, JOB_PART, GPU_SUMS, PROCESS_SUMS, USER_SUMS, SUMS, BOARD, PRESENCE)
PID = "pid"  # one process on one GPU. These points are added up into PROCESS points, and are never stored

GPU_TAGS = ("gpu", "uuid", "model")
POD_TAGS = ("pod_name", "pod_namespace", "container_name")
GROUP_TAG = "user_primary_group"
# The account or namespace that the user cannot have forged. Earlier releases did not store it.
PROJECT_TAG = "job_scheduler_project"
# Its value beside an unconfirmed account, and for a holder with no group. So each holder with a user
# has one of these two tags, unless an earlier release stored it.
NO_SCHEDULER_PROJECT = "(none)"
OWNER_TAGS = ("user", "command", "job_id", "container", "pod", "job_name", "job_account", *POD_TAGS, GROUP_TAG, PROJECT_TAG)
TAGS = {
    GPU: GPU_TAGS,
    MIG: (*GPU_TAGS, "mig_instance"),
    PROCESS: (*GPU_TAGS, *OWNER_TAGS),
    HOST: (),
    NETWORK: (PORT_TAG,),
    SERVER: ("job_id", COUNT_TAG),
    EVENT: (*GPU_TAGS, "kind"),
    AGENT: (),
    JOB: (),
    JOB_PART: (*GPU_TAGS, "part_slot", "part_snapshot", "part_has_tags"),
    JOB_PROGRESS: (*GPU_TAGS, "part_slot"),
    GPU_SUMS: GPU_TAGS,
    PROCESS_SUMS: (*GPU_TAGS, *OWNER_TAGS),
    USER_SUMS: ("model", "user", "job_account", GROUP_TAG, PROJECT_TAG),
    SUMS: (),
    BOARD: GPU_TAGS,
    PRESENCE: (),
}


# The fields that a single process (PID) and a holder (PROCESS) both have.
_HOLDER_FIELDS = _rows(
    FULL,
    ("memory_used_bytes", BYTES, GAUGE, MEAN, "GPU memory"),
    ("utilization_percent", PERCENT, GAUGE, MEAN, "Time that the owner's kernels were running"),
    ("memory_utilization_percent", PERCENT, GAUGE, MEAN, "Time that the owner's kernels read or wrote memory"),
    ("encoder_utilization_percent", PERCENT, GAUGE, MEAN, "The owner's use of the video encoder"),
    ("decoder_utilization_percent", PERCENT, GAUGE, MEAN, "The owner's use of the video decoder"),
    ("cpu_percent", CORE_PERCENT, GAUGE, MEAN, "CPU use of these processes, repeated on each GPU that they hold"),
    ("host_memory_bytes", BYTES, GAUGE, MEAN, "Resident RAM of these processes, repeated on each GPU that they hold"),
    ("cpu_load_percent", PERCENT, GAUGE, MEAN, "The busiest of these processes and their children, as a share of one core; present only while they use the GPU little"),
    ("run_id", TEXT, LABEL, NONE, "The `gpumon run` that they belong to; several are joined by commas"),
    ("job_program_id", TEXT, LABEL, NONE, "The [job](jobs.md) of kind `program` that they belong to; several are joined by commas"),
    ("job_command", TEXT, LABEL, NONE, "The launcher or program that started them, with its script"),
    ("job_array_id", TEXT, LABEL, NONE, "Their task of a job array, as the scheduler writes it"),
    ("job_rank", COUNT, GAUGE, MAX, "The lowest `RANK` in their environments, where those can be read"),
    ("held_since_seconds", EPOCH, GAUGE, MEAN, "When the first of these processes took the GPU; that process's start time if gpumon was not watching"),
)

_PROCESS = _rows(
    FULL,
    ("processes", COUNT, GAUGE, MEAN, "Number of processes with these tags; absent if they left since the last full sample"),
    ("pids", TEXT, LABEL, NONE, "Their PIDs, separated by commas; at most 64"),
    ("mig_instances", TEXT, LABEL, NONE, "The MIG GPU instances that they run in, separated by commas"),
) | _HOLDER_FIELDS | _rows(
    LEDGER,
    ("held_seconds", SECONDS, AMOUNT, MEAN, "The owner's share of the interval"),
    ("idle_seconds", SECONDS, AMOUNT, MEAN, "The part of that share spent idle"),
    ("energy_delta_joules", JOULES, AMOUNT, MEAN, "The owner's share of the board's energy"),
    ("idle_since_seconds", EPOCH, GAUGE, MEAN, "Since when gpumon has seen the owner idle; absent while it is busy"),
    ("hang_since_seconds", EPOCH, GAUGE, MEAN, "When its job began to hang; absent until that has lasted 5 minutes"),
) | SERVER_HOLDER_FIELDS | USE_FIELDS | CAUSE_FIELDS

# What a single process says of its job. Only the job's record stores these fields.
JOB_FACTS = _rows(
    ONCE,
    ("job_launched_seconds", EPOCH, GAUGE, NONE, "When the job began, which may be long before it took a GPU"),
    ("job_restarts", COUNT, GAUGE, NONE, "How often the scheduler has requeued it. If this is 0, the scheduler has also given `job_launched_seconds`"),
    ("job_run_name", TEXT, LABEL, NONE, "The `--name` of its `gpumon run`"),
    ("job_run_tags", TEXT, LABEL, NONE, "The tags of its `gpumon run`, as a JSON object"),
    ("job_waited_seconds", SECONDS, GAUGE, NONE, "How long its `gpumon run --free` waited for GPUs"),
    ("job_queued_seconds", SECONDS, GAUGE, NONE, "How long it waited in Slurm, from when it became eligible to `job_launched_seconds`"),
)

# What is needed to measure a job's cores and RAM. These fields are never stored.
MEASURING_FACTS = _rows(
    ONCE,
    ("job_root_pid", COUNT, GAUGE, NONE, "The process's oldest ancestor in the same job"),
    ("job_request_cores", NUMBER, GAUGE, NONE, "The cores that the job has asked Slurm for on each host; 0 for none"),
    ("job_request_ram_bytes", BYTES, GAUGE, NONE, "The same for RAM"),
)

_PID = _HOLDER_FIELDS | JOB_FACTS | MEASURING_FACTS | _rows(
    FULL,
    ("pid", COUNT, GAUGE, NONE, "Process id, as the driver gives it"),
    ("started_seconds", EPOCH, GAUGE, NONE, "When the process started"),
    ("start_ticks", COUNT, GAUGE, NONE, "The same in clock ticks since the boot. With the PID, it identifies the process"),
    ("mig_instance", COUNT, GAUGE, NONE, "The GPU instance that it runs in"),
    ("is_compute", FLAG, GAUGE, NONE, "The driver lists it as a compute process"),
    ("is_graphics", FLAG, GAUGE, NONE, "The driver lists it as a graphics process"),
    ("is_mps_client", FLAG, GAUGE, NONE, "The driver lists it as a client of MPS"),
    ("is_infrastructure", FLAG, GAUGE, NONE, "The process is on the GPU, but does not hold it"),
)

_HOST = _rows(
    TICK,
    ("cpu_percent", PERCENT, GAUGE, MEAN, "CPU use over all cores"),
    ("cpu_iowait_percent", PERCENT, GAUGE, MEAN, "Time that the cores were idle while a disk was being waited for"),
    ("memory_used_bytes", BYTES, GAUGE, MEAN, "RAM that is not available to new programs"),
    ("memory_total_bytes", BYTES, GAUGE, MEAN, "Installed RAM"),
    ("memory_used_percent", PERCENT, GAUGE, MEAN, "Used RAM as a share of the total"),
    ("swap_used_bytes", BYTES, GAUGE, MEAN, "Swap in use"),
    ("swap_used_percent", PERCENT, GAUGE, MEAN, "Swap in use as a share of the total; absent with no swap"),
    ("load_1m", NUMBER, GAUGE, MEAN, "Load average over 1 minute"),
    ("load_5m", NUMBER, GAUGE, MEAN, "Load average over 5 minutes"),
    ("load_15m", NUMBER, GAUGE, MEAN, "Load average over 15 minutes"),
)

_JOB = _rows(
    WHILE_RUNNING,
    ("job_id", TEXT, LABEL, NONE, "The job's ID. The figures are those of this host, since the job took its first GPU"),
    ("job_kind", TEXT, LABEL, NONE, "`scheduler`, `run`, `pod`, `container` or `program`"),
    ("job_array_id", TEXT, LABEL, NONE, "Its task of a job array"),
    ("job_name", TEXT, LABEL, NONE, "Its name, from the scheduler or `--name`"),
    ("job_account", TEXT, LABEL, NONE, "Its account"),
    ("user", TEXT, LABEL, NONE, "Its user"),
    ("command", TEXT, LABEL, NONE, "Its program, or its launcher and script"),
    ("pod_name", TEXT, LABEL, NONE, "Its pod"),
    ("pod_namespace", TEXT, LABEL, NONE, "That pod's namespace"),
    ("container_name", TEXT, LABEL, NONE, "Its container in that pod"),
    ("job_gpus", TEXT, LABEL, NONE, "The indices of its GPUs, separated by commas"),
    ("processes", COUNT, GAUGE, NONE, "Its processes on those GPUs, at the last sample"),
    ("job_model", TEXT, LABEL, NONE, "The model of one of its GPUs"),
    ("duration_seconds", SECONDS, GAUGE, NONE, "The time from its start to this point"),
    ("job_held_seconds", SECONDS, GAUGE, MAX, "GPU time, as in the ledger"),
    ("job_idle_seconds", SECONDS, GAUGE, NONE, "The part of that time spent idle"),
    ("run_energy_joules", JOULES, GAUGE, NONE, "Its energy"),
    ("run_utilization_percent", PERCENT, GAUGE, NONE, "Its mean utilization"),
    ("run_peak_memory_bytes", BYTES, GAUGE, NONE, "Its peak memory on one GPU"),
    ("findings", COUNT, GAUGE, NONE, "Number of findings in the verdict"),
    ("verdict", TEXT, LABEL, NONE, "The verdict in short, for people. Its wording may change"),
    ("job_has_parts", FLAG, GAUGE, NONE, "1 if `SERIES_job_part` has the job's record. Totals are then read from there"),
    ("verdict_codes", TEXT, LABEL, NONE, "The verdict for programs: the [kinds](verdicts.md) of its findings, separated by commas, or else its outcome"),
)

_JOB_PROGRESS = _rows(
    LEDGER,
    ("part_id", COUNT, GAUGE, NONE, "A random number that all points of one part share"),
    ("part_held_seconds", SECONDS, COUNTER, NONE, "The part's GPU time so far, as in the ledger"),
    ("part_idle_seconds", SECONDS, COUNTER, NONE, "How much of that time it was idle"),
    ("part_energy_joules", JOULES, COUNTER, NONE, "Its share of the board's energy so far"),
    ("part_utilized_seconds", SECONDS, COUNTER, NONE, "Its time, with each second multiplied by its utilization"),
    ("part_utilization_known_seconds", SECONDS, COUNTER, NONE, "The time in which its utilization was known"),
    ("part_peak_memory_bytes", BYTES, GAUGE, NONE, "Its peak GPU memory so far"),
) | PART_CAUSE_FIELDS | RESOURCE_FIELDS

_JOB_PART = {name: row._replace(written=ONCE) for name, row in _JOB_PROGRESS.items()} | JOB_FACTS | _rows(
    ONCE,
    ("part_ending", TEXT, LABEL, NONE, "In the last snapshot: `left` if the job left the GPU, `continued` if another part follows at once, `unseen` if the recorder stopped watching"),
    ("job_id", TEXT, LABEL, NONE, "The job's ID"),
    ("job_kind", TEXT, LABEL, NONE, "`scheduler`, `run`, `pod`, `container` or `program`"),
    ("job_array_id", TEXT, LABEL, NONE, "Its task of a job array"),
    ("job_command", TEXT, LABEL, NONE, "Its program or launcher, if that differs from `command`"),
    ("run_id", TEXT, LABEL, NONE, "The `gpumon run` that the part belongs to"),
    *((tag, TEXT, LABEL, NONE, "As the holder's tag of this name") for tag in OWNER_TAGS if tag != "job_id"),
    ("processes", COUNT, GAUGE, NONE, "The job's processes on this host's GPUs"),
    ("duration_seconds", SECONDS, GAUGE, NONE, "The time since the job took its first GPU on this host"),
    ("verdict_codes", TEXT, LABEL, NONE, "The job's verdict on this host: the [kinds](verdicts.md) of its findings, separated by commas, or else its outcome"),
    ("polling_interval_seconds", SECONDS, GAUGE, NONE, "The recorder's polling interval, if it is over 5 s"),
    ("job_gpus", TEXT, LABEL, NONE, "Only without the GPU's tags: the GPUs of the time that release 0.2 had recorded at the upgrade"),
    ("job_model", TEXT, LABEL, NONE, "The model of one of those GPUs"),
)

_EVENT = _rows(
    ONCE,
    ("code", COUNT, GAUGE, NONE, "The Xid, NVML's error code, the new health or the run's exit status; otherwise 0"),
    ("message", TEXT, LABEL, NONE, "What happened, in words"),
    ("hardware", FLAG, GAUGE, NONE, "`xid`: 1 if hardware is the likely cause, 0 if the application is; absent if unclear"),
    ("health", COUNT, GAUGE, NONE, "`xid`, `driver_down`: the health that the fault causes"),
    ("health_reason", TEXT, LABEL, NONE, "`health_changed`: why, and what to do"),
    ("problem_reason", TEXT, LABEL, NONE, "`gpu_lost`, `gpu_stalled`: the driver's error"),
    ("mig_instance", COUNT, GAUGE, NONE, "`xid`: the MIG GPU instance that it hit"),
    ("run_id", TEXT, LABEL, NONE, "`run_start`, `run_end`: the run's ID, which pairs these two events"),
    ("duration_seconds", SECONDS, AMOUNT, NONE, "`run_end`, `job_end`: how long the command ran"),
    ("run_energy_joules", JOULES, AMOUNT, NONE, "`run_end`, `job_end`: energy of the GPUs that it used"),
    ("run_utilization_percent", PERCENT, GAUGE, NONE, "`run_end`, `job_end`: their mean utilization"),
    ("run_peak_memory_bytes", BYTES, GAUGE, NONE, "`run_end`, `job_end`: its peak memory on one GPU"),
    ("findings", COUNT, GAUGE, NONE, "`run_end`, `job_end`: number of findings in the verdict"),
    ("verdict", TEXT, LABEL, NONE, "`run_end`, `job_end`: the verdict in short"),
    ("verdict_codes", TEXT, LABEL, NONE, "`run_end`, `job_end`: the [kinds](verdicts.md) of its findings, separated by commas, or else its outcome"),
    ("fault_jobs", TEXT, LABEL, NONE, "A GPU's fault: the IDs of the jobs that held the GPU at that moment, separated by commas"),
    ("fault_holders", TEXT, LABEL, NONE, "A GPU's fault: the users and commands that held the GPU at that moment"),
    ("fault_holder_count", COUNT, GAUGE, NONE, "A GPU's fault: how many jobs held the GPU; absent if that is not known"),
    ("job_waited_seconds", SECONDS, GAUGE, NONE, "`run_start`, `run_end`: how long `--free` waited for GPUs"),
    ("run_signal", COUNT, GAUGE, NONE, "`run_end`: the signal that ended it"),
    ("run_has_failed", FLAG, GAUGE, NONE, "`run_end`: 1 if it is [known to have failed](causes.md#failed-jobs), and 0 if it succeeded or was stopped"),
    ("run_verdict", TEXT, LABEL, NONE, "`run_end`: the outcome, findings and notes, as JSON"),
    ("run_details", TEXT, LABEL, NONE, "`run_end`: its cores and RAM, its steps and tokens, and its profile, as JSON"),
) | SUMMARY_FIELDS
_EVENT |= {
    name: row._replace(written=ONCE, roll_up=NONE, help="For the events of a job or a run: as in `SERIES_job`")
    for name, row in _JOB.items() if name not in _EVENT
}

_AGENT = _rows(
    FULL,
    ("driver_up", FLAG, GAUGE, MIN, "The driver answers"),
    ("gpus_up", COUNT, GAUGE, MIN, "GPUs that answered"),
    ("gpus_down", COUNT, GAUGE, MAX, "GPUs that are lost, stalled or missing"),
    ("host_health", COUNT, GAUGE, MAX, "As `health`, for problems that belong to no listed GPU: those of the driver, an NVSwitch, a missing GPU or a network port"),
    ("host_health_reason", TEXT, LABEL, NONE, "Why `host_health` is what it is, and what to do"),
    ("host_blocks_gpus", FLAG, GAUGE, MAX, "None of the host's GPUs may get work: it is still starting, or has a fault such as an NVSwitch's. Absent unless it is starting or faulty"),
    ("host_not_ready", FLAG, GAUGE, MAX, "The host is still starting, and a job would fail: its module or its fabric is not ready. Otherwise absent"),
    ("kernel_log_readable", FLAG, GAUGE, MIN, "The daemon reads Xids from the kernel log"),
    ("missed_ticks", COUNT, COUNTER, MAX, "Ticks skipped since the start because they were late"),
    ("spool_bytes", BYTES, GAUGE, MAX, "Compressed backlog that waits for the server"),
    ("dropped_points", COUNT, COUNTER, MAX, "Points lost since the start: refused by the server, past a cap, or in a file that was removed or damaged"),
    ("failing_outputs", COUNT, GAUGE, MAX, "Stores and other outputs that cannot be written now"),
    ("part_errors", COUNT, COUNTER, MAX, "Unexpected errors of the daemon's parts since the start"),
    ("problem_reason", TEXT, LABEL, NONE, "Why outputs fail, or else the last error that `part_errors` counted"),
    ("polling_interval_seconds", SECONDS, GAUGE, MAX, "The polling interval"),
    ("agent_started_seconds", EPOCH, GAUGE, NONE, "When the daemon took its first sample. A GPU that was last read before then is not listed"),
    ("schema_version", COUNT, GAUGE, MAX, "Version of this schema"),
    ("gpumon_version", TEXT, LABEL, NONE, "Version of gpumon"),
)

# The hourly sums keep the sum of every amount, and also these functions of these readings.
_SUMMED_READINGS = {
    GPU: {
        "utilization_percent": ("sum", "count"), "power_watts": ("sum", "count"), "temperature_celsius": ("sum", "count"),
        "memory_used_bytes": ("sum", "count", "max"), "energy_estimated": ("max",), "health": ("max",),
    },
    PROCESS: {"utilization_percent": ("sum", "count"), "memory_used_bytes": ("max",)},
}


def _summed(measurement: str, rows: dict[str, Metric]) -> dict[tuple[str, str], Metric]:
    """Returns the fields of the hourly sums, each by its function and its raw field."""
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


# SUMS_OF names the measurement that has a raw measurement's hourly sums. SUMMED has its fields.
SUMS_OF = {GPU: GPU_SUMS, PROCESS: PROCESS_SUMS}
SUMMED = {GPU: _summed(GPU, GPU_FIELDS), PROCESS: _summed(PROCESS, _PROCESS)}
_GPU_SUMS, _PROCESS_SUMS = ({row.name: row for row in SUMMED[each].values()} for each in (GPU, PROCESS))

_SUMS = _rows(
    HOURLY,
    ("sums_opened", FLAG, AMOUNT, NONE, "1, when a daemon books its first time in the hour"),
    ("sums_whole", FLAG, AMOUNT, NONE, "Stored with the hour's sums: 1 if the daemon ran through the whole hour"),
    ("sums_hour_seconds", EPOCH, GAUGE, NONE, "Stored with `sums_whole`: when the hour began"),
)

_BOARD = {
    name: GPU_FIELDS[name]._replace(written=DAILY, roll_up=NONE, source=None)
    for name in (
        "driver_version", "serial_number", "pci_bus_id", "vbios_version", "remapped_uncorrected_rows", "remapped_corrected_rows",
        "remap_failed", "retired_single_bit_pages", "retired_double_bit_pages", "memory_unrepairable", "sram_threshold_exceeded",
        "ecc_uncorrected_lifetime_errors", "ecc_corrected_lifetime_errors",
    )
}

_PRESENCE = _rows(
    DAILY,
    ("presence_seen_seconds", EPOCH, GAUGE, NONE, "A time at which the host's daemon ran"),
) | _rows(
    ONCE,
    ("presence_retired_seconds", EPOCH, GAUGE, NONE, "When `gpumon health --retire` was given the host"),
)

SCHEMA_VERSION = 1
CATALOGUE = {GPU: GPU_FIELDS, MIG: MIG_FIELDS, PROCESS: _PROCESS, HOST: _HOST, EVENT: _EVENT, AGENT: _AGENT, JOB: _JOB, PID: _PID}
CATALOGUE |= {JOB_PART: _JOB_PART, JOB_PROGRESS: _JOB_PROGRESS, BOARD: _BOARD, PRESENCE: _PRESENCE}
CATALOGUE |= {NETWORK: NETWORK_FIELDS, SERVER: SERVER_FIELDS}
CATALOGUE |= {GPU_SUMS: _GPU_SUMS, PROCESS_SUMS: _PROCESS_SUMS, USER_SUMS: _PROCESS_SUMS, SUMS: _SUMS}
STORED_NAMES = frozenset(name for each in STORED for name in (*TAGS[each], *CATALOGUE[each]))
