//! Older cubins do not record their assembler's options. Their instructions tell of those that
//! matter: fusing turns multiplies and adds into fewer, other ones, and folding removes them.

use std::collections::BTreeMap;

/// From sm_70 on an instruction has this size, and its operation is in the low bits.
const INSTRUCTION_BYTES: usize = 16;
const OPERATION_MASK: u16 = 0x1FF;
/// FMUL, FADD, FFMA, DMUL, DADD, DFMA and MUFU. The half-precision ones double as moves, so they
/// say nothing.
const OPERATIONS: [u16; 7] = [0x20, 0x21, 0x23, 0x28, 0x29, 0x2B, 0x108];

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
