//! Refuses any loop that may be waiting. What it waits for could be a block or a task that the
//! master starts only after this one ends.

use std::collections::HashSet;

use warpshim_common::NativeReason::MayWait;

use crate::analysis::{Analysis, destination};
use crate::ineligible::{Result, refuse};
use crate::syntax::{Instruction, Operand};

type Region = HashSet<usize>;

pub fn check_loops(analysis: &Analysis) -> Result<()> {
    let Analysis { code, flow, .. } = analysis;
    let suspects: Vec<_> =
        code.numbered().filter(|(_, own)| observes(own) || pauses(own)).collect();
    if suspects.is_empty() {
        return Ok(());
    }
    for fork in (0..code.statements.len()).filter(|&at| flow.is_fork(at)) {
        let region = flow.region(fork);
        if !region.contains(&fork) {
            continue;
        }
        // The region also holds what follows a `return` or `break` on its way out.
        let repeated = flow.leading_to(fork, &region);
        let inside: Vec<_> = suspects.iter().filter(|(at, _)| repeated.contains(at)).collect();
        if let Some((_, pause)) = inside.iter().find(|(_, own)| pauses(own)) {
            return refuse(MayWait, format_args!("a loop holds {}", pause.mnemonic()));
        }
        let sources = inside.iter().map(|(at, _)| *at).collect();
        if !analysis.dependence(sources, |at| region.contains(&at)).affected.contains(&fork) {
            continue;
        }
        match inside[..] {
            [&(at, only)] if is_retry(analysis, &region, at, only) => {}
            [(_, first), ..] => {
                return refuse(
                    MayWait,
                    format_args!("a loop's end depends on {}", first.mnemonic()),
                );
            }
            [] => {}
        }
    }
    Ok(())
}

/// Whether the result can change by what others do, or by the passing of time.
fn observes(instruction: &Instruction) -> bool {
    let is_timer = |name: &str| name.starts_with("%clock") || name.starts_with("%globaltimer");
    let past_cache = ["volatile", "relaxed", "acquire", "cg", "cv", "cs", "lu", "L1::no_allocate"];
    match instruction.opcode.as_str() {
        "atom" => true,
        "ld" => instruction.has_any(&past_cache),
        _ => instruction.names().any(is_timer),
    }
}

fn pauses(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.as_str(), "fence" | "membar" | "nanosleep")
}

/// `do { seen = old; old = cas(p, seen, f(seen)); } while (old != seen);`
///
/// Left alone, such a loop ends in its second round. A lock does not fit: it offers the same
/// expected value again and again, not the one that it last saw.
fn is_retry(analysis: &Analysis, region: &Region, at: usize, atomic: &Instruction) -> bool {
    let ([Operand::Name(result), _, expected, _], true) = (&atomic.operands[..], atomic.has("cas"))
    else {
        return false;
    };
    let copies = copies(analysis, region, at, result);
    let is_copy = |operand: &Operand| operand.as_name().is_some_and(|name| copies.contains(name));
    let repeats_only_by = |edge| {
        !analysis
            .flow
            .reach(at, |from, to| region.contains(&to) && (from, to) != edge)
            .contains(&at)
    };
    let mut failures = region.iter().filter_map(|&fork| edge_if_unequal(analysis, fork, is_copy));
    atomic.guard.is_none() && is_copy(expected) && failures.any(repeats_only_by)
}

/// The registers that, inside the region, get nothing but the result of the atomic at `at`.
fn copies<'a>(
    analysis: &Analysis<'a>,
    region: &Region,
    at: usize,
    result: &'a str,
) -> HashSet<&'a str> {
    let (mut copies, mut pending) = (HashSet::new(), vec![result]);
    while let Some(name) = pending.pop() {
        let copies_result = |&writer: &usize| {
            let source = analysis.registers.copied_at(writer).and_then(Operand::as_name);
            writer == at || source.is_some_and(|source| copies.contains(source))
        };
        let mut writers =
            analysis.registers.writers(name).iter().filter(|own| region.contains(own));
        if writers.all(copies_result) && copies.insert(name) {
            let readers =
                analysis.registers.readers(name).iter().filter(|own| region.contains(own));
            pending.extend(
                readers.filter_map(|&own| destination(analysis.code.instruction(own)?)?.as_name()),
            );
        }
    }
    copies
}

/// The edge that `fork` takes when two registers differ, both of which `is_copy` accepts.
fn edge_if_unequal(
    Analysis { code, flow, registers }: &Analysis,
    fork: usize,
    is_copy: impl Fn(&Operand) -> bool,
) -> Option<(usize, usize)> {
    let guard = code.instruction(fork)?.guard.as_ref()?;
    let (&[taken, next], &[writer]) = (flow.successors(fork), registers.writers(&guard.predicate))
    else {
        return None;
    };
    let test =
        code.instruction(writer).filter(|test| test.opcode == "setp" && test.guard.is_none())?;
    let [Operand::Name(_), left, right] = &test.operands[..] else { return None };
    let true_if_unequal = match test.modifiers.first()?.as_str() {
        "ne" | "neu" => true,
        "eq" | "equ" => false,
        _ => return None,
    };
    let to = if true_if_unequal == guard.negated { next } else { taken };
    (is_copy(left) && is_copy(right)).then_some((fork, to))
}
