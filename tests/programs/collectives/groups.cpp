// What NCCL promises around a collective: groups, streams, captures and refusals.
#include <chrono>

#include "exercise.h"

using namespace std::chrono_literals;

// Three collectives at each rank, one of them a Broadcast. The second and third use the first's result.
TEAM_CASE(nested_groups) {
    Exercise first = sum_of_words(team.ranks(), 50);
    first.load(team, 1);
    std::map<int, Buffer<unsigned char>> copies;
    const size_t bytes = first.wanted.size();
    team.each([&](Rank &member) { copies.try_emplace(member.rank, bytes * (team.ranks() + 1)); });
    team.in_group([&](Rank &member) {
        unsigned char *copy = copies.at(member.rank);
        OK(first.call(member));
        OK(ncclGroupStart());
        OK(ncclBroadcast(first.output(member), copy, bytes, ncclUint8, 1, member.comm, member.stream));
        OK(ncclGroupEnd());
        OK(ncclAllGather(copy, copy + bytes, bytes, ncclUint8, member.comm, member.stream));
    });
    first.check(team);
    team.each([&](Rank &member) {
        const Bytes got = copies.at(member.rank).read();
        for (size_t at = 0; at < got.size(); at += bytes) CHECK(memcmp(&got[at], first.wanted.data(), bytes) == 0);
    });
}

// Rank 0 groups an Allreduce with a send, which it even issues first. Rank 1 calls one by one.
TEAM_CASE(only_one_rank_groups) {
    Rank &member = team.members[0];
    Exercise sum = sum_of_words(team.ranks(), 300);
    sum.load(team);
    Buffer<> letter(member.rank == 0 ? noise(300) : Words(300));
    if (member.rank == 0) {
        OK(ncclGroupStart());
        OK(ncclSend(letter, 300, ncclUint32, 1, member.comm, member.stream));
        OK(sum.call(member));
        OK(ncclGroupEnd());
    } else {
        OK(sum.call(member));
        if (member.rank == 1) OK(ncclRecv(letter, 300, ncclUint32, 0, member.comm, member.stream));
    }
    sum.check(team);
    if (member.rank == 1) require_equal("letter", letter.read(), noise(300));
}

// Sends and receives that only work as one group, around a collective.
TEAM_CASE(ring_of_sends_in_a_group) {
    Exercise gather = allgather(team.ranks(), 64);
    gather.load(team);
    std::map<int, Buffer<>> words;
    team.each([&](Rank &member) { words.try_emplace(member.rank, Words{unsigned(member.rank), 0}); });
    const auto before = [](const Rank &member) { return (member.rank + member.ranks - 1) % member.ranks; };
    team.in_group([&](Rank &member) {
        OK(ncclSend(words.at(member.rank), 1, ncclUint32, (member.rank + 1) % member.ranks, member.comm, member.stream));
        OK(gather.call(member));
        OK(ncclRecv(words.at(member.rank) + 1, 1, ncclUint32, before(member), member.comm, member.stream));
    });
    gather.check(team);
    team.each([&](Rank &member) { CHECK(words.at(member.rank).read()[1] == unsigned(before(member))); });
}

static void dawdle(Rank &member) {
    OK(cudaLaunchHostFunc(member.stream, [](void *) { std::this_thread::sleep_for(50ms); }, nullptr));
}

// Four Allreduces at each rank. Unordered, those in two streams would share the scratch.
TEAM_CASE(several_streams) {
    Team other = with_new_streams(team), legacy = team;
    legacy.each([](Rank &member) { member.stream = nullptr; });
    Exercise sums[] = {sum_of_words(team.ranks(), 500, 1), sum_of_words(team.ranks(), 500, 2)};
    for (Exercise &sum : sums) sum.load(team);
    team.each([](Rank &member) { member.rank == 0 ? dawdle(member) : void(); });
    team.together([&](Rank &member) { OK(sums[0].call(member)); });
    legacy.together([&](Rank &member) { OK(sums[1].call(member)); });
    sums[1].check(legacy);
    sums[0].check(team);

    // A group holds back all its streams until its end, so waiting for the first is enough.
    for (Exercise &sum : sums) sum.load(team);
    other.each(dawdle);
    OK(ncclGroupStart());
    for (Rank &member : team.members) OK(sums[0].call(member));
    for (Rank &member : other.members) OK(sums[1].call(member));
    OK(ncclGroupEnd());
    sums[1].check(team);
    sums[0].check(team);
}

// Rows of two ranks, and two columns. One group holds a sum along each.
TEAM_CASE(rows_and_columns) {
    Team rows = split(team, [](int rank) { return rank / 2; }), columns = split(team, [](int rank) { return rank % 2; });
    std::map<int, Buffer<>> words;
    team.each([&](Rank &member) { words.try_emplace(member.rank, Words(2, 1u << member.rank)); });
    OK(ncclGroupStart());
    for (size_t i = 0; i < team.members.size(); i++) {
        unsigned *pair = words.at(team.members[i].rank);
        OK(ncclAllReduce(pair, pair, 1, ncclUint32, ncclSum, rows.members[i].comm, rows.members[i].stream));
        OK(ncclAllReduce(pair + 1, pair + 1, 1, ncclUint32, ncclSum, columns.members[i].comm, columns.members[i].stream));
    }
    OK(ncclGroupEnd());
    team.synchronize();
    team.each([&](Rank &member) {
        const unsigned column = 0x55555555u << member.rank % 2 & ((1u << member.ranks) - 1);
        require_equal("sums", words.at(member.rank).read(), {3u << member.rank / 2 * 2, column});
    });
    for (Team *children : {&rows, &columns}) children->each([](Rank &child) { OK(ncclCommDestroy(child.comm)); });
}

// Two ranks name two communicators in different orders, in one stream. Each makes two sums and two Broadcasts.
TEAM_CASE(communicators_in_different_orders) {
    Team children = split(team, [](int) { return 0; });
    const Rank &member = team.members[0];
    const Buffer<> words(Words(4, member.rank + 1));
    OK(ncclGroupStart());
    for (const int which : {member.rank % 2, 1 - member.rank % 2}) {
        const ncclComm_t comm = which ? children.members[0].comm : member.comm;
        OK(ncclAllReduce(words + which, words + which, 1, ncclUint32, ncclSum, comm, member.stream));
        OK(ncclBcast(words + 2 + which, 1, ncclUint32, 0, comm, member.stream));
    }
    OK(ncclGroupEnd());
    team.synchronize();
    require_equal("words", words.read(), {3, 3, 1, 2});
    OK(ncclCommDestroy(children.members[0].comm));
}

// NCCL makes sends of the AlltoAll, and so runs it behind the sum that is called after it.
TEAM_CASE(an_all_to_all_before_a_sum_of_its_input) {
    const Rank &member = team.members[0];
    const Buffer<> words(Words(member.ranks, 1)), received(member.ranks);
    OK(ncclGroupStart());
    OK(ncclAlltoAll(words, received, 1, ncclUint32, member.comm, member.stream));
    OK(ncclAllReduce(words, words, member.ranks, ncclUint32, ncclSum, member.comm, member.stream));
    OK(ncclGroupEnd());
    team.synchronize();
    require_equal("received", received.read(), Words(member.ranks, member.ranks));
}

// At each rank: two for `operation`, and one for each of `other-collective`, `empty` and `one-rank`.
TEAM_CASE(not_supported) {
    std::map<int, Buffer<float>> values;
    team.each([&](Rank &member) { values.try_emplace(member.rank, std::vector<float>(3, 2.0f * member.rank)); });
    const auto reduce = [&](Rank &member, int at, size_t count, ncclRedOp_t operation) {
        float *value = values.at(member.rank) + at;
        OK(ncclAllReduce(value, value, count, ncclFloat32, operation, member.comm, member.stream));
    };
    team.together([&](Rank &member) { reduce(member, 0, 1, ncclAvg); });
    team.in_group([&](Rank &member) {
        float factor = 3;
        ncclRedOp_t scaled;
        OK(ncclRedOpCreatePreMulSum(&scaled, &factor, ncclFloat32, ncclScalarHostImmediate, member.comm));
        reduce(member, 1, 1, scaled);
        OK(ncclRedOpDestroy(scaled, member.comm));
        reduce(member, 0, 0, ncclSum);
        OK(ncclBcast(values.at(member.rank) + 2, 1, ncclFloat32, 1, member.comm, member.stream));
    });
    team.synchronize();
    const float mean = team.ranks() - 1;
    team.each([&](Rank &member) { CHECK(values.at(member.rank).read() == (std::vector<float>{mean, 3 * mean * team.ranks(), 2})); });

    for (const Rank &alone : split(team, [](int rank) { return rank; }).members) {
        Team single{{alone}};
        play_and_leave(single, [](Team &single) { sum_of_words(1, 10).run(single); });
    }
}

// A refused call fails at once, and takes its group with it.
TEAM_CASE(refused_calls) {
    Rank &member = team.members[0];
    Buffer<> word(Words{5});
    RETURNS(ncclInvalidUsage, ncclGroupEnd());
    RETURNS(ncclInvalidArgument, ncclAllReduce(word, word, 1, ncclDataType_t(12), ncclSum, member.comm, member.stream));
    OK(ncclGroupStart());
    OK(ncclAllReduce(word, word, 1, ncclUint32, ncclSum, member.comm, member.stream));
    RETURNS(ncclInvalidArgument, ncclSend(word, 1, ncclUint32, member.ranks, member.comm, member.stream));
    RETURNS(ncclInvalidArgument, ncclGroupEnd());
    team.synchronize();
    CHECK(word.read()[0] == 5);
    sum_of_words(team.ranks(), 10).run(team);
}

// Rank 0 simulates a group that holds a sum and a split. Only the split happens, and it meets the
// plain one of the other ranks. Each rank then makes two sums.
TEAM_CASE(simulated_group) {
    Team children = team;
    Rank &member = team.members[0];
    const auto split_whole = [&] { OK(ncclCommSplit(member.comm, 0, member.rank, &children.members[0].comm, nullptr)); };
    if (member.rank == 0) {
        Buffer<> word(Words{5});
        ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
        OK(ncclGroupStart());
        OK(ncclAllReduce(word, word, 1, ncclUint32, ncclSum, member.comm, member.stream));
        split_whole();
        OK(ncclGroupSimulateEnd(&estimate));
        CHECK(estimate.estimatedTime > 0);
        team.synchronize();
        CHECK(word.read()[0] == 5);
    } else {
        split_whole();
    }
    play_and_leave(children, [](Team &children) { sum_of_words(children.ranks(), 70).run(children); });
    sum_of_words(team.ranks(), 10).run(team);
}

// Every other call that moves data, replayed behind an Allgather. Five collectives stay with NCCL.
TEAM_CASE(other_collectives_in_a_group) {
    const unsigned ranks = team.ranks(), last = ranks - 1;
    const auto given = [=](unsigned rank) { return noise(ranks, rank + 1); };
    enum Slot { GIVEN, ALLGATHER, ALL_TO_ALL, GATHER, SCATTER, REDUCE, REDUCE_SCATTER, SLOTS };
    std::map<int, Buffer<>> words;
    team.each([&](Rank &member) {
        Words start = given(member.rank);
        start.resize(SLOTS * ranks);
        words.try_emplace(member.rank, start);
    });
    team.in_group([&](Rank &member) {
        const auto at = [&](Slot slot) { return words.at(member.rank) + slot * ranks; };
        OK(ncclAllGather(at(GIVEN), at(ALLGATHER), 1, ncclUint32, member.comm, member.stream));
        OK(ncclAlltoAll(at(GIVEN), at(ALL_TO_ALL), 1, ncclUint32, member.comm, member.stream));
        OK(ncclGather(at(GIVEN), at(GATHER), 1, ncclUint32, last, member.comm, member.stream));
        OK(ncclScatter(at(GIVEN), at(SCATTER), 1, ncclUint32, last, member.comm, member.stream));
        OK(ncclReduce(at(GIVEN), at(REDUCE), 1, ncclUint32, ncclMin, last, member.comm, member.stream));
        OK(ncclReduceScatter(at(GIVEN), at(REDUCE_SCATTER), 1, ncclUint32, ncclMax, member.comm, member.stream));
    });
    team.synchronize();
    team.each([&](Rank &member) {
        const bool is_root = unsigned(member.rank) == last;
        Words wanted = given(member.rank);
        wanted.resize(SLOTS * ranks);
        wanted[SCATTER * ranks] = given(last)[member.rank];
        wanted[REDUCE * ranks] = is_root ? ~0u : 0;
        for (unsigned peer = 0; peer < ranks; peer++) {
            const Words theirs = given(peer);
            wanted[ALLGATHER * ranks + peer] = theirs[0];
            wanted[ALL_TO_ALL * ranks + peer] = theirs[member.rank];
            wanted[GATHER * ranks + peer] = is_root ? theirs[0] : 0;
            wanted[REDUCE * ranks] = std::min(wanted[REDUCE * ranks], theirs[0]);
            wanted[REDUCE_SCATTER * ranks] = std::max(wanted[REDUCE_SCATTER * ranks], theirs[member.rank]);
        }
        require_equal("words", words.at(member.rank).read(), wanted);
    });
}
