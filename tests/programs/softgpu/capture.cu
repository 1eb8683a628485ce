// Stream capture and graphs.
#include "rules.h"

static void replay(cudaGraph_t graph, int times, cudaStream_t stream) {
    cudaGraphExec_t executable;
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphDestroy(graph));
    for (int i = 0; i < times; i++) OK(cudaGraphLaunch(executable, stream));
    OK(cudaGraphExecDestroy(executable));
    OK(cudaStreamSynchronize(stream));
}

static cudaGraph_t end_capture(cudaStream_t stream) {
    cudaGraph_t graph;
    OK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

static void end_spoiled(cudaStream_t stream, cudaError_t error = cudaErrorStreamCaptureInvalidated) {
    cudaGraph_t graph;
    cudaStreamCaptureStatus status;
    RETURNS(error, cudaStreamEndCapture(stream, &graph));
    OK(cudaStreamIsCapturing(stream, &status));
    CHECK(graph == nullptr && status == cudaStreamCaptureStatusNone);
}

RULE(captured_work_runs_only_when_launched_and_across_joins) {
    Stream origin, side;
    Event event;
    Word number, copy;
    OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
    append<<<1, 1, 0, origin>>>(number, 1);
    event.order(origin, side);
    append<<<1, 1, 0, side>>>(number, 2);
    event.order(side, origin);
    OK(cudaLaunchHostFunc(origin, [](void *word) { ++*static_cast<unsigned *>(word); }, number));
    OK(cudaMemcpyAsync(copy, number, 4, cudaMemcpyDefault, origin));
    const cudaGraph_t graph = end_capture(origin);
    size_t nodes;
    OK(cudaGraphGetNodes(graph, nullptr, &nodes));
    OK(cudaDeviceSynchronize());
    CHECK(nodes == 4 && number.read() == 0);
    replay(graph, 3, origin);
    CHECK(copy.read() == 131313);
}

RULE(a_fork_must_be_joined) {
    Stream origin, side;
    Event event;
    Word number;
    OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
    event.order(origin, side);
    append<<<1, 1, 0, side>>>(number, 1);
    end_spoiled(origin, cudaErrorStreamCaptureUnjoined);
    OK(cudaStreamQuery(side));
}

template <class Call> static void spoils(cudaStream_t stream, cudaError_t error, Call call) {
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    RETURNS(error, call());
    RETURNS(cudaErrorStreamCaptureInvalidated, cudaLaunchHostFunc(stream, [](void *) {}, nullptr));
    end_spoiled(stream);
}

RULE(what_a_graph_cannot_hold_spoils_the_capture) {
    Stream stream(cudaStreamDefault);
    Event inside, outside;
    Buffer<> memory(1);
    OK(cudaEventRecord(outside, stream));
    spoils(stream, cudaErrorStreamCaptureUnsupported, [&] { return cudaStreamSynchronize(stream); });
    spoils(stream, cudaErrorStreamCaptureUnsupported, [&] { return cudaStreamQuery(stream); });
    spoils(stream, cudaErrorStreamCaptureUnsupported, [&] { return cudaDeviceSynchronize(); });
    spoils(stream, cudaErrorStreamCaptureImplicit, [&] { return cudaMemsetAsync(memory, 0, 4); });
    spoils(stream, cudaErrorStreamCaptureIsolation, [&] { return cudaStreamWaitEvent(stream, outside); });
    spoils(stream, cudaErrorCapturedEvent, [&] { return cudaEventRecord(inside, stream), cudaEventQuery(inside); });
    RETURNS(cudaErrorStreamCaptureUnsupported, cudaStreamBeginCapture(cudaStreamLegacy, cudaStreamCaptureModeGlobal));
}

RULE(the_modes_decide_whose_unsafe_calls_are_refused) {
    constexpr auto global = cudaStreamCaptureModeGlobal, local = cudaStreamCaptureModeThreadLocal,
                   relaxed = cudaStreamCaptureModeRelaxed;
    Stream stream;
    for (const auto capture_mode : {global, local, relaxed}) {
        for (const auto caller_mode : {global, local, relaxed}) {
            for (const bool same_thread : {true, false}) {
                const bool refused = same_thread ? capture_mode != relaxed && caller_mode != relaxed
                                                 : capture_mode == global && caller_mode == global;
                const auto allocate = [&] {
                    void *memory;
                    auto mode = caller_mode;
                    OK(cudaThreadExchangeStreamCaptureMode(&mode));
                    RETURNS(refused ? cudaErrorStreamCaptureUnsupported : cudaSuccess, cudaMalloc(&memory, 1));
                    OK(cudaThreadExchangeStreamCaptureMode(&mode));
                };
                OK(cudaStreamBeginCapture(stream, capture_mode));
                same_thread ? allocate() : std::thread(allocate).join();
                refused ? end_spoiled(stream) : void(end_capture(stream));
            }
        }
    }
}

RULE(a_built_graph_follows_its_edges_and_can_be_updated) {
    Stream stream;
    Word number;
    unsigned *address = number, digit = 2;
    void *arguments[] = {&address, &digit};
    const cudaKernelNodeParams call{reinterpret_cast<void *>(append), 1, 1, 0, arguments, nullptr};
    const cudaMemsetParams fill{address, 4, 9, 4, 1, 1};
    cudaGraph_t graph, clone;
    cudaGraphNode_t first, second, filled;
    OK(cudaGraphCreate(&graph, 0));
    OK(cudaGraphAddKernelNode(&second, graph, nullptr, 0, &call));
    OK(cudaGraphAddMemsetNode(&filled, graph, nullptr, 0, &fill));
    digit = 1;
    OK(cudaGraphAddKernelNode(&first, graph, &filled, 1, &call));
    OK(cudaGraphAddDependencies(graph, &first, &second, nullptr, 1));
    OK(cudaGraphClone(&clone, graph));
    replay(clone, 2, stream);
    CHECK(number.read() == 912);

    cudaGraphExec_t executable;
    cudaGraphExecUpdateResultInfo outcome;
    const auto result = [&] {
        OK(cudaGraphLaunch(executable, stream));
        OK(cudaStreamSynchronize(stream));
        return number.read();
    };
    OK(cudaGraphInstantiate(&executable, graph));
    digit = 5;
    OK(cudaGraphExecKernelNodeSetParams(executable, second, &call));
    CHECK(result() == 915);
    OK(cudaGraphKernelNodeSetParams(first, &call));
    OK(cudaGraphExecUpdate(executable, graph, &outcome));
    CHECK(result() == 952);

    OK(cudaGraphAddDependencies(graph, &second, &filled, nullptr, 1));
    RETURNS(cudaErrorInvalidValue, cudaGraphInstantiate(&executable, graph));
}

RULE(launches_of_one_graph_never_overlap) {
    Stream first, second;
    KernelGate gate;
    Word number;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    append<<<1, 1, 0, first>>>(number, 2);
    OK(cudaGraphInstantiate(&executable, end_capture(first)));
    gate.block(first);
    append<<<1, 1, 0, first>>>(number, 1);
    OK(cudaGraphLaunch(executable, first));
    OK(cudaGraphLaunch(executable, second));
    gate.must_delay([&] { OK(cudaStreamSynchronize(second)); });
    CHECK(number.read() == 122);
}
