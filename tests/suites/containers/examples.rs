//! The commands in `docs/deployment`, on one software GPU.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use warpshim_tests::{
    Machine, Run, Running, Signal, Toolchain, command, library, root, softgpu_libraries,
};

use super::engine::{Container, deployment_file};
use crate::command::script;
use crate::sharing::worker;
use crate::views::status;

/// Of the software GPU's 4 GiB, over a limit of 25% and under one of 70%.
const ALLOCATE_HALF: &str = "allocate 2048";

/// Each `command:` of a manifest, in order.
fn commands_in<const COUNT: usize>(manifest: &str) -> [Vec<String>; COUNT] {
    let text = deployment_file(manifest);
    let lists = text.lines().filter_map(|line| line.trim().strip_prefix("command: "));
    Vec::from_iter(lists.map(|list| serde_json::from_str(list).unwrap())).try_into().unwrap()
}

/// What NVIDIA's container runtime adds: the driver and the device.
pub fn with_gpu<'a>(container: Container<'a>, machine: &Machine) -> Container<'a> {
    let device = machine.run("printenv").arg("SOFTGPU_MACHINE").succeeds().stdout.clone();
    let (device, toolchain) = (Path::new(device.trim_end()), Toolchain::Cuda13.directory());
    container
        .mount("--tmpfs", "mode=1777", "/tmp")
        .mount("--rw", device, device)
        .mount("--ro", softgpu_libraries(), softgpu_libraries())
        .mount("--ro", toolchain, toolchain)
        .env("CUDA_CACHE_PATH", "/tmp/compiled")
}

/// The container's first process, as this machine numbers it.
pub fn pid_of(container: &Running) -> Option<String> {
    let children = format!("/proc/{0}/task/{0}/children", container.pid());
    fs::read_to_string(children).ok()?.split_whitespace().next().map(String::from)
}

/// A job's value of one metric.
fn metric(metrics: &str, name: &str, job: &str) -> Option<f64> {
    let (name, label) = (format!("warpshim_{name}{{"), format!("job_name=\"{job}\""));
    let line = metrics.lines().find(|line| line.starts_with(&name) && line.contains(&label))?;
    line.rsplit(' ').next()?.parse().ok()
}

#[test]
fn two_pods_in_their_own_namespaces_share_a_gpu_and_a_third_sees_them() {
    let [init, serve_metrics] = commands_in("kubernetes/node.yaml");
    let [install_serve, serve, install_train, train] = commands_in("kubernetes/pods.yaml");
    let (machine, scratch) = (Machine::new(&[]), tempfile::tempdir().unwrap());
    let volume = |name: &str| {
        let directory = scratch.path().join(name);
        fs::create_dir(&directory).unwrap();
        directory
    };
    let on_node = Container::new(&scratch).mount("--rw", volume("node"), "/run/warpshim");
    let on_node = on_node.env("WARPSHIM_DIR", "");
    let in_container = |container: &Container, command: &[String]| {
        machine.run("env").args(container.without_entry_point()).args(command)
    };
    in_container(&on_node, &init).succeeds();

    let start_pod = |name: &str, install: &[String], run: &[String]| {
        let own = volume(name);
        in_container(&on_node.clone().mount("--rw", &own, "/opt/warpshim"), install).succeeds();
        // The pod's own image has no warpshim.
        let pod = on_node.clone().mount("--tmpfs", "ro", "/usr/local/bin");
        let pod = with_gpu(pod, &machine).mount("--ro", own, "/opt/warpshim").showing(&worker());
        let mut pod = in_container(&pod.env("WARPSHIM_JOB", name), run).arg(worker()).start();
        pod.ask("device 0");
        pod
    };
    let mut serve = start_pod("serve", &install_serve, &serve);
    let mut train = start_pod("train", &install_train, &train);
    assert_eq!([serve.ask(ALLOCATE_HALF), train.ask(ALLOCATE_HALF)], ["0", "1"]);
    train.ask("load eager 1000 200");

    let print_metrics = in_container(&on_node, &serve_metrics[..2]);
    let figures = |page: &str, name| ["serve", "train"].map(|job| metric(page, name, job).unwrap());
    // Until training has made way.
    let metrics = loop {
        serve.ask("requests 200 20 20 2000 50");
        let page = print_metrics.succeeds().stdout.clone();
        let both_take_turns = figures(&page, "job_turns_total").iter().all(|&turns| turns > 1.0);
        if both_take_turns && figures(&page, "job_wait_seconds_total")[1] > 0.0 {
            break page;
        }
    };
    let of_both = |name| figures(&metrics, name);
    assert_eq!(of_both("job_priority"), [1.0, 0.0]);
    assert!(of_both("job_memory_used_bytes")[1] >= 2f64.powi(31));

    // The engine kills the first process, and with it the container.
    train.signal(Signal::KILL);
    serve.wait_until("train has left the ledger", || {
        metric(&print_metrics.succeeds().stdout, "job_priority", "train").is_none().then_some(())
    });
    serve.ask("request 1000 10");
    assert!(serve.succeeds().complaints().is_empty());

    // Port 9747 of every address, in a network of its own that has no way in.
    let server = in_container(&on_node, &serve_metrics).start();
    server.wait_until("it listens", || {
        let sockets = fs::read_to_string(format!("/proc/{}/net/tcp", pid_of(&server)?)).ok()?;
        sockets.contains(" 00000000:2613 00000000:0000 0A ").then_some(())
    });
}

#[test]
fn containers_with_the_same_pid_user_and_program_are_two_jobs_without_being_named() {
    let (machine, scratch) = (Machine::new(&[]), tempfile::tempdir().unwrap());
    let container = with_gpu(Container::new(&scratch), &machine).showing(&worker());
    let container = container.mount("--rw", machine.directory(), "/run/warpshim");
    let container = container.env("WARPSHIM_DIR", "").env("WARPSHIM_MEMORY_LIMIT", "1GiB");
    let run = machine.run("env").args(container.words()).arg(worker());
    let mut both = [run.start(), run.start()];
    for container in &mut both {
        container.ask("device 0");
        assert_eq!([container.ask("allocate 700"), container.ask("allocate 700")], ["1", "0"]);
    }
    let doctor = machine.run(command()).arg("doctor").env("CUDA_VISIBLE_DEVICES", "").outcome();
    assert!(doctor.stdout.contains(": worker-1, worker-1\n"));
}

#[test]
fn the_compose_files_settings_are_all_known_and_valid() {
    let compose = deployment_file("compose.yaml");
    let settings = compose.lines().filter_map(|line| line.trim().split_once(": "));
    let settings = Vec::from_iter(settings.filter(|(name, _)| name.starts_with("WARPSHIM")));
    assert!(settings.len() > 2);
    for (name, value) in settings {
        let run = Run::without_gpu(command()).args(["run", "true"]).env(name, value);
        assert_eq!(run.succeeds().stderr, "");
    }
}

#[test]
fn each_step_of_the_slurm_script_is_a_job_with_its_own_limit() {
    let scratch = tempfile::tempdir().unwrap();
    let srun = "#!/bin/sh\nshift; SLURM_JOB_ID=7 SLURM_STEP_ID=$$ exec \"$@\"\n";
    script(scratch.path(), "srun", srun);
    let program = format!(
        "#!/bin/sh\nprintf 'device 0\\n{ALLOCATE_HALF}\\n' | \"$WORKER\" | xargs echo \"$1\"\n"
    );
    script(scratch.path(), "python3", &program);

    let (stand_ins, bin) = (scratch.path().display(), command().with_file_name(""));
    let batch = Run::new(root().join("docs/deployment/slurm.sh")).env("WORKER", worker());
    let outcome =
        batch.env("PATH", format!("{stand_ins}:{}:/usr/bin:/bin", bin.display())).succeeds();
    let mut lines = Vec::from_iter(outcome.stdout.lines());
    lines.sort_unstable();
    assert_eq!(lines, ["evaluate.py 0 0", "train.py 0 1"]);
}

#[test]
fn the_task_prolog_preloads_once_and_turns_shards_into_terms() {
    let scratch = tempfile::tempdir().unwrap();
    let library = library().display().to_string();
    let text =
        deployment_file("slurm-task-prolog.sh").replace("/usr/local/bin/libwarpshim.so", &library);
    script(scratch.path(), "prolog", &text);
    let prolog = Run::without_gpu(scratch.path().join("prolog")).env("SLURM_SHARDS_ON_NODE", "3");
    let without_gpu = prolog.clone().env("CUDA_VISIBLE_DEVICES", "").env("_WARPSHIM_SHARDS", "2");
    let printed = without_gpu.succeeds().stdout.clone();
    assert!(printed.contains("unset WARPSHIM_MEMORY_LIMIT\n") && !printed.contains("export"));

    let prolog = prolog.env("CUDA_VISIBLE_DEVICES", "0");
    assert!(!prolog.clone().env("LD_PRELOAD", &library).succeeds().stdout.contains("LD_PRELOAD"));
    let printed = prolog.succeeds().stdout.clone();
    let exports = printed.lines().filter_map(|it| it.strip_prefix("export "));
    let machine = Machine::new(&[]);
    let mut task = machine.run("env").args(exports).arg(worker()).start();
    task.ask("device 0");
    assert_eq!([task.ask("allocate 1500"), task.ask("allocate 100")], ["1", "0"]);
    assert_eq!(status(&machine)["gpus"][0]["jobs"][0]["weight"], 3.0);
}

#[test]
fn a_pod_that_starts_before_its_nodes_directory_is_set_up_joins_later() {
    let (machine, scratch) = (Machine::new(&[]), tempfile::tempdir().unwrap());
    let allow =
        |mode| fs::set_permissions(machine.directory(), Permissions::from_mode(mode)).unwrap();
    let container = with_gpu(Container::new(&scratch), &machine).showing(&worker());
    let container = container.mount("--rw", machine.directory(), "/run/warpshim");
    let container = container.mount("--tmpfs", "mode=1777", "/dev/shm").env("WARPSHIM_DIR", "");
    allow(0o500);
    let mut pod = machine
        .run("env")
        .args(container.env("WARPSHIM_JOB", "early").words())
        .arg(worker())
        .start();
    pod.ask("device 0");
    pod.ask("allocate 100");
    let job = || status(&machine)["gpus"][0]["jobs"][0].clone();
    assert!(job().is_null());

    allow(0o700);
    pod.wait_until("it has joined", || (job()["memory_bytes"] == 100 << 20).then_some(()));
    assert!(machine.run(command()).arg("usage").succeeds().stdout.contains("early"));
}
