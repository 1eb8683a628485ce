// A chain of dependent launches whose shapes, shared memory and barriers vary by seed.
#pragma once

#include "cases.h"

template <int COUNT> struct Table {
    unsigned words[COUNT];
};

constexpr unsigned RELAY_WORDS = 700;

__host__ __device__ inline unsigned relay_source(unsigned index) { return (index + 333) % RELAY_WORDS; }

// Any shape gives the same result, and each word depends on one that some other block wrote.
template <int SALTS, bool TOGETHER> __global__ void relay(unsigned *to, const unsigned *from, Table<SALTS> salts) {
    extern __shared__ unsigned staged[];
    for (unsigned first = blockIdx.x * blockDim.x; first < RELAY_WORDS; first += gridDim.x * blockDim.x) {
        const unsigned i = first + threadIdx.x;
        if (i >= RELAY_WORDS) return;
        unsigned word = from[relay_source(i)];
        if (TOGETHER) {
            const unsigned opposite = min(blockDim.x, RELAY_WORDS - first) - 1 - threadIdx.x;
            staged[opposite] = from[relay_source(first + opposite)];
            __syncthreads();
            word = staged[threadIdx.x];
            __syncthreads();
        }
        to[i] = mix(word, salts.words[i % SALTS]);
    }
}

// Its launches with barriers have `LONG_SALTS` words of parameters.
template <int LONG_SALTS> class Relay {
  public:
    // Under `always` a kernel joins the master only while the context is idle.
    static void introduce() {
        Relay first;
        for (unsigned seed : {0u, ~0u}) {
            first.launch(seed, nullptr);
            OK(cudaDeviceSynchronize());
        }
    }

    void launch(unsigned seed, cudaStream_t stream) {
        seed >> 31 ? launch<LONG_SALTS, true>(seed, stream) : launch<1, false>(seed, stream);
    }

    void verify() const { ::verify("relayed", buffers_[steps_ % 2].read(), expected_); }

  private:
    template <int SALTS, bool TOGETHER> void launch(unsigned seed, cudaStream_t stream) {
        const unsigned sizes[] = {20, 32, 64, 100, 256, 700}, threads = sizes[seed % 6];
        const unsigned blocks = seed / 6 % 3 ? 1 + seed / 18 % (4096 / threads) : 1;
        const unsigned shared = TOGETHER ? threads * 4 + seed / 7 % 3 * 15000 : 0;
        Table<SALTS> salts;
        memcpy(salts.words, noise(SALTS, seed).data(), sizeof salts);
        const unsigned *from = buffers_[steps_++ % 2];
        relay<SALTS, TOGETHER><<<blocks, threads, shared, stream>>>(buffers_[steps_ % 2], from, salts);
        const Words before = expected_;
        for (unsigned i = 0; i < RELAY_WORDS; i++) expected_[i] = mix(before[relay_source(i)], salts.words[i % SALTS]);
    }

    Words expected_ = noise(RELAY_WORDS);
    Buffer<> buffers_[2] = {Buffer<>(expected_), Buffer<>(RELAY_WORDS)};
    unsigned steps_ = 0;
};
