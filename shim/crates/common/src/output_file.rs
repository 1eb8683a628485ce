//! Writes a report, a trace or a profile to whatever its path names.

use std::fs::{self, File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process;

pub trait Contents: FnOnce(&mut dyn Write) -> io::Result<()> {}

impl<T: FnOnce(&mut dyn Write) -> io::Result<()>> Contents for T {}

pub fn write(path: &Path, contents: impl Contents) -> io::Result<()> {
    if let Some(descriptor) = descriptor_named_by(path) {
        // SAFETY: the descriptor is only written to, and never closed.
        return fill(&ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) }), contents);
    }
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        // A rename would destroy a device or a pipe. A pipe without a reader must not delay the exit.
        let stream = OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        // A reader that is there gets it all, though it is more than a pipe holds.
        // SAFETY: the descriptor is open, and ours alone.
        unsafe { libc::fcntl(stream.as_raw_fd(), libc::F_SETFL, 0) };
        return fill(&stream, contents);
    }
    replace(&fs::canonicalize(path).unwrap_or_else(|_| path.into()), contents)
}

fn fill(file: &File, contents: impl Contents) -> io::Result<()> {
    let mut buffered = BufWriter::new(file);
    contents(&mut buffered)?;
    buffered.flush()
}

/// The descriptor that a path such as `/dev/stderr` names. Opening the path again would give a second
/// position in the program's own log, and the two writers would overwrite each other.
fn descriptor_named_by(path: &Path) -> Option<RawFd> {
    match path.to_str()?.rsplit_once('/')? {
        ("/dev", "stdout") => Some(libc::STDOUT_FILENO),
        ("/dev", "stderr") => Some(libc::STDERR_FILENO),
        ("/dev/fd" | "/proc/self/fd", number) => number.parse::<u16>().ok().map(Into::into),
        _ => None,
    }
}

/// Writes beside the file and renames, so that a reader finds the old file or the new one, never a
/// part.
pub fn replace(path: &Path, contents: impl Contents) -> io::Result<()> {
    // Processes in containers or on other hosts may share both the directory and the pid.
    let unique = RandomState::new().hash_one(process::id());
    let draft = path.with_file_name(format!(".warpshim-{unique:x}.tmp"));
    let file = File::create_new(&draft)?;
    let written = fill(&file, contents).and_then(|()| fs::rename(&draft, path));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written
}
