//! Where the extents of a new allocation go. It is pure: the room in each tier is an argument.

use warpshim_common::PeerLevel;

use crate::driver::Device;
use crate::state::{GRANULE, Tier};

/// A contiguous part of an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub belongs: Tier,
    /// It differs from `belongs` only while the extent is swapped out.
    pub lies: Tier,
    pub bytes: u64,
}

/// What a tier can take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capacity {
    /// Bytes that are free beyond the headroom.
    pub free: u64,
    /// Bytes that are left of the job's memory limit.
    pub allowed: u64,
}

pub struct PlanInput<'a> {
    /// Whole granules.
    pub bytes: u64,
    /// A tier takes all of it or none.
    pub is_one_chunk: bool,
    /// The allocating GPU, then its peers from the best link down.
    pub gpus: &'a [Device],
    pub level: PeerLevel,
    /// Under swap: what the first GPU could take once other jobs have given way.
    pub room_after_swap: Option<u64>,
}

/// The extents in address order, or `None` if they do not all fit. To ask about a peer costs a context
/// there, so `capacity` is asked only about tiers that matter.
pub fn plan(input: &PlanInput, mut capacity: impl FnMut(Tier) -> Capacity) -> Option<Vec<Extent>> {
    let home = Tier::Gpu(input.gpus[0]);
    let at_home = capacity(home);
    let usable = |room| if input.is_one_chunk && room < input.bytes { 0 } else { whole(room) };
    let mut room = |tier| {
        let Capacity { free, allowed } = if tier == home { at_home } else { capacity(tier) };
        let swappable = input.room_after_swap.filter(|_| tier == home);
        usable(swappable.unwrap_or(free).min(allowed))
    };
    let gpus = || input.gpus.iter().copied().map(Tier::Gpu);

    let mut shares = match input.level {
        PeerLevel::Off => fill(input.bytes, [home], &mut room),
        PeerLevel::Spill => fill(input.bytes, gpus(), &mut room),
        _ => spread(input.bytes, gpus().map(|gpu| (gpu, room(gpu))).collect()),
    };
    let rest = input.bytes - total(&shares);
    if rest > 0 {
        // The host is no way around a limit.
        let is_allowed = share_of(&shares, home) + rest <= at_home.allowed;
        (input.level != PeerLevel::Off && is_allowed && rest <= room(Tier::Host)).then_some(())?;
        shares.push((Tier::Host, rest));
    }

    let home_share = share_of(&shares, home);
    let present = home_share.min(usable(at_home.free));
    let elsewhere = gpus().skip(1).chain([Tier::Host]);
    let swapped_out =
        fill(home_share - present, elsewhere, |it| room(it).saturating_sub(share_of(&shares, it)));
    (present + total(&swapped_out) == home_share).then_some(())?;

    let extent = |belongs, (lies, bytes)| Extent { belongs, lies, bytes };
    let first = [(home, present)].into_iter().chain(swapped_out).map(|share| extent(home, share));
    let others = shares.iter().filter(|it| it.0 != home).map(|&share| extent(share.0, share));
    Some(first.chain(others).filter(|extent| extent.bytes > 0).collect())
}

/// Rounds down to granules.
pub fn whole(bytes: u64) -> u64 {
    bytes - bytes % GRANULE
}

/// The bytes that go to each tier.
type Amounts = Vec<(Tier, u64)>;

fn total(shares: &Amounts) -> u64 {
    shares.iter().map(|it| it.1).sum()
}

fn share_of(shares: &Amounts, tier: Tier) -> u64 {
    shares.iter().find(|it| it.0 == tier).map_or(0, |it| it.1)
}

/// Fills each tier before it looks at the next.
fn fill(
    mut bytes: u64,
    tiers: impl IntoIterator<Item = Tier>,
    mut room: impl FnMut(Tier) -> u64,
) -> Amounts {
    let share = |tier| {
        let share = (bytes > 0).then(|| bytes.min(room(tier)))?;
        bytes -= share;
        Some((tier, share))
    };
    tiers.into_iter().map_while(share).collect()
}

/// Even shares, with each border at the nearest granule. A tier with less room is filled, and the
/// others make up for it.
fn spread(bytes: u64, rooms: Amounts) -> Amounts {
    let mut is_full = vec![false; rooms.len()];
    loop {
        let taken: u64 = rooms.iter().zip(&is_full).filter(|it| *it.1).map(|it| it.0.1).sum();
        let granules = (bytes - taken) / GRANULE;
        let ways = is_full.iter().filter(|&&full| !full).count() as u64;
        let border = |way: u64| (2 * granules * way + ways) / (2 * ways) * GRANULE;
        let mut even = (0..ways).map(|way| border(way + 1) - border(way));
        let share = |(&(tier, room), &full)| {
            (tier, if full { room } else { even.next().expect("each way has a share") })
        };
        let shares: Amounts = rooms.iter().zip(&is_full).map(share).collect();
        match shares.iter().zip(&rooms).position(|(share, room)| share.1 > room.1) {
            Some(index) => is_full[index] = true,
            None => return shares,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPUS: [Device; 4] = [Device(2), Device(3), Device(0), Device(1)];
    const NO_LIMIT: u64 = u64::MAX / GRANULE;

    /// In granules. `free` is in the order of `GPUS`, then the host; an extent is named by that index.
    fn extents(
        level: PeerLevel,
        granules: u64,
        free: [u64; 5],
        allowed: u64,
        after_swap: Option<u64>,
    ) -> Option<Vec<(usize, usize, u64)>> {
        let index = |tier| GPUS.iter().position(|&it| Tier::Gpu(it) == tier).unwrap_or(4);
        let room_after_swap = after_swap.map(|it| it * GRANULE);
        let input = PlanInput {
            bytes: granules * GRANULE,
            is_one_chunk: false,
            gpus: &GPUS,
            level,
            room_after_swap,
        };
        let capacity = |tier| Capacity {
            free: free[index(tier)] * GRANULE + 1,
            allowed: if tier == Tier::Host { u64::MAX } else { allowed * GRANULE },
        };
        let plain =
            |extent: Extent| (index(extent.belongs), index(extent.lies), extent.bytes / GRANULE);
        Some(plan(&input, capacity)?.into_iter().map(plain).collect())
    }

    #[test]
    fn a_spill_fills_the_gpus_in_order_and_then_the_host() {
        let spill = |granules| extents(PeerLevel::Spill, granules, [3, 0, 5, 2, 4], NO_LIMIT, None);
        assert_eq!(spill(4).unwrap(), [(0, 0, 3), (2, 2, 1)]);
        assert_eq!(spill(14).unwrap(), [(0, 0, 3), (2, 2, 5), (3, 3, 2), (4, 4, 4)]);
        assert_eq!(spill(15), None);
    }

    #[test]
    fn a_tier_that_is_not_needed_is_not_asked_about() {
        let level = PeerLevel::Spill;
        let input = PlanInput {
            bytes: 3 * GRANULE,
            is_one_chunk: false,
            gpus: &GPUS,
            level,
            room_after_swap: None,
        };
        let mut asked = Vec::new();
        plan(&input, |tier| {
            asked.push(tier);
            Capacity { free: 2 * GRANULE, allowed: u64::MAX }
        });
        assert_eq!(asked, [Tier::Gpu(GPUS[0]), Tier::Gpu(GPUS[1])]);
    }

    #[test]
    fn stripes_are_even_as_far_as_there_is_room() {
        let stripe = |granules, free| {
            let extents = extents(PeerLevel::Stripe, granules, free, NO_LIMIT, None).unwrap();
            extents.into_iter().map(|extent| extent.2).collect::<Vec<_>>()
        };
        assert_eq!(stripe(24, [9; 5]), [6; 4]);
        assert_eq!(stripe(10, [9; 5]), [3, 2, 3, 2]);
        assert_eq!(stripe(24, [9, 1, 7, 9, 9]), [8, 1, 7, 8]);
        assert_eq!(stripe(24, [5, 5, 5, 5, 9]), [5, 5, 5, 5, 4]);
    }

    #[test]
    fn a_limit_holds_on_each_gpu_and_the_host_counts_with_the_first() {
        let spill = |granules, free| extents(PeerLevel::Spill, granules, free, 4, None);
        assert_eq!(spill(9, [9; 5]).unwrap(), [(0, 0, 4), (1, 1, 4), (2, 2, 1)]);
        assert_eq!(spill(17, [9; 5]), None);
        assert_eq!(spill(4, [1, 0, 0, 0, 9]).unwrap(), [(0, 0, 1), (4, 4, 3)]);
        assert_eq!(spill(5, [1, 0, 0, 0, 9]), None);
    }

    #[test]
    fn under_swap_what_has_no_room_yet_begins_swapped_out() {
        let swap = |granules, free| extents(PeerLevel::Off, granules, free, NO_LIMIT, Some(8));
        assert_eq!(swap(8, [2, 0, 1, 0, 9]).unwrap(), [(0, 0, 2), (0, 2, 1), (0, 4, 5)]);
        assert_eq!(swap(9, [2, 0, 1, 0, 9]), None);
        assert_eq!(swap(8, [2, 0, 1, 0, 4]), None);
    }

    #[test]
    fn every_plan_adds_up_and_overfills_nothing() {
        let levels = [PeerLevel::Off, PeerLevel::Spill, PeerLevel::Stripe];
        for case in 0..3u64.pow(6) * 12 {
            let free = [0, 1, 2, 3, 4].map(|tier| case / 3u64.pow(tier) % 3 * 2);
            let (level, granules) = (levels[(case / 243 % 3) as usize], case / 729 + 1);
            let after_swap = (case % 2 == 0).then_some(free[0] + 3);
            let Some(extents) = extents(level, granules, free, NO_LIMIT, after_swap) else {
                assert!(level == PeerLevel::Off || granules > free.iter().sum());
                continue;
            };
            assert_eq!(extents.iter().map(|it| it.2).sum::<u64>(), granules);
            for (tier, free) in free.into_iter().enumerate() {
                let lying: u64 = extents.iter().filter(|it| it.1 == tier).map(|it| it.2).sum();
                assert!(lying <= free, "{extents:?} in {free}");
            }
        }
    }
}
