//! Prints how many warp instructions the engine interprets in a second of this process's CPU time.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/engine/rig.rs"]
mod rig;

use std::time::Duration;

use rig::Rig;

const BLOCKS: u32 = 16;
const THREADS: u32 = 256;
const ITERATIONS: u32 = 4000;

/// Loop bodies in which every instruction is executed once by each warp.
const WORKLOADS: [(&str, &str); 7] = [
    ("polling", "nanosleep.u32 500; ld.volatile.shared.u32 %r1, [words];"),
    (
        "integer",
        "mad.lo.s32 %r1, %r1, 5, %t; shr.u32 %r2, %r1, 3; xor.b32 %r1, %r1, %r2; mul.wide.u32 %d0, %r1, 4; add.s64 %d1, %d1, %d0;",
    ),
    (
        "float",
        "cvt.rn.f32.u32 %r1, %t; fma.rn.f32 %r2, %r1, 0.5, %r1; mul.rn.f32 %r2, %r2, %r1; add.rn.f32 %r2, %r2, %r1; max.f32 %r2, %r2, %r1;",
    ),
    ("global memory", "ld.global.u32 %r1, [%own]; add.u32 %r1, %r1, 1; st.global.u32 [%own], %r1;"),
    (
        "shared memory and barriers",
        "st.shared.u32 [%r8], %r9; bar.sync 0; ld.shared.u32 %r1, [%r8]; bar.sync 0;",
    ),
    ("shuffles", "shfl.sync.bfly.b32 %r2, %r1, 1, 31, -1; add.u32 %r1, %r1, %r2;"),
    (
        "divergence",
        "and.b32 %r1, %t, 1; setp.eq.u32 %p1, %r1, 0; @%p1 bra even; add.u32 %r2, %r2, 1; bra join; even: sub.u32 %r2, %r2, 1; join:",
    ),
];

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn main() {
    for (name, work) in WORKLOADS {
        let again = format!(
            "{work} add.u32 %r9, %r9, 1; setp.lt.u32 %p0, %r9, {ITERATIONS}; @%p0 bra again;"
        );
        let body = format!(
            ".shared .u32 words[{THREADS}]; mov.u32 %r8, words; mad.lo.u32 %r8, %t, 4, %r8;
            mov.u32 %r9, 0; again: {again}"
        );
        let instructions = again.matches(';').count() as u32 * ITERATIONS * BLOCKS * THREADS / 32;
        let (rig, start) = (Rig::new(None), cpu_time());
        rig.start(&body, BLOCKS, THREADS).wait().expect("the workload runs");
        let rate = f64::from(instructions) / (cpu_time() - start).as_secs_f64() / 1e6;
        println!("{name:28}{rate:6.1} million warp instructions a second");
    }
}
