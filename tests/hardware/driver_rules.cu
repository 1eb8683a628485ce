// Asks the driver what its documents leave open, and prints the answers as JSON.
#include <atomic>
#include <cstdio>
#include <thread>

#include <cuda.h>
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

static void check(CUresult status) { check(cudaError_t(status)); }

__global__ void spin(volatile unsigned *stage) {
    *stage = 1;
    while (*stage == 1) __nanosleep(1000);
}

// Whether `call`, made in `context`, waits for a kernel of device 0's primary context.
template <class Call> static bool waits_for_the_primary(CUcontext context, Call call) {
    volatile unsigned *stage;
    check(cudaHostAlloc(const_cast<unsigned **>(&stage), sizeof *stage, cudaHostAllocMapped));
    *stage = 0;
    spin<<<1, 1>>>(stage);
    while (*stage == 0) usleep(100);
    std::atomic<bool> returned{false};
    std::thread timer([&] {
        for (int milliseconds = 0; milliseconds < 500 && !returned; milliseconds++) usleep(1000);
        *stage = 2;
    });
    check(cuCtxPushCurrent(context));
    check(call());
    const bool waited = *stage == 2;
    returned = true;
    timer.join();
    check(cuCtxPopCurrent(&context));
    check(cudaDeviceSynchronize());
    return waited;
}

// The calls that load and unload a master, from a second context on `device`.
static void print_waits(const char *where, CUdevice device) {
    static const char ptx[] = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry empty() { ret; }";
    alignas(4096) static char pages[1 << 16];
    CUcontext context;
    CUmodule module;
    CUfunction function;
#if CUDA_VERSION >= 13000
    check(cuCtxCreate(&context, nullptr, 0, device));
#else
    check(cuCtxCreate(&context, 0, device));
#endif
    // Compiling is slow the first time, and would pass for waiting.
    check(cuModuleLoadData(&module, ptx));
    check(cuCtxPopCurrent(&context));
    const auto print = [&](const char *name, auto call) {
        printf(R"("waits: %s, %s":%d,)", name, where, waits_for_the_primary(context, call));
    };
    print("cuMemHostRegister", [&] { return cuMemHostRegister(pages, sizeof pages, CU_MEMHOSTREGISTER_DEVICEMAP); });
    print("cuMemHostUnregister", [&] { return cuMemHostUnregister(pages); });
    print("cuModuleLoadData", [&] { return cuModuleLoadData(&module, ptx); });
    print("cuModuleGetFunction", [&] { return cuModuleGetFunction(&function, module, "empty"); });
    print("cuModuleUnload", [&] { return cuModuleUnload(module); });
    check(cuCtxDestroy(context));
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
    int devices;
    check(cudaGetDeviceCount(&devices));
    print_waits("same GPU", 0);
    if (devices > 1) print_waits("other GPU", 1);
    printf("\"stale_constants\":%u}\n", stale_constants(1000));
}
