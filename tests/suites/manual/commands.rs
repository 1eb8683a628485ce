//! Every command that the guide shows is run: here, or by a script that takes it from the page.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use warpshim_tests::{Machine, Run, command, root};

use super::guide;
use crate::command::script;
use crate::sharing::worker;

/// How those start that no test runs, or that are the tests.
const NOT_RUN: [&str; 3] = ["BASE=IMAGE docker compose", "docker compose", "scripts/test"];
/// They call `documented` with a command's start.
const OTHER_RUNNERS: [&str; 5] = [
    "scripts/test-install",
    "tests/cluster/images.py",
    "tests/cluster/test_chart.py",
    "tests/cluster/test_engine.py",
    "tests/cluster/test_slurm.py",
];
/// The users' programs. Each starts CUDA and launches a kernel.
const PROGRAMS: &str = "job1 job2 jupyter llama-server nvidia-smi python torchrun vllm";

/// The lines of shell blocks, and the commands in tables' cells.
fn shown(page: &str) -> Vec<String> {
    let blocks = page.split("```sh\n").skip(1).filter_map(|it| it.split("```").next());
    let cells = page.lines().filter(|line| line.starts_with('|')).flat_map(|row| row.split(" | "));
    let is_whole = |it: &&str| {
        it.starts_with("warpshim ") && [" -- ", " > ~"].iter().any(|part| it.contains(part))
    };
    let in_cells =
        cells.filter_map(|cell| cell.strip_prefix('`')?.split('`').next()).filter(is_whole);
    let bare =
        |line: &str| line.split(" #").next().unwrap().trim_end_matches([' ', '&']).to_owned();
    blocks.flat_map(str::lines).chain(in_cells).map(bare).collect()
}

fn starts_run_elsewhere() -> Vec<String> {
    let sources = OTHER_RUNNERS.map(|it| fs::read_to_string(root().join(it)).unwrap()).concat();
    let calls = sources.split("documented").filter_map(|rest| rest.strip_prefix([' ', '(']));
    let starts = calls.filter_map(|it| it.strip_prefix(['"', '\''])?.split(['"', '\'']).next());
    starts.chain(NOT_RUN).map(String::from).collect()
}

/// A user's directory, with their programs and a stand-in for each launcher.
fn furnish(home: &Path) {
    let on_gpu = format!("#!/bin/sh\necho 'device 0' | '{}'\n", worker().display());
    PROGRAMS.split(' ').for_each(|name| _ = script(home, name, &on_gpu));
    let launcher = "#!/bin/sh\nwhile [ \"$1\" != warpshim ]; do shift; done; exec \"$@\"\n";
    ["mpirun", "srun", "sudo"].iter().for_each(|name| _ = script(home, name, launcher));
    script(home, "tini-static", "#!/bin/sh\nshift; exec \"$@\"\n");
    // It ends with its input, which is empty.
    symlink(worker(), home.join("app")).unwrap();
    symlink(root().join("scripts"), home.join("scripts")).unwrap();
    for directory in [".local/share/bash-completion/completions", ".config/fish/completions"] {
        fs::create_dir_all(home.join(directory)).unwrap();
    }
    // What a run on several nodes would have saved.
    fs::write(home.join("machine.json"), crate::plan::example_profile()).unwrap();
}

/// Those that go on until they are stopped must have begun their work.
fn run(bash: Run, line: &str) {
    if line.ends_with("warpshim top") {
        let mut terminal = bash.arg(format!("script --quiet --return --command '{line}'")).start();
        terminal.say("q");
        terminal.succeeds();
    } else if line.contains("--listen") {
        let own_network =
            "unshare --map-root-user --net sh -c 'ip link set lo up && exec \"$@\"' sh";
        assert!(bash.arg(format!("{own_network} {line}")).start().line().starts_with("Serving"));
    } else {
        bash.arg(line).succeeds();
    }
}

#[test]
fn every_command_that_the_guide_shows_runs() {
    let (machine, home) = (Machine::new(&["--gpus", "2"]), tempfile::tempdir().unwrap());
    furnish(home.path());
    let (own, bin) = (home.path().display(), command().with_file_name(""));
    let path = format!("{own}:{}:/usr/sbin:/usr/bin:/bin", bin.display());
    let bash = machine.run("bash").args(["-o", "pipefail", "-c"]).directory(home.path());
    let bash = bash.env("PATH", path).env("HOME", home.path()).env("SHELL", "/bin/sh");

    let (elsewhere, mut count) = (starts_run_elsewhere(), 0);
    for (_, page) in guide() {
        let mut lines = shown(&page);
        lines.retain(|line| !elsewhere.iter().any(|start| line.starts_with(start)));
        // The job that a page's commands name.
        let train = lines.iter().any(|line| line.split(' ').any(|word| word == "train"));
        let mut train = train.then(|| machine.job("train", worker()).start());
        train.iter_mut().for_each(|job| _ = job.ask("device 0"));
        lines.iter().for_each(|line| run(bash.clone(), line));
        count += lines.len();
    }
    assert!(count > 40, "{count}");
}
