//! Kills, stops, rival commands and the driver's errors leave a job whole.

use rustix::process::Signal;

use super::*;

/// Two processes, whose checkpoints and restores take so many milliseconds.
fn pair(machine: &Machine, milliseconds: &str) -> [Tenant; 2] {
    [(); 2].map(|()| {
        let mut tenant =
            Tenant::of(Tenant::job(machine, "job", &[]).env("SOFTGPU_CHECKPOINT_MS", milliseconds));
        tenant.allocates("a", 10).does("launch a");
        tenant
    })
}

fn stages(machine: &Machine) -> Vec<Stage> {
    let rows = job(machine, "job").unwrap().rows;
    rows.iter().map(|(_, row)| warpshim_ledger::presence::Presence::of(row).stage()).collect()
}

#[test]
fn an_order_is_carried_out_or_taken_back_after_its_command_is_killed() {
    let machine = machine(1, 64, &[]);
    let [mut one, other] = pair(&machine, "200");
    let kill_at = |line: &str, stage| {
        let command = warpshim(&machine, line).start();
        one.0.wait_until("it is under way", || stages(&machine).contains(&stage).then_some(()));
        command.signal(Signal::KILL);
    };
    let await_both =
        |stage| one.0.wait_until("both agree", || (stages(&machine) == [stage; 2]).then_some(()));
    for (line, on_the_way, end) in [
        ("suspend job", Stage::Suspending, Stage::Held),
        ("resume job", Stage::Resuming, Stage::OnGpu),
    ] {
        kill_at(line, on_the_way);
        await_both(end);
    }

    other.0.signal(Signal::STOP);
    kill_at("suspend job --timeout 2s", Stage::Suspending);
    one.does("launch a; check a");
    other.0.signal(Signal::CONT);
    assert_eq!([one, other].map(suspensions), [1, 1]);
}

#[test]
fn a_stopped_process_is_named_and_a_killed_one_is_not_waited_for() {
    let machine = machine(1, 64, &[]);
    let [mut one, other] = pair(&machine, "0");
    other.0.signal(Signal::STOP);
    let message = is_refused(&machine, "suspend job --timeout 3s");
    assert_has(&message, &format!("process {}: it did not answer in time", other.0.pid()));
    one.does("launch a");

    let command = warpshim(&machine, "suspend job --timeout 1h").start();
    await_stage(&machine, &one, "job", Stage::Suspending);
    other.0.signal(Signal::KILL);
    command.succeeds();
    warpshim(&machine, "resume job").succeeds();
    assert_eq!(suspensions(one), 1);
}

#[test]
fn commands_at_once_take_turns_and_a_long_one_shows_progress() {
    let machine = machine(1, 64, &[]);
    let tenants = pair(&machine, "1500");
    let first = warpshim(&machine, "suspend job").start();
    await_stage(&machine, &tenants[0], "job", Stage::Suspending);
    let second = warpshim(&machine, "resume job").start();
    assert_has(&first.succeeds().stderr, "suspending: ");
    second.succeeds();
    assert_eq!(stages(&machine), [Stage::OnGpu; 2]);
    assert_eq!(tenants.map(suspensions), [1, 1]);
    assert!(
        !std::fs::read_dir(machine.directory()).unwrap().any(|it| it
            .unwrap()
            .path()
            .extension()
            .is_some_and(|it| it == "order"))
    );
}

#[test]
fn an_exit_that_joins_a_thread_in_mid_call_ends_once_there_is_room() {
    let machine = machine(1, 64, &[]);
    let mut tenant = holder(&machine, "job", 20, &[]);
    tenant.does("join-at-exit");
    warpshim(&machine, "suspend job").succeeds();
    let other = holder(&machine, "other", 50, &[]);
    tenant.0.say("exit");
    // Long enough for the exit to find no room.
    shown(&machine, "job");
    other.finish();
    assert_eq!(suspensions(tenant), 1);
}

#[test]
fn an_allocation_that_fits_leaves_a_restore_in_progress_its_room() {
    let machine = machine(1, 64, &[]);
    let mut job =
        Tenant::of(Tenant::job(&machine, "job", &[]).env("SOFTGPU_CHECKPOINT_MS", "4000"));
    job.allocates("a", 40).does("launch a; wait");
    let mut neighbour = holder(&machine, "neighbour", 1, &[]);
    warpshim(&machine, "suspend job").succeeds();
    let resuming = warpshim(&machine, "resume job").start();
    job.0.wait_until("it is on its way back", || {
        super::job(&machine, "job").filter(|it| !it.stage().is_suspended())
    });
    assert!(neighbour.allocates("small", 2).is_refused(40));
    resuming.succeeds();
    job.does("launch a");
    assert_eq!([job, neighbour].map(suspensions), [1, 0]);
}

#[test]
fn when_the_driver_refuses_one_process_all_the_job_runs() {
    let machine = machine(1, 64, &[]);
    for call in ["Lock", "Checkpoint", "Restore"] {
        let mut sound = holder(&machine, "job", 10, &[]);
        let mut failing = Tenant::of(
            Tenant::job(&machine, "job", &[])
                .env("SOFTGPU_FAIL", format!("cuCheckpointProcess{call}:1")),
        );
        failing.allocates("a", 10);
        (call == "Restore").then(|| warpshim(&machine, "suspend job").succeeds());
        let message =
            is_refused(&machine, if call == "Restore" { "resume job" } else { "suspend job" });
        assert_has(&message, &format!("cuCheckpointProcess{call} gave error 2"));
        for tenant in [&mut sound, &mut failing] {
            tenant.does("launch a; check a");
        }
        drop([sound, failing].map(Tenant::finish));
    }
}
