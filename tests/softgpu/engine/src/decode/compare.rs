//! Comparison and selection.

use std::cmp::Ordering;

use warpshim_ptx::syntax::Type;

use super::float::Float;
use super::integer::Integer;
use super::operands::Decoder;
use super::per_lane;
use crate::code::Compute;
use crate::registers::{Register, Source, blend};

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

/// The outcomes for which each relation holds.
const RELATIONS: [(&str, u8); 18] = [
    ("eq", EQUAL),
    ("ne", LESS | GREATER),
    ("lt", LESS),
    ("le", LESS | EQUAL),
    ("gt", GREATER),
    ("ge", GREATER | EQUAL),
    ("lo", LESS),
    ("ls", LESS | EQUAL),
    ("hi", GREATER),
    ("hs", GREATER | EQUAL),
    ("equ", EQUAL | UNORDERED),
    ("neu", LESS | GREATER | UNORDERED),
    ("ltu", LESS | UNORDERED),
    ("leu", LESS | EQUAL | UNORDERED),
    ("gtu", GREATER | UNORDERED),
    ("geu", GREATER | EQUAL | UNORDERED),
    ("num", LESS | EQUAL | GREATER),
    ("nan", UNORDERED),
];

impl Decoder<'_> {
    pub fn comparison(&mut self, opcode: &str) -> Option<Compute> {
        let ty = self.take_type()?;
        match opcode {
            "selp" => self.select(ty),
            "setp" => {
                let (sources, test) = (self.compared(ty)?, self.test(ty)?);
                Some(per_lane(self.target_pair()?, sources, move |raw| test(raw).map(u64::from)))
            }
            "set" => {
                let compared = self.take_type()?;
                let paired = Float::of(compared).is_some_and(|float| float.paired);
                let ones = if paired { 0xffff } else { u64::MAX };
                let truth = Float::of(ty).map_or(ones, |float| float.narrow(1.0));
                let (sources, test) = (self.compared(compared)?, self.test(compared)?);
                Some(per_lane([self.target()?], sources, move |raw| {
                    let [low, high] = test(raw).map(|holds| u64::from(holds) * truth);
                    [if paired { high << 16 | low } else { low }]
                }))
            }
            "slct" => {
                let compared = self.take_type()?;
                let order = self.order(compared);
                let sources = [self.source(1, ty)?, self.source(2, ty)?, self.source(3, compared)?];
                Some(per_lane([self.target()?], sources, move |[a, b, c]| {
                    [if order(c, 0).is_some_and(Ordering::is_ge) { a } else { b }]
                }))
            }
            _ => self.classify(ty),
        }
    }

    fn select(&mut self, ty: Type) -> Option<Compute> {
        let (target, [a, b]) = (self.target()?, [self.source(1, ty)?, self.source(2, ty)?]);
        let condition = self.source(3, Type::Pred)?;
        Some(Box::new(move |window, lanes| {
            let chosen = window.mask(condition);
            let mut row = window.read(b);
            blend(&mut row, &window.read(a), chosen);
            window.write(target, &row, lanes);
            if let Register::Wide(_) = target {
                let mut row = window.read_high(b);
                blend(&mut row, &window.read_high(a), chosen);
                window.write_high(target, &row, lanes);
            }
        }))
    }

    fn order(&mut self, ty: Type) -> impl Fn(u64, u64) -> Option<Ordering> + use<> {
        let flush = self.take("ftz");
        let (float, int) = (Float::of(ty).map(|float| Float { flush, ..float }), Integer::of(ty));
        move |a, b| match float {
            Some(float) => float.input(a).partial_cmp(&float.input(b)),
            None => Some(int.value(a).cmp(&int.value(b))),
        }
    }

    /// The two results of `setp`: of the test and its negation, or of the two halves of a pair.
    fn test(&mut self, ty: Type) -> Option<impl Fn([u64; 3]) -> [bool; 2] + use<>> {
        let (outcomes, order) = (self.take_from(&RELATIONS)?, self.order(ty));
        let paired = Float::of(ty).is_some_and(|float| float.paired);
        let combine: fn(bool, bool) -> bool = match self.take_any(&["and", "or", "xor"]) {
            Some("and") => |a, b| a & b,
            Some("or") => |a, b| a | b,
            Some(_) => |a, b| a ^ b,
            None => |a, _| a,
        };
        let holds = move |a, b| {
            let outcome = match order(a, b) {
                Some(Ordering::Less) => LESS,
                Some(Ordering::Equal) => EQUAL,
                Some(Ordering::Greater) => GREATER,
                None => UNORDERED,
            };
            outcomes & outcome != 0
        };
        Some(move |[a, b, other]: [u64; 3]| {
            let first = holds(a, b);
            let second = if paired { holds(a >> 16, b >> 16) } else { !first };
            [first, second].map(|result| combine(result, other != 0))
        })
    }

    fn compared(&mut self, ty: Type) -> Option<[Source; 3]> {
        let other = match self.operand(3) {
            Some(operand) => self.as_source(operand, Type::Pred)?,
            None => Source::Constant(0),
        };
        Some([self.source(1, ty)?, self.source(2, ty)?, other])
    }

    fn classify(&mut self, ty: Type) -> Option<Compute> {
        let format = Float::of(ty)?.format;
        let classes = ["finite", "infinite", "number", "notanumber", "normal", "subnormal"];
        // The second argument says that the value is subnormal. To PTX, zero is normal.
        let test: fn(f64, bool) -> bool = match self.take_any(&classes)? {
            "finite" => |value, _| value.is_finite(),
            "infinite" => |value, _| value.is_infinite(),
            "number" => |value, _| !value.is_nan(),
            "notanumber" => |value, _| value.is_nan(),
            "normal" => |value, subnormal| value.is_finite() && !subnormal,
            _ => |_, subnormal| subnormal,
        };
        self.simple(ty, move |[a]| {
            let value = format.widen(a);
            test(value, value != 0.0 && a & format.infinity() == 0).into()
        })
    }
}
