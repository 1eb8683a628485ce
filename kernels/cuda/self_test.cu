// An ordinary kernel that goes through the rewriter like a program's, and uses what is hardest to
// get right there: early return, a partial warp, a shuffle, shared memory and a barrier.
// kernels/src/self_test.rs computes the same on the CPU.

#include <stdint.h>

constexpr uint32_t WORKING_THREADS = 70;

extern "C" __global__ void warpshim_self_test(const uint32_t* in, uint32_t* out, uint32_t salt) {
    __shared__ uint32_t mixed[WORKING_THREADS];
    const uint32_t thread = threadIdx.x;
    if (thread >= WORKING_THREADS) return;

    // Reading the next block's values makes each task depend on other SMs' share of the last.
    const uint32_t value = in[(blockIdx.x + 1) % gridDim.x * WORKING_THREADS + thread];
    mixed[thread] = value * 31 + __shfl_xor_sync(~0u, value, 1);
    __syncthreads();
    out[blockIdx.x * WORKING_THREADS + thread] = mixed[WORKING_THREADS - 1 - thread] + salt;
}
