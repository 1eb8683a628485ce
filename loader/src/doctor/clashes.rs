//! Other software that keeps part of warpshim off.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, ReadCache};
use warpshim_common::mps::Mps;
use warpshim_common::tools;
use warpshim_ledger::container::{PRELOAD_LIST, listed_library, preload_list};

use super::findings::Findings;
use super::hardware::UsableGpu;
use crate::run::preload;

pub fn check(findings: &mut Findings, gpus: &[UsableGpu]) -> Result<()> {
    findings.section("Clashes")?;
    let clashes: Vec<_> = mps(gpus).into_iter().chain(profilers()).chain(other_shims()).collect();
    if clashes.is_empty() {
        findings.fine("no MPS, profiler or other preloaded wrapper")?;
    }
    clashes.into_iter().try_for_each(|(fact, remedy)| findings.warning(fact, remedy))
}

/// What was found, and what to do.
type Clash = (String, &'static str);

fn mps(gpus: &[UsableGpu]) -> Option<Clash> {
    let cause = match gpus.iter().find_map(|gpu| gpu.mps.as_ref())? {
        Mps::On => "MPS is running".into(),
        Mps::Possible(pipe) => format!("{} exists, so MPS may be running", pipe.display()),
    };
    Some((
        format!("{cause}: the master stays off, and jobs of equal priority take no turns"),
        "Stop it with `echo quit | nvidia-cuda-mps-control`, or keep it for limits and priorities alone.",
    ))
}

fn profilers() -> impl Iterator<Item = Clash> {
    tools::variables_set().map(|variable| {
        let fact = format!("{variable} is set, so the master stays off");
        (fact, "Unset it, or leave the profiler or debugger that set it.")
    })
}

fn other_shims() -> impl Iterator<Item = Clash> {
    let others = preload_list().into_iter().filter(|it| Some(&**it) != listed_library());
    let for_everyone = others.map(PathBuf::from);
    let entries = (preload::inherited().into_iter().map(|entry| (entry, "LD_PRELOAD")))
        .chain(for_everyone.map(|entry| (entry, PRELOAD_LIST)));
    entries.filter_map(|(entry, list)| {
        defines_dlsym(&loaded_from(&entry)?)?.then(|| {
            let fact =
                format!("{}, in {list}, wraps dlsym, so the master stays off", entry.display());
            (fact, "Limits and turns hold. Drop it to use the master.")
        })
    })
}

/// The file that the dynamic linker loaded into this process for an entry, which may be a bare name.
fn loaded_from(entry: &Path) -> Option<PathBuf> {
    /// The start of glibc's `link_map`.
    #[repr(C)]
    struct LinkMap {
        base: usize,
        name: *const c_char,
    }
    let entry = CString::new(entry.as_os_str().as_bytes()).ok()?;
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: nothing new is loaded, and a preloaded library's map lasts as long as the process.
    unsafe {
        let handle = libc::dlopen(entry.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let is_found = !handle.is_null()
            && libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0;
        is_found.then(|| OsStr::from_bytes(CStr::from_ptr((*map).name).to_bytes()).into())
    }
}

fn defines_dlsym(library: &Path) -> Option<bool> {
    let data = ReadCache::new(fs::File::open(library).ok()?);
    let elf = ElfFile64::<LittleEndian, _>::parse(&data).ok()?;
    Some(elf.dynamic_symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok("dlsym")))
}
