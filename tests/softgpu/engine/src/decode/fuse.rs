//! Contracts a `mul` and an `add` or `sub` that lack rounding suffixes, as ptxas does in an entry.
//!
//! A `mul` fuses if its result has one use, in an `add` or `sub` of the same basic block. If both
//! operands of that qualify, the first does.

use std::collections::{HashMap, HashSet};

use warpshim_ptx::syntax::{Instruction, Type};

use super::body::{Symbol, visit_names};
use super::common::per_row;
use super::operands::Decoder;
use super::per_lane;
use crate::code::Compute;
use crate::registers::{Register, Source};

#[derive(Clone, Copy)]
pub enum Fusion {
    /// The `mul` only saves its factors, which may be overwritten before they are needed.
    Save([Register; 2]),
    /// `product` is the position of the operand that the factors stand for.
    Finish { factors: [Register; 2], product: usize },
}

/// The value that one instruction writes, and where it is read: instruction and operand.
struct Definition {
    position: usize,
    uses: Vec<(usize, usize)>,
}

/// What to do at the position of each instruction that takes part in a fusion.
pub fn plan(decoder: &mut Decoder) -> HashMap<usize, Fusion> {
    let instructions = &decoder.body.instructions;
    let mut pairs = Vec::new();
    for Definition { position, uses } in local_definitions(decoder) {
        if let [(user, operand)] = uses[..]
            && can_fuse(instructions[position].0, instructions[user].0)
        {
            pairs.push((user, operand, position));
        }
    }
    pairs.sort_unstable();
    pairs.dedup_by_key(|&mut (user, ..)| user);
    let mut fusions = HashMap::new();
    for (user, product, position) in pairs {
        let factors = [(); 2].map(|()| decoder.new_register(Type::B64));
        fusions.insert(position, Fusion::Save(factors));
        fusions.insert(user, Fusion::Finish { factors, product });
    }
    fusions
}

fn can_fuse(multiply: &Instruction, sum: &Instruction) -> bool {
    let Some(ty) = multiply.ty().filter(|ty| ty.is_float()) else { return false };
    let only = |instruction: &Instruction, allowed: &[&str]| {
        instruction.modifiers.iter().all(|name| name == ty.name() || allowed.contains(&&**name))
    };
    multiply.opcode == "mul"
        && multiply.guard.is_none()
        && matches!(&*sum.opcode, "add" | "sub")
        && only(multiply, &["ftz"])
        && only(sum, &["ftz", "sat"])
        && multiply.has("ftz") == sum.has("ftz")
}

/// The values that no other basic block can read.
fn local_definitions(decoder: &mut Decoder) -> Vec<Definition> {
    let leaders = leaders(decoder);
    let mut current = HashMap::<Register, Definition>::new();
    let (mut overwritten, mut at_block_end) = (Vec::new(), Vec::new());
    let mut read_across_blocks = HashSet::new();
    for position in 0..decoder.body.instructions.len() {
        if leaders.contains(&position) {
            at_block_end.extend(current.drain());
        }
        decoder.move_to(position);
        let instruction = decoder.instruction();
        let mut written = Vec::new();
        for (index, operand) in instruction.operands.iter().enumerate() {
            let is_result = index == 0 && !matches!(&*instruction.opcode, "st" | "red");
            visit_names(operand, &mut |name| {
                let Some(register) = decoder.register(name) else { return };
                if is_result {
                    written.push(register);
                }
                // A guarded write may keep the old value, which is a use of it.
                if !is_result || instruction.guard.is_some() {
                    match current.get_mut(&register) {
                        Some(definition) => definition.uses.push((position, index)),
                        None => _ = read_across_blocks.insert(register),
                    }
                }
            });
        }
        for register in written {
            overwritten.extend(current.insert(register, Definition { position, uses: Vec::new() }));
        }
    }
    at_block_end.extend(current);
    at_block_end.retain(|(register, _)| !read_across_blocks.contains(register));
    overwritten.extend(at_block_end.into_iter().map(|(_, definition)| definition));
    overwritten.retain(|definition| definition.uses.iter().all(|&(_, operand)| operand > 0));
    overwritten
}

/// The positions at which basic blocks start.
fn leaders(decoder: &Decoder) -> HashSet<usize> {
    let mut leaders = HashSet::new();
    for (position, &(instruction, scope)) in decoder.body.instructions.iter().enumerate() {
        if !matches!(&*instruction.opcode, "bra" | "brx" | "ret" | "exit") {
            continue;
        }
        leaders.insert(position + 1);
        let find = |name: &str| decoder.body.find(name, scope).map(|(symbol, _)| symbol);
        let label = |name: &str| match find(name) {
            Some(Symbol::Label(target)) => Some(target),
            _ => None,
        };
        for operand in &instruction.operands {
            visit_names(operand, &mut |name| match find(name) {
                Some(Symbol::Table(names)) => {
                    leaders.extend(names.iter().filter_map(|name| label(name)));
                }
                _ => leaders.extend(label(name)),
            });
        }
    }
    leaders
}

impl Decoder<'_> {
    pub fn fused(&mut self, fusion: Fusion) -> Option<Compute> {
        let ty = self.take_type()?;
        let plain = self.modifiers.is_empty();
        let (float, sources) = (self.take_float(ty)?, self.sources::<2>(ty)?);
        let (factors, product) = match fusion {
            Fusion::Finish { factors, product } => (factors, product),
            Fusion::Save(factors) => {
                return Some(Box::new(move |window, lanes| {
                    for (factor, source) in factors.into_iter().zip(sources) {
                        window.write(factor, &window.read(source), lanes);
                        window.write_high(factor, &window.read_high(source), lanes);
                    }
                }));
            }
        };
        let second = if self.instruction().opcode == "sub" { -1.0 } else { 1.0 };
        let (product_sign, addend_sign, addend) = match product {
            1 => (1.0, second, sources[1]),
            _ => (second, 1.0, sources[0]),
        };
        let target = self.target()?;
        let sources = [Source::Register(factors[0]), Source::Register(factors[1]), addend];
        Some(match ty {
            Type::F32 if plain => per_row(target, sources, move |[a, b, c]: [f32; 3]| {
                (a * product_sign as f32).mul_add(b, c * addend_sign as f32)
            }),
            _ => per_lane([target], sources, move |raw| {
                let signed = |[a, b, c]: [f64; 3]| [a * product_sign, b, c * addend_sign];
                [float.apply(raw, |terms| float.multiply_add(signed(terms)))]
            }),
        })
    }
}
