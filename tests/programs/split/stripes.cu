// Grids that are cut to match the stripes. A case whose name starts with "locally" must leave nearly
// every access on the GPU that makes it.
#include <algorithm>

#include "cases.h"

constexpr unsigned THREADS = 256;

static Expectation on_four() { return by_default().gpus(4).env("WARPSHIM_PEER", "split"); }
static Expectation split() { return on_four().at_least("launches.split", 1); }
static Expectation whole(const std::string &reason) {
    return on_four().at_most("launches.split", 0).at_least("whole_reasons." + reason, 1);
}

// Few threads cover much memory if each takes only the first word of a line.
struct alignas(128) Line {
    unsigned word;
};

// Large enough to be striped.
struct Lines {
    Lines() {
        // The size may not depend on the memory reported, which includes the peers'.
        int sms;
        OK(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
        const size_t bytes = sms <= 8 ? 16 << 20 : 512 << 20;
        count = bytes / sizeof(Line);
        OK(cudaMalloc(&device, bytes));
        OK(cudaMemset(device, 0, bytes));
    }

    // Only the lines from `first` to `end` have been written.
    void verify_marked(unsigned first, unsigned end) const {
        std::vector<Line> lines(count);
        OK(cudaMemcpy(lines.data(), device, count * sizeof(Line), cudaMemcpyDeviceToHost));
        Words got(count), wanted(count);
        std::transform(lines.begin(), lines.end(), got.begin(), [](const Line &line) { return line.word; });
        for (unsigned i = first; i < end; i++) wanted[i] = mix(1, i - first);
        verify("lines", got, wanted);
    }

    Line *device;
    unsigned count;
};

__device__ void mark(Line *lines, unsigned index) { lines[index].word += mix(1, index); }

__global__ void forwards(Line *lines) { mark(lines, blockIdx.x * blockDim.x + threadIdx.x); }

__global__ void backwards(Line *lines, unsigned count) {
    mark(lines, count - 1 - (blockIdx.x * blockDim.x + threadIdx.x));
}

__global__ void rows_along_x(Line *lines) { mark(lines, (blockIdx.x * gridDim.y + blockIdx.y) * blockDim.x + threadIdx.x); }

__global__ void striding(Line *lines, unsigned count) {
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) mark(lines, i);
}

CASE(locally_in_a_graph, on_four().at_least("launches.split", 1)) {
    const Lines lines;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    forwards<<<lines.count / THREADS, THREADS, 0, cudaStreamPerThread>>>(lines.device);
    OK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphLaunch(executable, nullptr));
    lines.verify_marked(0, lines.count);
}

CASE(locally_backwards, split()) {
    const Lines lines;
    backwards<<<lines.count / THREADS, THREADS>>>(lines.device, lines.count);
    lines.verify_marked(0, lines.count);
}

CASE(locally_with_rows_along_x, split()) {
    const Lines lines;
    rows_along_x<<<dim3(8, lines.count / THREADS / 8), THREADS>>>(lines.device);
    lines.verify_marked(0, lines.count);
}

CASE(locally_in_a_part_that_is_far_from_home, split()) {
    const Lines lines;
    forwards<<<lines.count / 2 / THREADS, THREADS>>>(lines.device + lines.count / 8 * 3);
    lines.verify_marked(lines.count / 8 * 3, lines.count / 8 * 7);
}

CASE(locally_in_a_part_that_is_at_home, whole("local")) {
    const Lines lines;
    forwards<<<lines.count / 8 / THREADS, THREADS>>>(lines.device);
    lines.verify_marked(0, lines.count / 8);
}

CASE(blocks_that_stride_through_all_stripes_are_dealt_evenly, split()) {
    const Lines lines;
    striding<<<64, THREADS>>>(lines.device, lines.count);
    lines.verify_marked(0, lines.count);
}

CASE(few_threads_stay_whole, whole("small")) {
    const Lines lines;
    striding<<<8, THREADS>>>(lines.device, lines.count);
    lines.verify_marked(0, lines.count);
}

__global__ void fill(unsigned *words) { words[blockIdx.x * blockDim.x + threadIdx.x] = 1; }

CASE(memory_that_is_not_striped_stays_with_its_gpu, whole("unstriped")) {
    const Lines unrelated;
    const Buffer<> words(64 * THREADS);
    fill<<<64, THREADS>>>(words);
    verify("filled", words.read(), Words(64 * THREADS, 1));
}
