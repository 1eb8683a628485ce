//! The types and operations that collectives reduce with.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    I8,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Sum,
    Product,
    Min,
    Max,
    /// Only the direct kernel has it.
    Average,
}

impl Operation {
    pub(super) const fn column(self) -> usize {
        match self {
            Self::Sum => 0,
            Self::Product => 1,
            Self::Min | Self::Max => 2,
            Self::Average => 3,
        }
    }
}

impl Element {
    pub const fn bytes(self) -> u64 {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub(super) const fn format(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 0,
            Self::I32 | Self::U32 => 1,
            Self::I64 | Self::U64 => 2,
            Self::F16 => 3,
            Self::Bf16 => 4,
            Self::F32 => 5,
            Self::F64 => 6,
        }
    }

    /// The bits to flip, so that the least float or unsigned integer is the one that is wanted.
    pub(super) fn flip(self, operation: Operation) -> u64 {
        let (sign, is_max) = (1 << (8 * self.bytes() - 1), operation == Operation::Max);
        match self {
            Self::U8 | Self::U32 | Self::U64 if is_max => sign | (sign - 1),
            Self::I8 | Self::I32 | Self::I64 if is_max => sign - 1,
            Self::I8 | Self::I32 | Self::I64 => sign,
            _ if is_max => sign,
            _ => 0,
        }
    }
}
