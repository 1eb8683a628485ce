//! Gives each parameter and variable its place in the task, or in the task block's shared memory.

use std::collections::HashMap;

use warpshim_common::NativeReason;
use warpshim_kernels::{MAX_PAYLOAD_BYTES, MAX_SHARED_BYTES, SHARED_ALIGN, TASK_ALIGN, TaskHeader};

use crate::body::Param;
use crate::code::Code;
use crate::ineligible::{Result, refuse};
use crate::kernel::Kernel;
use crate::syntax::{Linkage, Space, Variable};

const HEADER_BYTES: u32 = size_of::<TaskHeader>() as u32;
const ADDRESS_BYTES: u32 = 8;
/// Natively dynamic shared memory has at least this alignment, and programs count on it when they cast.
const DYNAMIC_SHARED_ALIGN: u32 = 16;
/// The device's own limit for a thread.
const MAX_LOCAL_BYTES: u32 = 512 << 10;
/// The maths library's tables. Nothing writes them or lets their addresses out, so a copy is as
/// good as the original, which the driver is under no obligation to find by name.
const TABLE_PREFIX: &str = "__cudart_";

pub fn is_table(variable: &Variable) -> bool {
    variable.name.starts_with(TABLE_PREFIX) && variable.init.is_some()
}

#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// At this offset in the task.
    Task(u32),
    /// At this offset in the task block's shared memory.
    Shared(u32),
    /// In the program's module, at the address that the task holds at this offset.
    Module(u32),
    /// In the program's module, at the address in the added parameter with this number.
    Passed(usize),
}

#[derive(Debug, Default)]
pub struct Layout {
    pub places: HashMap<String, Place>,
    pub params: Vec<Param>,
    pub param_bytes: u32,
    pub variables: Vec<String>,
    pub variables_offset: u32,
    pub tables: Vec<Variable>,
    pub uses_shared: bool,
    pub uses_dynamic_shared: bool,
    pub static_shared_bytes: u32,
    pub dynamic_shared_offset: u32,
    pub local_bytes: u32,
}

/// The parameters alone, which lie where the driver puts them.
pub fn lay_out_params(kernel: &Kernel) -> Result<Layout> {
    let mut all = kernel.variables().chain(&kernel.entry().params);
    if let Some(handle) = all.find(|own| own.ty.is_opaque()) {
        return refuse(NativeReason::Texture, &handle.name);
    }
    let mut layout = Layout::default();
    layout.place_params(&kernel.entry().params)?;
    Ok(layout)
}

/// The parameters, and the variables that stay in the program's module.
pub fn lay_out_arguments(kernel: &Kernel, code: &Code) -> Result<Layout> {
    let mut layout = lay_out_params(kernel)?;
    let is_private =
        |own: &&Variable| matches!(own.space, Space::Reg | Space::Local | Space::Shared);
    if let Some(variable) = code.variables.iter().find(|own| !is_private(own)) {
        return refuse(
            NativeReason::Variable,
            format_args!("{} has no name outside", variable.name),
        );
    }

    layout.place_module_variables(kernel)?;
    Ok(layout)
}

pub fn lay_out_memory(kernel: &Kernel, code: &Code) -> Result<Layout> {
    let mut layout = lay_out_arguments(kernel, code)?;
    let all = || kernel.variables().chain(&code.variables);
    layout.place_shared(all().filter(|variable| variable.space == Space::Shared).collect())?;
    for local in code.variables.iter().filter(|variable| variable.space == Space::Local) {
        if append(&mut layout.local_bytes, local, MAX_LOCAL_BYTES).is_none() {
            return refuse(NativeReason::TooLarge, "over 512 KiB of local memory");
        }
    }
    Ok(layout)
}

/// Moves `end` past the variable and gives its offset, unless that goes over `limit`.
fn append(end: &mut u32, variable: &Variable, limit: u32) -> Option<u32> {
    let offset = end.checked_next_multiple_of(variable.alignment())?;
    *end = offset.checked_add(variable.bytes().try_into().ok()?).filter(|&end| end <= limit)?;
    Some(offset)
}

fn payload_too_large<T>() -> Result<T> {
    let detail =
        format_args!("over {MAX_PAYLOAD_BYTES} bytes of parameters and variable addresses");
    refuse(NativeReason::Parameters, detail)
}

impl Layout {
    fn place_params(&mut self, params: &[Variable]) -> Result<()> {
        for param in params {
            // Above this, the driver's offsets also depend on the GPU.
            if param.alignment() > TASK_ALIGN as u32 {
                let detail = format_args!("a parameter is aligned to {} bytes", param.alignment());
                return refuse(NativeReason::Parameters, detail);
            }
            let points_into = param.pointee.and_then(|pointee| pointee.space);
            if points_into.is_some_and(|space| space != Space::Global) {
                return refuse(
                    NativeReason::Parameters,
                    "a parameter points outside global memory",
                );
            }
            let Some(offset) = append(&mut self.param_bytes, param, MAX_PAYLOAD_BYTES as u32)
            else {
                return payload_too_large();
            };
            self.params.push(Param { offset, bytes: self.param_bytes - offset });
            self.places.insert(param.name.clone(), Place::Task(HEADER_BYTES + offset));
        }
        Ok(())
    }

    fn place_module_variables(&mut self, kernel: &Kernel) -> Result<()> {
        self.variables_offset = self.param_bytes.next_multiple_of(ADDRESS_BYTES);
        for variable in kernel.variables().filter(|variable| variable.space != Space::Shared) {
            let name = &variable.name;
            let is_in_memory = matches!(variable.space, Space::Global | Space::Const);
            if !is_in_memory || variable.linkage == Some(Linkage::Extern) {
                return refuse(
                    NativeReason::Variable,
                    format_args!("{name} is not in this module"),
                );
            }
            if is_table(variable) {
                self.tables.push(Variable {
                    linkage: None,
                    space: Space::Global,
                    ..variable.clone()
                });
                continue;
            }
            let offset = self.variables_offset + self.variables.len() as u32 * ADDRESS_BYTES;
            if offset + ADDRESS_BYTES > MAX_PAYLOAD_BYTES as u32 {
                return payload_too_large();
            }
            self.places.insert(name.clone(), Place::Module(HEADER_BYTES + offset));
            self.variables.push(name.clone());
        }
        Ok(())
    }

    fn place_shared(&mut self, variables: Vec<&Variable>) -> Result<()> {
        self.uses_shared = !variables.is_empty();
        let fits =
            |own: &Variable| own.alignment().is_power_of_two() && own.alignment() <= SHARED_ALIGN;
        if let Some(variable) = variables.iter().find(|own| !fits(own)) {
            let detail =
                format_args!("{} is aligned to {} bytes", variable.name, variable.alignment());
            return refuse(NativeReason::SharedMemory, detail);
        }
        let (dynamic, fixed): (Vec<_>, Vec<_>) =
            variables.into_iter().partition(|variable| variable.linkage == Some(Linkage::Extern));
        for variable in fixed {
            let Some(offset) = append(&mut self.static_shared_bytes, variable, MAX_SHARED_BYTES)
            else {
                let detail = format_args!("over {MAX_SHARED_BYTES} bytes of static shared memory");
                return refuse(NativeReason::SharedMemory, detail);
            };
            self.places.insert(variable.name.clone(), Place::Shared(offset));
        }
        self.uses_dynamic_shared = !dynamic.is_empty();
        let align = dynamic.iter().map(|own| own.alignment()).fold(DYNAMIC_SHARED_ALIGN, u32::max);
        self.dynamic_shared_offset = self.static_shared_bytes.next_multiple_of(align);
        for variable in dynamic {
            self.places.insert(variable.name.clone(), Place::Shared(self.dynamic_shared_offset));
        }
        Ok(())
    }
}
