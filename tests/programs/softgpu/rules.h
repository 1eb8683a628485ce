// CUDA's own rules, which the software GPU and a real one must both keep.
#pragma once

#include <atomic>
#include <thread>

#include <cuda.h>

#include "cases.h"
#include "handles.h"

#define RULE(name) CASE(name, by_default())

// Long enough for work that wrongly is not held back to get somewhere. Too short only weakens a case.
inline void pause_briefly() { usleep(20000); }

__global__ void hold(const volatile unsigned *open) {
    while (!*open) __nanosleep(1000);
}

// Appends a digit to a decimal number, which so records the order of the launches.
__global__ void append(volatile unsigned *number, unsigned digit) { *number = *number * 10 + digit; }

// One word of mapped memory.
class Word {
  public:
    operator unsigned *() const { return memory_; }
    unsigned read() const { return *address(); }
    void write(unsigned value) const { *address() = value; }
    CUdeviceptr on_device() const { return reinterpret_cast<CUdeviceptr>(address()); }

  private:
    volatile unsigned *address() const { return static_cast<unsigned *>(memory_); }
    Mapped memory_{1};
};

// Loading a kernel may wait for the device, so it has to come before the device is held.
template <class... Kernels> void load(Kernels... kernels) {
    cudaFuncAttributes attributes;
    for (const void *kernel : {reinterpret_cast<const void *>(kernels)...}) {
        OK(cudaFuncGetAttributes(&attributes, kernel));
    }
}

// Holds streams back, with a running kernel, until it is opened.
class KernelGate {
  public:
    KernelGate() { load(hold, append); }
    void block(cudaStream_t stream) const { hold<<<1, 1, 0, stream>>>(open_); }
    void open() const { open_.write(1); }

    // Checks that `call` does not return while the gate is shut.
    template <class Call> void must_delay(Call call) const {
        std::thread opener([this] { pause_briefly(), open(); });
        call();
        CHECK(open_.read() == 1);
        opener.join();
    }

  private:
    Word open_;
};
