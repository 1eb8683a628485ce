//! Writes the report to whatever its path names.

use std::fs::{self, File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process;

pub fn write(path: &Path, text: &str) -> io::Result<()> {
    if let Some(descriptor) = descriptor_named_by(path) {
        // SAFETY: the descriptor is only written to, and never closed.
        return ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) })
            .write_all(text.as_bytes());
    }
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        // A rename would destroy a device or a pipe. A pipe without a reader must not delay the exit.
        let mut stream =
            OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        return stream.write_all(text.as_bytes());
    }
    replace(&fs::canonicalize(path).unwrap_or_else(|_| path.into()), text)
}

/// Opening such a path again would give a second position in the program's own log, and the two
/// writers would overwrite each other.
fn descriptor_named_by(path: &Path) -> Option<RawFd> {
    match path.to_str()?.rsplit_once('/')? {
        ("/dev", "stdout") => Some(libc::STDOUT_FILENO),
        ("/dev", "stderr") => Some(libc::STDERR_FILENO),
        ("/dev/fd" | "/proc/self/fd", number) => number.parse::<u16>().ok().map(Into::into),
        _ => None,
    }
}

/// A reader finds the old file or the new one, never a part.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    // Processes in containers or on other hosts may share both the directory and the pid.
    let unique = RandomState::new().hash_one(process::id());
    let draft = path.with_file_name(format!(".warpshim-{unique:x}.tmp"));
    let mut file = File::create_new(&draft)?;
    let written = file.write_all(text.as_bytes()).and_then(|()| fs::rename(&draft, path));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written
}
