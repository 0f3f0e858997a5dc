/* The public CUDA calls that list and describe GPUs, and those that NCCL makes but the stand-in need not carry out. */
#define _GNU_SOURCE
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fcntl.h>
#include "gpus.h"

static __thread int current;

/* Keeps the device node open, as the driver does. hostcheck finds a rank's GPU by it. */
static void hold(int gpu) {
    static char is_open[32];
    char path[32];
    sprintf(path, "/dev/nvidia%d", gpu);
    if (!is_open[gpu]++) open(path, O_RDONLY | O_CLOEXEC);
    is_open[gpu] = 1;
}

static int attribute(int which) {
    switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return setting("STANDIN_SM", 90) / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return setting("STANDIN_SM", 90) % 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        return 227 << 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return 132;
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
        return setting("STANDIN_DMABUF", 0);
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
        return 1;
    default:
        return 0;
    }
}

cudaError_t cudaSetDevice(int gpu) {
    if (gpu < 0 || gpu >= gpu_count) return cudaErrorInvalidDevice;
    hold(current = gpu);
    return 0;
}

cudaError_t cudaGetDevice(int *gpu) {
    *gpu = current;
    return 0;
}

cudaError_t cudaGetDeviceCount(int *n) {
    *n = gpu_count;
    return 0;
}

cudaError_t cudaDriverGetVersion(int *v) {
    *v = setting("STANDIN_DRIVER", 12080);
    return 0;
}

cudaError_t cudaRuntimeGetVersion(int *v) {
    *v = CUDART_VERSION;
    return 0;
}

cudaError_t cudaDeviceGetAttribute(int *v, enum cudaDeviceAttr which, int gpu) {
    *v = attribute(which);
    return 0;
}

cudaError_t cudaDeviceGetPCIBusId(char *at, int size, int gpu) {
    snprintf(at, size, "%s", gpu_address[gpu]);
    return 0;
}

cudaError_t cudaDeviceGetByPCIBusId(int *gpu, const char *at) {
    return (*gpu = gpu_at(at)) < 0 ? cudaErrorInvalidDevice : 0;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int a, int b) {
    *can = a != b;
    return 0;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *p, int gpu) {
    *p = (struct cudaDeviceProp){.name = "Stand-in GPU",
                                 .totalGlobalMem = 80ul << 30,
                                 .multiProcessorCount = 132,
                                 .major = setting("STANDIN_SM", 90) / 10,
                                 .minor = setting("STANDIN_SM", 90) % 10};
    return 0;
}

const char *cudaGetErrorString(cudaError_t error) { return "not in the stand-in"; }

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = "not in the stand-in";
    return 0;
}

CUresult cuGetErrorName(CUresult error, const char **text) { return cuGetErrorString(error, text); }

CUresult cuDeviceGet(CUdevice *gpu, int n) {
    *gpu = n;
    return n < gpu_count ? 0 : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *n) {
    *n = gpu_count;
    return 0;
}

CUresult cuDeviceGetAttribute(int *v, CUdevice_attribute which, CUdevice gpu) {
    *v = attribute(which);
    return 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *c, CUdevice gpu) {
    *c = (CUcontext)(gpu + 1l);
    return 0;
}

CUresult cuCtxSetCurrent(CUcontext c) { return c ? (CUresult)cudaSetDevice((long)c - 1) : 0; }

CUresult cuCtxGetCurrent(CUcontext *c) { return cuDevicePrimaryCtxRetain(c, current); }

CUresult cuCtxGetDevice(CUdevice *gpu) {
    *gpu = current;
    return 0;
}

cudaError_t cudaGetDriverEntryPoint(const char *name, void **f, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *result) {
    char newer[128];
    void *self = dlopen("libcuda.so.1", RTLD_NOW);
    snprintf(newer, sizeof newer, "%s_v2", name);
    *f = dlsym(self, newer) ?: dlsym(self, name);
    if (result) *result = *f ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return 0;
}

/* Calls that succeed, or fail, and do nothing else. */
static int yes(void) { return 0; }

static int no(void) { return cudaErrorNotSupported; }

#define YES(name) int yes_##name(void) __asm__(#name) __attribute__((alias("yes")));
#define NO(name) int no_##name(void) __asm__(#name) __attribute__((alias("no")));
// clang-format off
YES(__cudaInitModule) YES(__cudaPopCallConfiguration) YES(__cudaRegisterFatBinary) YES(__cudaRegisterFatBinaryEnd)
YES(__cudaRegisterFunction) YES(__cudaRegisterVar) YES(__cudaUnregisterFatBinary) YES(cudaDeviceEnablePeerAccess)
YES(cudaDeviceSetLimit) YES(cudaFuncSetAttribute) YES(cudaGetLastError) YES(cudaHostRegister) YES(cudaHostUnregister)
YES(cudaMemPoolCreate) YES(cudaMemPoolDestroy) YES(cudaMemPoolSetAttribute) YES(cudaThreadExchangeStreamCaptureMode)
YES(cudaStreamDestroy) YES(cudaEventDestroy) YES(cuInit) YES(cuMemSetAccess) YES(cuCtxDestroy) YES(cuStreamDestroy_v2)
YES(cuDevicePrimaryCtxRelease_v2)
NO(cudaGraphAddDependencies) NO(cudaGraphAddDependencies_v2) NO(cudaGraphAddEventRecordNode) NO(cudaGraphAddEventWaitNode)
NO(cudaGraphAddHostNode) NO(cudaGraphAddKernelNode) NO(cudaGraphRetainUserObject) NO(cudaUserObjectCreate) NO(cudaLaunchKernel)
NO(cudaStreamUpdateCaptureDependencies) NO(cudaStreamUpdateCaptureDependencies_v2)
    // clang-format on
