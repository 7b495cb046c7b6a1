"""What each call took on an H100 80GB HBM3 with driver 580.178.04, in µs. Others take none."""

CALLS = {
    "nvmlDeviceGetTotalEnergyConsumption": 2650,
    "nvmlGpmSampleGet": 190,
    "nvmlGpmMetricsGet": 9,
    "nvmlDeviceGetMemoryInfo": 71,
    "nvmlDeviceGetUtilizationRates": 28,
    "nvmlDeviceGetMarginTemperature": 690,
    "nvmlDeviceGetProcessUtilization": 690,
    "nvmlDeviceGetPowerManagementLimit": 210,
    "nvmlDeviceGetMigMode": 210,
    "nvmlDeviceGetCurrPcieLinkWidth": 94,
}
# These were measured as a range, and take its middle.
_RANGES = {
    6: "PowerUsage EnforcedPowerLimit Temperature ClockInfo CurrentClocksEventReasons"
    " EncoderUtilization DecoderUtilization",
    35: "ComputeRunningProcesses GraphicsRunningProcesses MPSComputeRunningProcesses",
    1300: "MaxClockInfo MaxPcieLinkGeneration TemperatureThreshold",
}
CALLS |= {f"nvmlDeviceGet{name}": time for time, names in _RANGES.items() for name in names.split()}
# By field id: the energy counter, and two groups that were each measured in one call.
FIELDS = {83: 2650} | dict.fromkeys((74, 75, 76, 269, 270, 271), 860 / 6)
FIELDS |= dict.fromkeys((3, 4, 5, 6, 94, 142, 143, 144, 145, 173, 180, 230), 470 / 12)
