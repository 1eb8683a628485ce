// Times Allgather and Allreduce by the size of their output, up to TEST_BYTES. Rank 0 prints microseconds.
#include <chrono>

#include "collectives/ranks.h"

using Call = std::function<void()>;

static double microseconds(Rank &member, int repeats, const Call &call) {
    cudaEvent_t start, end;
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&end));
    float least = 1e30f;
    for (int sample = 0; sample < std::min(repeats, 3); sample++) {
        // No rank ends this call before every rank has begun it.
        call();
        OK(cudaEventRecord(start, member.stream));
        for (int repeat = 0; repeat < repeats; repeat++) call();
        OK(cudaEventRecord(end, member.stream));
        OK(cudaEventSynchronize(end));
        float milliseconds;
        OK(cudaEventElapsedTime(&milliseconds, start, end));
        least = std::min(least, milliseconds);
    }
    return least * 1e3 / repeats;
}

// As a server replays them, with the host out of the way.
static double microseconds_in_a_graph(Rank &member, int repeats, const Call &call) {
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    const int calls = repeats * repeats;
    OK(cudaStreamBeginCapture(member.stream, cudaStreamCaptureModeThreadLocal));
    for (int number = 0; number < calls; number++) call();
    OK(cudaStreamEndCapture(member.stream, &graph));
    OK(cudaGraphInstantiate(&replay, graph));
    const double whole = microseconds(member, repeats, [&] { OK(cudaGraphLaunch(replay, member.stream)); });
    OK(cudaGraphExecDestroy(replay));
    OK(cudaGraphDestroy(graph));
    return whole / calls;
}

TEAM_CASE(times) {
    constexpr size_t MOST_CAPTURED = 1 << 20;
    Rank &member = team.members[0];
    const size_t most_bytes = std::stoull(variable("TEST_BYTES", "4096"));
    const int repeats = std::stoi(variable("TEST_REPEATS", "1"));
    Buffer<float> buffer(most_bytes / sizeof(float));
    std::string gathers, reduces, captured;
    for (size_t bytes = 1024; bytes <= most_bytes; bytes *= 4) {
        const size_t count = bytes / sizeof(float), share = count / member.ranks;
        const Call gather = [&] { OK(ncclAllGather(buffer + member.rank * share, buffer, share, ncclFloat32, member.comm, member.stream)); };
        const Call reduce = [&] { OK(ncclAllReduce(buffer, buffer, count, ncclFloat32, ncclSum, member.comm, member.stream)); };
        const auto add = [&](std::string &points, double time) {
            points += (points.empty() ? "\"" : ", \"") + std::to_string(bytes) + "\": " + std::to_string(time);
        };
        add(gathers, microseconds(member, repeats, gather));
        add(reduces, microseconds(member, repeats, reduce));
        if (bytes <= MOST_CAPTURED) add(captured, microseconds_in_a_graph(member, repeats, reduce));
    }
    if (member.rank != 0) return;
    printf("{\"Allgather\": {%s}, \"Allreduce\": {%s}, \"Allreduce in a graph\": {%s}}\n", gathers.c_str(), reduces.c_str(), captured.c_str());
}

static void timed_join(Team &team, ncclUniqueId id) {
    const auto began = std::chrono::steady_clock::now();
    join_plainly(team, id);
    const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - began;
    if (team.members[0].rank == 0) printf("{\"milliseconds\": %f}\n", taken.count());
}

TEAM_CASE_JOINING(start, timed_join) {}
