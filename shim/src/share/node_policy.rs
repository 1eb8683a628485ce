//! What the node's policy says of this process, kept up with the administrator's file.

use warpshim_common::text::printable;
use warpshim_common::warn;
use warpshim_ledger::node_policy::{NodePolicy, Stamp};
use warpshim_ledger::{Bounds, now};

use super::{job, sharing};
use crate::sync::Mutex;
use crate::tuning::share::POLICY_SETTLING;

#[derive(Default)]
pub(super) struct PolicyWatch(Mutex<Option<PolicyReading>>);

#[derive(Clone, Copy)]
struct PolicyReading {
    stamp: Stamp,
    bounds: Bounds,
    /// The bounds come from a good file.
    is_from_good: bool,
    /// A later state of the file, and when that was first seen.
    change: Option<(Stamp, u64)>,
}

/// A change counts once it has lasted, so that a file which an editor is replacing lifts no ceiling.
pub fn bounds() -> Bounds {
    let (watch, stamp) = (&sharing().policy.0, Stamp::of(job::directory()));
    if let Some(known) = &mut *watch.lock() {
        let since = known.change.filter(|it| it.0 == stamp).map_or_else(now, |it| it.1);
        known.change = (known.stamp != stamp).then_some((stamp, since));
        if known.stamp == stamp || now() - since < POLICY_SETTLING {
            return known.bounds;
        }
    }
    // Looking up a name may load a library, so no lock is held.
    let (policy, mut bad) = NodePolicy::of(job::directory());
    let mut bounds = policy.own_bounds();
    if let (Some(bad), Some(known)) = (bad.as_mut().filter(|it| !it.has_copy), *watch.lock()) {
        // The copy is gone, or could not be written.
        (bounds, bad.has_copy) = (known.bounds, known.is_from_good);
    }
    let is_from_good = bad.as_ref().map_or(stamp.exists(), |it| it.has_copy);
    let before = watch.lock().replace(PolicyReading { stamp, bounds, is_from_good, change: None });
    if let Some(bad) = bad.filter(|_| before.is_none_or(|it| it.stamp != stamp)) {
        warn!("{}", printable(&bad.to_string()));
    }
    bounds
}
