//! `WARPSHIM_WAIT_FOR_MEMORY`.

use super::*;

const PATIENT: (&str, &str) = ("WAIT_FOR_MEMORY", "10m");

#[test]
fn allocations_wait_in_line_by_priority_also_for_a_process_outside_warpshim() {
    let machine = machine(1, 64, &[]);
    let mut outsider = Tenant::observer(&machine);
    outsider.allocates("a", 60);
    let [mut low, mut high] = [("low", "plain"), ("high", "async")].map(|(name, allocator)| {
        let mut tenant = Tenant::start(&machine, name, &[PATIENT, ("PRIORITY", name)]);
        tenant.0.say(&format!("{allocator} a {}", 40 * MIB));
        await_waiting(&machine, &tenant, name);
        tenant
    });
    outsider.does("free a");
    assert_eq!(high.0.line(), "ok");
    assert_eq!(shown(&machine, "low").1["state"], "no-room");
    high.0.succeeds();
    assert_eq!(low.0.line(), "ok");
    let outcome = low.0.succeeds();
    let pid = format!("pid {}", outsider.0.pid());
    let told = Vec::from_iter(outcome.stderr.lines().filter(|it| it.contains("waits for 40 MiB")));
    assert!(matches!(told[..], [line] if line.contains(&pid)), "{}", outcome.stderr);
    assert_eq!(outcome.report().count("memory.waits"), 1);
}

#[test]
fn a_wait_runs_out_and_none_begins_where_nobody_could_make_room() {
    let machine = machine(1, 64, &[]);
    let alone = Tenant::job(&machine, "alone", &[PATIENT]).env("SOFTGPU_FAIL", "cuMemAlloc_v2:%1");
    assert!(Tenant::of(alone).is_refused(1));
    let mut patient = holder(&machine, "patient", 30, &[PATIENT]);
    let mut brief = holder(&machine, "brief", 20, &[("WAIT_FOR_MEMORY", "100ms")]);
    assert!(patient.is_refused(40), "the GPU is too small");
    assert!(brief.is_refused(30));
    assert_eq!([patient, brief].map(|it| it.0.succeeds().report().count("memory.waits")), [0, 1]);
}

#[test]
fn a_new_context_waits_too() {
    let machine = machine(1, 64, &[]);
    let run =
        || Tenant::job(&machine, "job", &[]).env("SOFTGPU_FAIL", "cuDevicePrimaryCtxRetain:1");
    let neighbour = holder(&machine, "neighbour", 1, &[]);
    assert!(!run().outcome().status.success());
    let outcome = run().env("WARPSHIM_WAIT_FOR_MEMORY", "1m").succeeds();
    assert_has(
        &outcome.stderr,
        "a new context waits for room on GPU 0, whose memory is held by neighbour",
    );
    neighbour.finish();
}

#[test]
fn an_allocator_with_a_cache_is_refused_once_and_its_retry_waits() {
    let machine = machine(1, 64, &[]);
    let mut other = holder(&machine, "other", 40, &[]);
    let mut tenant = Tenant::with_cache(&machine, "torch", &[PATIENT]);
    for _ in 0..2 {
        let order = format!("cached a {}", 30 * MIB);
        assert_eq!(tenant.ask(&order), OUT_OF_MEMORY);
        tenant.0.say(&order);
        await_waiting(&machine, &tenant, "torch");
        other.does("free a");
        assert_eq!(tenant.0.line(), "ok");
        tenant.does("free a");
        other.allocates("a", 40);
    }
}
