//! What frameworks, ranks and network libraries do with pooled memory. A GPU has 64 MiB, of which 2 are headroom.

use super::*;
use crate::suspension::pids_on;

const SPILL: (&str, &str) = ("PEER", "spill");
const SWAP: (&str, &str) = ("SWAP", "on");

#[test]
fn workers_that_race_for_their_jobs_limit_get_as_much_as_one_by_one() {
    let machine = machine(4, 64, &[]);
    let mut workers =
        [(); 8].map(|()| Tenant::start(&machine, "job", &[SPILL, ("MEMORY_LIMIT", "16MiB")]));
    workers.iter_mut().for_each(|it| _ = it.does("wait"));
    for _ in 0..10 {
        workers.iter_mut().for_each(|it| it.0.say(&format!("plain a {}", 6 * MIB)));
        assert_eq!(workers.each_mut().map(|it| it.0.line()), ["ok"; 8]);
        workers.iter_mut().for_each(|it| _ = it.does("free a"));
    }
}

#[test]
fn asking_for_the_room_makes_no_context_on_a_peer() {
    let machine = machine(3, 64, &[]);
    let mut tenant = Tenant::start(&machine, "job", &[SPILL]);
    assert_eq!(tenant.room(), ((3 * 62 - 2) * MIB, 3 * 64 * MIB));
    assert_eq!([1, 2].map(|gpu| pids_on(&machine, gpu).len()), [0, 0]);
    tenant.allocates("a", 70);
    assert_eq!([1, 2].map(|gpu| pids_on(&machine, gpu).len()), [1, 0]);
}

#[test]
fn ranks_are_told_of_no_memory_twice() {
    let machine = machine(3, 64, &[]);
    let mut one = Tenant::start(&machine, "job", &[SPILL]);
    let mut other =
        Tenant::of(Tenant::job(&machine, "job", &[SPILL]).env("CUDA_VISIBLE_DEVICES", "1,0,2"));
    one.does("wait");
    other.does("wait");
    assert_eq!([one.room(), other.room()], [((62 + 30 - 2) * MIB, 96 * MIB); 2]);
}

#[test]
fn a_limit_below_a_chunk_is_reported_and_can_be_used() {
    for setting in [SPILL, SWAP] {
        let machine = machine(1, 64, &[]);
        let mut tenant = Tenant::start(&machine, "job", &[setting, ("MEMORY_LIMIT", "1MiB")]);
        assert_eq!(tenant.room(), (MIB, MIB));
        tenant.allocates("a", 1);
    }
}

#[test]
fn an_allocator_with_a_cache_is_refused_once_and_what_spills_comes_home() {
    for gpus in [1, 2] {
        let machine = machine(gpus, 64, &[]);
        let mut observer = Tenant::observer(&machine);
        let mut tenant = Tenant::with_cache(
            &machine,
            "torch",
            &[SPILL, ("MEMORY_LIMIT", "100MiB"), ("MASTER", "off")],
        );
        let order = |name| format!("cached {name} {}", 40 * MIB);
        assert_eq!(
            [order("a"), order("b"), order("b")].map(|it| tenant.ask(&it)),
            ["ok", OUT_OF_MEMORY, "ok"]
        );
        tenant.does("launch b; free a");
        while observer.used::<1>() < [40] {
            assert!(tenant.0.is_running());
        }
        tenant.does("launch b; check b; free b");
        assert_eq!(tenant.room().0, (u64::from(gpus) * 62 - 2) * MIB, "nothing is left counted");
        tenant.finish();
    }
}

#[test]
fn memory_is_brought_back_before_a_capture_in_which_it_is_pinned() {
    let machine = machine(1, 64, &[]);
    let mut observer = Tenant::observer(&machine);
    let [mut tenant, mut other] = ["job", "other"].map(|it| Tenant::start(&machine, it, &[SWAP]));
    tenant.allocates("a", 40).does("launch a; wait");
    other.allocates("a", 56);
    other.finish();
    assert!(observer.used::<1>() < [40]);
    tenant.does("begin-registering a; end-capture a; launch a; wait");
    assert_eq!(observer.used(), [40]);
}

#[test]
fn memory_that_a_network_card_may_have_never_moves() {
    let scratch = tempfile::tempdir().unwrap();
    std::fs::create_dir(scratch.path().join("infiniband")).unwrap();
    for order in [
        "prepare-context".into(),
        format!("open-file {}/infiniband/uverbs0", scratch.path().display()),
    ] {
        let machine = machine(1, 64, &[]);
        let [mut tenant, mut other] =
            ["job", "other"].map(|it| Tenant::start(&machine, it, &[SWAP]));
        tenant.allocates("a", 40).does(&order);
        other.ask(&format!("plain a {}", 40 * MIB));
        let outcome = tenant.0.succeeds();
        assert!(
            counted(&outcome, "swapped_out") == 0 && outcome.stderr.contains("network card"),
            "{outcome}"
        );
    }
}

#[test]
fn a_failure_to_prepare_memory_for_a_card_is_returned() {
    let machine = machine(1, 64, &[]);
    let mut tenant = Tenant::of(
        Tenant::job(&machine, "job", &[SWAP]).env("SOFTGPU_FAIL", "cuPointerSetAttribute:1"),
    );
    assert_eq!(tenant.allocates("a", 4).ask("register a"), OUT_OF_MEMORY);
}
