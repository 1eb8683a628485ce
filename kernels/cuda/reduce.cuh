// Combines k buffers in one pass, strictly in the order given, so equal inputs give equal bits on
// every rank. The destination may be one of the operands.
#pragma once

#include <string.h>

#include "arithmetic.cuh"

// Reduces the elements of one `Unit`, which lies `offset` bytes into every buffer.
template <typename Format, typename Operation, typename Unit>
__device__ __forceinline__ void reduce_unit(const ReduceArguments& job, uint64_t offset) {
    using Bits = typename Format::Bits;
    constexpr uint32_t LANES = sizeof(Unit) / sizeof(Bits), IN_FLIGHT = 2;
    const auto unit = [&](uint64_t buffer) -> Unit& { return *static_cast<Unit*>(__cvta_global_to_generic(buffer + offset)); };
    const auto operand = [&](uint32_t way) {
        const Operands& all = job.operands;
        return way == all.position ? all.own : all.others + (way - (way > all.position)) * all.stride;
    };
    const Bits flip = Operation::FLIPS ? job.flip : 0;

    typename Format::Wide totals[LANES];
    for (auto& total : totals) total = Operation::template identity<Format>();
    Bits lanes[LANES];
#pragma unroll 1
    for (uint32_t way = 0; way < job.operands.ways; way += IN_FLIGHT) {
        Unit loaded[IN_FLIGHT];
#pragma unroll
        for (uint32_t ahead = 0; ahead < IN_FLIGHT; ++ahead) {
            if (way + ahead < job.operands.ways) loaded[ahead] = unit(operand(way + ahead));
        }
#pragma unroll
        for (uint32_t ahead = 0; ahead < IN_FLIGHT; ++ahead) {
            if (way + ahead >= job.operands.ways) break;
            memcpy(lanes, &loaded[ahead], sizeof(Unit));
#pragma unroll
            for (uint32_t lane = 0; lane < LANES; ++lane) {
                totals[lane] = Operation::of(totals[lane], Format::widen(lanes[lane] ^ flip));
            }
        }
    }
#pragma unroll
    for (uint32_t lane = 0; lane < LANES; ++lane) lanes[lane] = Format::narrow(totals[lane]) ^ flip;
    Unit result;
    memcpy(&result, lanes, sizeof(Unit));
    unit(job.operands.to) = result;
}

template <typename Format, typename Operation>
__device__ __forceinline__ void reduce(const ReduceArguments& job) {
    using Bits = typename Format::Bits;
    const uint64_t thread = uint64_t(blockIdx.x) * COLLECTIVE_THREADS + threadIdx.x;
    const uint64_t threads = uint64_t(gridDim.x) * COLLECTIVE_THREADS;
    const uint64_t in_vectors = job.vectors * (sizeof(uint4) / sizeof(Bits));
#pragma unroll 1
    for (uint64_t vector = thread; vector < job.vectors; vector += threads) {
        reduce_unit<Format, Operation, uint4>(job, job.head * sizeof(Bits) + vector * sizeof(uint4));
    }
#pragma unroll 1
    for (uint64_t single = thread; single < job.elements - in_vectors; single += threads) {
        reduce_unit<Format, Operation, Bits>(job, (single < job.head ? single : single + in_vectors) * sizeof(Bits));
    }
}
