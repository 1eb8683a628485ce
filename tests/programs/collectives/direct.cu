// Collectives in one kernel: their results, and what becomes of them when a rank is slow or dies.
#include <chrono>

#include "exercise.h"

using namespace std::chrono_literals;

// By `variant` and rank, the call is in place or not.
template <class T> void reduce_scatter(Team &team, size_t count, ncclDataType_t type, ncclRedOp_t operation, unsigned variant) {
    const Exercise whole = allreduce<T>(team.ranks(), count * team.ranks(), type, operation);
    const size_t bytes = count * sizeof(T);
    const auto is_in_place = [&](const Rank &member) { return (variant + member.rank) % 2; };
    std::map<int, Fenced> inputs, outputs;
    team.each([&](Rank &member) {
        inputs.try_emplace(member.rank, whole.wanted.size(), variant * sizeof(T)).first->second.write(0, whole.input(member.rank));
        outputs.try_emplace(member.rank, bytes, 0);
    });
    team.together([&](Rank &member) {
        unsigned char *input = inputs.at(member.rank).start();
        unsigned char *output = is_in_place(member) ? input + member.rank * bytes : outputs.at(member.rank).start();
        OK(ncclReduceScatter(input, output, count, type, operation, member.comm, member.stream));
    });
    team.synchronize();
    team.each([&](Rank &member) {
        const auto own = whole.wanted.begin() + member.rank * bytes;
        Bytes input = whole.input(member.rank);
        if (is_in_place(member)) std::copy_n(own, bytes, input.begin() + member.rank * bytes);
        CHECK(inputs.at(member.rank).read() == input);
        CHECK(is_in_place(member) || outputs.at(member.rank).read() == Bytes(own, own + bytes));
    });
}

// Eleven at each rank.
TEAM_CASE(small_sizes) {
    unsigned variant = 0;
    for (size_t bytes : {2048, 1, 13, 2100}) allgather(team.ranks(), bytes).run(team, variant++);
    for (size_t count : {512, 1, 33, 1001}) sum_of_words(team.ranks(), count).run(team, variant++);
    for (size_t count : {1, 7, 600}) reduce_scatter<uint32_t>(team, count, ncclUint32, ncclSum, variant++);
}

// Three at each rank. They take each block several steps, and on 8 GPUs the sum crosses the links twice.
TEAM_CASE(large_sizes) {
    allgather(team.ranks(), 9001).run(team, 1);
    allreduce<uint8_t>(team.ranks(), 66003, ncclUint8, ncclSum).run(team, 2);
    reduce_scatter<uint64_t>(team, 1100, ncclUint64, ncclMax, 3);
}

// Twenty at each rank. The floats' averages are exact for four ranks.
TEAM_CASE(averages) {
    const auto average = [&](auto element, ncclDataType_t type) {
        allreduce<decltype(element)>(team.ranks(), 77, type, ncclAvg).run(team, type);
        reduce_scatter<decltype(element)>(team, 9, type, ncclAvg, type);
    };
    average(int8_t(), ncclInt8), average(uint8_t(), ncclUint8), average(int32_t(), ncclInt32);
    average(uint32_t(), ncclUint32), average(int64_t(), ncclInt64), average(uint64_t(), ncclUint64);
    average(__half(), ncclFloat16), average(__nv_bfloat16(), ncclBfloat16);
    average(float(), ncclFloat32), average(double(), ncclFloat64);
}

__global__ void dawdle() { __nanosleep(900000); }

// Forty at each rank, with no wait between them. Each is late at one rank, and the epoch wraps meanwhile.
TEAM_CASE(a_slow_rank) {
    std::vector<Exercise> calls;
    for (unsigned call = 0; call < 40; call++) {
        const size_t size = 1 + mix(call, 1) % (call % 3 ? 20 : 1200);
        calls.push_back(call % 2 ? allgather(team.ranks(), size, call) : sum_of_words(team.ranks(), size, call));
        calls.back().load(team, call);
    }
    for (unsigned call = 0; call < calls.size(); call++) {
        team.each([&](Rank &member) {
            if (member.rank == int(call / 4 % member.ranks)) dawdle<<<1, 1, 0, member.stream>>>();
        });
        team.together([&](Rank &member) { OK(calls[call].call(member)); });
    }
    for (Exercise &call : calls) call.check(team);
}

static ncclResult_t async_error(const Rank &member) {
    ncclResult_t error;
    OK(ncclCommGetAsyncError(member.comm, &error));
    return error;
}

// The last rank dies while the others wait for it, and leaves a child that holds all its descriptors.
TEAM_CASE(a_killed_rank) {
    Rank &member = team.members[0];
    Exercise sum = sum_of_words(team.ranks(), 1000);
    sum.run(team);
    if (member.rank == member.ranks - 1) {
        const pid_t parent = getppid();
        if (fork() == 0) {
            while (kill(parent, 0) == 0) std::this_thread::sleep_for(10ms);
        } else {
            std::this_thread::sleep_for(100ms);
        }
        _exit(0);
    }
    Buffer<float> number(std::vector{1.0f});
    OK(ncclAllReduce(number, number, 1, ncclFloat32, ncclSum, member.comm, member.stream));
    team.synchronize();
    CHECK(std::isnan(number.read()[0]));
    // A program that never asks is told too.
    if (getenv("TEST_NEVER_ASKS")) std::this_thread::sleep_for(2s), _exit(0);
    RETURNS(ncclRemoteError, async_error(member));
    RETURNS(ncclRemoteError, sum.call(member));
    OK(ncclCommAbort(member.comm));
    member.comm = nullptr;
}

// Rank 0 stays on after its peers have ended their communicators, and their processes.
TEAM_CASE(peers_that_have_left) {
    sum_of_words(team.ranks(), 100).run(team);
    if (team.members[0].rank != 0) return;
    std::this_thread::sleep_for(300ms);
    OK(async_error(team.members[0]));
}
