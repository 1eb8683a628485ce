use std::path::PathBuf;
use std::{env, fs, io};

use softgpu_abi::exports::{self, EntryPoint};

fn main() -> io::Result<()> {
    // Symbolic binding keeps a preloaded library's exports out of our answers and our own calls.
    // Our threads and exit handler outlive any dlclose.
    println!(
        "cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1,-Bsymbolic-functions,-z,nodelete"
    );

    let entry_points = exports::driver_entry_points();
    let row = |EntryPoint { name, per_thread, since, symbol }: &EntryPoint| {
        format!("entry!({name:?}, {per_thread}, {since}, {symbol}),\n")
    };
    let rows: String = entry_points.iter().map(row).collect();
    let lacking = exports::lacking(entry_points.iter().map(|entry| entry.symbol))?;
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("entry_points.rs"), format!("&[{rows}]"))?;
    fs::write(out.join("lacking.rs"), lacking)
}
