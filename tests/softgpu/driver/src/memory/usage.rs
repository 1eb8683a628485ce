//! How much of a GPU's memory each of the machine's processes holds.
//!
//! They share a file of counters. A process owns the counter on whose index it holds a record lock,
//! so its memory is free as soon as it dies, and a forked child holds none.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use softgpu_abi::{Result, Status};

use super::{Mapping, anonymous_file};
use crate::machine::Machine;

const COUNTERS: usize = 8192;

pub struct Usage {
    file: File,
    counters: Mapping,
    own: usize,
    pub capacity: u64,
}

/// Returns the lock's type as the call left it.
fn record_lock(file: &File, command: i32, kind: i32, index: usize) -> io::Result<i32> {
    let (l_type, l_start) = (kind as i16, index as i64);
    let mut range =
        libc::flock { l_type, l_whence: libc::SEEK_SET as i16, l_start, l_len: 1, l_pid: 0 };
    // SAFETY: each of the commands used here takes one `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut range) } {
        0 => Ok(range.l_type.into()),
        _ => Err(io::Error::last_os_error()),
    }
}

impl Usage {
    pub fn join(machine: &Machine, gpu: u32) -> io::Result<Self> {
        let mut options = File::options();
        let file = match &machine.directory {
            Some(directory) => options
                .read(true)
                .write(true)
                .create(true)
                .open(directory.join(format!("gpu{gpu}")))?,
            None => anonymous_file(c"softgpu-usage")?,
        };
        let bytes = COUNTERS * size_of::<u64>();
        file.set_len(bytes as u64)?;
        let counters = Mapping::shared(&file, 0, bytes).map_err(|_| io::ErrorKind::OutOfMemory)?;
        let own = (1..COUNTERS)
            .find(|&index| record_lock(&file, libc::F_SETLK, libc::F_WRLCK, index).is_ok());
        let own = own.ok_or_else(|| io::Error::other("too many processes use it"))?;
        let usage = Self { file, counters, own, capacity: machine.memory_bytes };
        usage.counter(own).store(0, Ordering::SeqCst);
        usage.counter(0).fetch_max(own as u64, Ordering::SeqCst);
        Ok(usage)
    }

    /// Counter 0 is the highest index in use. All accesses are SeqCst, and pair with those of the
    /// other processes.
    fn counter(&self, index: usize) -> &AtomicU64 {
        assert!(index < COUNTERS);
        // SAFETY: it lies in the mapping, is aligned, and every process uses it atomically.
        unsafe { AtomicU64::from_ptr((self.counters.start as *mut u64).add(index)) }
    }

    fn is_held(&self, index: usize) -> bool {
        let other = || record_lock(&self.file, libc::F_GETLK, libc::F_WRLCK, index);
        index == self.own || other().is_ok_and(|kind| kind != libc::F_UNLCK)
    }

    pub fn free(&self) -> u64 {
        let held = |index| (index, self.counter(index).load(Ordering::SeqCst));
        let counters = (1..=held(0).1 as usize).map(held);
        let live = counters.filter(|&(index, bytes)| bytes > 0 && self.is_held(index));
        self.capacity.saturating_sub(live.map(|(_, bytes)| bytes).sum())
    }

    /// The caller keeps this process's threads apart, which record locks do not.
    pub(super) fn charge(&self, bytes: u64) -> Result {
        // A lock on index 0 makes the check and the charge one step for the whole machine.
        while let Err(error) = record_lock(&self.file, libc::F_SETLKW, libc::F_WRLCK, 0) {
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(Status::OPERATING_SYSTEM);
            }
        }
        let fits = bytes <= self.free();
        self.counter(self.own).fetch_add(if fits { bytes } else { 0 }, Ordering::SeqCst);
        record_lock(&self.file, libc::F_SETLK, libc::F_UNLCK, 0)
            .map_err(|_| Status::OPERATING_SYSTEM)?;
        if fits { Ok(()) } else { Err(Status::OUT_OF_MEMORY) }
    }

    pub(super) fn refund(&self, bytes: u64) {
        self.counter(self.own).fetch_sub(bytes, Ordering::SeqCst);
    }
}
