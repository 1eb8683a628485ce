//! What programs hand to the driver (fatbins, cubins and PTX text), and the PTX in it.

mod architecture;
pub mod cubin;
pub mod fatbin;
mod memory;
mod options;
mod select;

pub use architecture::{Architecture, Reach};
pub use memory::Memory;
pub use options::Options;
pub use select::Source;

use warpshim_common::NativeReason;

use crate::ineligible::{Result, refuse};
use fatbin::{Entry, Kind};
use memory::{number, read_array, read_text};
use select::Origin;

/// A private copy of as much of an image as is needed to find its PTX later. Making one
/// decompresses and parses no PTX, and an image without PTX is refused from its headers alone.
#[derive(Debug)]
pub struct Image(Form);

#[derive(Debug)]
enum Form {
    Text(Vec<u8>),
    Fatbin(Vec<(Entry, Kept)>),
}

#[derive(Debug)]
enum Kept {
    Payload(Vec<u8>),
    /// All that matters of a cubin.
    Origin(Origin),
    /// No PTX in the image can be this entry's source.
    Nothing,
}

impl Image {
    /// Copies from what a module or library call points to: a fatbin or its wrapper, a cubin, or
    /// PTX that ends in a NUL.
    pub fn read(memory: &dyn Memory, address: u64) -> Result<Self> {
        match read_array(memory, address)? {
            fatbin::WRAPPER_MAGIC => {
                let wrapper: [u8; 16] = read_array(memory, address)?;
                Self::read_fatbin(memory, number(&wrapper[8..]))
            }
            fatbin::MAGIC => Self::read_fatbin(memory, address),
            cubin::MAGIC => refuse(NativeReason::NoPtx, "a cubin"),
            _ => Ok(Self(Form::Text(read_text(memory, address)?))),
        }
    }

    /// The same for the contents of a file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match bytes.first_chunk() {
            Some(&fatbin::MAGIC | &cubin::MAGIC) => Self::read(&bytes, 0),
            _ => Ok(Self(Form::Text(bytes.to_vec()))),
        }
    }

    fn read_fatbin(memory: &dyn Memory, address: u64) -> Result<Self> {
        let entries = fatbin::entries(memory, address)?;
        let ptx = entries.iter().filter(|entry| entry.kind == Kind::Ptx);
        let Some(oldest_ptx) = ptx.map(|entry| entry.architecture.sm).min() else {
            return refuse(NativeReason::NoPtx, "a fatbin with machine code only");
        };
        let keep = |entry: Entry| {
            let kept = match entry.kind {
                Kind::Other => Kept::Nothing,
                Kind::Cubin if entry.architecture.sm < oldest_ptx => Kept::Nothing,
                Kind::Cubin if !entry.is_packed() => {
                    Kept::Origin(Origin::of(&entry.read_payload(memory)?))
                }
                Kind::Cubin | Kind::Ptx => Kept::Payload(entry.read_payload(memory)?),
            };
            Ok((entry, kept))
        };
        Ok(Self(Form::Fatbin(entries.into_iter().map(keep).collect::<Result<_>>()?)))
    }
}
