// Captured collectives replay any number of times, and keep their place among a communicator's other calls.
#include "exercise.h"

using Graphs = std::map<int, cudaGraphExec_t>;

static Graphs captured(Team &team, const std::function<void()> &calls) {
    Graphs graphs;
    team.each([](Rank &member) { OK(cudaStreamBeginCapture(member.stream, cudaStreamCaptureModeThreadLocal)); });
    calls();
    team.each([&](Rank &member) {
        cudaGraph_t graph;
        OK(cudaStreamEndCapture(member.stream, &graph));
        OK(cudaGraphInstantiate(&graphs[member.rank], graph));
        OK(cudaGraphDestroy(graph));
    });
    return graphs;
}

static void replay(Team &team, Graphs &graphs) {
    team.each([&](Rank &member) { OK(cudaGraphLaunch(graphs[member.rank], member.stream)); });
}

static void destroy(Team &team, Graphs &graphs) {
    team.each([&](Rank &member) { OK(cudaGraphExecDestroy(graphs[member.rank])); });
}

// One captured call and one plain one at each rank.
TEAM_CASE(captured_once_replayed_thrice) {
    Exercise sum = sum_of_words(team.ranks(), 100);
    sum.load(team);
    Graphs graphs = captured(team, [&] { team.together([&](Rank &member) { OK(sum.call(member)); }); });
    for (unsigned seed : {2, 3, 4}) {
        const Exercise next = sum_of_words(team.ranks(), 100, seed);
        sum.input = next.input, sum.wanted = next.wanted;
        team.each([&](Rank &member) { sum.at[member.rank].input->write(0, sum.input(member.rank)); });
        replay(team, graphs);
        sum.check(team);
    }
    destroy(team, graphs);
    sum_of_words(team.ranks(), 100).run(team);
}

__global__ void dawdle() { __nanosleep(900000); }

// Two graphs and eager calls take turns on one buffer, each in its own stream. Only the communicator orders them.
// At each rank three sums and a Broadcast are captured, and five sums are eager.
TEAM_CASE(replays_and_eager_calls_in_three_streams) {
    constexpr unsigned COUNT = 300, ROUNDS = 5;
    Team second = with_new_streams(team), third = with_new_streams(team);
    std::map<int, Buffer<>> words;
    team.each([&](Rank &member) { words.try_emplace(member.rank, noise(COUNT)); });
    const auto sum = [&](Team &streams, unsigned count) {
        streams.each([&](Rank &member) {
            if (member.rank == int(count % member.ranks)) dawdle<<<1, 1, 0, member.stream>>>();
        });
        streams.together([&](Rank &member) {
            OK(ncclAllReduce(words.at(member.rank), words.at(member.rank), count, ncclUint32, ncclSum, member.comm, member.stream));
        });
    };
    const auto shift = [&](Rank &member) {
        OK(ncclBroadcast(words.at(member.rank), words.at(member.rank) + COUNT / 2, COUNT / 2, ncclUint32, 1, member.comm, member.stream));
    };
    Graphs one = captured(team, [&] { sum(team, 100), sum(team, COUNT); });
    Graphs other = captured(second, [&] { sum(second, 31), second.together(shift); });

    Words wanted = noise(COUNT);
    for (unsigned round = 0; round < ROUNDS; round++) {
        replay(team, one), sum(third, 200 + round), replay(second, other);
        for (const unsigned count : {100u, COUNT, 200 + round, 31u}) {
            std::for_each_n(wanted.begin(), count, [&](unsigned &word) { word *= team.ranks(); });
        }
        std::copy_n(wanted.begin(), COUNT / 2, wanted.begin() + COUNT / 2);
    }
    second.synchronize();
    team.each([&](Rank &member) { require_equal("words", words.at(member.rank).read(), wanted); });
    destroy(team, one), destroy(team, other);
}

// Three calls are captured, and the graph has them and `TEST_EVENT_NODES` more.
TEAM_CASE(a_graph_has_few_other_nodes) {
    Rank &member = team.members[0];
    Exercise sum = sum_of_words(team.ranks(), 100);
    sum.load(team);
    cudaGraph_t graph;
    size_t nodes;
    OK(cudaStreamBeginCapture(member.stream, cudaStreamCaptureModeGlobal));
    for (int call = 0; call < 3; call++) OK(sum.call(member));
    // A program that has the graph already need not ask for it at the end.
    cudaStreamCaptureStatus status;
    OK(cudaStreamGetCaptureInfo(member.stream, &status, nullptr, &graph));
    OK(cudaStreamEndCapture(member.stream, nullptr));
    OK(cudaGraphGetNodes(graph, nullptr, &nodes));
    CHECK(nodes == 3 + std::stoul(variable("TEST_EVENT_NODES", "")));
    OK(cudaGraphDestroy(graph));
}

TEAM_CASE(a_group_that_is_half_captured_is_refused) {
    Team other = with_new_streams(team);
    Rank &member = team.members[0];
    Exercise sum = sum_of_words(team.ranks(), 100);
    sum.run(team);
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(member.stream, cudaStreamCaptureModeRelaxed));
    OK(ncclGroupStart());
    sum.call(member), sum.call(other.members[0]);
    RETURNS(ncclInvalidUsage, ncclGroupEnd());
    OK(cudaStreamEndCapture(member.stream, &graph));
    OK(ncclCommAbort(member.comm));
    member.comm = nullptr;
}
