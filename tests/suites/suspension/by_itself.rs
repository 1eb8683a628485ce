//! `WARPSHIM_SUSPEND_AFTER`.

use super::*;

const SOON: (&str, &str) = ("SUSPEND_AFTER", "50ms");
const NEVER_IDLE: (&str, &str) = ("SUSPEND_AFTER", "1h");

#[test]
fn an_idle_job_gives_up_its_gpu_and_any_call_takes_it_back() {
    let machine = machine(1, 64, &[]);
    for (name, value) in
        [("WARPSHIM_MASTER", "always"), ("WARPSHIM_QUEUE", "always"), ("SOFTGPU_LOCKS_NVML", "1")]
    {
        let mut tenant = Tenant::of(Tenant::job(&machine, "notebook", &[SOON]).env(name, value));
        tenant.allocates("a", 20);
        let calls = ["launch a", "which-device", "query", "check a"];
        for call in &calls[..if name.starts_with("SOFTGPU") { 2 } else { 4 }] {
            await_stage(&machine, &tenant, "notebook", Stage::Asleep);
            tenant.does(call);
        }
        await_stage(&machine, &tenant, "notebook", Stage::Asleep);
        assert_eq!(shown(&machine, "notebook").1["state"], "asleep");
        assert_eq!(pids_on(&machine, 0), [0; 0]);
        assert!(suspensions(tenant) >= 3);
    }
}

#[test]
fn a_job_is_not_idle_while_its_work_runs_and_says_once_why_it_must_stay() {
    let machine = machine(1, 64, &[]);
    let mut tenant = Tenant::start(&machine, "job", &[SOON]);
    tenant.does("block");
    let control = holder(&machine, "control", 1, &[("SUSPEND_AFTER", "500ms")]);
    await_stage(&machine, &control, "control", Stage::Asleep);
    assert_eq!(job(&machine, "job").unwrap().stage(), Stage::OnGpu);
    tenant.does("managed a 4096; unblock");
    tenant
        .0
        .wait_until("it is told", || tenant.0.stderr().contains("managed memory").then_some(()));
    assert_eq!(tenant.0.succeeds().complaints().len(), 1);
}

#[test]
fn a_call_waits_for_room_to_come_back_and_says_for_whom() {
    let machine = machine(1, 64, &[]);
    let mut sleeper = holder(&machine, "sleeper", 40, &[SOON]);
    await_stage(&machine, &sleeper, "sleeper", Stage::Asleep);
    let mut other = holder(&machine, "other", 40, &[("WAIT_FOR_MEMORY", "1m")]);
    sleeper.0.say("launch a");
    sleeper
        .0
        .wait_until("it says so", || sleeper.0.stderr().contains("held by other").then_some(()));
    assert_eq!(shown(&machine, "sleeper").1["state"], "no-room");
    other.does("free a");
    assert_eq!(sleeper.0.line(), "ok");
    assert_eq!(sleeper.0.succeeds().complaints().len(), 1);
}

#[test]
fn a_higher_priority_that_lacks_room_suspends_a_busy_job_that_is_willing() {
    let machine = machine(1, 64, &[]);
    let unwilling = holder(&machine, "unwilling", 10, &[]);
    let mut low = holder(&machine, "low", 40, &[NEVER_IDLE]);
    low.0.say("work a");
    assert!(Tenant::start(&machine, "equal", &[]).is_refused(30));

    let mut high = Tenant::start(&machine, "high", &[("PRIORITY", "high")]);
    assert!(high.is_refused(60), "not even without it");
    assert_eq!(job(&machine, "low").unwrap().stage(), Stage::OnGpu);
    high.allocates("a", 30).does("launch a; wait");
    await_waiting(&machine, &high, "low");
    high.0.succeeds();
    low.ask("stop");
    assert_eq!(low.0.succeeds().report().count("memory.suspensions"), 1);
    assert_eq!(suspensions(unwilling), 0);
}

#[test]
fn no_more_jobs_are_suspended_than_it_takes() {
    let machine = machine(1, 64, &[]);
    let jobs = [("large", 30), ("small", 20)]
        .map(|(name, size)| holder(&machine, name, size, &[NEVER_IDLE]));
    let high = holder(&machine, "high", 30, &[("PRIORITY", "high")]);
    shown(&machine, "small");
    high.0.succeeds();
    assert_eq!(jobs.map(|it| it.0.succeeds().report().count("memory.suspensions")), [1, 0]);
}

#[test]
fn a_sleeping_job_that_is_suspended_by_hand_waits_for_resume() {
    let machine = machine(1, 64, &[]);
    let mut tenant = holder(&machine, "job", 1, &[SOON]);
    await_stage(&machine, &tenant, "job", Stage::Asleep);
    warpshim(&machine, "suspend job").succeeds();
    tenant.0.say("launch a");
    assert_eq!(shown(&machine, "job").1["state"], "suspended");
    warpshim(&machine, "resume job").succeeds();
    assert_eq!(tenant.0.line(), "ok");
    tenant.finish();
}

#[test]
fn a_job_that_has_spilled_to_the_host_comes_back() {
    let machine = machine(1, 64, &[]);
    let mut tenant = holder(&machine, "job", 70, &[("SUSPEND_AFTER", "100ms"), ("PEER", "spill")]);
    await_stage(&machine, &tenant, "job", Stage::Asleep);
    tenant.does("launch a; check a");
    assert!(suspensions(tenant) > 0);
}

#[test]
fn a_sleeper_gets_its_room_from_a_job_that_swaps_and_from_a_sibling_that_spills() {
    for (setting, neighbour) in [(("SWAP", "on"), "other"), (("PEER", "spill"), "job")] {
        let machine = machine(1, 64, &[]);
        let mut sleeper = holder(&machine, "job", 40, &[("SUSPEND_AFTER", "100ms"), setting]);
        await_stage(&machine, &sleeper, "job", Stage::Asleep);
        let neighbour = holder(&machine, neighbour, 40, &[setting]);
        sleeper.does("launch a; check a");
        assert!(suspensions(sleeper) > 0);
        assert!(neighbour.finish().report().count("memory.host_bytes") > 0);
    }
}
