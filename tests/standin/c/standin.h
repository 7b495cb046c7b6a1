/* What the stand-in's files share: handles, and the checks that start every call. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "state.h" /* generated from state.py */

#define MILLISECOND 1000000LL

/* What a call is about. `instance` is set only for a MIG handle. */
typedef struct {
    State *state;
    Gpu *gpu;
    Instance *instance;
} Target;

/* A handle is a GPU's index and a MIG slot, so it follows the index when the GPUs change. */
#define WHOLE_GPU (-1)
#define HANDLE(index, slot) ((nvmlDevice_t)(uintptr_t)(((index) + 1) << 8 | ((slot) + 1)))
#define INDEX_OF(device) ((unsigned)((uintptr_t)(device) >> 8) - 1)
#define SLOT_OF(device) ((int)((uintptr_t)(device) & 0xFF) - 1)

void spend(State *state, int64_t cost_ns);
int call_named(const char *symbol);
nvmlReturn_t enter_driver(int call, Target *target);
nvmlReturn_t enter_device(int call, nvmlDevice_t device, Target *target);
nvmlReturn_t copy_text(char *to, unsigned length, const char *from);
int64_t now_ns(clockid_t clock);
void sleep_ns(int64_t duration);
int64_t energy_mj(const Gpu *gpu);

#define REQUIRE(condition, error) \
    if (!(condition)) return NVML_ERROR_##error
#define SUPPORTED(reading) REQUIRE((reading) != UNSUPPORTED, NOT_SUPPORTED)
#define TRY(step)                   \
    do {                            \
        nvmlReturn_t code = (step); \
        if (code) return code;      \
    } while (0)
#define ANSWER(out, reading) \
    ((reading) == UNSUPPORTED ? NVML_ERROR_NOT_SUPPORTED : (*(out) = (reading), NVML_SUCCESS))

/* Each function starts with one of the ON_ macros, which count it, apply faults and set `at`. */
#define IDENTIFY_CALL()                        \
    static int call = -1;                      \
    if (call < 0) call = call_named(__func__); \
    Target at = {0}
#define ON_DRIVER()  \
    IDENTIFY_CALL(); \
    TRY(enter_driver(call, &at))
#define ON_GPU_OR_INSTANCE(device) \
    ON_DRIVER();                   \
    TRY(enter_device(call, device, &at))
#define ON_GPU(device)          \
    ON_GPU_OR_INSTANCE(device); \
    REQUIRE(!at.instance, INVALID_ARGUMENT)

#define IN_MIG_MODE(gpu) ((gpu)->mig_mode == NVML_DEVICE_MIG_ENABLE)
