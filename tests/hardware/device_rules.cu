// What rewritten kernels rely on from the hardware. Each case checks itself against the CPU.

#include "../benchmarks/measure.h"

constexpr unsigned BLOCK = 128, BLOCKS = 16, CELLS = BLOCK * BLOCKS;

struct Memory {
    unsigned cells[2][CELLS];
    unsigned arrivals, total;
};
static Memory *on_device, found, expected;

// Threads from `live` on return at once: single lanes and whole warps, by turns.
__global__ void sum_the_living(unsigned *totals, unsigned live) {
    __shared__ unsigned warp_sums[BLOCK / 32];
    unsigned thread = threadIdx.x, lane = thread % 32;
    if (thread >= live) return;
    unsigned lanes = __popc(__ballot_sync(0xffffffff, true)), sum = thread * live + blockIdx.x;
    for (unsigned gap = 16; gap > 0; gap /= 2) {
        unsigned other = __shfl_down_sync(0xffffffff, sum, gap);
        if (lane + gap < lanes) sum += other;
    }
    if (lane == 0) warp_sums[thread / 32] = sum;
    __syncthreads();
    if (thread > 0) return;
    for (unsigned warp = 1; warp * 32 < live; warp++) sum += warp_sums[warp];
    totals[blockIdx.x] = totals[blockIdx.x] * 31 + sum;
}

void early_return(unsigned round) {
    unsigned live = 1 + round * 37 % BLOCK;
    sum_the_living<<<BLOCKS, BLOCK>>>(on_device->cells[0], live);
    for (unsigned block = 0; block < BLOCKS; block++) {
        unsigned &total = expected.cells[0][block];
        total = total * 31 + live * (live - 1) / 2 * live + live * block;
    }
}

__constant__ unsigned weights[32];

__global__ void weigh(unsigned *cells) {
    unsigned cell = blockIdx.x * BLOCK + threadIdx.x;
    cells[cell] = cells[cell] * 31 + weights[cell % 32];
}

void constants(unsigned round) {
    static unsigned latest[32];
    if (round % 4 == 0) {
        for (unsigned &weight : latest) weight = lrand48();
        CHECK(cudaMemcpyToSymbol(weights, latest, sizeof latest));
    }
    weigh<<<BLOCKS, BLOCK>>>(on_device->cells[0]);
    for (unsigned cell = 0; cell < CELLS; cell++)
        expected.cells[0][cell] = expected.cells[0][cell] * 31 + latest[cell % 32];
}

// Each block reads what another wrote in the last task, through a line that it read two tasks ago.
// The last block to finish then reads a cell of every other, behind the kernel's own fence.
__global__ void rotate(const unsigned *__restrict__ from, unsigned *to, Memory *memory) {
    unsigned cell = blockIdx.x * BLOCK + threadIdx.x;
    to[cell] = from[(cell + 5 * BLOCK + 1) % CELLS] * 31 + cell;
    __threadfence();
    if (threadIdx.x > 0 || atomicInc(&memory->arrivals, BLOCKS - 1) != BLOCKS - 1) return;
    __threadfence();
#pragma unroll
    for (unsigned block = 0; block < BLOCKS; block++) memory->total += __ldcg(&to[block * BLOCK]);
}

void fences(unsigned round) {
    unsigned from = round % 2, to = 1 - from;
    rotate<<<BLOCKS, BLOCK>>>(on_device->cells[from], on_device->cells[to], on_device);
    for (unsigned cell = 0; cell < CELLS; cell++) {
        expected.cells[to][cell] = expected.cells[from][(cell + 5 * BLOCK + 1) % CELLS] * 31 + cell;
        if (cell % BLOCK == 0) expected.total += expected.cells[to][cell];
    }
}

__global__ void absorb(unsigned *cells, const unsigned *__restrict__ from_host) {
    unsigned cell = blockIdx.x * BLOCK + threadIdx.x;
    cells[cell] = cells[cell] * 31 + *from_host;
}

// The host rewrites pinned memory between two tasks of one residency.
void host_writes(unsigned round) {
    static unsigned *pinned;
    if (!pinned) CHECK(cudaMallocHost(&pinned, sizeof *pinned));
    *pinned = round + 1;
    absorb<<<BLOCKS, BLOCK>>>(on_device->cells[0], pinned);
    for (unsigned &cell : expected.cells[0]) cell = cell * 31 + round + 1;
    CHECK(cudaStreamSynchronize(0));
}

int main(int argc, char **argv) {
    expect_arguments(argc, 2, "device_rules early-return|constants|fences|host-writes ROUNDS");
    auto play = is(argv[1], "early-return")  ? early_return
                : is(argv[1], "constants")   ? constants
                : is(argv[1], "fences")      ? fences
                : is(argv[1], "host-writes") ? host_writes
                                             : nullptr;
    EXPECT(play);
    CHECK(cudaMalloc(&on_device, sizeof(Memory)));
    CHECK(cudaMemset(on_device, 0, sizeof(Memory)));
    CHECK(cudaDeviceSynchronize());
    for (unsigned round = 0, rounds = atoi(argv[2]); round < rounds; round++) play(round);
    CHECK(cudaGetLastError());
    CHECK(cudaMemcpy(&found, on_device, sizeof found, cudaMemcpyDeviceToHost));
    EXPECT(memcmp(&found, &expected, sizeof found) == 0);
    printf("first cell %08x\n", found.cells[0][0]);
}
