//! What NCCL promises around a collective still holds.

use warpshim_tests::{Program, Run};

use super::{Collectives, case, expect};

fn groups(name: &str, ranks: u32) -> Run {
    case("groups.cpp", name, ranks).collectives("ring")
}

#[test]
fn a_library_that_is_opened_privately_and_looked_up_is_served() {
    let program = Program::new("collectives/looked_up.cpp").build();
    expect(Run::new(program).arg("sum_on_two_gpus").gpus(2).collectives("ring"), &[("ring", 2)]);
}

#[test]
fn a_nested_group_runs_its_collectives_in_order() {
    for layout in ["processes", "pairs", "one-thread"] {
        expect(groups("nested_groups", 3).layout(layout), &[("ring", 6), ("other-collective", 3)]);
    }
}

#[test]
fn one_rank_may_group_an_allreduce_with_a_send_while_its_peer_calls_them_one_by_one() {
    expect(groups("only_one_rank_groups", 3), &[("ring", 3)]);
}

#[test]
fn a_groups_sends_and_receives_stay_together() {
    for layout in ["processes", "one-thread"] {
        expect(groups("ring_of_sends_in_a_group", 3).layout(layout), &[("ring", 3)]);
    }
}

#[test]
fn every_other_collective_is_replayed_with_its_own_arguments() {
    expect(
        groups("other_collectives_in_a_group", 3),
        &[("ring", 3), ("algorithm", 3), ("other-collective", 12)],
    );
}

#[test]
fn a_communicators_streams_keep_nccls_order() {
    for (layout, choice) in [("processes", "ring"), ("one-thread", "ring"), ("processes", "direct")]
    {
        expect(groups("several_streams", 2).layout(layout).collectives(choice), &[(choice, 8)]);
    }
}

#[test]
fn from_nccl_2_26_ranks_may_name_a_groups_communicators_in_different_orders() {
    let run = case("groups.cpp", "communicators_in_different_orders", 2);
    run.succeeds();
    for choice in ["ring", "direct"] {
        expect(run.clone().collectives(choice), &[(choice, 4), ("other-collective", 4)]);
    }
}

#[test]
fn a_collective_that_nccl_makes_of_sends_goes_behind_the_others() {
    let run = case("groups.cpp", "an_all_to_all_before_a_sum_of_its_input", 2);
    run.succeeds();
    expect(run.collectives("ring"), &[("ring", 2), ("other-collective", 2)]);
}

#[test]
fn one_group_may_hold_collectives_of_several_communicators() {
    for (layout, release) in [("pairs", "22304"), ("pairs", "22809"), ("one-thread", "22809")] {
        expect(
            groups("rows_and_columns", 4).layout(layout).env("SOFTGPU_NCCL_VERSION", release),
            &[("ring", 8)],
        );
    }
}

#[test]
fn what_is_not_supported_stays_with_nccl_for_a_counted_reason() {
    let counts = [("operation", 4), ("other-collective", 2), ("empty", 2), ("one-rank", 2)];
    expect(groups("not_supported", 2), &counts);
}

#[test]
fn a_refused_call_fails_at_once_and_takes_its_group_with_it() {
    expect(groups("refused_calls", 2), &[("invalid", 2), ("ring", 2)]);
}

#[test]
fn a_simulated_group_gets_nccls_estimate_moves_no_data_and_still_makes_its_communicators() {
    expect(groups("simulated_group", 2), &[("ring", 4)]);
}
