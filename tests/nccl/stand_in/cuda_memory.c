/* The public CUDA calls for memory. GPU memory is a memfd, so that ranks can share it, and copies happen at once. */
#define _GNU_SOURCE
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct block {
    int fd, users;
    size_t size;
    CUmemAllocationProp kind;
};

static struct mapping {
    char *at;
    struct block *block;
} mappings[8192];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct block *block_of(int fd, const CUmemAllocationProp *kind) {
    struct block *b = malloc(sizeof *b);
    *b = (struct block){fd, 1, lseek(fd, 0, SEEK_END), kind ? *kind : (CUmemAllocationProp){0}};
    return b;
}

/* Returns the mapping that contains an address. With NULL, it reserves a free entry. */
static struct mapping *mapping_of(const char *at) {
    struct mapping *m = mappings, *end = m + sizeof mappings / sizeof *m;
    pthread_mutex_lock(&lock);
    while (m < end && !(at ? m->at && at >= m->at && at < m->at + m->block->size : !m->block))
        m++;
    if (m < end && !at) m->block = (struct block *)mappings;
    pthread_mutex_unlock(&lock);
    return m < end ? m : NULL;
}

static int map(void **at, struct block *b) {
    struct mapping *m = mapping_of(NULL);
    *at = mmap(*at, b->size, PROT_READ | PROT_WRITE, MAP_SHARED | (*at ? MAP_FIXED : 0), b->fd, 0);
    if (!m || *at == MAP_FAILED) return cudaErrorMemoryAllocation;
    pthread_mutex_lock(&lock);
    *m = (struct mapping){*at, b};
    pthread_mutex_unlock(&lock);
    return 0;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *h, size_t size, const CUmemAllocationProp *kind,
                     unsigned long long flags) {
    int fd = memfd_create("standin-gpu", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    *h = (uintptr_t)block_of(fd, kind);
    return 0;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle h) {
    if (!__sync_sub_and_fetch(&((struct block *)h)->users, 1)) close(((struct block *)h)->fd);
    return 0;
}

static int unmap(const void *at, int keep_reserved) {
    struct mapping *m = at ? mapping_of(at) : NULL;
    if (!m) return at ? cudaErrorInvalidValue : 0;
    struct mapping was = *m;
    pthread_mutex_lock(&lock);
    *m = (struct mapping){0};
    pthread_mutex_unlock(&lock);
    if (keep_reserved)
        mmap(was.at, was.block->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    else
        munmap(was.at, was.block->size);
    return cuMemRelease((uintptr_t)was.block);
}

CUresult cuMemGetAllocationGranularity(size_t *n, const CUmemAllocationProp *kind,
                                       CUmemAllocationGranularity_flags which) {
    *n = 2 << 20;
    return 0;
}

CUresult cuMemAddressReserve(CUdeviceptr *at, size_t size, size_t align, CUdeviceptr wish, unsigned long long flags) {
    *at = (CUdeviceptr)mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return (void *)*at == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : 0;
}

CUresult cuMemAddressFree(CUdeviceptr at, size_t size) {
    munmap((void *)at, size);
    return 0;
}

CUresult cuMemMap(CUdeviceptr at, size_t size, size_t offset, CUmemGenericAllocationHandle h,
                  unsigned long long flags) {
    void *where = (void *)at;
    __sync_add_and_fetch(&((struct block *)h)->users, 1);
    return map(&where, (struct block *)h);
}

CUresult cuMemUnmap(CUdeviceptr at, size_t size) { return unmap((void *)at, 1); }

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *h, void *at) {
    struct mapping *m = mapping_of(at);
    if (!m) return CUDA_ERROR_INVALID_VALUE;
    __sync_add_and_fetch(&m->block->users, 1);
    *h = (uintptr_t)m->block;
    return 0;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr at) {
    struct mapping *m = mapping_of((char *)at);
    if (m && base) *base = (CUdeviceptr)m->at;
    if (m && size) *size = m->block->size;
    return m ? 0 : CUDA_ERROR_NOT_FOUND;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *kind, CUmemGenericAllocationHandle h) {
    *kind = ((struct block *)h)->kind;
    return 0;
}

CUresult cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle h, CUmemAllocationHandleType type,
                                      unsigned long long flags) {
    *(int *)fd = dup(((struct block *)h)->fd);
    return 0;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *h, void *fd, CUmemAllocationHandleType type) {
    *h = (uintptr_t)block_of(dup((long)fd), NULL);
    return 0;
}

CUresult cuMemGetHandleForAddressRange(void *fd, CUdeviceptr at, size_t size, CUmemRangeHandleType type,
                                       unsigned long long flags) {
    *(int *)fd = dup(mapping_of((char *)at)->block->fd);
    return 0;
}

cudaError_t cudaMalloc(void **at, size_t size) {
    CUmemGenericAllocationHandle h;
    *at = NULL;
    return cuMemCreate(&h, size ?: 1, NULL, 0) ? cudaErrorMemoryAllocation : map(at, (struct block *)h);
}

cudaError_t cudaFree(void *at) { return unmap(at, 0); }

cudaError_t cudaMallocFromPoolAsync(void **at, size_t size, cudaMemPool_t pool, cudaStream_t s) {
    return cudaMalloc(at, size);
}

cudaError_t cudaFreeAsync(void *at, cudaStream_t s) { return cudaFree(at); }

cudaError_t cudaHostAlloc(void **at, size_t size, unsigned flags) { return cudaMalloc(at, size); }

cudaError_t cudaFreeHost(void *at) { return cudaFree(at); }

cudaError_t cudaHostGetDevicePointer(void **device, void *host, unsigned flags) {
    *device = host;
    return 0;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *h, void *at) {
    sprintf(h->reserved, "/proc/%d/fd/%d", getpid(), mapping_of(at)->block->fd);
    return 0;
}

cudaError_t cudaIpcOpenMemHandle(void **at, cudaIpcMemHandle_t h, unsigned flags) {
    *at = NULL;
    return map(at, block_of(open(h.reserved, O_RDWR), NULL));
}

cudaError_t cudaIpcCloseMemHandle(void *at) { return cudaFree(at); }

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *a, const void *at) {
    *a = (struct cudaPointerAttributes){cudaMemoryTypeDevice, 0, (void *)at};
    return cudaGetDevice(&a->device);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t n, enum cudaMemcpyKind kind) {
    memmove(to, from, n);
    return 0;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t n, enum cudaMemcpyKind kind, cudaStream_t s) {
    return cudaMemcpy(to, from, n, kind);
}

/* Zeroes memory by dropping its pages, so that idle buffers cost nothing. */
cudaError_t cudaMemset(void *at, int byte, size_t n) {
    if (byte || n % 4096 || madvise(at, n, MADV_REMOVE)) memset(at, byte, n);
    return 0;
}

cudaError_t cudaMemsetAsync(void *at, int byte, size_t n, cudaStream_t s) { return cudaMemset(at, byte, n); }

CUresult cuMemAlloc(CUdeviceptr *at, size_t size) { return (CUresult)cudaMalloc((void **)at, size); }

CUresult cuMemFree(CUdeviceptr at) { return (CUresult)cudaFree((void *)at); }

CUresult cuMemsetD32(CUdeviceptr at, unsigned word, size_t n) {
    while (n)
        ((unsigned *)at)[--n] = word;
    return 0;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t n) {
    memcpy(to, (void *)from, n);
    return 0;
}
