// Long graphs, which go in segments.
#include "work.h"

constexpr unsigned NODES = 24, NODE_MICROSECONDS = 200;

static Expectation segmented(long launches = 1) {
    return outranked().at_least("graphs.segmented", launches).at_least("graphs.segments", 3);
}

__global__ void step(unsigned *word, unsigned value, unsigned microseconds = NODE_MICROSECONDS) {
    const unsigned before = *word;
    linger(microseconds);
    *word = mix(before, value);
}

static cudaGraph_t end_capture(cudaStream_t stream) {
    cudaGraph_t graph;
    OK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

// A graph of steps on one word, and what the host makes of it.
struct Chain {
    Chain() {
        OK(cudaGraphCreate(&graph, 0));
        for (unsigned at = 0; at < NODES; at++) {
            with_step(at, [&](auto *call) {
                OK(cudaGraphAddKernelNode(&nodes[at], graph, at ? &nodes[at - 1] : nullptr, at > 0, call));
            });
        }
        OK(cudaGraphInstantiate(&executable, graph));
    }

    template <class Use> void with_step(unsigned at, Use use) {
        unsigned *address = word, microseconds = NODE_MICROSECONDS;
        void *arguments[] = {&address, &values[at], &microseconds};
        const cudaKernelNodeParams call{(void *)step, 1, 1, 0, arguments, nullptr};
        use(&call);
    }

    void launch(cudaStream_t stream, unsigned rounds = ROUNDS) {
        for (unsigned round = 0; round < rounds; round++) {
            OK(cudaGraphLaunch(executable, stream));
            for (unsigned at = 0; at < NODES; at++) wanted = is_disabled[at] ? wanted : mix(wanted, values[at]);
        }
    }

    void set(unsigned at, unsigned value) {
        values[at] = value;
        with_step(at, [&](auto *call) { OK(cudaGraphExecKernelNodeSetParams(executable, nodes[at], call)); });
    }

    void enable(unsigned at, bool is_enabled) {
        is_disabled[at] = !is_enabled;
        OK(cudaGraphNodeSetEnabled(executable, nodes[at], is_enabled));
    }

    // From a graph of its own, which is gone before the next launch.
    void update_whole(unsigned seed) {
        const cudaStream_t stream = new_stream();
        cudaGraphExecUpdateResultInfo result;
        values = noise(NODES, seed);
        OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        for (const unsigned value : values) step<<<1, 1, 0, stream>>>(word, value);
        const cudaGraph_t other = end_capture(stream);
        OK(cudaGraphExecUpdate(executable, other, &result));
        OK(cudaGraphDestroy(other));
    }

    void check() {
        OK(cudaDeviceSynchronize());
        verify("word", word.read(), {wanted});
    }

    Buffer<> word{1};
    Words values = noise(NODES);
    unsigned wanted = 0;
    bool is_disabled[NODES] = {};
    cudaGraph_t graph;
    cudaGraphNode_t nodes[NODES];
    cudaGraphExec_t executable;
};

CASE(later_changes_to_the_source_and_its_end_reach_no_segment, segmented().at_least("graphs.queued", 1)) {
    Chain chain;
    const unsigned kept = chain.values[3];
    chain.values[3] = 99;
    chain.with_step(3, [&](auto *call) { OK(cudaGraphKernelNodeSetParams(chain.nodes[3], call)); });
    chain.values[3] = kept;
    OK(cudaGraphDestroy(chain.graph));
    chain.launch(nullptr);
    OK(cudaGraphExecDestroy(chain.executable));
    chain.check();
}

CASE(a_nodes_update_reaches_later_launches_and_no_earlier_one, segmented(2 * ROUNDS)) {
    Chain chain;
    const cudaStream_t stream = new_stream();
    chain.set(0, 7), chain.enable(5, false);
    chain.launch(stream);
    for (unsigned at = 0; at < NODES; at++) {
        chain.set(at, at), chain.enable(at * 5 % NODES, at % 3);
        chain.launch(stream, 1);
    }
    chain.check();
}

CASE(an_update_of_the_whole_graph_is_cut_again, segmented(ROUNDS + 1)) {
    Chain chain;
    for (unsigned seed = 2; seed < 6; seed++) chain.update_whole(seed), chain.launch(nullptr);
    chain.check();
}

CASE(updates_of_both_kinds_leave_the_graph_whole, outranked().at_least("unsliced_reasons.updated", 1)) {
    Chain one, other;
    one.launch(nullptr), other.launch(nullptr);
    one.enable(2, false), one.update_whole(2), one.launch(nullptr);
    other.update_whole(3), other.set(4, 1), other.launch(nullptr);
    one.check(), other.check();
}

CASE(launches_in_other_streams_follow_each_other, segmented()) {
    Chain chain;
    const cudaStream_t streams[] = {new_stream(), new_stream(), cudaStreamPerThread};
    for (unsigned round = 0; round < 3 * ROUNDS; round++) chain.launch(streams[round % 3], 1);
    // From here on it goes whole.
    chain.enable(1, false), chain.update_whole(2);
    chain.launch(streams[0], 1), chain.launch(streams[1], 1);
    chain.check();
}

CASE(later_work_queues_behind_the_segments, segmented().at_least("graphs.queued", 1)) {
    Chain chain;
    Buffer word(1);
    const cudaStream_t stream = new_stream();
    step<<<1, 1, 0, stream>>>(word, 1);
    chain.launch(stream);
    OK(cudaStreamSynchronize(stream));
    step<<<1, 1, 0, stream>>>(word, 1, 50000);
    chain.launch(stream, 1);
    step<<<1, 1, 0, stream>>>(chain.word, 5), chain.wanted = mix(chain.wanted, 5);
    chain.check();
}

CASE(branches_copies_fills_and_host_functions_keep_their_order, segmented()) {
    const cudaStream_t stream = new_stream(), side = new_stream();
    Buffer words(3);
    Mapped seen(2);
    cudaEvent_t fork, join;
    cudaGraphExec_t executable;
    OK(cudaEventCreate(&fork));
    OK(cudaEventCreate(&join));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (unsigned at = 0; at < 6; at++) {
        OK(cudaEventRecord(fork, stream));
        OK(cudaStreamWaitEvent(side, fork));
        step<<<1, 1, 0, stream>>>(words, at);
        step<<<1, 1, 0, side>>>(words + 1, at, 2 * NODE_MICROSECONDS);
        OK(cudaEventRecord(join, side));
        OK(cudaStreamWaitEvent(stream, join));
        OK(cudaMemcpyAsync(words + at % 2, words + 1 - at % 2, 2, cudaMemcpyDeviceToDevice, stream));
        OK(cudaMemsetAsync(words + 1, at, 1, stream));
        OK(cudaMemcpyAsync(seen, words, 4, cudaMemcpyDeviceToHost, stream));
        OK(cudaLaunchHostFunc(stream, [](void *at) { ((unsigned *)at)[1] = mix(((unsigned *)at)[1], *(unsigned *)at); }, seen));
    }
    OK(cudaGraphInstantiate(&executable, end_capture(stream)));
    for (unsigned round = 0; round < ROUNDS; round++) OK(cudaGraphLaunch(executable, stream));
    OK(cudaStreamSynchronize(stream));
    print_digest("words", words.read());
    print_digest("seen", seen.read());
}

CASE(updates_of_copies_and_fills_reach_their_segments, segmented()) {
    Chain chain;
    Buffer sources(noise(ROUNDS)), results(2 * ROUNDS);
    cudaGraphNode_t copy, fill;
    cudaMemsetParams pattern{results, 0, 1, 4, 1, 1};
    const auto within = cudaMemcpyDeviceToDevice;
    OK(cudaGraphAddMemcpyNode1D(&copy, chain.graph, &chain.nodes[NODES - 1], 1, results + 1, sources, 4, within));
    OK(cudaGraphAddMemsetNode(&fill, chain.graph, &copy, 1, &pattern));
    OK(cudaGraphInstantiate(&chain.executable, chain.graph));
    Words wanted;
    for (unsigned round = 0; round < ROUNDS; round++) {
        pattern.dst = results + 2 * round, pattern.value = round + 1;
        OK(cudaGraphExecMemsetNodeSetParams(chain.executable, fill, &pattern));
        OK(cudaGraphExecMemcpyNodeSetParams1D(chain.executable, copy, results + 2 * round + 1, sources + round, 4, within));
        chain.launch(nullptr, 1);
        wanted.insert(wanted.end(), {round + 1, noise(ROUNDS)[round]});
    }
    verify("results", results.read(), wanted);
}

CASE(a_graph_that_records_an_event_goes_whole, whole("graph-nodes")) {
    Chain chain;
    cudaEvent_t end;
    cudaGraphNode_t record;
    OK(cudaEventCreate(&end));
    OK(cudaGraphAddEventRecordNode(&record, chain.graph, &chain.nodes[NODES - 1], 1, end));
    OK(cudaGraphInstantiate(&chain.executable, chain.graph));
    const cudaStream_t stream = new_stream();
    chain.launch(stream);
    OK(cudaEventSynchronize(end));
    verify("word", chain.word.read(), {chain.wanted});
}

CASE(a_graph_that_kernels_may_update_goes_whole, whole("graph-nodes")) {
    Chain chain;
    cudaLaunchAttributeValue value{};
    value.deviceUpdatableKernelNode.deviceUpdatable = 1;
    OK(cudaGraphExecDestroy(chain.executable));
    OK(cudaGraphKernelNodeSetAttribute(chain.nodes[3], cudaLaunchAttributeDeviceUpdatableKernelNode, &value));
    OK(cudaGraphInstantiate(&chain.executable, chain.graph));
    chain.launch(nullptr);
    chain.check();
}

CASE(a_graph_that_was_short_once_is_cut_again, segmented(2 * ROUNDS + 1)) {
    Chain chain;
    chain.launch(nullptr);
    for (const bool is_enabled : {false, true}) {
        for (unsigned at = 0; at < NODES; at++) chain.enable(at, is_enabled);
        chain.launch(nullptr, is_enabled ? 4 * ROUNDS : 1);
        chain.check();
    }
}

CASE(branches_that_never_meet_go_whole, whole("no-cut")) {
    Chain chain;
    cudaGraphNode_t aside;
    OK(cudaGraphAddEmptyNode(&aside, chain.graph, nullptr, 0));
    OK(cudaGraphInstantiate(&chain.executable, chain.graph));
    chain.launch(nullptr);
    chain.check();
}

__global__ void ncclDevKernel_AllReduce() { linger(2000); }

CASE(a_graph_with_nccls_kernels_goes_whole, whole("graph-nodes")) {
    const cudaStream_t stream = new_stream();
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (unsigned at = 0; at < 3; at++) ncclDevKernel_AllReduce<<<1, 1, 0, stream>>>();
    OK(cudaGraphInstantiate(&executable, end_capture(stream)));
    for (unsigned round = 0; round < ROUNDS; round++) OK(cudaGraphLaunch(executable, stream));
    OK(cudaStreamSynchronize(stream));
}

CASE(a_reset_ends_the_segments_with_their_graph, segmented(2)) {
    for (unsigned life = 0; life < 3; life++) {
        Chain &chain = *new Chain;
        chain.launch(nullptr);
        chain.check();
        OK(cudaDeviceReset());
    }
}
