/* The fabric, and what says that a board must be repaired or replaced. */
#include "standin.h"

#ifndef OLD_DRIVER
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *info) {
    ON_GPU(device);
    int has_summary = at.gpu->fabric_health != UNSUPPORTED; /* it came with version 3 */
    REQUIRE(info->version == nvmlGpuFabricInfo_v2 ||
                (info->version == nvmlGpuFabricInfo_v3 && has_summary),
            ARGUMENT_VERSION_MISMATCH);
    if (info->version == nvmlGpuFabricInfo_v3) info->healthSummary = at.gpu->fabric_health;
    info->status = at.gpu->fabric_status;
    return ANSWER(&info->state, at.gpu->fabric_state);
}

nvmlReturn_t nvmlDeviceGetRepairStatus(nvmlDevice_t device, nvmlRepairStatus_t *status) {
    ON_GPU(device);
    REQUIRE(status->version == nvmlRepairStatus_v1, ARGUMENT_VERSION_MISMATCH);
    TRY(ANSWER(&status->bChannelRepairPending, at.gpu->channel_repair));
    return ANSWER(&status->bTpcRepairPending, at.gpu->tpc_repair);
}

nvmlReturn_t nvmlDeviceGetUnrepairableMemoryFlag_v1(nvmlDevice_t device,
                                                    nvmlUnrepairableMemoryStatus_v1_t *status) {
    ON_GPU(device);
    return ANSWER(&status->bUnrepairableMemory, at.gpu->unrepairable);
}

nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device,
                                             nvmlEccSramErrorStatus_t *status) {
    ON_GPU(device);
    REQUIRE(status->version == nvmlEccSramErrorStatus_v1, ARGUMENT_VERSION_MISMATCH);
    return ANSWER(&status->bThresholdExceeded, at.gpu->sram_threshold_exceeded);
}
#endif
