// No call on a non-blocking communicator waits for another rank.
#include <chrono>

#include "exercise.h"

using namespace std::chrono_literals;

static void await(Team &team) {
    for (const Rank &member : team.members) {
        ncclResult_t state;
        do {
            std::this_thread::sleep_for(1ms);
            OK(ncclCommGetAsyncError(member.comm, &state));
        } while (state == ncclInProgress);
        OK(state);
    }
}

static void accept(ncclResult_t status) { CHECK(status == ncclSuccess || status == ncclInProgress); }

// One thread makes its ranks one by one, with no group.
static void start_joining(Team &team, ncclUniqueId id) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    team.each([&](Rank &member) { accept(ncclCommInitRankConfig(&member.comm, member.ranks, id, member.rank, &config)); });
}

static void join(Team &team, ncclUniqueId id) { start_joining(team, id), await(team); }

static void sum(Team &team, unsigned seed) {
    Exercise exercise = sum_of_words(team.ranks(), 100, seed);
    exercise.load(team);
    accept(ncclGroupStart());
    for (Rank &member : team.members) accept(exercise.call(member));
    accept(ncclGroupEnd()), await(team);
    exercise.check(team);
}

// Three sums at each rank: on the communicator, and on a child of each kind.
TEAM_CASE_JOINING(with_children, join) {
    sum(team, 1);
    ncclConfig_t blocking = NCCL_CONFIG_INITIALIZER;
    for (ncclConfig_t *config : {static_cast<ncclConfig_t *>(nullptr), &blocking}) {
        Team children = team;
        for (Rank &child : children.members) OK(ncclCommSplit(child.comm, 0, child.rank, &child.comm, config));
        await(team);
        for (Rank &child : children.members) CHECK(child.comm);
        play_and_leave(children, [](Team &children) { sum(children, 2); });
    }
    for (Rank &member : team.members) accept(ncclCommFinalize(member.comm));
    await(team);
}

// A Broadcast that NCCL queues later must still precede the next sum, which is in another stream. Each rank
// makes two sums and a Broadcast.
TEAM_CASE_JOINING(beside_forwarded_calls, join) {
    Team other = with_new_streams(team);
    std::map<int, Buffer<>> words;
    team.each([&](Rank &member) { words.try_emplace(member.rank, Words{member.rank + 1u, 1}); });
    const auto sum_word = [&](Rank &member, int word) {
        accept(ncclAllReduce(words.at(member.rank) + word, words.at(member.rank) + word, 1, ncclUint32, ncclSum, member.comm, member.stream));
    };
    team.each([](Rank &member) { OK(cudaLaunchHostFunc(member.stream, [](void *) { std::this_thread::sleep_for(50ms); }, nullptr)); });
    for (Rank &member : team.members) {
        OK(ncclGroupStart());
        accept(ncclBcast(words.at(member.rank), 1, ncclUint32, 1, member.comm, member.stream));
        sum_word(member, 1);
        accept(ncclGroupEnd());
    }
    await(team);
    for (Rank &member : other.members) sum_word(member, 0);
    await(team), other.synchronize();
    team.each([&](Rank &member) { require_equal("words", words.at(member.rank).read(), {2u * member.ranks, unsigned(member.ranks)}); });
}

// Under warpshim at rank 0 alone, its set-up waits for ever. An abort ends that.
TEAM_CASE_JOINING(aborted_in_its_set_up, start_joining) {
    Rank &member = team.members[0];
    if (member.rank == 0) {
        ncclResult_t state;
        std::this_thread::sleep_for(1s);
        OK(ncclCommGetAsyncError(member.comm, &state));
        RETURNS(ncclInProgress, state);
        RETURNS(ncclInvalidArgument, ncclBcast(nullptr, 0, ncclUint8, 0, member.comm, member.stream));
    } else {
        await(team), std::this_thread::sleep_for(3s);
    }
    OK(ncclCommAbort(member.comm));
    member.comm = nullptr;
}

TEAM_CASE_JOINING(refused_in_its_set_up, start_joining) {
    ncclResult_t state = ncclInProgress;
    for (; state == ncclInProgress; std::this_thread::sleep_for(1ms)) OK(ncclCommGetAsyncError(team.members[0].comm, &state));
    RETURNS(ncclInvalidUsage, state);
}
