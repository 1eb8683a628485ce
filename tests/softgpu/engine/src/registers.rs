//! A warp's registers: one row of 32 lanes for each 32 bits, and one mask for each predicate.

use std::array::from_fn;

pub const LANES: usize = 32;
pub type Row = [u32; LANES];
pub type WideRow = [u64; LANES];
/// One bit for each lane.
pub type Mask = u32;

/// The positions of the set bits, lowest first.
pub fn each(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

const LANE_BITS: Row = {
    let mut bits = [0; LANES];
    let mut lane = 0;
    while lane < LANES {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

/// The lanes for which `test` holds.
pub fn mask_where(test: impl Fn(usize) -> bool) -> Mask {
    (0..LANES).fold(0, |mask, lane| mask | if test(lane) { LANE_BITS[lane] } else { 0 })
}

/// Copies `lanes` of `from`.
#[inline]
pub fn blend(into: &mut Row, from: &Row, lanes: Mask) {
    fn blend_some(into: &mut Row, from: &Row, lanes: Mask) {
        for lane in 0..LANES {
            let chosen = u32::from(lanes & LANE_BITS[lane] != 0).wrapping_neg();
            into[lane] = from[lane] & chosen | into[lane] & !chosen;
        }
    }
    match lanes {
        Mask::MAX => *into = *from,
        1 => into[0] = from[0],
        _ => blend_some(into, from, lanes),
    }
}

/// The value of `row`, if it is the same in all of `lanes`.
fn agreed(row: &Row, lanes: Mask) -> Option<u32> {
    let first = row[lanes.trailing_zeros() as usize % LANES];
    let same = match lanes {
        Mask::MAX => row.iter().fold(0, |differing, value| differing | value ^ first) == 0,
        _ => lanes.is_power_of_two() || lanes & mask_where(|lane| row[lane] != first) == 0,
    };
    same.then_some(first)
}

/// A register by its position in its function's window. Past a value's width, a row holds anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Register {
    Narrow(u32),
    /// The low row; the high one follows it.
    Wide(u32),
    Predicate(u32),
    /// `_`
    Sink,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Register(Register),
    /// The negation of a predicate.
    Not(u32),
    Constant(u64),
}

/// The registers of one call.
pub struct Window<'a> {
    pub rows: &'a mut [Row],
    pub predicates: &'a mut [Mask],
}

impl Window<'_> {
    /// The lanes in which `source` is true.
    #[inline]
    pub fn mask(&self, source: Source) -> Mask {
        match source {
            Source::Register(Register::Predicate(index)) => self.predicates[index as usize],
            Source::Not(index) => !self.predicates[index as usize],
            _ => self.nonzero(source),
        }
    }

    fn nonzero(&self, source: Source) -> Mask {
        let row = self.read(source);
        mask_where(|lane| row[lane] != 0)
    }

    /// The value of `source`, if it is the same in all of `lanes`.
    pub fn uniform(&self, source: Source, lanes: Mask) -> Option<u64> {
        let half = |row: u32| agreed(&self.rows[row as usize], lanes).map(u64::from);
        match source {
            Source::Constant(value) => Some(value),
            Source::Register(Register::Narrow(row)) => half(row),
            Source::Register(Register::Wide(row)) => Some(half(row)? | half(row + 1)? << 32),
            _ => agreed(&self.read(source), lanes).map(u64::from),
        }
    }

    pub fn set_uniform(&mut self, target: Register, value: u64, lanes: Mask) {
        self.write(target, &[value as u32; LANES], lanes);
        self.write_high(target, &[(value >> 32) as u32; LANES], lanes);
    }

    pub fn set_mask(&mut self, target: Register, value: Mask, lanes: Mask) {
        match target {
            Register::Predicate(index) => {
                let predicate = &mut self.predicates[index as usize];
                *predicate = *predicate & !lanes | value & lanes;
            }
            _ => self.write(target, &LANE_BITS.map(|bit| u32::from(value & bit != 0)), lanes),
        }
    }

    pub fn read(&self, source: Source) -> Row {
        match source {
            Source::Register(Register::Narrow(row) | Register::Wide(row)) => {
                self.rows[row as usize]
            }
            Source::Constant(value) => [value as u32; LANES],
            Source::Register(Register::Sink) => [0; LANES],
            Source::Register(Register::Predicate(_)) | Source::Not(_) => {
                let mask = self.mask(source);
                from_fn(|lane| u32::from(mask & LANE_BITS[lane] != 0))
            }
        }
    }

    /// The upper 32 bits.
    pub fn read_high(&self, source: Source) -> Row {
        match source {
            Source::Register(Register::Wide(row)) => self.rows[row as usize + 1],
            Source::Constant(value) => [(value >> 32) as u32; LANES],
            _ => [0; LANES],
        }
    }

    pub fn read_wide(&self, source: Source) -> WideRow {
        let (low, high) = (self.read(source), self.read_high(source));
        from_fn(|lane| u64::from(high[lane]) << 32 | u64::from(low[lane]))
    }

    /// Leaves the upper half of a wide register alone.
    #[inline]
    pub fn write(&mut self, target: Register, values: &Row, lanes: Mask) {
        match target {
            Register::Narrow(row) | Register::Wide(row) => {
                blend(&mut self.rows[row as usize], values, lanes);
            }
            Register::Predicate(_) => self.write_predicate(target, values, lanes),
            Register::Sink => {}
        }
    }

    #[inline(never)]
    fn write_predicate(&mut self, target: Register, values: &Row, lanes: Mask) {
        self.set_mask(target, mask_where(|lane| values[lane] & 1 != 0), lanes);
    }

    #[inline]
    pub fn write_high(&mut self, target: Register, values: &Row, lanes: Mask) {
        if let Register::Wide(row) = target {
            blend(&mut self.rows[row as usize + 1], values, lanes);
        }
    }

    pub fn write_wide(&mut self, target: Register, values: &WideRow, lanes: Mask) {
        self.write(target, &from_fn(|lane| values[lane] as u32), lanes);
        self.write_high(target, &from_fn(|lane| (values[lane] >> 32) as u32), lanes);
    }
}
