//! Integer arithmetic, done in 128 bits for every type.

use warpshim_ptx::syntax::Type;

use super::operands::Decoder;
use super::per_lane;
use crate::code::Compute;
use crate::registers::{Register, Source};

#[derive(Clone, Copy)]
pub struct Integer {
    pub bits: u32,
    pub signed: bool,
}

impl Integer {
    pub fn of(ty: Type) -> Self {
        let signed = matches!(ty, Type::S8 | Type::S16 | Type::S32 | Type::S64);
        Self { bits: ty.bytes() * 8, signed }
    }

    /// The value of the low bits of `raw`.
    pub fn value(self, raw: u64) -> i128 {
        let spare = 64 - self.bits;
        match self.signed {
            true => ((raw << spare) as i64 >> spare).into(),
            false => (raw << spare >> spare).into(),
        }
    }

    pub fn unsigned(self, raw: u64) -> u64 {
        Self { signed: false, ..self }.value(raw) as u64
    }

    pub fn clamp(self, value: i128) -> i128 {
        let least = if self.signed { -1 << (self.bits - 1) } else { 0 };
        value.clamp(least, least + (1 << self.bits) - 1)
    }
}

impl Decoder<'_> {
    pub fn integer(&mut self, opcode: &str) -> Option<Compute> {
        let ty = self.take_type()?;
        let int = Integer::of(ty);
        if matches!(opcode, "addc" | "subc" | "madc") || self.instruction().has("cc") {
            return self.with_carry(opcode, ty);
        }
        let saturate = matches!(opcode, "add" | "sub" | "mad" | "mad24") && self.take("sat");
        let limit = move |value| if saturate { int.clamp(value) } else { value };
        match opcode {
            "add" => self.on_values(ty, move |[a, b]| limit(a + b)),
            "sub" => self.on_values(ty, move |[a, b]| limit(a - b)),
            "neg" => self.on_values(ty, |[a]| -a),
            "abs" => self.on_values(ty, |[a]| a.abs()),
            "sad" => self.on_values(ty, |[a, b, c]| (a - b).abs() + c),
            // The hardware's answer to a division by zero is all ones.
            "div" => self.on_values(ty, |[a, b]| a.checked_div(b).unwrap_or(-1)),
            "rem" => self.on_values(ty, |[a, b]| a.checked_rem(b).unwrap_or(-1)),
            "min" | "max" => {
                let floor = if self.take("relu") { 0 } else { i128::MIN };
                let pick = if opcode == "min" { i128::min } else { i128::max };
                self.on_values(ty, move |[a, b]| pick(a, b).max(floor))
            }
            "mul" | "mul24" => {
                let (product, _) = self.product(opcode, int)?;
                self.simple(ty, move |[a, b]| product(a, b) as u64)
            }
            "mad" | "mad24" => {
                let (product, sum) = self.product(opcode, int)?;
                self.simple(ty, move |[a, b, c]| {
                    limit(product(a, b).wrapping_add(sum.value(c))) as u64
                })
            }
            "dp4a" | "dp2a" => self.dot_product(opcode, ty),
            _ => None,
        }
    }

    fn on_values<const N: usize>(
        &mut self,
        ty: Type,
        compute: impl Fn([i128; N]) -> i128 + Send + Sync + 'static,
    ) -> Option<Compute> {
        let int = Integer::of(ty);
        self.simple(ty, move |inputs| compute(inputs.map(|raw| int.value(raw))) as u64)
    }

    /// The part of a product that the modifiers ask for, and its type.
    fn product(
        &mut self,
        opcode: &str,
        int: Integer,
    ) -> Option<(impl Fn(u64, u64) -> i128 + use<>, Integer)> {
        let (factor, high) = match opcode.ends_with("24") {
            true => (Integer { bits: 24, ..int }, 16),
            false => (int, int.bits),
        };
        let (shift, bits) = match self.take_any(&["lo", "hi", "wide"])? {
            "lo" => (0, int.bits),
            "hi" => (high, int.bits),
            _ => (0, (int.bits <= 32).then_some(int.bits * 2)?),
        };
        let product = move |a, b| factor.value(a).wrapping_mul(factor.value(b)) >> shift;
        Some((product, Integer { bits, ..int }))
    }

    fn with_carry(&mut self, opcode: &str, ty: Type) -> Option<Compute> {
        let int = Integer::of(ty);
        let carry_out = if self.take("cc") { Self::CARRY } else { Register::Sink };
        let targets = [self.target()?, carry_out];
        let (opcode, carry_in) = match opcode.strip_suffix('c') {
            Some(plain) => (plain, Source::Register(Self::CARRY)),
            None => (opcode, Source::Constant(0)),
        };
        let sign = if opcode == "sub" { -1 } else { 1 };
        let sum = move |a, b, carry| {
            let [a, b, carry] = [int.unsigned(a), int.unsigned(b), carry].map(i128::from);
            let sum = a + sign * (b + carry);
            [sum as u64, u64::from(sum >> int.bits != 0)]
        };
        match opcode {
            "add" | "sub" => {
                let [a, b] = self.sources(ty)?;
                Some(per_lane(targets, [a, b, carry_in], move |[a, b, carry]| sum(a, b, carry)))
            }
            "mad" => {
                let ((product, _), [a, b, c]) = (self.product(opcode, int)?, self.sources(ty)?);
                Some(per_lane(targets, [a, b, c, carry_in], move |[a, b, c, carry]| {
                    sum(product(a, b) as u64, c, carry)
                }))
            }
            _ => None,
        }
    }

    fn dot_product(&mut self, opcode: &str, ty: Type) -> Option<Compute> {
        let (terms, first_byte) = match opcode {
            "dp4a" => (4, 0),
            _ => (2, self.take_from(&[("lo", 0), ("hi", 2)])?),
        };
        let left = Integer { bits: 32 / terms, ..Integer::of(ty) };
        let right = Integer { bits: 8, ..Integer::of(self.take_type()?) };
        self.simple(ty, move |[a, b, c]| {
            let term =
                |at| left.value(a >> (at * left.bits)) * right.value(b >> ((first_byte + at) * 8));
            c.wrapping_add((0..terms).map(term).sum::<i128>() as u64)
        })
    }
}
