//! How a process stays in the job that started it.
//!
//! One that detaches has lost its ancestors, but keeps a mark in its environment. One that clears its
//! environment has lost the mark, but can read its ancestors' environments. Under `warpshim run`, one
//! that does both still has the descriptor of the job's row in the roster. Where a container's runtime
//! preloads the library, all its processes count as descendants of its first.

use std::env;
use std::ffi::OsString;

use warpshim_common::{Settings, settings};

use super::lineage::{Process, own_mark, pid_in, preloads_us};
use super::{Environment, Identity, JOB_VARIABLE, Name, RUN_VARIABLE, launchers, text};
use crate::{container, directory, roster};

/// Under a bare preload, the first process sets it to its [`tree_mark`].
pub const TREE_VARIABLE: &str = "_WARPSHIM_TREE";

/// What this process should pass on to its descendants, if nothing names their job yet. It opens no file.
pub fn tree_mark() -> Option<String> {
    let own: Environment = &|name| env::var_os(name);
    let is_named =
        [TREE_VARIABLE, RUN_VARIABLE, JOB_VARIABLE].iter().any(|it| text(own, it).is_some());
    let is_first = !is_named && preloads_us(&own("LD_PRELOAD")?);
    let only_switch = |name: &str| own(name).filter(|_| name == "WARPSHIM_DISABLE");
    let is_disabled = || Settings::read(only_switch).is_ok_and(|it| it.disable);
    (is_first && !is_disabled() && launchers::training_run(own).is_none()).then(own_mark)
}

/// The calling process's job.
pub struct Membership {
    pub identity: Identity,
    /// The process's own, and where it has lost one, its ancestors'. They give the job's terms and
    /// directory.
    pub settings: Settings,
}

impl Membership {
    pub fn find() -> Self {
        let mut lineage = Process::lineage();
        let own_pid = lineage.first().map(|it| it.pid);
        let listed = container::listed_library();
        let container = listed.and_then(|_| container::number());
        if container.is_none() {
            lineage.retain(|it| Some(it.pid) == own_pid || it.is_preloaded(listed));
        } else if lineage.last().is_none_or(|it| it.pid != 1) {
            // What the runtime's `exec` starts has its parent outside.
            lineage.extend(Process::init());
        }

        let members = within_job(&lineage);
        let inherited = |name: &str| {
            env::var_os(name).or_else(|| members.iter().find_map(|it| it.variable(name)))
        };
        let mut settings = Settings::read(inherited).unwrap_or_else(|_| settings().clone());
        let is_marked =
            [JOB_VARIABLE, RUN_VARIABLE].iter().any(|it| text(&inherited, it).is_some());
        let enrolled = (!is_marked).then(roster::inherited).flatten().map(|(identity, place)| {
            // The job's other processes leave a private directory once there is a shared one.
            if !directory::is_private(&place) {
                settings.dir.get_or_insert(place);
            }
            identity.in_this_process()
        });
        let identity = enrolled
            .or_else(|| Identity::in_environment(&inherited))
            .or_else(|| container.map(|it| Identity::new(&whole_container(it, &lineage))))
            .unwrap_or_else(|| Identity::new(&tree(&lineage, env::var_os(TREE_VARIABLE))));
        Self { identity, settings }
    }
}

/// Leaves out the ancestors beyond the nearest one that was given a job, unless they were given the same.
fn within_job(lineage: &[Process]) -> &[Process] {
    let job_in = |environment: Environment| {
        text(environment, JOB_VARIABLE).or_else(|| text(environment, RUN_VARIABLE))
    };
    let mut job = job_in(&|name| env::var_os(name));
    let is_within = |process: &&Process| {
        let theirs = job_in(&|name| process.variable(name));
        job = job.take().or_else(|| theirs.clone());
        theirs == job
    };
    &lineage[..lineage.iter().take_while(is_within).count()]
}

/// A namespace's number is used again once it has ended.
fn whole_container(namespace: u64, lineage: &[Process]) -> Name {
    let started = lineage.last().map_or(0, |init| init.started);
    Name::new(&container::host_name(), &format!("{namespace}.{started}"))
}

/// The job of the outermost process in `lineage`. `own` is the mark that this process has now.
fn tree(lineage: &[Process], own: Option<OsString>) -> Name {
    let Some((outermost, inner)) = lineage.split_last() else {
        let mark = own.map_or_else(own_mark, |it| it.to_string_lossy().into());
        return Name::new(&format!("pid-{}", pid_in(&mark).unwrap_or(0)), &mark);
    };
    let marks = lineage.iter().rev().filter_map(|it| it.variable(TREE_VARIABLE)).chain(own);
    // A process whose environment was cleared has taken itself for the first.
    let is_mistaken = |mark: &String| inner.iter().any(|it| Some(it.pid) == pid_in(mark));
    let mark = marks.map(|it| it.to_string_lossy().into_owned()).find(|it| !is_mistaken(it));
    let of_mark = |mark: String| Name {
        shown: format!("{}-{}", outermost.command, pid_in(&mark).unwrap_or(outermost.pid)),
        key: mark,
    };
    mark.map(of_mark)
        .or_else(|| launchers::training_run(&|name| outermost.variable(name)))
        .unwrap_or_else(|| of_mark(outermost.mark()))
}
