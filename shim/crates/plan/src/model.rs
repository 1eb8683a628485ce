//! A discrete-event LogGP model of a schedule's time.
//!
//! A rank launches its round and pays the overhead of each transfer. A transfer starts once both
//! its ranks have done so, and takes its share of the ports. Ports interleave their messages, so
//! those that overlap pass together, and arrive after the latency. The rank's steps follow its last.
//!
//! The arithmetic is only what IEEE 754 fixes, so different hosts get the same bits.

use crate::profile::{LARGEST, microseconds};
use crate::{GpuProfile, LinkProfile, Profile, Round, Schedule, Span, Step, Topology, Transfer};

/// Up to this many ranks are all simulated. Of more, only one node's are, and they represent the rest.
const MAX_FOLLOWED: usize = 32;
/// Of a larger node, only the first and last ranks are simulated, which hold the ends of its rings.
const MAX_FOLLOWED_IN_A_NODE: usize = 16;

const UNKNOWN_LINK: LinkProfile = LinkProfile {
    latency_us: [LARGEST; 4],
    overhead_us: 0.0,
    gap_us: 0.0,
    gb_per_s: 1.0,
    ports: 1.0,
};

/// What the kernel costs that stands for a round inside a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DirectCost {
    pub latency_us: f64,
    /// For each byte of the longest part.
    pub us_per_byte: f64,
}

pub struct Model<'a> {
    topology: &'a Topology,
    gpu: GpuProfile,
    node: LinkProfile,
    network: LinkProfile,
    direct: Option<DirectCost>,
    followed: Vec<usize>,
    /// For each rank, the place in `followed` of the one whose clock stands for its own.
    representatives: Vec<usize>,
    /// How many ranks load a node's NICs for each one that is followed.
    crowding: f64,
}

/// One end of a message. Times are in microseconds.
struct Event {
    start: f64,
    /// When the ports had taken it and those that started before it.
    taken: f64,
    /// The place in `followed` of its rank.
    owner: usize,
    /// The set of ports: its GPU's or its node's, going out or coming in.
    ports: usize,
    peer: usize,
    bytes: usize,
    /// With the earlier messages of the round between the same two ranks, which all use one port.
    time_alone: f64,
}

#[derive(Clone, Copy, Default)]
struct Ports {
    free_from: f64,
    /// The run of overlapping messages that is being worked back through.
    run_start: f64,
    run_end: f64,
}

impl<'a> Model<'a> {
    /// A link that the profile lacks is taken to be as slow as can be.
    pub fn new(topology: &'a Topology, profile: &Profile) -> Self {
        let ranks = topology.ranks();
        if ranks <= MAX_FOLLOWED {
            return Self::following_all(topology, profile);
        }
        // The last node, because its ranks own a part of even the shortest vector.
        let mates = (0..topology.nodes())
            .map(|node| topology.members(node))
            .max_by_key(|mates| mates.len());
        let mates = mates.expect("a topology has a node");
        let count = mates.len().min(MAX_FOLLOWED_IN_A_NODE);
        let (head, skipped) = (count / 2, mates.len() - count);
        let representative = |rank| match topology.place_in_node(rank) {
            place if place < head => place,
            place => place.saturating_sub(skipped).max(head),
        };
        Self {
            followed: [&mates[..head], &mates[head + skipped..]].concat(),
            representatives: (0..ranks).map(representative).collect(),
            crowding: mates.len() as f64 / count as f64,
            ..Self::following_all(topology, profile)
        }
    }

    /// A model that simulates every rank, and so is too slow to plan for many.
    pub fn following_all(topology: &'a Topology, profile: &Profile) -> Self {
        let [node, network] =
            [profile.node, profile.network].map(|link| link.unwrap_or(UNKNOWN_LINK));
        let all: Vec<_> = (0..topology.ranks()).collect();
        Self {
            topology,
            gpu: profile.gpu,
            node,
            network,
            direct: None,
            followed: all.clone(),
            representatives: all,
            crowding: 1.0,
        }
    }

    /// For ranks that can write into the memory of their node's others.
    pub fn with_direct(self, direct: Option<DirectCost>) -> Self {
        Self { direct, ..self }
    }

    pub fn topology(&self) -> &'a Topology {
        self.topology
    }

    /// The microseconds until the last rank has finished a call that is not in place.
    pub fn time(&self, schedule: &Schedule) -> f64 {
        let time = |(piece, count): (Schedule, usize)| {
            count as f64 * self.time_of_rounds(|rank| piece.rounds(rank, false))
        };
        schedule.pieces().map(time).sum()
    }

    pub fn time_of_rounds<Rounds: IntoIterator<Item = Round>>(
        &self,
        rounds_of: impl Fn(usize) -> Rounds,
    ) -> f64 {
        let mut remaining: Vec<_> =
            self.followed.iter().map(|&rank| rounds_of(rank).into_iter()).collect();
        let mut clocks = vec![0.0; self.followed.len()];
        let mut ports = vec![Ports::default(); 2 * (self.followed.len() + self.topology.nodes())];
        let (mut rounds, mut events) = (Vec::new(), Vec::new());
        loop {
            rounds.clear();
            rounds.extend(remaining.iter_mut().filter_map(Iterator::next));
            if rounds.is_empty() {
                return clocks.into_iter().fold(0.0, f64::max);
            }
            self.direct.inspect(|&cost| self.run_kernels(cost, &mut rounds, &mut clocks));
            events.clear();
            for (owner, round) in rounds.iter().enumerate() {
                clocks[owner] += self.post(owner, round, &mut events);
            }
            self.carry(&mut events, &mut ports, &mut clocks);
            for (round, clock) in rounds.iter().zip(&mut clocks) {
                *clock += round.steps.iter().map(|step| self.time_of_step(step)).sum::<f64>();
            }
        }
    }

    /// Takes the place of the rounds that have such a kernel. It ends after the last of the node's has begun.
    fn run_kernels(&self, cost: DirectCost, rounds: &mut [Round], clocks: &mut [f64]) {
        let began = clocks.to_vec();
        for (owner, round) in rounds.iter_mut().enumerate() {
            let Some(exchange) = round.in_node.take() else { continue };
            let mates = self.topology.members(self.topology.node_of(self.followed[owner]));
            let last = mates.iter().map(|&it| began[self.representatives[it]]).fold(0.0, f64::max);
            clocks[owner] = last + cost.latency_us + exchange.longest() as f64 * cost.us_per_byte;
            *round = Round::default();
        }
    }

    /// The link behind a set of ports, and how many ranks' messages each one followed stands for.
    fn link(&self, ports: usize) -> (&LinkProfile, f64) {
        if ports < 2 * self.followed.len() {
            (&self.node, 1.0)
        } else {
            (&self.network, self.crowding)
        }
    }

    /// Adds a rank's transfers to `events`, and gives the time that launching them takes.
    fn post(&self, owner: usize, round: &Round, events: &mut Vec<Event>) -> f64 {
        let node = self.topology.node_of(self.followed[owner]);
        let mut overhead = None;
        for (way, transfers) in [&round.sends, &round.receives].into_iter().enumerate() {
            let (mut latest_peer, mut time_alone) = (None, 0.0);
            for &Transfer { peer, span: Span { bytes, .. } } in transfers {
                let is_near = self.topology.node_of(peer) == node;
                let ports = 2 * if is_near { owner } else { self.followed.len() + node } + way;
                let (link, _) = self.link(ports);
                if latest_peer.replace(peer) != Some(peer) {
                    time_alone = 0.0;
                }
                time_alone += link.gap_us + microseconds(bytes, link.gb_per_s);
                *overhead.get_or_insert(self.gpu.launch_us) += link.overhead_us;
                events.push(Event {
                    start: 0.0,
                    taken: 0.0,
                    owner,
                    ports,
                    peer,
                    bytes,
                    time_alone,
                });
            }
        }
        overhead.unwrap_or(0.0)
    }

    /// Moves each rank's clock from its launch to the arrival of its last message.
    fn carry(&self, events: &mut [Event], ports: &mut [Ports], clocks: &mut [f64]) {
        for event in events.iter_mut() {
            event.start = clocks[event.owner].max(clocks[self.representatives[event.peer]]);
        }
        events.sort_by(|a, b| a.start.total_cmp(&b.start));
        for event in events.iter_mut() {
            let ((link, load), ports) = (self.link(event.ports), &mut ports[event.ports]);
            let busy = load * (link.gap_us + microseconds(event.bytes, link.gb_per_s * link.ports));
            event.taken = ports.free_from.max(event.start) + busy;
            (ports.free_from, ports.run_start) = (event.taken, f64::INFINITY);
        }
        for event in events.iter().rev() {
            let ((link, _), ports) = (self.link(event.ports), &mut ports[event.ports]);
            if event.taken <= ports.run_start {
                ports.run_end = event.taken;
            }
            ports.run_start = event.start;
            let arrival =
                ports.run_end.max(event.start + event.time_alone) + link.latency_of(event.bytes);
            clocks[event.owner] = clocks[event.owner].max(arrival);
        }
    }

    fn time_of_step(&self, step: &Step) -> f64 {
        let rate = match step {
            Step::Copy { .. } => self.gpu.copy_gb_per_s,
            Step::Reduce(_) => self.gpu.reduce_gb_per_s,
            Step::Permute(_) => self.gpu.permute_gb_per_s,
        };
        self.gpu.launch_us + microseconds(step.bytes_read(), rate)
    }
}
