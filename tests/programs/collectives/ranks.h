// Runs a case on TEST_RANKS ranks, which TEST_LAYOUT spreads over processes and threads:
//
//   processes    a process for each rank
//   pairs        a process for every two ranks, which one thread makes in a group and drives
//   threads      one process, with a thread for each rank
//   one-thread   one thread drives all ranks
//
// TEST_RANK_0="NAME=value" gives a variable to the process of rank 0 alone.
#pragma once

#include <algorithm>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <thread>

#include <nccl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "cases.h"

struct Rank {
    int rank, ranks;
    ncclComm_t comm;
    cudaStream_t stream;
    int device;

    int next() const { return (rank + 1) % ranks; }
    int previous() const { return (rank + ranks - 1) % ranks; }
};

// The ranks that one thread drives.
struct Team {
    std::vector<Rank> members;

    int ranks() const { return members[0].ranks; }

    void each(const std::function<void(Rank &)> &work) {
        for (Rank &member : members) {
            OK(cudaSetDevice(member.device));
            work(member);
        }
    }

    void in_group(const std::function<void(Rank &)> &calls) {
        OK(ncclGroupStart());
        // NCCL's calls work whichever device is current.
        for (Rank &member : members) calls(member);
        OK(ncclGroupEnd());
    }

    // In a group only if that is needed.
    void together(const std::function<void(Rank &)> &calls) { members.size() > 1 ? in_group(calls) : calls(members[0]); }

    void synchronize() {
        each([](Rank &member) { OK(cudaStreamSynchronize(member.stream)); });
    }
};

inline std::string variable(const char *name, const char *otherwise) { return getenv(name) ? getenv(name) : otherwise; }

inline Team with_new_streams(Team team) {
    team.each([](Rank &member) { OK(cudaStreamCreateWithFlags(&member.stream, cudaStreamNonBlocking)); });
    return team;
}

// Where there are too few GPUs, ranks share them.
inline Team team_of(int first, int count, int ranks) {
    int devices;
    OK(cudaGetDeviceCount(&devices));
    Team team;
    for (int rank = first; rank < std::min(ranks, first + count); rank++) {
        team.members.push_back({rank, ranks, nullptr, nullptr, rank % devices});
    }
    return with_new_streams(team);
}

using Play = std::function<void(Team &)>;
using Join = std::function<void(Team &, ncclUniqueId)>;

inline void join_plainly(Team &team, ncclUniqueId id) {
    team.together([&](Rank &member) {
        OK(cudaSetDevice(member.device));
        OK(ncclCommInitRank(&member.comm, member.ranks, id, member.rank));
    });
}

inline void play_and_leave(Team &team, const Play &play) {
    play(team);
    team.each([](Rank &member) { OK(ncclCommDestroy(member.comm)); });
}

// The ranks of `team` that have a colour, in their new communicators. Keys reverse the order.
inline Team split(Team &team, const std::function<int(int rank)> &colour) {
    std::map<int, ncclComm_t> comms;
    team.together([&](Rank &member) { OK(ncclCommSplit(member.comm, colour(member.rank), -member.rank, &comms[member.rank], nullptr)); });
    Team children;
    for (Rank child : team.members) {
        CHECK((comms[child.rank] == nullptr) == (colour(child.rank) == NCCL_SPLIT_NOCOLOR));
        if (!(child.comm = comms[child.rank])) continue;
        OK(ncclCommCount(child.comm, &child.ranks));
        OK(ncclCommUserRank(child.comm, &child.rank));
        children.members.push_back(child);
    }
    return children;
}

// Starts this case again, in a new process for each team. The id travels as letters.
inline void spawn_teams(ncclUniqueId id, int ranks, int size) {
    std::string name, letters;
    std::ifstream command_line("/proc/self/cmdline");
    std::getline(std::getline(command_line, name, '\0'), name, '\0');
    for (unsigned char byte : id.internal) letters += {char('a' + byte / 16), char('a' + byte % 16)};
    std::vector<pid_t> children;
    for (int first = 0; first < ranks; first += size) {
        std::vector<std::string> variables = {"TEST_ID=" + letters, "TEST_FIRST=" + std::to_string(first)};
        const std::string own = first == 0 ? variable("TEST_RANK_0", "") : "";
        if (!own.empty()) variables.push_back(own);
        const std::string replaced = own.substr(0, own.find('=') + 1);
        for (char **inherited = environ; *inherited; inherited++) {
            if (own.empty() || std::string(*inherited).rfind(replaced, 0) != 0) variables.push_back(*inherited);
        }
        std::vector<char *> environment;
        for (std::string &each : variables) environment.push_back(each.data());
        environment.push_back(nullptr);
        const char *arguments[] = {"rank", name.c_str(), nullptr};
        OK(posix_spawn(&children.emplace_back(), "/proc/self/exe", nullptr, nullptr, const_cast<char **>(arguments), environment.data()));
    }
    for (size_t left = children.size(); left > 0; left--) {
        int status;
        const pid_t ended = wait(&status);
        CHECK(ended > 0);
        children.erase(std::find(children.begin(), children.end(), ended));
        if (status == 0) continue;
        // The others would wait for it for ever.
        for (pid_t child : children) kill(child, SIGKILL);
        FAIL("a rank ended with status %#x", status);
    }
}

// With a layout of several processes, each of them also runs what the case does before and after this.
inline void on_ranks(int ranks, const std::string &layout, const Play &play, const Join &join = nullptr) {
    const int size = layout == "one-thread" ? ranks : layout == "pairs" ? 2 : 1;
    ncclUniqueId id;
    const auto run_team = [&](int first) {
        Team team = team_of(first, size, ranks);
        (join ? join : join_plainly)(team, id);
        play_and_leave(team, play);
    };

    if (const char *letters = getenv("TEST_ID")) {
        for (char &byte : id.internal) byte = (letters[0] - 'a') * 16 + letters[1] - 'a', letters += 2;
        return run_team(std::stoi(variable("TEST_FIRST", "0")));
    }
    OK(ncclGetUniqueId(&id));
    if (layout == "one-thread" && !join) {
        Team team = team_of(0, ranks, ranks);
        std::vector<ncclComm_t> comms(ranks);
        std::vector<int> devices;
        for (const Rank &member : team.members) devices.push_back(member.device);
        OK(ncclCommInitAll(comms.data(), ranks, devices.data()));
        for (Rank &member : team.members) member.comm = comms[member.rank];
        play_and_leave(team, play);
    } else if (layout == "one-thread" || layout == "threads") {
        std::vector<std::thread> threads;
        for (int first = 0; first < ranks; first += size) threads.emplace_back(run_team, first);
        for (std::thread &thread : threads) thread.join();
    } else {
        spawn_teams(id, ranks, size);
    }
}

inline void on_all_ranks(const Play &play, const Join &join = nullptr) {
    on_ranks(std::stoi(variable("TEST_RANKS", "2")), variable("TEST_LAYOUT", "processes"), play, join);
}

// A case whose body each team runs, once its ranks have joined by `join`.
#define TEAM_CASE_JOINING(name, join)                              \
    static void play_##name(Team &team);                           \
    CASE(name, by_default()) { on_all_ranks(play_##name, join); }  \
    static void play_##name(Team &team)

#define TEAM_CASE(name) TEAM_CASE_JOINING(name, nullptr)
