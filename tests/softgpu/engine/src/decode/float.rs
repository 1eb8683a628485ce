//! Floating-point arithmetic, for every type and modifier.

use warpshim_ptx::syntax::Type;

use super::operands::Decoder;
use crate::code::Compute;
use crate::rounding::{Format, Rounding};

/// A float type with the modifiers that govern its inputs and results.
#[derive(Clone, Copy, PartialEq)]
pub struct Float {
    pub format: Format,
    /// Two values in a register.
    pub paired: bool,
    pub rounding: Rounding,
    pub flush: bool,
    pub saturate: bool,
    pub relu: bool,
}

impl Float {
    pub fn of(ty: Type) -> Option<Self> {
        let format = match ty {
            Type::F16 | Type::F16x2 => Format::F16,
            Type::Bf16 | Type::Bf16x2 => Format::BF16,
            Type::F32 | Type::F32x2 => Format::F32,
            Type::F64 => Format::F64,
            _ => return None,
        };
        let (paired, rounding) = (ty.bytes() * 8 > format.bits(), Rounding::Nearest);
        Some(Self { format, paired, rounding, flush: false, saturate: false, relu: false })
    }

    /// The sign bit of each value in a register.
    pub fn signs(self) -> u64 {
        let sign = self.format.sign();
        if self.paired { sign | sign << self.format.bits() } else { sign }
    }

    pub fn input(self, bits: u64) -> f64 {
        self.format.widen(if self.flush { self.format.flush(bits) } else { bits })
    }

    pub fn narrow(self, value: f64) -> u64 {
        self.format.narrow(value, self.rounding)
    }

    /// Applies `.ftz`, `.sat` and `.relu` to a rounded result.
    pub fn finish(self, bits: u64) -> u64 {
        let bits = if self.flush { self.format.flush(bits) } else { bits };
        if !self.saturate && !self.relu {
            return bits;
        }
        match self.format.widen(bits) {
            value if self.saturate && value > 1.0 => self.narrow(1.0),
            value if self.saturate && (value.is_nan() || value <= 0.0) => 0,
            value if self.relu && value <= 0.0 => 0,
            _ => bits,
        }
    }

    /// Runs `compute`, which gives rounded bits, on the one or two values of each register.
    pub fn apply<const N: usize>(self, raw: [u64; N], compute: impl Fn([f64; N]) -> u64) -> u64 {
        let at = |shift| self.finish(compute(raw.map(|bits| self.input(bits >> shift)))) << shift;
        if self.paired { at(0) | at(self.format.bits()) } else { at(0) }
    }

    pub fn add(self, a: f64, b: f64) -> u64 {
        self.multiply_add([a, 1.0, b])
    }

    pub fn multiply_add(self, [a, b, c]: [f64; 3]) -> u64 {
        self.format.multiply_add(a, b, c, self.rounding)
    }
}

impl Decoder<'_> {
    pub fn take_rounding(&mut self) -> Option<Rounding> {
        use Rounding::*;
        self.take_from(&[("rn", Nearest), ("rz", Zero), ("rm", Down), ("rp", Up)])
    }

    pub fn take_float(&mut self, ty: Type) -> Option<Float> {
        Some(Float {
            rounding: self.take_rounding().unwrap_or(Rounding::Nearest),
            flush: self.take("ftz"),
            saturate: self.take("sat"),
            relu: self.take("relu"),
            ..Float::of(ty)?
        })
    }

    pub fn float(&mut self, opcode: &str) -> Option<Compute> {
        let ty = self.take_type()?;
        let float = self.take_float(ty)?;
        let Float { format, rounding, .. } = float;
        if self.take_any(&["approx", "full"]).is_some() {
            return self.approximate(opcode, ty, float);
        }
        match opcode {
            "add" => self.on_floats(ty, float, move |[a, b]| float.add(a, b)),
            "sub" => self.on_floats(ty, float, move |[a, b]| float.add(a, -b)),
            "mul" => self.on_floats(ty, float, move |[a, b]| format.multiply(a, b, rounding)),
            "fma" | "mad" => self.on_floats(ty, float, move |terms| float.multiply_add(terms)),
            "div" => self.on_floats(ty, float, move |[a, b]| format.divide(a, b, rounding)),
            "rcp" => self.on_floats(ty, float, move |[a]| format.divide(1.0, a, rounding)),
            "sqrt" => self.on_floats(ty, float, move |[a]| format.square_root(a, rounding)),
            "neg" => self.on_floats(ty, float, move |[a]| float.narrow(-a)),
            "abs" => self.on_floats(ty, float, move |[a]| float.narrow(a.abs())),
            "copysign" => self.simple(ty, move |[a, b]| a & float.signs() | b & !float.signs()),
            "min" | "max" => {
                let (least, keep_nan) = (opcode == "min", self.take("NaN"));
                self.on_floats(ty, float, move |[a, b]| {
                    float.narrow(match (a.is_nan(), b.is_nan()) {
                        (false, false) if a.total_cmp(&b).is_lt() == least => a,
                        (false, false) => b,
                        (a_is_nan, _) if a_is_nan == keep_nan => a,
                        _ => b,
                    })
                })
            }
            _ => None,
        }
    }

    /// These are within the documented error, but not the hardware's very bits.
    fn approximate(&mut self, opcode: &str, ty: Type, float: Float) -> Option<Compute> {
        let function: fn(f64) -> f64 = match opcode {
            "div" => return self.on_floats(ty, float, move |[a, b]| float.narrow(a / b)),
            "rcp" => f64::recip,
            "sqrt" => f64::sqrt,
            "rsqrt" => |a| a.sqrt().recip(),
            "sin" => f64::sin,
            "cos" => f64::cos,
            "lg2" => f64::log2,
            "ex2" => f64::exp2,
            "tanh" => f64::tanh,
            _ => return None,
        };
        self.on_floats(ty, float, move |[a]| float.narrow(function(a)))
    }

    fn on_floats<const N: usize>(
        &mut self,
        ty: Type,
        float: Float,
        compute: impl Fn([f64; N]) -> u64 + Send + Sync + 'static,
    ) -> Option<Compute> {
        self.simple(ty, move |raw| float.apply(raw, &compute))
    }
}
