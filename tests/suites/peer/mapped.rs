//! Memory that the program maps itself, and that of its own pools.

use super::*;

const SPILL: (&str, &str) = ("PEER", "spill");
const SWAP: (&str, &str) = ("SWAP", "on");

fn order(allocator: &str, name: &str, mebibytes: u64) -> String {
    format!("{allocator} {name} {}", mebibytes * MIB)
}

#[test]
fn it_spills_to_a_peer_and_then_to_the_host() {
    for allocator in ["mapped", "mapped-and-released", "pooled"] {
        let machine = machine(2, 64, &[]);
        let (mut observer, large) = (Tenant::observer(&machine), order(allocator, "a", 140));
        assert_eq!(observer.ask(&large), OUT_OF_MEMORY);
        let mut tenant = Tenant::start(&machine, "job", &[SPILL]);
        tenant.does(&large).does("launch a; copy a 3 18000000 17000000; check a; free a; wait");
        assert!(observer.used::<2>().iter().all(|&it| it <= 2), "{allocator}");
        let outcome = tenant.finish();
        assert!(counted(&outcome, "peer") >= 56 && counted(&outcome, "host") >= 16, "{allocator}");
    }
}

#[test]
fn it_makes_way_for_another_job_and_comes_back() {
    for allocator in ["mapped", "mapped-and-released", "pooled"] {
        let machine = machine(1, 128, &[]);
        let mut jobs = ["one", "two"].map(|job| Tenant::start(&machine, job, &[SWAP]));
        for job in &mut jobs {
            job.does(&order(allocator, "a", 76)).does("launch a; wait");
        }
        jobs[0].does("launch a; check a");
        for job in jobs {
            assert!(counted(&job.finish(), "swapped_out") >= 20, "{allocator}");
        }
    }
}

#[test]
fn a_move_keeps_every_mapping_with_its_access() {
    let machine = machine(1, 64, &[]);
    let [mut holder, mut newcomer] =
        ["one", "two"].map(|job| Tenant::start(&machine, job, &[SWAP]));
    let before = holder.does(&order("mapped", "a", 40)).does("view a; wait").ask("describe a");
    newcomer.allocates("b", 60);
    assert_eq!(holder.does("fill a 0 100; check-view a").ask("describe a"), before);
    newcomer.does("free b");
    assert_eq!(holder.does("launch a; check-view a").ask("describe a"), before);
    assert_eq!(counted(&holder.finish(), "swapped_out"), 40);
}

#[test]
fn a_page_that_was_exported_stays_where_it_lies() {
    let machine = machine(1, 64, &[]);
    let [mut holder, mut newcomer] =
        ["one", "two"].map(|job| Tenant::start(&machine, job, &[SWAP]));
    holder.does(&order("mapped", "a", 40)).does("import-view a");
    newcomer.allocates("b", 54);
    holder.does("fill a 0 100; check-view a");
    assert!((32..40).contains(&counted(&holder.finish(), "swapped_out")));
}

#[test]
fn pytorch_is_refused_once_for_all_the_pages_of_a_segment_and_they_come_home() {
    let machine = machine(1, 64, &[]);
    let mut observer = Tenant::observer(&machine);
    let mut tenant = Tenant::with_cache(&machine, "torch", &[SPILL, ("MASTER", "off")]);
    let answers = ["a", "b", "b"].map(|name| tenant.ask(&order("cached-mapped", name, 40)));
    assert_eq!(answers, ["ok", OUT_OF_MEMORY, "ok"]);
    tenant.does("launch b; free a");
    while observer.used::<1>() < [40] {
        assert!(tenant.0.is_running());
    }
    tenant.does("launch b");
    assert_eq!(counted(&tenant.finish(), "host"), 20);
}

#[test]
fn an_allocator_that_is_plugged_into_pytorch_is_never_refused() {
    let machine = machine(1, 64, &[]);
    let mut tenant = Tenant::with_cache(&machine, "vllm", &[SPILL]);
    tenant.does(&order("plugged-mapped", "a", 80));
    assert_eq!(counted(&tenant.finish(), "host"), 20);
}

#[test]
fn it_counts_against_the_limit_wherever_it_lies() {
    let machine = machine(1, 32, &[]);
    let mut tenant = Tenant::start(&machine, "job", &[SPILL, ("MEMORY_LIMIT", "50MiB")]);
    tenant.does(&order("mapped", "a", 44));
    assert_eq!(tenant.ask(&order("mapped", "b", 8)), OUT_OF_MEMORY);
    tenant.does("free a").does(&order("mapped", "b", 48));
    tenant.finish();
}

#[test]
fn a_pool_with_a_size_of_its_own_keeps_to_it() {
    let machine = machine(2, 128, &[]);
    let mut tenant = Tenant::start(&machine, "job", &[SPILL, SWAP]);
    assert_eq!(tenant.ask(&order("pooled-within-32", "a", 40)), OUT_OF_MEMORY);
    tenant.does(&order("pooled-within-32", "a", 20));
    tenant.finish();
}
