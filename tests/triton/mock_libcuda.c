/* The driver calls that the launcher makes, on host memory. It is compiled against the cuda.h that
   Triton ships, so its symbols and their parameters are the real ones. */
#include <cuda.h>
#include <stdlib.h>
#include <string.h>

int devices = 1, major = 8, minor = 6, blocks, modules, contexts, allocations, most_blocks = 1 << 30;
int (*on_launch)(const char *name, unsigned programs, unsigned threads, unsigned shared, void **);

static _Thread_local int pushed;
static char context;
#define NEEDS_CONTEXT if (!pushed) return CUDA_ERROR_INVALID_CONTEXT

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "mock failure";
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) { return devices && !flags ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = 7;
    return ordinal ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    strncpy(name, "Mock GPU", length);
    return device == 7 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = major;
    else if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = minor;
    else return CUDA_ERROR_INVALID_VALUE;
    return device == 7 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *result, CUdevice device) {
    *result = (CUcontext)&context;
    contexts++;
    return device == 7 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    contexts -= device == 7;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext given) {
    pushed++;
    return given == (CUcontext)&context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPopCurrent(CUcontext *result) {
    NEEDS_CONTEXT;
    pushed--;
    *result = (CUcontext)&context;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    NEEDS_CONTEXT;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    NEEDS_CONTEXT;
    if (!size) return CUDA_ERROR_INVALID_VALUE;
    if (blocks >= most_blocks) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (CUdeviceptr)memset(malloc(size), 0xFF, size);
    blocks++, allocations++;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    NEEDS_CONTEXT;
    free((void *)address);
    blocks--;
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr target, const void *source, size_t size) {
    NEEDS_CONTEXT;
    memcpy((void *)target, source, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void *target, CUdeviceptr source, size_t size) {
    NEEDS_CONTEXT;
    memcpy(target, (void *)source, size);
    return CUDA_SUCCESS;
}

/* A module is a place for the name of its one function. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    NEEDS_CONTEXT;
    if (memcmp(image, "\177ELF", 4)) return CUDA_ERROR_INVALID_IMAGE;
    *module = calloc(256, 1);
    modules++;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    NEEDS_CONTEXT;
    free(module);
    modules--;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    NEEDS_CONTEXT;
    *function = (CUfunction)strncpy((char *)module, name, 255);
    return CUDA_SUCCESS;
}

int dynamic_shared_bytes = 48 << 10;

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
    if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_INVALID_VALUE;
    dynamic_shared_bytes = value;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra) {
    NEEDS_CONTEXT;
    if (!grid_x || grid_y * grid_z * block_y * block_z != 1 || stream || extra ||
        shared > dynamic_shared_bytes)
        return CUDA_ERROR_INVALID_VALUE;
    return on_launch((const char *)function, grid_x, block_x, shared, parameters);
}
