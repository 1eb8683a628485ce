//! What each job got between two surveys, and what its terms entitled it to.

use warpshim_common::Priority;
use warpshim_ledger::{Job, SECOND, Terms, TurnState};

use super::survey::{Gpu, Survey};

/// What a job got. All but the launch rates are fractions of the time.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    /// `None` if its GPU time was not measured, because a process lost track of its work.
    pub share: Option<f64>,
    /// `None` if it had no work.
    pub entitlement: Option<f64>,
    pub waiting: f64,
    /// Launches a second.
    pub resident: f64,
    pub native: f64,
}

impl Survey {
    pub fn since(mut self, earlier: &Self) -> Self {
        for gpu in &mut self.gpus {
            if let Some(earlier) = earlier.gpus.iter().find(|it| it.uuid == gpu.uuid) {
                measure(gpu, earlier);
            }
        }
        self
    }
}

fn measure(gpu: &mut Gpu, earlier: &Gpu) {
    let elapsed = gpu.seen_at.saturating_sub(earlier.seen_at).max(1) as f64;
    let mut claims = Vec::new();
    for entry in &mut gpu.jobs {
        let job = &entry.job;
        let Some(before) = earlier.jobs.iter().find(|it| it.id == entry.id) else { continue };
        let rate =
            |count: fn(&Job) -> u64| count(job).saturating_sub(count(&before.job)) as f64 / elapsed;
        let (share, waiting) =
            (rate(|it| it.account.used).min(1.0), rate(|it| it.account.waited).min(1.0));
        let rates = entry.rates.insert(Rates {
            share: job.is_measured.then_some(share),
            entitlement: None,
            waiting,
            resident: rate(|it| it.resident_launches) * SECOND as f64,
            native: rate(|it| it.native_launches) * SECOND as f64,
        });
        if job.takes_turns && (share + waiting > 0.0 || job.state != TurnState::Idle) {
            let weight = if job.overlaps { 1.0 } else { job.terms.weight };
            claims.push((Claim { terms: Terms { weight, ..job.terms }, share }, rates));
        }
    }
    let (claims, rates): (Vec<_>, Vec<_>) = claims.into_iter().unzip();
    for (rates, entitlement) in rates.into_iter().zip(entitlements(&claims)) {
        rates.entitlement = Some(entitlement);
    }
}

/// A job that had work.
struct Claim {
    terms: Terms,
    share: f64,
}

/// Each priority divides, by weight, what the higher ones did not use. What a compute limit cuts off
/// goes to the job's peers.
fn entitlements(claims: &[Claim]) -> Vec<f64> {
    let ceiling = |index: usize| claims[index].terms.compute_limit.unwrap_or(1.0);
    let weight = |index: usize| claims[index].terms.weight.clamp(1e-9, 1e9);
    let (mut entitlements, mut unused) = (vec![0.0; claims.len()], 1.0_f64);
    for priority in [Priority::High, Priority::Normal, Priority::Low] {
        let mut peers: Vec<_> =
            (0..claims.len()).filter(|&it| claims[it].terms.priority == priority).collect();
        // Those that meet their ceiling first leave the rest more.
        peers.sort_by(|&a, &b| (ceiling(a) / weight(a)).total_cmp(&(ceiling(b) / weight(b))));
        let mut undivided = unused;
        for (served, &index) in peers.iter().enumerate() {
            let weights: f64 = peers[served..].iter().map(|&it| weight(it)).sum();
            entitlements[index] = (undivided * weight(index) / weights).min(ceiling(index));
            undivided = (undivided - entitlements[index]).max(0.0);
            unused = (unused - claims[index].share).max(0.0);
        }
    }
    entitlements
}

#[cfg(test)]
mod tests {
    use Priority::*;

    use super::*;

    fn percentages(jobs: &[(Priority, f64, Option<f64>, f64)]) -> Vec<u32> {
        let claim = |&(priority, weight, compute_limit, share)| Claim {
            terms: Terms { weight, priority, compute_limit, memory_limit: None },
            share,
        };
        let claims: Vec<_> = jobs.iter().map(claim).collect();
        entitlements(&claims).iter().map(|it| (it * 100.0).round() as u32).collect()
    }

    #[test]
    fn what_a_limit_cuts_off_goes_to_the_others_by_weight() {
        let jobs =
            [(Normal, 1.0, None, 0.2), (Normal, 4.0, Some(0.2), 0.2), (Normal, 3.0, None, 0.6)];
        assert_eq!(percentages(&jobs), [20, 20, 60]);
    }

    #[test]
    fn a_priority_divides_what_the_higher_ones_leave() {
        let jobs = [
            (Low, 9.0, None, 0.0),
            (Normal, 1.0, None, 0.2),
            (Normal, 3.0, None, 0.6),
            (High, 1.0, None, 0.2),
        ];
        assert_eq!(percentages(&jobs), [0, 20, 60, 100]);
    }
}
