//! How much of a GPU's memory each of the machine's processes holds.
//!
//! They share a file of rows. A process owns the row on whose index it holds a record lock, so its
//! memory is free as soon as it dies, and a forked child holds none. All accesses are SeqCst, and
//! pair with those of the other processes.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use softgpu_abi::{Result, Status};

use crate::Machine;
use crate::words::{self, Words};

const ROWS: usize = 8192;
const COLUMNS: usize = 2;
const BYTES: usize = 0;
const CONTEXTS: usize = 1;
// Row 0 is no process's, and has these instead.
const LAST_ROW: usize = 0;
const CHARGES: usize = 1;

pub struct Usage {
    /// Closing any descriptor of the file would drop this process's lock.
    file: ManuallyDrop<File>,
    rows: Words,
    pub capacity: u64,
}

/// A live process with memory or a context on the GPU.
pub struct Holder {
    /// In the caller's namespace, or 0 if it has none there.
    pub pid: u32,
    pub bytes: u64,
    pub has_context: bool,
}

/// This process's row.
pub struct Tenancy {
    pub usage: Usage,
    row: usize,
}

impl Usage {
    pub fn open(machine: &Machine, gpu: u32) -> io::Result<Self> {
        let file = ManuallyDrop::new(words::open(machine.file(gpu, "memory"))?);
        Ok(Self { rows: Words::map(&file, ROWS * COLUMNS)?, file, capacity: machine.memory_bytes })
    }

    pub fn join(self) -> io::Result<Tenancy> {
        let row = (1..ROWS).find(|&row| self.lock(libc::F_SETLK, row).is_some());
        let row = row.ok_or_else(|| io::Error::other("too many processes use it"))?;
        self.cell(row, BYTES).store(0, SeqCst);
        self.cell(row, CONTEXTS).store(0, SeqCst);
        self.cell(0, LAST_ROW).fetch_max(row as u64, SeqCst);
        Ok(Tenancy { usage: self, row })
    }

    fn cell(&self, row: usize, column: usize) -> &AtomicU64 {
        &self.rows[row * COLUMNS + column]
    }

    /// Takes or tests a row's lock, and gives its description as the call left it.
    fn lock(&self, command: i32, row: usize) -> Option<libc::flock> {
        let (l_type, l_whence) = (libc::F_WRLCK as i16, libc::SEEK_SET as i16);
        let mut range = libc::flock { l_type, l_whence, l_start: row as i64, l_len: 1, l_pid: 0 };
        // SAFETY: each of the commands used here takes one `flock`.
        (unsafe { libc::fcntl(self.file.as_raw_fd(), command, &mut range) } == 0).then_some(range)
    }

    fn holder(&self, row: usize) -> Option<Holder> {
        let [bytes, contexts] = [BYTES, CONTEXTS].map(|column| self.cell(row, column).load(SeqCst));
        // Unlike F_GETLK, this test also finds the caller's own lock.
        let lock = (bytes | contexts != 0).then(|| self.lock(libc::F_OFD_GETLK, row))??;
        let holder = Holder { pid: lock.l_pid as u32, bytes, has_context: contexts > 0 };
        (i32::from(lock.l_type) != libc::F_UNLCK).then_some(holder)
    }

    fn taken_rows(&self) -> impl Iterator<Item = usize> {
        1..=self.cell(0, LAST_ROW).load(SeqCst) as usize
    }

    pub fn holders(&self) -> impl Iterator<Item = Holder> {
        self.taken_rows().filter_map(|row| self.holder(row))
    }

    pub fn free(&self) -> u64 {
        self.capacity.saturating_sub(self.holders().map(|holder| holder.bytes).sum())
    }

    /// The dead count too, which saves asking after anyone.
    fn free_at_least(&self) -> u64 {
        let held = self.taken_rows().map(|row| self.cell(row, BYTES).load(SeqCst));
        self.capacity.saturating_sub(held.sum())
    }
}

impl Tenancy {
    pub fn charge(&self, bytes: u64) -> Result {
        let (usage, charges) = (&self.usage, self.usage.cell(0, CHARGES));
        loop {
            let before = charges.load(SeqCst);
            if bytes > usage.free_at_least() && bytes > usage.free() {
                return Err(Status::OUT_OF_MEMORY);
            }
            usage.cell(self.row, BYTES).fetch_add(bytes, SeqCst);
            // The check stands only if nobody else has made a charge since.
            match charges.compare_exchange(before, before + 1, SeqCst, SeqCst) {
                Ok(_) => return Ok(()),
                Err(_) => self.refund(bytes),
            }
        }
    }

    pub fn refund(&self, bytes: u64) {
        self.usage.cell(self.row, BYTES).fetch_sub(bytes, SeqCst);
    }

    /// Leaves the GPU, and gives what was held.
    pub fn vacate(&self) -> u64 {
        self.set_contexts(0);
        self.usage.cell(self.row, BYTES).swap(0, SeqCst)
    }

    pub fn set_contexts(&self, count: usize) {
        self.usage.cell(self.row, CONTEXTS).store(count as u64, SeqCst);
    }
}
