//! What one rank does in one round.

use std::ops::Range;

/// The sends and receives proceed together, as one NCCL group. The steps follow, in order.
///
/// All ranks have the same number of rounds, and what is sent in a round is received in the peer's
/// round of the same number. Transfers between two ranks match in the order in which they are listed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Round {
    pub sends: Vec<Transfer>,
    pub receives: Vec<Transfer>,
    pub steps: Vec<Step>,
    /// The same round as one kernel, for ranks that can write into each other's memory.
    pub in_node: Option<NodeExchange>,
}

/// Each member of a node gets the reduction of its part in the output, or gives its part to all the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeExchange {
    pub reduces: bool,
    pub source: Buffer,
    /// One for each member, and maybe empty.
    pub parts: Vec<Range<usize>>,
}

impl NodeExchange {
    /// The kernel sends two bytes for each, so NCCL's sends are faster for a larger part.
    const LARGEST_PART: usize = 1 << 20;

    pub(crate) fn suits_a_kernel(&self) -> bool {
        self.parts.len() > 1 && (1..=Self::LARGEST_PART).contains(&self.longest())
    }

    pub fn longest(&self) -> usize {
        self.parts.iter().map(Range::len).max().unwrap_or(0)
    }

    pub fn target(&self) -> Buffer {
        if self.reduces { Buffer::Output } else { self.source }
    }
}

impl Round {
    pub(crate) fn of(step: Step) -> Self {
        Self { steps: vec![step], ..Self::default() }
    }

    pub(crate) fn send(&mut self, peer: usize, span: Span) {
        if span.bytes > 0 {
            self.sends.push(Transfer { peer, span });
        }
    }

    pub(crate) fn receive(&mut self, peer: usize, span: Span) {
        if span.bytes > 0 {
            self.receives.push(Transfer { peer, span });
        }
    }

    pub(crate) fn copy(&mut self, from: Span, to: Span) {
        if from != to && to.bytes > 0 {
            self.steps.push(Step::Copy { from, to });
        }
    }

    pub(crate) fn reduce(&mut self, reduction: Reduction) {
        if reduction.ways == 1 {
            self.copy(reduction.own, reduction.to);
        } else if reduction.to.bytes > 0 {
            self.steps.push(Step::Reduce(reduction));
        }
    }
}

/// A message, never empty and never to the rank itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub peer: usize,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    /// Only ever read, and never named when the call is in place.
    Input,
    Output,
    Scratch,
}

impl Buffer {
    pub(crate) fn span(self, range: Range<usize>) -> Span {
        Span { buffer: self, offset: range.start, bytes: range.len() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub buffer: Buffer,
    pub offset: usize,
    pub bytes: usize,
}

impl Span {
    pub fn end(self) -> usize {
        self.offset + self.bytes
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.buffer == other.buffer && self.offset < other.end() && other.offset < self.end()
    }
}

/// Work on the rank's own GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// The spans do not overlap.
    Copy {
        from: Span,
        to: Span,
    },
    Reduce(Reduction),
    Permute(Permutation),
}

impl Step {
    pub fn bytes_read(&self) -> usize {
        match self {
            Self::Copy { from, .. } => from.bytes,
            Self::Reduce(reduction) => reduction.ways * reduction.to.bytes,
            Self::Permute(permutation) => permutation.moves().count() * permutation.piece.len(),
        }
    }
}

/// One pass that folds `ways` operands from the left, element by element. Ranks that reduce the
/// same data list it in the same order, so they get the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    /// Where the result goes: the same span as `own`, or one apart from every operand.
    pub to: Span,
    /// The rank's own operand. The others lie in order from the start of scratch.
    pub own: Span,
    /// Where `own` stands among the operands.
    pub position: usize,
    pub ways: usize,
    /// The distance between operands in scratch, a multiple of [`crate::GRANULE`].
    pub stride: usize,
}

impl Reduction {
    pub fn operand(&self, index: usize) -> Span {
        if index == self.position {
            return self.own;
        }
        let slot = index - usize::from(index > self.position);
        Span { buffer: Buffer::Scratch, offset: slot * self.stride, bytes: self.to.bytes }
    }
}

/// Copies a piece of each rank's block from the scratch, where they lie side by side, to the output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permutation {
    pub block_bytes: usize,
    /// Where the piece lies in a block.
    pub piece: Range<usize>,
    /// Block `i` gets piece number `sources[i]`, or is in place already.
    pub sources: Vec<Option<u32>>,
}

impl Permutation {
    /// Each from the scratch to the output.
    pub fn moves(&self) -> impl Iterator<Item = [Span; 2]> {
        let bytes = self.piece.len();
        self.sources.iter().enumerate().filter_map(move |(block, &source)| {
            let (from, to) =
                (source? as usize * bytes, block * self.block_bytes + self.piece.start);
            Some([Buffer::Scratch.span(from..from + bytes), Buffer::Output.span(to..to + bytes)])
        })
    }
}
