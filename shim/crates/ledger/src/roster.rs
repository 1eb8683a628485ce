//! The jobs that have started, whether or not they are on a GPU yet.
//!
//! The roster is a ledger of no GPU, in which a row is written once. It has a job's terms from its start,
//! and keeps what `warpshim set` changes for the GPUs that the job comes to later.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};
use warpshim_common::Settings;

use crate::identity::{padded, user};
use crate::node_policy::NodePolicy;
use crate::pod::ContainerKey;
use crate::{
    Area, Identity, Job, Ledger, LedgerError, Member, Part, Row, SLOTS, Slot, VersionedTerms,
};
use crate::{ShareStatus, now};

pub(crate) const FILE_NAME: &str = "jobs.roster";
/// Inherited descriptors are moved up to here, where the limit allows, clear of those that programs and
/// scripts choose by number.
const FIRST_DESCRIPTOR: RawFd = 512;

/// The lowest of a scheduler's limits for single GPUs. It is only shown, since the GPUs' numbers mean
/// nothing outside the job's container.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct NumberedLimit(VersionedTerms);

impl Part for NumberedLimit {
    const AREA: Area = Area::MEMORY;
}

/// The name of the GPU that `warpshim run` has given the program.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GivenGpu([u8; 64]);

impl Part for GivenGpu {
    const AREA: Area = Area::GIVEN_GPU;
}

pub fn path(directory: &Path) -> PathBuf {
    directory.join(FILE_NAME)
}

/// Keeps this process in the roster until it ends or calls `exec`. It takes no descriptor.
pub fn enrol(
    directory: &Path,
    identity: &Identity,
    settings: &Settings,
) -> Result<(), LedgerError> {
    let (ledger, slot, row) = prepare(directory, identity, settings)?;
    ledger.write_own(slot, &row)?;
    ledger.hold_until_exit();
    Ok(())
}

/// Keeps the job in the roster for as long as the next program, or a descendant of it, has the
/// descriptors that this leaves open.
pub fn enrol_program(
    directory: &Path,
    identity: &Identity,
    settings: &Settings,
    gpu: Option<&str>,
) -> Result<(), LedgerError> {
    let (ledger, slot, mut row) = prepare(directory, identity, settings)?;
    gpu.inspect(|name| _ = row.set(&GivenGpu(padded(name))));
    let lock_file = ledger.lock_file(slot, identity.job).transpose()?;
    ledger.write_area(slot, Area::IDENTITY, row.own_bytes())?;
    // Rows are read and written by position, which leaves the file's offset to say which is the job's.
    ledger.file().seek(SeekFrom::Start(slot as u64))?;
    Ok(lock_file.iter().chain([ledger.file()]).try_for_each(leave_open)?)
}

fn prepare(
    directory: &Path,
    identity: &Identity,
    settings: &Settings,
) -> Result<(Ledger, Slot, Row), LedgerError> {
    let ledger = Ledger::open(&path(directory))?;
    let bounds = NodePolicy::of(directory).0.own_bounds();
    let under = |limit| VersionedTerms::of_settings(settings, limit, now()).within(bounds);
    let (mut versioned_terms, mut row) = (under(settings.memory_limit), Row::zeroed());
    if settings.numbered_memory_limits().next().is_some() {
        let limits = settings.numbered_memory_limits().map(under);
        row.set(&NumberedLimit(limits.fold(versioned_terms, VersionedTerms::merged)));
        versioned_terms = under(None);
    }
    // A change must outlast the processes that it was made to.
    if let Some(job) = ledger.job(identity.job) {
        versioned_terms = versioned_terms.with_changes_in(job.versioned_terms);
    }
    row.set(identity);
    row.set(&ContainerKey::own());
    row.set(&ShareStatus::under(versioned_terms, true, now()));
    let slot = ledger.claim_lowest()?;
    Ok((ledger, slot, row))
}

fn leave_open(file: &File) -> io::Result<()> {
    // SAFETY: it reads a limit.
    let first = FIRST_DESCRIPTOR.min(unsafe { libc::getdtablesize() } / 2);
    // SAFETY: it makes a new descriptor, which nothing in this process uses or closes.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_DUPFD, first) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// The job and the directory of the nearest `warpshim run` whose descriptor this process has.
pub(crate) fn inherited() -> Option<(Identity, PathBuf)> {
    let descriptors = fs::read_dir("/proc/self/fd").ok()?.flatten().filter_map(|entry| {
        // SAFETY: it only reads a flag, which every descriptor of the library's own has.
        let is_inherited = |&fd: &RawFd| unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0;
        let fd = entry.file_name().to_str()?.parse().ok().filter(is_inherited)?;
        Some((fd, fs::read_link(entry.path()).ok().filter(|it| it.ends_with(FILE_NAME))?))
    });
    let (fd, path) = descriptors.max()?;
    // SAFETY: it only reads the offset.
    let slot =
        unsafe { libc::lseek(fd, 0, libc::SEEK_CUR) }.try_into().ok().filter(|&it| it < SLOTS)?;
    let identity = Ledger::inspect(&path).ok()?.row(slot).get::<Identity>()?;
    (identity.uid == user()).then_some((identity, path.parent()?.into()))
}

/// What the roster says of the job's terms on a GPU of that size.
pub fn job_terms(directory: &Path, job: u64, gpu_bytes: u64) -> Option<VersionedTerms> {
    Some(Ledger::inspect(&path(directory)).ok()?.job(job)?.contract_on(gpu_bytes))
}

impl Job {
    fn contract_on(&self, gpu_bytes: u64) -> VersionedTerms {
        let members = self.rows.iter().filter_map(|(slot, row)| Member::of(*slot, row));
        members.fold(VersionedTerms::zeroed(), |job, it| {
            job.merged(it.status.versioned_terms.on_gpu(gpu_bytes))
        })
    }

    /// For a job of the roster, how many of its programs were given that GPU.
    pub fn runs_sent_to(&self, gpu: &str) -> usize {
        let given = self.rows.iter().filter_map(|(_, row)| row.get::<GivenGpu>());
        given.filter(|it| it.0 == padded(gpu)).count()
    }

    /// A job of the roster, as it would be on a GPU whose size may be unknown.
    pub fn expected_on(&self, gpu_bytes: Option<u64>) -> Self {
        let sized = |it: VersionedTerms| gpu_bytes.map_or(it, |bytes| it.on_gpu(bytes));
        let numbered = self.rows.iter().filter_map(|(_, row)| row.get::<NumberedLimit>());
        let own = gpu_bytes.map_or(self.versioned_terms, |bytes| self.contract_on(bytes));
        let versioned_terms = numbered.fold(own, |job, it| job.merged(sized(it.0)));
        Self { versioned_terms, terms: versioned_terms.terms(), rows: Vec::new(), ..*self }
    }
}
