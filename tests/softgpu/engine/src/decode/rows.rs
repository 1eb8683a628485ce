//! Computations on whole rows, in loops that the compiler vectorises.

use warpshim_ptx::syntax::Type;

use crate::code::Compute;
use crate::registers::{LANES, Register, Row, Source, Window, mask_where};

/// A type that a lane is read as.
pub trait Input: Copy + 'static {
    /// How a literal operand is understood.
    const TYPE: Type;
    fn from_raw(raw: u64) -> Self;
}

/// A type that a lane is written from.
pub trait Output: Copy + 'static {
    const TYPE: Type;
    fn into_raw(self) -> u64;
}

macro_rules! lane_types {
    ($($rust:ty, $ptx:ident: $from_raw:expr, $into_raw:expr;)*) => {$(
        impl Input for $rust {
            const TYPE: Type = Type::$ptx;

            #[inline]
            fn from_raw(raw: u64) -> Self {
                $from_raw(raw)
            }
        }

        impl Output for $rust {
            const TYPE: Type = Type::$ptx;

            #[inline]
            fn into_raw(self) -> u64 {
                $into_raw(self)
            }
        }
    )*};
}

lane_types! {
    u16, U16: |raw| raw as u16, u64::from;
    u32, U32: |raw| raw as u32, u64::from;
    i32, S32: |raw| raw as i32, |value| value as u64;
    f32, F32: |raw| f32::from_bits(raw as u32), with_one_nan;
    u64, U64: u64::from, u64::from;
    i64, S64: u64::cast_signed, i64::cast_unsigned;
    f64, F64: f64::from_bits, f64::to_bits;
}

#[inline]
fn with_one_nan(value: f32) -> u64 {
    u64::from(if value.is_nan() { 0x7fff_ffff } else { value.to_bits() })
}

impl Output for bool {
    const TYPE: Type = Type::Pred;

    #[inline]
    fn into_raw(self) -> u64 {
        self.into()
    }
}

/// A source that can be read without a copy.
enum Rows {
    Narrow(usize),
    Wide(usize),
    Constant(Box<[Row; 2]>),
}

impl Rows {
    fn of(source: Source) -> Option<Self> {
        Some(match source {
            Source::Register(Register::Narrow(row)) => Self::Narrow(row as usize),
            Source::Register(Register::Wide(row)) => Self::Wide(row as usize),
            Source::Constant(value) => {
                Self::Constant(Box::new([value, value >> 32].map(|half| [half as u32; LANES])))
            }
            _ => return None,
        })
    }

    #[inline]
    fn halves<'a>(&'a self, window: &'a Window) -> [&'a Row; 2] {
        match self {
            Self::Narrow(row) => [&window.rows[*row], &[0; LANES]],
            Self::Wide(row) => [&window.rows[*row], &window.rows[row + 1]],
            Self::Constant(rows) => rows.each_ref(),
        }
    }
}

/// `compute` also sees the garbage of inactive lanes, so it must not panic.
pub fn per_row<I: Input, O: Output, const N: usize>(
    target: Register,
    sources: [Source; N],
    compute: impl Fn([I; N]) -> O + Send + Sync + 'static,
) -> Option<Compute> {
    let sources: Vec<_> = sources.into_iter().map(Rows::of).collect::<Option<_>>()?;
    let sources: [Rows; N] = sources.try_into().ok()?;
    Some(Box::new(move |window, lanes| {
        let inputs: [_; N] = std::array::from_fn(|input| sources[input].halves(window));
        let (mut low, mut high) = ([0; LANES], [0; LANES]);
        for lane in 0..LANES {
            let mut values = [I::from_raw(0); N];
            for (value, [low, high]) in values.iter_mut().zip(&inputs) {
                *value = I::from_raw(u64::from(high[lane]) << 32 | u64::from(low[lane]));
            }
            let raw = compute(values).into_raw();
            (low[lane], high[lane]) = (raw as u32, (raw >> 32) as u32);
        }
        if O::TYPE == Type::Pred {
            return window.set_mask(target, mask_where(|lane| low[lane] != 0), lanes);
        }
        window.write(target, &low, lanes);
        if O::TYPE.bytes() == 8 {
            window.write_high(target, &high, lanes);
        }
    }))
}
