//! Barriers and warp collectives.

use softgpu_engine::FaultKind;

use crate::rig::{check, fault};

const ODD: &str = "and.b32 %r1, %t, 1; setp.ne.u32 %p0, %r1, 0;";

#[test]
fn shuffles_stay_within_their_segments() {
    let up = "shfl.sync.up.b32 %r0|%p0, %t, 3, 0x1800, -1; @!%p0 add.u32 %r0, %r0, 100;";
    check("", up, 32, |t| if t % 8 >= 3 { t - 3 } else { t + 100 });
    check(
        "",
        "shfl.sync.down.b32 %r0, %t, 3, 0x181f, -1;",
        32,
        |t| if t % 8 < 5 { t + 3 } else { t },
    );
    check("", "shfl.sync.bfly.b32 %r0, %t, 5, 31, -1;", 64, |t| t ^ 5);
    check("", "shfl.sync.idx.b32 %r0, %t, 18, 0x101f, -1;", 32, |t| t / 16 * 16 + 2);
}

#[test]
fn votes_matches_and_reductions_cover_their_masks() {
    check("", &format!("{ODD} vote.sync.ballot.b32 %r0, !%p0, -1;"), 8, |_| 0x55);
    check(
        "",
        &format!("{ODD} vote.sync.uni.pred %p1, %p0, -1; selp.u32 %r0, 1, 0, %p1;"),
        33,
        |t| t / 32,
    );
    check("", "div.u32 %r1, %t, 4; match.any.sync.b32 %r0, %r1, -1;", 32, |t| 0xf << (t / 4 * 4));
    check("", "div.u32 %r1, %t, 48; match.all.sync.b32 %r0, %r1, -1;", 64, |t| {
        if t < 32 { !0 } else { 0 }
    });
    let halves = format!("{ODD} selp.b32 %r2, 0xaaaaaaaa, 0x55555555, %p0;");
    check("", &format!("{halves} redux.sync.add.u32 %r0, %t, %r2;"), 32, |t| 240 + t % 2 * 16);
    check("", "sub.s32 %r1, %t, 5; redux.sync.min.s32 %r0, %r1, -1;", 32, |_| -5_i32 as u32);
}

#[test]
fn collectives_meet_across_program_counters() {
    let body = format!(
        "{ODD} add.u32 %r2, %t, 100; @%p0 bra other; shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; bra end;
        other: shfl.sync.bfly.b32 %r0, %r2, 1, 31, -1; end:"
    );
    check("", &body, 32, |t| if t % 2 == 0 { t + 101 } else { t - 1 });
}

#[test]
fn collectives_of_different_kinds_never_meet() {
    let body = format!(
        "{ODD} @%p0 vote.sync.any.pred %p1, %p0, -1; @!%p0 vote.sync.all.pred %p1, %p0, -1;"
    );
    assert_eq!(fault("", &body, 32).kind, FaultKind::Deadlock);
}

#[test]
fn a_mask_must_hold_the_executing_lane() {
    let fault = fault("", "bar.warp.sync 0xffff;", 17);
    assert_eq!(fault.kind, FaultKind::IllegalInstruction);
    assert!(fault.message.contains("thread: [16,0,0]"), "{fault}");
}

#[test]
fn lanes_that_exit_late_are_excused() {
    let body = |wait| {
        format!(
            "setp.ge.u32 %p0, %t, 20; @%p0 bra late; {wait}; bra end;
            late: nanosleep.u32 500; exit; end:"
        )
    };
    check(
        "",
        &body("vote.sync.ballot.b32 %r0, !%p0, -1"),
        32,
        |t| if t < 20 { 0xf_ffff } else { 0 },
    );
    check("", &body("bar.red.popc.u32 %r0, 0, !%p0"), 96, |t| if t < 20 { 20 } else { 0 });
}

#[test]
fn a_barrier_orders_shared_memory() {
    let body = ".shared .u32 values[96]; mov.u32 %r1, values;
        mad.lo.u32 %r2, %t, 4, %r1; st.shared.u32 [%r2], %t; bar.sync 0;
        mad.lo.s32 %r2, %t, -4, %r1; ld.shared.u32 %r0, [%r2+380];";
    check("", body, 96, |t| 95 - t);
}

#[test]
fn counted_barriers_named_by_registers_keep_groups_apart() {
    let body = "div.u32 %r1, %t, 64; mov.u32 %r2, 64; setp.lt.u32 %p0, %t, 70;
        barrier.red.popc.u32 %r0, %r1, %r2, %p0; barrier.red.and.pred %p1, %r1, %r2, %p0;
        barrier.red.or.pred %p2, %r1, %r2, !%p0; @%p1 add.u32 %r0, %r0, 100; @%p2 add.u32 %r0, %r0, 1000;";
    check("", body, 128, |t| if t < 64 { 164 } else { 1006 });
}

#[test]
fn a_producer_arrives_without_waiting() {
    let body = ".shared .u32 value; mov.u32 %r0, 5; setp.ge.u32 %p0, %t, 32; @%p0 bra consume;
        st.shared.u32 [value], %r0; bar.arrive 1, 64; bar.sync 2, 64; bra end;
        consume: bar.sync 1, 64; ld.shared.u32 %r0, [value]; bar.arrive 2, 64; end:";
    check("", body, 64, |_| 5);
}

#[test]
fn only_a_barrier_that_is_not_aligned_may_be_reached_divergently() {
    let body = |barrier| format!("{ODD} @%p0 {barrier} %r0, 0, %p0; @!%p0 {barrier} %r0, 0, %p0;");
    check("", &body("barrier.red.popc.u32"), 64, |_| 32);
    assert_eq!(fault("", &body("bar.red.popc.u32"), 64).kind, FaultKind::IllegalInstruction);
}

#[test]
fn a_barrier_that_cannot_fill_is_a_deadlock() {
    for body in ["bar.sync 1, 96;", "div.u32 %r1, %t, 32; bar.sync %r1;"] {
        assert_eq!(fault("", body, 64).kind, FaultKind::Deadlock, "{body}");
    }
}

#[test]
fn a_barrier_refuses_what_the_isa_leaves_undefined() {
    let mixed = "setp.lt.u32 %p0, %t, 32; @%p0 bar.sync 0; @!%p0 bar.red.or.pred %p1, 0, %p0;";
    for body in ["bar.sync 16;", "bar.sync 0, 40;", "barrier.sync %t;", mixed] {
        assert_eq!(fault("", body, 64).kind, FaultKind::IllegalInstruction, "{body}");
    }
}
