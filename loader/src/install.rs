//! `warpshim path`, `warpshim install` and `warpshim completions`.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap_complete::Shell;
use tempfile::TempPath;

use crate::library;

pub const COMMAND: &str = "warpshim";
pub const READABLE: u32 = 0o644;
pub const RUNNABLE: u32 = 0o755;

pub fn print_path() -> Result<()> {
    let library = library::preloadable()?;
    Ok(io::stdout().write_all(&[library.as_os_str().as_bytes(), b"\n"].concat())?)
}

pub fn print_completions(shell: Shell, mut arguments: clap::Command) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut arguments, COMMAND, &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn install(directory: &Path) -> Result<()> {
    ensure!(!directory.starts_with("~"), "the shell has not expanded the ~; write the path out");
    // This is the running command even if an upgrade has replaced its file.
    let command = fs::read("/proc/self/exe").context("cannot read the warpshim command")?;
    let library = library::contents()?;
    replace_all(directory, [(library::FILE_NAME, &library), (COMMAND, &command)])
        .with_context(|| format!("cannot install into {}", directory.display()))
}

/// Renames, so that running jobs keep the files that they have mapped and new ones find whole files.
/// Nothing is renamed until all has been written.
fn replace_all(directory: &Path, files: [(&str, &[u8]); 2]) -> Result<()> {
    ensure!(!directory.is_file(), "it is a file, not a directory");
    fs::create_dir_all(directory)?;
    let mut drafts = Vec::new();
    for (name, contents) in files {
        let destination = directory.join(name);
        ensure!(!destination.is_dir(), "its {name} is a directory");
        drafts.push((draft(directory, contents, RUNNABLE)?, destination));
    }
    drafts.into_iter().try_for_each(|(draft, destination)| Ok(draft.persist(destination)?))
}

/// Says whether the file had to be replaced. A reader finds the old one or the whole new one.
pub fn update(path: &Path, contents: &[u8], mode: u32) -> io::Result<bool> {
    let is_stale = !library::holds(path, contents);
    if is_stale {
        draft(path.parent().unwrap_or(path), contents, mode)?.persist(path)?;
    }
    Ok(is_stale)
}

/// A whole file with that mode, whatever the umask, under a temporary name.
fn draft(directory: &Path, contents: &[u8], mode: u32) -> io::Result<TempPath> {
    let mut draft = tempfile::Builder::new().prefix(".warpshim-").tempfile_in(directory)?;
    draft.write_all(contents)?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.as_file().sync_all()?;
    Ok(draft.into_temp_path())
}
