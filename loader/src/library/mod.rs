//! Finds `libwarpshim.so`: beside the command, or inside it.

mod private_copy;

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use object::elf::FileHeader64;
use object::read::elf::FileHeader;
use object::{LittleEndian, ReadCache};

pub const FILE_NAME: &str = "libwarpshim.so";

/// The library that belongs to this command.
pub fn contents() -> Result<Cow<'static, [u8]>> {
    if let Some(embedded) = warpshim_embedded::LIBRARY {
        return Ok(embedded.into());
    }
    let beside = beside_the_command()?;
    Ok(fs::read(&beside).with_context(|| format!("cannot read {}", beside.display()))?.into())
}

/// A path to it for `LD_PRELOAD`. The dynamic linker only warns about an entry that it cannot load,
/// and runs the program without it, so this one has been loaded once.
pub fn preloadable() -> Result<PathBuf> {
    match beside_the_command() {
        Ok(beside) if fits_in_preload(&beside) && is_of_this_release(&beside) => {
            check_loading(&beside)?;
            Ok(beside)
        }
        _ => private_copy::of(&contents()?),
    }
}

fn beside_the_command() -> Result<PathBuf> {
    let command = env::current_exe().context("cannot find the warpshim command's own directory")?;
    let library = command.with_file_name(FILE_NAME);
    ensure!(
        library.exists(),
        "{} is missing; it belongs beside the warpshim command, and `warpshim install` copies both",
        library.display()
    );
    Ok(library)
}

/// pip and cargo upgrade the command, and leave a library that was installed beside it.
fn is_of_this_release(library: &Path) -> bool {
    warpshim_embedded::LIBRARY.is_none_or(|embedded| holds(library, embedded))
}

pub fn holds(file: &Path, contents: &[u8]) -> bool {
    fs::read(file).is_ok_and(|found| found == contents)
}

pub fn is_preload_separator(byte: &u8) -> bool {
    matches!(byte, b' ' | b':')
}

/// The dynamic linker has no escape for its separators, nor for tokens such as `$LIB`.
pub fn fits_in_preload(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| is_preload_separator(byte) || *byte == b'$')
}

fn check_loading(library: &Path) -> Result<()> {
    // The dynamic linker dies of `SIGBUS` on a file that is cut short. These headers come last.
    let data = &ReadCache::new(fs::File::open(library).context("cannot load the library")?);
    let header = FileHeader64::<LittleEndian>::parse(data);
    ensure!(
        header.and_then(|header| header.section_headers(LittleEndian, data)).is_ok(),
        "cannot load the library: {} is damaged or cut short",
        library.display()
    );
    // SAFETY: the library's constructors act only where it is preloaded, or the driver is loaded.
    unsafe { libloading::Library::new(library) }.context("cannot load the library")?;
    Ok(())
}
