/* Event sets. Each reads the shared ring at its own pace, so every process gets every event. */
#include "standin.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

struct nvmlEventSet_st {
    uint32_t next;
    uint32_t registered_at[MAX_GPUS];
    uint64_t types[MAX_GPUS];
};

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    ON_DRIVER();
    REQUIRE(*set = calloc(1, sizeof **set), MEMORY);
    (*set)->next = at.state->event_count;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    ON_DRIVER();
    free(set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
    ON_GPU(device);
    SUPPORTED(at.gpu->supported_events);
    REQUIRE(!(types & ~at.gpu->supported_events), NOT_SUPPORTED);
    unsigned index = INDEX_OF(device);
    if (!set->types[index]) set->registered_at[index] = at.state->event_count;
    set->types[index] |= types;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned timeout_ms) {
    ON_DRIVER();
    int64_t deadline = now_ns(CLOCK_MONOTONIC) + timeout_ms * MILLISECOND;
    for (;;) {
        while (set->next != __atomic_load_n(&at.state->event_count, __ATOMIC_ACQUIRE)) {
            uint32_t number = set->next++;
            Event event = at.state->events[number % MAX_EVENTS];
            if (number < set->registered_at[event.gpu]) continue;
            if (!(event.type & set->types[event.gpu])) continue;
            *data = (nvmlEventData_t){HANDLE(event.gpu, WHOLE_GPU), event.type, event.data,
                                      event.instance_id,
                                      event.instance_id == NO_INSTANCE ? NO_INSTANCE : 0};
            return NVML_SUCCESS;
        }
        int64_t left = deadline - now_ns(CLOCK_MONOTONIC);
        REQUIRE(left > 0, TIMEOUT);
        /* Polling would show up in CPU benchmarks; the test that adds an event wakes us. */
        struct timespec timeout = {left / 1000000000, left % 1000000000};
        syscall(SYS_futex, &at.state->event_count, FUTEX_WAIT, set->next, &timeout, NULL, 0);
    }
}
