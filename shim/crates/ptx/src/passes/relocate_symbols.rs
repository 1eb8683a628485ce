//! Points every use of a parameter or variable at its new place. A task's parameters move to shared memory.
//! Constants are read as global memory, since nothing ever invalidates the constant cache.

use warpshim_common::NativeReason;

use super::lay_out_memory::{Layout, Place};
use crate::body::{SHARED, TASK};
use crate::code::{Code, after, ptx};
use crate::ineligible::{Result, refuse};
use crate::kernel::Kernel;
use crate::names::MARK;
use crate::syntax::{Function, Instruction, Operand, Space, Statement, Type, Variable};

/// Hold an address from one instruction to the next.
const NARROW: &str = "%$$narrow";
const WIDE: &str = "%$$wide";

pub fn relocate_symbols(code: &mut Code, kernel: &Kernel, layout: &Layout) -> Result<()> {
    code.variables.retain(|variable| variable.space != Space::Shared);
    code.extend(ptx!(".reg .b32 {NARROW}; .reg .b64 {WIDE};"));
    code.replace_instructions(|_, mut instruction| {
        check_addresses_have_symbols(&instruction, kernel, layout)?;
        let setup = relocate_operand(&mut instruction, layout)?;
        match instruction.space() {
            Some(Space::Param) => instruction.set_space(Space::Shared),
            Some(Space::Const) => instruction.set_space(Space::Global),
            _ => {}
        }
        Ok(after(setup, instruction))
    })
}

/// For a kernel that stays one, in a module of its own. Gives its entry, which takes the address of each of
/// the layout's variables.
pub fn pass_variables(code: &mut Code, kernel: &Kernel, layout: &Layout) -> Result<Function> {
    let mut entry = kernel.entry().clone();
    let numbered = layout.variables.iter().cloned().zip(0..);
    entry
        .params
        .extend(numbered.clone().map(|(_, at)| Variable::new(Space::Param, Type::U64, passed(at))));
    let places = numbered.map(|(name, at)| (name, Place::Passed(at))).collect();
    let moved = Layout { places, ..Layout::default() };
    code.extend(ptx!(".reg .b64 {WIDE};"));
    code.replace_instructions(|_, mut instruction| {
        if instruction.space() == Some(Space::Const) {
            check_addresses_have_symbols(&instruction, kernel, &moved)?;
            instruction.set_space(Space::Global);
        }
        Ok(after(relocate_operand(&mut instruction, &moved)?, instruction))
    })?;
    Ok(entry)
}

fn passed(number: usize) -> String {
    format!("{MARK}variable_{number}")
}

/// An address that does not come from a symbol would still point at the old place.
fn check_addresses_have_symbols(
    instruction: &Instruction,
    kernel: &Kernel,
    layout: &Layout,
) -> Result<()> {
    let is_literal = |operand: &Operand| matches!(operand, Operand::Address { base: None, .. });
    let is_absolute = instruction.operands.iter().any(is_literal);
    let is_query = matches!(instruction.opcode.as_str(), "isspacep" | "cvta");
    let lacks_symbol = match instruction.space() {
        Some(Space::Shared) => is_absolute || !layout.uses_shared && !is_query,
        Some(Space::Const) => is_absolute || kernel.stores_constant_addresses,
        Some(Space::Param | Space::Local) => is_absolute,
        _ => false,
    };
    if lacks_symbol {
        let detail =
            format_args!("{} may use an address that cannot be moved", instruction.mnemonic());
        return refuse(NativeReason::Variable, detail);
    }
    Ok(())
}

/// Gives the statements that must come first.
fn relocate_operand(instruction: &mut Instruction, layout: &Layout) -> Result<Vec<Statement>> {
    let place_in = |operand: &Operand| {
        operand.names().iter().find_map(|name| layout.places.get(*name).copied())
    };
    let operands = instruction.operands.iter().enumerate();
    let found: Vec<_> = operands.filter_map(|(index, own)| Some((index, place_in(own)?))).collect();
    let relocated = match found[..] {
        [] => return Ok(Vec::new()),
        [(index, place)] => {
            relocate(instruction, index, place)?.map(|relocated| (index, relocated))
        }
        _ => None,
    };
    let Some((index, (setup, operand))) = relocated else {
        return refuse(
            NativeReason::Variable,
            format_args!("cannot move the address in {instruction}"),
        );
    };
    instruction.operands[index] = operand;
    Ok(setup)
}

type Relocated = Option<(Vec<Statement>, Operand)>;

fn relocate(instruction: &Instruction, index: usize, place: Place) -> Result<Relocated> {
    let takes_address = matches!(instruction.opcode.as_str(), "mov" | "cvta" | "cvt");
    match instruction.operands[index] {
        Operand::Address { offset, .. } => access(place, offset, instruction.space()),
        Operand::Name(_) if takes_address => address(place, 0, instruction.ty()),
        Operand::Offset(_, offset) if takes_address => address(place, offset, instruction.ty()),
        _ => Ok(None),
    }
}

fn access(place: Place, offset: i64, space: Option<Space>) -> Result<Relocated> {
    let (setup, base, start) = match (place, space) {
        (Place::Task(start), Some(Space::Param)) => (vec![], TASK, start),
        (Place::Shared(start), Some(Space::Shared)) => (vec![], SHARED, start),
        (Place::Module(at), _) => (ptx!("ld.shared.u64 {WIDE}, [{TASK}+{at}];"), WIDE, 0),
        (Place::Passed(at), _) => (ptx!("ld.param.u64 {WIDE}, [{}];", passed(at)), WIDE, 0),
        _ => return Ok(None),
    };
    let offset = offset.wrapping_add(start.into());
    Ok(Some((setup, Operand::Address { base: Some(base.to_owned()), offset })))
}

fn address(place: Place, offset: i64, ty: Option<Type>) -> Result<Relocated> {
    let (mut setup, narrow) = match place {
        Place::Task(start) => (ptx!("add.u32 {NARROW}, {TASK}, {start};"), true),
        Place::Shared(start) => (ptx!("add.u32 {NARROW}, {SHARED}, {start};"), true),
        Place::Module(at) => (ptx!("ld.shared.u64 {WIDE}, [{TASK}+{at}];"), false),
        Place::Passed(at) => (ptx!("ld.param.u64 {WIDE}, [{}];", passed(at)), false),
    };
    let (register, bits) = match (ty.map(Type::bytes), narrow) {
        (Some(4), true) => (NARROW, 32),
        (Some(8), true) => {
            setup.extend(ptx!("cvt.u64.u32 {WIDE}, {NARROW};"));
            (WIDE, 64)
        }
        (Some(8), false) => (WIDE, 64),
        _ => return Ok(None),
    };
    if offset != 0 {
        setup.extend(ptx!("add.s{bits} {register}, {register}, {offset};"));
    }
    Ok(Some((setup, Operand::Name(register.to_owned()))))
}
