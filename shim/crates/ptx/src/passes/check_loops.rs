//! Refuses any loop that may be waiting. What it waits for could be a block or a task that the
//! master starts only after this one ends, or a block of a later slice.

use std::collections::HashSet;

use warpshim_common::NativeReason::MayWait;

use crate::analysis::{Analysis, SyncPoint, is_retry, loads_global, polls};
use crate::ineligible::{Result, refuse};
use crate::syntax::Instruction;

/// Picks out a kind of instruction.
type Kind<'a> = &'a dyn Fn(&Instruction) -> bool;

pub fn check_loops(analysis: &Analysis) -> Result<()> {
    let reads_clock = |own: &Instruction| {
        own.names().any(|it| it.starts_with("%clock") || it.starts_with("%globaltimer"))
    };
    check(analysis, &|own| polls(own) || reads_clock(own), &|own| is_fence(own) || is_sleep(own))
}

/// The same, but a loop may wait for the clock, which no other block holds up. Where a kernel sleeps, even
/// a plain load may be meant to see another's store.
pub fn check_loops_are_independent(analysis: &Analysis) -> Result<()> {
    let sleeps = analysis.code.instructions().any(is_sleep);
    check(analysis, &|own| polls(own) || sleeps && loads_global(own), &is_fence)
}

/// The result of one that `observes` can change while the kernel runs. No loop may hold one that `pauses`.
fn check(analysis: &Analysis, observes: Kind, pauses: Kind) -> Result<()> {
    let Analysis { code, flow, .. } = analysis;
    if flow.has_endless_loop() {
        return refuse(MayWait, "a loop has no way out");
    }
    let suspects: Vec<_> =
        code.numbered().filter(|(_, own)| observes(own) || pauses(own)).collect();
    if suspects.is_empty() {
        return Ok(());
    }
    let mut meeting = Vec::new();
    for fork in (0..code.statements.len()).filter(|&at| flow.is_fork(at) && flow.may_repeat(at)) {
        flow.steps.check()?;
        let region = flow.region(fork);
        if !region.contains(&fork) {
            continue;
        }
        // The region also holds what follows a `return` or `break` on its way out.
        let repeated = flow.leading_to(fork, &region);
        if repeated.iter().any(|&at| code.instruction(at).and_then(SyncPoint::of).is_some()) {
            meeting.push((fork, region.clone()));
        }
        flow.steps.add(suspects.len());
        let inside: Vec<_> = suspects.iter().filter(|(at, _)| repeated.contains(at)).collect();
        if let Some((_, pause)) = inside.iter().find(|(_, own)| pauses(own)) {
            return refuse(MayWait, format_args!("a loop holds {}", pause.mnemonic()));
        }
        let sources = inside.iter().map(|(at, _)| *at).collect();
        if !analysis.dependence(sources, |at| region.contains(&at)).affected.contains(&fork) {
            continue;
        }
        flow.steps.check()?;
        match inside[..] {
            [&(at, _)] if is_retry(analysis, &region, at) => {}
            [(_, first), ..] => {
                return refuse(
                    MayWait,
                    format_args!("a loop's end depends on {}", first.mnemonic()),
                );
            }
            [] => {}
        }
    }
    check_meeting_loops(analysis, &meeting, observes)
}

/// Threads in different loops can meet at a barrier or collective, so one loop may poll for another.
/// Each is given as its fork and that one's region.
fn check_meeting_loops(
    analysis: &Analysis,
    loops: &[(usize, HashSet<usize>)],
    observes: Kind,
) -> Result<()> {
    let within: HashSet<_> = loops.iter().flat_map(|(_, region)| region).copied().collect();
    let find = |is_wanted: Kind| {
        let inside = analysis.code.numbered().filter(|(at, _)| within.contains(at));
        Vec::from_iter(inside.filter(|(_, own)| is_wanted(own)).map(|(at, _)| at))
    };
    if loops.iter().all(|(_, region)| region.len() == within.len()) {
        return Ok(());
    }
    let follow = |sources| analysis.dependence(sources, |at| within.contains(&at)).affected;
    let mut affected = follow(find(observes));
    // What goes into one of these may come out of any other.
    let exchanges = find(&|own| SyncPoint::of(own).is_some_and(|it| it != SyncPoint::Barrier));
    if exchanges.iter().any(|at| affected.contains(at)) {
        affected.extend(follow(exchanges));
    }
    match loops.iter().any(|(fork, _)| affected.contains(fork)) {
        true => refuse(MayWait, "a loop's end depends on what another loop observes"),
        false => Ok(()),
    }
}

fn is_fence(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.as_str(), "fence" | "membar")
}

fn is_sleep(instruction: &Instruction) -> bool {
    instruction.opcode == "nanosleep"
}
