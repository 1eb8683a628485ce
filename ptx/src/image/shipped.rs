//! Older cubins do not record whether they were assembled with `--fmad false`. Their instructions
//! tell: fusing turns multiplies and adds into fewer, other ones.

use std::collections::BTreeMap;

/// From sm_70 on an instruction has this size, and its operation is in the low bits.
const INSTRUCTION_BYTES: usize = 16;
const OPERATION_MASK: u16 = 0x1FF;
/// FMUL, FADD, FFMA, DMUL, DADD and DFMA. The half-precision ones double as moves, so say nothing.
const OPERATIONS: [u16; 6] = [0x20, 0x21, 0x23, 0x28, 0x29, 0x2B];

/// How many of each float instruction some machine code has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloatCounts([usize; OPERATIONS.len()]);

/// By kernel.
pub type Shipped = BTreeMap<String, FloatCounts>;

impl FloatCounts {
    pub fn of<'a>(texts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut counts = Self::default();
        for instruction in texts.into_iter().flat_map(|text| text.chunks_exact(INSTRUCTION_BYTES)) {
            let operation = u16::from_le_bytes([instruction[0], instruction[1]]) & OPERATION_MASK;
            if let Some(index) = OPERATIONS.iter().position(|&own| own == operation) {
                counts.0[index] += 1;
            }
        }
        counts
    }
}
