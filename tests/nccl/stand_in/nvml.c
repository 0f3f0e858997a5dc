/* libnvidia-ml.so.1. STANDIN_SM is the compute capability, STANDIN_NVLINKS each GPU's links to an NVSwitch. */
#include "gpus.h"

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, LINK_STATE_FIELD = 165 };

struct field {
    unsigned id, scope;
    long long times[2];
    int type, result;
    unsigned long long value;
};

static unsigned is_linked(unsigned link) { return (int)link < setting("STANDIN_NVLINKS", 0); }

int nvmlInit_v2(void) { return 0; }

int nvmlInit(void) { return 0; }

int nvmlShutdown(void) { return 0; }

const char *nvmlErrorString(int error) { return "not in the stand-in"; }

int nvmlDeviceGetCount_v2(unsigned *n) {
    *n = gpu_count;
    return 0;
}

int nvmlDeviceGetHandleByIndex(unsigned i, char **gpu) {
    *gpu = gpu_address[i];
    return 0;
}

int nvmlDeviceGetHandleByPciBusId(const char *at, char **gpu) {
    return gpu_at(at) < 0 ? NOT_FOUND : nvmlDeviceGetHandleByIndex(gpu_at(at), gpu);
}

int nvmlDeviceGetCudaComputeCapability(char *gpu, int *major, int *minor) {
    *major = setting("STANDIN_SM", 90) / 10;
    *minor = setting("STANDIN_SM", 90) % 10;
    return 0;
}

int nvmlDeviceGetP2PStatus(char *a, char *b, int kind, int *status) {
    *status = 0;
    return 0;
}

int nvmlDeviceGetNvLinkState(char *gpu, unsigned link, int *up) {
    *up = is_linked(link);
    return 0;
}

int nvmlDeviceGetNvLinkCapability(char *gpu, unsigned link, int kind, unsigned *has) {
    *has = is_linked(link);
    return 0;
}

int nvmlDeviceGetNvLinkRemotePciInfo(char *gpu, unsigned link, char *address) {
    strcpy(address, "fffffff:ffff:ff");
    return 0;
}

int nvmlDeviceGetFieldValues(char *gpu, int n, struct field *f) {
    for (int i = 0; i < n; i++)
        f[i].result = f[i].id == LINK_STATE_FIELD ? 0 : NOT_SUPPORTED, f[i].value = is_linked(f[i].scope);
    return 0;
}
