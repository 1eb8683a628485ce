//! `warpshim run --gpu`.

use std::collections::BTreeSet;

use warpshim_tests::{Machine, Run, command};

use crate::command::assert_refused;
use crate::sharing::worker;
use crate::views::status;

fn on_gpu(machine: &Machine, flags: &[&str]) -> Run {
    machine.run(command()).args(["run", "--gpu"]).args(flags).arg("--")
}

/// It prints its GPU, and then waits.
fn waiter(machine: &Machine, flags: &[&str]) -> Run {
    on_gpu(machine, flags).args(["sh", "-c", "echo $CUDA_VISIBLE_DEVICES; exec cat"])
}

fn uuid(machine: &Machine, number: usize) -> String {
    status(machine)["gpus"][number]["uuid"].as_str().unwrap().into()
}

#[test]
fn auto_goes_by_free_memory_and_by_what_limits_have_promised() {
    let machine = Machine::new(&["--gpus", "2"]);
    let mut holder = on_gpu(&machine, &["0"]).arg(worker()).start();
    holder.ask("device 0");
    holder.ask("allocate 1024");
    let mut limited = waiter(&machine, &["auto", "--memory-limit", "50%"]).start();
    assert_eq!(limited.line(), uuid(&machine, 1));
    assert_eq!(waiter(&machine, &["auto"]).start().line(), uuid(&machine, 0));
    limited.succeeds();
    assert_eq!(waiter(&machine, &[" Auto"]).start().line(), uuid(&machine, 1));
}

#[test]
fn jobs_that_start_together_spread_out() {
    let machine = Machine::new(&["--gpus", "4"]);
    let mut all = [(); 4].map(|()| waiter(&machine, &["auto"]).start());
    assert_eq!(BTreeSet::from_iter(all.iter_mut().map(|it| it.line())).len(), 4);
}

#[test]
fn only_visible_gpus_are_given() {
    let machine = Machine::new(&["--gpus", "3"]);
    let among = |list: &str, choice| waiter(&machine, &[choice]).env("CUDA_VISIBLE_DEVICES", list);
    let last = uuid(&machine, 2);
    for list in ["2", " 2,7,0", &last[..12]] {
        assert_eq!(among(list, "auto").start().line(), last);
    }
    assert_refused(&among("", "auto").outcome(), 2, "there is no GPU in CUDA_VISIBLE_DEVICES");
    assert_refused(&among("0,2", "1").outcome(), 2, "there is no GPU 1 in CUDA_VISIBLE_DEVICES");
}

#[test]
fn a_gpus_size_does_not_change_when_a_job_arrives() {
    let machine = Machine::new(&[]);
    let size = || status(&machine)["gpus"][0]["memory_total_bytes"].as_u64().unwrap();
    let before = size();
    let mut job = machine.job("job", worker()).start();
    job.ask("device 0");
    assert_eq!(size(), before);
}
