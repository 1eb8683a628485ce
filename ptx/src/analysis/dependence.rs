//! Follows the influence of some instructions: through registers, through the branches that they
//! decide, and through memory.

use std::collections::HashSet;

use super::Analysis;
use super::registers::written;
use crate::syntax::Space;

pub struct Dependence {
    /// Statements whose effect may depend on the sources.
    pub affected: HashSet<usize>,
    /// Those among them for which it may depend on the sources whether they run at all.
    pub steered: HashSet<usize>,
}

impl Analysis<'_> {
    /// Looks only at the statements that are `within`.
    pub fn dependence(&self, sources: Vec<usize>, within: impl Fn(usize) -> bool) -> Dependence {
        let (mut affected, mut steered) = (HashSet::new(), HashSet::new());
        let (mut registers, mut spaces) = (HashSet::new(), HashSet::new());
        let mut pending = sources;
        while let Some(at) = pending.pop() {
            let Some(instruction) = self.code.instruction(at) else { continue };
            if !within(at) || !affected.insert(at) {
                continue;
            }
            for name in written(instruction).filter(|name| registers.insert(*name)) {
                pending.extend(self.registers.readers(name));
            }
            if self.flow.is_fork(at) {
                pending.extend(self.flow.region(at).into_iter().filter(|&at| steered.insert(at)));
            }
            if instruction.opcode == "st" && spaces.insert(instruction.space()) {
                pending.extend(self.loads_from(instruction.space()));
            }
        }
        Dependence { affected, steered }
    }

    /// No space means a generic address, which may lie in any that can be written.
    fn loads_from(&self, stored: Option<Space>) -> impl Iterator<Item = usize> {
        let overlaps = move |loaded| match loaded {
            Some(Space::Param | Space::Const) => false,
            _ => loaded.is_none() || stored.is_none() || loaded == stored,
        };
        let loads = self.code.numbered().filter(|(_, instruction)| instruction.opcode == "ld");
        loads.filter(move |(_, load)| overlaps(load.space())).map(|(at, _)| at)
    }
}
