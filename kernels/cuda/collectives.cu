// The local steps of a collective's schedule, and whole collectives inside a node.

#include "direct.cuh"
#include "permute.cuh"
#include "reduce.cuh"

#define KERNEL extern "C" __global__ __launch_bounds__(COLLECTIVE_THREADS) void

#define REDUCTIONS(name, Format)                                                         \
    KERNEL warpshim_sum_##name(const ReduceArguments job) { reduce<Format, Sum>(job); }         \
    KERNEL warpshim_product_##name(const ReduceArguments job) { reduce<Format, Product>(job); } \
    KERNEL warpshim_least_##name(const ReduceArguments job) { reduce<Format, Least>(job); }

REDUCTIONS(b8, Integer<uint8_t>)
REDUCTIONS(b32, Integer<uint32_t>)
REDUCTIONS(b64, Integer<uint64_t>)
REDUCTIONS(f16, Half)
REDUCTIONS(bf16, Bfloat16)
REDUCTIONS(f32, Float)
REDUCTIONS(f64, Double)

KERNEL warpshim_permute_1(const PermuteArguments job) { permute<uint8_t>(job); }
KERNEL warpshim_permute_2(const PermuteArguments job) { permute<uint16_t>(job); }
KERNEL warpshim_permute_4(const PermuteArguments job) { permute<uint32_t>(job); }
KERNEL warpshim_permute_8(const PermuteArguments job) { permute<uint64_t>(job); }
KERNEL warpshim_permute_16(const PermuteArguments job) { permute<uint4>(job); }

KERNEL warpshim_direct(const DirectArguments job) { direct::run(job); }
