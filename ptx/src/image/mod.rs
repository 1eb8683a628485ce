//! What programs hand to the driver (fatbins, cubins and PTX text), and the PTX in it.

mod architecture;
mod compilation;
pub mod cubin;
pub mod fatbin;
mod memory;
mod options;
mod select;
mod shipped;

pub use architecture::{Architecture, Reach};
pub use compilation::Compilation;
pub use memory::Memory;
pub use options::{Fmad, Options};
pub use select::Source;
pub use shipped::FloatCounts;

use warpshim_common::NativeReason;

use crate::ineligible::{Result, refuse};
use fatbin::{Entry, Kind};
use memory::{number, read_array, read_text};
use select::Origin;

/// A private copy of as much of an image as is needed to find its PTX later. Making one
/// decompresses and parses no PTX, and a fatbin without PTX is refused from its headers alone.
#[derive(Debug)]
pub struct Image(Form);

#[derive(Debug)]
enum Form {
    Single(Source),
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
            cubin::MAGIC => Self::of_cubin(&cubin::read(memory, address)?, None),
            _ => Ok(Self::of_text(&read_text(memory, address)?)),
        }
    }

    /// The same for the contents of a file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match bytes.first_chunk() {
            Some(&fatbin::MAGIC | &cubin::MAGIC) => Self::read(&bytes, 0),
            _ => Ok(Self::of_text(bytes)),
        }
    }

    /// A cubin has PTX if it was seen being made, or else if it embeds it.
    pub fn of_cubin(cubin: &[u8], made_by: Option<&Compilation>) -> Result<Self> {
        let source = match made_by {
            Some(Compilation { ptx, options }) => Source::new(ptx, options.clone()?),
            None => Source::embedded_in(cubin)?,
        };
        Ok(Self(Form::Single(source)))
    }

    fn of_text(text: &[u8]) -> Self {
        Self(Form::Single(Source::new(text, Options::default())))
    }

    fn read_fatbin(memory: &dyn Memory, address: u64) -> Result<Self> {
        let entries = fatbin::entries(memory, address)?;
        let ptx = entries.iter().filter(|entry| entry.kind == Kind::Ptx);
        let oldest_ptx = ptx.map(|entry| entry.architecture.sm).min();
        if oldest_ptx.is_none() && !entries.iter().any(|entry| entry.has_line_info) {
            return refuse(NativeReason::NoPtx, "a fatbin with machine code only");
        }
        let may_have_ptx = |cubin: &Entry| oldest_ptx.is_some_and(|sm| sm <= cubin.architecture.sm);
        let keep = |entry: Entry| {
            let kept = match entry.kind {
                Kind::Other => Kept::Nothing,
                Kind::Cubin if entry.has_line_info => Kept::Payload(entry.read_payload(memory)?),
                Kind::Cubin if !may_have_ptx(&entry) => Kept::Nothing,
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
