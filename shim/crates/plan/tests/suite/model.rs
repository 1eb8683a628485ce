//! The model against LogGP's formulas, worked by hand.

use warpshim_plan::Algorithm::{self, *};
use warpshim_plan::Collective::{self, *};
use warpshim_plan::{Forecast, GpuProfile, LinkProfile, Model, Profile, Topology};

use crate::{every_algorithm, schedule};

const MB: usize = 1_000_000;

/// A megabyte takes 10 µs in a node, 100 in the network, 1 to copy, 2 to reduce and 4 to permute.
fn profile(node_ports: f64, nics: f64) -> Profile {
    Profile {
        gpu: GpuProfile {
            launch_us: 3.0,
            copy_gb_per_s: 1000.0,
            reduce_gb_per_s: 500.0,
            permute_gb_per_s: 250.0,
        },
        node: Some(LinkProfile {
            latency_us: [1.0, 2.0, 4.0, 7.0],
            overhead_us: 0.25,
            gap_us: 1.0,
            gb_per_s: 100.0,
            ports: node_ports,
        }),
        network: Some(LinkProfile {
            latency_us: [20.0; 4],
            overhead_us: 0.5,
            gap_us: 2.0,
            gb_per_s: 10.0,
            ports: nics,
        }),
    }
}

#[track_caller]
fn takes(
    shape: [usize; 2],
    profile: Profile,
    (collective, algorithm, radix): (Collective, Algorithm, usize),
    wanted: f64,
) {
    let topology = Topology::uniform(shape[0], shape[1]);
    let time = Model::new(&topology, &profile)
        .time(&schedule(&topology, collective, algorithm, radix, MB));
    assert!((time - wanted).abs() < 1e-6, "{time} µs, not {wanted}");
}

const FIRST_COPY: f64 = 3.0 + 1.0;

#[test]
fn a_ring_pays_launch_overheads_gap_bytes_and_latency_in_every_round() {
    takes(
        [1, 5],
        profile(3.0, 1.0),
        (Allgather, Ring, 1),
        FIRST_COPY + 4.0 * (3.0 + 0.5 + 1.0 + 10.0 + 7.0),
    );
    takes(
        [5, 1],
        profile(3.0, 2.0),
        (Allgather, Ring, 1),
        FIRST_COPY + 4.0 * (3.0 + 1.0 + 2.0 + 100.0 + 20.0),
    );
}

#[test]
fn the_latency_follows_the_size_of_a_message() {
    let topology = Topology::uniform(1, 2);
    let model = Model::new(&topology, &profile(1.0, 1.0));
    for (bytes, latency) in [(1, 1.0), (4 << 10, 2.0), (18 << 10, 3.0), (256 << 10, 7.0)] {
        let rest = 2.0 * 3.0 + 0.5 + 1.0 + 11.0 * bytes as f64 / MB as f64;
        assert!(
            (model.time(&schedule(&topology, Allgather, Ring, 1, bytes)) - rest - latency).abs()
                < 1e-6,
            "{bytes}"
        );
    }
}

#[test]
fn a_gpus_ports_carry_messages_side_by_side() {
    for (ports, flow) in [(1.0, 30.0), (3.0, 10.0)] {
        takes(
            [1, 4],
            profile(ports, 1.0),
            (Allgather, Multiplying, 4),
            FIRST_COPY + 3.0 + 1.5 + 3.0 + flow + 7.0,
        );
    }
}

#[test]
fn a_nodes_gpus_share_its_nics() {
    let in_node = 3.0 + 0.5 + 1.0 + 10.0 + 7.0;
    for (nics, flow) in [(1.0, 400.0), (2.0, 200.0)] {
        let across = 3.0 + 1.0 + 2.0 * 2.0 + flow + 20.0;
        takes(
            [2, 2],
            profile(1.0, nics),
            (Allgather, Multiplying, 2),
            FIRST_COPY + in_node + across,
        );
    }
}

#[test]
fn reductions_and_permutations_take_their_time() {
    takes(
        [1, 2],
        profile(1.0, 1.0),
        (Allreduce, Multiplying, 2),
        (3.0 + 0.5 + 1.0 + 10.0 + 7.0) + (3.0 + 2.0 * 2.0),
    );
    let rounds = 2.0 * (3.0 + 0.5 + 1.0 + 7.0) + 10.0 + 20.0;
    takes(
        [1, 4],
        profile(1.0, 1.0),
        (Allgather, Permuted, 2),
        FIRST_COPY + rounds + (3.0 + 4.0 * 4.0),
    );
}

#[test]
fn pieces_cost_what_their_rounds_do() {
    let (topology, profile) = (Topology::uniform(2, 2), profile(2.0, 2.0));
    let model = Model::new(&topology, &profile);
    let pieces = schedule(&topology, Allreduce, Multiplying, 2, MB).with_scratch_limit(300_000);
    let ratio = model.time(&pieces) / model.time_of_rounds(|rank| pieces.rounds(rank, false));
    assert!((0.99..1.05).contains(&ratio), "{ratio}");
    assert_eq!(
        pieces.pieces().map(|(piece, count)| (piece.bytes(), count)).collect::<Vec<_>>(),
        [(300_000, 3), (100_000, 1)]
    );
}

#[test]
fn one_node_stands_in_well_for_all() {
    let shapes = [
        Topology::uniform(16, 4),
        Topology::uniform(9, 8),
        Topology::uniform(4, 16),
        Topology::uniform(48, 1),
        Topology::new((0..64).map(|rank| rank % 16)),
    ];
    for (topology, (collective, algorithm)) in
        shapes.iter().flat_map(|t| every_algorithm().map(move |a| (t, a)))
    {
        let (quick, exact) = (
            Model::new(topology, &Profile::NOMINAL),
            Model::following_all(topology, &Profile::NOMINAL),
        );
        for (radix, bytes) in
            [2, 4, 8].into_iter().flat_map(|radix| [(radix, 4096), (radix, 4 * MB)])
        {
            let schedule = schedule(topology, collective, algorithm, radix, bytes);
            let ratio = quick.time(&schedule) / exact.time(&schedule);
            assert!(
                (0.9..1.1).contains(&ratio),
                "{ratio}: {collective} {} {bytes} {}",
                schedule.method(),
                topology.nodes()
            );
        }
    }
}

#[test]
fn on_uneven_nodes_following_one_loses_under_a_quarter() {
    let short_last = [(62, 4), (60, 8), (65, 8)]
        .map(|(ranks, size)| Topology::new((0..ranks).map(|rank| rank / size)));
    for topology in
        short_last.into_iter().chain([Topology::new((0..48).map(|rank| rank * rank / 3 % 11))])
    {
        let ranks = topology.ranks();
        let (quick, exact) = (
            Model::new(&topology, &Profile::NOMINAL),
            Model::following_all(&topology, &Profile::NOMINAL),
        );
        for (collective, bytes) in Collective::SCHEDULED
            .into_iter()
            .flat_map(|it| [256, 32 << 10, 4 << 20].map(|bytes| (it, bytes)))
        {
            let (chosen, truth) = (
                Forecast::new(&quick, collective, bytes).best().method,
                Forecast::new(&exact, collective, bytes),
            );
            let loss = truth.best_of(|method| method == chosen).unwrap().microseconds
                / truth.best().microseconds;
            assert!(loss < 1.25, "{loss}: {collective} of {bytes} on {ranks} ranks by {chosen}");
        }
    }
}

#[test]
fn a_kernel_inside_the_node_takes_the_place_of_its_round() {
    let topology = Topology::uniform(1, 4);
    let cost = warpshim_plan::DirectCost { latency_us: 3.0, us_per_byte: 0.001 };
    let time = |direct, bytes| {
        let model = Model::new(&topology, &Profile::NOMINAL).with_direct(direct);
        model.time(&schedule(&topology, Allreduce, Hierarchical, 2, bytes))
    };
    assert_eq!(time(Some(cost), 64_000), 2.0 * (3.0 + 16.0));
    assert_eq!(time(Some(cost), 64 << 20), time(None, 64 << 20));
}
