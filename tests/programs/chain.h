// A chain of dependent narrow launches, with the CPU's result kept beside it.
#pragma once

#include "cases.h"

// Each element takes in its neighbour's last value, which another warp or block wrote.
extern "C" __global__ void stir(unsigned *to, const unsigned *from, unsigned count, unsigned salt) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) to[i] = mix(from[i] + from[(i + 37) % count], salt);
}

inline Words stirred(const Words &from, unsigned salt) {
    Words to(from.size());
    for (size_t i = 0; i < to.size(); i++) to[i] = mix(from[i] + from[(i + 37) % from.size()], salt);
    return to;
}

// `Memory` is Buffer<> or Mapped.
template <class Memory> class Chain {
  public:
    explicit Chain(unsigned seed = 1, unsigned count = 96)
        : expected_(noise(count, seed)), even_(expected_), odd_(count) {}

    // Queues `steps` launches. Threads past the chain's length do nothing, so any width is right.
    void launch(int steps, cudaStream_t stream = nullptr, unsigned least_threads = 0) {
        const unsigned count = expected_.size();
        const unsigned blocks = ((count > least_threads ? count : least_threads) + 63) / 64;
        for (int step = 0; step < steps; step++) {
            const unsigned *from = current();
            expected_ = stirred(expected_, ++steps_);
            stir<<<blocks, 64, 0, stream>>>(current(), from, count, steps_);
            OK(cudaGetLastError());
        }
    }

    void launch_wide(cudaStream_t stream = nullptr) { launch(1, stream, 4097); }

    // Where the last launch leaves its result, and what that will be.
    unsigned *current() const { return latest(); }
    const Words &expected() const { return expected_; }
    size_t bytes() const { return expected_.size() * sizeof(unsigned); }

    void require_done(const char *label) const { require_equal(label, latest().read(), expected_); }
    void verify(const char *label) const { ::verify(label, latest().read(), expected_); }

  private:
    const Memory &latest() const { return steps_ % 2 ? odd_ : even_; }

    Words expected_;
    Memory even_, odd_;
    unsigned steps_ = 0;
};

using DeviceChain = Chain<Buffer<>>;
using MappedChain = Chain<Mapped>;

// Under `always` a kernel joins the master only while the context is idle. Cases that will keep
// it busy call this first.
inline void introduce_chain() {
    MappedChain chain;
    chain.launch(1);
    OK(cudaDeviceSynchronize());
    chain.require_done("introduction");
}
