"""How the dashboards name and show the state of a GPU."""

from gpumon.model.states import GpuState

SILENT = 7  # beside the values of `gpu_state`
# Each shows the `gpu_state` that the daemon stored.
COUNTED = {
    "Free": GpuState.FREE,
    "Busy": GpuState.BUSY,
    "Held but idle": GpuState.IDLE,
    "Faulty": GpuState.FAULTY,
}
WORDS = {
    GpuState.FREE.value: ("free", "green"),
    GpuState.BUSY.value: ("busy", "blue"),
    GpuState.IDLE.value: ("idle", "orange"),
    GpuState.MIG.value: ("MIG", "purple"),
    GpuState.UNKNOWN.value: ("?", "purple"),
    GpuState.FAULTY.value: ("faulty", "red"),
    GpuState.DOWN.value: ("down", "dark-red"),
    SILENT: ("silent", "#8e8e8e"),
}
