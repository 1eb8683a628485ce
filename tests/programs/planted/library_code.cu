// Correct code from NVIDIA's headers and libdevice, in which the software GPU must find no bug.
// Prints the line of the first check that fails, or "fine".

#include <cmath>
#include <cstdio>

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/atomic>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace cg = cooperative_groups;

constexpr unsigned BLOCKS = 4, THREADS = 128, FUNCTIONS = 10;

__managed__ int failed_line;
__managed__ double doubles[THREADS][FUNCTIONS];
__managed__ float floats[THREADS][FUNCTIONS];
__device__ unsigned ranks[BLOCKS * THREADS], lock, guarded;

#define EXPECT(condition) ((condition) ? 0 : atomicCAS(&failed_line, 0, __LINE__))

template <class T> __host__ __device__ void evaluate(unsigned index, T (&results)[FUNCTIONS]) {
    const T x = T(index + 1) / 16;
    const T values[] = {sin(x * 1048576), cos(x),  exp(x),  log(x),          pow(x, T(2.5)),
                        atan2(x, T(3)),   tanh(x), cbrt(x), fmod(T(100), x), erf(x)};
    for (unsigned function = 0; function < FUNCTIONS; function++) results[function] = values[function];
}

__global__ void mathematics() {
    const unsigned t = threadIdx.x;
    evaluate(t, doubles[t]);
    evaluate(t, floats[t]);
    const __half2 halves = __hfma2(__floats2half2_rn(t, 1), __float2half2_rn(2), __float2half2_rn(0.5f));
    EXPECT(__low2float(halves) == 2 * t + 0.5f && __high2float(halves) == 2.5f);
    EXPECT(__bfloat162float(__hmul(__float2bfloat16(t), __float2bfloat16(-2))) == -2.0f * t);
    const unsigned __int128 big = (unsigned __int128)(~0ull - t) * (~0ull - 7);
    EXPECT(big / (~0ull - t) == ~0ull - 7);
}

__global__ void groups() {
    const cg::grid_group grid = cg::this_grid();
    const cg::thread_block block = cg::this_thread_block();
    const unsigned t = block.thread_rank(), rank = grid.thread_rank(), other = grid.size() - 1 - rank;

    const auto eight = cg::tiled_partition<8>(block);
    EXPECT(cg::reduce(eight, t, cg::plus<unsigned>()) == t / 8 * 64 + 28);
    EXPECT(cg::inclusive_scan(eight, 2) == int(t % 8 + 1) * 2);
    __shared__ cg::block_tile_memory<THREADS> scratch;
    const auto pair_of_warps = cg::tiled_partition<64>(cg::this_thread_block(scratch));
    EXPECT(cg::reduce(pair_of_warps, t, cg::greater<unsigned>()) == (t | 63));
    EXPECT(cg::labeled_partition(cg::tiled_partition<32>(block), t % 4).size() == 8);
    if (t % 3 == 0) {
        const cg::coalesced_group active = cg::coalesced_threads();
        EXPECT(cg::reduce(active, 1u, cg::plus<unsigned>()) == active.size());
    }

    for (unsigned round = 1; round <= 3; round++) {
        ranks[rank] = rank * round;
        grid.sync();
        EXPECT(ranks[other] == other * round);
        grid.sync();
    }

    if (t % 16 == 0) {
        cuda::atomic_ref<unsigned, cuda::thread_scope_device> held(lock);
        while (held.exchange(1, cuda::memory_order_acquire) != 0) {}
        guarded++;
        held.store(0, cuda::memory_order_release);
    }
    grid.sync();
    EXPECT(guarded == grid.size() / 16);
}

template <class T> bool matches_host(const T (&results)[THREADS][FUNCTIONS], T tolerance) {
    for (unsigned index = 0; index < THREADS; index++) {
        T wanted[FUNCTIONS];
        evaluate(index, wanted);
        for (unsigned function = 0; function < FUNCTIONS; function++) {
            const T error = fabs(results[index][function] - wanted[function]);
            if (!(error <= tolerance * fabs(wanted[function]))) return false;
        }
    }
    return true;
}

int main() {
    mathematics<<<1, THREADS>>>();
    const cudaError_t launched = cudaLaunchCooperativeKernel((void *)groups, BLOCKS, THREADS, nullptr);
    const cudaError_t status = launched == cudaSuccess ? cudaDeviceSynchronize() : launched;
    if (status != cudaSuccess) puts(cudaGetErrorName(status));
    else if (failed_line != 0) printf("line %d\n", failed_line);
    else puts(matches_host(doubles, 1e-15) && matches_host(floats, 1e-6f) ? "fine" : "mathematics");
}
