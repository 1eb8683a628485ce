//! `cvt`.

use warpshim_ptx::syntax::Type;

use super::float::Float;
use super::integer::Integer;
use super::operands::Decoder;
use crate::code::Compute;
use crate::rounding::{Format, Rounding};

impl Decoder<'_> {
    pub fn convert(&mut self) -> Option<Compute> {
        use Rounding::*;
        let (to, from) = (self.take_type()?, self.take_type()?);
        let integral =
            self.take_from(&[("rni", Nearest), ("rzi", Zero), ("rmi", Down), ("rpi", Up)]);
        // Here `.ftz` concerns only the side that is `f32`.
        let flush = self.take("ftz");
        let input =
            Float::of(from).map(|float| Float { flush: flush && from == Type::F32, ..float });
        let output = match to.is_float() {
            true => Some(Float { flush: flush && to == Type::F32, ..self.take_float(to)? }),
            false => None,
        };
        let (int_in, int_out) = (Integer::of(from), Integer::of(to));
        match (input, output) {
            (None, None) if self.take("sat") => {
                self.simple(from, move |[a]| int_out.clamp(int_in.value(a)) as u64)
            }
            (None, None) => {
                self.simple(from, move |[a]| int_out.value(int_in.value(a) as u64) as u64)
            }
            (None, Some(output)) => self.simple(from, move |[a]| {
                output.finish(output.format.narrow_integer(int_in.value(a), output.rounding))
            }),
            (Some(input), None) => {
                self.take("sat");
                let rounding = integral?;
                let wide = input.format == Format::F64 || int_out.bits == 64;
                let for_nan = u64::from(wide) << (int_out.bits - 1);
                self.simple(from, move |[a]| match rounding.to_integer(input.input(a)) {
                    value if value.is_nan() => int_out.value(for_nan) as u64,
                    value => int_out.clamp(value as i128) as u64,
                })
            }
            (Some(input), Some(output)) => {
                let convert = move |raw| {
                    let value = input.input(raw);
                    let value = integral.map_or(value, |rounding| rounding.to_integer(value));
                    output.finish(output.narrow(value))
                };
                match output.paired {
                    true => {
                        self.simple(from, move |[high, low]| convert(high) << 16 | convert(low))
                    }
                    false => self.simple(from, move |[a]| convert(a)),
                }
            }
        }
    }
}
