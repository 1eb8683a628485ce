//! Branches, calls, and what ends a grid.

use softgpu_engine::{FaultKind, Launch, LoadError, Module};

use crate::rig::{Rig, check, fault, module};

const FIBONACCI: &str = "
    .func (.param .b32 result) fibonacci(.param .b32 n) {
        .reg .pred %p; .reg .b32 %n, %a, %b;
        ld.param.u32 %n, [n]; st.param.u32 [result], %n;
        setp.lt.u32 %p, %n, 2; @%p ret;
        { .param .b32 in, out; sub.u32 %a, %n, 1; st.param.u32 [in], %a;
          call (out), fibonacci, (in); ld.param.u32 %a, [out]; }
        sub.u32 %b, %n, 2; call (%b), fibonacci, (%b);
        add.u32 %a, %a, %b; st.param.u32 [result], %a;
    }";

#[test]
fn lanes_leave_a_loop_apart_and_reconverge() {
    let body = "mov.u32 %r0, 0; mov.u32 %r1, 0;
        again: add.u32 %r0, %r0, %r1; add.u32 %r1, %r1, 1; setp.le.u32 %p0, %r1, %t; @%p0 bra again;
        activemask.b32 %r2; popc.b32 %r2, %r2; add.u32 %r0, %r0, %r2;";
    check("", body, 40, |t| t * (t + 1) / 2 + if t < 32 { 32 } else { 8 });
}

#[test]
fn a_spinning_lane_does_not_starve_its_sibling() {
    let body = "mov.u32 %r0, 7; setp.ne.u32 %p0, %t, 0; @%p0 bra set;
        spin: ld.volatile.global.u32 %r0, [%device+256]; setp.eq.u32 %p1, %r0, 0; @%p1 bra spin; bra end;
        set: st.volatile.global.u32 [%device+256], %r0;
        end:";
    check("", body, 2, |_| 7);
}

#[test]
fn lanes_of_one_warp_take_turns_at_a_lock() {
    let body = "lock: atom.acquire.gpu.global.cas.b32 %r1, [%device+512], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra lock;
        ld.global.u32 %r2, [%device+1024]; add.u32 %r2, %r2, 1; st.global.u32 [%device+1024], %r2;
        st.release.gpu.global.u32 [%device+512], 0;
        barrier.sync 0; ld.global.u32 %r0, [%device+1024];";
    check("", body, 12, |_| 12);
}

#[test]
fn lanes_recurse_to_different_depths() {
    let expected = [0, 1, 1, 2, 3, 5, 8, 13, 21];
    check(FIBONACCI, "call (%r0), fibonacci, (%t);", 9, |t| expected[t as usize]);
}

#[test]
fn tables_of_labels_and_of_functions_are_indexed_by_lane() {
    let functions = ".func (.reg .b32 %y) double(.reg .b32 %x) { add.u32 %y, %x, %x; }
        .func (.reg .b32 %y) square(.reg .b32 %x) { mul.lo.u32 %y, %x, %x; }
        .global .u64 table[2] = {double, square};";
    let body = "rem.u32 %r1, %t, 3; targets: .branchtargets by_pointer, by_pointer, constant; brx.idx %r1, targets;
        constant: mov.u32 %r0, 99; bra end;
        by_pointer: mov.u64 %d0, table; mad.wide.u32 %d0, %r1, 8, %d0; ld.global.u64 %d0, [%d0];
        shape: .callprototype (.reg .b32 _) _ (.reg .b32 _); call (%r0), %d0, (%t), shape;
        end:";
    check(functions, body, 32, |t| [2 * t, t * t, 99][t as usize % 3]);
}

#[test]
fn every_thread_of_a_three_dimensional_grid_has_its_own_indices() {
    let body =
        "mov.u32 %r0, %ctaid.z; mov.u32 %r1, %ctaid.y; mov.u32 %r2, %tid.z; mov.u32 %r3, %tid.y;
        mad.lo.u32 %r0, %r0, 3, %r1; mad.lo.u32 %r0, %r0, 2, %b; mad.lo.u32 %r0, %r0, 4, %r2;
        mad.lo.u32 %r0, %r0, 3, %r3; mad.lo.u32 %r0, %r0, 5, %t;
        mad.wide.u32 %d0, %r0, 4, %device; red.global.add.u32 [%d0], 1;";
    let rig = Rig::new(Some(1));
    let launch =
        Launch { grid: [2, 3, 2], block: [5, 3, 4], ..rig.launch_of(rig.load("", body), 1, 1) };
    rig.submit(launch).wait().unwrap();
    assert_eq!(rig.words(721), [vec![1; 720], vec![0]].concat());
}

#[test]
fn endless_recursion_overflows_the_stack() {
    assert_eq!(
        fault(".func deeper() { call deeper; }", "call deeper;", 1).kind,
        FaultKind::StackOverflow
    );
}

#[test]
fn a_fault_names_the_instruction_and_the_thread() {
    let fault = fault("", "setp.eq.u32 %p0, %t, 37; @%p0 trap;", 64);
    assert_eq!(fault.kind, FaultKind::Trap);
    assert_eq!(fault.message, "trap, at `@%p0 trap` (kernel: k, block: [0,0,0], thread: [37,0,0])");
}

#[test]
fn an_unknown_instruction_or_modifier_faults_only_when_reached() {
    for unknown in ["frobnicate.b32 %r0, %t", "add.sideways.s32 %r0, %t, 1"] {
        let body = format!("setp.gt.u32 %p0, %t, 3; @!%p0 exit; {unknown};");
        assert!(Rig::new(None).run("", &body, 4).is_ok());
        let fault = fault("", &body, 5);
        assert_eq!(fault.kind, FaultKind::Unsupported);
        assert!(fault.message.contains(unknown), "{fault}");
    }
}

#[test]
fn an_initialiser_that_names_nothing_is_refused() {
    let parsed = Module::parse(&module(".global .u64 pointer = generic(missing);", ""), true);
    assert!(matches!(parsed, Err(LoadError::Initialiser(name)) if name == "pointer"));
}

fn text(name: &str, text: &str) -> String {
    let bytes: Vec<_> = text.bytes().map(|byte| byte.to_string()).collect();
    format!(".global .b8 {name}[{}] = {{{}}};", text.len() + 1, bytes.join(","))
}

#[test]
fn printf_formats_packed_arguments() {
    let declarations = text("format", "%*d|%-4s|%llx|%.2f|%hhu%%|%y\n") + &text("word", "ab");
    let body = ".local .align 8 .b8 packed[40]; mov.u64 %d1, word;
        st.local.v2.u32 [packed], {4, -7}; st.local.u64 [packed+8], %d1; st.local.u64 [packed+16], 0x123456789;
        st.local.f64 [packed+24], 2.5; st.local.u32 [packed+32], 257;
        cvta.local.u64 %d0, packed; mov.u64 %d1, format; call (%r0), vprintf, (%d1, %d0);";
    let rig = Rig::new(None);
    let completion = rig.submit(rig.launch_of(rig.load(&declarations, body), 1, 2)).completion();
    assert_eq!(completion.result, Ok(()));
    assert_eq!(
        String::from_utf8_lossy(&completion.printed),
        "  -7|ab  |123456789|2.50|1%|%y\n".repeat(2)
    );
}

#[test]
fn a_failed_assertion_reads_as_cudas_does() {
    let declarations =
        text("what", "i < n") + &text("file", "a.cu") + &text("function", "void k()");
    let body = "mov.u64 %d0, what; mov.u64 %d1, file; mov.u64 %d2, function; call __assertfail, (%d0, %d1, 12, %d2, 1);";
    let fault = fault(&declarations, body, 1);
    assert_eq!(fault.kind, FaultKind::Assert);
    assert_eq!(
        fault.message,
        "a.cu:12: void k(): block: [0,0,0], thread: [0,0,0] Assertion `i < n` failed."
    );
}
