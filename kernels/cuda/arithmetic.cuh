// The types and operations that collectives reduce with.
#pragma once

#include <type_traits>

#include "collective_layout.cuh"

// A format says how an element is stored (`Bits`) and what it is computed in (`Wide`). `TOP` is the
// element that any other replaces as the least.

// Wrapping sums and products are the same for signed and unsigned.
template <typename Stored>
struct Integer {
    using Bits = Stored;
    using Wide = std::common_type_t<Stored, uint32_t>;
    static constexpr Bits TOP = Bits(-1);
    __device__ static Wide widen(Bits bits) { return bits; }
    __device__ static Bits narrow(Wide value) { return value; }
};

struct Half {
    using Bits = uint16_t;
    using Wide = float;
    static constexpr Bits TOP = 0x7fff;
    __device__ static float widen(Bits bits) {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
    __device__ static Bits narrow(float value) {
        Bits bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
    }
};

// Rounded with integers, since the instruction for it starts at sm_80.
struct Bfloat16 {
    using Bits = uint16_t;
    using Wide = float;
    static constexpr Bits TOP = 0x7fff;
    __device__ static float widen(Bits bits) { return __uint_as_float(uint32_t(bits) << 16); }
    __device__ static Bits narrow(float value) {
        const uint32_t bits = __float_as_uint(value);
        return value != value ? TOP : Bits((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
};

struct Float {
    using Bits = uint32_t;
    using Wide = float;
    static constexpr Bits TOP = 0x7fffffff;
    __device__ static float widen(Bits bits) { return __uint_as_float(bits); }
    __device__ static Bits narrow(float value) { return __float_as_uint(value); }
};

struct Double {
    using Bits = uint64_t;
    using Wide = double;
    static constexpr Bits TOP = 0x7fffffffffffffff;
    __device__ static double widen(Bits bits) { return __longlong_as_double(bits); }
    __device__ static Bits narrow(double value) { return __double_as_longlong(value); }
};

struct Sum {
    static constexpr bool FLIPS = false;
    // Only the negative zero leaves a negative zero as it is.
    template <typename Format> __device__ static auto identity() { return -typename Format::Wide(0); }
    template <typename Wide> __device__ static Wide of(Wide a, Wide b) { return a + b; }
};

struct Product {
    static constexpr bool FLIPS = false;
    template <typename Format> __device__ static auto identity() { return typename Format::Wide(1); }
    template <typename Wide> __device__ static Wide of(Wide a, Wide b) { return a * b; }
};

// Flipping bits turns the maximum, and the signed order, into this. A number beats a NaN, as in NCCL.
struct Least {
    static constexpr bool FLIPS = true;
    template <typename Format> __device__ static auto identity() { return Format::widen(Format::TOP); }
    template <typename Wide> __device__ static Wide of(Wide a, Wide b) { return min(a, b); }
};

// As in NCCL, floats are weighted before their sum, and the wrapped sum of integers is divided.
struct Average : Sum {
    // These round on their own, so that no compiler fuses them with the sum on one architecture only.
    __device__ static float weighted(float value, double weight) { return __fmul_rn(value, float(weight)); }
    __device__ static double weighted(double value, double weight) { return __dmul_rn(value, weight); }
    template <typename Wide> __device__ static Wide weighted(Wide value, double) { return value; }

    // `sign` is the bit that makes a number negative, if it has one.
    template <typename Bits> __device__ static Bits divided(Bits sum, uint32_t count, Bits sign) {
        const Bits quotient = Bits(sum & sign ? -sum : sum) / count;
        return sum & sign ? -quotient : quotient;
    }
};
