//! The most frequent instructions, done a row at a time for speed.
//! Each has the meaning that the general decoder would give it.

use warpshim_ptx::syntax::Type;

use super::operands::Decoder;
use super::rows::{Input, Output, per_row};
use crate::code::Compute;
use crate::registers::{Mask, Register};

/// Like `<`, but -0 comes before 0.
fn precedes(a: f32, b: f32) -> bool {
    (a < b) | ((a == b) & a.is_sign_negative() & b.is_sign_positive())
}

impl Decoder<'_> {
    fn rows<I: Input, O: Output, const N: usize>(
        &mut self,
        compute: impl Fn([I; N]) -> O + Send + Sync + 'static,
    ) -> Option<Compute> {
        // Only a conversion may have a register wider than its result, which it must then extend.
        let wide = |target: &Register| matches!(target, Register::Wide(_));
        let target = self.target().filter(|target| wide(target) == (size_of::<O>() == 8))?;
        per_row(target, self.sources(I::TYPE)?, compute)
    }

    fn masks<const N: usize>(&mut self, compute: fn([Mask; N]) -> Mask) -> Option<Compute> {
        let (target, sources) = (self.target()?, self.sources(Type::Pred)?);
        Some(Box::new(move |window, lanes| {
            window.set_mask(target, compute(sources.map(|source| window.mask(source))), lanes);
        }))
    }

    fn ordered<I: Input + PartialOrd>(&mut self, relation: &str) -> Option<Compute> {
        match relation {
            "eq" => self.rows(|[a, b]: [I; 2]| a == b),
            "ne" if !I::TYPE.is_float() => self.rows(|[a, b]: [I; 2]| a != b),
            "lt" => self.rows(|[a, b]: [I; 2]| a < b),
            "le" => self.rows(|[a, b]: [I; 2]| a <= b),
            "gt" => self.rows(|[a, b]: [I; 2]| a > b),
            "ge" => self.rows(|[a, b]: [I; 2]| a >= b),
            _ => None,
        }
    }

    pub fn common(&mut self) -> Option<Compute> {
        let modifiers = self.modifiers.clone();
        match (self.instruction().opcode.as_str(), &modifiers[..]) {
            ("setp", [relation, "s32"]) => self.ordered::<i32>(relation),
            ("setp", [relation, "u32" | "b32"]) => self.ordered::<u32>(relation),
            ("setp", [relation, "s64"]) => self.ordered::<i64>(relation),
            ("setp", [relation, "u64" | "b64"]) => self.ordered::<u64>(relation),
            ("setp", [relation, "f32"]) => self.ordered::<f32>(relation),
            ("setp", ["eq", "s16" | "u16" | "b16"]) => self.rows(|[a, b]: [u16; 2]| a == b),
            ("setp", ["ne", "s16" | "u16" | "b16"]) => self.rows(|[a, b]: [u16; 2]| a != b),
            ("and", ["b16"]) => self.common_32("and", "b32"),
            ("and", ["pred"]) => self.masks(|[a, b]| a & b),
            ("or", ["pred"]) => self.masks(|[a, b]| a | b),
            ("xor", ["pred"]) => self.masks(|[a, b]| a ^ b),
            ("not", ["pred"]) => self.masks(|[a]| !a),
            ("cvt", ["s64", "s32"]) => self.rows(|[a]: [i32; 1]| i64::from(a)),
            ("cvt", ["u64", "u32"]) => self.rows(|[a]: [u32; 1]| u64::from(a)),
            ("cvt", ["u32", "u16"] | ["u16", "u32"]) => self.rows(|[a]: [u16; 1]| a),
            ("cvt", ["u32", "u64"]) => self.rows(|[a]: [u32; 1]| a),
            ("cvt", ["rn", "f32", "s32"]) => self.rows(|[a]: [i32; 1]| a as f32),
            ("cvt", ["rn", "f32", "u32"]) => self.rows(|[a]: [u32; 1]| a as f32),
            ("cvt", ["rn", "f32", "f64"]) => self.rows(|[a]: [f64; 1]| a as f32),
            (opcode, ["f32"] | ["rn", "f32"]) => self.common_f32(opcode),
            (opcode, ["f64"] | ["rn", "f64"]) => self.common_f64(opcode),
            (opcode, ["s32" | "u32" | "b32"]) => self.common_32(opcode, modifiers[0]),
            (opcode, ["s64" | "u64" | "b64"]) => self.common_64(opcode, modifiers[0]),
            (opcode, [part, ty]) => self.common_product(opcode, part, ty),
            _ => None,
        }
    }

    fn common_f32(&mut self, opcode: &str) -> Option<Compute> {
        match opcode {
            "add" => self.rows(|[a, b]: [f32; 2]| a + b),
            "sub" => self.rows(|[a, b]: [f32; 2]| a - b),
            "mul" => self.rows(|[a, b]: [f32; 2]| a * b),
            "div" => self.rows(|[a, b]: [f32; 2]| a / b),
            "fma" => self.rows(|[a, b, c]: [f32; 3]| a.mul_add(b, c)),
            "sqrt" => self.rows(|[a]: [f32; 1]| a.sqrt()),
            "neg" => self.rows(|[a]: [f32; 1]| -a),
            "abs" => self.rows(|[a]: [f32; 1]| a.abs()),
            "min" => self.rows(|[a, b]: [f32; 2]| if precedes(a, b) || b.is_nan() { a } else { b }),
            "max" => self.rows(|[a, b]: [f32; 2]| if precedes(b, a) || b.is_nan() { a } else { b }),
            _ => None,
        }
    }

    fn common_f64(&mut self, opcode: &str) -> Option<Compute> {
        match opcode {
            "add" => self.rows(|[a, b]: [f64; 2]| a + b),
            "sub" => self.rows(|[a, b]: [f64; 2]| a - b),
            "mul" => self.rows(|[a, b]: [f64; 2]| a * b),
            "fma" => self.rows(|[a, b, c]: [f64; 3]| a.mul_add(b, c)),
            _ => None,
        }
    }

    fn common_32(&mut self, opcode: &str, ty: &str) -> Option<Compute> {
        match (opcode, ty) {
            ("add", _) => self.rows(|[a, b]: [u32; 2]| a.wrapping_add(b)),
            ("sub", _) => self.rows(|[a, b]: [u32; 2]| a.wrapping_sub(b)),
            ("and", _) => self.rows(|[a, b]: [u32; 2]| a & b),
            ("or", _) => self.rows(|[a, b]: [u32; 2]| a | b),
            ("xor", _) => self.rows(|[a, b]: [u32; 2]| a ^ b),
            ("not", _) => self.rows(|[a]: [u32; 1]| !a),
            ("shl", _) => self.rows(|[a, by]: [u32; 2]| a.unbounded_shl(by)),
            ("shr", "s32") => self.rows(|[a, by]: [i32; 2]| a.unbounded_shr(by as u32)),
            ("shr", _) => self.rows(|[a, by]: [u32; 2]| a.unbounded_shr(by)),
            ("neg", _) => self.rows(|[a]: [u32; 1]| a.wrapping_neg()),
            ("min", "s32") => self.rows(|[a, b]: [i32; 2]| a.min(b)),
            ("max", "s32") => self.rows(|[a, b]: [i32; 2]| a.max(b)),
            ("min", "u32") => self.rows(|[a, b]: [u32; 2]| a.min(b)),
            ("max", "u32") => self.rows(|[a, b]: [u32; 2]| a.max(b)),
            _ => None,
        }
    }

    fn common_64(&mut self, opcode: &str, ty: &str) -> Option<Compute> {
        match (opcode, ty) {
            ("add", _) => self.rows(|[a, b]: [u64; 2]| a.wrapping_add(b)),
            ("sub", _) => self.rows(|[a, b]: [u64; 2]| a.wrapping_sub(b)),
            ("and", _) => self.rows(|[a, b]: [u64; 2]| a & b),
            ("or", _) => self.rows(|[a, b]: [u64; 2]| a | b),
            ("xor", _) => self.rows(|[a, b]: [u64; 2]| a ^ b),
            ("shl", _) => self.rows(|[a, by]: [u64; 2]| a.unbounded_shl(by as u32)),
            ("shr", "u64") => self.rows(|[a, by]: [u64; 2]| a.unbounded_shr(by as u32)),
            _ => None,
        }
    }

    fn common_product(&mut self, opcode: &str, part: &str, ty: &str) -> Option<Compute> {
        match (opcode, part, ty) {
            ("mul", "lo", "s32" | "u32") => self.rows(|[a, b]: [u32; 2]| a.wrapping_mul(b)),
            ("mul", "lo", "s64" | "u64") => self.rows(|[a, b]: [u64; 2]| a.wrapping_mul(b)),
            ("mul", "wide", "s32") => self.rows(|[a, b]: [i32; 2]| i64::from(a) * i64::from(b)),
            ("mul", "wide", "u32") => self.rows(|[a, b]: [u32; 2]| u64::from(a) * u64::from(b)),
            ("mad", "lo", "s64" | "u64") => {
                self.rows(|[a, b, c]: [u64; 3]| a.wrapping_mul(b).wrapping_add(c))
            }
            ("mad", "lo", "s32" | "u32") => {
                self.rows(|[a, b, c]: [u32; 3]| a.wrapping_mul(b).wrapping_add(c))
            }
            _ => None,
        }
    }
}
