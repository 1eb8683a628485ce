//! Bugs planted in right schedules, to show that the checker can fail.

use warpshim_plan::Algorithm::{self, *};
use warpshim_plan::Collective::{self, *};
use warpshim_plan::check::{Flaw, check_rounds};
use warpshim_plan::{Buffer, Permutation, Reduction, Round, Step, Topology};

use crate::{every_algorithm, schedule};

const BYTES: usize = 200;

/// The verdict on 8 ranks with radix 2, after `plant` has changed the rounds of each.
fn verdict(
    collective: Collective,
    algorithm: Algorithm,
    plant: impl Fn(usize, &mut Vec<Round>),
) -> Result<(), Flaw> {
    let topology = Topology::uniform(2, 4);
    let schedule = schedule(&topology, collective, algorithm, 2, BYTES);
    let rounds_of = |rank| {
        let mut rounds = schedule.rounds(rank, false).collect();
        plant(rank, &mut rounds);
        rounds
    };
    check_rounds(&schedule, |_| false, rounds_of).map_err(|failure| failure.flaw)
}

/// The flaw that is found after `plant` has changed the rounds of rank 3.
fn flaw(collective: Collective, algorithm: Algorithm, plant: impl Fn(&mut Vec<Round>)) -> Flaw {
    let plant = |rank, rounds: &mut _| {
        if rank == 3 {
            plant(rounds)
        }
    };
    verdict(collective, algorithm, plant).expect_err("the bug went unnoticed")
}

fn reduction(round: &mut Round) -> &mut Reduction {
    let Step::Reduce(reduction) = &mut round.steps[0] else { panic!("nothing is reduced") };
    reduction
}

fn permutation(rounds: &mut [Round]) -> &mut Permutation {
    let Step::Permute(permutation) = &mut rounds[rounds.len() - 1].steps[0] else {
        panic!("nothing is permuted")
    };
    permutation
}

#[test]
fn dropping_any_one_operation_is_caught() {
    let drops: [fn(&mut Round) -> bool; 3] = [
        |round| round.sends.pop().is_some(),
        |round| round.receives.pop().is_some(),
        |round| round.steps.pop().is_some(),
    ];
    let topology = Topology::uniform(2, 4);
    for (collective, algorithm) in every_algorithm() {
        assert_eq!(verdict(collective, algorithm, |_, _| ()), Ok(()));
        for (index, round) in
            schedule(&topology, collective, algorithm, 2, BYTES).rounds(3, false).enumerate()
        {
            for drop in drops.into_iter().filter(|drop| drop(&mut round.clone())) {
                flaw(collective, algorithm, |rounds| assert!(drop(&mut rounds[index])));
            }
        }
    }
}

#[test]
fn a_ring_whose_ranks_all_send_before_they_receive_deadlocks() {
    let split = |_, rounds: &mut Vec<Round>| {
        let sends = std::mem::take(&mut rounds[1].sends);
        rounds.insert(1, Round { sends, ..Round::default() });
    };
    assert!(matches!(verdict(Allgather, Ring, split), Err(Flaw::Unmatched(_))));
}

#[test]
fn a_rank_that_is_out_of_step_is_caught() {
    assert_eq!(flaw(Allgather, Bruck, |rounds| rounds.push(Round::default())), Flaw::OutOfStep);
    assert!(matches!(flaw(Allgather, Multiplying, |rounds| rounds.swap(1, 2)), Flaw::Unmatched(_)));
}

#[test]
fn a_wrong_peer_or_size_is_caught() {
    assert_eq!(flaw(Allgather, Ring, |rounds| rounds[1].sends[0].peer = 3), Flaw::NoSuchPeer(3));
    assert_eq!(flaw(Allgather, Ring, |rounds| rounds[1].sends[0].peer = 8), Flaw::NoSuchPeer(8));
    assert!(matches!(
        flaw(Allgather, Ring, |rounds| rounds[1].sends[0].peer = 5),
        Flaw::Unmatched(_)
    ));
    assert_eq!(
        flaw(Allgather, Multiplying, |rounds| rounds[2].sends[0].span.bytes = BYTES),
        Flaw::SizesDiffer
    );
}

#[test]
fn a_block_in_the_wrong_place_is_caught() {
    assert!(matches!(
        flaw(Allgather, Permuted, |rounds| permutation(rounds).sources.swap(1, 2)),
        Flaw::WrongResult(_)
    ));
    assert!(matches!(
        flaw(Allgather, Permuted, |rounds| permutation(rounds).sources[1] = None),
        Flaw::WrongResult(_)
    ));
    assert!(matches!(
        flaw(Allgather, Ring, |rounds| rounds[1].sends[0].span.offset = 0),
        Flaw::Unwritten(_)
    ));
}

#[test]
fn a_receive_into_memory_in_use_is_caught() {
    let onto_the_send =
        |rounds: &mut Vec<Round>| rounds[1].receives[0].span = rounds[1].sends[0].span;
    assert!(matches!(flaw(Allreduce, Multiplying, onto_the_send), Flaw::Race(_)));
    let twice = |rounds: &mut Vec<Round>| rounds[0].receives[1].span = rounds[0].receives[0].span;
    assert!(matches!(flaw(Allreduce, Hierarchical, twice), Flaw::Race(_)));
}

#[test]
fn memory_that_is_not_the_schedules_is_caught() {
    let past_scratch = |rounds: &mut Vec<Round>| rounds[0].receives[0].span.offset = 16;
    assert!(matches!(flaw(Allreduce, Multiplying, past_scratch), Flaw::OutOfBounds(_)));
    let into_input = |rounds: &mut Vec<Round>| reduction(&mut rounds[0]).to.buffer = Buffer::Input;
    assert_eq!(flaw(Allreduce, Multiplying, into_input), Flaw::InputWritten);
    assert!(matches!(
        flaw(Allreduce, Ring, |rounds| rounds[0].sends[0].span.offset += 4),
        Flaw::Misaligned(_)
    ));
}

#[test]
fn ranks_that_each_put_their_own_operand_first_get_different_bits() {
    let own_first = |_, rounds: &mut Vec<Round>| {
        rounds.iter_mut().for_each(|round| reduction(round).position = 0)
    };
    assert!(matches!(verdict(Allreduce, Multiplying, own_first), Err(Flaw::DifferentBits(_))));
}

#[test]
fn an_input_that_is_counted_twice_is_caught() {
    let again = |_, rounds: &mut Vec<Round>| rounds.push(rounds[2].clone());
    assert_eq!(verdict(Allreduce, Multiplying, again), Err(Flaw::WrongResult(0)));
}

#[test]
fn a_reduction_of_different_elements_is_caught() {
    assert_eq!(
        flaw(Allreduce, Ring, |rounds| reduction(&mut rounds[0]).own.offset -= 16),
        Flaw::MixedElements
    );
}

#[test]
fn a_write_to_the_own_block_of_a_call_in_place_is_caught() {
    let topology = Topology::uniform(2, 4);
    let schedule = schedule(&topology, Allgather, Permuted, 2, BYTES);
    let rounds_of = |rank| {
        let mut rounds: Vec<_> = schedule.rounds(rank, true).collect();
        permutation(&mut rounds).sources[rank] = Some(0);
        rounds
    };
    assert_eq!(check_rounds(&schedule, |_| true, rounds_of).unwrap_err().flaw, Flaw::InputWritten);
}
