//! What a cubin says about its kernels.

use std::collections::BTreeMap;
use std::ops::Range;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolIndex};
use softgpu_engine::limits::RESERVED_SHARED;
use warpshim_ptx::image::Architecture;
use warpshim_ptx::image::cubin::Cubin;

// Records of the `.nv.info` sections.
const MAX_THREADS: u8 = 0x05;
const STACK_BYTES: u8 = 0x12;
const PARAMETER: u8 = 0x17;
const REGISTERS: u8 = 0x2F;
/// The format of a record whose last two header bytes give its payload's length.
const SIZED: u8 = 4;

#[derive(Default)]
pub struct KernelInfo {
    pub registers: u32,
    pub stack_bytes: u32,
    pub shared_bytes: u32,
    pub max_threads: Option<u32>,
    pub parameters: Vec<Range<usize>>,
}

pub struct Info {
    pub sm: u32,
    pub source_sm: u32,
    pub options: String,
    pub constant_bytes: u32,
    /// What `-lineinfo` and Triton leave in a cubin.
    pub embedded_ptx: Option<String>,
    pub kernels: BTreeMap<String, KernelInfo>,
}

impl Info {
    pub fn runs_on(&self, sm: u32) -> bool {
        Architecture { sm: self.sm, reach: warpshim_ptx::image::Reach::Portable }
            .machine_code_runs_on(sm)
    }
}

/// Each sized record, as its attribute and its words.
fn records(mut section: &[u8]) -> impl Iterator<Item = (u8, Vec<u32>)> {
    std::iter::from_fn(move || {
        let (&[format, attribute, low, high], rest) = section.split_first_chunk()?;
        let length = if format == SIZED { u16::from_le_bytes([low, high]).into() } else { 0 };
        let payload;
        (payload, section) = rest.split_at_checked(length)?;
        Some((attribute, payload.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()))
    })
}

/// `None` for a damaged one.
pub fn read(bytes: &[u8]) -> Option<Info> {
    let (cubin, elf) = (Cubin::parse(bytes).ok()?, ElfFile64::<LittleEndian>::parse(bytes).ok()?);
    let data = |name: &str| elf.section_by_name(name).and_then(|section| section.data().ok());
    let size = |name: &str| elf.section_by_name(name).map_or(0, |section| section.size() as u32);

    let mut kernels = BTreeMap::new();
    for name in cubin.kernels().ok()? {
        let shared_bytes = size(&format!(".nv.shared.{name}")).saturating_sub(RESERVED_SHARED);
        let mut kernel = KernelInfo { shared_bytes, ..KernelInfo::default() };
        for (attribute, words) in records(data(&format!(".nv.info.{name}"))?) {
            match (attribute, &words[..]) {
                (MAX_THREADS, &[x, y, z]) => kernel.max_threads = x.checked_mul(y)?.checked_mul(z),
                (PARAMETER, &[_, place, size]) => {
                    let offset = (place >> 16) as usize;
                    kernel.parameters.push(offset..offset + (size >> 18) as usize);
                }
                _ => {}
            }
        }
        kernel.parameters.sort_by_key(|parameter| parameter.start);
        kernels.insert(name, kernel);
    }
    for (attribute, words) in records(data(".nv.info").unwrap_or_default()) {
        let (REGISTERS | STACK_BYTES, &[symbol, value]) = (attribute, &words[..]) else { continue };
        let name = elf.symbol_by_index(SymbolIndex(symbol as usize)).ok()?.name().ok()?;
        match (kernels.get_mut(name), attribute) {
            (Some(kernel), REGISTERS) => kernel.registers = value,
            // Recursion leaves it unknown, as all ones.
            (Some(kernel), _) if value != u32::MAX => kernel.stack_bytes = value,
            _ => {}
        }
    }

    // The architecture moved up a byte with version 8 of NVIDIA's ELF ABI.
    let header = elf.elf_header();
    let shift = if header.e_ident.abi_version < 8 { 0 } else { 8 };
    let sm = header.e_flags.get(LittleEndian) >> shift & 0xFF;
    // A linker keeps one for each input, numbered. Only a lone one is a whole module.
    let mut texts = elf
        .sections()
        .filter(|section| section.name().is_ok_and(|name| name.starts_with(".nv_debug_ptx_txt")));
    let lines = |text| String::from_utf8_lossy(text).replace('\0', "\n");
    Some(Info {
        sm,
        source_sm: cubin.source_sm().unwrap_or(sm),
        options: cubin.options().unwrap_or_default(),
        constant_bytes: size(".nv.constant3"),
        embedded_ptx: texts
            .next()
            .filter(|_| texts.next().is_none())
            .and_then(|text| text.data().ok())
            .map(lines),
        kernels,
    })
}
