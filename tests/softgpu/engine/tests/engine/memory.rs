//! Address spaces, atomics, and correct programs under the weak memory model.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;

use softgpu_engine::{FaultKind, Launch};

use crate::rig::{Rig, check, fault, seeds};

#[test]
fn generic_addresses_reach_every_space() {
    let declarations =
        ".const .u16 table[2][3] = {{1}, {20, 30}}; .global .u64 pointer = generic(table)+8;
        .extern .shared .align 16 .b8 dynamic[];";
    let body = ".local .u32 own; .shared .u32 common;
        st.local.u32 [own], %t; st.shared.u32 [common], 400; st.shared.u32 [dynamic+12], 5000;
        cvta.local.u64 %d0, own; ld.u32 %r0, [%d0];
        cvta.shared.u64 %d0, common; ld.u32 %r1, [%d0]; add.u32 %r0, %r0, %r1;
        cvta.shared.u64 %d0, dynamic; cvta.to.shared.u64 %d0, %d0; ld.shared.u32 %r1, [%d0+12]; add.u32 %r0, %r0, %r1;
        ld.global.u64 %d0, [pointer]; ld.u16 %r1, [%d0]; add.u32 %r0, %r0, %r1;
        st.global.u32 [%own], %r0;";
    let rig = Rig::new(None);
    let kernel = rig.load(declarations, body);
    assert_eq!((kernel.static_shared, kernel.local_bytes, kernel.parameter_bytes), (4, 4, 16));
    rig.submit(Launch { dynamic_shared: 16, ..rig.launch_of(kernel, 1, 3) }).wait().unwrap();
    assert_eq!(rig.words(3), [5430, 5431, 5432]);
}

#[test]
fn vectors_and_small_types_keep_their_bytes_in_every_space() {
    for (space, declaration) in [("local", ".local"), ("shared", ".shared"), ("global", "")] {
        let base = match declaration {
            "" => "add.u64 %d0, %device, 256;".to_owned(),
            _ => format!("{declaration} .align 16 .b8 bytes[16]; mov.u64 %d0, bytes;"),
        };
        let body = format!(
            "{base} st.{space}.v2.u64 [%d0], {{0x8877665544332211, -1}}; st.{space}.v2.u8 [%d0+2], {{1, 0x102}};
            ld.{space}.v4.u16 {{%h0, %h1, _, %h3}}, [%d0]; mov.b32 %r0, {{%h1, %h3}};
            ld.{space}.s8 %d1, [%d0+7]; shr.u64 %d1, %d1, 60; cvt.u32.u64 %r1, %d1; add.u32 %r0, %r0, %r1;"
        );
        check("", &body, 1, |_| 0x8877_0201 + 15);
    }
}

#[test]
fn a_coalesced_access_equals_one_made_lane_by_lane() {
    let body = "xor.b64 %d0, %own, 4; st.global.u32 [%own], %t; bar.sync 0;
        ld.global.u32 %r1, [%d0]; st.global.u32 [%d0+1024], %r1; bar.sync 0;
        ld.global.u32 %r0, [%own+1024]; mad.lo.u32 %r0, %r0, 1000, %r1;";
    check("", body, 64, |t| t * 1000 + (t ^ 1));
    let past_the_end = ".shared .align 128 .u32 row[28]; mov.u32 %r1, row;
        mad.lo.u32 %r1, %t, 4, %r1; st.shared.u32 [%r1], 0;";
    assert!(fault("", past_the_end, 32).message.contains("thread: [28,0,0]"));
}

#[test]
fn bad_accesses_fault() {
    let cases = [
        ("ld.global.u32 %r0, [0];", FaultKind::IllegalAddress),
        ("st.global.u32 [%device+65536], 0;", FaultKind::IllegalAddress),
        (".shared .u32 one; ld.shared.u32 %r0, [one+16];", FaultKind::IllegalAddress),
        ("mov.u32 %r1, 0; st.shared.u32 [%r1], 0;", FaultKind::IllegalAddress),
        (".local .u32 one; st.local.u32 [one+4], 0;", FaultKind::IllegalAddress),
        (
            ".local .u32 one; cvta.local.u64 %d0, one; red.add.u32 [%d0], 1;",
            FaultKind::IllegalAddress,
        ),
        ("cvta.param.u64 %d0, host; st.u64 [%d0], 0;", FaultKind::IllegalAddress),
        ("ld.global.v2.u32 {%r0, %r1}, [%device+4];", FaultKind::MisalignedAddress),
        ("red.global.add.u32 [%device+2], 1;", FaultKind::MisalignedAddress),
    ];
    for (body, kind) in cases {
        assert_eq!(fault("", body, 1).kind, kind, "{body}");
    }
}

#[test]
fn memory_that_is_unmapped_under_a_kernel_faults() {
    let rig = Rig::new(None);
    let polling = rig.start(
        "st.volatile.u32 [%host], 1; again: ld.volatile.u32 %r0, [%host]; bra again;",
        1,
        1,
    );
    rig.await_host(0);
    rig.memory.epoch.store(1, SeqCst);
    assert_eq!(polling.wait().unwrap_err().kind, FaultKind::IllegalAddress);
}

#[test]
fn what_was_never_written_holds_garbage_that_depends_on_the_seed() {
    for read in
        [".shared .u32 x; ld.shared.u32 %r0, [x];", ".local .u32 x; ld.local.u32 %r0, [x];", ""]
    {
        let body = format!("{read} st.global.u32 [%own], %r0;");
        let values: HashSet<_> =
            seeds(3).map(|seed| Rig::new(seed).run("", &body, 1).unwrap()[0]).collect();
        assert!(values.len() == 4 && !values.contains(&0), "{read} {values:?}");
    }
}

#[test]
fn atomics_of_many_blocks_lose_no_update() {
    let body = "red.global.add.u32 [%device], 2; red.global.max.s32 [%device+4], %r15;
        red.global.inc.u32 [%device+8], 6; red.global.add.f32 [%device+12], 0.5;
        red.global.add.u64 [%device+16], 0x1000000; red.global.dec.u32 [%device+24], 6;";
    for seed in seeds(3) {
        let rig = Rig::new(seed);
        rig.start(body, 10, 50).wait().unwrap();
        assert_eq!(
            rig.words(7),
            [1000, 499, 500 % 7, 250_f32.to_bits(), 244 << 24, 1, 7 - 500 % 7]
        );
    }
}

#[test]
fn atomics_on_host_memory_are_atomic_with_the_hosts() {
    let rig = Rig::new(None);
    let body = "mov.u32 %r1, 0; again: red.sys.add.u32 [%host], 1; add.u32 %r1, %r1, 1;
        setp.lt.u32 %p0, %r1, 200; @%p0 bra again; st.volatile.u32 [%host+256], 1;";
    let adding = rig.start(body, 1, 32);
    let mut own = 0;
    while rig.host(64) == 0 {
        rig.memory.host.0[0].fetch_add(1, SeqCst);
        own += 1;
    }
    adding.wait().unwrap();
    assert_eq!(rig.host(0), 6400 + own);
}

#[test]
fn blocks_that_write_bytes_of_one_word_keep_each_others() {
    let body = "cvt.u64.u32 %d0, %b; add.u64 %d0, %d0, %device; ld.global.u32 %r0, [%device]; st.global.u8 [%d0], %b;";
    for seed in seeds(4) {
        let rig = Rig::new(seed);
        rig.start(body, 8, 1).wait().unwrap();
        assert_eq!(rig.words(2), [0x0302_0100, 0x0706_0504]);
    }
}

/// The host's write reaches a warp that has it cached, through a chain in which only the first link
/// has system scope: host, block 0, block 1's first warp, its second by a barrier, and its third
/// by a flag in shared memory.
#[test]
fn causality_carries_through_scopes_and_barriers() {
    let wait =
        |load: &str| format!("{{ again: {load}; setp.eq.u32 %p7, %r9, 0; @%p7 bra again; }}");
    let body = format!(
        ".shared .u32 flag; st.shared.u32 [flag], 0; ld.u32 %r0, [%host+512]; bar.sync 0;
        div.u32 %r1, %t, 32; mad.lo.u32 %r1, %b, 3, %r1;
        roles: .branchtargets relay, end, end, first, second, third; brx.idx %r1, roles;
        relay: {} st.release.gpu.u32 [%device+1024], 1; exit;
        first: st.relaxed.sys.u32 [%host+256], 1; {} bar.arrive 1, 64; exit;
        second: bar.sync 1, 64; st.release.cta.shared.u32 [flag], 1; exit;
        third: {} ld.u32 %r0, [%host+512]; st.u32 [%device], %r0; end:",
        wait("ld.acquire.sys.u32 %r9, [%host]"),
        wait("ld.acquire.gpu.u32 %r9, [%device+1024]"),
        wait("ld.acquire.cta.shared.u32 %r9, [flag]"),
    );
    for seed in seeds(8) {
        let rig = Rig::new(seed);
        let chain =
            rig.submit(Launch { cooperative: true, ..rig.launch_of(rig.load("", &body), 2, 96) });
        rig.await_host(64);
        rig.set_host(128, 42);
        rig.set_host(0, 1);
        chain.wait().unwrap();
        assert_eq!(rig.words(1), [42], "seed {seed:?}");
    }
}

#[test]
fn a_new_grid_sees_what_earlier_ones_had_cached_afresh() {
    let rig = Rig::new(None);
    let body = "ld.global.nc.u32 %r0, [%host]; ld.global.u32 %r1, [%host]; add.u32 %r0, %r0, %r1; st.global.u32 [%own], %r0;";
    for value in 1..4 {
        rig.set_host(0, value);
        rig.start(body, 16, 1).wait().unwrap();
        assert_eq!(rig.words(16), [2 * value; 16]);
    }
}
