//! Where an image is read from. The driver API gives a bare pointer, so any read may fail.

use crate::ineligible::{Ineligible, Result};

/// The most that one piece of an image may take, packed or not.
pub const MAX_BYTES: u64 = 256 << 20;
const PAGE_BYTES: u64 = 4096;
/// A size field may lie, so memory is claimed only a step ahead of what was really read.
const STEP_BYTES: usize = 1 << 20;

pub trait Memory {
    /// Fills all of `buffer` from `address`, or answers false.
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool;
}

/// A file's contents, with offsets for addresses.
impl Memory for &[u8] {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        let source = self.get(address as usize..).and_then(|rest| rest.get(..buffer.len()));
        source.map(|source| buffer.copy_from_slice(source)).is_some()
    }
}

fn fill(memory: &dyn Memory, address: u64, buffer: &mut [u8]) -> Result<()> {
    let fits = address.checked_add(buffer.len() as u64).is_some();
    let read = fits && memory.read(address, buffer);
    read.then_some(()).ok_or_else(|| Ineligible::unreadable("the image is cut short"))
}

pub fn within_limit(bytes: u64) -> Result<usize> {
    match bytes {
        ..=MAX_BYTES => Ok(bytes as usize),
        _ => Err(Ineligible::unreadable("a part of the image is larger than 256 MiB")),
    }
}

pub fn read_array<const N: usize>(memory: &dyn Memory, address: u64) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    fill(memory, address, &mut bytes)?;
    Ok(bytes)
}

pub fn read_bytes(memory: &dyn Memory, address: u64, length: u64) -> Result<Vec<u8>> {
    let (length, mut bytes) = (within_limit(length)?, Vec::new());
    while bytes.len() < length {
        let start = bytes.len();
        bytes.resize(length.min(start + STEP_BYTES), 0);
        fill(memory, address + start as u64, &mut bytes[start..])?;
    }
    Ok(bytes)
}

/// Reads up to a NUL, and never touches the page after it.
pub fn read_text(memory: &dyn Memory, address: u64) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    loop {
        let next = address + within_limit(text.len() as u64)? as u64;
        let page = read_bytes(memory, next, PAGE_BYTES - next % PAGE_BYTES)?;
        let end = page.iter().position(|&byte| byte == 0);
        text.extend(&page[..end.unwrap_or(page.len())]);
        if end.is_some() {
            return Ok(text);
        }
    }
}

/// The little-endian number in `bytes`, which are at most 8.
pub fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}
