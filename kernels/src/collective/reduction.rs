//! The one-pass k-way reduction.

use std::ffi::CStr;

use super::{CollectiveLaunch, Element, MAX_BLOCKS, Operation, VECTOR_BYTES, blocks_for};

/// By format, then by operation.
pub(super) const ENTRIES: [[&CStr; 3]; 7] = [
    [c"warpshim_sum_b8", c"warpshim_product_b8", c"warpshim_least_b8"],
    [c"warpshim_sum_b32", c"warpshim_product_b32", c"warpshim_least_b32"],
    [c"warpshim_sum_b64", c"warpshim_product_b64", c"warpshim_least_b64"],
    [c"warpshim_sum_f16", c"warpshim_product_f16", c"warpshim_least_f16"],
    [c"warpshim_sum_bf16", c"warpshim_product_bf16", c"warpshim_least_bf16"],
    [c"warpshim_sum_f32", c"warpshim_product_f32", c"warpshim_least_f32"],
    [c"warpshim_sum_f64", c"warpshim_product_f64", c"warpshim_least_f64"],
];

/// The addresses of a reduction. The operand at `position` is `own`, which may be `to`, and the rest
/// start at `others`, `stride` bytes apart.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Operands {
    pub to: u64,
    pub own: u64,
    pub others: u64,
    pub stride: u64,
    pub position: u32,
    pub ways: u32,
}

/// A reduction kernel's parameter. It mirrors `cuda/collective_layout.cuh`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ReduceArguments {
    pub operands: Operands,
    pub elements: u64,
    pub head: u64,
    pub vectors: u64,
    pub flip: u64,
}

impl ReduceArguments {
    pub fn launch(
        element: Element,
        operation: Operation,
        operands: Operands,
        bytes: u64,
    ) -> CollectiveLaunch<Self> {
        let Operands { to, own, others, stride, .. } = operands;
        let is_congruent = ((to ^ own) | (to ^ others) | stride) % VECTOR_BYTES == 0;
        let head_bytes =
            if is_congruent { bytes.min(to.wrapping_neg() % VECTOR_BYTES) } else { bytes };
        let (elements, head) = (bytes / element.bytes(), head_bytes / element.bytes());
        let vectors = (bytes - head_bytes) / VECTOR_BYTES;
        let (flip, column) = (element.flip(operation), operation.column());
        assert!(column < ENTRIES[0].len(), "no schedule takes an average");
        CollectiveLaunch {
            entry: element.format() * ENTRIES[0].len() + column,
            blocks: blocks_for(vectors.max(head), MAX_BLOCKS),
            parameter: Self { operands, elements, head, vectors, flip },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn head_and_vectors(to: u64, own: u64, bytes: u64) -> (u64, u64) {
        let operands = Operands { to, own, others: to + 4096, stride: 1024, position: 0, ways: 3 };
        let ReduceArguments { head, vectors, .. } =
            ReduceArguments::launch(Element::F32, Operation::Sum, operands, bytes).parameter;
        (head, vectors)
    }

    #[test]
    fn vectors_cover_the_aligned_middle_of_congruent_buffers() {
        assert_eq!(head_and_vectors(0, 256, 100), (0, 6));
        assert_eq!(head_and_vectors(4, 260, 100), (3, 5));
        assert_eq!(head_and_vectors(4, 260, 8), (2, 0));
        assert_eq!(head_and_vectors(4, 256, 100), (25, 0));
    }
}
