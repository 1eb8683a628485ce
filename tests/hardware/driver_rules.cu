// Asks the driver what its documents leave open, and prints the answers as JSON.
#include <atomic>
#include <cstdio>
#include <thread>

#include <unistd.h>

static void check(cudaError_t status) {
    if (status != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorName(status)), _exit(1);
}

// Whether `asked`, which is empty, counts as busy while `held` is. Another thread holds it, so that
// a per-thread stream is not the asker's own.
static bool covers(cudaStream_t asked, cudaStream_t held) {
    static std::atomic<bool> queued, open;
    queued = open = false;
    std::thread holder([&] {
        check(cudaLaunchHostFunc(held, [](void *) { while (!open) usleep(100); }, nullptr));
        queued = true;
        while (!open) usleep(100);
    });
    while (!queued) usleep(100);
    const bool is_busy = cudaStreamQuery(asked) == cudaErrorNotReady;
    open = true;
    holder.join();
    check(cudaDeviceSynchronize());
    return is_busy;
}

__constant__ unsigned constant;

__global__ void store(unsigned *to, unsigned value) { *to = value; }
__global__ void count_stale(unsigned *stale, unsigned wanted) { *stale += constant != wanted; }

// How often a kernel reads the old value of a constant that the kernel before it stored to.
static unsigned stale_constants(unsigned rounds) {
    unsigned *address, *counter, stale;
    check(cudaGetSymbolAddress(reinterpret_cast<void **>(&address), constant));
    check(cudaMalloc(&counter, sizeof stale));
    check(cudaMemset(counter, 0, sizeof stale));
    for (unsigned round = 1; round <= rounds; round++) {
        store<<<1, 1>>>(address, round);
        count_stale<<<1, 1>>>(counter, round);
    }
    check(cudaMemcpy(&stale, counter, sizeof stale, cudaMemcpyDeviceToHost));
    return stale;
}

int main() {
    cudaStream_t blocking;
    check(cudaStreamCreate(&blocking));
    printf(R"({"legacy_covers_blocking":%d,)", covers(cudaStreamLegacy, blocking));
    printf(R"("legacy_covers_per_thread":%d,)", covers(cudaStreamLegacy, cudaStreamPerThread));
    printf(R"("blocking_covers_legacy":%d,)", covers(blocking, cudaStreamLegacy));
    printf("\"stale_constants\":%u}\n", stale_constants(1000));
}
