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
#include "patience.h"
#include "threads.h"

constexpr unsigned WORDS = 64, BYTES = WORDS * 4, CELLS_A_THREAD = 4, PHASES = 3, STEPS = 50;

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
    cudaEvent_t event;
    bool marked;
};

struct Shared {
    // A calm program seldom seals, so its streams stay guests through many steps.
    bool calm;
    Stream urgent{cudaStreamNonBlocking, -1};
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
        const Step gentle[] = {&Actor::burst, &Actor::burst, &Actor::burst, &Actor::copy,  &Actor::copy,
                               &Actor::fill,  &Actor::check, &Actor::check, &Actor::dawdle};
        const Step sealing[] = {&Actor::reallocate, &Actor::capture, &Actor::visit_new_stream, &Actor::visit_host};
        for (unsigned step = 0; step < STEPS; step++) {
            if (below(3) == 0) stream_ = any_stream();
            const unsigned first = below(CELLS_A_THREAD), gap = 1 + below(CELLS_A_THREAD - 1);
            const Step chosen = disturbs(4) ? pick(sealing) : pick(gentle);
            (this->*chosen)(cells_[first], cells_[(first + gap) % CELLS_A_THREAD]);
        }
        // The next owner's per-thread stream is another one.
        leave(cudaStreamPerThread);
    }

  private:
    unsigned below(unsigned limit) { return random_() % limit; }

    template <class T, size_t COUNT> T pick(const T (&choices)[COUNT]) { return choices[below(COUNT)]; }

    // Whether to do something that would seal a master: one time in `odds`, or far less often.
    bool disturbs(unsigned odds) { return below(shared_.calm ? 12 * odds : odds) == 0; }

    cudaStream_t any_stream() {
        if (disturbs(4)) return below(4) ? cudaStreamLegacy : shared_.urgent;
        return pick<cudaStream_t>({cudaStreamPerThread, shared_.blocking[0], shared_.blocking[1],
                                   shared_.non_blocking[0], shared_.non_blocking[1]});
    }

    bool is_blocking(cudaStream_t stream) const {
        return stream == cudaStreamPerThread || stream == shared_.blocking[0] || stream == shared_.blocking[1];
    }

    // An event behind the cell's last use. It may have been recorded long ago, by another thread.
    cudaEvent_t mark(Cell &cell) {
        if (!cell.marked) OK(cudaEventRecord(cell.event, *cell.user));
        cell.marked = true;
        return cell.event;
    }

    void wait_for(Cell &cell) {
        if (!cell.user) return;
        if (disturbs(8)) {
            const std::lock_guard lock(shared_.capture_or_drain);
            OK(cudaDeviceSynchronize());
        } else if (below(3) == 0) {
            OK(below(2) ? cudaEventSynchronize(mark(cell)) : poll(cudaEventQuery, mark(cell)));
        } else {
            OK(below(2) ? cudaStreamSynchronize(*cell.user) : poll(cudaStreamQuery, *cell.user));
        }
        cell.user.reset();
    }

    unsigned *claim(Cell &cell, cudaStream_t stream) {
        const cudaStream_t last = cell.user.value_or(stream);
        const bool ordered = last == stream || (last == cudaStreamLegacy && is_blocking(stream)) ||
                             (stream == cudaStreamLegacy && is_blocking(last));
        if (!ordered && below(3) == 0) {
            wait_for(cell);
        } else if (!ordered) {
            OK(cudaStreamWaitEvent(stream, mark(cell)));
        }
        cell.user = stream;
        cell.marked = false;
        return cell.memory;
    }

    void leave(cudaStream_t stream) {
        for (Cell *cell = cells_; cell < cells_ + CELLS_A_THREAD; cell++) {
            if (cell->user == stream) claim(*cell, shared_.non_blocking[0]);
        }
    }

    void launch(Cell &to, const Cell &from, cudaStream_t stream) {
        const unsigned salt = random_(), shape = below(3);
        if (disturbs(24)) {
            blend<<<17, 256, 0, stream>>>(to.memory, from.memory, salt);
        } else if (shape == 0) {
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
        if (below(4) == 0) mark(first);
    }

    // Some bytes of a cell, at any alignment.
    struct Span {
        size_t offset, size;

        char *in(void *words) const { return static_cast<char *>(words) + offset; }
    };

    Span any_span(size_t size) { return {below(BYTES - size + 1), size}; }

    // The legacy stream also has calls that block.
    void transfer(void *to, const void *from, size_t size) {
        const bool blocks = stream_ == cudaStreamLegacy && below(2);
        OK(blocks ? cudaMemcpy(to, from, size, cudaMemcpyDefault)
                  : cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream_));
    }

    void copy(Cell &to, Cell &from) {
        // A copy between two host buffers need not keep to its stream.
        if (to.mapped && from.mapped) return;
        claim(to, stream_), claim(from, stream_);
        // Folded into the source first, whatever went wrong in the target lives on until a check.
        launch(from, to, stream_);
        const Span target = any_span(1 + below(BYTES)), source = any_span(target.size);
        transfer(target.in(to.memory), source.in(from.memory), target.size);
        memcpy(target.in(to.expected.data()), source.in(from.expected.data()), target.size);
    }

    // Whatever a cell held is checked before it is lost.
    void fill(Cell &cell, Cell &other) {
        check(cell, other);
        const Span span = any_span(1 + below(BYTES));
        Words pageable = noise(WORDS, random_());
        memcpy(span.in(cell.expected.data()), pageable.data(), span.size);
        if (cell.mapped) {
            memcpy(span.in(cell.memory), pageable.data(), span.size);
        } else if (below(2)) {
            transfer(span.in(claim(cell, stream_)), pageable.data(), span.size);
        } else {
            OK(cudaMemsetAsync(span.in(claim(cell, stream_)), 0x5a, span.size, stream_));
            memset(span.in(cell.expected.data()), 0x5a, span.size);
        }
    }

    void check(Cell &cell, Cell &) {
        Words got(WORDS);
        if (!cell.mapped) transfer(got.data(), claim(cell, stream_), BYTES);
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

    void visit_host(Cell &cell, Cell &) {
        if (!cell.mapped) return;
        const auto reverse = [](void *words) {
            std::reverse(static_cast<unsigned *>(words), static_cast<unsigned *>(words) + WORDS);
        };
        OK(cudaLaunchHostFunc(stream_, reverse, claim(cell, stream_)));
        reverse(cell.expected.data());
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
    cudaStream_t stream_ = any_stream();
};

static void run_script(unsigned threads, bool calm) {
    const char *script = getenv("TEST_SCRIPT");
    std::minstd_rand random(mix(threads, script ? atoi(script) : 1));
    Shared shared;
    shared.calm = calm;
    std::vector<Cell> cells;
    for (unsigned i = 0; i < threads * CELLS_A_THREAD; i++) {
        Cell cell = {nullptr, i % 2 == 0, noise(WORDS, i)};
        OK(cudaEventCreateWithFlags(&cell.event, cudaEventDisableTiming));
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
        on_threads(threads,
                   [&](unsigned thread) { Actor(shared, &cells[thread * CELLS_A_THREAD], mix(seed, thread)).act(); });
    }

    OK(cudaDeviceSynchronize());
    for (const Cell &cell : cells) {
        Words got(WORDS);
        OK(cudaMemcpy(got.data(), cell.memory, BYTES, cudaMemcpyDefault));
        verify("cell", got, cell.expected);
    }
}

static Expectation some_resident(long launches) {
    return resident(launches).may_be_native("wide").may_be_native("capture").may_be_native("crowded").may_be_native(
        "busy");
}

static Expectation with_guests_copies_and_events() {
    return some_resident(60)
        .at_least("guests", 3)
        .at_least("copies.resident", 5)
        .at_least("events.resident", 3)
        .env("WARPSHIM_IDLE_MICROSECONDS", "100000");
}

static Expectation never_idle() { return some_resident(20).env("WARPSHIM_IDLE_MICROSECONDS", "0"); }

// At default settings the kernels must be hot before the script can meet a master.
static void warm_up_kernels() {
    const Buffer<> to(WORDS), from(WORDS);
    warm_up([&] {
        for (int launch = 0; launch < 120; launch++) (launch % 2 ? blend : blend_together)<<<1, WORDS>>>(to, from, 0);
    });
}

CASE(three_calm_threads_by_default, by_default().at_least("copies.resident", 1).at_least("launches.resident", 1)) {
    warm_up_kernels();
    run_script(3, true);
}

CASE(one_thread, some_resident(40)) { run_script(1, false); }
CASE(three_threads, some_resident(20)) { run_script(3, false); }
CASE(one_calm_thread, with_guests_copies_and_events()) { run_script(1, true); }
CASE(three_calm_threads, with_guests_copies_and_events()) { run_script(3, true); }
CASE(one_calm_thread_and_no_idle_time, never_idle()) { run_script(1, true); }
CASE(three_calm_threads_and_no_idle_time, never_idle()) { run_script(3, true); }
