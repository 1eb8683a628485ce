//! A kernel, rewritten to run any part of its grid on any GPU.

use std::ffi::CStr;

use crate::analysis::Footprint;
use crate::body::Param;
use crate::code::ptx;
use crate::ineligible::Result;
use crate::syntax::{Function, Item, Linkage, Module, Space, Type, Variable, Version};

const SET: &str = "st.global.u32 [%flag], %serial;";
/// Faults by a store to the first page, in which nothing is ever mapped.
const FAULT_UNLESS_SET: &str = "
    ld.volatile.global.u32 %found, [%flag];
    setp.eq.u32 %skips, %found, %serial;
    @%skips ret;
    mul.wide.u32 %flag, %thread, 4;
    st.volatile.global.u32 [%flag], %serial;";

#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    /// A module with the entry, under its own name, and the kernels that take a [`CompletionFlags`]. The entry
    /// has six more 32-bit parameters: the index of the piece's first block, and the whole grid's size.
    pub ptx: String,
    pub max_registers: Option<u32>,
    /// The kernel's own parameters, without those six.
    pub params: Vec<Param>,
    pub param_bytes: u32,
    /// The offsets of the 64-bit words among the parameters from which the kernel forms addresses.
    pub pointers: Vec<u32>,
    /// Variables that must be copied from the program's module before the piece runs.
    pub mirrors: Vec<String>,
    pub footprint: Footprint,
}

/// One flag for each GPU that must have finished its piece of a split launch.
///
/// A fault in a piece is an error of another context, which the program would never see. So each GPU
/// sets its flag after its piece, unless that has faulted, and the program's own stream then faults if
/// a flag is missing.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CompletionFlags {
    /// The address of the flags, which are 32-bit words.
    pub address: u64,
    /// A bit for each flag to set or check.
    pub expected: u32,
    /// The value of a flag that is set. It counts the launches that use these flags.
    pub serial: u32,
}

impl CompletionFlags {
    pub const MAX_GPUS: u32 = u32::BITS;
    pub const SET: &CStr = c"warpshim_set_flag";
    pub const CHECK: &CStr = c"warpshim_check_flags";
}

/// A module of its own for rewritten kernels.
pub(crate) fn module(
    original: &Module,
    newest: Version,
    variables: impl IntoIterator<Item = Variable>,
    entries: impl IntoIterator<Item = Function>,
) -> Module {
    let pragmas = original.items.iter().filter(|item| matches!(item, Item::Pragma(_))).cloned();
    let items = pragmas.chain(variables.into_iter().map(Item::Variable));
    Module {
        version: original.version.min(newest),
        target: original.target.clone(),
        address_size: original.address_size,
        items: items.chain(entries.into_iter().map(Item::Function)).collect(),
    }
}

pub(crate) fn flag_kernels() -> Result<[Function; 2]> {
    Ok([
        flag_kernel(CompletionFlags::SET, SET)?,
        flag_kernel(CompletionFlags::CHECK, FAULT_UNLESS_SET)?,
    ])
}

/// A kernel that takes [`CompletionFlags`], and runs `action` on one thread for each expected flag.
fn flag_kernel(name: &CStr, action: &str) -> Result<Function> {
    let body = ptx!(
        ".reg .pred %skips; .reg .b32 %thread, %expected, %serial, %found; .reg .b64 %flag;
        ld.param.u64 %flag, [flags];
        ld.param.v2.u32 {{%expected, %serial}}, [flags+8];
        mov.u32 %thread, %tid.x;
        bfe.u32 %expected, %expected, %thread, 1;
        setp.eq.u32 %skips, %expected, 0;
        @%skips ret;
        mad.wide.u32 %flag, %thread, 4, %flag;
        {action}
        ret;"
    );
    let (align, dims) = (
        Some(align_of::<CompletionFlags>() as u32),
        vec![Some(size_of::<CompletionFlags>() as u64)],
    );
    Ok(Function {
        linkage: Some(Linkage::Visible),
        is_entry: true,
        name: name.to_string_lossy().into_owned(),
        returns: vec![],
        params: vec![Variable { align, dims, ..Variable::new(Space::Param, Type::B8, "flags") }],
        attributes: vec![],
        body: Some(body),
    })
}
