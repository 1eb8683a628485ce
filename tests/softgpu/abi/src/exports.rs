//! For build scripts: what NVIDIA's libraries export, and stand-ins for the part that is lacking.

use std::collections::BTreeSet;
use std::{fs, io};

/// One answer of `cuGetProcAddress`.
pub struct EntryPoint {
    pub name: &'static str,
    pub per_thread: bool,
    pub since: &'static str,
    pub symbol: &'static str,
}

/// Sorted by name, and within a name and default stream by version.
pub fn driver_entry_points() -> Vec<EntryPoint> {
    let mut entry_points = Vec::new();
    for line in include_str!("../generated/driver_entry_points.txt").lines() {
        let words: Vec<_> = line.split(' ').collect();
        for (since, symbol) in words.iter().filter_map(|word| word.split_once('=')) {
            let per_thread = words[1] == "per-thread";
            entry_points.push(EntryPoint { name: words[0], per_thread, since, symbol });
        }
    }
    entry_points
}

pub fn runtime_symbols() -> impl Iterator<Item = &'static str> {
    include_str!("../generated/runtime_exports.txt").lines()
}

/// Rust source that exports as "not supported" each of `symbols` that no `fn` in the crate's
/// `src/api` defines. A definition missed here would be exported twice, which does not compile.
pub fn lacking<'a>(symbols: impl Iterator<Item = &'a str>) -> io::Result<String> {
    println!("cargo::rerun-if-changed=src/api");
    let mut lacking: BTreeSet<_> = symbols.collect();
    for file in fs::read_dir("src/api")? {
        for definition in fs::read_to_string(file?.path())?.split("fn ").skip(1) {
            let names = definition.split(['(', '[']).next().unwrap_or_default();
            for name in names.split(['|', '/']) {
                lacking.remove(name.trim());
            }
        }
    }
    let stand_in = |name| format!("api! {{ fn {name}() {{ Err(unsupported({name:?})) }} }}\n");
    Ok(lacking.into_iter().map(stand_in).collect())
}
