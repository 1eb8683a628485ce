//! Which job a process belongs to.

mod launchers;
mod lineage;
mod membership;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::Hasher;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use warpshim_common::settings::JOB_NAME_BYTES;

pub(crate) use lineage::{namespace, namespace_of};
pub use membership::{Membership, TREE_VARIABLE, tree_mark};

use crate::row::digest;
use crate::{Area, Part};

/// `warpshim run` sets it to a [`run_mark`], which its program's descendants inherit.
pub const RUN_VARIABLE: &str = "_WARPSHIM_RUN";
const JOB_VARIABLE: &str = "WARPSHIM_JOB";
/// The file that names a pod's namespace. Kubernetes mounts it into every pod that has not opted out.
const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

/// Looks a variable up in some process's environment.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// Who holds a row. It never changes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Identity {
    /// The same for all the processes of a job, on every GPU. It follows from `uid` and `key`.
    pub job: u64,
    /// Tells the job from its user's others.
    pub(crate) key: u64,
    pub uid: u32,
    /// In the process's own namespace.
    pub pid: u32,
    /// The inode of the process's pid namespace.
    pub pid_namespace: u64,
    /// The GPU's real memory.
    pub gpu_bytes: u64,
    name: [u8; JOB_NAME_BYTES],
    gpu_model: [u8; 64],
}

impl Part for Identity {
    const AREA: Area = Area::IDENTITY;
}

impl Identity {
    /// The calling process, in the job of that name.
    pub fn named(name: &str) -> Self {
        Self::new(&Name::new(name, ""))
    }

    /// The calling process, in the job that its settings, a launcher or `warpshim run` name there.
    pub fn in_environment(environment: Environment) -> Option<Self> {
        let given = text(environment, JOB_VARIABLE).map(|name| Name::new(&name, ""));
        let run = text(environment, RUN_VARIABLE).and_then(|mark| Name::of_mark(&mark));
        let name = given.or_else(|| launchers::launch(environment, run.as_ref())).or(run)?;
        Some(Self::new(&name))
    }

    fn new(Name { shown, key }: &Name) -> Self {
        let namespace = fs::read_to_string(POD_NAMESPACE).unwrap_or_default();
        let key = digest(format!("{namespace}\0{key}").as_bytes());
        Self { key, name: padded(shown), ..Self::zeroed() }.owned_by(user()).in_this_process()
    }

    /// The job of the same name that belongs to `uid`. No user can find a key that gives another's job.
    pub(crate) fn owned_by(self, uid: u32) -> Self {
        Self { job: Self::job_of(uid, self.key), uid, ..self }
    }

    pub(crate) fn job_of(uid: u32, key: u64) -> u64 {
        hash(&[uid.into(), key])
    }

    /// The same job, for a process that may have been forked since.
    pub fn in_this_process(self) -> Self {
        Self { pid: std::process::id(), pid_namespace: namespace_of("self"), ..self }
    }

    pub fn on_gpu(self, model: &str, gpu_bytes: u64) -> Self {
        Self { gpu_model: padded(model), gpu_bytes, ..self }
    }

    /// The job's name, which is untrusted text. Jobs in different containers may have the same default
    /// name.
    pub fn name(&self) -> String {
        unpadded(&self.name)
    }

    /// The GPU's model, which is untrusted text.
    pub fn gpu_model(&self) -> String {
        unpadded(&self.gpu_model)
    }
}

/// Names the tree of processes under the calling one, which is about to become `program`. The ranks of
/// one training run get the same mark.
pub fn run_mark(program: &OsStr) -> String {
    let on_its_own = || {
        let program = Path::new(program).file_name().unwrap_or(program).to_string_lossy();
        let shown = format!("{program}-{}", std::process::id());
        Name::new(&shown, &format!("{}.{}", namespace_of("self"), crate::now()))
    };
    let Name { shown, key } =
        launchers::training_run(&|name| std::env::var_os(name)).unwrap_or_else(on_its_own);
    format!("{:x}/{shown}", digest(key.as_bytes()))
}

pub(crate) fn user() -> u32 {
    // SAFETY: it has no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

/// A hash that cannot be run backwards, unlike [`digest`].
fn hash(words: &[u64]) -> u64 {
    #[expect(deprecated, reason = "its successor may differ between releases")]
    let mut hasher = std::hash::SipHasher::new();
    hasher.write(bytemuck::cast_slice(words));
    hasher.finish()
}

#[derive(Debug, PartialEq)]
struct Name {
    shown: String,
    /// The same for all the job's processes, and for no others of their user.
    key: String,
}

impl Name {
    /// `unique` tells it from other jobs that are shown the same.
    fn new(shown: &str, unique: &str) -> Self {
        Self { shown: shown.into(), key: format!("{shown}\0{unique}") }
    }

    fn of_mark(mark: &str) -> Option<Self> {
        mark.split_once('/').map(|(unique, shown)| Self::new(shown, unique))
    }
}

/// As for settings, a variable that is blank counts as unset.
fn text(environment: Environment, variable: &str) -> Option<String> {
    let value = environment(variable)?;
    Some(value.to_string_lossy().trim_ascii().to_owned()).filter(|it| !it.is_empty())
}

pub(crate) fn padded<const BYTES: usize>(text: &str) -> [u8; BYTES] {
    let mut field = [0; BYTES];
    let kept = (0..=text.len().min(BYTES)).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    field[..kept].copy_from_slice(&text.as_bytes()[..kept]);
    field
}

pub(crate) fn unpadded(field: &[u8]) -> String {
    String::from_utf8_lossy(field).trim_end_matches('\0').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_cut_between_characters() {
        assert_eq!(unpadded(&padded::<4>("aéé")), "aé");
    }
}
