//! Warp collectives. A lane waits until every lane of its mask that has not exited has come to a
//! collective of the same kind with the same mask, wherever in the code that is.

use super::interpret::Interpreter;
use super::warp::{Path, State};
use crate::code::{Action, Code, Collective, Exchange, Fold, Shuffle, Vote};
use crate::registers::{LANES, Mask, Row, blend, each, mask_where};

/// What the waiting lanes have brought.
#[derive(Default)]
struct Offers {
    members: Row,
    low: Row,
    high: Row,
    lane: Row,
    bounds: Row,
}

#[derive(Default)]
struct Results {
    values: Row,
    flags: Mask,
}

fn collective_of<'a>(code: &'a Code, path: &Path) -> Option<&'a Collective> {
    match &code.ops[path.pc].action {
        Action::Collective(collective) if path.state == State::InCollective => Some(collective),
        _ => None,
    }
}

impl Interpreter<'_> {
    pub fn complete_collectives(&mut self) {
        let (code, warp) = (self.code, &mut *self.warp);
        let waiting =
            || warp.paths.iter().filter_map(|path| Some((path, collective_of(code, path)?)));
        let mut unseen = waiting().fold(0, |lanes, (path, _)| lanes | path.lanes);
        if unseen == 0 {
            return;
        }
        let mut offers = Offers::default();
        for (path, Collective { members, sources, exchange, .. }) in waiting() {
            let window = warp.storage.window(&path.frame);
            blend(&mut offers.members, &window.read(*members), path.lanes);
            blend(&mut offers.low, &window.read(sources[0]), path.lanes);
            if let Exchange::Match { wide: true, .. } = exchange {
                blend(&mut offers.high, &window.read_high(sources[0]), path.lanes);
            } else if let Exchange::Shuffle(_) = exchange {
                blend(&mut offers.lane, &window.read(sources[1]), path.lanes);
                blend(&mut offers.bounds, &window.read(sources[2]), path.lanes);
            }
        }
        let (mut results, mut done) = (Results::default(), 0);
        let garbage = self.machine.random.bits() as u32;
        while let Some((path, collective)) = waiting().find(|(path, _)| path.lanes & unseen != 0) {
            let members = offers.members[(path.lanes & unseen).trailing_zeros() as usize];
            let alike = waiting().filter(|(_, other)| other.exchange == collective.exchange);
            let group = alike.fold(0, |lanes, (path, _)| lanes | path.lanes)
                & mask_where(|lane| offers.members[lane] == members);
            unseen &= !group;
            if members & warp.live == group {
                done |= group;
                offers.exchange(collective.exchange, group, garbage, &mut results);
            }
        }
        warp.resume(State::InCollective, done, |storage, path| {
            if let Action::Collective(collective) = &code.ops[path.pc].action {
                let mut window = storage.window(&path.frame);
                window.write(collective.targets[0], &results.values, path.lanes);
                window.set_mask(collective.targets[1], results.flags, path.lanes);
            }
        });
    }
}

impl Offers {
    fn exchange(&self, exchange: Exchange, group: Mask, garbage: u32, results: &mut Results) {
        let mut give = |value: u32, flags: Mask| {
            blend(&mut results.values, &[value; LANES], group);
            results.flags |= flags & group;
        };
        let leader = group.trailing_zeros();
        let equal_to = |lane: usize| {
            group
                & mask_where(|other| {
                    self.low[other] == self.low[lane] && self.high[other] == self.high[lane]
                })
        };
        match exchange {
            Exchange::Sync => {}
            Exchange::Elect => give(leader, 1 << leader),
            Exchange::Vote(vote) => {
                let ayes = group & mask_where(|lane| self.low[lane] != 0);
                let result = match vote {
                    Vote::All => (ayes == group).into(),
                    Vote::Any => (ayes != 0).into(),
                    Vote::Uniform => (ayes == 0 || ayes == group).into(),
                    Vote::Ballot => ayes,
                };
                give(result, 0);
            }
            Exchange::Reduce { fold, signed } => {
                let values = each(group).map(|lane| self.low[lane]);
                give(values.reduce(|a, b| combine(fold, signed, a, b)).unwrap_or(0), 0);
            }
            Exchange::Match { all: true, .. } if equal_to(leader as usize) == group => {
                give(group, group)
            }
            Exchange::Match { all: true, .. } => give(0, 0),
            Exchange::Match { all: false, .. } => {
                each(group).for_each(|lane| results.values[lane] = equal_to(lane));
            }
            Exchange::Shuffle(shuffle) => {
                for lane in each(group) {
                    let source = self.source_lane(shuffle, lane);
                    results.flags |= Mask::from(source.is_some()) << lane;
                    let source = source.unwrap_or(lane);
                    // What a lane outside the group would give is undefined.
                    results.values[lane] =
                        if group >> source & 1 == 1 { self.low[source] } else { garbage };
                }
            }
        }
    }

    /// `None` if it would lie outside the lane's segment.
    fn source_lane(&self, shuffle: Shuffle, lane: usize) -> Option<usize> {
        let [operand, clamp, segment] =
            [self.lane[lane], self.bounds[lane], self.bounds[lane] >> 8]
                .map(|field| field as usize % LANES);
        let first = lane & segment;
        let bound = first | clamp & !segment;
        let source = match shuffle {
            Shuffle::Up => return lane.checked_sub(operand).filter(|&source| source >= bound),
            Shuffle::Down => lane + operand,
            Shuffle::Butterfly => lane ^ operand,
            Shuffle::Index => first | operand & !segment,
        };
        (source <= bound).then_some(source)
    }
}

fn combine(fold: Fold, signed: bool, a: u32, b: u32) -> u32 {
    let rank = |value: &u32| value ^ u32::from(signed) << 31;
    match fold {
        Fold::Add => a.wrapping_add(b),
        Fold::Min => std::cmp::min_by_key(a, b, rank),
        Fold::Max => std::cmp::max_by_key(a, b, rank),
        Fold::And => a & b,
        Fold::Or => a | b,
        Fold::Xor => a ^ b,
    }
}
