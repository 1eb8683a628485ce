//! Contracts `mul` with `add` and `sub` where they lack rounding suffixes, as ptxas does in an entry.
//!
//! A product fuses if all its uses, through any `mov` or `neg`, are sums in its own basic block.
//! Where a sum could take either operand, a product with one use wins, and then the first.

use std::collections::{HashMap, HashSet};

use warpshim_ptx::syntax::{Instruction, Operand, Type};

use super::body::{Symbol, visit_names};
use super::operands::Decoder;
use super::per_lane;
use super::rows::per_row;
use crate::code::Compute;
use crate::registers::{Register, Source};

#[derive(Clone, Copy)]
pub enum Fusion {
    /// The `mul` only saves its factors, which may be overwritten before they are needed.
    Save([Register; 2]),
    Finish([Register; 2], Term),
}

/// A product as an operand of a sum.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    sum: usize,
    operand: usize,
    negated: bool,
}

/// What to do at the position of each instruction that takes part in a fusion.
pub fn plan(decoder: &mut Decoder) -> HashMap<usize, Fusion> {
    let mut products: Vec<_> = Uses::trace(decoder).terms.into_iter().collect();
    products.sort_unstable_by_key(|(_, terms)| (terms.len() > 1, terms[0]));
    let mut fusions = HashMap::new();
    for (product, terms) in products {
        let sums: HashSet<_> = terms.iter().map(|term| term.sum).collect();
        if sums.len() == terms.len() && !sums.iter().any(|sum| fusions.contains_key(sum)) {
            let factors = [(); 2].map(|()| decoder.new_register(Type::B64));
            fusions.insert(product, Fusion::Save(factors));
            fusions.extend(terms.into_iter().map(|term| (term.sum, Fusion::Finish(factors, term))));
        }
    }
    fusions
}

/// Products are known by their positions.
#[derive(Default)]
struct Uses {
    terms: HashMap<usize, Vec<Term>>,
    needed_rounded: HashSet<usize>,
    /// What this basic block has written: a product and whether it is negated, or anything else.
    written: HashMap<Register, Option<(usize, bool)>>,
    read_across_blocks: HashSet<Register>,
}

impl Uses {
    fn trace(decoder: &mut Decoder) -> Self {
        let (leaders, mut uses, mut left) = (leaders(decoder), Self::default(), Vec::new());
        for position in 0..decoder.body.instructions.len() {
            if leaders.contains(&position) {
                left.extend(uses.written.drain());
            }
            decoder.move_to(position);
            uses.step(decoder);
        }
        left.extend(uses.written.drain());
        left.retain(|(register, _)| uses.read_across_blocks.contains(register));
        uses.needed_rounded.extend(left.iter().filter_map(|(_, held)| Some((*held)?.0)));
        uses.terms.retain(|product, _| !uses.needed_rounded.contains(product));
        uses
    }

    fn step(&mut self, decoder: &mut Decoder) {
        let (instruction, position) = (decoder.instruction(), decoder.position);
        let is_product = instruction.opcode == "mul" && is_loose(instruction, instruction, "ftz");
        let mut result = is_product.then_some((position, false));
        let mut targets = Vec::new();
        for (index, operand) in instruction.operands.iter().enumerate() {
            let is_target = index == 0 && !matches!(&*instruction.opcode, "st" | "red");
            visit_names(operand, &mut |name| {
                let Some(register) = decoder.register(name) else { return };
                targets.extend(is_target.then_some(register));
                // A guarded write may keep the old value, which is a use of it.
                if is_target && instruction.guard.is_none() {
                    return;
                }
                let Some(&held) = self.written.get(&register) else {
                    self.read_across_blocks.insert(register);
                    return;
                };
                let Some((product, negated)) = held else { return };
                let alike = is_loose(instruction, decoder.body.instructions[product].0, "sat");
                let whole = |operand: &Operand| matches!(operand, Operand::Name(_));
                let copies = instruction.guard.is_none() && instruction.operands.iter().all(whole);
                match &*instruction.opcode {
                    "add" | "sub" if alike && !is_target => {
                        let term = Term { sum: position, operand: index, negated };
                        self.terms.entry(product).or_default().push(term);
                    }
                    "neg" if alike && copies => result = Some((product, !negated)),
                    "mov" if copies => result = held,
                    _ => _ = self.needed_rounded.insert(product),
                }
            });
        }
        let result = result.filter(|_| instruction.guard.is_none());
        self.written.extend(targets.into_iter().map(|target| (target, result)));
    }
}

/// Whether `instruction` has just the float type and `.ftz` of `product`, and perhaps `extra`.
fn is_loose(instruction: &Instruction, product: &Instruction, extra: &str) -> bool {
    let Some(ty) = product.ty().filter(|ty| ty.is_float()) else { return false };
    instruction.has("ftz") == product.has("ftz")
        && instruction.modifiers.iter().all(|name| [ty.name(), "ftz", extra].contains(&&**name))
}

/// Besides branches, these are fences, and what ptxas expands into code with branches or calls.
fn ends_block(instruction: &Instruction) -> bool {
    let (has, ty) = (|name| instruction.has(name), instruction.ty().unwrap_or(Type::B32));
    match &*instruction.opcode {
        "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "membar" | "fence" => true,
        "div" | "rem" if !ty.is_float() => ty.bytes() != 4,
        "div" | "rcp" | "sqrt" => !has("approx") && !has("full"),
        "rsqrt" => ty == Type::F64 && !has("ftz"),
        "st" => instruction.guard.is_some(),
        _ => false,
    }
}

/// The positions at which basic blocks start.
fn leaders(decoder: &Decoder) -> HashSet<usize> {
    let mut leaders = HashSet::new();
    for (position, &(instruction, scope)) in decoder.body.instructions.iter().enumerate() {
        if !ends_block(instruction) {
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
        let (factors, term) = match fusion {
            Fusion::Finish(factors, term) => (factors, term),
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
        let own = if term.negated { -1.0 } else { 1.0 };
        let (product_sign, addend_sign, addend) = match term.operand {
            1 => (own, second, sources[1]),
            _ => (own * second, 1.0, sources[0]),
        };
        let target = self.target()?;
        let sources = [Source::Register(factors[0]), Source::Register(factors[1]), addend];
        Some(match ty {
            Type::F32 if plain => per_row(target, sources, move |[a, b, c]: [f32; 3]| {
                (a * product_sign as f32).mul_add(b, c * addend_sign as f32)
            })?,
            _ => per_lane([target], sources, move |raw| {
                let signed = |[a, b, c]: [f64; 3]| [a * product_sign, b, c * addend_sign];
                [float.apply(raw, |terms| float.multiply_add(signed(terms)))]
            }),
        })
    }
}
