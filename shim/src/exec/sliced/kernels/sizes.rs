//! How many blocks a slice has. It is pure.
//!
//! Sizes double from step to step. Step 0 is a wave: as many blocks as the GPU holds at once. A larger
//! slice wastes nothing but its last wave's tail. A smaller one is used only while its time falls with its size.

use crate::exec::ranges::BlockRange;
use crate::tuning::sliced::{LONGEST_SLICE, MOST_TIME_OF_HALF};

/// No shift by this overflows.
const MOST_STEP: i32 = 32;

#[derive(Clone, Copy)]
pub struct Sizes {
    grid: [u32; 3],
    axis: usize,
    sms: u64,
    blocks_per_sm: u64,
}

impl Sizes {
    /// The grid is cut along its outermost axis that allows slices of a wave, which keeps the order of its
    /// blocks, and else along its longest.
    pub fn new(grid: [u32; 3], sms: u32, blocks_per_sm: u32) -> Self {
        let along =
            |axis| Self { grid, axis, sms: sms.into(), blocks_per_sm: blocks_per_sm.max(1).into() };
        let is_fine = |it: &Self| it.all_rows() > 1 && it.row_blocks() <= it.sms * it.blocks_per_sm;
        let longest = || along((0..3).max_by_key(|&axis| grid[axis]).unwrap_or(0));
        (0..3).rev().map(along).find(is_fine).unwrap_or_else(longest)
    }

    pub fn all_rows(&self) -> u32 {
        self.grid[self.axis]
    }

    fn row_blocks(&self) -> u64 {
        (0..3).filter(|&axis| axis != self.axis).map(|axis| u64::from(self.grid[axis])).product()
    }

    fn rows(&self, step: i32) -> u32 {
        let per_sm =
            if step < 0 { self.blocks_per_sm >> -step } else { self.blocks_per_sm << step };
        (per_sm.max(1) * self.sms / self.row_blocks()).clamp(1, self.all_rows().into()) as u32
    }

    pub fn is_whole(&self, step: i32) -> bool {
        self.rows(step) == self.all_rows()
    }

    /// The slice of that step's size which starts at row `first`.
    pub fn slice(&self, step: i32, first: u32) -> BlockRange {
        BlockRange {
            axis: self.axis,
            rows: first..first.saturating_add(self.rows(step)).min(self.all_rows()),
        }
    }

    pub fn rest(&self, first: u32) -> BlockRange {
        BlockRange { axis: self.axis, rows: first..self.all_rows() }
    }

    /// For a grid that takes `time` whole.
    pub fn first_step(&self, time: u64) -> i32 {
        let fits = |step| {
            u128::from(time) * u128::from(self.rows(step)) / u128::from(self.all_rows())
                <= LONGEST_SLICE.into()
        };
        (1..MOST_STEP).take_while(|&step| fits(step) && !self.is_whole(step)).last().unwrap_or(0)
    }

    /// The step for the next slice, given the times of the slices that have been measured.
    pub fn next_step(&self, step: i32, time_of: impl Fn(&BlockRange) -> Option<u64>) -> i32 {
        let time = |step| time_of(&self.slice(step, 0));
        let differs = |other: &i32| self.rows(*other) != self.rows(step);
        let (smaller, larger) =
            ((-MOST_STEP..step).rfind(differs), (step..MOST_STEP).find(differs));
        let wastes = |small: i32, large: i32| {
            let loses = |(small, large)| small as f64 > large as f64 * MOST_TIME_OF_HALF;
            small < 0 && time(small).zip(time(large)).is_some_and(loses)
        };
        match (time(step), smaller, larger) {
            (Some(now), _, Some(larger)) if now < LONGEST_SLICE / 2 || wastes(step, larger) => {
                larger
            }
            (Some(now), Some(smaller), _) if now > LONGEST_SLICE && !wastes(smaller, step) => {
                smaller
            }
            _ => step,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use warpshim_ledger::{MICROSECOND, MILLISECOND};

    use super::*;

    const SMS: u32 = 100;
    const WAVE: u64 = 800;

    /// The blocks in a slice once its size has settled, where so many take `time_of`.
    fn settled(blocks: u32, time_of: fn(u64) -> u64) -> u64 {
        let sizes = Sizes::new([blocks, 1, 1], SMS, WAVE as u32 / SMS);
        let measured = RefCell::new(BTreeSet::from([blocks as usize]));
        let known =
            |it: &BlockRange| measured.borrow().get(&it.rows.len()).map(|&it| time_of(it as u64));
        let mut step = sizes.first_step(time_of(blocks.into()));
        for _ in 0..20 {
            step = sizes.next_step(step, known);
            measured.borrow_mut().insert(sizes.rows(step) as usize);
        }
        sizes.rows(step).into()
    }

    #[test]
    fn a_slice_is_as_many_waves_as_fit_its_time() {
        assert_eq!(settled(4_000_000, |blocks| blocks.div_ceil(WAVE) * 20 * MICROSECOND), 8 * WAVE);
    }

    #[test]
    fn a_slice_is_less_than_a_wave_only_where_that_is_quicker_in_proportion() {
        assert_eq!(settled(80_000, |blocks| blocks.div_ceil(WAVE) * MILLISECOND), WAVE);
        assert_eq!(settled(80_000, |blocks| blocks * MILLISECOND / WAVE), WAVE / 4);
        assert_eq!(settled(400, |_| 100 * MILLISECOND), 400);
        assert_eq!(settled(400, |blocks| blocks * MILLISECOND), u64::from(SMS));
    }

    #[test]
    fn rows_keep_the_order_of_blocks_unless_they_are_too_large() {
        let axis = |grid| Sizes::new(grid, SMS, 8).axis;
        assert_eq!(
            [[512, 64, 1], [5000, 64, 1], [9, 9, 9], [2000, 3000, 2]].map(axis),
            [1, 0, 2, 1]
        );
    }

    proptest! {
        #[test]
        fn slices_cover_any_grid_once(
            grid in [1..=i32::MAX as u32, 1..=65_535, 1..=65_535], time: u64, times: [u32; 8],
        ) {
            let sizes = Sizes::new(grid, 132, 16);
            let (mut step, mut first) = (sizes.first_step(time), 0);
            for time in times {
                step = sizes.next_step(step, |_| Some(time.into()));
                let rows = sizes.slice(step, first).rows;
                prop_assert!(rows.start == first && rows.end <= sizes.all_rows());
                prop_assert!(!rows.is_empty() || first == sizes.all_rows());
                first = rows.end;
            }
        }
    }
}
