/* The public CUDA calls for streams, events and kernels. Kernels run in order on one thread, so a stream or an event is
 * only the number of the last kernel before it. */
#define _GNU_SOURCE
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void run_kernel(const char *arguments);

enum { QUEUE = 256 };

static char queue[QUEUE][4096];
static _Atomic long launched, finished;
static long default_stream;

static long *mark(const void *stream) { return (uintptr_t)stream < 3 ? &default_stream : (long *)stream; }

static int wait_for(long n) {
    while (finished < n)
        usleep(200);
    return 0;
}

static void *device_thread(void *unused) {
    for (;; finished++) {
        while (finished == launched)
            usleep(500);
        run_kernel(queue[finished % QUEUE]);
    }
}

static void start_device(void) {
    pthread_t t;
    pthread_create(&t, NULL, device_thread, NULL);
    pthread_setname_np(t, "standin-gpu");
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction f, void **parameters, void **extra) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_device);
    wait_for(launched - QUEUE + 1);
    memcpy(queue[launched % QUEUE], extra[1], *(size_t *)extra[3]);
    *mark(c->hStream) = ++launched;
    return 0;
}

cudaError_t cudaStreamCreate(cudaStream_t *s) {
    *s = calloc(1, sizeof(long));
    return 0;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *s, unsigned flags) { return cudaStreamCreate(s); }

cudaError_t cudaEventCreate(cudaEvent_t *e) { return cudaStreamCreate((cudaStream_t *)e); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *e, unsigned flags) { return cudaEventCreate(e); }

cudaError_t cudaEventRecord(cudaEvent_t e, cudaStream_t s) {
    *mark(e) = *mark(s);
    return 0;
}

cudaError_t cudaEventQuery(cudaEvent_t e) { return finished < *mark(e) ? cudaErrorNotReady : 0; }

cudaError_t cudaEventSynchronize(cudaEvent_t e) { return wait_for(*mark(e)); }

cudaError_t cudaStreamSynchronize(cudaStream_t s) { return wait_for(*mark(s)); }

cudaError_t cudaDeviceSynchronize(void) { return wait_for(launched); }

cudaError_t cudaStreamWaitEvent(cudaStream_t s, cudaEvent_t e, unsigned flags) {
    if (*mark(s) < *mark(e)) *mark(s) = *mark(e);
    return 0;
}

cudaError_t cudaStreamGetId(cudaStream_t s, unsigned long long *id) {
    *id = (uintptr_t)s;
    return 0;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t s, enum cudaStreamCaptureStatus *is) {
    *is = cudaStreamCaptureStatusNone;
    return 0;
}

int capture_v2(cudaStream_t s, enum cudaStreamCaptureStatus *is) __asm__("cudaStreamGetCaptureInfo_v2")
    __attribute__((alias("cudaStreamIsCapturing")));
int capture_v3(cudaStream_t s, enum cudaStreamCaptureStatus *is) __asm__("cudaStreamGetCaptureInfo_v3")
    __attribute__((alias("cudaStreamIsCapturing")));

cudaError_t cudaLaunchHostFunc(cudaStream_t s, cudaHostFn_t f, void *data) {
    f(data);
    return 0;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *a, const void *f) {
    a->sharedSizeBytes = a->localSizeBytes = 0;
    return 0;
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *f, const void *symbol) {
    *f = (cudaFunction_t)symbol;
    return 0;
}

CUresult cuStreamCreate(CUstream *s, unsigned flags) { return (CUresult)cudaStreamCreate(s); }

CUresult cuStreamQuery(CUstream s) { return finished < *mark(s) ? CUDA_ERROR_NOT_READY : 0; }

CUresult cuStreamSynchronize(CUstream s) { return wait_for(*mark(s)); }
