//! This process and its ancestors, as `/proc` shows them.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

/// Addresses that the kernel draws anew at each `exec`.
const RANDOM_ADDRESSES: [u64; 3] = [libc::AT_RANDOM, libc::AT_BASE, libc::AT_SYSINFO_EHDR];

pub(super) struct Process {
    pub command: String,
    pub pid: u32,
    parent: u32,
    pub started: u64,
    pub has_terminal: bool,
    /// The environment that it was started with. It is empty for another user's process.
    environment: Vec<u8>,
}

impl Process {
    /// This process, and then its ancestors.
    pub fn lineage() -> Vec<Self> {
        // The bound is for pids that are reused while we read.
        std::iter::successors(Self::read("self"), |it| Self::read(&it.parent.to_string()))
            .take(256)
            .collect()
    }

    /// The first process of the pid namespace.
    pub fn init() -> Option<Self> {
        Self::read("1")
    }

    fn read(pid: &str) -> Option<Self> {
        let stat = file_of(pid, "stat");
        let stat = String::from_utf8_lossy(&stat);
        let (head, tail) = stat.rsplit_once(") ")?;
        let (own_pid, command) = head.split_once(" (")?;
        let fields: Vec<_> = tail.split(' ').collect();
        Some(Self {
            command: command.into(),
            pid: own_pid.parse().ok()?,
            parent: fields.get(1)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
            has_terminal: *fields.get(4)? != "0",
            environment: if is_of_this_user(pid) { file_of(pid, "environ") } else { Vec::new() },
        })
    }

    pub fn variable(&self, name: &str) -> Option<OsString> {
        let mut entries = self.environment.split(|&byte| byte == 0);
        let value = entries.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(OsStr::from_bytes(value).into())
    }

    /// `listed` is the library's path in the list of what every program loads.
    pub fn is_preloaded(&self, listed: Option<&str>) -> bool {
        let is_mapped = || {
            let maps = String::from_utf8_lossy(&file_of(self.pid, "maps")).into_owned();
            listed.into_iter().chain(["libwarpshim"]).any(|it| maps.contains(it))
        };
        // A program that sets its title overwrites its environment.
        self.variable("LD_PRELOAD").is_some_and(|it| preloads_us(&it)) || is_mapped()
    }

    /// With the pid, it tells the process from every other that the machine has had.
    pub fn birth(&self) -> String {
        format!("{}.{}", namespace_of(&self.pid.to_string()), self.started)
    }

    /// What [`own_mark`] gives in that process.
    pub fn mark(&self) -> String {
        mark(self.pid, namespace_of(&self.pid.to_string()), auxiliary_vector(self.pid))
    }
}

/// Root can read every environment, and must not take back the variables that `sudo` has dropped.
fn is_of_this_user(pid: &str) -> bool {
    let status = String::from_utf8_lossy(&file_of(pid, "status")).into_owned();
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"));
    let real = ids.and_then(|it| it.split_whitespace().next()?.parse().ok());
    real == Some(super::user()) && auxiliary_vector(pid)(libc::AT_SECURE) == 0
}

/// The process's `getauxval`.
fn auxiliary_vector(pid: impl std::fmt::Display) -> impl Fn(u64) -> u64 {
    let vector = file_of(pid, "auxv");
    move |kind| {
        let mut entries = vector.chunks_exact(16).map(bytemuck::pod_read_unaligned::<[u64; 2]>);
        entries.find(|it| it[0] == kind).map_or(0, |it| it[1])
    }
}

/// Names this process for others, in a way that outlasts its pid, without opening a file.
pub(super) fn own_mark() -> String {
    // SAFETY: it has no preconditions.
    mark(std::process::id(), namespace_of("self"), |kind| unsafe { libc::getauxval(kind) })
}

pub(super) fn pid_in(mark: &str) -> Option<u32> {
    mark.split_once('.')?.0.parse().ok()
}

/// The addresses go through a hash, since they are the process's secret.
fn mark(pid: u32, namespace: u64, address: impl Fn(u64) -> u64) -> String {
    let addresses = super::hash(&RANDOM_ADDRESSES.map(address));
    format!("{pid}.{namespace}.{addresses:x}")
}

pub(super) fn preloads_us(list: &OsStr) -> bool {
    list.to_string_lossy().contains("warpshim")
}

fn file_of(pid: impl std::fmt::Display, file: &str) -> Vec<u8> {
    fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()
}

pub(crate) fn namespace_of(pid: &str) -> u64 {
    namespace(pid, "pid").unwrap_or(0)
}

/// The inode of the process's namespace of that kind.
pub(crate) fn namespace(pid: &str, kind: &str) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/{kind}")).ok().map(|it| it.ino())
}
