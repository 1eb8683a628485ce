//! Every algorithm gives the right results.

use warpshim_tests::{Run, Schedule};

use super::{Collectives, LAYOUTS, case, expect};
use crate::trace::{in_topic, traced};

fn results(name: &str, ranks: u32) -> Run {
    case("results.cu", name, ranks)
}

/// On 2 to 8 GPUs, in nodes that are even and uneven, with the radices and layouts in turn.
/// `collectives` is how many of the two have the algorithm.
fn is_right_on_every_machine(algorithm: &str, collectives: u32, turn: usize) {
    let machines = [(2, 2, 2), (3, 2, 2), (4, 2, 2), (5, 2, 3), (6, 3, 4), (7, 3, 3), (8, 4, 2)];
    for (index, (ranks, per_node, radix)) in machines.into_iter().enumerate() {
        let run = results("sizes", ranks).gpus_per_node(per_node);
        let run = run.layout(LAYOUTS[(index + turn) % LAYOUTS.len()]);
        let counts =
            [(algorithm, 6 * ranks * collectives), ("algorithm", 6 * ranks * (2 - collectives))];
        expect(run.collectives(&format!("{algorithm}:{radix}")), &counts);
    }
}

#[test]
fn ring_is_right_on_2_to_8_gpus() {
    is_right_on_every_machine("ring", 2, 0);
}

#[test]
fn k_ring_is_right_on_2_to_8_gpus() {
    is_right_on_every_machine("k-ring", 1, 1);
}

#[test]
fn bruck_is_right_on_2_to_8_gpus() {
    is_right_on_every_machine("bruck", 1, 2);
}

#[test]
fn multiplying_is_right_on_2_to_8_gpus() {
    is_right_on_every_machine("multiplying", 2, 3);
}

#[test]
fn permuted_is_right_on_2_to_8_gpus() {
    is_right_on_every_machine("permuted", 1, 0);
}

#[test]
fn scatter_gather_is_right_on_2_to_8_gpus() {
    is_right_on_every_machine("scatter-gather", 1, 1);
}

#[test]
fn hierarchical_is_right_on_2_to_8_gpus() {
    is_right_on_every_machine("hierarchical", 2, 2);
}

#[test]
fn by_default_nccl_runs_every_collective() {
    let outcome = results("sizes", 2).layout("one-thread").shim().succeeds();
    assert_eq!(outcome.report().count("collectives.forwarded"), 24);
    assert_eq!(outcome.report().count("collectives.replaced"), 0);
}

#[test]
fn every_type_takes_every_operation() {
    let run = results("types_and_operations", 3).layout("one-thread");
    expect(run.collectives("multiplying:3"), &[("multiplying", 3 * 40)]);
}

#[test]
fn zeros_keep_their_sign_and_a_number_beats_a_nan() {
    expect(results("zeros_infinities_and_nans", 2).collectives("ring"), &[("ring", 2 * 12)]);
}

#[test]
fn rounded_sums_in_the_programs_own_mappings_have_the_same_bits_on_every_rank() {
    for algorithm in ["ring", "multiplying", "scatter-gather", "hierarchical"] {
        let run = results("same_bits_in_own_mappings", 5).gpus_per_node(3).layout("one-thread");
        expect(run.collectives(algorithm), &[(algorithm, 5 * 3), ("other-collective", 5 * 3)]);
    }
}

#[test]
fn rounded_sums_of_the_direct_kernel_have_the_same_bits_on_every_rank() {
    let run = results("same_bits_in_own_mappings", 5).layout("one-thread");
    expect(run.collectives("direct"), &[("direct", 5 * 3), ("other-collective", 5 * 3)]);
}

#[test]
fn another_stream_may_read_the_own_block_of_an_allgather_in_place() {
    for algorithm in ["permuted", "hierarchical"] {
        let run = case("beside_kernels.cu", "the_own_block_of_an_allgather_in_place_stays", 4);
        expect(run.gpus_per_node(2).collectives(&format!("{algorithm}:2")), &[(algorithm, 4)]);
    }
}

#[test]
fn a_message_that_is_larger_than_the_scratch_goes_in_pieces() {
    expect(results("larger_than_scratch", 2).collectives("multiplying"), &[("multiplying", 2)]);
}

#[test]
fn collectives_keep_their_place_among_resident_kernels() {
    let choices = ["scatter-gather", "scatter-gather", "direct", "direct"].into_iter().cycle();
    for ((schedule, layout), choice) in
        Schedule::several(4).zip(LAYOUTS.into_iter().cycle()).zip(choices)
    {
        let run = results("between_kernels", 3).layout(layout);
        let outcome =
            expect(run.schedule(schedule).collectives(choice).master("always"), &[(choice, 3 * 5)]);
        assert!(outcome.reports.iter().any(|report| report.resident() > 0));
    }
}

#[test]
fn the_trace_and_the_summary_show_each_replaced_collective() {
    let run = results("sizes", 2).layout("one-thread").collectives("bruck:2");
    let (outcome, events) = traced(run.env("WARPSHIM_SUMMARY", "1"));
    let spans: Vec<_> = in_topic(&events, "collectives").collect();
    assert_eq!(spans.len(), 12);
    assert!(spans.iter().all(|span| span["name"] == "allgather bruck:2"));
    assert!(spans.iter().any(|span| span["args"]["bytes"] == 4096));
    for row in [["bruck", "12"], ["algorithm", "12"]] {
        assert!(outcome.stderr.lines().any(|line| line.split_whitespace().take(2).eq(row)));
    }
}
