"""Each peer's loop, as its own process: python -m benchmarks.peers NAME."""

import sys
import time


def nvitop():
    import nvitop

    return lambda _: nvitop.take_snapshots()


def gpustat():
    import gpustat

    return lambda _: gpustat.new_query()


def bare():
    """The NVML calls that gpumon makes, with nothing done about their answers."""
    import pynvml as nvml

    nvml.nvmlInit()
    handles = [nvml.nvmlDeviceGetHandleByIndex(i) for i in range(nvml.nvmlDeviceGetCount())]
    samples = [[nvml.nvmlGpmSampleAlloc(), nvml.nvmlGpmSampleAlloc()] for _ in handles]
    request = nvml.c_nvmlGpmMetricsGet_t(version=1, numMetrics=11)
    for slot, metric in enumerate((2, 3, 5, 10, 11, 12, 13, 20, 21, 60, 61)):
        request.metrics[slot].metricId = metric

    def calls(names):
        return [(getattr(nvml, f"nvmlDeviceGet{name}"), rest) for name, *rest in names]

    plain = "UtilizationRates EncoderUtilization DecoderUtilization CurrentClocksEventReasons"
    plain += " PowerUsage EnforcedPowerLimit TotalEnergyConsumption"
    fast = calls(
        [(name,) for name in plain.split()]
        + [("TemperatureV", 0), ("MemoryInfo", nvml.nvmlMemory_v2), ("FieldValues", [82])]
        + [("ClockInfo", 1), ("ClockInfo", 2)]
    )
    plain = "UUID MigMode PerformanceState PowerManagementLimit MarginTemperature"
    plain += " CurrPcieLinkGeneration CurrPcieLinkWidth ComputeRunningProcesses_v3"
    plain += " GraphicsRunningProcesses_v3 MPSComputeRunningProcesses_v3"
    counters = [3, 4, 5, 6, 74, 75, 76, 91, 94, 142, 143, 144, 145, 173, 180, 230, 269, 270, 271]
    links = [(field, link) for field in (161, 162, 163, 165) for link in range(18)]
    slow = calls(
        [(name,) for name in plain.split()]
        + [("ClockInfo", 0), ("ClockInfo", 3), ("ProcessUtilization", 0)]
        + [("FieldValues", counters), ("FieldValues", links)]
    )

    def sweep(number):
        for handle, pair in zip(handles, samples, strict=True):
            for function, arguments in fast if number % 5 else fast + slow:
                function(handle, *arguments)
            pair.reverse()
            nvml.nvmlGpmSampleGet(handle, pair[1])
            if number:
                request.sample1, request.sample2 = pair
                nvml.nvmlGpmMetricsGet(request)

    return sweep


if __name__ == "__main__":
    sweep = globals()[sys.argv[1]]()
    for number in range(3600):
        sweep(number)
        # On the half second, between gpumon's ticks, and never too soon for profiling.
        time.sleep(1.2 - (time.time() - 0.3) % 1)
