//! Finds a pinning that the assembler turns into the same machine code as the original entry.
//! Equal bytes prove equal arithmetic.

use std::collections::HashMap;

use warpshim_common::NativeReason::{CompileFailed, FloatsUnconfirmed};

use super::pin_floats::pin_floats;
use crate::analysis::Fusion;
use crate::image::cubin::{Cubin, same_machine_code};
use crate::image::{FloatCounts, Fmad, Options};
use crate::ineligible::{Ineligible, Result, refuse};
use crate::kernel::Kernel;
use crate::syntax::{Attribute, Item, Module, Version};

/// Compiles PTX to a cubin for the GPU in question, with default options.
pub type Assemble<'a> = &'a mut dyn FnMut(&str) -> Option<Vec<u8>>;

pub fn confirm_floats(
    kernel: &Kernel,
    options: &Options,
    newest: Version,
    assemble: Assemble,
) -> Result<Kernel> {
    let name = &kernel.entry().name;
    let mut assembled = HashMap::new();
    let mut compile = |module: Module| {
        let cubin = assembled
            .entry(text(module, options, newest))
            .or_insert_with_key(|text| assemble(text));
        cubin
            .clone()
            .ok_or_else(|| Ineligible::new(CompileFailed, "the kernel does not assemble alone"))
    };
    let native = compile(kernel.original.clone())?;
    if let Fmad::Unrecorded(shipped) = &options.fmad {
        let unfused = pin_floats(kernel, Fusion::Never)?;
        if !was_fused(name, shipped.get(name), &native, &compile(unfused.to_module())?)? {
            return Ok(unfused);
        }
    }
    for fusion in [Fusion::WithinBlocks, Fusion::AcrossBlocks, Fusion::Never] {
        let pinned = pin_floats(kernel, fusion)?;
        if compile(pinned.to_module()).is_ok_and(|own| same_machine_code(&native, &own, name)) {
            return Ok(pinned);
        }
    }
    refuse(FloatsUnconfirmed, "no pinning gives the native machine code")
}

/// The shipped code may be another assembler's, so only its float instructions are compared. They
/// must fit exactly one of the two ways, or both if those are the same.
fn was_fused(
    name: &str,
    shipped: Option<&FloatCounts>,
    fused: &[u8],
    unfused: &[u8],
) -> Result<bool> {
    let fits = |cubin| Cubin::parse(cubin).is_ok_and(|own| Some(&own.float_counts()) == shipped);
    match (fits(fused), fits(unfused)) {
        (true, true) if same_machine_code(fused, unfused, name) => Ok(false),
        (fused, unfused) if fused != unfused => Ok(fused),
        _ => refuse(
            FloatsUnconfirmed,
            "the cubin's options are neither recorded nor clear from its code",
        ),
    }
}

fn text(mut module: Module, options: &Options, newest: Version) -> String {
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
