//! Finds libraries that link directly against a driver function newer than the table. We export no
//! such name, so those calls would pass unseen.

use std::ffi::{CStr, CString, c_char};
use std::process;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::dlsym::is_driver_name;
use super::{give_up, swap};
use crate::driver::linker::{self, Handle, Object};
use crate::driver::{Api, Library};

/// The process that checks its libraries, or 0. A forked child must not: it may have inherited the
/// lock on their list. Neither word guards any data.
static WATCHER: AtomicU32 = AtomicU32::new(0);
/// How many objects the process had ever loaded at the last check.
static LOADS_CHECKED: AtomicU64 = AtomicU64::new(0);

/// After `cuInit`. A driver that is no newer than the table has no such function.
pub fn watch() {
    if !swap::is_driver_within_table() {
        WATCHER.store(process::id(), Relaxed);
        check_new_libraries();
    }
}

/// A program reaches a library that it has just opened through `dlsym`, which calls this.
pub fn check_new_libraries() {
    let watcher = WATCHER.load(Relaxed);
    if watcher == 0 || watcher != process::id() {
        return;
    }
    let loads = linker::find_object(|_, info| Some(info.dlpi_adds)).unwrap_or(0);
    if LOADS_CHECKED.load(Relaxed) != loads {
        check_all_libraries();
        LOADS_CHECKED.store(loads, Relaxed);
    }
}

fn check_all_libraries() {
    let mut unknown: Vec<(Object, CString)> = Vec::new();
    linker::find_object(|position, info| {
        for_each_import(info, |name| {
            if is_driver_name(name) && name.to_str().ok().and_then(Api::named).is_none() {
                unknown.push((Object::new(position, info), name.into()));
            }
        });
        None::<()>
    });

    let in_driver = |name| Handle::of_loaded(Library::Cuda.soname())?.symbol(name);
    if let Some((object, name)) = unknown.iter().find(|(_, name)| in_driver(name).is_some()) {
        let path = if object.position == 0 { c"the program" } else { &object.path };
        let (path, name) = (path.to_string_lossy(), name.to_string_lossy());
        give_up(format_args!("{path} links against {name}, which is newer than warpshim"));
    }
}

/// Visits the name of each undefined symbol that the object's relocations refer to.
fn for_each_import(info: &libc::dl_phdr_info, mut visit: impl FnMut(&CStr)) {
    const DT_PLTRELSZ: usize = 2;
    const DT_STRTAB: usize = 5;
    const DT_SYMTAB: usize = 6;
    const DT_RELA: usize = 7;
    const DT_RELASZ: usize = 8;
    const DT_JMPREL: usize = 23;
    const DT_RELACOUNT: usize = 0x6fff_fff9;

    let base = info.dlpi_addr as usize;
    let is_dynamic = |segment: &&libc::Elf64_Phdr| segment.p_type == libc::PT_DYNAMIC;
    let Some(dynamic) = linker::segments(info).iter().find(is_dynamic) else { return };
    let entries = (base + dynamic.p_vaddr as usize) as *const [usize; 2];
    let value = |wanted| {
        // SAFETY: the dynamic section is mapped, and ends with a tag of 0.
        let entries = (0..).map(|index| unsafe { *entries.add(index) });
        entries.take_while(|&[tag, _]| tag != 0).find(|&[tag, _]| tag == wanted).map(|[_, it]| it)
    };
    // The dynamic linker adds the base to these only where the section is writable.
    let pointer = |tag| value(tag).map(|it| if it < base { base + it } else { it });
    let (Some(symbols), Some(names)) = (pointer(DT_SYMTAB), pointer(DT_STRTAB)) else { return };

    // The relative relocations come first, name no symbol, and may number a million.
    let relative = value(DT_RELACOUNT).unwrap_or(0);
    for (table, bytes, first) in [(DT_JMPREL, DT_PLTRELSZ, 0), (DT_RELA, DT_RELASZ, relative)] {
        let (Some(table), Some(bytes)) = (pointer(table), value(bytes)) else { continue };
        for index in first..bytes / size_of::<libc::Elf64_Rela>() {
            // SAFETY: the dynamic linker has read these same tables, which stay mapped.
            unsafe {
                let relocation = &*(table as *const libc::Elf64_Rela).add(index);
                let symbol =
                    (symbols as *const libc::Elf64_Sym).add((relocation.r_info >> 32) as usize);
                if (*symbol).st_shndx == 0 {
                    visit(CStr::from_ptr((names as *const c_char).add((*symbol).st_name as usize)));
                }
            }
        }
    }
}
