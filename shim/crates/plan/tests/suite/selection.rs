//! What the model proposes, and what measurements let stand.

use std::convert::Infallible;

use warpshim_plan::Collective::{self, *};
use warpshim_plan::{
    Algorithm, Forecast, LinkProfile, MethodTable, Model, Profile, Proposal, Topology, Trial,
    TrialTime,
};

fn proposal() -> Proposal {
    Proposal::new(&Model::new(&Topology::uniform(16, 4), &Profile::NOMINAL))
}

/// The table where NCCL always takes 1, and each trial what `ours` says.
fn confirmed(proposal: &Proposal, ours: impl Fn(&Trial) -> f64) -> MethodTable {
    proposal.confirm(
        &proposal
            .trials()
            .iter()
            .map(|trial| TrialTime { ours: ours(trial), nccl: 1.0 })
            .collect::<Vec<_>>(),
    )
}

#[test]
fn only_a_measured_gain_of_a_tenth_replaces_nccl() {
    let proposal = proposal();
    for ours in [0.901, 1.0, 0.0, f64::INFINITY, f64::NAN] {
        assert!(confirmed(&proposal, |_| ours).is_empty(), "{ours}");
    }
    let table = confirmed(&proposal, |_| 0.9);
    assert!(!table.is_empty() && proposal.trials().len() == 42);
    for trial in proposal.trials() {
        assert_eq!(table.choose(trial.collective, trial.bytes), Some(trial.method));
    }
}

#[test]
fn a_size_between_trials_needs_both_to_have_gained() {
    let gains =
        |trial: &Trial| trial.collective == Allreduce && [1024, 8192, 16384].contains(&trial.bytes);
    let table = confirmed(&proposal(), |trial| if gains(trial) { 0.5 } else { 2.0 });
    let replaced: Vec<_> =
        (1..40000).filter(|&bytes| table.choose(Allreduce, bytes).is_some()).collect();
    assert_eq!(replaced, (1..=1024).chain(8192..=16384).collect::<Vec<_>>());
    assert_eq!(table.choose(Allgather, 8192), None);
}

#[test]
fn a_size_between_trials_takes_the_nearer_ones_method_and_one_above_all_stays_with_nccl() {
    let proposal = proposal();
    let table = confirmed(&proposal, |_| 0.5);
    let mut pairs =
        proposal.trials().windows(2).filter(|pair| pair[0].collective == pair[1].collective);
    let Some([below, above]) = pairs.find(|pair| pair[0].method != pair[1].method) else {
        panic!("one method suits all")
    };
    let middle = below.bytes * 3 / 2;
    assert_eq!(
        [middle, middle + 1].map(|bytes| table.choose(below.collective, bytes)),
        [Some(below.method), Some(above.method)]
    );
    assert_eq!(
        [(1 << 30) + 1, usize::MAX].map(|bytes| table.choose(Allreduce, bytes)),
        [None, None]
    );
}

/// For Allgather and for Allreduce, the largest output in MiB that is tried, and the largest that is
/// replaced. NCCL always takes `nccl` seconds, and a trial half as long where `gains` says so.
fn reach(room_mib: usize, nccl: f64, gains: impl Fn(Collective, usize) -> bool) -> [[usize; 2]; 2] {
    let (proposal, mut tried) = (proposal(), [0; 2]);
    let mib = |trial: &Trial| trial.collective.output_bytes(trial.bytes, 64) >> 20;
    let Ok(table) = proposal.try_out::<Infallible>(room_mib << 20, |trial| {
        tried[trial.collective as usize] = mib(&trial);
        Ok(TrialTime {
            ours: if gains(trial.collective, mib(&trial)) { nccl / 2.0 } else { nccl },
            nccl,
        })
    });
    Collective::SCHEDULED.map(|collective| {
        let replaced = proposal.trials().iter().filter(|trial| {
            trial.collective == collective && table.choose(collective, trial.bytes).is_some()
        });
        [tried[collective as usize], replaced.map(mib).max().unwrap_or(0)]
    })
}

#[test]
fn large_trials_go_on_only_while_they_gain() {
    assert_eq!(reach(1024, 1e-3, |it, _| it == Allgather), [[1024, 1024], [64, 0]]);
    assert_eq!(reach(1024, 1e-3, |_, mib| (32..=128).contains(&mib)), [[256, 128]; 2]);
}

#[test]
fn trials_end_with_the_room_and_after_a_second() {
    assert_eq!(reach(300, 1e-3, |_, _| true), [[256, 256]; 2]);
    // The 23rd trial of 45 ms ends the second.
    assert_eq!(reach(1024, 30e-3, |_, _| true), [[2, 2], [1, 1]]);
}

#[test]
fn the_radix_falls_as_messages_cost_more() {
    let topology = Topology::uniform(64, 1);
    let radix = |gap_us| {
        let profile = Profile {
            network: Profile::NOMINAL.network.map(|link| LinkProfile { gap_us, ..link }),
            ..Profile::NOMINAL
        };
        Forecast::new(&Model::new(&topology, &profile), Allreduce, 64).best().method.radix
    };
    assert_eq!([1.0, 15.0, 200.0].map(radix), [8, 4, 2]);
}

#[test]
fn the_best_radix_follows_the_number_of_nics() {
    let topology = Topology::uniform(64, 1);
    let radix = |ports| {
        let profile = Profile {
            network: Profile::NOMINAL.network.map(|link| LinkProfile { ports, ..link }),
            ..Profile::NOMINAL
        };
        let forecast = Forecast::new(&Model::new(&topology, &profile), Allreduce, 4 << 20);
        forecast.best_of(|method| method.algorithm == Algorithm::Multiplying).unwrap().method.radix
    };
    assert_eq!([1.0, 3.0, 7.0].map(radix), [2, 4, 8]);
}

#[test]
fn large_messages_keep_to_methods_that_spare_the_network() {
    let topology = Topology::uniform(16, 4);
    let model = Model::new(&topology, &Profile::NOMINAL);
    let best = |collective, bytes| Forecast::new(&model, collective, bytes).best().method.algorithm;
    assert!(matches!(
        best(Allgather, 16 << 20),
        Algorithm::KRing | Algorithm::Permuted | Algorithm::Hierarchical
    ));
    assert_eq!(best(Allreduce, 1 << 30), Algorithm::ScatterGather);
    assert_eq!(best(Allreduce, 1 << 10), Algorithm::Multiplying);
}

#[test]
fn every_layout_gets_a_proposal_that_never_has_a_large_prime_as_a_team() {
    let layouts = [
        Topology::uniform(1, 1),
        Topology::uniform(2, 1),
        Topology::uniform(67, 1),
        Topology::uniform(1, 40),
    ];
    for topology in
        layouts.into_iter().chain([Topology::new((0..101).map(|rank| rank * rank % 13))])
    {
        for Trial { collective, method, bytes } in
            Proposal::new(&Model::new(&topology, &Profile::NOMINAL)).trials().iter().copied()
        {
            let schedule = crate::schedule(
                &topology,
                collective,
                method.algorithm,
                method.radix,
                bytes.min(1 << 20),
            );
            assert!(schedule.rounds(0, true).all(|round| round.sends.len() <= 64), "{schedule:?}");
        }
    }
}
