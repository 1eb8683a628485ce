//! Small kernels and images, made on the spot.

use std::fs;
use std::path::{Path, PathBuf};

use warpshim_common::NativeReason;
use warpshim_ptx::{
    Body, Ineligible, Options, Piece, Slice, TargetGpu, Unsplittable, Version, rewrite, split,
    syntax,
};

pub const NEWEST: Version = Version { major: 9, minor: 0 };
pub const GPU: TargetGpu = TargetGpu { sm: 90, newest_ptx: NEWEST };
pub const HEADER: &str = ".version 7.8\n.target sm_75\n.address_size 64\n";
/// A master that does nothing but run a body.
pub const MASTER: &str = ".version 6.3 .target sm_75 .address_size 64
    .extern .func warpshim_run_body;
    .entry master() { .reg .b32 %r; { .param .b32 a; st.param.b32 [a], %r; call warpshim_run_body, (a); } }";

/// A module whose entry `kernel` has a few registers and runs `code`.
pub fn module(items: &str, code: &str) -> String {
    let registers = ".reg .pred %p<9>; .reg .b32 %r<9>; .reg .b64 %rd<9>; .reg .f32 %f<9>;";
    format!("{HEADER}{items}\n.entry kernel(.param .u32 n) {{ {registers} {code} }}")
}

/// Rewrites `kernel` with an assembler that confirms the first contraction it is offered.
pub fn body(text: &str) -> Result<Body, Ineligible> {
    let mut assemble = |_: &str| Some(cubin(75, 75, b"same"));
    rewrite(&syntax::parse(text)?, "kernel", &Options::default(), GPU, &mut assemble)
}

/// The same for a piece.
pub fn piece(text: &str) -> Result<Piece, Unsplittable> {
    let mut assemble = |_: &str| Some(cubin(75, 75, b"same"));
    split(
        &syntax::parse(text).map_err(Ineligible::from)?,
        "kernel",
        &Options::default(),
        GPU,
        &mut assemble,
    )
}

pub fn slice(text: &str) -> Result<Slice, Ineligible> {
    let mut assemble = |_: &str| Some(cubin(75, 75, b"same"));
    warpshim_ptx::slice(&syntax::parse(text)?, "kernel", &Options::default(), GPU, &mut assemble)
}

pub fn obstacle(items: &str, code: &str) -> Option<NativeReason> {
    body(&module(items, code)).err().map(|ineligible| ineligible.reason)
}

pub fn golden_inputs() -> Vec<PathBuf> {
    inputs_in("golden")
}

/// What they become has a second extension.
pub fn inputs_in(directory: &str) -> Vec<PathBuf> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(directory);
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut inputs: Vec<_> =
        paths.filter(|path| path.with_extension("").extension().is_none()).collect();
    inputs.sort();
    inputs
}

/// Fields as (offset, width, value), in `length` bytes.
fn record(length: usize, fields: &[(usize, usize, u64)]) -> Vec<u8> {
    let mut bytes = vec![0; length];
    for &(offset, width, value) in fields {
        bytes[offset..offset + width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
    bytes
}

/// A cubin of ABI 7, with `code` in the section `.text.kernel`.
pub fn cubin(sm: u64, source_sm: u64, code: &[u8]) -> Vec<u8> {
    const NAMES: &[u8] = b"\0.text.kernel\0";
    let (names_at, names_bytes) = (4 * 64, NAMES.len() as u64);
    let identity =
        [(0, 8, u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\x33")), (8, 1, 7), (18, 2, 190)];
    let sections = [(40, 8, 64), (58, 2, 64), (60, 2, 3), (62, 2, 1)];
    let header = record(64, &[&identity[..], &sections, &[(48, 4, source_sm << 16 | sm)]].concat());
    let names = record(64, &[(4, 4, 3), (24, 8, names_at), (32, 8, names_bytes)]);
    let text = record(
        64,
        &[(0, 4, 1), (4, 4, 1), (24, 8, names_at + names_bytes), (32, 8, code.len() as u64)],
    );
    [&header[..], &[0; 64], &names, &text, NAMES, code].concat()
}

pub const PTX: u64 = 1;
pub const CUBIN: u64 = 2;
pub const LZ4: u64 = 0x2000;
pub const ZSTD: u64 = 0x8000;
pub const SPECIFIC: u64 = 0x10_0000;

pub fn entry(kind: u64, sm: u64, flags: u64, options: &str, contents: &[u8]) -> Vec<u8> {
    let payload = match flags & (LZ4 | ZSTD) {
        LZ4 => lz4_flex::block::compress(contents),
        ZSTD => {
            ruzstd::encoding::compress_to_vec(contents, ruzstd::encoding::CompressionLevel::Fastest)
        }
        _ => contents.to_vec(),
    };
    let [options_bytes, bytes, full_bytes] =
        [options.len(), payload.len(), contents.len()].map(|n| n as u64);
    let sizes = [(4, 4, 72 + options_bytes), (8, 8, bytes), (16, 4, bytes), (56, 8, full_bytes)];
    let rest = [
        (0, 2, kind),
        (28, 4, sm),
        (40, 8, flags),
        (20, 4, 64),
        (64, 4, 72),
        (68, 4, options_bytes),
    ];
    [&record(72, &[&sizes[..], &rest].concat()), options.as_bytes(), &payload].concat()
}

pub fn fatbin(entries: &[Vec<u8>]) -> Vec<u8> {
    let entries = entries.concat();
    let fields = [(0, 4, 0xBA55_ED50), (4, 2, 1), (6, 2, 16), (8, 8, entries.len() as u64)];
    [record(16, &fields), entries].concat()
}
