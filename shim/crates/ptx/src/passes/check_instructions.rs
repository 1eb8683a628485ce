//! The allow-list. What is not on it stays native, whatever it is; the rest of this file only
//! finds a good name for the reason.

use std::collections::HashSet;

use warpshim_common::NativeReason as Reason;

use super::compute_indices::is_index;
use crate::code::Code;
use crate::ineligible::{Result, refuse};
use crate::kernel::Kernel;
use crate::syntax::{Instruction, Space, Statement, Type};

/// These turn registers into registers, or steer one thread, whatever their modifiers.
const PLAIN: &str = "abs add addc and bfe bfi bfind bmsk bra brev brx clz cnot copysign cos \
    createpolicy cvt div dp2a dp4a ex2 exit fma fns lg2 lop3 mad mad24 madc max min mov mul mul24 \
    nanosleep neg not or popc prmt rcp rem ret rsqrt sad selp set setp shf shl shr sin slct sqrt \
    sub subc szext tanh testp trap xor \
    vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 \
    vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4";
/// [`super::check_sync_points`] looks closer at these.
const SYNC_POINTS: &str = "bar barrier match redux shfl vote";
const MEMORY: &str = "atom cvta fence isspacep ld ldu membar prefetch prefetchu red st";
const MEMORY_MODIFIERS: &str = "const global local param param::entry param::func shared \
    shared::cta to v2 v4 v8 weak volatile relaxed acquire release acq_rel sc cta gpu gl sys \
    ca cg cs lu cv wb wt nc add and cas dec exch inc max min or xor noftz";
/// These mean the same in a task. Lanes keep their places, so lane numbers do.
const SPECIAL_REGISTERS: &str = "%laneid %lanemask_eq %lanemask_ge %lanemask_gt %lanemask_le \
    %lanemask_lt %clock %clock_hi %clock64 %globaltimer %globaltimer_lo %globaltimer_hi";
/// These wait for nothing outside their warp and poll no memory.
const SELF_CONTAINED: &str = "activemask ldmatrix mma movmatrix stmatrix tex tld4 txq wmma";
const ATTRIBUTES: &str = "maxntid reqntid minnctapersm maxnctapersm maxnreg";

pub(super) fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|own| own == word)
}

pub fn check_instructions(kernel: &Kernel, code: &Code) -> Result<()> {
    check_mnemonics(kernel, code, |own| {
        is_allowed(own) || own.opcode == "activemask" || may_read_array(own)
    })?;
    check_space_queries(code)?;
    check_names(kernel, code, "")
}

/// Whether it reads a texture, which may be one over a CUDA array. `tex1Dfetch` is only for linear
/// memory, which an earlier task may have written behind the texture cache.
pub fn may_read_array(instruction: &Instruction) -> bool {
    let coordinates = instruction.ty();
    let is_fetch = instruction.has("1d") && coordinates == Some(Type::S32);
    matches!(instruction.opcode.as_str(), "tex" | "tld4" | "txq") && !is_fetch
}

/// Refuses a kernel that might wait, or take SMs, in a way that [`super::check_loops`] cannot see.
pub fn check_is_self_contained(kernel: &Kernel, code: &Code) -> Result<()> {
    check_mnemonics(kernel, code, |own| {
        let is_plain_copy = own.opcode == "cp" && !own.has_any(&["bulk", "mbarrier"]);
        is_allowed(own) || is_plain_copy || listed(SELF_CONTAINED, &own.opcode)
    })
}

pub(super) fn check_mnemonics(
    kernel: &Kernel,
    code: &Code,
    is_allowed: fn(&Instruction) -> bool,
) -> Result<()> {
    for name in kernel.entry().attributes.iter().map(|attribute| &attribute.name) {
        if !listed(ATTRIBUTES, name) {
            let reason =
                if name.contains("cluster") { Reason::Cooperative } else { Reason::Instruction };
            return refuse(reason, format_args!(".{name}"));
        }
    }
    let mut mnemonics = HashSet::new();
    for instruction in code.instructions() {
        if mnemonics.insert((&instruction.opcode, &instruction.modifiers))
            && !is_allowed(instruction)
        {
            return refuse(reason_against(instruction), instruction.mnemonic());
        }
    }
    Ok(())
}

pub(super) fn is_allowed(Instruction { opcode, modifiers, .. }: &Instruction) -> bool {
    let is_known = |modifier: &String| {
        let is_cache_hint = modifier.starts_with("L1") || modifier.starts_with("L2");
        is_cache_hint || Type::from_name(modifier).is_some() || listed(MEMORY_MODIFIERS, modifier)
    };
    listed(PLAIN, opcode)
        || listed(SYNC_POINTS, opcode) && !modifiers.iter().any(|own| own == "cluster")
        || listed(MEMORY, opcode) && modifiers.iter().all(is_known)
}

fn reason_against(instruction: &Instruction) -> Reason {
    let mentions = |word| instruction.modifiers.iter().any(|modifier| modifier.contains(word));
    match instruction.opcode.as_str() {
        "tex" | "tld4" | "txq" | "istypep" | "suld" | "sust" | "sured" | "suq" => Reason::Texture,
        "mma" | "wmma" | "wgmma" | "tcgen05" | "ldmatrix" | "stmatrix" | "movmatrix" => {
            Reason::TensorCore
        }
        "call" => Reason::IndirectCall,
        "cp" | "mbarrier" | "tensormap" => Reason::AsyncCopy,
        "mapa" | "getctarank" | "griddepcontrol" | "clusterlaunchcontrol" => Reason::Cooperative,
        _ if mentions("async") => Reason::AsyncCopy,
        _ if mentions("cluster") => Reason::Cooperative,
        _ => Reason::Instruction,
    }
}

/// Parameters and constants move to other spaces, which `isspacep` could tell.
pub fn check_space_queries(code: &Code) -> Result<()> {
    let moves = |own: &Instruction| matches!(own.space(), Some(Space::Param | Space::Const));
    let has_moved_pointer = code.instructions().any(|own| own.opcode == "cvta" && moves(own));
    match code
        .instructions()
        .find(|own| own.opcode == "isspacep" && (has_moved_pointer || moves(own)))
    {
        Some(query) => refuse(Reason::Instruction, query.mnemonic()),
        None => Ok(()),
    }
}

/// `more_registers` lists special registers that are allowed besides the usual ones.
pub(super) fn check_names(kernel: &Kernel, code: &Code, more_registers: &str) -> Result<()> {
    let declarations = code.declarations();
    let symbols = kernel.variables().chain(&kernel.entry().params).map(|own| own.name.as_str());
    let mut known: HashSet<_> = code.statements.iter().filter_map(Statement::label).collect();
    known.extend(symbols.chain(SPECIAL_REGISTERS.split(' ')).chain(["_"]));
    known.extend(more_registers.split_whitespace());

    let is_known =
        |name: &str| declarations.get(name).is_some() || known.contains(name) || is_index(name);
    let Some(name) = code.instructions().flat_map(Instruction::names).find(|name| !is_known(name))
    else {
        return Ok(());
    };
    if name.starts_with("%envreg") || name.contains("cluster") && name.starts_with('%') {
        refuse(Reason::Cooperative, name)
    } else if name.starts_with('%') {
        refuse(Reason::SpecialRegister, name)
    } else if kernel.original.functions().any(|function| function.name == name) {
        refuse(Reason::IndirectCall, format_args!("takes the address of {name}"))
    } else {
        refuse(Reason::Unreadable, format_args!("{name} is not declared"))
    }
}
