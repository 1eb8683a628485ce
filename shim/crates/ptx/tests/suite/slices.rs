//! Which kernels can run in ranges of blocks, one after another.

use warpshim_common::NativeReason::{self, *};

use crate::fixtures::{HEADER, slice};

fn refusal(items: &str, code: &str) -> Option<NativeReason> {
    let ptx = format!(
        "{HEADER}{items} .entry kernel(.param .u64 a) {{
            .reg .pred %p<3>; .reg .b32 %r<4>; .reg .b64 %rd<4>;
            ld.param.u64 %rd1, [a]; {code} ret;
        }}"
    );
    slice(&ptx).err().map(|why| why.reason)
}

fn repeated(code: &str) -> String {
    format!("again: {code} setp.eq.u32 %p1, %r1, 0; @%p1 bra again;")
}

#[test]
fn blocks_may_talk_to_each_other_and_wait_for_the_clock() {
    for code in [
        "atom.global.add.u32 %r1, [%rd1], 1; membar.gl; ld.volatile.global.u32 %r2, [%rd1];".into(),
        "ld.global.u64 %rd2, [%rd1]; st.global.u32 [%rd2], %r1; st.global.u32 [total], %r1;".into(),
        repeated("nanosleep.u32 100; mov.u32 %r1, %globaltimer_lo;"),
        repeated("ld.global.u32 %r2, [%rd1]; nanosleep.u32 %r2; mov.u32 %r1, %clock;"),
    ] {
        assert_eq!(refusal(".global .u32 total;", &code), None, "{code}");
    }
}

#[test]
fn a_block_that_may_wait_for_another_keeps_the_grid_whole() {
    for wait in [
        "ld.volatile.global.u32 %r1, [%rd1];",
        "atom.global.add.u32 %r1, [%rd1], 0;",
        "membar.gl; ld.global.u32 %r1, [%rd1];",
        "nanosleep.u32 100; ld.global.u32 %r1, [%rd1];",
        "mov.u32 %r2, %clock; ld.acquire.gpu.u32 %r3, [%rd1]; or.b32 %r1, %r2, %r3;",
    ] {
        assert_eq!(refusal("", &repeated(wait)), Some(MayWait), "{wait}");
    }
}

#[test]
fn what_would_show_the_cut_or_the_move_keeps_the_grid_whole() {
    assert_eq!(refusal("", "mov.u64 %rd2, %gridid;"), Some(SpecialRegister));
    assert_eq!(refusal("", "mov.u32 %r1, %envreg1;"), Some(Cooperative));
    assert_eq!(refusal(".extern .global .u32 far;", "ld.global.u32 %r1, [far];"), Some(Variable));
    assert_eq!(refusal("", ".global .u32 own; ld.global.u32 %r1, [own];"), Some(Variable));
    assert_eq!(refusal("", "isspacep.const %p1, %rd1;"), Some(Instruction));
}
