// The kernels of a graph are split as eager ones are.
#pragma once

#include "kernels.h"

template <class Queue> cudaGraph_t captured(cudaStream_t stream, Queue queue) {
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    queue();
    OK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

inline cudaGraphExec_t instantiated(cudaGraph_t graph) {
    cudaGraphExec_t executable;
    OK(cudaGraphInstantiate(&executable, graph, 0));
    return executable;
}

__global__ void count_blocks(unsigned *count) {
    if (threadIdx.x == 0) atomicAdd(count, 1);
}

// No event orders the streams: launches of one executable follow each other.
CASE(replays_are_split_in_any_stream_after_the_graph_is_destroyed,
     split(2 * 6).at_least("whole_reasons.atomic", 1)) {
    const cudaStream_t streams[] = {new_stream(), new_stream(), nullptr};
    const Buffer<> one(noise(COUNT)), other(COUNT), count(1);
    const cudaGraph_t graph = captured(streams[0], [&] {
        reflect<<<BLOCKS, THREADS, 0, streams[0]>>>(other, one, 1);
        count_blocks<<<BLOCKS, THREADS, 0, streams[0]>>>(count);
        reflect<<<BLOCKS, THREADS, 0, streams[0]>>>(one, other, 2);
    });
    const cudaGraphExec_t executable = instantiated(graph);
    OK(cudaGraphDestroy(graph));
    OK(cudaDeviceSynchronize());
    Words wanted = noise(COUNT);
    for (int launch = 0; launch < 6; launch++) {
        OK(cudaGraphLaunch(executable, streams[launch % 3]));
        wanted = reflected(reflected(wanted, 1), 2);
    }
    OK(cudaGraphExecDestroy(executable));
    OK(cudaDeviceSynchronize());
    verify("replayed", one.read(), wanted);
    verify("count", count.read(), {6 * BLOCKS});
}

// Of the two kernels that read a constant, only the one that nothing runs beside is split.
CASE(parallel_branches_are_split_and_mirrors_are_filled_at_each_replay,
     split(2 * 3).at_least("whole_reasons.variable", 1)) {
    const cudaStream_t stream = new_stream(), branch = new_stream();
    const Buffer<> from(noise(COUNT)), to(COUNT), words(COUNT);
    const Mapped salt(1);
    cudaEvent_t event;
    OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    const cudaGraphExec_t executable = instantiated(captured(stream, [&] {
        OK(cudaMemcpyToSymbolAsync(salts, salt, sizeof(unsigned), 0, cudaMemcpyHostToDevice, stream));
        OK(cudaEventRecord(event, stream));
        OK(cudaStreamWaitEvent(branch, event));
        reflect<<<BLOCKS, THREADS, 0, stream>>>(to, from, 1);
        salt_words<<<BLOCKS, THREADS, 0, branch>>>(words, 0);
        OK(cudaEventRecord(event, branch));
        OK(cudaStreamWaitEvent(stream, event));
        salt_words<<<BLOCKS, THREADS, 0, stream>>>(to, 0);
    }));
    OK(cudaDeviceSynchronize());
    for (const unsigned value : {5, 6, 7}) {
        *salt = value;
        OK(cudaGraphLaunch(executable, stream));
        OK(cudaStreamSynchronize(stream));
        Words wanted = reflected(noise(COUNT), 1);
        for (unsigned &word : wanted) word = mix(mix(word, value), 0);
        verify("salted", to.read(), wanted);
    }
}

CASE(updates_of_a_split_graph_take_effect_at_its_next_launch, split(2 + 2 + 1 + 2 + 2)) {
    const cudaStream_t stream = new_stream();
    const Buffer<> one(noise(COUNT)), other(COUNT);
    const auto with_salt = [&](unsigned salt) {
        return captured(stream, [&] {
            reflect<<<BLOCKS, THREADS, 0, stream>>>(other, one, salt);
            reflect<<<BLOCKS, THREADS, 0, stream>>>(one, other, 2);
        });
    };
    const cudaGraph_t graph = with_salt(1);
    const cudaGraphExec_t executable = instantiated(graph), second = instantiated(graph);
    cudaGraphNode_t first;
    size_t roots = 1;
    OK(cudaGraphGetRootNodes(graph, &first, &roots));
    OK(cudaDeviceSynchronize());
    Words wanted = noise(COUNT), between;
    const auto launch = [&](cudaGraphExec_t which, unsigned salt) {
        OK(cudaGraphLaunch(which, stream));
        if (salt) between = reflected(wanted, salt);
        wanted = reflected(between, 2);
    };
    launch(executable, 1);

    unsigned *to = other, *from = one, salt = 3;
    void *arguments[] = {&to, &from, &salt};
    const cudaKernelNodeParams changed = {reinterpret_cast<void *>(reflect), BLOCKS, THREADS, 0, arguments, nullptr};
    OK(cudaGraphExecKernelNodeSetParams(executable, first, &changed));
    launch(executable, 3);
    OK(cudaGraphNodeSetEnabled(executable, first, 0));
    launch(executable, 0);
    OK(cudaGraphNodeSetEnabled(executable, first, 1));
    launch(executable, 3);

    cudaGraphExecUpdateResultInfo result;
    OK(cudaGraphExecUpdate(second, with_salt(4), &result));
    launch(second, 4);
    OK(cudaStreamSynchronize(stream));
    verify("updated", one.read(), wanted);
}

CASE(a_launch_follows_one_in_another_gpus_default_stream, in_pieces().at_least("launches.split", 1)) {
    const cudaStream_t stream = new_stream();
    const Buffer<> from(noise(COUNT)), to(COUNT);
    const cudaGraphExec_t executable = instantiated(captured(stream, [&] { reflect<<<BLOCKS, THREADS, 0, stream>>>(to, from, 1); }));
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaStreamSynchronize(stream));
    static volatile bool is_released;
    OK(cudaSetDevice(GPUS - 1));
    OK(cudaLaunchHostFunc(nullptr, [](void *) { while (!is_released) usleep(100); }, nullptr));
    OK(cudaGraphLaunch(executable, nullptr));
    OK(cudaSetDevice(0));
    OK(cudaGraphLaunch(executable, stream));
    usleep(100000);
    RETURNS(cudaErrorNotReady, cudaStreamQuery(stream));
    is_released = true;
    OK(cudaStreamSynchronize(stream));
    verify("replayed", to.read(), reflected(noise(COUNT), 1));
}

CASE(a_graph_with_an_event_goes_whole, whole("graph")) {
    const cudaStream_t stream = new_stream();
    const Buffer<> from(noise(COUNT)), to(COUNT);
    cudaEvent_t event;
    OK(cudaEventCreate(&event));
    const cudaGraphExec_t executable = instantiated(captured(stream, [&] {
        reflect<<<BLOCKS, THREADS, 0, stream>>>(to, from, 1);
        OK(cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal));
    }));
    OK(cudaDeviceSynchronize());
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaEventSynchronize(event));
    verify("replayed", to.read(), reflected(noise(COUNT), 1));
}

__global__ void stray_if_told(unsigned *words) {
    words[blockIdx.x == gridDim.x - 1 && words[COUNT] ? size_t(1) << 36 : global_index()] = 1;
}

CASE(a_fault_in_a_peers_piece_of_a_later_replay_is_the_programs_error, split(2)) {
    const cudaStream_t stream = new_stream();
    unsigned *words;
    OK(cudaMalloc(&words, (COUNT + 1) * sizeof(unsigned)));
    const cudaGraphExec_t executable =
        instantiated(captured(stream, [&] { stray_if_told<<<BLOCKS, THREADS, 0, stream>>>(words); }));
    for (const cudaError_t wanted : {cudaSuccess, cudaErrorIllegalAddress}) {
        OK(cudaMemsetAsync(words + COUNT, wanted != cudaSuccess, sizeof(unsigned), stream));
        OK(cudaGraphLaunch(executable, stream));
        RETURNS(wanted, cudaStreamSynchronize(stream));
    }
    puts("faulted");
}
