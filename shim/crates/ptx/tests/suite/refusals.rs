//! What stays native, for which reason, and the nearest thing that does not.

use std::fs;

use warpshim_common::NativeReason::{self, *};

use crate::fixtures::{HEADER, body, module, obstacle};

#[track_caller]
fn refused(reason: NativeReason, cases: &[&str]) {
    for code in cases {
        assert_eq!(obstacle("", code), Some(reason), "{code}");
    }
}

#[track_caller]
fn taken(cases: &[&str]) {
    for code in cases {
        assert_eq!(obstacle("", code), None, "{code}");
    }
}

#[test]
fn what_is_not_on_the_allow_list_stays_native() {
    refused(
        Instruction,
        &["frobnicate.b32 %r1;", "ld.mmio.relaxed.sys.u32 %r1, [%rd1];", "alloca.u64 %rd1, 8;"],
    );
    refused(TensorCore, &["ldmatrix.sync.aligned.m8n8.x1.b16 {%r1}, [%rd1];"]);
    refused(AsyncCopy, &["cp.async.wait_all;", "fence.proxy.async;"]);
    refused(
        Cooperative,
        &["barrier.cluster.arrive;", "griddepcontrol.wait;", "mov.u32 %r1, %envreg2;"],
    );
    refused(Cooperative, &["mov.u32 %r1, %cluster_ctarank;", "fence.acq_rel.cluster;"]);
    for register in ["%smid", "%warpid", "%dynamic_smem_size", "%gridid", "%tid.w"] {
        refused(SpecialRegister, &[&format!("mov.u32 %r1, {register};")]);
    }
    taken(&["mov.u32 %r1, %lanemask_lt; mov.u64 %rd1, %clock64; fence.acq_rel.gpu; trap;"]);
}

#[test]
fn a_collective_needs_a_mask_which_may_be_any() {
    refused(PartialMask, &["shfl.down.b32 %r1, %r1, 1, 31;", "vote.ballot.b32 %r1, %p1;"]);
    taken(&["bar.warp.sync 0xffff;", "ld.param.u32 %r1, [n]; bar.warp.sync %r1;"]);
}

#[test]
fn only_the_whole_blocks_barrier_is_taken() {
    refused(
        NamedBarrier,
        &[
            "bar.sync 1;",
            "bar.sync 0, 64;",
            "bar.arrive 0, 64;",
            "bar.red.popc.u32 %r1, 0, 64, %p1;",
        ],
    );
    taken(&["mov.u32 %r1, 0; barrier.cta.sync.aligned %r1;"]);
}

/// Code in which `%p1` differs from lane to lane, `%p2` does not, and `s` is shared.
fn in_warp(code: &str) -> Option<NativeReason> {
    let start = ".shared .u32 s; mov.u32 %r1, %laneid; setp.eq.u32 %p1, %r1, 0;
        ld.param.u32 %r2, [n]; setp.eq.u32 %p2, %r2, 0;";
    obstacle("", &format!("{start} {code}"))
}

#[test]
fn volatile_shared_memory_stays_native_if_the_order_of_a_branchs_arms_may_matter() {
    let (store, load) = ("st.volatile.shared.u32 [s], 1;", "ld.volatile.shared.u32 %r3, [s];");
    let (plain_store, plain_load) = ("st.shared.u32 [s], 1;", "ld.shared.u32 %r3, [s];");
    let generic_store = "cvta.shared.u64 %rd1, s; st.volatile.u32 [%rd1], 1;";
    for (test, one, other, expected) in [
        ("%p1", store, load, Some(WarpSynchronous)),
        ("%p1", plain_load, store, Some(WarpSynchronous)),
        ("%p1", load, plain_store, Some(WarpSynchronous)),
        ("%p1", generic_store, plain_load, Some(WarpSynchronous)),
        ("%p2", store, load, None),
        ("%p1", load, load, None),
        ("%p1", store, "", None),
    ] {
        let code = format!("@{test} bra other; {one} bra end; other: {other} end: {store}");
        assert_eq!(in_warp(&code), expected, "{code}");
    }
    // Nothing says whether the two ways to the store are taken together.
    let twice = format!("@%p1 bra both; @%p2 bra end; both: {store} end: ret;");
    assert_eq!(in_warp(&twice), Some(WarpSynchronous));
    assert_eq!(in_warp(&format!("@%p1 bar.warp.sync 1; {store}")), Some(WarpSynchronous));
    let waits = format!("again: {load} setp.eq.u32 %p3, %r3, 0; @%p3 bra again;");
    assert_eq!(in_warp(&waits), Some(MayWait));
}

#[test]
fn the_active_mask_stays_native_where_the_compiler_decides_it() {
    for (code, expected) in [
        ("activemask.b32 %r3; @%p1 bra end; activemask.b32 %r4; end: ret;", None),
        ("@%p2 bra end; mov.u32 %r3, 0; end: activemask.b32 %r4;", None),
        ("@%p1 bra end; mov.u32 %r3, 0; end: activemask.b32 %r4;", Some(WarpSynchronous)),
        ("@%p1 bra end; mov.u32 %r3, 0; end: bar.sync 0; activemask.b32 %r4;", None),
        (
            "@%p1 bra end; mov.u32 %r3, 0; end: barrier.sync 0; activemask.b32 %r4;",
            Some(WarpSynchronous),
        ),
        ("again: @%p1 bra again; activemask.b32 %r3;", Some(WarpSynchronous)),
        ("bar.warp.sync -1; activemask.b32 %r3; bar.warp.sync %r3;", None),
        ("bar.warp.sync %r2; activemask.b32 %r3;", Some(WarpSynchronous)),
        ("again: activemask.b32 %r3; @%p2 bra again;", None),
        ("again: activemask.b32 %r3; @%p1 bra again;", Some(WarpSynchronous)),
        ("@%p1 bra both; @%p2 ret; both: activemask.b32 %r3;", Some(WarpSynchronous)),
        ("@%p1 activemask.b32 %r3;", Some(WarpSynchronous)),
    ] {
        assert_eq!(in_warp(code), expected, "{code}");
    }
}

#[test]
fn textures_are_taken_unless_they_must_be_linear_or_may_be_written() {
    let fetch = "tex.2d.v4.f32.f32 {%f1, %f2, %f3, %f4}, [%rd1, {%f5, %f6}];";
    assert!(body(&module("", fetch)).unwrap().reads_textures);
    assert!(!body(&module("", "")).unwrap().reads_textures);
    refused(
        Texture,
        &[
            "tex.1d.v4.s32.s32 {%r1, %r2, %r3, %r4}, [%rd1, {%r5}];",
            "sust.b.1d.b32.trap [%rd1, {%r1}], {%r2};",
            "suld.b.1d.b32.trap {%r2}, [%rd1, {%r1}];",
        ],
    );
    assert_eq!(obstacle(".global .texref t;", &fetch.replace("%rd1", "t")), Some(Texture));
}

#[test]
fn a_pointer_may_be_called_if_the_kernel_made_it_and_keeps_it() {
    let functions = ".func f() {} .func g() {} .func h(.param .b32 a) {}";
    for (code, expected) in [
        ("selp.b64 %rd1, %rd2, %rd3, %p1;", None),
        ("mov.u64 %rd1, %rd2; @%p1 mov.u64 %rd1, g;", None),
        ("selp.b64 %rd1, %rd2, 0, %p1;", Some(IndirectCall)),
        ("mov.u64 %rd1, h;", Some(IndirectCall)),
        ("add.u64 %rd1, %rd2, 8;", Some(IndirectCall)),
        ("mov.u64 %rd1, f; @%p1 ld.global.u64 %rd1, [%rd4];", Some(IndirectCall)),
        ("mov.u64 %rd1, %rd2; st.global.u64 [%rd4], %rd1;", Some(IndirectCall)),
        ("mov.u64 %rd1, %rd2; setp.lt.u64 %p1, %rd2, %rd3;", Some(IndirectCall)),
    ] {
        let code = format!(
            "mov.u64 %rd2, f; mov.u64 %rd3, g; {code} p: .callprototype _(); call %rd1, (), p;"
        );
        assert_eq!(obstacle(functions, &code), expected, "{code}");
    }
}

#[test]
fn calls_must_be_known_finite_and_inside_the_module() {
    assert_eq!(obstacle(".extern .func vprintf();", "call vprintf;"), Some(RuntimeCall));
    assert_eq!(obstacle(".func f() {}", "mov.u64 %rd1, f;"), Some(IndirectCall));
    assert_eq!(obstacle("", "p: .callprototype _(); call %rd1, (), p;"), Some(IndirectCall));
    assert_eq!(
        obstacle(".func g(); .func f() { call g; } .func g() { call f; }", "call f;"),
        Some(Recursion)
    );
    assert_eq!(obstacle(".func f(.reg .b32 r) {}", "call f, (%r1);"), Some(Instruction));
}

#[test]
fn the_allow_list_covers_callees_and_no_other_kernel() {
    assert_eq!(obstacle(".func f() { brkpt; }", "call f;"), Some(Instruction));
    assert_eq!(obstacle(".func f() { brkpt; } .entry other() { call f; }", ""), None);
}

#[test]
fn calls_that_multiply_without_bound_are_refused_quickly() {
    let level = |n| format!(".func f{}() {{ call f{n}; call f{n}; }}", n + 1);
    let functions = ".func f0() {}".to_owned() + &(0..100).map(level).collect::<String>();
    assert_eq!(obstacle(&functions, "call f30;"), Some(TooLarge));
    assert_eq!(obstacle(&functions, "call f100;"), Some(TooLarge));
}

#[test]
fn memory_that_cannot_be_moved_keeps_a_kernel_native() {
    refused(Variable, &["ld.shared.u32 %r1, [%r2];", ".shared .u32 s; ld.shared.u32 %r1, [4];"]);
    refused(SharedMemory, &[".shared .b8 s[49153];", ".shared .align 1024 .b8 s[4];"]);
    refused(Instruction, &["cvta.param.u64 %rd1, n; isspacep.global %p1, %rd1;"]);
    assert_eq!(obstacle(".extern .global .u32 g;", "ld.global.u32 %r1, [g];"), Some(Variable));
    assert_eq!(obstacle(".const .u32 c;", "mov.u32 %r1, c;"), Some(Variable));
    assert_eq!(
        obstacle(".const .u32 c; .global .u64 p = c;", "ld.const.u32 %r1, [%rd1];"),
        Some(Variable)
    );
    assert_eq!(
        obstacle(".const .u32 c; .global .u64 p = generic(c);", "ld.const.u32 %r1, [c];"),
        None
    );
}

#[test]
fn names_never_change_their_meaning() {
    let callee = ".global .u32 g; .func f() { st.global.u32 [g], 1; }";
    assert_eq!(obstacle(callee, ".local .u32 g; call f;"), Some(Variable));
    refused(Instruction, &[".reg .b32 %$$task;"]);
    refused(Unreadable, &["ld.shared.u32 %r1, [warpshim_arena];", "bra %r1;"]);
}

#[test]
fn parameters_must_fit_a_task() {
    let with = |param: &str| body(&format!("{HEADER}.entry kernel(.param {param}) {{}}")).err();
    assert_eq!(with(".align 16 .b8 p[4096]"), None);
    for param in [".b8 p[4097]", ".align 32 .b8 p[32]", ".u64 .ptr .const p"] {
        assert_eq!(with(param).unwrap().reason, Parameters, "{param}");
    }
}

#[test]
fn a_pointer_to_a_parameter_may_only_be_read_through() {
    let pointer = "cvta.param.u64 %rd1, n; add.u64 %rd2, %rd1, 0;";
    taken(&[&format!("{pointer} ld.u64 %rd3, [%rd2]; st.global.u64 [%rd3], %rd3;")]);
    for escape in
        ["ld.global.nc.u32 %r1, [%rd2];", "cvta.to.global.u64 %rd3, %rd2;", "st.u64 [%rd4], %rd2;"]
    {
        refused(Parameters, &[&format!("{pointer} {escape}")]);
    }
}

#[test]
fn an_approximation_that_a_body_might_fold_differently_stays_native() {
    let sine = |name| {
        format!(
            ".func {name}(.param .f32 x) {{ .reg .f32 y; ld.param.f32 y, [x]; sin.approx.f32 y, y; }}"
        )
    };
    let call = |name, value| {
        format!(
            "ld.param.f32 %f1, [n]; .param .f32 a; st.param.f32 [a], {value}; call {name}, (a);"
        )
    };
    assert_eq!(obstacle(&sine("f"), &call("f", "%f1")), Some(Approximation));
    assert_eq!(obstacle(".func f() {}", "call f; ex2.approx.f32 %f1, %f2;"), Some(Approximation));
    assert_eq!(obstacle(&sine("__internal_f"), &call("__internal_f", "%f1")), None);
    assert_eq!(obstacle(&sine("__internal_f"), &call("__internal_f", "3.0")), Some(Approximation));
    refused(
        Approximation,
        &[
            "mov.f32 %f1, 1.0; top: ex2.approx.f32 %f2, %f1; add.rn.f32 %f1, %f1, 1.0; @%p1 bra top;",
        ],
    );
    taken(&["mov.f32 %f1, 3.0; sin.approx.f32 %f2, %f1;"]);
}

#[test]
fn debug_and_cluster_builds_stay_native() {
    let reason = |from, to| body(&module("", "").replace(from, to)).unwrap_err().reason;
    assert_eq!(reason("sm_75", "sm_75, debug"), DebugCode);
    assert_eq!(reason(" n)", " n) .reqnctapercluster 2"), Cooperative);
    assert_eq!(reason("kernel", "another"), NoPtx);
}

#[test]
fn the_manual_lists_every_reason() {
    let manual =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/guide/reasons.md"))
            .unwrap();
    let row = |reason: &NativeReason| {
        format!(
            "| `{}` | {} | {} |\n",
            reason.name(),
            reason.meaning(),
            reason.remedy().unwrap_or("-")
        )
    };
    let table: String =
        NativeReason::ALL.iter().filter(|&&reason| reason >= NoPtx).map(row).collect();
    assert!(
        manual.contains(&format!("| --- |\n{table}\n")),
        "docs/guide/reasons.md should have:\n{table}"
    );
}
