//! The copying of equal blocks from the scratch to their places in the output.

use std::array;
use std::ffi::CStr;

use super::{CollectiveLaunch, MAX_BLOCKS, VECTOR_BYTES, blocks_for, reduction};

/// By the logarithm of the bytes in an access.
pub(super) const ENTRIES: [&CStr; 5] = [
    c"warpshim_permute_1",
    c"warpshim_permute_2",
    c"warpshim_permute_4",
    c"warpshim_permute_8",
    c"warpshim_permute_16",
];

/// The sources travel as the kernel's parameter, so a permutation needs no memory on the device.
pub const MAX_MOVES: usize = 256;
/// For a place that is left as it is.
pub const NO_SOURCE: u32 = u32::MAX;

/// A permutation kernel's parameter. It mirrors `cuda/collective_layout.cuh`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PermuteArguments {
    pub to: u64,
    pub stride: u64,
    pub from: u64,
    pub block_bytes: u64,
    pub moves: u64,
    pub sources: [u32; MAX_MOVES],
}

impl PermuteArguments {
    /// The launches after which place `i`, of those `stride` apart from `to` on, holds block `sources[i]` of `from`.
    pub fn launches(
        [to, stride]: [u64; 2],
        [from, block_bytes]: [u64; 2],
        sources: &[Option<u32>],
    ) -> impl Iterator<Item = CollectiveLaunch<Self>> {
        let width = (to | stride | from | block_bytes | VECTOR_BYTES).trailing_zeros();
        (0..).step_by(MAX_MOVES).zip(sources.chunks(MAX_MOVES)).map(move |(first, batch)| {
            let sources =
                array::from_fn(|it| batch.get(it).copied().flatten().unwrap_or(NO_SOURCE));
            let (to, moves) = (to + first * stride, batch.len() as u64);
            CollectiveLaunch {
                entry: reduction::ENTRIES.as_flattened().len() + width as usize,
                blocks: blocks_for(block_bytes >> width, MAX_BLOCKS / moves) * moves as u32,
                parameter: Self { to, stride, from, block_bytes, moves, sources },
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collective::entries;

    #[test]
    fn many_blocks_go_in_launches_that_add_up_to_them() {
        let sources = Vec::from_iter((0..600).map(|it| Some(599 - it).filter(|_| it != 300)));
        let mut held = vec![None; sources.len()];
        for CollectiveLaunch { parameter, .. } in
            PermuteArguments::launches([0, 32], [0, 16], &sources)
        {
            for (index, &source) in parameter.sources[..parameter.moves as usize].iter().enumerate()
            {
                held[parameter.to as usize / 32 + index] =
                    Some(source).filter(|&it| it != NO_SOURCE);
            }
        }
        assert_eq!(held, sources);
    }

    #[test]
    fn accesses_are_as_wide_as_the_blocks_are_aligned() {
        for (to, bytes, width) in [(512, 4096, 16), (520, 4096, 8), (512, 12, 4), (3, 64, 1)] {
            let launch = PermuteArguments::launches([to, bytes], [0, bytes], &[Some(0)]).next();
            let name = entries().nth(launch.unwrap().entry).unwrap();
            assert_eq!(name.to_str().unwrap(), format!("warpshim_permute_{width}"));
        }
    }
}
