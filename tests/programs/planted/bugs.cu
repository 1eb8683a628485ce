// Bugs between host and device that the software GPU must catch. `bugs CASE buggy` has the bug,
// and `bugs CASE correct` is its twin. Prints what went wrong, or "fine".

#include <atomic>
#include <cstdio>
#include <cstring>
#include <vector>

#include <cuda_runtime.h>

namespace {

constexpr unsigned ROUNDS = 20000;

struct Shared {
    volatile unsigned closing, padding[63];
    volatile unsigned tail;
    // The tail that the device saw in each round.
    unsigned seen[ROUNDS + 1];
};

__global__ void wait_for_tail(Shared *shared) {
    while (shared->tail == 0) __nanosleep(200);
}

__global__ void close_repeatedly(Shared *shared, bool fenced) {
    for (unsigned round = 1; round <= ROUNDS; round++) {
        shared->closing = round;
        if (fenced) __threadfence_system();
        shared->seen[round] = shared->tail;
    }
}

// A free waits for the device, so a kernel that is told to stop only afterwards never is.
const char *resident_across_a_free(Shared *shared, bool buggy) {
    void *scratch;
    cudaStream_t stream;
    cudaMalloc(&scratch, 256);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    wait_for_tail<<<1, 1, 0, stream>>>(shared);
    if (!buggy) shared->tail = 1;
    const cudaError_t freed = cudaFree(scratch);
    shared->tail = 1;
    return freed == cudaSuccess ? nullptr : cudaGetErrorName(freed);
}

// Each side stores its own counter, fences and loads the other's, so one must see the other.
bool handshakes_hold(Shared *shared, bool fenced) {
    shared->closing = shared->tail = 0;
    close_repeatedly<<<1, 1>>>(shared, fenced);
    // For each round, the last tail that the host stored without then seeing that round.
    std::vector<unsigned> unaware(ROUNDS + 1);
    for (unsigned tail = 1, closing = 0; closing < ROUNDS && tail != 0; tail++) {
        shared->tail = tail;
        std::atomic_thread_fence(std::memory_order_seq_cst);
        closing = shared->closing;
        if (closing < ROUNDS) unaware[closing + 1] = tail;
    }
    cudaDeviceSynchronize();
    for (unsigned round = 1; round <= ROUNDS; round++) {
        if (shared->seen[round] < unaware[round]) return false;
    }
    return true;
}

const char *lost_handshake_fence(Shared *shared, bool buggy) {
    // The bug shows only if the host runs during the kernel, which a busy machine may put off.
    for (int attempts = buggy ? 500 : 2; attempts > 0; attempts--) {
        if (!handshakes_hold(shared, !buggy)) return "neither side saw the other";
    }
    return nullptr;
}

} // namespace

int main(int count, char **arguments) {
    Shared *shared;
    if (count != 3 || cudaHostAlloc(&shared, sizeof *shared, cudaHostAllocMapped) != cudaSuccess) return 2;
    shared->tail = 0;
    const auto run = strcmp(arguments[1], "free") == 0 ? resident_across_a_free : lost_handshake_fence;
    const char *problem = run(shared, strcmp(arguments[2], "buggy") == 0);
    const cudaError_t status = cudaDeviceSynchronize();
    puts(problem ? problem : status == cudaSuccess ? "fine" : cudaGetErrorName(status));
}
