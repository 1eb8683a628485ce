// Lists the driver calls that the CUDA runtime makes to start, load a module, launch and copy.
// It defines dlsym, and so hands the runtime a cuGetProcAddress that gives out logging wrappers.

#include <dlfcn.h>

#include <atomic>
#include <utility>

#include "../benchmarks/measure.h"

namespace {

// No driver function that the runtime calls here takes a float, or more than 16 words.
#define WORDS(x) x a, x b, x c, x d, x e, x f, x g, x h, x i, x j, x k, x l, x m, x n, x o, x p
using Function = long (*)(WORDS(long));
using Resolver = int (*)(const char *, void **, int, unsigned long, void *);

constexpr int MOST_FUNCTIONS = 768;
struct {
    const char *name;
    Function real;
} functions[MOST_FUNCTIONS];
std::atomic<int> function_count;
Resolver real_resolver;

thread_local const char *last_called;

// Repeats are folded: starting up asks for hundreds of attributes.
__attribute__((noinline)) void log_call(const char *name) {
    if (name != last_called) printf(" %s", name);
    last_called = name;
}

template <int INDEX>
long logged(WORDS(long)) {
    log_call(functions[INDEX].name);
    return functions[INDEX].real(WORDS());
}

template <int... INDEX>
Function wrapper(int index, std::integer_sequence<int, INDEX...>) {
    static const Function wrappers[] = {logged<INDEX>...};
    return wrappers[index];
}

int resolve(const char *name, void **pointer, int version, unsigned long flags, void *found) {
    int status = real_resolver(name, pointer, version, flags, found);
    if (status != 0 || !*pointer) return status;
    if (*pointer == (void *)real_resolver) {
        *pointer = (void *)resolve;
        return 0;
    }
    int index = function_count++;
    EXPECT(index < MOST_FUNCTIONS);
    functions[index] = {strdup(name), (Function)*pointer};
    *pointer = (void *)wrapper(index, std::make_integer_sequence<int, MOST_FUNCTIONS>());
    return 0;
}

void phase(const char *title) {
    printf("\n%s:", title);
    last_called = nullptr;
}

}  // namespace

extern "C" void *dlsym(void *handle, const char *name) noexcept {
    static auto real = (decltype(&dlsym))dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    void *found = real(handle, name);
    if (!found || !is(name, "cuGetProcAddress_v2")) return found;
    real_resolver = (Resolver)found;
    return (void *)resolve;
}

__global__ void increment(int *value) { ++*value; }

int main() {
    int *on_device, value = 40;
    cudaStream_t stream;
    phase("start");
    CHECK(cudaMalloc(&on_device, sizeof value));
    CHECK(cudaStreamCreate(&stream));
    phase("copy");
    CHECK(cudaMemcpy(on_device, &value, sizeof value, cudaMemcpyHostToDevice));
    phase("first launch");
    increment<<<1, 1, 0, stream>>>(on_device);
    phase("next launch");
    increment<<<1, 1, 0, stream>>>(on_device);
    phase("last error");
    CHECK(cudaGetLastError());
    phase("asynchronous copy");
    CHECK(cudaMemcpyAsync(&value, on_device, sizeof value, cudaMemcpyDeviceToHost, stream));
    phase("stream synchronise");
    CHECK(cudaStreamSynchronize(stream));
    phase("device synchronise");
    CHECK(cudaDeviceSynchronize());
    phase("exit");
    EXPECT(value == 42);
}
