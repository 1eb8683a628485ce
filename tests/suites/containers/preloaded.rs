//! Containers whose runtime preloads the library: by the spec of `warpshim cdi`, or in HAMi's way.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;
use warpshim_tests::{Machine, Run, Running, library};

use super::engine::Container;
use super::examples::{pid_of, with_gpu};
use crate::install::install_into;
use crate::sharing::worker;
use crate::views::status;

fn spec(machine: &Machine, scratch: &TempDir) -> Value {
    let on_node = scratch.path().join("node");
    install_into(&on_node);
    let outcome = machine.run(on_node.join("warpshim")).arg("cdi").succeeds();
    assert!(outcome.stderr.contains("init --everyone"));
    serde_json::from_str(&outcome.stdout).unwrap()
}

/// An image whose own copy of warpshim is out of the way.
fn image<'a>(machine: &Machine, scratch: &'a TempDir) -> Container<'a> {
    let image =
        with_gpu(Container::new(scratch), machine).showing(&worker()).env("WARPSHIM_DIR", "");
    let image = image.mount("--ro", scratch.path().join("bin"), "/opt/own");
    ["/etc", "/usr/local"]
        .into_iter()
        .fold(image, |image, at| image.mount("--tmpfs", "mode=755", at))
}

fn start(machine: &Machine, container: &Container) -> Running {
    let mut first = machine.run("env").args(container.without_entry_point()).arg(worker()).start();
    first.ask("device 0");
    first
}

/// As a runtime's `exec`, but with no more of the container's variables than its GPU needs.
fn exec(machine: &Machine, container: &Running) -> Run {
    let enter =
        ["--user", "--preserve-credentials", "--mount", "--pid", "--uts", "--root", "--target"];
    let run = machine.run("nsenter").args(enter).arg(pid_of(container).unwrap());
    run.args(["env", "-u", "WARPSHIM_DIR", "CUDA_CACHE_PATH=/tmp/compiled"])
}

/// Of two containers with a limit of 1 GiB, each has its own, and shares it with what `exec` starts.
fn each_container_is_one_job(machine: &Machine, container: &Container) -> [Running; 2] {
    let mut both = [start(machine, container), start(machine, container)];
    for (first, second_copy) in both.iter_mut().zip(["", "/opt/own/libwarpshim.so"]) {
        assert_eq!(first.ask("allocate 700"), "1");
        let mut visitor =
            exec(machine, first).arg(format!("LD_PRELOAD={second_copy}")).arg(worker()).start();
        visitor.ask("device 0");
        assert_eq!([visitor.ask("allocate 700"), visitor.ask("allocate 200")], ["0", "1"]);
        // A second copy of the library keeps the master off, and says so.
        assert_eq!(visitor.succeeds().complaints().len(), usize::from(!second_copy.is_empty()));
    }
    assert_eq!(status(machine)["gpus"][0]["jobs"].as_array().unwrap().len(), 2);
    both
}

#[test]
fn under_the_spec_all_that_runs_in_a_container_is_one_job() {
    let (machine, scratch) = (Machine::new(&[]), tempfile::tempdir().unwrap());
    let spec = spec(&machine, &scratch);
    let mounts = spec["devices"][0]["containerEdits"]["mounts"].as_array().unwrap();
    let container = mounts.iter().fold(image(&machine, &scratch), |container, mount| {
        let [access, from, to] =
            [&mount["options"][0], &mount["hostPath"], &mount["containerPath"]]
                .map(|it| it.as_str().unwrap());
        container.mount(&format!("--{access}"), from, to)
    });
    let [first, _] =
        &each_container_is_one_job(&machine, &container.env("WARPSHIM_MEMORY_LIMIT", "1GiB"));
    let inside = exec(&machine, first).args(["/usr/local/bin/warpshim", "status"]).succeeds();
    assert!(inside.stdout.contains("2 jobs hold"), "{}", inside.stdout);
}

#[test]
fn in_the_place_of_hamis_library_it_keeps_hamis_terms_and_meets_in_its_directory() {
    const MOUNTED: &str = "/usr/local/vgpu/libvgpu.so";
    let (machine, scratch) = (Machine::new(&[]), tempfile::tempdir().unwrap());
    let list = scratch.path().join("list");
    fs::write(&list, MOUNTED).unwrap();
    let container = image(&machine, &scratch)
        .mount("--ro", library(), MOUNTED)
        .mount("--ro", list, "/etc/ld.so.preload")
        .mount("--rw", machine.directory(), "/tmp/vgpulock")
        .env("CUDA_DEVICE_MEMORY_LIMIT_0", "1024m")
        .env("CUDA_DEVICE_SM_LIMIT", "0")
        .env("CUDA_TASK_PRIORITY", "0");
    let _both = each_container_is_one_job(&machine, &container);
    assert_eq!(status(&machine)["gpus"][0]["jobs"][0]["priority"], "high");
}
