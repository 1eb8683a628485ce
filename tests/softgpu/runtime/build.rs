use std::path::PathBuf;
use std::{env, fs, io};

use softgpu_abi::exports;

fn main() -> io::Result<()> {
    // Programs import each symbol `@libcudart.so.13`. rustc's own version script rules out a second
    // one, so the version comes from the soname, which only GNU ld can do.
    println!("cargo::rustc-cdylib-link-arg=-fuse-ld=bfd");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcudart.so.13,--default-symver");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic-functions");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("lacking.rs"), exports::lacking(exports::runtime_symbols())?)
}
