//! A ledger's file: a header, then rows, each held by a lock on its first byte.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use bytemuck::Zeroable;

use crate::futex::FutexMapping;
use crate::owners::{Owners, is_shared};
use crate::presence::Presence;
use crate::row::ROW_BYTES;
use crate::swap::Swap;
use crate::{Area, Identity, Part, Row, ShareStatus, Slot};

/// The most processes on one GPU.
pub const SLOTS: usize = 1024;

const MAGIC: &[u8] = b"warpshim ledger ";
const HEADER: &[u8; 24] = b"warpshim ledger 0000004\n";
const _: () = assert!(ROW_BYTES == 1536, "rows of another size need another header");
/// Slots that trimming leaves unlocked, so that a process can join meanwhile.
const SPARE_SLOTS: usize = 16;
/// Opening is retried, since a ledger that another user has just made gets its permissions a moment
/// later.
const OPEN_ATTEMPTS: u32 = 5;

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is in use by another version of warpshim")]
    OtherVersion,
    #[error("it is not a plain file with one name")]
    NotPlain,
    #[error("it already holds {SLOTS} processes")]
    Full,
}

pub struct Ledger {
    file: File,
    /// The file's device and inode.
    id: (u64, u64),
    path: Option<PathBuf>,
    futexes: FutexMapping,
    owners: Option<Mutex<Owners>>,
}

impl Ledger {
    /// Opens or makes the ledger at `path`, for a process that is about to take an entry.
    pub fn open(path: &Path) -> Result<Self, LedgerError> {
        let ledger = Self::new(open_or_create(path)?, Some(path))?;
        ledger.write(0, HEADER)?;
        Ok(ledger)
    }

    /// Opens an existing ledger, for a command that takes no entry.
    pub fn inspect(path: &Path) -> Result<Self, LedgerError> {
        Self::new(options().open(path)?, Some(path))
    }

    /// A ledger that no other process can find.
    pub fn private() -> Result<Self, LedgerError> {
        // SAFETY: the name is a C string, and a new descriptor has no other owner.
        let file = unsafe {
            match libc::syscall(libc::SYS_memfd_create, c"warpshim".as_ptr(), libc::MFD_CLOEXEC) {
                ..0 => return Err(io::Error::last_os_error().into()),
                fd => File::from_raw_fd(fd as RawFd),
            }
        };
        Self::new(file, None)
    }

    fn new(file: File, path: Option<&Path>) -> Result<Self, LedgerError> {
        let metadata = file.metadata()?;
        // In a shared directory, a link could make us write to a file of somebody's choosing.
        if !metadata.is_file() || metadata.nlink() > 1 {
            return Err(LedgerError::NotPlain);
        }
        let futexes = FutexMapping::map(&file, offset_of(SLOTS))?;
        let owners = path.map(|path| Owners::new(path, metadata.ino()).into());
        let ledger =
            Self { file, id: id_of(&metadata), path: path.map(Into::into), futexes, owners };
        let header = ledger.header();
        if header.starts_with(MAGIC) && header != *HEADER && ledger.is_locked(0, 0) {
            return Err(LedgerError::OtherVersion);
        }
        Ok(ledger)
    }

    /// The file's path, or `None` for a private ledger.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Whether newcomers would still find this file.
    pub fn is_in_place(&self) -> bool {
        let is_at = |path| fs::symlink_metadata(path).is_ok_and(|it| id_of(&it) == self.id);
        self.is_open() && self.path().is_none_or(is_at)
    }

    /// Whether the descriptor still refers to the ledger. A program may close descriptors that it did
    /// not open, and be given the number again.
    pub fn is_open(&self) -> bool {
        self.file.metadata().is_ok_and(|it| id_of(&it) == self.id)
    }

    pub(crate) fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Closes the descriptor, and leaves the mappings, which keep this process's locks.
    pub(crate) fn hold_until_exit(self) {
        // All that is on the heap is freed, or a leak checker in the program would report it.
        let lock_file = self.owners().and_then(|mut owners| owners.take_own());
        mem::forget((lock_file, self.futexes));
    }

    /// `None` where only one user and root can write the file, so that rows are taken at their word.
    fn owners(&self) -> Option<MutexGuard<'_, Owners>> {
        let is_shared = self.file.metadata().is_ok_and(|it| is_shared(it.mode()));
        let owners = self.owners.as_ref().filter(|_| is_shared)?;
        Some(owners.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The lock file that shows a slot to be this user's, in a ledger that several users can write.
    pub(crate) fn lock_file(&self, slot: Slot, job: u64) -> Option<io::Result<File>> {
        Some(self.owners()?.lock_file(slot, job))
    }

    /// Every row, by slot, including empty ones. Each is in a job of the user who holds it. Those of
    /// processes that have ended may be there too.
    pub fn rows(&self) -> Vec<Row> {
        let mut rows = self.rows_as_written();
        if let Some(mut owners) = self.owners() {
            rows.iter_mut().enumerate().for_each(|(slot, row)| owners.correct(slot, row));
        }
        rows
    }

    pub(crate) fn rows_as_written(&self) -> Vec<Row> {
        let is_torn = |row: &Row| {
            is_torn::<Identity>(row)
                || is_torn::<ShareStatus>(row)
                || is_torn::<Swap>(row)
                || is_torn::<Presence>(row)
        };
        let bytes = self.file.metadata().map_or(0, |it| it.len() as usize);
        let count = bytes.saturating_sub(offset_of(0)).div_ceil(ROW_BYTES).min(SLOTS);
        let mut rows = bytemuck::zeroed_vec(count);
        self.read(offset_of(0), bytemuck::cast_slice_mut(&mut rows));
        for (slot, row) in rows.iter_mut().enumerate().filter(|(_, row)| is_torn(row)) {
            *row = self.row(slot);
        }
        rows
    }

    /// Reads one row again, for a part that was read while it changed.
    pub fn row(&self, slot: Slot) -> Row {
        let mut row = Row::zeroed();
        self.read(offset_of(slot), bytemuck::bytes_of_mut(&mut row));
        row
    }

    /// Whether a process holds the slot, other than through this very `Ledger`.
    pub fn is_held(&self, slot: Slot) -> bool {
        self.is_locked(offset_of(slot), 1)
    }

    /// Wakes the slot's process.
    pub fn wake(&self, slot: Slot) {
        self.futexes.wake(offset_of(slot) + Area::FUTEX.start);
    }

    pub(crate) fn wake_count(&self, slot: Slot) -> u32 {
        let mut word = [0; 4];
        self.read(offset_of(slot) + Area::FUTEX.start, &mut word);
        u32::from_ne_bytes(word)
    }

    pub(crate) fn wait_for_wake(&self, slot: Slot, heard: u32, timeout: u64) {
        self.futexes.wait(offset_of(slot) + Area::FUTEX.start, heard, timeout);
    }

    /// Takes the slot if it is free, and wipes its row.
    pub(crate) fn claim(&self, slot: Slot) -> io::Result<bool> {
        match lock(&self.file, libc::F_OFD_SETLK, libc::F_WRLCK, offset_of(slot), 1) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => Ok(false),
            taken => {
                taken.and_then(|_| self.write(offset_of(slot), &[0; ROW_BYTES])).map(|()| true)
            }
        }
    }

    pub(crate) fn claim_lowest(&self) -> Result<Slot, LedgerError> {
        let claimed =
            (0..SLOTS).find_map(|slot| self.claim(slot).map(|it| it.then_some(slot)).transpose());
        Ok(claimed.ok_or(LedgerError::Full)??)
    }

    /// Writes all that is the process's own in the row of a slot that it holds.
    pub(crate) fn write_own(&self, slot: Slot, row: &Row) -> io::Result<()> {
        if let Some((mut owners, identity)) = self.owners().zip(row.get::<Identity>()) {
            owners.prove(slot, identity.job)?;
        }
        self.write_area(slot, Area::IDENTITY, row.own_bytes())
    }

    pub(crate) fn release(&self, slot: Slot) {
        // If this fails, the slot is merely unusable until we end.
        let _ = lock(&self.file, libc::F_OFD_SETLK, libc::F_UNLCK, offset_of(slot), 1);
    }

    pub(crate) fn write_area(&self, slot: Slot, area: Area, bytes: &[u8]) -> io::Result<()> {
        self.write(offset_of(slot) + area.start, bytes)
    }

    /// Cuts off a long tail of rows that nobody holds, which every poll would read. `own` is a slot that
    /// is held through this `Ledger`.
    pub(crate) fn trim(&self, own: Slot) -> io::Result<()> {
        let bytes = self.file.metadata()?.len() as usize;
        let ends = (own + SPARE_SLOTS..SLOTS).step_by(SPARE_SLOTS).map(offset_of);
        let is_unused = |&end: &usize| !self.is_locked(end - (SPARE_SLOTS - 1) * ROW_BYTES, 0);
        let Some(end) = ends.take_while(|&end| end < bytes).find(is_unused) else {
            return Ok(());
        };
        lock(&self.file, libc::F_OFD_SETLK, libc::F_WRLCK, end, 0)?;
        let cut = self.file.set_len(end as u64);
        lock(&self.file, libc::F_OFD_SETLK, libc::F_UNLCK, end, 0).and(cut)
    }

    pub(crate) fn mend_header(&self) -> io::Result<()> {
        if self.header() == *HEADER { Ok(()) } else { self.write(0, HEADER) }
    }

    fn header(&self) -> [u8; HEADER.len()] {
        let mut header = [0; HEADER.len()];
        self.read(0, &mut header);
        header
    }

    /// Reads by a raw system call, since the C library's is a cancellation point. Bytes that cannot be
    /// read are left as they were.
    fn read(&self, offset: usize, into: &mut [u8]) {
        let (fd, bytes) = (self.descriptor(), into.len());
        // SAFETY: it writes no more than the slice.
        unsafe { libc::syscall(libc::SYS_pread64, fd, into.as_mut_ptr(), bytes, offset) };
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        if !self.is_open() {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        let fd = self.descriptor();
        // SAFETY: it reads no more than the slice.
        match unsafe { libc::syscall(libc::SYS_pwrite64, fd, bytes.as_ptr(), bytes.len(), offset) }
        {
            ..0 => Err(io::Error::last_os_error()),
            written if written as usize == bytes.len() => Ok(()),
            _ => Err(ErrorKind::StorageFull.into()),
        }
    }

    /// Whether another open file locks any of the range. A length of zero reaches to the end.
    fn is_locked(&self, start: usize, bytes: usize) -> bool {
        let found = lock(&self.file, libc::F_OFD_GETLK, libc::F_WRLCK, start, bytes);
        found.is_ok_and(|it| i32::from(it.l_type) != libc::F_UNLCK)
    }
}

/// Takes, tests or releases an open file description lock. Those mean the same in every pid namespace.
pub(crate) fn lock(
    file: &File,
    command: i32,
    kind: i32,
    start: usize,
    bytes: usize,
) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start as _,
        l_len: bytes as _,
        l_pid: 0,
    };
    // SAFETY: it reads and writes one `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        0 => Ok(lock),
        _ => Err(io::Error::last_os_error()),
    }
}

const fn offset_of(slot: Slot) -> usize {
    HEADER.len() + slot * ROW_BYTES
}

fn id_of(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

fn is_torn<P: Part>(row: &Row) -> bool {
    row.has::<P>() && row.get::<P>().is_none()
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

fn open_or_create(path: &Path) -> io::Result<File> {
    let mut attempts = 1..OPEN_ATTEMPTS;
    loop {
        // In a sticky directory, the kernel may refuse `O_CREAT` on another user's file.
        let opened = match options().open(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => create(path),
            opened => opened,
        };
        let may_be_a_race = opened.as_ref().is_err_and(|cause| {
            matches!(cause.kind(), ErrorKind::AlreadyExists | ErrorKind::PermissionDenied)
        });
        match attempts.next() {
            Some(attempt) if may_be_a_race => thread::sleep(Duration::from_millis(attempt.into())),
            _ => return opened,
        }
    }
}

/// Whoever may write to the directory may use the ledger, and nobody else, whatever the umask.
fn create(path: &Path) -> io::Result<File> {
    let directory = fs::metadata(path.parent().unwrap_or(path))?;
    let file = options().create_new(true).mode(0o600).open(path)?;
    // Only root may give a file away, and only a member may give it to a group.
    let _ = fchown(&file, Some(directory.uid()), None);
    let has_its_group = fchown(&file, None, Some(directory.gid())).is_ok();
    let mode = match directory.mode() {
        mode if mode & 0o002 != 0 => 0o666,
        mode if mode & 0o020 != 0 && has_its_group => 0o660,
        _ => 0o600,
    };
    file.set_permissions(Permissions::from_mode(mode))?;
    Ok(file)
}
