//! Machine code, in NVIDIA's flavour of ELF.

use std::collections::BTreeMap;

use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};

use super::memory::number;
use crate::ineligible::{Ineligible, Result};

type Header = FileHeader64<LittleEndian>;

pub const MAGIC: [u8; 4] = object::elf::ELFMAG;
/// From this ABI version on, notes say what the header's flags used to.
const ABI_WITH_NOTES: u8 = 8;
/// Marks a kernel in a symbol's `st_other`.
const ENTRY_SYMBOL: u8 = 0x10;
/// Three words and "NVIDIA Corp".
const NOTE_HEADER_BYTES: usize = 24;

pub struct Cubin<'a> {
    bytes: &'a [u8],
    header: &'a Header,
    sections: SectionTable<'a, Header>,
}

impl<'a> Cubin<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = Header::parse(bytes).map_err(Ineligible::unreadable)?;
        if header.e_machine(LittleEndian) != object::elf::EM_CUDA {
            return Err(Ineligible::unreadable("the ELF file is not a cubin"));
        }
        let sections = header.sections(LittleEndian, bytes).map_err(Ineligible::unreadable)?;
        Ok(Self { bytes, header, sections })
    }

    /// The GPU that this is for.
    pub fn sm(&self) -> u32 {
        let shift = if self.header.e_ident.abi_version < ABI_WITH_NOTES { 0 } else { 8 };
        self.header.e_flags(LittleEndian) >> shift & 0xFF
    }

    /// The `.target` of the PTX that this was assembled from.
    pub fn source_sm(&self) -> Option<u32> {
        if self.header.e_ident.abi_version < ABI_WITH_NOTES {
            return Some(self.header.e_flags(LittleEndian) >> 16 & 0xFF);
        }
        let note = self.note(".note.nv.cuinfo").or_else(|| self.note(".note.nv.cuver"))?;
        Some(number(note.get(2..4)?) as u32)
    }

    /// The assembler's options, which only newer cubins record.
    pub fn options(&self) -> Option<String> {
        // Six words, the last of which points into the strings that follow them.
        let (words, strings) = self.note(".note.nv.tkinfo")?.split_at_checked(24)?;
        let options =
            strings.get(number(&words[20..]) as usize..)?.split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(options).into_owned())
    }

    pub fn kernels(&self) -> Result<Vec<String>> {
        let symbols = self.sections.symbols(LittleEndian, self.bytes, object::elf::SHT_SYMTAB);
        let symbols = symbols.map_err(Ineligible::unreadable)?;
        let kernels = symbols.iter().filter(|symbol| {
            let is_defined = !symbol.is_undefined(LittleEndian);
            is_defined
                && symbol.st_type() == object::elf::STT_FUNC
                && symbol.st_other() & ENTRY_SYMBOL != 0
        });
        kernels
            .map(|symbol| symbols.symbol_name(LittleEndian, symbol).map_err(Ineligible::unreadable))
            .map(|name| Ok(String::from_utf8_lossy(name?).into_owned()))
            .collect()
    }

    fn note(&self, name: &str) -> Option<&'a [u8]> {
        let (_, section) = self.sections.section_by_name(LittleEndian, name.as_bytes())?;
        section.data(LittleEndian, self.bytes).ok()?.get(NOTE_HEADER_BYTES..)
    }

    /// Instructions and constant banks, by section name.
    fn machine_code(&self) -> Option<BTreeMap<&'a [u8], &'a [u8]>> {
        let mut code = BTreeMap::new();
        for section in self.sections.iter() {
            let name = self.sections.section_name(LittleEndian, section).ok()?;
            if name.starts_with(b".text.") || name.starts_with(b".nv.constant") {
                code.insert(name, section.data(LittleEndian, self.bytes).ok()?);
            }
        }
        Some(code)
    }
}

/// Whether both cubins hold `kernel`, and all their instructions and constants are the same.
pub fn same_machine_code(first: &[u8], second: &[u8], kernel: &str) -> bool {
    let [first, second] = [first, second].map(|bytes| Cubin::parse(bytes).ok()?.machine_code());
    let text = format!(".text.{kernel}");
    first == second && first.is_some_and(|code| code.contains_key(text.as_bytes()))
}
