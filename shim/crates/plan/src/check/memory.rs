//! One rank's buffers, in cells: the blocks of an Allgather or equal parts of them, or the granules of an Allreduce.

use std::ops::Range;

use super::Flaw;
use super::terms::Term;
use crate::{Buffer, Collective, GRANULE, Schedule, Span};

/// Cell number `index` of the ranks' inputs, combined as `term` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    pub term: Term,
    pub index: u32,
    /// Less than a whole cell only at the end of a vector.
    pub bytes: usize,
}

impl Cell {
    const UNWRITTEN: Self = Self { term: Term::NOTHING, index: 0, bytes: 0 };

    pub fn input(rank: usize, index: usize, bytes: usize) -> Self {
        Self { term: Term::input(rank), index: index as u32, bytes }
    }
}

pub struct RankMemory {
    pub cell_bytes: usize,
    /// The rank's own block of an Allgather in place.
    kept: Option<Span>,
    /// Both indexed by [`Buffer`].
    sizes: [usize; 3],
    cells: [Vec<Cell>; 3],
}

impl RankMemory {
    pub fn new(schedule: &Schedule, rank: usize, in_place: bool) -> Self {
        let (collective, bytes) = (schedule.collective(), schedule.bytes());
        let gathers = collective == Collective::Allgather;
        let cell_bytes =
            if gathers { common_divisor(bytes, schedule.piece_bytes()).max(1) } else { GRANULE };
        let kept =
            (gathers && in_place).then(|| Buffer::Output.span(rank * bytes..(rank + 1) * bytes));
        let first_in_place = kept.map_or(0, |it| it.offset / cell_bytes);
        let output_bytes = collective.output_bytes(bytes, schedule.topology().ranks());
        let sizes = [if in_place { 0 } else { bytes }, output_bytes, schedule.scratch_bytes()];
        let mut cells = sizes.map(|size| vec![Cell::UNWRITTEN; size.div_ceil(cell_bytes)]);
        let (buffer, first) =
            if in_place { (Buffer::Output, first_in_place) } else { (Buffer::Input, 0) };
        for (index, offset) in (0..bytes).step_by(cell_bytes).enumerate() {
            cells[buffer as usize][first + index] =
                Cell::input(rank, index, cell_bytes.min(bytes - offset));
        }
        Self { cell_bytes, kept, sizes, cells }
    }

    pub fn output(&self) -> &[Cell] {
        &self.cells[Buffer::Output as usize]
    }

    fn locate(&self, span: Span) -> Result<Range<usize>, Flaw> {
        if span.bytes == 0 || span.end() > self.sizes[span.buffer as usize] {
            return Err(Flaw::OutOfBounds(span));
        }
        if !span.offset.is_multiple_of(self.cell_bytes) {
            return Err(Flaw::Misaligned(span));
        }
        Ok(span.offset / self.cell_bytes..span.end().div_ceil(self.cell_bytes))
    }

    pub fn read(&self, span: Span) -> Result<&[Cell], Flaw> {
        let cells = &self.cells[span.buffer as usize][self.locate(span)?];
        for (index, cell) in cells.iter().enumerate() {
            if cell.term == Term::NOTHING {
                return Err(Flaw::Unwritten(span));
            }
            if cell.bytes != self.cell_bytes.min(span.bytes - index * self.cell_bytes) {
                return Err(Flaw::Misaligned(span));
            }
        }
        Ok(cells)
    }

    pub fn write(&mut self, span: Span, cells: &[Cell]) -> Result<(), Flaw> {
        if span.buffer == Buffer::Input || self.kept.is_some_and(|it| it.overlaps(span)) {
            return Err(Flaw::InputWritten);
        }
        if cells.iter().map(|cell| cell.bytes).sum::<usize>() != span.bytes {
            return Err(Flaw::SizesDiffer);
        }
        let place = self.locate(span)?;
        self.cells[span.buffer as usize][place].copy_from_slice(cells);
        Ok(())
    }
}

fn common_divisor(one: usize, other: usize) -> usize {
    if other == 0 { one } else { common_divisor(other, one % other) }
}
