// Times batches of dependent launches in one stream, and checks that each ran once and in order.
//
//   stream       launches a batch, then synchronises
//   graph        replays the batch as a CUDA graph
//   round-trip   synchronises after every launch
//   alternate    every other launch is of a kernel that cannot go resident, as a library's cannot
//   two-shapes   every other launch is of one block and one round

#include "measure.h"

constexpr unsigned BLOCK = 128, MULTIPLIER = 1664525;

__device__ void advance_cell(unsigned *cells, unsigned salt, unsigned rounds) {
    unsigned cell = blockIdx.x * blockDim.x + threadIdx.x, value = cells[cell];
#pragma unroll 1
    for (unsigned round = 0; round < rounds; round++) value = value * MULTIPLIER + salt + cell;
    cells[cell] = value;
}

__global__ void advance(unsigned *cells, unsigned salt, unsigned rounds) {
    advance_cell(cells, salt, rounds);
}

// Reading %smid keeps a kernel native. One without PTX would not run on the software GPU.
__global__ void advance_opaquely(unsigned *cells, unsigned salt, unsigned rounds) {
    unsigned multiprocessor;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(multiprocessor));
    if (multiprocessor != ~0u) advance_cell(cells, salt, rounds);
}

// What launches do to a cell: value * scale + offset + cell * slope.
struct Effect {
    unsigned scale = 1, offset = 0, slope = 0;

    void then(Effect next) {
        *this = {scale * next.scale, offset * next.scale + next.offset,
                 slope * next.scale + next.slope};
    }
};

struct Workload {
    unsigned threads, rounds, launches;
    bool round_trip, alternate, two_shapes;
    unsigned *cells;
    cudaStream_t stream;
    cudaGraphExec_t graph;

    bool is_small(unsigned salt) const { return two_shapes && salt % 2; }

    void queue_batch() const {
        if (graph) {
            CHECK(cudaGraphLaunch(graph, stream));
            return;
        }
        for (unsigned salt = 0; salt < launches; salt++) {
            auto kernel = alternate && salt % 2 ? advance_opaquely : advance;
            unsigned blocks = is_small(salt) ? 1 : threads / BLOCK;
            kernel<<<blocks, BLOCK, 0, stream>>>(cells, salt, is_small(salt) ? 1 : rounds);
            if (round_trip) CHECK(cudaStreamSynchronize(stream));
        }
        CHECK(cudaGetLastError());
    }

    void capture() {
        cudaGraph_t captured;
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        queue_batch();
        CHECK(cudaStreamEndCapture(stream, &captured));
        CHECK(cudaGraphInstantiateWithFlags(&graph, captured, 0));
    }

    Effect effect_of(long batches, bool on_first_block) const {
        Effect batch, all;
        for (unsigned salt = 0; salt < launches; salt++) {
            unsigned steps = is_small(salt) ? on_first_block : rounds;
            while (steps--) batch.then({MULTIPLIER, salt, 1});
        }
        while (batches--) all.then(batch);
        return all;
    }

    void check(long batches) const {
        Effect first = effect_of(batches, true), rest = effect_of(batches, false);
        unsigned *found = new unsigned[threads];
        CHECK(cudaMemcpy(found, cells, threads * sizeof(unsigned), cudaMemcpyDeviceToHost));
        for (unsigned cell = 0; cell < threads; cell++) {
            const Effect &effect = cell < BLOCK ? first : rest;
            EXPECT(found[cell] == effect.offset + cell * effect.slope);
        }
        delete[] found;
    }
};

int main(int argc, char **argv) {
    expect_arguments(argc, 6, "launches MODE THREADS ROUNDS LAUNCHES BATCHES WARM_UP_SECONDS");
    unsigned threads = atoi(argv[2]), rounds = atoi(argv[3]), launches = atoi(argv[4]);
    const char *mode = argv[1];
    Workload work = {threads,
                     rounds,
                     launches,
                     is(mode, "round-trip"),
                     is(mode, "alternate"),
                     is(mode, "two-shapes")};
    int batches = atoi(argv[5]);
    double warm_up_seconds = atof(argv[6]);
    EXPECT(work.round_trip || work.alternate || work.two_shapes || is(mode, "stream") ||
           is(mode, "graph"));

    CHECK(cudaStreamCreate(&work.stream));
    CHECK(cudaMalloc(&work.cells, work.threads * sizeof(unsigned)));
    CHECK(cudaMemset(work.cells, 0, work.threads * sizeof(unsigned)));
    CHECK(cudaDeviceSynchronize());
    if (is(mode, "graph")) work.capture();

    long warm_up_batches = 0;
    printf("{\"warm_up_batch_ends\": [");
    for (double start = seconds_now(), elapsed = 0; elapsed < warm_up_seconds; warm_up_batches++) {
        work.queue_batch();
        CHECK(cudaStreamSynchronize(work.stream));
        elapsed = seconds_now() - start;
        printf("%s%.4f", warm_up_batches ? "," : "", elapsed);
    }

    Samples queued, finished;
    for (int batch = 0; batch < batches; batch++) {
        double start = seconds_now();
        work.queue_batch();
        queued.add((seconds_now() - start) / work.launches);
        CHECK(cudaStreamSynchronize(work.stream));
        finished.add((seconds_now() - start) / work.launches);
    }
    work.check(warm_up_batches + batches);
    printf("], \"warm_up_launches\": %ld, \"queue_nanoseconds\": %.1f, \"nanoseconds\": %.1f}\n",
           warm_up_batches * work.launches, queued.nanoseconds(), finished.nanoseconds());
}
