// Times the library's permutation and reduction kernels against a copy on the device, and checks them.
//
//   collective_kernels PTX BYTES REPEATS
//
// Prints, for each, the bytes that it reads and writes in a second.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>
#include <vector>

#include <cuda.h>

#include "../../kernels/cuda/collective_layout.cuh"

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s is false\n", __LINE__, #condition), exit(1)))
#define OK(call) CHECK((call) == CUDA_SUCCESS)

// As in kernels/src/collective.
constexpr uint64_t MOST_BLOCKS = 1 << 16, VECTOR_BYTES = 16;
constexpr uint32_t BLOCKS = 64;

static CUmodule module;
static CUdeviceptr memory;
static size_t bytes;
static int repeats;

static void report(const std::string &name, double moved_bytes, const std::function<void()> &work) {
    static const char *separator = "{";
    CUevent start, end;
    OK(cuEventCreate(&start, 0));
    OK(cuEventCreate(&end, 0));
    float least = 1e30f;
    for (int sample = 0; sample < std::min(repeats, 5); sample++) {
        OK(cuEventRecord(start, nullptr));
        for (int repeat = 0; repeat < repeats; repeat++) work();
        OK(cuEventRecord(end, nullptr));
        OK(cuEventSynchronize(end));
        float milliseconds;
        OK(cuEventElapsedTime(&milliseconds, start, end));
        least = std::min(least, milliseconds);
    }
    printf("%s\"%s\": %.0f", separator, name.c_str(), moved_bytes * repeats * 1e3 / std::max(least, 1e-6f));
    separator = ", ";
}

template <class Parameter> void launch(const std::string &name, uint64_t blocks, Parameter parameter) {
    CUfunction function;
    OK(cuModuleGetFunction(&function, module, ("warpshim_" + name).c_str()));
    void *parameters[] = {&parameter};
    OK(cuLaunchKernel(function, blocks, 1, 1, COLLECTIVE_THREADS, 1, 1, 0, nullptr, parameters, nullptr));
}

static uint64_t blocks_for(uint64_t size, uint64_t most) {
    return std::min((size / VECTOR_BYTES + COLLECTIVE_THREADS - 1) / COLLECTIVE_THREADS, most);
}

static void expect_words(CUdeviceptr start, size_t size, uint32_t wanted) {
    std::vector<uint32_t> words(size / 4);
    OK(cuMemcpyDtoH(words.data(), start, size));
    CHECK(std::count(words.begin(), words.end(), wanted) == ptrdiff_t(words.size()));
}

// `next` gives the block to which each block moves.
static void time_permutation(const std::string &name, uint32_t (*next)(uint32_t)) {
    PermuteArguments job = {memory + bytes, bytes / BLOCKS, memory, bytes / BLOCKS, BLOCKS, {}};
    for (uint32_t block = 0; block < BLOCKS; block++) {
        OK(cuMemsetD32(job.from + block * job.block_bytes, block, job.block_bytes / 4));
        job.sources[next(block)] = block;
    }
    const auto permute = [&] { launch("permute_16", BLOCKS * blocks_for(job.block_bytes, MOST_BLOCKS / BLOCKS), job); };
    permute();
    for (uint32_t block = 0; block < BLOCKS; block++) expect_words(job.to + next(block) * job.stride, job.block_bytes, block);
    report("permutation, " + name, 2.0 * bytes, permute);
}

// Every word of every operand is `word`, and of their sum `sum`.
static void time_reduction(const std::string &format, size_t element_bytes, uint32_t ways, uint32_t word, uint32_t sum) {
    const uint64_t size = bytes / ways;
    const ReduceArguments job = {memory + bytes, memory, memory + size, size, 0, ways, size / element_bytes, 0, size / VECTOR_BYTES, 0};
    OK(cuMemsetD32(memory, word, bytes / 4));
    const auto reduce = [&] { launch("sum_" + format, blocks_for(size, MOST_BLOCKS), job); };
    reduce();
    expect_words(job.operands.to, size, sum);
    report("sum of " + std::to_string(ways) + ", " + format, double(bytes + size), reduce);
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    std::stringstream ptx;
    ptx << std::ifstream(arguments[1]).rdbuf();
    bytes = atoll(arguments[2]), repeats = atoi(arguments[3]);
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuModuleLoadData(&module, ptx.str().c_str()));
    OK(cuMemAlloc(&memory, 2 * bytes));

    OK(cuMemsetD32(memory, 0, bytes / 2));
    report("copy", 2.0 * bytes, [] { OK(cuMemcpyDtoDAsync(memory + bytes, memory, bytes, nullptr)); });
    time_permutation("digits reversed", [](uint32_t block) { return block % 4 * 16 + (block & 12) + block / 16; });
    time_permutation("rotated", [](uint32_t block) { return (block + 1) % BLOCKS; });
    time_reduction("f32", 4, 2, 0x3f800000, 0x40000000);
    time_reduction("f32", 4, 8, 0x3f800000, 0x41000000);
    time_reduction("bf16", 2, 4, 0x3f803f80, 0x40804080);
    time_reduction("b8", 1, 4, 0x01020304, 0x04080c10);
    puts("}");
}
