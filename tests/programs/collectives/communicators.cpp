// A communicator's life: the ways in which it is made, and those in which it ends.
#include <atomic>
#include <chrono>

#include <cuda.h>
#include <dlfcn.h>

#include "exercise.h"

using namespace std::chrono_literals;

// Two Allreduces at each rank, and one more at all but rank 1.
TEAM_CASE(split_with_one_rank_left_out) {
    Team children = split(team, [](int rank) { return rank == 1 ? NCCL_SPLIT_NOCOLOR : 7; });
    sum_of_words(team.ranks(), 90).run(team);
    if (!children.members.empty()) play_and_leave(children, [](Team &children) { sum_of_words(children.ranks(), 70).run(children); });
    sum_of_words(team.ranks(), 90, 2).run(team);
}

static void join_in_vain(Team &team, ncclUniqueId id) {
    Rank &member = team.members[0];
    RETURNS(ncclInvalidUsage, ncclCommInitRank(&member.comm, member.ranks, id, member.rank));
}

// The handle can still be destroyed.
TEAM_CASE_JOINING(refused_at_birth, join_in_vain) { CHECK(team.members[0].comm != nullptr); }

static size_t free_bytes() {
    size_t free, total;
    OK(cudaMemGetInfo(&free, &total));
    return free;
}

// Three Allreduces at each rank, each on a communicator of its own that ends in a different way.
TEAM_CASE(memory_comes_back) {
    const auto live = [&](const Play &end) {
        Team children = split(team, [](int) { return 0; });
        sum_of_words(team.ranks(), 10).run(children);
        end(children);
    };
    team.each([](Rank &) {});
    const size_t before = free_bytes();
    live([](Team &children) { children.each([](Rank &child) { OK(ncclCommAbort(child.comm)); }); });
    live([](Team &children) { children.in_group([](Rank &child) { OK(ncclCommDestroy(child.comm)); }); });
    live([](Team &children) {
        children.together([](Rank &child) { OK(ncclCommFinalize(child.comm)); });
        children.each([](Rank &child) { OK(ncclCommDestroy(child.comm)); });
    });
    CHECK(free_bytes() + (2 << 20) > before);
}

// Rank 0 waits in collectives that its peers never call, until its watchdog aborts. The stuck work of
// the communicator and of its duplicate is queued in turns.
TEAM_CASE(aborted_by_a_watchdog) {
    Team children = split(team, [](int) { return 0; });
    Rank &child = children.members[0];
    Exercise sum = sum_of_words(team.ranks(), 100);
    const auto broadcast = [&] { OK(ncclBcast(sum.output(child), 1, ncclUint32, 1, child.comm, child.stream)); };
    sum.run(children);
    broadcast();
    children.synchronize();
    if (child.rank == 0) {
        OK(sum.call(child));
        broadcast();
        OK(sum.call(child));
        std::atomic<bool> is_aborting = false;
        std::thread watchdog([&] {
            std::this_thread::sleep_for(100ms);
            is_aborting = true;
            OK(ncclCommAbort(child.comm));
        });
        children.synchronize();
        CHECK(is_aborting);
        watchdog.join();
    }
    sum_of_words(team.ranks(), 10).run(team);
    if (child.rank != 0) OK(ncclCommAbort(child.comm));
}

// Rank 0 queues groups of collectives that its peers never call, and nothing else, so that is what
// it is doing when its watchdog ends the communicator.
static void end_while_queueing(Team &team, const std::function<ncclResult_t(ncclComm_t)> &end, bool frees) {
    Team children = split(team, [](int) { return 0; });
    Rank &child = children.members[0];
    Exercise sum = sum_of_words(team.ranks(), 100);
    sum.run(children);
    if (child.rank == 0) {
        std::atomic<bool> is_queueing = false, is_ending = false;
        std::thread watchdog([&] {
            OK(cudaSetDevice(child.device));
            while (!is_queueing) std::this_thread::sleep_for(1ms);
            is_ending = true;
            OK(end(child.comm));
        });
        for (ncclResult_t status = ncclSuccess; status == ncclSuccess;) {
            OK(ncclGroupStart());
            for (int calls = 0; calls < 200 && status == ncclSuccess; calls++) status = sum.call(child);
            is_queueing = true;
            status = ncclGroupEnd();
        }
        CHECK(is_ending);
        watchdog.join();
        children.synchronize();
    }
    sum_of_words(team.ranks(), 10).run(team);
    if (child.rank != 0 || !frees) OK(ncclCommAbort(child.comm));
}

TEAM_CASE(ended_while_queueing) {
    for (int times = 0; times < 2; times++) {
        end_while_queueing(team, ncclCommAbort, true);
        end_while_queueing(team, [](ncclComm_t comm) { return ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT); }, false);
    }
}

// One sum, on a child that is made while rank 0's GPU is full.
TEAM_CASE(made_on_a_full_gpu) {
    void *ballast = nullptr;
    team.each([&](Rank &member) {
        if (member.rank == 0) OK(cudaMalloc(&ballast, free_bytes() - (1 << 20)));
    });
    Team children = split(team, [](int) { return 0; });
    OK(cudaFree(ballast));
    play_and_leave(children, [](Team &children) { sum_of_words(children.ranks(), 10).run(children); });
}

// A stray context would take memory from the rank that the first GPU belongs to.
TEAM_CASE(aborted_on_its_own_gpu) {
    Team children = split(team, [](int) { return 0; });
    sum_of_words(team.ranks(), 10).run(children);
    sum_of_words(team.ranks(), 10).run(team);
    OK(ncclCommAbort(children.members[0].comm));
    unsigned flags;
    int uses_first_gpu;
    OK(cuDevicePrimaryCtxGetState(0, &flags, &uses_first_gpu));
    CHECK(uses_first_gpu == (team.members[0].device == 0));
}

// The last rank dies. The others are stuck in an Allreduce, learn why, and go on without it.
TEAM_CASE(shrunk_after_a_rank_dies) {
    Rank &member = team.members[0];
    int lost = member.ranks - 1;
    Exercise sum = sum_of_words(team.ranks(), 100);
    sum.run(team);
    if (member.rank == lost) _exit(0);
    OK(sum.call(member));
    for (ncclResult_t error = ncclSuccess; error == ncclSuccess; std::this_thread::sleep_for(1ms)) {
        OK(ncclCommGetAsyncError(member.comm, &error));
    }
    ncclComm_t survivors;
    OK(ncclCommShrink(member.comm, &lost, 1, &survivors, nullptr, NCCL_SHRINK_ABORT));
    team.synchronize();
    OK(ncclCommAbort(member.comm));
    member.comm = survivors, member.ranks = lost;
    sum_of_words(team.ranks(), 100).run(team);
}

// Rank 0 revokes a communicator on which it is stuck. The handle can still be destroyed.
TEAM_CASE(revoked) {
    Team children = split(team, [](int) { return 0; });
    Rank &child = children.members[0];
    Exercise sum = sum_of_words(team.ranks(), 100);
    sum.run(children);
    if (child.rank == 0) {
        OK(sum.call(child));
        OK(ncclCommRevoke(child.comm, NCCL_REVOKE_DEFAULT));
        children.synchronize();
    }
    sum_of_words(team.ranks(), 10).run(team);
    OK(ncclCommDestroy(child.comm));
}

static void join_sharing(Team &team, ncclUniqueId id) {
    Rank &member = team.members[0];
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.splitShare = 1;
    OK(ncclCommInitRankScalable(&member.comm, member.ranks, member.rank, 1, &id, &config));
}

// As JAX makes its communicators. The child inherits the configuration.
TEAM_CASE_JOINING(sharing_with_children, join_sharing) {
    Team children = split(team, [](int) { return 0; });
    play_and_leave(children, [](Team &children) { sum_of_words(children.ranks(), 70).run(children); });
    sum_of_words(team.ranks(), 90).run(team);
}

template <class... Arguments> ncclResult_t call_later_release(const char *name, Arguments... arguments) {
    return reinterpret_cast<ncclResult_t (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name))(arguments...);
}

// One sum before the communicator is suspended, one after it is resumed, and one on another that it has grown into.
TEAM_CASE(suspended_and_grown) {
    sum_of_words(team.ranks(), 10).run(team);
    for (Rank &member : team.members) OK(call_later_release("ncclCommSuspend", member.comm, 1));
    for (Rank &member : team.members) OK(call_later_release("ncclCommResume", member.comm));
    sum_of_words(team.ranks(), 10).run(team);

    Team grown = team;
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    grown.in_group([&](Rank &member) {
        OK(cudaSetDevice(member.device));
        OK(call_later_release("ncclCommGrow", member.comm, member.ranks, &id, -1, &member.comm, nullptr));
    });
    play_and_leave(grown, [](Team &grown) { sum_of_words(grown.ranks(), 10).run(grown); });
}

TEAM_CASE(one_sum) { sum_of_words(team.ranks(), 60).run(team); }
