/* Profiling metrics. A sample only remembers what it was taken of, and when. */
#include "standin.h"

#ifndef OLD_DRIVER
struct nvmlGpmSample_st {
    nvmlDevice_t device;
    int64_t taken_ns;
};

static nvmlReturn_t take_sample(const Gpu *gpu, nvmlDevice_t device, nvmlGpmSample_t sample) {
    REQUIRE(gpu->gpm_supported == 1, NOT_SUPPORTED);
    REQUIRE(sample, INVALID_ARGUMENT);
    *sample = (struct nvmlGpmSample_st){device, now_ns(CLOCK_MONOTONIC)};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support) {
    ON_GPU(device);
    REQUIRE(support->version == NVML_GPM_SUPPORT_VERSION, ARGUMENT_VERSION_MISMATCH);
    return ANSWER(&support->isSupportedDevice, at.gpu->gpm_supported);
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) {
    ON_DRIVER();
    REQUIRE(*sample = calloc(1, sizeof **sample), MEMORY);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) {
    ON_DRIVER();
    free(sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
    ON_GPU(device);
    return take_sample(at.gpu, device, sample);
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned instance_id, nvmlGpmSample_t sample) {
    ON_GPU(device);
    for (int slot = 0; slot < MAX_INSTANCES; slot++) {
        const Instance *instance = &at.gpu->instances[slot];
        if (instance->present && instance->gpu_instance_id == instance_id)
            return take_sample(at.gpu, HANDLE(INDEX_OF(device), slot), sample);
    }
    return NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request) {
    ON_DRIVER();
    REQUIRE(request->version == NVML_GPM_METRICS_GET_VERSION, ARGUMENT_VERSION_MISMATCH);
    nvmlGpmSample_t older = request->sample1, newer = request->sample2;
    REQUIRE(older && newer && older->device == newer->device, INVALID_ARGUMENT);
    REQUIRE(newer->taken_ns - older->taken_ns >= 100 * MILLISECOND, INVALID_ARGUMENT);
    REQUIRE(request->numMetrics <= NVML_GPM_METRIC_MAX, INVALID_ARGUMENT);
    TRY(enter_device(call, newer->device, &at));
    const Gpm *gpm = at.instance ? &at.instance->gpm : &at.gpu->gpm;
    for (unsigned i = 0; i < request->numMetrics; i++) {
        nvmlGpmMetric_t *metric = &request->metrics[i];
        int supported = metric->metricId < MAX_ID && gpm->supported[metric->metricId];
        metric->nvmlReturn = supported ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        metric->value = supported ? gpm->values[metric->metricId] : 0;
    }
    return NVML_SUCCESS;
}
#endif
