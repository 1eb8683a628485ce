// A collective among the GPUs of one node, in one kernel. Each thread writes its data straight into its
// peers' inboxes, and polls its own for theirs. docs/internals/collectives.md has the argument.
//
// Each block serves one channel, which has its own lines in each inbox and its own count of steps, the epoch.
#pragma once

#include "arithmetic.cuh"

namespace direct {

constexpr uint32_t WORD_BYTES = sizeof(uint64_t);
// A look at the host's memory costs a trip over the bus.
constexpr uint32_t POLLS_BETWEEN_LOOKS = 256;

using Words = uint64_t[DIRECT_PEERS];

// Only 8 bytes are sure to arrive together, so each half has 4 of data and the epoch.
struct Line {
    uint64_t low, high;

    __device__ static Line of(uint64_t word, uint32_t epoch) {
        return {uint64_t(epoch) << 32 | uint32_t(word), uint64_t(epoch) << 32 | word >> 32};
    }
    __device__ bool is_of(uint32_t epoch) const { return low >> 32 == epoch && high >> 32 == epoch; }
    __device__ uint64_t word() const { return high << 32 | uint32_t(low); }

    __device__ void store(uint64_t at) const {
        asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(at), "l"(low), "l"(high) : "memory");
    }
    __device__ void load(uint64_t at) {
        asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];" : "=l"(low), "=l"(high) : "l"(at) : "memory");
    }
};

template <typename T> __device__ T& at(uint64_t address) { return *static_cast<T*>(__cvta_global_to_generic(address)); }

// The word that lies `start` bytes into a part. Buffers may have any alignment, and parts any size.
__device__ __forceinline__ uint64_t load_word(uint64_t buffer, const DirectPart& part, uint64_t start) {
    const uint64_t address = buffer + part.offset + start;
    if (start + WORD_BYTES <= part.bytes && address % WORD_BYTES == 0) return at<uint64_t>(address);
    uint64_t word = 0;
#pragma unroll 1
    for (uint32_t byte = 0; byte < WORD_BYTES && start + byte < part.bytes; ++byte) {
        word |= uint64_t(at<uint8_t>(address + byte)) << 8 * byte;
    }
    return word;
}

__device__ __forceinline__ void store_word(uint64_t buffer, const DirectPart& part, uint64_t start, uint64_t word) {
    const uint64_t address = buffer + part.offset + start;
    if (start + WORD_BYTES <= part.bytes && address % WORD_BYTES == 0) return void(at<uint64_t>(address) = word);
#pragma unroll 1
    for (uint32_t byte = 0; byte < WORD_BYTES && start + byte < part.bytes; ++byte) {
        at<uint8_t>(address + byte) = word >> 8 * byte;
    }
}

struct Channel {
    const DirectArguments& job;
    uint32_t number;
    uint32_t epoch;
    // What the host has last been seen to say in `DirectSignals::gone`.
    uint32_t gone;

    __device__ uint32_t all() const { return (1u << job.peer_count) - 1; }

    // One step: sends `words` to the peers in `sending`, and replaces them by those of the peers in `missing`.
    __device__ __forceinline__ void exchange(Words& words, uint32_t sending, uint32_t missing) {
        // The first thread's line tells a peer that this block has left the half that the peer writes next.
        // Now and then all lines go, so that none is old enough to be taken for new when the epoch wraps.
        if (threadIdx.x == 0 || epoch % DIRECT_REFRESH_PERIOD < 2) sending = missing = all();
        // What a rank has worked out since its own abort is not the result.
        if (gone & DIRECT_ABORTED) sending = 0;
        const uint32_t half = epoch % 2;
        const uint32_t place = ((half * DIRECT_BLOCKS + number) * COLLECTIVE_THREADS + threadIdx.x) * sizeof(Line);
#pragma unroll
        for (uint32_t peer = 0; peer < DIRECT_PEERS; ++peer) {
            if (sending >> peer & 1) Line::of(words[peer], epoch).store(job.peers[peer].slot + place);
        }
        for (uint32_t polls = 1; missing != 0; ++polls) {
            poll(job.inbox + place, words, missing);
            // Those who are left are still waited for, or their next lines could overtake these.
            if (missing & gone) give_up(words, missing);
            if (polls % POLLS_BETWEEN_LOOKS == 0) gone = look();
        }
        ++epoch;
        __syncthreads();
    }

    // All the loads are in flight together.
    __device__ __forceinline__ void poll(uint64_t first, Words& words, uint32_t& missing) const {
        Line lines[DIRECT_PEERS];
#pragma unroll
        for (uint32_t peer = 0; peer < DIRECT_PEERS; ++peer) {
            if (missing >> peer & 1) lines[peer].load(first + peer * DIRECT_SLOT_BYTES);
        }
#pragma unroll
        for (uint32_t peer = 0; peer < DIRECT_PEERS; ++peer) {
            if (missing >> peer & 1 && lines[peer].is_of(epoch)) words[peer] = lines[peer].word(), missing ^= 1u << peer;
        }
    }

    // Acquire: the poll that follows sees all that a peer sent before it left.
    __device__ uint32_t look() const {
        uint32_t value;
        asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(job.signals + offsetof(DirectSignals, gone)) : "memory");
        return value;
    }

    // What is missing becomes all ones, so that a float sum is NaN and does not pass for a result.
    __device__ __forceinline__ void give_up(Words& words, uint32_t& missing) const {
        asm volatile("st.relaxed.sys.global.u32 [%0], 1;" ::"l"(job.signals + offsetof(DirectSignals, has_failed)) : "memory");
#pragma unroll
        for (uint32_t peer = 0; peer < DIRECT_PEERS; ++peer) {
            if ((missing & gone) >> peer & 1) words[peer] = ~0ull;
        }
        missing &= ~gone;
    }
};

// Combines the members' words in their order, so that every rank gets the same bits.
template <typename Format, typename Operation>
__device__ __forceinline__ uint64_t fold(const DirectArguments& job, uint64_t own, Words& words) {
    using Bits = typename Format::Bits;
    constexpr bool AVERAGES = std::is_same_v<Operation, Average>;
    constexpr uint32_t LANES = WORD_BYTES / sizeof(Bits), LANE_BITS = 8 * sizeof(Bits);
    const Bits flip = Operation::FLIPS ? job.flip : 0;
    const uint32_t members = job.peer_count + 1;

    typename Format::Wide totals[LANES];
    for (auto& total : totals) total = Operation::template identity<Format>();
#pragma unroll 1
    for (uint32_t member = 0; member < members; ++member) {
        const uint64_t word = member == job.position ? own : words[0];
        // Shifting keeps the words in registers, which an index would not.
#pragma unroll
        for (uint32_t peer = 1; peer < DIRECT_PEERS && member != job.position; ++peer) words[peer - 1] = words[peer];
#pragma unroll
        for (uint32_t lane = 0; lane < LANES; ++lane) {
            auto value = Format::widen(Bits(word >> lane * LANE_BITS) ^ flip);
            if constexpr (AVERAGES) value = Average::weighted(value, job.weight);
            totals[lane] = Operation::of(totals[lane], value);
        }
    }
    uint64_t result = 0;
#pragma unroll
    for (uint32_t lane = 0; lane < LANES; ++lane) {
        Bits bits = Format::narrow(totals[lane]) ^ flip;
        if constexpr (AVERAGES && std::is_integral_v<typename Format::Wide>) bits = Average::divided<Bits>(bits, members, job.flip);
        result |= uint64_t(bits) << lane * LANE_BITS;
    }
    return result;
}

template <typename Format>
__device__ __forceinline__ uint64_t fold_as(const DirectArguments& job, uint64_t own, Words& words) {
    switch (job.operation) {
    case 0: return fold<Format, Sum>(job, own, words);
    case 1: return fold<Format, Product>(job, own, words);
    case 2: return fold<Format, Least>(job, own, words);
    default: return fold<Format, Average>(job, own, words);
    }
}

// The numbers are those of kernels/src/collective/arithmetic.rs.
__device__ __forceinline__ uint64_t fold(const DirectArguments& job, uint64_t own, Words& words) {
    switch (job.format) {
    case 0: return fold_as<Integer<uint8_t>>(job, own, words);
    case 1: return fold_as<Integer<uint32_t>>(job, own, words);
    case 2: return fold_as<Integer<uint64_t>>(job, own, words);
    case 3: return fold_as<Half>(job, own, words);
    case 4: return fold_as<Bfloat16>(job, own, words);
    case 5: return fold_as<Float>(job, own, words);
    default: return fold_as<Double>(job, own, words);
    }
}

// Blocks may start in any order, and need not all be resident. Taking the channels in order, every rank serves the
// lowest one that is unfinished anywhere.
__device__ __forceinline__ uint32_t take_channel(uint32_t& taken) {
    __shared__ uint32_t number;
    if (gridDim.x == 1) return 0;
    if (threadIdx.x == 0) number = atomicInc(&taken, gridDim.x - 1);
    __syncthreads();
    return number;
}

// A thread reads each word of the source before it writes the same word of the target, so they may be one buffer.
__device__ __forceinline__ void run(const DirectArguments& job) {
    constexpr uint32_t STEP_BYTES = COLLECTIVE_THREADS * WORD_BYTES;
    DirectCounts& counts = at<DirectCounts>(job.inbox + DIRECT_PEERS * DIRECT_SLOT_BYTES);
    const uint32_t number = take_channel(counts.taken);
    Channel channel = {job, number, counts.epochs[number], 0};

#pragma unroll 1
    for (uint64_t first = number * STEP_BYTES; first < job.longest; first += gridDim.x * STEP_BYTES) {
        const uint64_t start = first + threadIdx.x * WORD_BYTES;
        const uint32_t if_own = start < job.own.bytes ? channel.all() : 0;
        uint32_t owners = 0;
#pragma unroll
        for (uint32_t peer = 0; peer < DIRECT_PEERS; ++peer) owners |= uint32_t(start < job.peers[peer].part.bytes) << peer;

        Words words = {};
        uint64_t own = load_word(job.source, job.own, start);
        if (job.reduces) {
#pragma unroll
            for (uint32_t peer = 0; peer < DIRECT_PEERS; ++peer) {
                words[peer] = job.is_one_part ? own : load_word(job.source, job.peers[peer].part, start);
            }
            channel.exchange(words, owners, if_own);
            own = fold(job, own, words);
        }
        if (job.reduces || job.source != job.target) store_word(job.target, job.own, start, own);
        if (job.gathers) {
            for (uint64_t& word : words) word = own;
            channel.exchange(words, if_own, owners);
#pragma unroll
            for (uint32_t peer = 0; peer < DIRECT_PEERS; ++peer) store_word(job.target, job.peers[peer].part, start, words[peer]);
        }
    }
    if (threadIdx.x == 0) counts.epochs[number] = channel.epoch;
}

}  // namespace direct
