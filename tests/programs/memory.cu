// Every kind of memory holds for a task what it would hold for a kernel.
#include <algorithm>

#include "cases.h"

__device__ unsigned global_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Reverses each block's words through static, dynamic and oddly sized shared arrays.
__global__ void reverse_in_shared(unsigned *words, unsigned dynamic_words) {
    __shared__ unsigned char low[129];
    __shared__ unsigned long long wide[128];
    extern __shared__ __align__(16) unsigned dynamic[];
    const unsigned me = threadIdx.x, other = blockDim.x - 1 - me, word = words[global_index()];
    low[me] = word;
    wide[me] = word * 0x100000001ull;
    dynamic[dynamic_words - 1 - me] = ~word;
    __syncthreads();
    words[global_index()] = mix(mix(low[other], wide[other] >> 32), dynamic[dynamic_words - 1 - other]);
}

static void check_reversal(unsigned blocks, unsigned threads, unsigned dynamic_bytes) {
    const Words input = noise(blocks * threads);
    Words wanted(input.size());
    for (unsigned i = 0; i < input.size(); i++) {
        const unsigned word = input[i / threads * threads + threads - 1 - i % threads];
        wanted[i] = mix(mix(word & 0xff, word), ~word);
    }
    Buffer<> words(input);
    reverse_in_shared<<<blocks, threads, dynamic_bytes>>>(words, dynamic_bytes / 4);
    verify("reversed", words.read(), wanted);
}

CASE(static_and_dynamic_shared_memory, resident(4)) {
    check_reversal(32, 128, 512);
    check_reversal(80, 45, 180);
    check_reversal(12, 64, 20 << 10);
    check_reversal(3, 128, 46 << 10);
}

CASE(more_shared_memory_than_the_master_has_stays_native, native("shared-memory")) {
    OK(cudaFuncSetAttribute(reverse_in_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, 60 << 10));
    check_reversal(2, 128, 60 << 10);
}

__noinline__ __device__ unsigned pass_round(unsigned word) {
    __shared__ unsigned ring[64];
    ring[threadIdx.x] = word;
    __syncthreads();
    word = ring[(threadIdx.x + 1) % 64];
    __syncthreads();
    return word;
}

__noinline__ __device__ unsigned load_anywhere(const unsigned *pointer) { return *pointer; }

__global__ void use_shared_in_functions(unsigned *words) {
    __shared__ unsigned kept[64];
    unsigned local = kept[threadIdx.x] = words[global_index()];
    const unsigned passed = pass_round(pass_round(local));
    const unsigned *places[] = {&kept[threadIdx.x], &local, &words[global_index()]};
    words[global_index()] = mix(passed, load_anywhere(places[threadIdx.x % 3]));
}

CASE(shared_memory_in_functions_and_through_generic_pointers, resident()) {
    const Words input = noise(640);
    Words wanted(640);
    for (unsigned i = 0; i < 640; i++) wanted[i] = mix(input[i / 64 * 64 + (i + 2) % 64], input[i]);
    Buffer<> words(input);
    use_shared_in_functions<<<10, 64>>>(words);
    verify("passed", words.read(), wanted);
}

__noinline__ __host__ __device__ unsigned walk_local_array(unsigned word) {
    unsigned table[50];
    for (unsigned i = 0; i < 50; i++) table[i] = word = mix(word, i);
    for (unsigned i = 0; i < 20; i++) word += table[table[word % 50] % 50]++;
    return word;
}

__host__ __device__ unsigned branch_out(unsigned word, unsigned depth) {
    return depth < 2 ? word : mix(branch_out(word + 1, depth - 1), branch_out(word * 3, depth - 2));
}

__global__ void use_local_array(unsigned *words) { words[global_index()] = walk_local_array(words[global_index()]); }
__global__ void recurse(unsigned *words) { words[global_index()] = branch_out(words[global_index()], threadIdx.x % 7); }

CASE(local_arrays, resident()) {
    Words wanted = noise(300);
    Buffer<> words(wanted);
    use_local_array<<<3, 100>>>(words);
    for (unsigned &word : wanted) word = walk_local_array(word);
    verify("walked", words.read(), wanted);
}

CASE(recursive_functions_stay_native, native("recursion")) {
    Words wanted = noise(80);
    Buffer<> words(wanted);
    recurse<<<2, 40>>>(words);
    for (unsigned i = 0; i < 80; i++) wanted[i] = branch_out(wanted[i], i % 40 % 7);
    verify("recursed", words.read(), wanted);
}

__global__ void tally(unsigned *totals, const unsigned *words) {
    __shared__ unsigned block_sum;
    const unsigned word = words[global_index()];
    if (threadIdx.x == 0) block_sum = 0;
    __syncthreads();
    atomicAdd(&block_sum, word);
    atomicMax(&totals[0], word);
    atomicXor(&totals[1], word);
    atomicInc(&totals[2], 99);
    atomicAdd(reinterpret_cast<unsigned long long *>(&totals[4]), word);
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(&totals[3], block_sum);
}

CASE(atomics, resident()) {
    const Words input = noise(20 * 77);
    unsigned long long sum = 0;
    unsigned parity = 0;
    for (unsigned word : input) sum += word, parity ^= word;
    Buffer<> words(input), totals(6);
    tally<<<20, 77>>>(totals, words);
    const unsigned largest = *std::max_element(input.begin(), input.end());
    verify("totals", totals.read(),
           {largest, parity, 20 * 77 % 100, unsigned(sum), unsigned(sum), unsigned(sum >> 32)});
}

__global__ void multiply_by_retrying(unsigned *product, const unsigned *words) {
    unsigned seen = *product, assumed;
    do {
        assumed = seen;
        seen = atomicCAS(product, assumed, assumed * (words[global_index()] | 1));
    } while (seen != assumed);
}

CASE(a_compare_and_swap_retry_is_not_a_wait, resident()) {
    const Words input = noise(200);
    unsigned wanted = 1;
    for (unsigned word : input) wanted *= word | 1;
    Buffer<> words(input), product(Words{1});
    multiply_by_retrying<<<5, 40>>>(product, words);
    verify("product", product.read(), {wanted});
}

__device__ unsigned running[4] = {1, 2, 3, 4};
__device__ unsigned *last_running = &running[3];
__constant__ unsigned salts[4] = {5, 6, 7, 8};

__global__ void advance_variables() {
    unsigned *word = threadIdx.x == 3 ? last_running : &running[threadIdx.x];
    *word = mix(*word, salts[threadIdx.x] + salts[0]);
}

CASE(device_and_constant_variables_changed_between_launches, resident(12)) {
    Words wanted = {1, 2, 3, 4}, salt = {5, 6, 7, 8}, got(4);
    for (int round = 0; round < 12; round++) {
        advance_variables<<<1, 4>>>();
        for (int i = 0; i < 4; i++) wanted[i] = mix(wanted[i], salt[i] + salt[0]);
        if (round % 3 == 1) OK(cudaMemcpyToSymbol(salts, (salt = noise(4, round)).data(), 16));
        if (round == 6) OK(cudaMemcpyToSymbol(running, (wanted = noise(4, 99)).data(), 16));
    }
    OK(cudaMemcpyFromSymbol(got.data(), running, 16));
    verify("running", got, wanted);
}

__managed__ unsigned managed_word = 11;

__global__ void advance_managed(unsigned *allocated) { *allocated = managed_word = mix(managed_word, *allocated); }

CASE(managed_memory_changed_by_the_host_between_launches, resident(20)) {
    unsigned *allocated, wanted = 11;
    OK(cudaMallocManaged(&allocated, sizeof *allocated));
    for (unsigned round = 0; round < 20; round++) {
        *allocated = round;
        advance_managed<<<1, 1>>>(allocated);
        OK(cudaStreamSynchronize(nullptr));
        wanted = mix(wanted, round);
        verify("managed", {managed_word++, *allocated}, {wanted, wanted});
        wanted++;
    }
}

// The qualifiers make nvcc load `from` through the non-coherent cache.
__global__ void mirror(unsigned *__restrict__ to, const unsigned *__restrict__ from) {
    to[global_index()] = mix(from[gridDim.x * blockDim.x - 1 - global_index()], global_index());
}

static Words mirrored(const Words &from) {
    Words to(from.size());
    for (unsigned i = 0; i < to.size(); i++) to[i] = mix(from[from.size() - 1 - i], i);
    return to;
}

CASE(read_only_data_rewritten_by_the_previous_task, resident(60)) {
    Words wanted = noise(1024);
    Buffer<> even(wanted), odd(1024);
    for (int round = 0; round < 30; round++) {
        mirror<<<16, 64>>>(odd, even);
        mirror<<<4, 256>>>(even, odd);
        wanted = mirrored(mirrored(wanted));
    }
    verify("mirrored", even.read(), wanted);
}

CASE(read_only_data_rewritten_by_the_host_between_rounds, resident(40)) {
    Mapped from(256), to(256);
    for (int round = 0; round < 40; round++) {
        from.write(noise(256, round));
        mirror<<<4, 64>>>(to, from);
        OK(cudaStreamSynchronize(nullptr));
        verify("mirrored", to.read(), mirrored(from.read()));
    }
}
