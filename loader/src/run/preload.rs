//! The value of `LD_PRELOAD`, and what it takes for a program to accept it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use warpshim_ledger::container::listed_library;

use crate::library;

/// The library, and then what was preloaded already.
pub fn with_first(library: &Path) -> OsString {
    let mut value = OsString::from(library);
    for other in inherited() {
        value.push(":");
        value.push(other);
    }
    value
}

/// Makes the command run without the library.
pub fn keep_out(command: &mut Command) -> &mut Command {
    // No variable can take it out of the list of what every program loads.
    command.envs(listed_library().map(|_| ("WARPSHIM_DISABLE", "1")));
    match env::join_paths(inherited()) {
        Ok(others) if !others.is_empty() => command.env("LD_PRELOAD", others),
        _ => command.env_remove("LD_PRELOAD"),
    }
}

/// AddressSanitizer refuses to start unless it is the first library, lest another hide its `malloc`. Ours
/// has none. The user's own options come last, and so win.
pub fn asan_options() -> OsString {
    const ANY_ORDER: &str = "verify_asan_link_order=0";
    match env::var_os("ASAN_OPTIONS") {
        Some(own) if own.as_bytes().starts_with(ANY_ORDER.as_bytes()) => own,
        Some(own) => [ANY_ORDER.as_ref(), &*own].join(OsStr::new(":")),
        None => ANY_ORDER.into(),
    }
}

/// What the variable names, less any copy of the library.
pub fn inherited() -> Vec<PathBuf> {
    others_in(env::var_os("LD_PRELOAD").unwrap_or_default().as_bytes())
}

fn others_in(list: &[u8]) -> Vec<PathBuf> {
    let entries = list.split(library::is_preload_separator).map(OsStr::from_bytes).map(Path::new);
    let is_another = |entry: &&Path| entry.file_name().is_some_and(|it| it != library::FILE_NAME);
    entries.filter(is_another).map(PathBuf::from).collect()
}
