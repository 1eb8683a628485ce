//! The policy, run in virtual time. A seed and a commit repeat any failure.

mod preemption;
mod process;
mod world;

use process::{NEVER, Program, STALL};
use warpshim_common::Priority;
use warpshim_ledger::policy::InFlight::{Backlogged, Drained, Moving, Stalled};
use warpshim_ledger::policy::{self, Need};
use warpshim_ledger::{MICROSECOND, MILLISECOND, Member, SECOND, ShareStatus, Terms, TurnState};
use world::World;

const LENGTHS: [u64; 5] =
    [100 * MICROSECOND, MILLISECOND, 7 * MILLISECOND, 30 * MILLISECOND, 50 * MILLISECOND];

fn weight(weight: f64) -> Terms {
    Terms { weight, ..Terms::default() }
}

fn priority(priority: Priority) -> Terms {
    Terms { priority, ..Terms::default() }
}

fn limit(fraction: f64) -> Terms {
    Terms { compute_limit: Some(fraction), ..Terms::default() }
}

/// Launches of any lengths up to 50 ms, in steps of a quarter of a second or so.
fn any_busy_program(world: &mut World) -> Program {
    let lengths = [world.random.choose(&LENGTHS), world.random.choose(&LENGTHS)];
    let (shortest, longest) = (lengths[0].min(lengths[1]), lengths[0].max(lengths[1]));
    let (launches, pause) = (250 * MILLISECOND / longest, 50 * MICROSECOND);
    Program { shortest, longest, launches, pause, ..Program::IDLE }
}

#[track_caller]
fn assert_near(parts: &[f64], wanted: &[f64], points: f64, seed: u64) {
    let is_near =
        parts.iter().zip(wanted).all(|(part, wanted)| (part - wanted).abs() * 100.0 <= points);
    assert!(is_near, "seed {seed}: {parts:?} is not within {points} points of {wanted:?}");
}

#[test]
fn weights_hold_within_three_points_over_five_seconds_with_any_mix_of_launches() {
    for seed in 0..90 {
        let weights = [&[1.0, 3.0][..], &[1.0, 2.0, 5.0], &[30.0, 70.0]][seed as usize % 3];
        let mut world = World::new(seed);
        let mut slots = Vec::new();
        for (job, &each) in (1..).zip(weights) {
            let program = any_busy_program(&mut world);
            slots.push(world.arrive(job, weight(each), program));
            let until_next = world.random.within(1, 300 * MILLISECOND);
            world.run_for(until_next);
        }
        let parts = world.measure(&slots, 5 * SECOND);
        let wanted: Vec<_> = weights.iter().map(|it| it / weights.iter().sum::<f64>()).collect();
        assert_near(&parts, &wanted, 3.0, seed);
        assert!(parts.iter().sum::<f64>() >= 0.97, "seed {seed}: {parts:?}");
    }
}

#[test]
fn only_the_ratio_of_weights_matters() {
    for scale in [1e-8, 1e8] {
        let mut world = World::new(0);
        let slots = [1, 3]
            .map(|it| world.arrive(it, weight(it as f64 * scale), Program::busy(MILLISECOND)));
        assert_near(&world.measure(&slots, 5 * SECOND), &[0.25, 0.75], 1.0, 0);
    }
}

fn has_taken_turns(world: &World) -> bool {
    world.processes.iter().any(|it| it.has_taken_turns)
}

#[test]
fn jobs_with_equal_terms_and_as_many_processes_take_no_turns_and_get_equal_shares() {
    for seed in 0..12 {
        let mut world = World::new(seed);
        let terms = [Terms::default(), weight(5.0), priority(Priority::Low)][seed as usize % 3];
        let jobs = [&[1, 2][..], &[1, 2, 1, 2]][seed as usize % 2];
        let arrive = |&job| {
            let program = any_busy_program(&mut world);
            world.arrive(job, terms, program)
        };
        let slots: Vec<_> = jobs.iter().map(arrive).collect();
        world.arrive(3, terms, Program::IDLE);
        let parts = world.measure(&slots, 5 * SECOND);
        assert_near(&parts, &vec![1.0 / jobs.len() as f64; jobs.len()], 0.5, seed);
        assert!(!has_taken_turns(&world), "seed {seed}");
        let measured = world.processes[0].me.status.account().used as f64 / (5 * SECOND) as f64;
        assert_near(&[measured], &[0.5], 2.0, seed);
    }
}

#[test]
fn a_job_that_is_alone_is_charged_for_its_work_and_not_for_its_pauses() {
    let mut world = World::new(0);
    let program =
        Program { launches: 3, pause: 70 * MILLISECOND, ..Program::busy(10 * MILLISECOND) };
    let slot = world.arrive(1, Terms::default(), program);
    world.run_for(10 * SECOND);
    let measured = world.processes[slot].me.status.account().used as f64 / (10 * SECOND) as f64;
    assert_near(&[measured], &[0.3], 0.5, 0);
    assert!(!has_taken_turns(&world));
}

#[test]
fn a_helper_process_that_seldom_works_starts_no_turns() {
    let mut world = World::new(0);
    let seldom = Program { launches: 5, pause: 100 * MILLISECOND, ..Program::busy(MILLISECOND) };
    let busy = Program::busy(MILLISECOND);
    for (job, program) in [(1, busy), (2, busy), (2, seldom)] {
        world.arrive(job, Terms::default(), program);
    }
    world.run_for(5 * SECOND);
    assert!(!has_taken_turns(&world));
}

#[test]
fn turns_end_when_the_job_that_needed_them_does() {
    let mut world = World::new(0);
    let slots = [(1, 1.0), (2, 1.0), (3, 2.0)]
        .map(|(job, each)| world.arrive(job, weight(each), Program::busy(MILLISECOND)));
    assert_near(&world.measure(&slots, 5 * SECOND), &[0.25, 0.25, 0.5], 1.0, 0);
    world.processes[slots[2]].is_dead = true;
    world.run_for(100 * MILLISECOND);
    assert!(slots[..2].iter().all(|&slot| world.processes[slot].state() == TurnState::Running));
}

#[test]
fn a_backlog_that_was_queued_beside_an_idle_job_holds_it_up_briefly_and_is_charged() {
    let mut world = World::new(0);
    let early = world.arrive(1, weight(1.0), Program::busy(7 * MILLISECOND));
    let late = world.arrive(2, weight(3.0), Program::busy(MILLISECOND));
    world.processes[late].paused_until = world.now + SECOND;
    world.run_for(SECOND);
    assert!(world.processes[early].flight.len() > 50, "it runs far ahead");
    let slots = [early, late];
    assert!(world.measure(&slots, 30 * MILLISECOND)[1] > 0.25);
    assert_near(&world.measure(&slots, 3 * SECOND), &[0.25, 0.75], 1.5, 0);
}

#[test]
fn more_processes_earn_a_job_nothing() {
    for seed in 0..5 {
        let mut world = World::new(seed);
        let slots = [1, 2, 2, 2, 2, 2, 2]
            .map(|job| world.arrive(job, weight(1.0), Program::busy(MILLISECOND)));
        // What the crowd queued before the turns began is made up for first.
        world.run_for(2 * SECOND);
        let parts = world.measure(&slots, 5 * SECOND);
        assert_near(&[parts[0], parts[1..].iter().sum()], &[0.5, 0.5], 1.5, seed);
    }
}

#[test]
fn only_the_job_with_more_processes_ever_waits() {
    for seed in 0..6 {
        let mut world = World::new(seed);
        let programs = [(); 4].map(|()| any_busy_program(&mut world));
        let slots =
            [0, 1, 2, 3].map(|at| world.arrive(at.min(1), weight(1.0), programs[at as usize]));
        world.run_for(4 * SECOND);
        let parts = world.measure(&slots, 5 * SECOND);
        assert_near(&[parts[0], parts[1..].iter().sum()], &[0.5, 0.5], 1.5, seed);
        let waited = slots.map(|slot| world.processes[slot].me.status.account().waited);
        assert!(waited[0] == 0 && waited[1] > SECOND, "seed {seed}: {waited:?}");
    }
}

#[test]
fn an_idle_share_is_lent_at_once_and_sleep_earns_no_credit() {
    let mut world = World::new(0);
    let slots = [1, 2].map(|job| world.arrive_for_turns(job, Program::busy(MILLISECOND)));
    world.run_for(SECOND);
    world.processes[slots[0]].paused_until = world.now + 10 * SECOND;
    world.run_for(5 * MILLISECOND);
    assert_near(&world.measure(&slots, 10 * SECOND - 5 * MILLISECOND), &[0.0, 1.0], 0.01, 0);
    assert_near(&world.measure(&slots, 400 * MILLISECOND), &[0.5, 0.5], 5.0, 0);
}

#[test]
fn a_job_that_pauses_often_keeps_its_weight() {
    let mut world = World::new(0);
    let pausing = Program { launches: 10, pause: 500 * MICROSECOND, ..Program::busy(MILLISECOND) };
    let slots = [
        world.arrive(1, weight(3.0), pausing),
        world.arrive(2, weight(1.0), Program::busy(MILLISECOND)),
    ];
    assert!(world.measure(&slots, 5 * SECOND)[0] > 0.6);
}

#[test]
fn a_compute_limit_holds_alone_and_in_company() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        let (first, second) = (any_busy_program(&mut world), any_busy_program(&mut world));
        let limited = world.arrive(1, limit(0.3), first);
        assert_near(&world.measure(&[limited], 5 * SECOND), &[0.3], 1.5, seed);
        let other = world.arrive(2, weight(0.5), second);
        assert_near(&world.measure(&[limited, other], 5 * SECOND), &[0.3, 0.7], 3.0, seed);
    }
}

#[test]
fn waiting_for_a_throttled_gpu_of_the_same_job_does_not_count_against_the_limit() {
    let state_after_a_wait = |is_excused| {
        let mut me = Member { slot: 0, job: 1, status: ShareStatus::new(limit(0.1), true, SECOND) };
        let need = Need { has_work: true, progress: Moving, is_excused, ..Need::default() };
        for now in (SECOND..2 * SECOND).step_by(MILLISECOND as usize) {
            me.status = policy::decide(&me, &[], need, now).status;
        }
        policy::decide(&me, &[], Need { progress: Drained, ..need }, 2 * SECOND).status.state()
    };
    assert_eq!([true, false].map(state_after_a_wait), [TurnState::Holding, TurnState::Throttled]);
}

#[test]
fn two_jobs_that_alternate_cpu_and_gpu_phases_keep_the_gpu_busy() {
    for phase in [10, 50] {
        let mut world = World::new(phase);
        let program =
            Program { launches: phase, pause: phase * MILLISECOND, ..Program::busy(MILLISECOND) };
        let slots = [1, 2].map(|job| world.arrive_for_turns(job, program));
        let busy: f64 = world.measure(&slots, 5 * SECOND).iter().sum();
        assert!(busy >= 0.97, "{busy} with phases of {phase} ms");
    }
}

#[test]
fn changed_terms_take_hold_at_once() {
    let mut world = World::new(0);
    let slots =
        [1, 2].map(|job| world.arrive(job, priority(Priority::Low), Program::busy(MILLISECOND)));
    world.processes[slots[0]].me.status.ask_for_turns();
    world.run_for(SECOND);
    let low = |terms| Terms { priority: Priority::Low, ..terms };
    for (terms, wanted) in
        [(low(weight(0.001)), 0.0), (priority(Priority::High), 1.0), (low(weight(3.0)), 0.75)]
    {
        world.processes[slots[0]].me.change_terms(terms, world.now);
        world.run_for(50 * MILLISECOND);
        assert_near(&world.measure(&slots, 2 * SECOND), &[wanted, 1.0 - wanted], 2.0, 0);
    }
    for (terms, wanted) in [(low(weight(0.001)), 0.0), (low(weight(1.0)), 0.5)] {
        world.processes[slots[0]].me.change_terms(terms, world.now);
        world.run_for(50 * MILLISECOND);
        assert_near(&world.measure(&slots, 2 * SECOND), &[wanted, 1.0 - wanted], 2.0, 0);
    }
}

#[test]
fn a_weight_that_is_set_on_a_running_job_holds_despite_what_was_queued_before() {
    let mut world = World::new(0);
    let slots = [1, 2].map(|job| world.arrive(job, weight(1.0), Program::busy(2 * MILLISECOND)));
    world.run_for(SECOND);
    world.processes[slots[0]].me.change_terms(weight(3.0), world.now);
    assert_near(&world.measure(&slots, 3 * SECOND), &[0.75, 0.25], 1.5, 0);
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    Kill,
    Stop,
    Stall,
}

/// Two jobs of weights 1 and 3 work throughout, while others of every kind come, and meet a mishap at a
/// random moment. The GPU may stand idle for a bounded time after each, and never otherwise.
fn churn(seed: u64, arrivals: u64) {
    let mut world = World::new(seed);
    let steady =
        [1, 3].map(|it| world.arrive(it, weight(it as f64), Program::busy(2 * MILLISECOND)));
    for job in 10..10 + arrivals {
        let level = world.random.choose(&[
            Priority::Low,
            Priority::Normal,
            Priority::Normal,
            Priority::High,
        ]);
        let compute_limit = world.random.choose(&[None, None, Some(0.2)]);
        let terms = Terms {
            priority: level,
            compute_limit,
            ..weight(world.random.choose(&[0.1, 1.0, 8.0]))
        };
        let length = world.random.choose(&LENGTHS[1..]);
        let pause = world.random.choose(&[0, MILLISECOND, 20 * MILLISECOND]);
        let program = Program {
            launches: world.random.choose(&[1, 5, NEVER]),
            pause,
            ..Program::busy(length)
        };
        let processes = world.random.within(1, 2);
        let slots: Vec<_> = (0..processes).map(|_| world.arrive(job, terms, program)).collect();

        let healthy_for = world.random.within(1, 120 * MILLISECOND);
        world.longest_waste = 0;
        world.run_for(healthy_for);
        assert!(
            world.longest_waste < MILLISECOND,
            "seed {seed}, job {job}: {}",
            world.longest_waste
        );

        let mishap =
            world.random.choose(&[Mishap::Kill, Mishap::Kill, Mishap::Stop, Mishap::Stall]);
        let (victim, until) = (&mut world.processes[slots[0]], world.now + 520 * MILLISECOND);
        let most_waste = match mishap {
            Mishap::Kill => 100 * MILLISECOND,
            Mishap::Stop => 100 * MILLISECOND,
            Mishap::Stall => STALL + MILLISECOND,
        };
        match mishap {
            Mishap::Kill => victim.is_dead = true,
            Mishap::Stop => victim.stopped_until = until,
            Mishap::Stall => victim.stalled_until = until,
        }
        world.run_for(if let Mishap::Kill = mishap { 110 } else { 560 } * MILLISECOND);
        assert!(
            world.longest_waste <= most_waste,
            "seed {seed}, job {job}, {mishap:?}: {}",
            world.longest_waste
        );

        slots.iter().for_each(|&slot| world.processes[slot].is_dead = true);
        world.longest_waste = 0;
        world.run_for(110 * MILLISECOND);
        assert!(
            world.longest_waste <= 100 * MILLISECOND,
            "seed {seed}, job {job}: {}",
            world.longest_waste
        );
    }
    let [light, heavy] = steady.map(|slot| world.processes[slot].gpu_time as f64);
    assert_near(&[light / (light + heavy)], &[0.25], 1.0, seed);
    assert!(world.overlap < world.now / 100, "seed {seed}: {} of {}", world.overlap, world.now);
}

#[test]
fn shares_and_deadlines_hold_through_thousands_of_arrivals_kills_stops_and_stalls() {
    (0..6).for_each(|seed| churn(seed, 500));
}

#[test]
fn a_job_that_was_stopped_gains_no_credit() {
    let mut world = World::new(0);
    let slots = [1, 2].map(|job| world.arrive_for_turns(job, Program::busy(MILLISECOND)));
    while world.processes[slots[0]].state() != TurnState::Waiting {
        world.run_for(MILLISECOND);
    }
    world.processes[slots[0]].stopped_until = world.now + 10 * SECOND;
    world.run_for(10 * SECOND);
    assert_near(&world.measure(&slots, SECOND), &[0.5, 0.5], 3.0, 0);
}

#[test]
fn no_row_can_make_the_policy_panic() {
    let mut random = softgpu_engine::Random::new(0);
    for round in 0..20_000 {
        let now = 10 * SECOND;
        let members = [0, 1, 2].map(|slot| {
            let words: [u64; size_of::<ShareStatus>() / 8] = std::array::from_fn(|_| {
                let any = random.bits();
                random.choose(&[
                    0,
                    1,
                    any % 7,
                    any,
                    now - any % SECOND,
                    u64::MAX,
                    1 << 63,
                    0.5f64.to_bits(),
                ])
            });
            Member { slot, job: random.within(1, 2), status: bytemuck::cast(words) }
        });
        let progress = random.choose(&[Drained, Moving, Backlogged, Stalled]);
        let need = Need { has_work: round % 2 == 0, progress, ..Need::default() };
        assert!(
            policy::decide(&members[0], &members[1..], need, now).poll_within <= policy::IDLE_POLL
        );
    }
}
