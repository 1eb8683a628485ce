//! The order in which the calls of a group are carried out. It is pure.
//!
//! NCCL runs a communicator's collectives before its sends and receives. Up to 2.25 it takes a group's
//! communicators in the order of their first calls. Later releases take them in an order that all ranks share,
//! and that no call tells. So there, what must run one by one goes first, in a shared order of ours, and the rest
//! stays one group, which NCCL orders itself.

/// What a call's place depends on.
#[derive(Clone, Copy)]
pub struct GroupMember<Handle> {
    pub clique: u64,
    /// That of its rank's communicator.
    pub handle: Handle,
    pub is_replaced: bool,
    /// Sends and receives, and the collectives that NCCL makes of them.
    pub is_point_to_point: bool,
    /// Nothing can be queued behind such a call of a non-blocking communicator's, unless that is replaced.
    pub is_blocking: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Position {
    /// The local ranks' calls of one collective stand together.
    InTurn {
        clique: u64,
        collective: usize,
    },
    Last,
}

/// The calls' numbers, in batches. One is a replaced collective at each local rank, or a group for NCCL.
pub fn batches<Handle: Copy + PartialEq>(
    calls: &[GroupMember<Handle>],
    nccl_sorts: bool,
) -> Vec<Vec<usize>> {
    // For each rank: its collectives so far, and its last replaced call.
    let mut ranks: Vec<(GroupMember<Handle>, usize, Option<usize>)> = Vec::new();
    let mut rank_of = |call: &GroupMember<Handle>| {
        let known = ranks.iter().position(|it| it.0.handle == call.handle);
        known.unwrap_or_else(|| {
            ranks.push((*call, 0, None));
            ranks.len() - 1
        })
    };
    let owners = Vec::from_iter(calls.iter().map(&mut rank_of));
    for (number, _) in calls.iter().enumerate().filter(|(_, call)| call.is_replaced) {
        ranks[owners[number]].2 = Some(number);
    }

    let position = |(number, call): (usize, &GroupMember<Handle>)| {
        let first_of_clique = ranks.iter().position(|it| it.0.clique == call.clique).unwrap_or(0);
        let clique = if nccl_sorts { call.clique } else { first_of_clique as u64 };
        let (_, issued, last_replaced) = &mut ranks[owners[number]];
        *issued += usize::from(!call.is_point_to_point);
        let precedes_replaced =
            call.is_blocking && !call.is_point_to_point && Some(number) < *last_replaced;
        let position = match () {
            () if nccl_sorts && !call.is_replaced && !precedes_replaced => Position::Last,
            () if call.is_point_to_point => Position::InTurn { clique, collective: usize::MAX },
            () => Position::InTurn { clique, collective: *issued },
        };
        (position, number)
    };
    let mut ordered = Vec::from_iter(calls.iter().enumerate().map(position));
    ordered.sort();

    let go_together =
        |&(one, first): &(Position, usize), &(other, second): &(Position, usize)| match (
            calls[first],
            calls[second],
        ) {
            (first, second) if first.is_replaced || second.is_replaced => one == other,
            (first, second) if nccl_sorts && one != other => {
                other != Position::Last && first.clique == second.clique
            }
            _ => true,
        };
    ordered.chunk_by(go_together).map(|batch| batch.iter().map(|it| it.1).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A call is its communicator's letter and its rank, and then `s` for a send or `f` for a forwarded collective.
    /// The communicator `n` is non-blocking.
    fn order(calls: &str, nccl_sorts: bool) -> String {
        let calls = Vec::from_iter(calls.split(' '));
        let members = Vec::from_iter(calls.iter().map(|it| GroupMember {
            clique: it.as_bytes()[0].into(),
            handle: &it[..2],
            is_replaced: it.len() == 2,
            is_point_to_point: it.ends_with('s'),
            is_blocking: !it.starts_with('n'),
        }));
        let batches = batches(&members, nccl_sorts).into_iter();
        Vec::from_iter(batches.map(|batch| String::from_iter(batch.iter().map(|&it| calls[it]))))
            .join(" ")
    }

    #[test]
    fn the_local_ranks_of_a_collective_go_together_however_the_program_loops() {
        for nccl_sorts in [false, true] {
            assert_eq!(order("a0 a0 a1 a1", nccl_sorts), "a0a1 a0a1");
            assert_eq!(order("a0 b0 a1 b1", nccl_sorts), "a0a1 b0b1");
        }
    }

    #[test]
    fn up_to_2_25_communicators_go_by_their_first_calls_each_with_its_sends_last() {
        assert_eq!(order("b0s a0s a0 b0 a1", false), "b0 b0s a0a1 a0s");
        assert_eq!(order("b0 b0s a0f", false), "b0 b0sa0f");
    }

    #[test]
    fn later_the_order_of_the_communicators_calls_does_not_matter() {
        assert_eq!(order("b0s a0s a0 b0 a1", true), "a0a1 b0 b0sa0s");
        assert_eq!(order("b0 c0f a0f a0 a0f", true), "a0f a0 b0 c0fa0f");
    }

    #[test]
    fn nothing_follows_a_non_blocking_communicators_forwarded_calls() {
        assert_eq!(order("n0f n0 n0s n0", true), "n0 n0 n0fn0s");
    }
}
