// Copies equal blocks from the scratch to their places in the output.
#pragma once

#include "collective_layout.cuh"

// The grid is a multiple of the number of moves.
template <typename Unit>
__device__ __forceinline__ void permute(const PermuteArguments& job) {
    const uint32_t moves = job.moves, move = blockIdx.x % moves, source = job.sources[move];
    if (source == NO_SOURCE) return;
    const auto unit = [](uint64_t address) -> Unit& { return *static_cast<Unit*>(__cvta_global_to_generic(address)); };
    const uint64_t to = job.to + move * job.stride, from = job.from + source * job.block_bytes;
    const uint64_t step = uint64_t(gridDim.x / moves) * COLLECTIVE_THREADS * sizeof(Unit);

    uint64_t offset = (uint64_t(blockIdx.x / moves) * COLLECTIVE_THREADS + threadIdx.x) * sizeof(Unit);
#pragma unroll 1
    for (; offset < job.block_bytes; offset += step) unit(to + offset) = unit(from + offset);
}
