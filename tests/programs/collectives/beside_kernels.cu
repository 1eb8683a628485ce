// What other streams' kernels may do while a communicator is made or used.
#include "exercise.h"

__global__ void wait_for(volatile unsigned *flag) {
    while (!*flag) __nanosleep(100000);
}

// The kernel ends only after the split, and a sum on the child, have.
TEAM_CASE(a_communicator_is_made_while_a_kernel_waits) {
    Team other = with_new_streams(team);
    Rank &member = team.members[0];
    const Mapped flag(1);
    Exercise sum = sum_of_words(team.ranks(), 100);
    sum.load(team);
    wait_for<<<1, 1, 0, other.members[0].stream>>>(flag);
    Team children = split(team, [](int) { return 0; });
    OK(sum.call({member.rank, member.ranks, children.members[0].comm, member.stream}));
    team.synchronize();
    *flag = 1;
    sum.check(team);
    OK(ncclCommDestroy(children.members[0].comm));
}

// The first communicator is made after a kernel has begun to wait. The kernel ends only after that.
static const Mapped *released;

static void join_behind_a_kernel(Team &team, ncclUniqueId id) {
    released = new Mapped(1);
    wait_for<<<1, 1, 0, with_new_streams(team).members[0].stream>>>(*released);
    join_plainly(team, id);
    **released = 1;
}

TEAM_CASE_JOINING(so_is_the_first, join_behind_a_kernel) { sum_of_words(team.ranks(), 100).run(team); }

// Notes in `flags[1]` whether the block ever changes, until `flags[0]` is set.
__global__ void watch(const volatile unsigned *block, volatile unsigned *flags) {
    const unsigned first = *block;
    for (flags[2] = 1; !flags[0];) {
        if (*block != first) flags[1] = 1;
    }
}

TEAM_CASE(the_own_block_of_an_allgather_in_place_stays) {
    Team other = with_new_streams(team);
    Rank &member = team.members[0];
    Words words(member.ranks);
    words[member.rank] = member.rank + 1;
    const Buffer<> blocks(words);
    const Mapped flags(3);
    watch<<<1, 1, 0, other.members[0].stream>>>(blocks + member.rank, flags);
    while (!static_cast<volatile unsigned *>(flags)[2]) std::this_thread::yield();
    OK(ncclAllGather(blocks + member.rank, blocks, 1, ncclUint32, member.comm, member.stream));
    team.synchronize();
    *flags = 1;
    other.synchronize();
    for (int rank = 0; rank < member.ranks; rank++) CHECK(blocks.read()[rank] == rank + 1u);
    CHECK(!flags[1]);
}
