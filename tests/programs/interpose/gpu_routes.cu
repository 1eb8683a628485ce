// Launches one kernel through each route to a working driver, and checks that each launch ran.
#include "check.h"

#include <cuda.h>
#include <cuda_runtime.h>

__global__ void append(unsigned long long *digits, int digit) { *digits = *digits * 10 + digit; }

static const char APPEND_PTX[] = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry append(.param .u64 digits, .param .u32 digit) {
    .reg .u64 %address, %value, %digit;
    ld.param.u64 %address, [digits];
    ld.param.u32 %digit, [digit];
    cvta.to.global.u64 %address, %address;
    ld.global.u64 %value, [%address];
    mad.lo.u64 %value, %value, 10, %digit;
    st.global.u64 [%address], %value;
    ret;
})";

typedef decltype(cuLaunchKernel) Launch;

static CUfunction load_append() {
    CUmodule module;
    CUfunction function;
    CHECK(cuModuleLoadData(&module, APPEND_PTX) == CUDA_SUCCESS);
    CHECK(cuModuleGetFunction(&function, module, "append") == CUDA_SUCCESS);
    return function;
}

static void launches(char **) {
    unsigned long long *digits, result;
    CHECK(cudaMalloc(&digits, sizeof *digits) == cudaSuccess);
    CHECK(cudaMemset(digits, 0, sizeof *digits) == cudaSuccess);
    CUfunction function = load_append();
    void *driver = open_library("libcuda.so.1", RTLD_LOCAL);
    int digit = 1;
    void *parameters[] = {&digits, &digit};

    append<<<1, 1>>>(digits, digit++);
    for (void *launch : {(void *)cuLaunchKernel, need(driver, "cuLaunchKernel"), need(driver, "cuLaunchKernel_ptsz"),
                         resolve(driver, "cuLaunchKernel", 13000, CU_GET_PROC_ADDRESS_LEGACY_STREAM),
                         resolve(driver, "cuLaunchKernel", 13000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)}) {
        CHECK(((Launch *)launch)(function, 1, 1, 1, 1, 1, 1, 0, nullptr, parameters, nullptr) == CUDA_SUCCESS);
        digit++;
    }
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1};
    for (const char *name : {"cuLaunchKernelEx", "cuLaunchKernelEx_ptsz"}) {
        CHECK(((decltype(cuLaunchKernelEx) *)need(driver, name))(&config, function, parameters, nullptr) == CUDA_SUCCESS);
        digit++;
    }
    CHECK(cuLaunchCooperativeKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, parameters) == CUDA_SUCCESS);

    CHECK(cudaMemcpy(&result, digits, sizeof result, cudaMemcpyDeviceToHost) == cudaSuccess);
    printf("%llu\n", result);
}

#define SHOW(call) printf(#call " gave %d\n", call)

static void omissions(char **) {
    unsigned long long *digits;
    CHECK(cudaMalloc(&digits, sizeof *digits) == cudaSuccess);
    CUfunction function = load_append();
    int digit = 1;
    void *parameters[] = {&digits, &digit}, *found;
    CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, parameters, nullptr) == CUDA_SUCCESS);

    SHOW(cuGetProcAddress("cuInit", &found, 13000, 0, nullptr));
    SHOW(cuMemGetAddressRange(nullptr, nullptr, (CUdeviceptr)digits));
    SHOW(cuStreamCreate(nullptr, 0));
    SHOW(cuModuleLoadData(nullptr, APPEND_PTX));
    SHOW(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
    SHOW(cuLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, nullptr, parameters, nullptr));
    SHOW(cuLaunchKernelEx(nullptr, function, parameters, nullptr));
    SHOW(cuCtxPopCurrent(nullptr));

    SHOW(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, parameters, nullptr));
    SHOW(cuStreamSynchronize(nullptr));
    SHOW(cuStreamQuery(nullptr));
    SHOW(cuCtxSynchronize());
    SHOW(cuCtxPopCurrent(nullptr));
}

int main(int, char **argv) {
    const Case cases[] = {CASE(launches), CASE(omissions)};
    return run_case(cases, COUNT(cases), argv);
}
