// The streams, memory and code that all programs of one process use in turn.
#pragma once

#include <mutex>
#include <optional>

#include "flags.h"
#include "handles.h"
#include "modules.h"
#include "plugin.h"

constexpr unsigned MOST_THREADS = 3, CELLS_A_THREAD = 4, CROWD_STREAMS = 16;

enum class Home { HOST, DEVICE, PEER };

struct Cell {
    unsigned *memory;
    Home home;
    Words expected;
    std::optional<cudaStream_t> user;
    cudaEvent_t event;
    // Whether the event follows the last use.
    bool marked;
    // An earlier copy of its words, which whoever may use the cell may use too.
    cudaArray_t array;
    cudaTextureObject_t texture;
    Words texels;

    bool mapped() const { return home == Home::HOST; }
};

// Kernels set these words when they find old data behind a raised flag.
enum Stale { IN_A_STREAM, ON_A_PEER, AFTER_A_PEEK, STALE_WORDS };

template <class Work> void on_peer(Work work) {
    OK(cudaSetDevice(1));
    work();
    OK(cudaSetDevice(0));
}

// Made through the linked driver, so that a shim which misses the runtime's calls still knows of it.
class LinkedStream {
  public:
    LinkedStream() { OK(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING)); }
    LinkedStream(const LinkedStream &) = delete;
    ~LinkedStream() { OK(cuStreamDestroy(stream_)); }
    operator cudaStream_t() const { return stream_; }

  private:
    CUstream stream_;
};

struct Resources {
    const CUcontext context = use_primary_context();
    Stream urgent{cudaStreamNonBlocking, -1};
    Stream blocking[2] = {Stream(cudaStreamDefault), Stream(cudaStreamDefault)};
    LinkedStream non_blocking[2];
    // These hold only waiting kernels, and `spare` never does.
    Stream crowd[CROWD_STREAMS], spare;
    // In the second GPU, if the two are peers.
    std::optional<Stream> peer_stream;

    std::vector<Cell> cells;
    Flags flags;
    const Mapped stale{STALE_WORDS};
    const CUfunction linked_scale = scale_in(load_module(scale_ptx()));
    Plugin plugin;

    int sms;
    // No attribute tells of these. The software GPU deals its queues to new streams in turn.
    const bool has_separate_queues =
        getenv("SOFTGPU_MACHINE") && !getenv("SOFTGPU_SERIAL") && !getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    const bool serial = getenv("SOFTGPU_SERIAL");
    // CUDA forbids waiting for the whole device during a capture, even another thread's.
    std::mutex capture_or_drain;

    Resources() {
        OK(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
        if (has_peer()) join_peer();
        for (unsigned index = 0; index < MOST_THREADS * CELLS_A_THREAD; index++) {
            const bool is_remote = peer_stream && index % CELLS_A_THREAD == 3;
            add_cell(is_remote ? Home::PEER : index % 2 ? Home::DEVICE : Home::HOST, noise(WORDS, index));
        }
        OK(cudaDeviceSynchronize());
    }

    // Whether work in one stream waits for earlier work in the other, with no event.
    bool are_ordered(cudaStream_t first, cudaStream_t second) const {
        const auto blocks = [&](cudaStream_t stream) {
            return stream == cudaStreamPerThread || stream == blocking[0] || stream == blocking[1];
        };
        return first == second || (first == cudaStreamLegacy && blocks(second)) ||
               (second == cudaStreamLegacy && blocks(first));
    }

  private:
    static bool has_peer() {
        int gpus, linked = 0;
        OK(cudaGetDeviceCount(&gpus));
        // Only a program that sees every GPU and uses one can be moved.
        if (getenv("TEST_ONE_GPU")) gpus = 1;
        if (gpus > 1) OK(cudaDeviceCanAccessPeer(&linked, 0, 1));
        return linked;
    }

    void join_peer() {
        OK(cudaDeviceEnablePeerAccess(1, 0));
        on_peer([&] {
            cudaFuncAttributes loaded;
            OK(cudaFuncGetAttributes(&loaded, receive));
            OK(cudaDeviceEnablePeerAccess(0, 0));
            peer_stream.emplace();
        });
    }

    void add_cell(Home home, const Words &words) {
        Cell cell = {nullptr, home, words};
        const auto allocate = [&] {
            OK(cell.mapped() ? cudaHostAlloc(&cell.memory, BYTES, cudaHostAllocMapped | cudaHostAllocPortable)
                             : cudaMalloc(&cell.memory, BYTES));
        };
        home == Home::PEER ? on_peer(allocate) : allocate();
        OK(cudaEventCreateWithFlags(&cell.event, cudaEventDisableTiming));
        OK(cudaMemcpy(cell.memory, words.data(), BYTES, cudaMemcpyDefault));
        cells.push_back(cell);
    }
};
