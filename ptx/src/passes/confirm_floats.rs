//! Finds a pinning that the assembler turns into the same machine code as the original entry.
//! Equal bytes prove equal arithmetic.

use warpshim_common::NativeReason;

use super::pin_floats::pin_floats;
use crate::analysis::Fusion;
use crate::image::Options;
use crate::image::cubin::same_machine_code;
use crate::ineligible::{Result, refuse};
use crate::kernel::Kernel;
use crate::syntax::{Attribute, Item, Module, Version};

/// Compiles PTX to a cubin for the GPU in question, with default options.
pub type Assemble<'a> = &'a mut dyn FnMut(&str) -> Option<Vec<u8>>;

pub fn confirm_floats(
    kernel: &Kernel,
    options: Options,
    newest: Version,
    assemble: Assemble,
) -> Result<Kernel> {
    let name = &kernel.entry().name;
    let Some(native) = assemble(&text(kernel.original.clone(), options, newest)) else {
        return refuse(NativeReason::CompileFailed, "the kernel does not assemble alone");
    };
    let mut tried = Vec::new();
    for fusion in [Fusion::WithinBlocks, Fusion::AcrossBlocks, Fusion::Never] {
        let pinned = pin_floats(kernel, fusion)?;
        let text = text(pinned.to_module(), options, newest);
        if !tried.contains(&text)
            && assemble(&text).is_some_and(|own| same_machine_code(&native, &own, name))
        {
            return Ok(pinned);
        }
        tried.push(text);
    }
    refuse(NativeReason::FloatsUnconfirmed, "no pinning gives the native machine code")
}

fn text(mut module: Module, options: Options, newest: Version) -> String {
    module.version = module.version.min(newest);
    for item in &mut module.items {
        // `-maxrregcount` yields to what an entry says itself.
        if let (Item::Function(entry), Some(limit)) = (item, options.max_registers)
            && entry.is_entry
            && entry.attributes.is_empty()
        {
            entry.attributes.push(Attribute { name: "maxnreg".to_owned(), values: vec![limit] });
        }
    }
    module.to_string()
}
