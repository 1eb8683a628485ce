// Takes a stated time on the GPU, and almost none of the software GPU's host.
#pragma once

#include <cstdint>

__device__ inline uint64_t device_time() {
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

__device__ inline void linger(unsigned microseconds) {
    for (uint64_t time = device_time(), end = time + 1000ull * microseconds; time < end; time = device_time()) {
        __nanosleep((end - time) / 2 + 1);
    }
}
