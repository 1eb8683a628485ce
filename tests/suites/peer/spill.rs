//! Where an allocation goes. A GPU here has 32 MiB, of which 2 are headroom.

use super::*;

const SPILL: &[(&str, &str)] = &[("PEER", "spill")];

#[test]
fn what_fits_is_left_to_the_driver_and_by_default_what_does_not_is_refused() {
    let machine = machine(2, 32, &[]);
    let mut tenant = Tenant::start(&machine, "default", &[]);
    assert!(tenant.is_refused(40));
    assert_eq!(tenant.room().1, 32 * MIB);
    tenant.finish();

    let mut tenant = Tenant::of(Tenant::job(&machine, "fits", SPILL).env("SOFTGPU_TRACE", "calls"));
    tenant.allocates("a", 28).does("launch a");
    let calls = tenant.0.succeeds().stderr.clone();
    assert!(calls.contains("cuMemAlloc") && !calls.contains("cuMemCreate"));
    assert!(!calls.contains("cuCtxCreate"), "a peer that is not needed gets no context");
}

#[test]
fn an_allocation_continues_on_the_best_link_and_then_on_the_host() {
    let machine = machine(4, 32, &[]);
    let (mut observer, mut tenant) =
        (Tenant::observer(&machine), Tenant::start(&machine, "job", SPILL));
    tenant.does("device 2").allocates("a", 50).does("launch a");
    assert_eq!(observer.used(), [0, 0, 30, 20]);
    tenant.allocates("b", 80).does("launch b; check a; check b");
    assert_eq!(observer.used(), [30; 4]);
    tenant.does("free a; free b");
    assert_eq!(observer.used(), [0; 4]);
    let outcome = tenant.finish();
    assert!(counted(&outcome, "peer") >= 84 && counted(&outcome, "host") >= 10);
    assert!(counted(&outcome, "peer") + counted(&outcome, "host") <= 102);
}

#[test]
fn a_pending_cancellation_outlasts_an_allocation_that_spills() {
    let machine = machine(2, 8, &[]);
    let mut tenant = Tenant::start(&machine, "job", SPILL);
    tenant.does(&format!("cancelled a {}; launch a", 16 * MIB));
    let outcome = tenant.finish();
    assert!(counted(&outcome, "peer") > 0 && counted(&outcome, "host") > 0);
}

#[test]
fn every_allocator_spills() {
    for allocator in ["plain", "pitched", "async"] {
        let machine = machine(2, 32, &[]);
        let mut tenant = Tenant::start(&machine, "job", SPILL);
        tenant.does(&format!("{allocator} a {}; launch a", 70 * MIB));
        let outcome = tenant.finish();
        assert!(counted(&outcome, "peer") > 0 && counted(&outcome, "host") > 0, "{allocator}");
    }
}

#[test]
fn large_allocations_lie_in_even_stripes_and_small_ones_stay_whole() {
    let machine = machine(4, 32, &[]);
    let mut observer = Tenant::observer(&machine);
    let mut tenant = Tenant::start(&machine, "job", &[("PEER", "stripe")]);
    tenant.allocates("a", 48).allocates("b", 48).does("launch a; launch b");
    assert_eq!(observer.used(), [24; 4]);
    tenant.allocates("small", 4);
    assert_eq!(observer.used(), [28, 24, 24, 24]);
    assert_eq!(counted(&tenant.finish(), "peer"), 72);
}

#[test]
fn the_memory_reported_free_can_be_allocated_whole_or_in_pieces() {
    for level in ["spill", "stripe"] {
        let machine = machine(3, 32, &["--no-host-backing"]);
        let mut neighbour = Tenant::observer(&machine);
        neighbour.does("device 1").allocates("a", 11);
        let mut tenant = Tenant::start(&machine, "job", &[("PEER", level)]);
        let (free, total) = tenant.room();
        assert!(total == 96 * MIB && (70 * MIB..=79 * MIB).contains(&free), "{free} of {total}");
        tenant.does(&format!("plain all {free}; launch all; check all; free all"));
        for piece in [6 * MIB, MIB / 2] {
            (0..free / piece).for_each(|it| _ = tenant.does(&format!("plain {it} {piece}")));
            (0..free / piece).for_each(|it| _ = tenant.does(&format!("check {it}; free {it}")));
            assert_eq!(tenant.room().0, free);
        }
        tenant.finish();
    }
}

#[test]
fn a_limit_holds_on_each_gpu_and_the_host_is_no_way_around_it() {
    let machine = machine(2, 32, &[]);
    let mut observer = Tenant::observer(&machine);
    let mut tenant =
        Tenant::start(&machine, "job", &[("PEER", "spill"), ("MEMORY_LIMIT", "16MiB")]);
    assert_eq!(tenant.room().1, 32 * MIB);
    assert!(tenant.is_refused(34));
    tenant.allocates("a", 32);
    assert_eq!(observer.used(), [16, 16]);
    assert!(tenant.is_refused(2));
    tenant.does("free a").allocates("a", 32);
    assert_eq!(counted(&tenant.finish(), "host"), 0);
}

#[test]
fn past_the_cgroups_ceiling_comes_the_ordinary_error_and_nothing_leaks() {
    let group = tempfile::tempdir().unwrap();
    let run = in_control_group(64, group.path(), |it| Run::new(it)).softgpu(["--memory", "32MiB"]);
    let mut tenant = Tenant::of(run.shim().env("WARPSHIM_PEER", "spill"));

    let before = tenant.room();
    assert!(tenant.is_refused(64));
    assert_eq!(tenant.room(), before);
    tenant.allocates("a", 50).allocates("b", 10);
    assert!(tenant.is_refused(4));
    tenant.does("free a; free b");
    assert_eq!(tenant.room(), before);
    assert!((30..=32).contains(&counted(&tenant.finish(), "host")));
}

#[test]
fn what_is_missing_is_said_once_and_the_rest_is_used() {
    for (option, words, used, unused) in [
        ("--no-peer-access", "no peer access", "host", "peer"),
        ("--no-host-backing", "cannot map host memory", "peer", "host"),
    ] {
        let machine = machine(2, 32, &[option]);
        let mut tenant = Tenant::start(&machine, "job", SPILL);
        tenant.allocates("a", 40).allocates("b", 10).does("launch a; launch b");
        assert!([20, 20].map(|size| tenant.is_refused(size)) == [unused == "host"; 2]);
        let outcome = tenant.0.succeeds();
        assert!(outcome.stderr.lines().count() == 1 && outcome.stderr.contains(words));
        assert!(counted(&outcome, used) >= 20 && counted(&outcome, unused) == 0);
    }
}

#[test]
fn a_failure_at_any_step_of_an_allocation_leaks_nothing() {
    let machine = machine(2, 8, &[]);
    let mut observer = Tenant::observer(&machine);
    let calls =
        [("allocation", 11), ("cuMemMap", 10), ("cuMemSetAccess", 10), ("cuMemAddressReserve", 2)];
    for (call, nth) in calls.iter().flat_map(|&(call, count)| (1..=count).map(move |it| (call, it)))
    {
        let counters = tempfile::tempdir().unwrap();
        let run = Tenant::job(&machine, "job", SPILL).env("SOFTGPU_COUNTERS", counters.path());
        let mut tenant = Tenant::of(run.env("SOFTGPU_FAIL", format!("{call}:{nth}")));
        if !tenant.is_refused(16) {
            tenant.does("launch refused; check refused; free refused");
        }
        assert_eq!(observer.used(), [0, 0], "{call}:{nth}");
        tenant.allocates("a", 16);
        tenant.finish();
        let injected = warpshim_tests::Counters::of_gpu(counters.path(), 0).injected_failures;
        assert_eq!(injected, 1, "{call}:{nth}");
    }
}

#[test]
fn a_forked_child_that_exits_leaves_the_memory_to_its_parent() {
    let machine = machine(2, 32, &[]);
    let mut tenant = Tenant::start(&machine, "job", &[("PEER", "spill"), ("SWAP", "on")]);
    tenant.allocates("a", 70).does("wait; fork; launch a");
    tenant.finish();
}

#[test]
fn a_peer_whose_link_loses_data_is_left_alone() {
    for level in ["spill", "split"] {
        let machine = machine(2, 32, &[]);
        let run = Tenant::job(&machine, "job", &[("PEER", level)]);
        let mut tenant = Tenant::of(run.env("SOFTGPU_LOSSY_LINKS", "1"));
        tenant.allocates("a", 40).allocates("b", 4).does("launch a");
        let outcome = tenant.0.succeeds();
        assert!(outcome.stderr.lines().count() == 1 && outcome.stderr.contains("is lost"));
        assert!(counted(&outcome, "host") >= 10 && counted(&outcome, "peer") == 0);
    }
}
