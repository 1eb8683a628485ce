// The bodies that every master has. They are ordinary kernels, and go through the rewriter like a
// program's.

#include <stdint.h>

constexpr uint32_t WORKING_THREADS = 70;

// Uses what is hardest to get right in a body: early return, a partial warp, a shuffle, shared memory
// and a barrier. kernels/src/self_test.rs computes the same on the CPU.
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

namespace {

// Stores `count` units, with several loads in flight, since they may cross the bus.
template <typename Unit, typename Load>
__device__ void store_units(char* to, uint32_t count, Load load) {
    constexpr uint32_t IN_FLIGHT = 4;
#pragma unroll 1
    for (uint32_t first = threadIdx.x; first < count; first += IN_FLIGHT * blockDim.x) {
        Unit units[IN_FLIGHT];
        for (uint32_t step = 0; step < IN_FLIGHT; ++step) {
            if (first + step * blockDim.x < count) units[step] = load(first + step * blockDim.x);
        }
        for (uint32_t step = 0; step < IN_FLIGHT; ++step) {
            if (first + step * blockDim.x < count) reinterpret_cast<Unit*>(to)[first + step * blockDim.x] = units[step];
        }
    }
}

// A range as aligned units in the middle, and fewer than 32 single bytes around them.
struct Cut {
    uint32_t head, units, tail_start;

    // `margin` bytes at either end are kept out of the units.
    __device__ Cut(const char* to, uint32_t bytes, uint32_t unit, uint32_t margin)
        : head(min(bytes, margin + uint32_t(-(uintptr_t(to) + margin) % unit))),
          units((bytes - min(bytes, head + margin)) / unit),
          tail_start(head + units * unit) {}

    // The offset of this thread's single byte, which may lie past the end.
    __device__ uint32_t edge() const { return threadIdx.x < head ? threadIdx.x : tail_start + threadIdx.x - head; }
};

}  // namespace

// One block. It touches no byte outside the two ranges, which do not overlap.
extern "C" __global__ void warpshim_copy(char* to, const char* from, uint32_t bytes) {
    const bool is_congruent = (uintptr_t(to) ^ uintptr_t(from)) % sizeof(uint4) == 0;
    const Cut cut = is_congruent ? Cut(to, bytes, sizeof(uint4), 0) : Cut(to, bytes, 4, 4);
    const char* middle = from + cut.head;
    const uint32_t skew = uintptr_t(middle) % 4;

    const bool has_edge = cut.edge() < bytes;
    const char edge = has_edge ? from[cut.edge()] : 0;
    if (is_congruent) {
        store_units<uint4>(to + cut.head, cut.units, [&](uint32_t at) { return reinterpret_cast<const uint4*>(middle)[at]; });
    } else {
        const auto* words = reinterpret_cast<const uint32_t*>(middle - skew);
        store_units<uint32_t>(to + cut.head, cut.units,
                              [&](uint32_t at) { return __funnelshift_r(words[at], words[at + 1], skew * 8); });
    }
    if (has_edge) to[cut.edge()] = edge;
}

// One block. Each aligned word gets `pattern`, or the part of it that lies in the range.
extern "C" __global__ void warpshim_fill(char* to, uint64_t pattern, uint32_t bytes) {
    const Cut cut(to, bytes, sizeof(uint4), 0);
    const uint32_t word = pattern;
    store_units<uint4>(to + cut.head, cut.units, [&](uint32_t) { return uint4{word, word, word, word}; });
    if (cut.edge() < bytes) to[cut.edge()] = word >> uintptr_t(to + cut.edge()) % 4 * 8;
}
