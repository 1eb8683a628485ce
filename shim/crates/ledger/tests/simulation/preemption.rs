//! A server of high priority beside a job that always has work.

use super::*;

const SMALL_REQUEST: Program = requests(5 * MICROSECOND, 4321 * MICROSECOND);
const LARGE_REQUEST: Program = requests(250 * MICROSECOND, 43_210 * MICROSECOND);

/// Of a hundred kernels each.
const fn requests(kernel: u64, pause: u64) -> Program {
    Program { shortest: kernel, longest: kernel, launches: 100, pause, can_be_cut: false }
}

fn in_slices(length: u64) -> Program {
    Program { can_be_cut: true, ..Program::busy(length) }
}

/// Gives the requests' p99, and the part that the neighbour had of the time which they left.
fn serve(seed: u64, requests: Program, level: Priority, neighbour: Program) -> (u64, f64) {
    let mut world = World::new(seed);
    let slots =
        [world.arrive(1, priority(level), requests), world.arrive(2, Terms::default(), neighbour)];
    world.run_for(200 * MILLISECOND);
    world.processes[slots[0]].latencies.clear();
    let parts = world.measure(&slots, 10 * SECOND);
    let latencies = &mut world.processes[slots[0]].latencies;
    latencies.sort_unstable();
    (latencies[latencies.len() * 99 / 100], parts[1] / (1.0 - parts[0]))
}

#[test]
fn a_request_takes_half_a_millisecond_longer_at_most_and_its_neighbour_keeps_the_rest() {
    let neighbours = [
        Program::busy(200 * MICROSECOND),
        in_slices(50 * MILLISECOND),
        in_slices(100 * MILLISECOND),
    ];
    for (seed, neighbour) in (0..).zip(neighbours) {
        for requests in [SMALL_REQUEST, LARGE_REQUEST] {
            let (alone, _) = serve(seed, requests, Priority::High, Program::IDLE);
            let (beside, kept) = serve(seed, requests, Priority::High, neighbour);
            let most = alone + 500 * MICROSECOND;
            assert!(beside <= most, "{beside} against {alone}, beside {neighbour:?}");
            assert!(alone < 25 * MILLISECOND || beside as f64 <= 1.02 * alone as f64);
            assert!(kept >= 0.95, "{kept} for {neighbour:?} beside {requests:?}");
        }
    }
}

#[test]
fn beside_work_that_cannot_be_cut_a_request_is_no_slower_than_in_the_drivers_time_slices() {
    for requests in [SMALL_REQUEST, LARGE_REQUEST] {
        let [bare, high] = [Priority::Normal, Priority::High]
            .map(|level| serve(0, requests, level, Program::busy(100 * MILLISECOND)).0);
        // The simulated program cannot launch until its process has been woken.
        assert!(high <= bare + 100 * MICROSECOND, "{high} against {bare}");
    }
}

#[test]
fn a_lower_priority_gets_little_but_something_every_second() {
    let mut world = World::new(0);
    let slots = [(1, Priority::High), (2, Priority::Normal), (3, Priority::Low)]
        .map(|(job, level)| world.arrive(job, priority(level), Program::busy(200 * MICROSECOND)));
    for _ in 0..5 {
        let parts = world.measure(&slots, 1100 * MILLISECOND);
        assert!(parts[0] > 0.98 && parts[1] > 0.001 && parts[2] > 0.001, "{parts:?}");
    }
}

#[test]
fn others_go_on_within_a_tenth_of_a_second_after_the_holder_is_stopped() {
    for (seed, level) in (0..40).zip([Priority::Normal, Priority::High].into_iter().cycle()) {
        let mut world = World::new(seed);
        let holder = world.arrive(1, priority(level), Program::busy(MILLISECOND));
        world.arrive_for_turns(2, Program::busy(MILLISECOND));
        world.run_for(SECOND + seed * MILLISECOND);
        while world.processes[holder].state() != TurnState::Holding {
            world.run_for(MILLISECOND);
        }
        world.processes[holder].stopped_until = NEVER;
        world.processes[holder].flight.clear();
        world.run_for(SECOND);
        assert!(
            (1..=100).contains(&(world.longest_waste / MILLISECOND)),
            "seed {seed}: {}",
            world.longest_waste
        );
    }
}

#[test]
fn under_mps_priorities_hold_while_equal_ones_overlap_whatever_their_weights() {
    let mut world = World::new(0);
    let busy = Program::busy(200 * MICROSECOND);
    let jobs = [
        (1, priority(Priority::High), LARGE_REQUEST),
        (2, weight(1.0), busy),
        (3, weight(3.0), busy),
    ];
    let slots = jobs.map(|(job, terms, program)| world.arrive(job, terms, program));
    world.processes.iter_mut().for_each(|it| it.me.status.overlap());
    let parts = world.measure(&slots, 5 * SECOND);
    assert_near(&parts[1..], &[(1.0 - parts[0]) / 2.0; 2], 1.0, 0);
    assert!(world.overlap > 2 * SECOND, "{}", world.overlap);
    assert!(world.processes[slots[0]].latencies.iter().all(|&it| it < 26 * MILLISECOND));
}
