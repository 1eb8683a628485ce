//! The assembler may fuse a `mul` and an `add` that have no rounding modifier, and in a body it
//! may choose otherwise than in the entry. This writes one choice out, so that none is left.
//! It is only a guess at the native choice until [`super::confirm_floats`] has passed it.

use std::collections::{HashMap, HashSet};

use crate::analysis::Registers;
use crate::code::{Code, after, ptx, unchanged};
use crate::ineligible::Result;
use crate::kernel::Kernel;
use crate::names::MARK;
use crate::syntax::{Instruction, Operand, Statement, Type};

/// Which products are fused into the sums that use them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fusion(pub u32);

impl Fusion {
    pub const NONE: Self = Self(0);
    fn on(self) -> bool {
        self.0 & 1 != 0
    }
    fn second(self) -> bool {
        self.0 & 2 != 0
    }
    fn shared(self) -> bool {
        self.0 & 4 != 0
    }
    fn any_use(self) -> bool {
        self.0 & 8 != 0
    }
    fn across(self) -> bool {
        self.0 & 16 != 0
    }
}

pub fn has_loose_floats(kernel: &Kernel) -> bool {
    kernel.routines.iter().any(|routine| routine.code.instructions().any(is_loose))
}

fn is_loose(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.as_str(), "add" | "sub" | "mul")
        && instruction.ty().is_some_and(Type::is_float)
        && !instruction.has_any(&["rn", "rz", "rm", "rp"])
}

pub fn pin_floats(kernel: &Kernel, fusion: Fusion) -> Result<Kernel> {
    let mut kernel = kernel.clone();
    for routine in &mut kernel.routines {
        pin(&mut routine.code, fusion)?;
    }
    Ok(kernel)
}

/// A product as an operand of a sum.
#[derive(Clone, Copy)]
struct Term {
    product: usize,
    operand: usize,
    negated: bool,
}

fn pin(code: &mut Code, fusion: Fusion) -> Result<()> {
    let terms = choose_terms(code, fusion);
    let products: HashSet<_> = terms.values().map(|term| term.product).collect();
    code.replace_instructions(|at, mut instruction| {
        if !is_loose(&instruction) {
            return Ok(unchanged(instruction));
        }
        instruction.modifiers.insert(0, "rn".to_owned());
        let (Some(ty), [result, left, right]) = (instruction.ty(), &instruction.operands[..])
        else {
            return Ok(unchanged(instruction));
        };
        let (name, bits) = (ty.name(), ty.bytes() * 8);
        if products.contains(&at) {
            let [a, b] = factors(at);
            let kind = if matches!(ty, Type::F32 | Type::F64) {
                name.to_owned()
            } else {
                format!("b{bits}")
            };
            let copies =
                ptx!(".reg .{kind} {a}, {b}; mov.{kind} {a}, {left}; mov.{kind} {b}, {right};");
            return Ok(after(copies, instruction));
        }
        let Some(term) = terms.get(&at) else { return Ok(unchanged(instruction)) };
        let subtracts = instruction.opcode == "sub";
        let [mut a, b] = factors(term.product);
        let mut addend = (if term.operand == 1 { right } else { left }).to_string();
        let mut code = Vec::new();
        let mut negate = |value: &mut String, tag: &str| -> Result<()> {
            let negative = format!("%{MARK}negative{at}{tag}");
            code.extend(ptx!(".reg .b{bits} {negative}; neg.{name} {negative}, {value};"));
            *value = negative;
            Ok(())
        };
        if term.negated != (subtracts && term.operand == 2) {
            negate(&mut a, "a")?;
        }
        if subtracts && term.operand == 1 {
            negate(&mut addend, "c")?;
        }
        code.extend(ptx!("fma.{} {result}, {a}, {b}, {addend};", instruction.modifiers.join(".")));
        Ok(code)
    })
}

fn factors(product: usize) -> [String; 2] {
    ["a", "b"].map(|which| format!("%{MARK}factor{product}{which}"))
}

fn choose_terms(code: &Code, fusion: Fusion) -> HashMap<usize, Term> {
    let registers = Registers::of(code);
    let blocks = block_numbers(code);
    let mut options: HashMap<usize, Vec<(Term, usize)>> = HashMap::new();
    for (at, product) in
        code.numbered().filter(|(_, own)| fusion.on() && own.opcode == "mul" && is_loose(own))
    {
        if product.guard.is_some() || product.has("sat") {
            continue;
        }
        let mut uses = Vec::new();
        let mut others = 0;
        let mut pending = vec![(at, false)];
        while let Some((writer, negated)) = pending.pop() {
            let Some(name) =
                code.instruction(writer).and_then(|own| own.operands.first()?.as_name())
            else {
                others += 1;
                continue;
            };
            if registers.writers(name).len() != 1 {
                others += 1;
                continue;
            }
            for &reader in registers.readers(name) {
                let Some(user) = code.instruction(reader) else { continue };
                let same_kind =
                    user.modifiers.iter().filter(|own| *own != "sat").eq(&product.modifiers);
                if matches!(registers.copied_at(reader), Some(Operand::Name(_)))
                    && user.guard.is_none()
                {
                    pending.push((reader, negated));
                } else if user.opcode == "neg" && same_kind && user.guard.is_none() {
                    pending.push((reader, !negated));
                } else if is_loose(user)
                    && user.opcode != "mul"
                    && same_kind
                    && (fusion.across() || blocks[reader] == blocks[at] && reader > at)
                {
                    let operand = if user.operands.get(1).and_then(Operand::as_name) == Some(name) {
                        1
                    } else {
                        2
                    };
                    uses.push((reader, Term { product: at, operand, negated }));
                } else {
                    others += 1;
                }
            }
        }
        let total = uses.len() + others;
        if total == 1 || fusion.shared() && others == 0 || fusion.any_use() {
            for (sum, term) in uses {
                options.entry(sum).or_default().push((term, total));
            }
        }
    }
    options
        .into_iter()
        .filter_map(|(sum, terms)| {
            Some((
                sum,
                terms
                    .into_iter()
                    .min_by_key(|(term, total)| {
                        (*total > 1, (term.operand == 2) != fusion.second())
                    })?
                    .0,
            ))
        })
        .collect()
}

fn block_numbers(code: &Code) -> Vec<usize> {
    let mut block = 0;
    code.statements
        .iter()
        .map(|statement| {
            let ends = match statement {
                Statement::Label(_) => true,
                Statement::Instruction(own) => {
                    matches!(own.opcode.as_str(), "bra" | "brx" | "ret" | "exit" | "call")
                }
                _ => false,
            };
            block += usize::from(ends);
            block
        })
        .collect()
}
