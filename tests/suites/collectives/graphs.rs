//! Captured collectives are replaced too.

use super::{Collectives, case, expect};

#[test]
fn a_captured_call_replays_with_three_inputs() {
    for (choice, layout) in
        [("direct", "processes"), ("ring", "one-thread"), ("hierarchical", "threads")]
    {
        let run = case("graphs.cu", "captured_once_replayed_thrice", 2).layout(layout);
        expect(run.collectives(choice), &[(choice, 4)]);
    }
}

#[test]
fn replays_keep_their_place_among_eager_calls_in_other_streams() {
    let run = case("graphs.cu", "replays_and_eager_calls_in_three_streams", 3);
    run.succeeds();
    for (seed, choice, layout) in
        [(1, "direct", "processes"), (2, "direct", "one-thread"), (3, "ring", "processes")]
    {
        let run = run.clone().layout(layout).seed(seed);
        expect(run.collectives(choice), &[(choice, 3 * 8), ("other-collective", 3)]);
    }
}

#[test]
fn a_graph_gets_one_wait_and_one_record_unless_the_program_orders_it_itself() {
    let run = case("graphs.cu", "a_graph_has_few_other_nodes", 2).collectives("direct");
    expect(run.clone().env("TEST_EVENT_NODES", "2"), &[("direct", 6)]);
    expect(
        run.env("NCCL_GRAPH_MIXING_SUPPORT", "0").env("TEST_EVENT_NODES", "0"),
        &[("direct", 6)],
    );
}

#[test]
fn a_group_that_is_half_captured_gets_nccls_refusal() {
    let run = case("graphs.cu", "a_group_that_is_half_captured_is_refused", 2);
    run.succeeds();
    expect(run.collectives("direct"), &[("direct", 2)]);
}
