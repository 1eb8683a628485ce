// Long kernels, which go in slices.
#include <atomic>
#include <thread>

#include "work.h"

// An SM holds 32 blocks of one warp, so this is eight waves.
static unsigned many_blocks() { return sm_count() * 32 * 8; }
constexpr unsigned BLOCK_MICROSECONDS = 200;

static Expectation sliced() { return outranked().at_least("launches.sliced", 1).at_least("launches.slices", 3); }

__device__ unsigned block_number() { return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z); }

__global__ void stir(unsigned *words, unsigned value) {
    linger(BLOCK_MICROSECONDS);
    words[block_number()] = mix(words[block_number()], value + gridDim.x + 3 * gridDim.y + 7 * gridDim.z);
}

static void stir_on_host(Words &words, unsigned value, dim3 grid) {
    for (unsigned &word : words) word = mix(word, value + grid.x + 3 * grid.y + 7 * grid.z);
}

static void stir_rounds(dim3 grid, cudaStream_t stream) {
    Words wanted = noise(grid.x * grid.y * grid.z);
    Buffer words(wanted);
    for (unsigned round = 0; round < ROUNDS; round++) {
        stir<<<grid, 1, 0, stream>>>(words, round);
        stir_on_host(wanted, round, grid);
    }
    OK(cudaStreamSynchronize(stream));
    verify("words", words.read(), wanted);
}

CASE(each_block_runs_once_and_sees_the_whole_grid, sliced().at_least("launches.queued", 1)) {
    const unsigned blocks = many_blocks();
    for (const dim3 grid : {dim3(blocks + 1), dim3(7, blocks / 7), dim3(5, 3, blocks / 15), dim3(blocks / 2, 2)}) {
        stir_rounds(grid, nullptr);
    }
}

CASE(a_threads_own_stream_is_sliced_by_its_own_thread, sliced().at_most("launches.queued", 0)) {
    stir_rounds(many_blocks(), cudaStreamPerThread);
}

__constant__ float scales[4];
__device__ unsigned tickets, last_sum;

// The last block to end sums what the others wrote.
__global__ void sum_up(float *parts, float *sums) {
    extern __shared__ float shared[];
    linger(BLOCK_MICROSECONDS);
    shared[0] = parts[blockIdx.x] * scales[blockIdx.x % 4] + 0.3f;
    parts[blockIdx.x] = shared[0];
    __threadfence();
    if (atomicInc(&tickets, gridDim.x - 1) == gridDim.x - 1) {
        sums[last_sum++] = ((volatile float *)parts)[0] + ((volatile float *)parts)[gridDim.x - 1];
    }
}

CASE(variables_atomics_and_floats_are_the_kernels_own, sliced()) {
    const unsigned blocks = many_blocks();
    Buffer<float> parts(std::vector<float>(blocks, 1.1f)), sums(ROUNDS);
    for (unsigned round = 0; round < ROUNDS; round++) {
        const float values[4] = {0.7f + round, 1.3f, -0.9f, 0.1f * round};
        OK(cudaMemcpyToSymbol(scales, values, sizeof values));
        // Only the last launches need the attribute, which the rewritten kernel must get too.
        const size_t bytes = round + 1 < ROUNDS ? 4 : 50 << 10;
        OK(cudaFuncSetAttribute(sum_up, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
        sum_up<<<round + 1 < ROUNDS ? blocks : blocks / 4, 1, bytes>>>(parts, sums);
    }
    print_digest("parts", parts.read());
    print_digest("sums", sums.read());
    CHECK(sums.read().back() != 0);
}

__global__ void count_stirred(const unsigned *words, unsigned count, unsigned *torn) {
    *torn += words[0] != words[count - 1];
}

CASE(no_other_threads_work_gets_between_slices, sliced()) {
    const unsigned blocks = many_blocks();
    Buffer words(blocks), torn(1);
    std::atomic<bool> is_over{false};
    // The default stream of one thread is ordered with the legacy stream of another, and is never queued.
    std::thread observer([&] {
        while (!is_over) count_stirred<<<1, 1, 0, cudaStreamLegacy>>>(words, blocks, torn), usleep(700);
    });
    for (unsigned round = 0; round < 2 * ROUNDS; round++) {
        stir<<<blocks, 1, 0, round % 2 ? cudaStreamPerThread : cudaStreamLegacy>>>(words, round);
        OK(cudaDeviceSynchronize());
    }
    is_over = true;
    observer.join();
    verify("torn", torn.read(), {0});
}

__global__ void await_host(const volatile unsigned *flag) {
    while (!*flag) __nanosleep(100000);
}

CASE(slices_behind_a_kernel_that_waits_for_the_host_hold_up_no_call, sliced()) {
    const unsigned blocks = many_blocks();
    const cudaStream_t stream = new_stream();
    Mapped flag(Words{1});
    Words wanted(blocks);
    Buffer words(wanted);
    for (unsigned round = 0; round <= ROUNDS; round++) {
        flag.write({round < ROUNDS});
        await_host<<<1, 1, 0, stream>>>(flag);
        stir<<<blocks, 1, 0, stream>>>(words, round);
        stir_on_host(wanted, round, blocks);
        // It must follow all that is queued.
        OK(cudaLaunchHostFunc(stream, [](void *) {}, nullptr));
        flag.write({1});
        OK(cudaStreamSynchronize(stream));
    }
    verify("words", words.read(), wanted);
}

CASE(a_refusal_and_a_fault_are_the_drivers, sliced()) {
    const unsigned blocks = many_blocks();
    Buffer<> &words = *new Buffer(blocks);
    for (unsigned round = 0; round < ROUNDS; round++) stir<<<blocks, 1>>>(words, round);
    stir<<<blocks, 2048>>>(words, 0);
    print_refusal("too many threads", cudaGetLastError());
    stir<<<blocks, 1, 100 << 10>>>(words, 0);
    print_refusal("too much shared memory", cudaGetLastError());
    OK(cudaDeviceSynchronize());
    stir<<<blocks, 1>>>(nullptr, 0);
    print_refusal("fault", cudaDeviceSynchronize());
}

__global__ void sign(volatile unsigned *words, unsigned value) {
    linger(BLOCK_MICROSECONDS);
    words[blockIdx.x] = value;
}

CASE(another_threads_wait_covers_a_launch_that_it_has_seen_run, sliced()) {
    const unsigned blocks = many_blocks();
    Mapped words(blocks);
    volatile unsigned *seen = words;
    for (unsigned round = 1; round <= ROUNDS; round++) {
        std::thread launcher([&] { sign<<<blocks, 1, 0, cudaStreamPerThread>>>(words, round); });
        while (seen[0] != round) usleep(50);
        OK(round % 2 ? cudaDeviceSynchronize() : cudaStreamSynchronize(cudaStreamLegacy));
        verify("words", words.read(), Words(blocks, round));
        launcher.join();
    }
}

CASE(exit_does_not_wait_for_a_turn, sliced()) {
    const unsigned blocks = many_blocks();
    Buffer<> &words = *new Buffer(blocks);
    for (unsigned round = 0; round < 2 * ROUNDS; round++) {
        stir<<<blocks, 1>>>(words, round);
        if (round < ROUNDS) OK(cudaDeviceSynchronize());
    }
}

// Its blocks would wait for those of a later slice. They give up, since no GPU promises to run all at once.
__global__ void meet(unsigned *arrivals, unsigned round) {
    linger(5000);
    atomicAdd(arrivals, 1);
    for (int look = 0; look < 100 && *(volatile unsigned *)arrivals < round * gridDim.x; look++) __nanosleep(10000);
}

CASE(blocks_that_wait_for_each_other_stay_together, whole("may-wait")) {
    Buffer arrivals(1);
    const unsigned blocks = 2 * sm_count();
    for (unsigned round = 1; round <= ROUNDS; round++) meet<<<blocks, 1>>>(arrivals, round);
    verify("arrivals", arrivals.read(), {ROUNDS * blocks});
}

__global__ void stay(unsigned microseconds) { linger(microseconds); }

CASE(a_kernel_of_one_block_goes_whole, whole("few-blocks")) {
    for (unsigned round = 0; round < ROUNDS; round++) stay<<<1, 1>>>(5000);
    OK(cudaDeviceSynchronize());
}

CASE(a_kernel_that_is_short_and_long_by_turns_is_reported, whole("uneven")) {
    for (unsigned round = 0; round < 4 * ROUNDS; round++) {
        stay<<<1, 1>>>(round % 2 * 20000);
        OK(cudaDeviceSynchronize());
    }
}

CASE(a_single_wave_is_soon_left_whole,
     outranked().at_least("unsliced_reasons.few-blocks", 1).at_most("launches.slices", 12)) {
    for (unsigned round = 0; round < 4 * ROUNDS; round++) stay<<<8 * sm_count(), 1>>>(5000);
    OK(cudaDeviceSynchronize());
}
