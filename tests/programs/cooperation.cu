// Barriers, shuffles and votes, with all threads present and with some gone.
//
// A kernel is a way of leaving early crossed with a step in which threads exchange values. Its
// input says when each thread leaves, and which thread that is still there it listens to.
#include "cases.h"

constexpr unsigned FULL = 0xffffffff, ROUNDS = 4;

// The threads of one block that take part in a round, as the CPU sees them.
struct Peers {
    const unsigned *values, *lifetimes;
    unsigned threads, round;

    bool present(unsigned thread) const { return thread < threads && lifetimes[thread] > round; }

    // Of those present in [first, first + count): how many there are, and how many hold an odd value.
    uint2 census(unsigned first, unsigned count) const {
        uint2 found = {0, 0};
        for (unsigned i = first; i < first + count; i++) {
            if (present(i)) found.x++, found.y += values[i] & 1;
        }
        return found;
    }
};

struct Barrier {
    static constexpr bool WITHIN_WARP = false;
    __device__ static unsigned run(unsigned value, unsigned partner) {
        __shared__ unsigned board[1024];
        board[threadIdx.x] = value;
        __syncthreads();
        value = mix(value, board[partner]);
        __syncthreads();
        return value;
    }
    static unsigned model(const Peers &peers, unsigned me, unsigned partner) {
        return mix(peers.values[me], peers.values[partner]);
    }
};

struct CountingBarriers {
    static constexpr bool WITHIN_WARP = false;
    __device__ static unsigned run(unsigned value, unsigned) {
        const unsigned odd = __syncthreads_count(value & 1);
        const unsigned all = __syncthreads_and(value & 1) != 0, any = __syncthreads_or(value & 1) != 0;
        return mix(value, odd * 8 + all * 4 + any * 2 + (__syncthreads_and(value != 0) != 0));
    }
    static unsigned model(const Peers &peers, unsigned me, unsigned) {
        const uint2 found = peers.census(0, peers.threads);
        return mix(peers.values[me], found.y * 8 + (found.x == found.y) * 4 + (found.y > 0) * 2 + 1);
    }
};

struct Shuffle {
    static constexpr bool WITHIN_WARP = true;
    __device__ static unsigned run(unsigned value, unsigned partner) {
        const int me = threadIdx.x, distance = int(partner) - me;
        const unsigned down = __shfl_down_sync(FULL, value, max(distance, 0));
        const unsigned up = __shfl_up_sync(FULL, value, max(-distance, 0));
        const unsigned crossed = __shfl_xor_sync(FULL, value, partner ^ me);
        return mix(mix(__shfl_sync(FULL, value, partner), crossed), up + down);
    }
    static unsigned model(const Peers &peers, unsigned me, unsigned partner) {
        const unsigned heard = peers.values[partner];
        return mix(mix(heard, heard), heard + peers.values[me]);
    }
};

struct Votes {
    static constexpr bool WITHIN_WARP = true;
    __device__ static unsigned run(unsigned value, unsigned) {
        const unsigned all = __all_sync(FULL, value & 1) != 0, any = __any_sync(FULL, value & 1) != 0;
        const unsigned unanimous = (__all_sync(FULL, value != 0) != 0) + (__uni_sync(FULL, value != 0) != 0);
        return mix(mix(value, __ballot_sync(FULL, value & 1)), unanimous * 4 + all * 2 + any);
    }
    static unsigned model(const Peers &peers, unsigned me, unsigned) {
        const unsigned first = me / 32 * 32;
        const uint2 found = peers.census(first, 32);
        unsigned ballot = 0;
        for (unsigned lane = 0; lane < 32; lane++) ballot |= peers.census(first + lane, 1).y << lane;
        return mix(mix(peers.values[me], ballot), 8 + (found.x == found.y) * 2 + (found.y > 0));
    }
};

struct WarpBarrier : Barrier {
    static constexpr bool WITHIN_WARP = true;
    __device__ static unsigned run(unsigned value, unsigned partner) {
        __shared__ unsigned board[1024];
        board[threadIdx.x] = value;
        __syncwarp();
        value = mix(value, board[partner]);
        __syncwarp();
        return value;
    }
};

// Lanes that are gone must answer for both kinds in turn.
struct ShuffleThenBarrier {
    static constexpr bool WITHIN_WARP = true;
    __device__ static unsigned run(unsigned value, unsigned partner) {
        const unsigned heard = __shfl_sync(FULL, value, partner);
        const unsigned odd = __syncthreads_count(value & 1);
        return mix(__shfl_sync(FULL, value + odd, partner), heard + value);
    }
    static unsigned model(const Peers &peers, unsigned me, unsigned partner) {
        const unsigned heard = peers.values[partner];
        return mix(heard + peers.census(0, peers.threads).y, heard + peers.values[me]);
    }
};

// As in a block's reduction: some warps shuffle while the rest go straight to the barrier.
struct ShuffleInSomeWarps {
    static constexpr bool WITHIN_WARP = true;
    __device__ static unsigned run(unsigned value, unsigned partner) {
        const unsigned odd = value & 1;
        if (threadIdx.x / 32 % 2 == 0) value = mix(value, __shfl_sync(FULL, value, partner));
        return mix(value, __syncthreads_count(odd));
    }
    static unsigned model(const Peers &peers, unsigned me, unsigned partner) {
        const unsigned value = me / 32 % 2 ? peers.values[me] : mix(peers.values[me], peers.values[partner]);
        return mix(value, peers.census(0, peers.threads).y);
    }
};

// The lanes of one warp meet from the two arms of a branch.
struct ShuffleInBothArms {
    static constexpr bool WITHIN_WARP = true;
    __device__ static unsigned run(unsigned value, unsigned partner) {
        if (value & 1) return mix(value, __shfl_sync(FULL, value, partner));
        return value * 5 - __shfl_sync(FULL, value, partner);
    }
    static unsigned model(const Peers &peers, unsigned me, unsigned partner) {
        const unsigned value = peers.values[me], heard = peers.values[partner];
        return value & 1 ? mix(value, heard) : value * 5 - heard;
    }
};

struct Match {
    static constexpr bool WITHIN_WARP = true;
    __device__ static unsigned run(unsigned value, unsigned) { return mix(value, __match_any_sync(FULL, value % 3)); }
    static unsigned model(const Peers &peers, unsigned me, unsigned) {
        unsigned alike = 0;
        for (unsigned lane = 0, other = me / 32 * 32; lane < 32; lane++, other++) {
            if (peers.present(other) && peers.values[other] % 3 == peers.values[me] % 3) alike |= 1u << lane;
        }
        return mix(peers.values[me], alike);
    }
};

struct Input {
    unsigned *values;
    const unsigned *lifetimes, *partners;

    __device__ unsigned me() const { return blockIdx.x * blockDim.x + threadIdx.x; }
    __device__ bool leaves(unsigned round) const { return round >= lifetimes[me()]; }
    template <class Step> __device__ void step(unsigned round) const {
        values[me()] = Step::run(values[me()], partners[me() * ROUNDS + round]);
    }
};

template <class Step> __global__ void return_in_line(Input input, unsigned) {
#pragma unroll
    for (unsigned round = 0; round < ROUNDS; round++) {
        if (input.leaves(round)) return;
        input.step<Step>(round);
    }
}

template <class Step> __global__ void return_in_loop(Input input, unsigned rounds) {
#pragma unroll 1
    for (unsigned round = 0; round < rounds; round++) {
        if (input.leaves(round)) return;
        input.step<Step>(round);
    }
}

template <class Step> __noinline__ __device__ bool step_unless_leaving(Input input, unsigned round) {
    if (input.leaves(round)) return false;
    input.step<Step>(round);
    return true;
}

template <class Step> __global__ void return_from_function(Input input, unsigned rounds) {
    for (unsigned round = 0; round < rounds && step_unless_leaving<Step>(input, round);) round++;
}

template <class Step> __global__ void exit_in_kernel(Input input, unsigned rounds) {
    for (unsigned round = 0; round < rounds; round++) {
        if (input.leaves(round)) asm volatile("exit;");
        input.step<Step>(round);
    }
}

__noinline__ __device__ void exit_if(bool leaving) {
    if (leaving) asm volatile("exit;");
}

template <class Step> __global__ void exit_in_function(Input input, unsigned rounds) {
    for (unsigned round = 0; round < rounds; round++) {
        exit_if(input.leaves(round));
        input.step<Step>(round);
    }
}

// Each block of a launch has its own pattern of who stays for how many rounds.
constexpr unsigned PATTERNS = 8;

static unsigned lifetime(unsigned pattern, unsigned thread, unsigned threads) {
    switch (pattern % PATTERNS) {
    case 0: return mix(thread, threads) % (ROUNDS + 1);
    case 1: return ROUNDS;
    case 2: return thread / 32 % 2 ? ROUNDS : 0;
    case 3: return thread < threads * 2 / 3 ? ROUNDS : 0;
    case 4: return thread + 1 == threads ? ROUNDS : 0;
    case 5: return thread % 32 ? ROUNDS : 1;
    case 6: return (thread / 32 + 1) % (ROUNDS + 1);
    default: return 0;
    }
}

template <class Step> static unsigned choose_partner(const Peers &peers, unsigned me) {
    const unsigned span = Step::WITHIN_WARP ? 32 : peers.threads, first = me / span * span;
    unsigned offset = mix(me, peers.round + 1) % span;
    while (!peers.present(first + offset)) offset = (offset + 1) % span;
    return first + offset;
}

template <class Step>
static void check_shape(const char *label, void (*kernel)(Input, unsigned), unsigned blocks, unsigned threads) {
    const Words input = noise(blocks * threads, threads);
    Words wanted = input, lifetimes(input.size()), partners(input.size() * ROUNDS);
    for (unsigned i = 0; i < input.size(); i++) lifetimes[i] = lifetime(i / threads, i % threads, threads);
    for (unsigned round = 0; round < ROUNDS; round++) {
        const Words before = wanted;
        for (unsigned i = 0; i < input.size(); i++) {
            const unsigned me = i % threads;
            const Peers peers = {&before[i - me], &lifetimes[i - me], threads, round};
            if (!peers.present(me)) continue;
            wanted[i] = Step::model(peers, me, partners[i * ROUNDS + round] = choose_partner<Step>(peers, me));
        }
    }
    Buffer<> values(input), device_lifetimes(lifetimes), device_partners(partners);
    kernel<<<blocks, threads>>>({values, device_lifetimes, device_partners}, ROUNDS);
    verify((label + (" of " + std::to_string(threads))).c_str(), values.read(), wanted);
}

template <class Step> static void check_shapes(const char *label, void (*kernel)(Input, unsigned)) {
    check_shape<Step>(label, kernel, 3 * PATTERNS, 19);
    check_shape<Step>(label, kernel, 2 * PATTERNS, 128);
    check_shape<Step>(label, kernel, PATTERNS, 75);
    check_shape<Step>(label, kernel, 3, 1024);
}

#define LEAVING(way, name, Step) \
    CASE(way##_before_##name, resident(4)) { check_shapes<Step>(#name, way<Step>); }

LEAVING(return_in_line, a_barrier, Barrier)
LEAVING(return_in_line, counting_barriers, CountingBarriers)
LEAVING(return_in_line, shuffles, Shuffle)
LEAVING(return_in_line, votes, Votes)
LEAVING(return_in_line, a_warp_barrier, WarpBarrier)
LEAVING(return_in_line, a_shuffle_and_a_barrier, ShuffleThenBarrier)
LEAVING(return_in_loop, a_barrier, Barrier)
LEAVING(return_in_loop, counting_barriers, CountingBarriers)
LEAVING(return_in_loop, shuffles, Shuffle)
LEAVING(return_in_loop, votes, Votes)
LEAVING(return_in_loop, a_shuffle_and_a_barrier, ShuffleThenBarrier)
LEAVING(return_in_loop, a_shuffle_in_some_warps, ShuffleInSomeWarps)
LEAVING(return_in_loop, a_shuffle_in_both_arms, ShuffleInBothArms)
LEAVING(return_in_loop, a_match, Match)
LEAVING(return_from_function, a_barrier, Barrier)
LEAVING(return_from_function, votes, Votes)
LEAVING(return_from_function, a_shuffle_and_a_barrier, ShuffleThenBarrier)
LEAVING(exit_in_kernel, a_barrier, Barrier)
LEAVING(exit_in_kernel, a_shuffle_and_a_barrier, ShuffleThenBarrier)
LEAVING(exit_in_function, a_shuffle_and_a_barrier, ShuffleThenBarrier)
