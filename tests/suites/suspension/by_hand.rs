//! `warpshim suspend` and `warpshim resume`.

use std::time::Duration;

use warpshim_tests::{Counters, Program};

use super::*;

#[test]
fn all_of_a_job_leaves_the_gpu_and_stays_away_until_it_is_resumed() {
    let machine = machine(1, 64, &[]);
    let [mut idle, mut busy] = [(); 2].map(|()| holder(&machine, "train", 20, &[]));
    busy.0.say("work a");
    assert_eq!(pids_on(&machine, 0).len(), 2);
    assert_has(
        &warpshim(&machine, "suspend train").succeeds().stdout,
        "train is suspended, with 40MiB on the host",
    );
    assert_eq!(pids_on(&machine, 0), [0; 0]);
    let (_, job) = shown(&machine, "train");
    assert_eq!((&job["state"], &job["memory_bytes"]), (&"suspended".into(), &0.into()));
    warpshim(&machine, "suspend train").succeeds();

    // Neither a call nor a new process brings it back.
    idle.0.say("launch a");
    let mut newcomer = Tenant::start(&machine, "train", &[]);
    newcomer.0.say("plain a 4096");
    let other = holder(&machine, "other", 50, &[]);
    assert_has(
        &is_refused(&machine, "resume train"),
        "needs 40MiB on GPU 0, which has 14MiB free (other holds 50MiB)",
    );
    assert_eq!(pids_on(&machine, 0), [u64::from(other.0.pid())]);
    other.finish();

    assert_has(&warpshim(&machine, "resume train").succeeds().stdout, "train is running on GPU 0");
    assert_eq!([idle.0.line(), newcomer.0.line()], ["ok", "ok"]);
    busy.ask("stop");
    warpshim(&machine, "resume train").succeeds();
    assert_eq!([idle, busy, newcomer].map(suspensions), [1, 1, 0]);
}

#[test]
fn a_job_moves_to_another_gpu_with_its_work_its_account_and_its_limit() {
    let (machine, counters) = (machine(2, 64, &[]), tempfile::tempdir().unwrap());
    let run =
        Tenant::job(&machine, "train", &[("MEMORY_LIMIT", "30MiB"), ("COMPUTE_LIMIT", "90%")]);
    let mut tenant = Tenant::of(run.env("SOFTGPU_COUNTERS", counters.path()));
    tenant.allocates("a", 20).does("launch-slowly a 30000; wait; begin-capture a; end-capture a");
    assert_has(&is_refused(&machine, "resume train --gpu 1"), "suspend the job first");
    let before = shown(&machine, "train").1["gpu_seconds"].as_f64().unwrap();
    warpshim(&machine, "suspend train").succeeds();
    assert_has(&is_refused(&machine, "resume train --gpu 2"), "there is no GPU 2");
    assert_has(&warpshim(&machine, "resume train --gpu 1").succeeds().stdout, "running on GPU 1");

    assert_eq!([0, 1].map(|gpu| pids_on(&machine, gpu).len()), [0, 1]);
    tenant.does("launch a; replay a; check a");
    assert!(Counters::of_gpu(counters.path(), 1).kernels > 0);
    let (gpu, job) = shown(&machine, "train");
    assert_eq!(
        (gpu, &job["memory_bytes"], &job["compute_limit"]),
        (1, &(20 * MIB).into(), &0.9.into())
    );
    assert!(before > 0.0 && job["gpu_seconds"].as_f64().unwrap() >= before);
    assert!(tenant.is_refused(11));

    ["suspend train", "resume train --gpu 0"]
        .into_iter()
        .for_each(|it| drop(warpshim(&machine, it).succeeds()));
    let (gpu, job) = shown(&machine, "train");
    tenant.0.succeeds();
    let usage: Value =
        serde_json::from_str(&warpshim(&machine, "usage --json").succeeds().stdout).unwrap();
    let [recorded, counted] =
        [&usage["users"][0], &job].map(|it| it["gpu_seconds"].as_f64().unwrap());
    assert!(gpu == 0 && recorded < counted + before / 2.0, "no time counts on both GPUs: {usage}");
}

#[test]
fn what_the_driver_cannot_checkpoint_is_refused_and_all_the_job_goes_on() {
    let machine = machine(1, 64, &[]);
    let cases = [
        ("managed b 4096", None, "managed memory"),
        ("export a", None, "(IPC)"),
        ("register a", None, "network card"),
        ("wait", Some(("SOFTGPU_DRIVER_VERSION", "12060")), "older than 570"),
        ("wait", Some(("SOFTGPU_MPS", "1")), "under MPS"),
        ("wait", Some(("SOFTGPU_MIG", "1")), "MIG instance"),
        ("nccl", None, "uses NCCL"),
        ("block", None, "did not come to rest"),
    ];
    for (order, variables, cause) in cases {
        let mut plain = holder(&machine, "job", 1, &[]);
        let run =
            variables.iter().fold(Tenant::job(&machine, "job", &[]), |run, it| run.env(it.0, it.1));
        let mut tenant = Tenant::of(run);
        tenant.allocates("a", 1).ask(order);
        let timeout = if order == "block" { "3s" } else { "1m" };
        let message = is_refused(&machine, &format!("suspend job --timeout {timeout}"));
        for part in [&format!("process {}: ", tenant.0.pid()), cause, "nothing has changed"] {
            assert_has(&message, part);
        }
        tenant.does("unblock; launch a");
        plain.does("launch a");
        assert_eq!([plain, tenant].map(suspensions), [0, 0]);
    }
}

#[test]
fn a_job_whose_control_group_could_not_hold_its_memory_is_refused() {
    let (machine, group) = (machine(1, 128, &[]), tempfile::tempdir().unwrap());
    let run =
        crate::peer::in_control_group(64, group.path(), |program| machine.job("job", program));
    let mut tenant = Tenant::of(run);
    tenant.allocates("a", 80);
    assert_has(&is_refused(&machine, "suspend job"), "must go to the host");
    tenant.does("launch a; free a").allocates("b", 8);
    warpshim(&machine, "suspend job").succeeds();
    warpshim(&machine, "resume job").succeeds();
    assert_eq!(suspensions(tenant), 1);
}

#[test]
fn managed_memory_that_has_been_freed_is_no_obstacle() {
    let machine = machine(1, 64, &[]);
    let mut tenant = holder(&machine, "job", 1, &[]);
    tenant.does("managed b 4096; free b");
    warpshim(&machine, "suspend job").succeeds();
    warpshim(&machine, "resume job").succeeds();
    assert_eq!(suspensions(tenant), 1);
}

#[test]
fn a_move_that_the_driver_would_fail_is_refused_and_the_job_stays_suspended() {
    let machine = machine(3, 64, &[]);
    for (variable, value, orders, cause) in [
        ("CUDA_VISIBLE_DEVICES", "0,1", "wait", "CUDA_VISIBLE_DEVICES"),
        ("SOFTGPU_DRIVER_VERSION", "12090", "wait", "older than 580"),
        ("WARPSHIM_LOG", "warn", "device 2; plain b 4096; device 0", "several GPUs"),
    ] {
        let mut tenant = Tenant::of(Tenant::job(&machine, "job", &[]).env(variable, value));
        tenant.allocates("a", 1).does(orders);
        warpshim(&machine, "suspend job").succeeds();
        assert_has(&is_refused(&machine, "resume job --gpu 1"), cause);
        assert_eq!(job(&machine, "job").unwrap().stage(), Stage::Held);
        warpshim(&machine, "resume job").succeeds();
        tenant.does("check a");
        tenant.finish();
    }
}

#[test]
fn a_suspended_job_exits_whether_or_not_there_is_room() {
    let machine = machine(1, 64, &[]);
    for others_mebibytes in [1, 50] {
        let mut tenant = holder(&machine, "job", 20, &[]);
        warpshim(&machine, "suspend job").succeeds();
        let other = holder(&machine, "other", others_mebibytes, &[]);
        tenant.0.say("exit");
        assert_eq!(suspensions(tenant), 1);
        other.finish();
    }
}

#[test]
fn generated_programs_that_are_suspended_and_moved_at_random_moments_give_the_same_bits() {
    const SUSPENSIONS: u64 = 200;
    let machine = Machine::new(&["--gpus", "2"]);
    let program = Program::new("random_calls.cu").flags(["-lcuda"]).build();
    let (mut count, mut script) = (0, 0_u64);
    while count < SUSPENSIONS {
        script += 1;
        assert!(script < 200, "{count} suspensions: {}", is_refused(&machine, "suspend random"));
        let case = ["one_thread", "three_threads", "three_calm_threads"][script as usize % 3];
        let of_script = |run: Run| {
            run.arg(case).env("TEST_SCRIPT", script.to_string()).env("TEST_ONE_GPU", "1")
        };
        let reference = of_script(machine.run(&program)).succeeds().stdout.clone();
        let (master, queue) = [("always", "off"), ("off", "always")][script as usize % 2];
        let running = of_script(machine.job("random", &program))
            .master(master)
            .env("WARPSHIM_QUEUE", queue)
            .start();
        while running.is_running() {
            std::thread::sleep(Duration::from_micros((count + script) * 7919 % 5000));
            if warpshim(&machine, "suspend random").outcome().status.success() {
                count += 1;
                // It may have been about to exit.
                let resumed =
                    warpshim(&machine, &format!("resume random --gpu {}", count % 2)).outcome();
                assert!(
                    resumed.status.success()
                        || job(&machine, "random").is_none_or(|it| it.stage() != Stage::Held),
                    "{resumed}"
                );
            }
        }
        let outcome = running.succeeds();
        assert_eq!((&outcome.stdout, outcome.complaints()), (&reference, vec![]));
    }
}
