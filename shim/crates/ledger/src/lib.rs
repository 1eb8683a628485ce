//! The file in which the jobs on a GPU meet, and the policy by which they take turns.
//!
//! A ledger has a row for each process, which holds it by a file lock. No lock guards the contents,
//! so a process that is killed or stopped at any step leaves nothing for the others to wait on:
//!
//! - Each [`Part`] of a row has one writer and a checksum. What fails its checksum counts as absent,
//!   and its writer puts it back.
//! - Rows are read and written by system calls. Only the kernel touches the file's mapping, for
//!   futexes, so truncating a ledger raises no `SIGBUS`.
//! - Where several users can write the file, a row counts only for the user who is shown to hold it.
//! - There is no arbiter. Every process runs the same [`policy`] on the same rows.
//!
//! Times are nanoseconds on the clock of [`now`].

mod bounds;
pub mod container;
mod debt;
pub mod directory;
mod entry;
mod file;
mod futex;
pub mod identity;
mod memory;
pub mod node_policy;
pub mod nvml;
pub mod order;
mod owners;
pub mod pod;
pub mod policy;
pub mod presence;
pub mod roster;
mod row;
mod snapshot;
mod status;
pub mod swap;
mod terms;
pub mod usage;
pub mod users;

pub use bounds::Bounds;
pub use entry::LedgerEntry;
pub use file::{Ledger, LedgerError, SLOTS};
pub use identity::Identity;
pub use memory::{MemoryQuota, Usage};
pub use row::{Area, Part, Row, Slot};
pub use snapshot::Job;
pub use status::{Account, Member, ShareStatus, TurnState};
pub use terms::{Change, TERM_NAMES, Terms, VersionedTerms};

pub const MICROSECOND: u64 = 1000;
pub const MILLISECOND: u64 = 1000 * MICROSECOND;
pub const SECOND: u64 = 1000 * MILLISECOND;

/// The machine's monotonic clock, which all its processes share.
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// Sleeps by a raw system call. The C library's sleep is a cancellation point, and a cancellation
/// cannot unwind through Rust.
pub fn sleep(nanoseconds: u64) {
    let time = timespec_of(nanoseconds);
    // SAFETY: it reads one time.
    unsafe { libc::syscall(libc::SYS_nanosleep, &time, std::ptr::null_mut::<libc::timespec>()) };
}

/// Runs `work` with the thread's cancellation off, since opening or reading a file is a cancellation
/// point.
pub fn without_cancellation<T>(work: impl FnOnce() -> T) -> T {
    const DISABLED: libc::c_int = 1;
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: libc::c_int, before: &mut libc::c_int)
        -> libc::c_int;
    }
    let mut before = DISABLED;
    pthread_setcancelstate(DISABLED, &mut before);
    let result = work();
    pthread_setcancelstate(before, &mut 0);
    result
}

fn timespec_of(nanoseconds: u64) -> libc::timespec {
    libc::timespec { tv_sec: (nanoseconds / SECOND) as _, tv_nsec: (nanoseconds % SECOND) as _ }
}
