use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use rustix::process::{getegid, geteuid};
use warpshim_ledger::{directory, roster};
use warpshim_tests::Outcome;

use super::*;

/// Root can give a directory to a group that it is not in.
fn group() -> u32 {
    if geteuid().is_root() { 4242 } else { getegid().as_raw() }
}

fn init(group: &str, directory: &Path) -> Outcome {
    Run::without_gpu(command()).args(["init", "--group", group, "--dir"]).arg(directory).outcome()
}

fn access(path: &Path) -> (u32, u32) {
    let metadata = fs::metadata(path).unwrap();
    (metadata.mode() & 0o7777, metadata.gid())
}

#[track_caller]
fn has_ledgers_of_the_group(place: &Path) {
    let (_, ledger) = directory::ledgers(place).unwrap().remove(0);
    assert_eq!([ledger, roster::path(place)].map(|it| access(&it)), [(0o660, group()); 2]);
}

#[test]
fn init_makes_a_directory_whose_ledgers_are_the_groups_alone() {
    let (machine, parent) = (machine(), tempfile::tempdir().unwrap());
    let directory = parent.path().join("50% off");
    for _ in 0..2 {
        let outcome = init(&group().to_string(), &directory);
        let start = format!("d \"{}/50%% off\" 2770 ", parent.path().display());
        assert!(
            outcome.stdout.starts_with(&start)
                && outcome.stdout.ends_with(&format!(" {} -\n", group()))
        );
        assert_eq!(access(&directory), (0o2770, group()));
    }
    let _job = holding(machine.job("job", holder()).env("WARPSHIM_DIR", &directory), 1);
    has_ledgers_of_the_group(&directory);
}

#[test]
fn init_opens_the_ledgers_that_are_already_there_to_the_group() {
    let machine = machine();
    let _job = idle(&machine, "job");
    assert!(init(&group().to_string(), machine.directory()).status.success());
    has_ledgers_of_the_group(machine.directory());
}

#[test]
fn init_leaves_alone_what_is_not_its_to_change() {
    let parent = tempfile::tempdir().unwrap();
    let [used, link, new] = ["used", "link", "new"].map(|name| parent.path().join(name));
    fs::create_dir(&used).unwrap();
    fs::write(used.join("thesis"), "").unwrap();
    symlink(&used, &link).unwrap();
    let (before, group) = (access(&used), group().to_string());
    for (group, directory, message) in [
        (group.as_str(), &used, "in use for something else"),
        (&group, &link.join(""), "not a directory"),
        ("no such group", &new, "there is no group called no such group"),
    ] {
        let outcome = init(group, directory);
        assert!(
            !outcome.status.success()
                && outcome.stdout.is_empty()
                && outcome.stderr.contains(message)
        );
    }
    assert!(access(&used) == before && !new.exists());
}

#[test]
fn init_lets_everyone_in_whatever_jobs_have_left_but_takes_no_public_directory() {
    let machine = machine();
    let _job = idle(&machine, "job");
    let (_, ledger) = directory::ledgers(machine.directory()).unwrap().remove(0);
    fs::create_dir(directory::ledger_of(machine.directory(), "GPU-0")).unwrap();
    let init = machine.run(command()).args(["init", "--everyone"]);
    for _ in 0..2 {
        let outcome = init.succeeds();
        assert!(outcome.stdout.contains(" 1777 ") && outcome.stderr.contains("not a ledger"));
        assert_eq!([access(machine.directory()).0, access(&ledger).0], [0o1777, 0o666]);
    }
    fs::write(machine.directory().join("thesis"), "").unwrap();
    assert!(init.outcome().stderr.contains("in use for something else"));
}
