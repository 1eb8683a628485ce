//! The administrator's defaults and ceilings, in a file where the jobs meet. `docs/guide/node-policy.md` has its form.
//!
//! Whoever reads a good file keeps a copy beside it, which holds for all while the file is bad.

mod rules;
#[cfg(test)]
mod tests;

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use warpshim_common::output_file;

use crate::{Bounds, now, users, without_cancellation};
pub use rules::{BadLine, NodePolicy};

pub const FILE_NAME: &str = "policy.conf";
pub(crate) const COPY_NAME: &str = "policy.last-good";
/// Room for some thirty thousand rules.
const MOST_BYTES: u64 = 1 << 20;
/// An editor may rename the file away before it writes the new one, which may be bad.
const LONGEST_REPLACING: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error("line {}: {}", .0.number, .0.problem)]
    Line(BadLine),
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("is not a plain file of up to 1 MiB")]
    NotPlain,
    #[error("belongs neither to root nor to the directory's owner")]
    Foreign,
}

#[derive(Debug, thiserror::Error)]
#[error("{} {flaw}; {}", path.display(),
    if *.has_copy { "the last good policy holds" } else { "no policy holds, since none was good" })]
pub struct BadPolicy {
    path: PathBuf,
    flaw: Flaw,
    /// Whether a good policy holds meanwhile.
    pub has_copy: bool,
}

/// Changes whenever the file does. `None` while there is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(Option<[i64; 4]>);

impl Stamp {
    pub fn of(directory: &Path) -> Self {
        let stamp = |it: Metadata| [it.ino() as i64, it.len() as i64, it.ctime(), it.ctime_nsec()];
        Self(fs::metadata(directory.join(FILE_NAME)).ok().map(stamp))
    }

    pub fn exists(self) -> bool {
        self.0.is_some()
    }
}

impl NodePolicy {
    /// The one in force, and what is wrong with the file.
    pub fn of(directory: &Path) -> (Self, Option<BadPolicy>) {
        let (path, copy) = (directory.join(FILE_NAME), directory.join(COPY_NAME));
        without_cancellation(|| match read(&path, fs::metadata(directory).ok().as_ref()) {
            Ok((policy, text)) => {
                // A reader that may not write there only does without a copy.
                let _ = keep(&copy, &text);
                (policy, None)
            }
            Err(_) if fs::symlink_metadata(&path).is_err() => {
                let age =
                    fs::metadata(directory).and_then(|it| it.modified()).map(|it| it.elapsed());
                if age.is_ok_and(|it| it.is_ok_and(|it| it > LONGEST_REPLACING)) {
                    let _ = fs::remove_file(copy);
                }
                (Self::default(), None)
            }
            Err(flaw) => {
                let good = read(&copy, None).ok().map(|it| it.0);
                let bad = BadPolicy { path, flaw, has_copy: good.is_some() };
                (good.unwrap_or_default(), Some(bad))
            }
        })
    }

    /// For the calling process's user and groups.
    pub fn own_bounds(&self) -> Bounds {
        let (defaults, ceilings) = without_cancellation(|| self.terms_for(users::caller()));
        Bounds::new(defaults, ceilings, now())
    }
}

/// With `directory`, the file must be its administrator's.
fn read(path: &Path, directory: Option<&Metadata>) -> Result<(NodePolicy, Vec<u8>), Flaw> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let (metadata, mut text) = (file.metadata()?, Vec::new());
    if !metadata.is_file() || metadata.len() > MOST_BYTES {
        return Err(Flaw::NotPlain);
    }
    if directory.is_some_and(|it| ![0, it.uid()].contains(&metadata.uid())) {
        return Err(Flaw::Foreign);
    }
    file.take(MOST_BYTES).read_to_end(&mut text)?;
    Ok((NodePolicy::parse(&String::from_utf8_lossy(&text)).map_err(Flaw::Line)?, text))
}

fn keep(copy: &Path, text: &[u8]) -> io::Result<()> {
    if read(copy, None).is_ok_and(|it| it.1 == text) {
        return Ok(());
    }
    let open = |writes| {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        File::options().read(true).write(writes).custom_flags(flags).open(copy)
    };
    // In a sticky directory only its owner can replace it, so the others write over it.
    let is_sticky = fs::metadata(copy.with_file_name("."))?.mode() & libc::S_ISVTX != 0;
    match output_file::replace(copy, |file| file.write_all(text)) {
        Ok(()) => open(false)?.set_permissions(PermissionsExt::from_mode(if is_sticky {
            0o666
        } else {
            0o644
        })),
        Err(_) if is_sticky => {
            let file = open(true)?;
            file.write_all_at(text, 0)?;
            file.set_len(text.len() as u64)
        }
        failed => failed,
    }
}
