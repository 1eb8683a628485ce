mod calibration;
mod model;
mod planted;
mod profiles;
mod proofs;
mod selection;
mod shapes;

use warpshim_plan::{Algorithm, Collective, Method, Schedule, Topology};

fn schedule(
    topology: &Topology,
    collective: Collective,
    algorithm: Algorithm,
    radix: usize,
    bytes: usize,
) -> Schedule<'_> {
    Schedule::new(topology, collective, Method::new(algorithm, Some(radix)), bytes)
        .expect("the collective has it")
}

fn every_algorithm() -> impl Iterator<Item = (Collective, Algorithm)> {
    let of = |collective: Collective| {
        collective.algorithms().iter().map(move |&algorithm| (collective, algorithm))
    };
    Collective::SCHEDULED.into_iter().flat_map(of)
}
