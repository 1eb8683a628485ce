//! The value of `LD_PRELOAD`. The dynamic linker only warns about an entry that it cannot load, and
//! runs the program without it, so the library is checked here first.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const LIBRARY: &str = "libwarpshim.so";

fn is_separator(byte: &u8) -> bool {
    matches!(byte, b' ' | b':')
}

/// The library, and then what was preloaded already, less any other copy of the library.
pub fn with_library_first() -> Result<OsString> {
    let library = checked_library()?;
    let inherited = env::var_os("LD_PRELOAD").unwrap_or_default();
    let is_another = |entry: &&[u8]| {
        Path::new(OsStr::from_bytes(entry)).file_name().is_some_and(|name| name != LIBRARY)
    };
    let mut entries = vec![library.as_os_str().as_bytes()];
    entries.extend(inherited.as_bytes().split(is_separator).filter(is_another));
    Ok(OsString::from_vec(entries.join(&b':')))
}

fn checked_library() -> Result<PathBuf> {
    let command = env::current_exe().context("cannot find the warpshim command's own directory")?;
    let library = command.with_file_name(LIBRARY);
    let shown = library.display();
    ensure!(library.exists(), "{shown} is missing; it belongs beside the warpshim command");
    ensure!(
        !library.as_os_str().as_bytes().iter().any(is_separator),
        "LD_PRELOAD cannot hold a path with a space or a colon; \
         move {shown} and the warpshim command to another directory"
    );
    // SAFETY: loading the library runs none of its code, since it has no constructor.
    unsafe { libloading::Library::new(&library) }.context("cannot load the library")?;
    Ok(library)
}
