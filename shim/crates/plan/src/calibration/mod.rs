//! Finds a machine's profile from the times of a few probes, which the executor runs like any rounds.

mod probe;

pub use probe::Probe;

use crate::profile::{LARGEST, microseconds};
use crate::{Buffer, GpuProfile, LinkProfile, Permutation, Profile, Reduction, Step, Topology};
use probe::Pattern;

const SMALL: usize = LinkProfile::SIZES[0];
/// The sizes of large probes. Each takes about twice as long as a small message over its kind of link,
/// or much longer.
const LARGE_IN_NODE: usize = 4 << 20;
const LARGE_IN_NETWORK: usize = 2 << 20;
const LARGE_STEP: usize = 4 << 20;
const MAX_PEERS: usize = 8;
const MAX_LARGE_MESSAGES: usize = 7;

pub struct Calibration {
    probes: Vec<Probe>,
    node: Option<Shape>,
    network: Option<Shape>,
}

/// How one class of link is probed.
#[derive(Clone, Copy)]
struct Shape {
    /// How many ranks of a crowd share one set of ports.
    sharers: usize,
    /// How many messages each rank sends in a burst of small ones, and of large ones.
    burst: usize,
    large_burst: usize,
    large: usize,
}

impl Calibration {
    pub fn new(topology: &Topology) -> Self {
        let mut probes = Vec::from(steps().map(Probe::step));
        let nodes = || (0..topology.nodes()).map(|node| topology.members(node));
        let largest = nodes().max_by_key(|mates| mates.len()).expect("a topology has a node");
        let rails =
            (0..topology.smallest_node()).map(|place| nodes().map(|mates| mates[place]).collect());
        let node = add_link(&mut probes, vec![largest.to_vec()], MAX_LARGE_MESSAGES, LARGE_IN_NODE);
        let network = add_link(&mut probes, rails.collect(), 1, LARGE_IN_NETWORK);
        Self { probes, node, network }
    }

    pub fn probes(&self) -> &[Probe] {
        &self.probes
    }

    /// The size of the output, and of the scratch, that the probes need.
    pub fn buffer_bytes(&self) -> usize {
        MAX_LARGE_MESSAGES * LARGE_IN_NODE
    }

    /// Takes the seconds of one run of each probe, at its slowest rank. Whatever they are, the
    /// profile is valid.
    pub fn fit(&self, seconds: &[f64]) -> Profile {
        assert_eq!(seconds.len(), self.probes.len(), "each probe has a time");
        let mut times = seconds.iter().map(|seconds| duration(seconds * 1e6));
        let mut next = || times.next().expect("the lengths were compared");
        let launch_us = next();
        let [_, copy, reduce, permute] = steps();
        let [copy_gb_per_s, reduce_gb_per_s, permute_gb_per_s] =
            [copy, reduce, permute].map(|step| rate(step.bytes_read(), next(), launch_us));
        let mut link = |shape: Shape| shape.fit(launch_us, std::array::from_fn(|_| next()));
        Profile {
            gpu: GpuProfile { launch_us, copy_gb_per_s, reduce_gb_per_s, permute_gb_per_s },
            node: self.node.map(&mut link),
            network: self.network.map(link),
        }
    }
}

/// A step that does next to nothing, then a large one of each kind.
fn steps() -> [Step; 4] {
    let copy = |bytes| Step::Copy {
        from: Buffer::Scratch.span(0..bytes),
        to: Buffer::Output.span(0..bytes),
    };
    let own = Buffer::Output.span(0..LARGE_STEP);
    let reduction = Reduction { to: own, own, position: 0, ways: 3, stride: LARGE_STEP };
    let permutation = Permutation {
        block_bytes: LARGE_STEP / 8,
        piece: 0..LARGE_STEP / 8,
        sources: (0..16).rev().map(Some).collect(),
    };
    [copy(SMALL), copy(2 * LARGE_STEP), Step::Reduce(reduction), Step::Permute(permutation)]
}

/// Adds the probes that [`Shape::fit`] expects. Each of `circles` lists ranks that reach each other
/// by the link, and those at one place in their circles share ports.
fn add_link(
    probes: &mut Vec<Probe>,
    circles: Vec<Vec<usize>>,
    large_burst: usize,
    large: usize,
) -> Option<Shape> {
    let neighbours = Some(circles[0].len() - 1).filter(|&neighbours| neighbours > 0)?;
    let burst = (neighbours * circles.len()).clamp(2, MAX_PEERS);
    let shape =
        Shape { sharers: circles.len(), burst, large_burst: large_burst.min(neighbours), large };
    let trips =
        LinkProfile::SIZES.into_iter().chain([large]).map(|bytes| (Pattern::RoundTrip, bytes));
    let bursts = [
        (Pattern::Scatter(burst), SMALL),
        (Pattern::Star(burst), SMALL),
        (Pattern::Crowd(burst), SMALL),
        (Pattern::Crowd(shape.large_burst), large),
    ];
    probes.extend(
        trips.chain(bursts).map(|(pattern, bytes)| Probe::transfers(pattern, &circles, bytes)),
    );
    Some(shape)
}

impl Shape {
    /// Solves the model's equations. With n small messages a rank, and s ranks sharing the ports, a
    /// round takes `launch + L` and: `o + g` for one way of a round trip, `n o + n g` for a scatter,
    /// `2 n o + n g` for a star, and `2 n o + s n g` for a crowd.
    fn fit(self, launch_us: f64, times: [f64; 9]) -> LinkProfile {
        let [trips @ .., large_trip, scatter, star, crowd, large_crowd] = times;
        let (hops, burst, sharers) =
            (trips.map(|trip| trip / 2.0), self.burst as f64, self.sharers as f64);
        let beyond_one = crowd - hops[0];
        let overhead_us =
            duration(((star - scatter) / burst).min(beyond_one / (2.0 * burst - 1.0)));
        let gap_us =
            duration((beyond_one - (2.0 * burst - 1.0) * overhead_us) / (sharers * burst - 1.0));

        let one_port = rate(self.large - LinkProfile::SIZES[3], large_trip / 2.0, hops[3]);
        let latency_us = std::array::from_fn(|size| {
            duration(
                hops[size]
                    - launch_us
                    - overhead_us
                    - gap_us
                    - microseconds(LinkProfile::SIZES[size], one_port),
            )
        });

        let burst = self.large_burst as f64;
        let fixed = launch_us + latency_us[3] + burst * (2.0 * overhead_us + sharers * gap_us);
        let all_ports = rate(self.sharers * self.large_burst * self.large, large_crowd, fixed);
        let gb_per_s = one_port.min(all_ports);
        let ports = tidy(all_ports / gb_per_s).min(sharers * burst);
        LinkProfile { latency_us, overhead_us, gap_us, gb_per_s, ports }
    }
}

/// The rate at which `bytes` moved, in a `time` of which `fixed` went on other things. Noise may
/// make that seem all of it, so a tenth always counts.
fn rate(bytes: usize, time: f64, fixed: f64) -> f64 {
    tidy(microseconds(bytes, 1.0) / (time - fixed).max(time / 10.0)).max(1e-6)
}

fn duration(microseconds: f64) -> f64 {
    tidy(microseconds.max(0.0))
}

/// Keeps a figure in range, and short enough to read.
fn tidy(figure: f64) -> f64 {
    (figure.min(LARGEST) * 1e6).round() / 1e6
}
