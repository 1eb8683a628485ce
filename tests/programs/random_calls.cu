// Random programs of launches, copies, events, captures, frees and waits, on several streams and
// threads. TEST_SCRIPT seeds them.
//
// A program is free of races by construction. Each cell of memory belongs to one thread at a time
// and remembers the stream that last used it; any other user first orders itself behind that
// stream, by a means picked at random. So the CPU can keep what each cell must hold.
#include <algorithm>
#include <mutex>
#include <optional>
#include <random>

#include "handles.h"
#include "threads.h"

constexpr unsigned WORDS = 64, BYTES = WORDS * 4, CELLS_A_THREAD = 4, PHASES = 3, STEPS = 40;

__global__ void blend(unsigned *to, const unsigned *from, unsigned salt) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < WORDS) to[i] = mix(to[i] + from[WORDS - 1 - i], salt);
}

// The same result by way of shared memory and a shuffle.
__global__ void blend_together(unsigned *to, const unsigned *from, unsigned salt) {
    __shared__ unsigned staged[WORDS];
    if (threadIdx.x >= WORDS) return;
    staged[threadIdx.x] = from[threadIdx.x];
    __syncthreads();
    to[threadIdx.x] = mix(to[threadIdx.x] + __shfl_xor_sync(0xffffffff, staged[threadIdx.x ^ 32], 31), salt);
}

struct Cell {
    unsigned *memory;
    bool mapped;
    Words expected;
    std::optional<cudaStream_t> user;
};

struct Shared {
    Stream blocking[2] = {Stream(cudaStreamDefault), Stream(cudaStreamDefault)}, non_blocking[2];
    // CUDA forbids waiting for the whole device during a capture, even another thread's.
    std::mutex capture_or_drain;
};

// One thread's part in one phase.
class Actor {
  public:
    Actor(Shared &shared, Cell *cells, unsigned seed) : shared_(shared), cells_(cells), random_(seed) {}

    void act() {
        using Step = void (Actor::*)(Cell &, Cell &);
        const Step steps[] = {&Actor::burst, &Actor::burst, &Actor::burst,   &Actor::burst,      &Actor::copy,
                              &Actor::fill,  &Actor::check, &Actor::check,   &Actor::reallocate, &Actor::capture,
                              &Actor::dawdle, &Actor::visit_new_stream};
        for (unsigned step = 0; step < STEPS; step++) {
            if (below(3) == 0) stream_ = any_stream();
            const unsigned first = below(CELLS_A_THREAD), second = (first + 1 + below(CELLS_A_THREAD - 1)) % CELLS_A_THREAD;
            (this->*steps[below(std::size(steps))])(cells_[first], cells_[second]);
        }
        // The next owner's per-thread stream is another one.
        leave(cudaStreamPerThread);
    }

  private:
    unsigned below(unsigned limit) { return random_() % limit; }

    cudaStream_t any_stream() {
        const cudaStream_t streams[] = {cudaStreamLegacy,    cudaStreamPerThread,     shared_.blocking[0],
                                        shared_.blocking[1], shared_.non_blocking[0], shared_.non_blocking[1]};
        return streams[below(std::size(streams))];
    }

    bool is_blocking(cudaStream_t stream) const {
        return stream == cudaStreamPerThread || stream == shared_.blocking[0] || stream == shared_.blocking[1];
    }

    void wait_for(Cell &cell) {
        if (!cell.user) return;
        const unsigned means = below(8);
        if (means < 3) {
            OK(cudaStreamSynchronize(*cell.user));
        } else if (means < 5) {
            OK(poll(cudaStreamQuery, *cell.user));
        } else if (means < 7) {
            OK(cudaEventRecord(event_, *cell.user));
            OK(means == 5 ? cudaEventSynchronize(event_) : poll(cudaEventQuery, event_));
        } else {
            const std::lock_guard lock(shared_.capture_or_drain);
            OK(cudaDeviceSynchronize());
        }
        cell.user.reset();
    }

    unsigned *claim(Cell &cell, cudaStream_t stream) {
        const cudaStream_t last = cell.user.value_or(stream);
        const bool ordered = last == stream || (last == cudaStreamLegacy && is_blocking(stream)) ||
                             (stream == cudaStreamLegacy && is_blocking(last));
        if (!ordered) below(3) ? event_.order(last, stream) : wait_for(cell);
        cell.user = stream;
        return cell.memory;
    }

    void leave(cudaStream_t stream) {
        for (Cell *cell = cells_; cell < cells_ + CELLS_A_THREAD; cell++) {
            if (cell->user == stream) claim(*cell, shared_.non_blocking[0]);
        }
    }

    void launch(Cell &to, const Cell &from, cudaStream_t stream) {
        const unsigned salt = random_(), shape = below(24);
        if (shape == 0) {
            blend<<<17, 256, 0, stream>>>(to.memory, from.memory, salt);
        } else if (shape < 8) {
            blend_together<<<1, WORDS + below(40), 0, stream>>>(to.memory, from.memory, salt);
        } else {
            const unsigned threads = 8 + below(WORDS);
            blend<<<(WORDS + threads - 1) / threads, threads, 0, stream>>>(to.memory, from.memory, salt);
        }
        OK(cudaGetLastError());
        for (unsigned i = 0; i < WORDS; i++) to.expected[i] = mix(to.expected[i] + from.expected[WORDS - 1 - i], salt);
    }

    void burst_in(cudaStream_t stream, Cell &first, Cell &second) {
        for (unsigned left = 1 + below(8); left > 0; left--) {
            left % 2 ? launch(first, second, stream) : launch(second, first, stream);
        }
    }

    void burst(Cell &first, Cell &second) {
        claim(first, stream_), claim(second, stream_);
        burst_in(stream_, first, second);
    }

    void copy(Cell &to, Cell &from) {
        // A copy between two host buffers need not keep to its stream.
        if (to.mapped && from.mapped) return;
        claim(to, stream_), claim(from, stream_);
        // Folded into the source first, whatever went wrong in the target lives on until a check.
        launch(from, to, stream_);
        OK(cudaMemcpyAsync(to.memory, from.memory, BYTES, cudaMemcpyDefault, stream_));
        to.expected = from.expected;
    }

    // Whatever a cell held is checked before it is lost.
    void fill(Cell &cell, Cell &other) {
        check(cell, other);
        cell.expected = noise(WORDS, random_());
        if (cell.mapped) {
            std::copy(cell.expected.begin(), cell.expected.end(), cell.memory);
        } else if (below(2)) {
            OK(cudaMemcpyAsync(claim(cell, stream_), cell.expected.data(), BYTES, cudaMemcpyHostToDevice, stream_));
        } else {
            OK(cudaMemsetAsync(claim(cell, stream_), 0x5a, BYTES, stream_));
            cell.expected.assign(WORDS, 0x5a5a5a5a);
        }
    }

    void check(Cell &cell, Cell &) {
        Words got(WORDS);
        if (!cell.mapped) OK(cudaMemcpyAsync(got.data(), claim(cell, stream_), BYTES, cudaMemcpyDeviceToHost, stream_));
        wait_for(cell);
        if (cell.mapped) got.assign(cell.memory, cell.memory + WORDS);
        require_equal("cell", got, cell.expected);
    }

    // The free is all that waits for the copy out of the old memory, and for the tasks before it.
    void reallocate(Cell &cell, Cell &) {
        if (cell.mapped) return;
        unsigned *const old = claim(cell, stream_);
        const std::lock_guard lock(shared_.capture_or_drain);
        OK(cudaMalloc(&cell.memory, BYTES));
        OK(cudaMemcpyAsync(cell.memory, old, BYTES, cudaMemcpyDeviceToDevice, stream_));
        OK(cudaFree(old));
    }

    void capture(Cell &first, Cell &second) {
        const Stream recorder;
        cudaGraph_t graph;
        cudaGraphExec_t replay;
        {
            const std::lock_guard lock(shared_.capture_or_drain);
            OK(cudaStreamBeginCapture(recorder, cudaStreamCaptureModeThreadLocal));
            burst_in(recorder, first, second);
            OK(cudaStreamEndCapture(recorder, &graph));
        }
        claim(first, stream_), claim(second, stream_);
        OK(cudaGraphInstantiate(&replay, graph));
        OK(cudaGraphLaunch(replay, stream_));
        OK(cudaGraphExecDestroy(replay));
        OK(cudaGraphDestroy(graph));
    }

    void dawdle(Cell &, Cell &) { usleep(below(2000)); }

    void visit_new_stream(Cell &first, Cell &second) {
        const Stream stream;
        claim(first, stream), claim(second, stream);
        burst_in(stream, first, second);
        leave(stream);
    }

    Shared &shared_;
    Cell *cells_;
    std::minstd_rand random_;
    Event event_;
    cudaStream_t stream_ = cudaStreamLegacy;
};

static void run_script(unsigned threads) {
    const char *script = getenv("TEST_SCRIPT");
    std::minstd_rand random(mix(threads, script ? atoi(script) : 1));
    Shared shared;
    std::vector<Cell> cells;
    for (unsigned i = 0; i < threads * CELLS_A_THREAD; i++) {
        Cell cell = {nullptr, i % 2 == 0, noise(WORDS, i), {}};
        OK(cell.mapped ? cudaHostAlloc(&cell.memory, BYTES, cudaHostAllocMapped) : cudaMalloc(&cell.memory, BYTES));
        OK(cudaMemcpy(cell.memory, cell.expected.data(), BYTES, cudaMemcpyDefault));
        cells.push_back(cell);
    }
    // Each kernel meets an idle context once, so that `always` can load it.
    const Buffer<> to(WORDS), from(WORDS);
    for (auto kernel : {blend, blend_together}) {
        kernel<<<1, WORDS>>>(to, from, 0);
        OK(cudaDeviceSynchronize());
    }

    for (unsigned phase = 0; phase < PHASES; phase++) {
        // Cells change hands with their work still in flight.
        std::shuffle(cells.begin(), cells.end(), random);
        const unsigned seed = random();
        on_threads(threads, [&](unsigned thread) { Actor(shared, &cells[thread * CELLS_A_THREAD], mix(seed, thread)).act(); });
    }

    OK(cudaDeviceSynchronize());
    for (const Cell &cell : cells) {
        Words got(WORDS);
        OK(cudaMemcpy(got.data(), cell.memory, BYTES, cudaMemcpyDefault));
        verify("cell", got, cell.expected);
    }
}

static Expectation mostly_resident(long launches) {
    return resident(launches).native("wide").may_be_native("capture").may_be_native("crowded").may_be_native("busy");
}

CASE(one_thread, mostly_resident(100)) { run_script(1); }
CASE(three_threads, mostly_resident(20)) { run_script(3); }
CASE(one_thread_and_no_idle_time, mostly_resident(100).env("WARPSHIM_IDLE_MICROSECONDS", "0")) { run_script(1); }
CASE(three_threads_and_no_idle_time, mostly_resident(20).env("WARPSHIM_IDLE_MICROSECONDS", "0")) { run_script(3); }
