//! Logic, shifts and bit fields.

use warpshim_ptx::syntax::Type;

use super::integer::Integer;
use super::operands::Decoder;
use crate::code::Compute;

/// For each mode of `prmt`, the selectors that the two low bits of its operand stand for.
const PERMUTATIONS: [(&str, [u64; 4]); 6] = [
    ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
    ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
    ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
    ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
    ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
    ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
];

const NOT_FOUND: u64 = u32::MAX as u64;

impl Decoder<'_> {
    pub fn bitwise(&mut self, opcode: &str) -> Option<Compute> {
        let ty = self.take_type()?;
        let int = Integer::of(ty);
        let spare = 64 - int.bits;
        match opcode {
            "and" => self.simple(ty, |[a, b]| a & b),
            "or" => self.simple(ty, |[a, b]| a | b),
            "xor" => self.simple(ty, |[a, b]| a ^ b),
            "not" => self.simple(ty, |[a]| !a),
            "cnot" => self.simple(ty, move |[a]| (int.unsigned(a) == 0).into()),
            "lop3" => self.simple(ty, look_up),
            "shl" => self.simple(ty, |[a, by]| a.unbounded_shl(by as u32)),
            "shr" => self.simple(ty, move |[a, by]| int.value(a).unbounded_shr(by as u32) as u64),
            "popc" => self.simple(ty, move |[a]| int.unsigned(a).count_ones().into()),
            "clz" => self.simple(ty, move |[a]| (int.unsigned(a).leading_zeros() - spare).into()),
            "brev" => self.simple(ty, move |[a]| a.reverse_bits() >> spare),
            "bfe" => self.simple(ty, move |[a, start, length]| extract(int, a, start, length)),
            "bfi" => self.simple(ty, |[field, base, start, length]| {
                let start = start as u32 & 0xff;
                let mask = ones(length & 0xff).unbounded_shl(start);
                base & !mask | field.unbounded_shl(start) & mask
            }),
            "bfind" => {
                let as_shift = self.take("shiftamt");
                self.simple(ty, move |[a]| {
                    let value = int.value(a);
                    let position = (if value < 0 { !value } else { value }).checked_ilog2();
                    let report = |at| if as_shift { int.bits - 1 - at } else { at };
                    position.map_or(NOT_FOUND, |at| report(at).into())
                })
            }
            "prmt" => {
                let mode = self.take_from(&PERMUTATIONS);
                self.simple(ty, move |[a, b, c]| {
                    permute(join(a, b), mode.map_or(c, |selectors| selectors[c as usize % 4]))
                })
            }
            "fns" => self.simple(ty, |[mask, base, offset]| {
                nth_set_bit(mask as u32, base as u32, offset as i32).map_or(NOT_FOUND, u64::from)
            }),
            _ => self.bounded(opcode, ty),
        }
    }

    /// Those whose bit positions either wrap at 32 or are clamped to it.
    fn bounded(&mut self, opcode: &str, ty: Type) -> Option<Compute> {
        let wrap = self.take_from(&[("wrap", true), ("clamp", false)])?;
        let bound = move |raw: u64| if wrap { raw % 32 } else { (raw as u32).min(32).into() };
        let signed = Integer::of(ty).signed;
        match opcode {
            "shf" if self.take("l") => {
                self.simple(ty, move |[a, b, by]| join(a, b) << bound(by) >> 32)
            }
            "shf" if self.take("r") => self.simple(ty, move |[a, b, by]| join(a, b) >> bound(by)),
            "bmsk" => self.simple(ty, move |[start, length]| ones(bound(length)) << bound(start)),
            "szext" => self.simple(ty, move |[a, bits]| match bound(bits) as u32 {
                0 => 0,
                bits => Integer { bits, signed }.value(a) as u64,
            }),
            _ => None,
        }
    }
}

fn ones(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

fn join(low: u64, high: u64) -> u64 {
    high << 32 | low & ones(32)
}

fn look_up([a, b, c, table]: [u64; 4]) -> u64 {
    let term = |row: u64| {
        let side = |input: u64, bit| if row & bit == 0 { !input } else { input };
        side(a, 4) & side(b, 2) & side(c, 1)
    };
    (0..8).filter(|row| table >> row & 1 == 1).fold(0, |result, row| result | term(row))
}

fn extract(int: Integer, a: u64, start: u64, length: u64) -> u64 {
    let shifted = int.value(a).unbounded_shr(start as u32 & 0xff) as u64;
    match (length as u32 & 0xff).min(64) {
        0 => 0,
        bits => Integer { bits, ..int }.value(shifted) as u64,
    }
}

fn permute(bytes: u64, selectors: u64) -> u64 {
    let pick = |position: u64| {
        let selector = selectors >> (position * 4);
        let byte = (bytes >> (selector % 8 * 8)) as u8;
        if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
    };
    u32::from_le_bytes([0, 1, 2, 3].map(pick)).into()
}

fn nth_set_bit(mask: u32, base: u32, offset: i32) -> Option<u32> {
    let set = |position: &u32| mask.unbounded_shr(*position) & 1 == 1;
    let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
    match offset {
        0 => Some(base).filter(set),
        1.. => (base..32).filter(set).nth(skipped),
        _ => (0..=base.min(31)).rev().filter(set).nth(skipped),
    }
}
