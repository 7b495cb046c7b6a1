/* Process lists and per-process utilization. */
#include "standin.h"

#ifndef NO_PROCESSES
/* Early R535 drivers wrote this where callers expected the 24-byte record. */
typedef struct {
    nvmlProcessInfo_t info;
    unsigned long long protected_memory;
} WideRecord;

static int is_listed(const Target *at, const Process *process, unsigned kind) {
    return process->kinds & kind &&
           (!at->instance || (process->gpu_instance_id == at->instance->gpu_instance_id &&
                              process->compute_instance_id == at->instance->compute_instance_id));
}

static nvmlReturn_t list_processes(const Target *at, unsigned kind, int wide, unsigned *count,
                                   nvmlProcessInfo_t *records) {
    unsigned room = records ? *count : 0, found = 0;
    for (unsigned i = 0; i < at->gpu->process_count; i++) {
        const Process *process = &at->gpu->processes[i];
        if (!is_listed(at, process, kind)) continue;
        nvmlProcessInfo_t info = {process->pid, process->memory, process->gpu_instance_id,
                                  process->compute_instance_id};
        if (found < room && wide) ((WideRecord *)records)[found] = (WideRecord){info, 0};
        if (found < room && !wide) records[found] = info;
        found++;
    }
    *count = found;
    return found > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define LIST(name, kind, wide)                                                            \
    nvmlReturn_t name(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *records) { \
        ON_GPU_OR_INSTANCE(device);                                                       \
        return list_processes(&at, kind, wide, count, records);                           \
    }
LIST(nvmlDeviceGetComputeRunningProcesses_v2, KIND_COMPUTE, 0)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, KIND_GRAPHICS, 0)
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v2, KIND_MPS, 0)
#ifndef OLD_DRIVER
LIST(nvmlDeviceGetComputeRunningProcesses_v3, KIND_COMPUTE, at.state->wide_process_records)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, KIND_GRAPHICS, at.state->wide_process_records)
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, KIND_MPS, at.state->wide_process_records)
#endif
#endif

#ifdef EARLY_535
nvmlReturn_t nvmlDeviceGetConfComputeMemSizeInfo(nvmlDevice_t device,
                                                 nvmlConfComputeMemSizeInfo_t *info) {
    ON_GPU(device);
    return NVML_ERROR_NOT_SUPPORTED;
}
#endif

/* Idle processes are left out, and no samples at all is an error. */
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long last_seen_us) {
    ON_GPU_OR_INSTANCE(device);
    REQUIRE(!IN_MIG_MODE(at.gpu), NOT_SUPPORTED);
    unsigned long long now_us = now_ns(CLOCK_REALTIME) / 1000;
    unsigned room = samples ? *count : 0, found = 0;
    for (unsigned i = 0; i < at.gpu->process_count; i++) {
        const Process *process = &at.gpu->processes[i];
        if (!process->utilization && !process->encoder && !process->decoder) continue;
        if (found < room)
            samples[found] = (nvmlProcessUtilizationSample_t){
                process->pid, now_us, process->utilization, process->utilization / 4,
                process->encoder, process->decoder};
        found++;
    }
    REQUIRE(found && last_seen_us <= now_us, NOT_FOUND);
    *count = found;
    return found > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}
