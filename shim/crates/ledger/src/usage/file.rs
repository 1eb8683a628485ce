//! One user's usage record: a header, and then entries, each held by a lock on its first byte.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytemuck::Zeroable;

use super::Totals;
use super::entry::UsageEntry;
use crate::file::lock;
use crate::futex::FutexMapping;
use crate::identity::user;
use crate::{Identity, Slot, without_cancellation};

/// The most entries of one user, which take 2 MiB.
pub(super) const ENTRIES: usize = if cfg!(test) { 8 } else { 4096 };
const MAGIC: &[u8] = b"warpshim usage ";
const HEADER: &[u8; 24] = b"warpshim usage 00000001\n";
const SUFFIX: &str = ".usage";

#[derive(Debug, thiserror::Error)]
pub enum UsageError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a later release of warpshim wrote it")]
    OtherVersion,
    #[error("it is not a plain file with one name")]
    NotPlain,
    #[error("it belongs to another user")]
    Foreign,
    #[error("running processes hold all its {ENTRIES} entries")]
    Full,
}

pub(crate) fn is_record(name: &str) -> bool {
    name.strip_suffix(SUFFIX).is_some_and(|uid| uid.parse::<u32>().is_ok())
}

pub(super) struct UsageFile {
    file: File,
    inode: u64,
    pub owner: u32,
}

impl UsageFile {
    pub fn inspect(path: &Path) -> Result<Self, UsageError> {
        Self::open(path, &mut OpenOptions::new())
    }

    fn own(path: &Path) -> Result<Self, UsageError> {
        let record = Self::open(path, OpenOptions::new().write(true).create(true).mode(0o600))?;
        if record.owner == user() { Ok(record) } else { Err(UsageError::Foreign) }
    }

    fn open(path: &Path, options: &mut OpenOptions) -> Result<Self, UsageError> {
        let file =
            options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
        let (metadata, mut header) = (file.metadata()?, [0; HEADER.len()]);
        if !metadata.is_file() || metadata.nlink() > 1 {
            return Err(UsageError::NotPlain);
        }
        file.read_at(&mut header, 0)?;
        if header.starts_with(MAGIC) && header != *HEADER {
            return Err(UsageError::OtherVersion);
        }
        Ok(Self { file, inode: metadata.ino(), owner: metadata.uid() })
    }

    /// By slot. One that is blank or damaged is `None`.
    pub fn entries(&self) -> Vec<Option<UsageEntry>> {
        let bytes = self.file.metadata().map_or(0, |it| it.len() as usize);
        let count = bytes.saturating_sub(offset_of(0)) / size_of::<UsageEntry>();
        let mut entries = bytemuck::zeroed_vec::<UsageEntry>(count.min(ENTRIES));
        let _ = self.file.read_at(bytemuck::cast_slice_mut(&mut entries), offset_of(0) as u64);
        // One that was read while it changed is read again.
        let check = |(slot, entry): (Slot, UsageEntry)| {
            if entry.is_sound() {
                Some(entry)
            } else {
                self.entry(slot).filter(|_| !entry.is_blank())
            }
        };
        entries.into_iter().enumerate().map(check).collect()
    }

    fn entry(&self, slot: Slot) -> Option<UsageEntry> {
        let mut entry = UsageEntry::zeroed();
        self.file.read_exact_at(bytemuck::bytes_of_mut(&mut entry), offset_of(slot) as u64).ok()?;
        entry.is_sound().then_some(entry)
    }

    pub fn is_held(&self, slot: Slot) -> bool {
        let found = lock(&self.file, libc::F_OFD_GETLK, libc::F_RDLCK, offset_of(slot), 1);
        found.is_ok_and(|it| i32::from(it.l_type) != libc::F_UNLCK)
    }

    /// Takes the first of those slots that is free.
    fn claim(&self, slots: impl IntoIterator<Item = Slot>) -> Result<Slot, UsageError> {
        for slot in slots {
            match lock(&self.file, libc::F_OFD_SETLK, libc::F_WRLCK, offset_of(slot), 1) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                taken => return Ok(taken.map(|_| slot)?),
            }
        }
        Err(UsageError::Full)
    }
}

const fn offset_of(slot: Slot) -> usize {
    HEADER.len() + slot * size_of::<UsageEntry>()
}

/// A process's entry for one GPU. It keeps no descriptor, which the program might close.
pub struct UsageWriter {
    path: PathBuf,
    /// What the entry held before this process added to it.
    inherited: UsageEntry,
    place: Option<HeldEntry>,
}

struct HeldEntry {
    inode: u64,
    slot: Slot,
    /// It keeps the lock, and a forked child does not get it.
    _mapping: FutexMapping,
}

impl UsageWriter {
    pub fn new(directory: &Path, identity: &Identity, gpu: &str) -> Self {
        let path = directory.join(format!("{}{SUFFIX}", user()));
        Self { path, inherited: UsageEntry::new(identity, gpu), place: None }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What the job had used when this process came, which its account goes on from.
    pub fn inherited(&self) -> Totals {
        self.inherited.totals
    }

    /// `own` has the job's time and memory, and this process's counts. The first call takes an entry, and so
    /// does one that finds the file replaced.
    pub fn save(&mut self, own: Totals) -> Result<(), UsageError> {
        without_cancellation(|| {
            let record = UsageFile::own(&self.path)?;
            let held = self.place.as_ref().filter(|it| it.inode == record.inode);
            let slot = held.map(|it| it.slot).map_or_else(|| self.take_entry(&record), Ok)?;
            let mut entry = self.inherited;
            entry.totals = entry.totals.beside(own);
            record.file.write_all_at(HEADER, 0)?;
            Ok(record
                .file
                .write_all_at(bytemuck::bytes_of(&entry.sealed()), offset_of(slot) as u64)?)
        })
    }

    /// One that the job has left comes first, then a blank one, and then the one that was left longest ago.
    fn take_entry(&mut self, record: &UsageFile) -> Result<Slot, UsageError> {
        let (mut entries, own) = (record.entries(), &mut self.inherited);
        entries.resize((entries.len() + ENTRIES / 8).min(ENTRIES), None);
        let mut slots = Vec::from_iter(0..entries.len());
        slots.sort_by_key(|&slot| match &entries[slot] {
            Some(entry) if entry.is_of_same_job(own) => (0, 0, 0),
            None => (1, 0, 0),
            Some(entry) => (2, entry.last_seen, entry.totals.gpu_time),
        });
        let slot = record.claim(slots)?;
        // Another process may have come and gone since the first reading.
        entries[slot] = None;
        if let Some(old) = record.entry(slot) {
            own.dropped = old.dropped;
            if old.is_of_same_job(own) {
                own.inherit(&old);
            } else {
                own.dropped = own.dropped.plus(lost_with(&old, &entries));
            }
        }
        let of_job = Vec::from_iter(entries.iter().flatten().filter(|it| it.is_of_same_job(own)));
        for Totals { gpu_time, waited, .. } in of_job.iter().map(|it| it.totals) {
            own.totals = own.totals.beside(Totals { gpu_time, waited, ..Totals::default() });
        }
        record.file.set_permissions(Permissions::from_mode(0o644))?;
        let _mapping = FutexMapping::map(&record.file, 1)?;
        self.place = Some(HeldEntry { inode: record.inode, slot, _mapping });
        Ok(slot)
    }
}

/// What leaves its job's totals when an entry is overwritten. The job's other entries have its time too.
fn lost_with(entry: &UsageEntry, others: &[Option<UsageEntry>]) -> Totals {
    let siblings = others.iter().flatten().filter(|it| it.is_of_same_job(entry));
    let kept = siblings.map(|it| it.totals).fold(Totals::default(), Totals::beside);
    Totals {
        gpu_time: entry.totals.gpu_time.saturating_sub(kept.gpu_time),
        waited: entry.totals.waited.saturating_sub(kept.waited),
        ..entry.totals
    }
}
