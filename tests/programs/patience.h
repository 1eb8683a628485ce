// At default settings kernels are compiled in the background, at a pace that a program cannot see.
#pragma once

#include <chrono>

#include "cases.h"

// Repeats `burst`, with pauses, for TEST_PATIENCE seconds. A runner that finds too few tasks in the
// report tries again with more. Nothing that is printed may depend on the number of bursts.
template <class Burst> void warm_up(Burst burst) {
    using Clock = std::chrono::steady_clock;
    const char *patience = getenv("TEST_PATIENCE");
    const auto end = Clock::now() + std::chrono::duration<double>(patience ? atof(patience) : 2);
    do {
        burst();
        OK(cudaStreamSynchronize(nullptr));
        usleep(100000);
    } while (Clock::now() < end);
}
