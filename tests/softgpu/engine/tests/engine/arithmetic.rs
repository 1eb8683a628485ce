//! Single instructions against values worked out from the PTX ISA's definitions.

use crate::rig::Rig;

/// Each line is instructions, `=>`, and what they leave in the first register that the last names.
#[track_caller]
fn check_lines(table: &str) {
    let rig = Rig::new(None);
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (code, expected) = line.split_once(" => 0x").expect("a line has a result");
        let last = code.rsplit(';').next().unwrap_or(code);
        let widen = match &last[last.find('%').expect("a result register")..][..3] {
            "%p0" => "selp.u64 %d0, 1, 0, %p0;",
            "%h0" => "cvt.u64.u16 %d0, %h0;",
            "%r0" => "cvt.u64.u32 %d0, %r0;",
            _ => "",
        };
        let body = format!("{code}; {widen} st.global.u64 [%device], %d0;");
        rig.run("", &body, 1).unwrap_or_else(|fault| panic!("{fault}"));
        let words = rig.words(2);
        assert_eq!(
            format!("{:x}", u64::from(words[1]) << 32 | u64::from(words[0])),
            expected,
            "{code}"
        );
    }
}

#[test]
fn integers_wrap_saturate_and_widen() {
    check_lines(
        "add.s32 %r0, 0x7fffffff, 1 => 0x80000000
        add.sat.s32 %r0, 0x7fffffff, 1 => 0x7fffffff
        sub.sat.s32 %r0, 0x80000000, 1 => 0x80000000
        add.u16 %h0, 0xffff, 2 => 0x1
        mul.hi.s32 %r0, -2, 3 => 0xffffffff
        mul.hi.u32 %r0, -2, 3 => 0x2
        mul.hi.u64 %d0, -1, -1 => 0xfffffffffffffffe
        mul.hi.s64 %d0, -1, -1 => 0x0
        mul.wide.s32 %d0, -2, 3 => 0xfffffffffffffffa
        mul.wide.u16 %r0, 0xffff, 0xffff => 0xfffe0001
        mad.wide.s32 %d0, -2, 3, 0x100000006 => 0x100000000
        mul24.lo.s32 %r0, 0x01ffffff, 2 => 0xfffffffe
        mul24.hi.u32 %r0, 0xffffff, 0x100 => 0xffff
        div.s32 %r0, -7, 2 => 0xfffffffd
        rem.s32 %r0, -7, 2 => 0xffffffff
        div.s32 %r0, 0x80000000, -1 => 0x80000000
        div.u32 %r0, 7, 0 => 0xffffffff
        abs.s16 %h0, -5 => 0x5
        neg.s64 %d0, 1 => 0xffffffffffffffff
        min.s16 %h0, -1, 1 => 0xffff
        max.u64 %d0, -1, 1 => 0xffffffffffffffff
        sad.s32 %r0, -3, 4, 10 => 0x11
        dp4a.s32.u32 %r0, 0x01ff02fe, 0x04030280, 1000 => 0x2ed
        dp2a.hi.u32.s32 %r0, 0x00030002, 0xff050000, 1 => 0x8
        add.cc.u32 %r1, -1, 1; addc.u32 %r0, 2, 3 => 0x6
        add.cc.u32 %r1, -1, 1; addc.cc.u32 %r1, -1, 0; addc.u32 %r0, 0, 0 => 0x1
        sub.cc.u64 %d1, 0, 1; subc.u64 %d0, 5, 2 => 0x2
        mad.lo.cc.u32 %r1, -1, -1, -1; madc.hi.u32 %r0, -1, -1, 0 => 0xffffffff",
    );
}

#[test]
fn bit_operations_follow_the_isa() {
    check_lines(
        "shl.b32 %r0, 1, 32 => 0x0
        shr.s32 %r0, -8, 40 => 0xffffffff
        shr.s16 %h0, 0x8000, 3 => 0xf000
        shr.u16 %h0, -1, 3 => 0x1fff
        shr.s64 %d0, -8, 1 => 0xfffffffffffffffc
        shf.l.wrap.b32 %r0, 0x12345678, 0x9abcdef0, 36 => 0xabcdef01
        shf.l.clamp.b32 %r0, 0x12345678, 0x9abcdef0, 36 => 0x12345678
        shf.r.wrap.b32 %r0, 0x12345678, 0x9abcdef1, 4 => 0x11234567
        lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1a => 0x1a
        popc.b32 %r0, -1 => 0x20
        clz.b64 %r0, 0x100 => 0x37
        clz.b32 %r0, 0 => 0x20
        brev.b32 %r0, 6 => 0x60000000
        bfind.s32 %r0, -256 => 0x7
        bfind.u32 %r0, 0 => 0xffffffff
        bfind.shiftamt.u64 %r0, 1 => 0x3f
        bfe.u32 %r0, 0x12345678, 8, 12 => 0x456
        bfe.s32 %r0, 0x12345f78, 8, 4 => 0xffffffff
        bfe.s32 %r0, 0x80000000, 28, 16 => 0xfffffff8
        bfi.b32 %r0, 0xabc, 0x12345678, 28, 8 => 0xc2345678
        bmsk.wrap.b32 %r0, 4, 3 => 0x70
        szext.clamp.s32 %r0, 0x1f0, 8 => 0xfffffff0
        prmt.b32 %r0, 0x33221180, 0x77665544, 0x8507 => 0xff558077
        prmt.b32.f4e %r0, 0x33221100, 0x77665544, 1 => 0x44332211
        fns.b32 %r0, 0xaaaaaaaa, 3, 2 => 0x5
        fns.b32 %r0, 0xaaaaaaaa, 2, -1 => 0x1
        cnot.b32 %r0, 0 => 0x1
        mov.b64 %d1, 0x1111222233334444; mov.b64 {%h1, %h2, _, %h3}, %d1; mov.b32 %r0, {%h3, %h2} => 0x33331111",
    );
}

#[test]
fn floats_round_flush_and_saturate() {
    check_lines(
        "add.rn.f32 %r0, 1.0, 0f33800000 => 0x3f800000
        add.rp.f32 %r0, 1.0, 0f33800000 => 0x3f800001
        sub.rm.f32 %r0, 1.0, 1.0 => 0x80000000
        mul.rz.f32 %r0, 0f7f7fffff, 2.0 => 0x7f7fffff
        add.f32 %r0, 0f00000001, 0f00000001 => 0x2
        add.ftz.f32 %r0, 0f00000001, 0f00000001 => 0x0
        add.sat.f32 %r0, 0.75, 0.5 => 0x3f800000
        mul.sat.f32 %r0, 0f7f800000, 0.0 => 0x0
        mul.f32 %r0, 0f7f800000, 0.0 => 0x7fffffff
        fma.rn.f32 %r0, 0f3f800001, 0f3f7ffffe, -1.0 => 0xa8800000
        div.rz.f32 %r0, 1.0, 3.0 => 0x3eaaaaaa
        div.rp.f64 %d0, 1.0, 3.0 => 0x3fd5555555555556
        sqrt.rm.f64 %d0, 2.0 => 0x3ff6a09e667f3bcc
        rcp.rn.f32 %r0, 3.0 => 0x3eaaaaab
        ex2.approx.ftz.f32 %r0, 3.0 => 0x41000000
        rsqrt.approx.f32 %r0, 4.0 => 0x3f000000
        min.f32 %r0, 0f7fc00000, 2.0 => 0x40000000
        max.NaN.f32 %r0, 2.0, 0f7fc00000 => 0x7fffffff
        min.f32 %r0, 0.0, 0f80000000 => 0x80000000
        max.ftz.f32 %r0, 0.0, 0f80000000 => 0x0
        max.f32 %r0, 0f7fc00000, -2.0 => 0xc0000000
        min.f64 %d0, 2.0, 0d7ff8000000000000 => 0x4000000000000000
        copysign.f32 %r0, -1.0, 2.0 => 0xc0000000
        mov.b16 %h1, 0x3c00; mov.b16 %h2, 0x1000; add.f16 %h0, %h1, %h2 => 0x3c00
        mov.b32 %r1, 0x40003c00; mov.b32 %r2, 0xc4004200; mul.f16x2 %r0, %r1, %r2 => 0xc8004200
        mov.b32 %r1, 0xc0003f80; fma.rn.relu.bf16x2 %r0, %r1, %r1, %r1 => 0x40004000
        mov.b32 %r1, 0xc0003c00; neg.f16x2 %r0, %r1 => 0x4000bc00",
    );
}

#[test]
fn conversions_extend_clamp_and_round() {
    check_lines(
        "cvt.s32.s8 %r0, 0x180 => 0xffffff80
        cvt.s8.u32 %r0, 0x180 => 0xffffff80
        cvt.u32.u64 %d0, -1 => 0xffffffff
        cvt.sat.u8.s32 %r0, 300 => 0xff
        cvt.sat.u16.s32 %h0, -1 => 0x0
        cvt.rni.s32.f32 %r0, 2.5 => 0x2
        cvt.rmi.s32.f32 %r0, -2.5 => 0xfffffffd
        cvt.rzi.u32.f32 %r0, -2.5 => 0x0
        cvt.rzi.s32.f64 %r0, 1e30 => 0x7fffffff
        cvt.rzi.s32.f32 %r0, 0f7fc00000 => 0x0
        cvt.rzi.s64.f32 %d0, 0f7fc00000 => 0x8000000000000000
        cvt.rpi.f32.f32 %r0, 2.25 => 0x40400000
        cvt.sat.f32.f32 %r0, -3.0 => 0x0
        cvt.rz.f32.u64 %r0, -1 => 0x5f7fffff
        cvt.rn.f32.s32 %r0, 0x1000001 => 0x4b800000
        cvt.rn.f16.f32 %h0, 65520.0 => 0x7c00
        cvt.rn.bf16.f32 %h0, 0f3f818000 => 0x3f82
        cvt.rn.f16x2.f32 %r0, 1.0, 2.0 => 0x3c004000
        mov.b16 %h1, 1; cvt.f32.f16 %r0, %h1 => 0x33800000
        cvt.f64.f32 %d0, 0f3f800001 => 0x3ff0000020000000",
    );
}

#[test]
fn comparisons_tell_signs_and_nans_apart() {
    check_lines(
        "setp.lt.s32 %p0, -1, 0 => 0x1
        setp.lt.u32 %p0, -1, 0 => 0x0
        setp.eq.s16 %p0, 0xffff, -1 => 0x1
        setp.ne.f32 %p0, 0f7fc00000, 1.0 => 0x0
        setp.neu.f32 %p0, 0f7fc00000, 1.0 => 0x1
        setp.gt.ftz.f32 %p0, 0f00000001, 0.0 => 0x0
        mov.pred %p1, 0; setp.gt.and.s32 %p2|%p3, 0, 1, !%p1; mov.pred %p0, %p3 => 0x1
        set.le.u32.f64 %r0, 1.0, 1.0 => 0xffffffff
        set.lt.f32.s32 %r0, 1, 2 => 0x3f800000
        mov.b32 %r1, 0x40003c00; mov.b32 %r2, 0x3c004000; set.gt.f16x2.f16x2 %r0, %r1, %r2 => 0x3c000000
        slct.u32.s32 %r0, 7, 9, -1 => 0x9
        testp.subnormal.f32 %p0, 0f00000001 => 0x1
        testp.normal.f64 %p0, 0.0 => 0x1",
    );
}

const ABOVE_ONE: &str = "mov.b32 %r1, 0f3f800001; mov.b32 %r2, 0f3f7ffffe";

/// The product is 1 - 2^-46, so a result that is not zero shows that it was never rounded.
#[test]
fn a_product_fuses_if_all_its_uses_are_sums_in_its_basic_block() {
    let lines = [
        "mul.f32 %r3, %r1, %r2; sub.f32 %r0, %r3, 1.0 => 0xa8800000",
        "mul.f32 %r3, %r1, %r2; mov.b32 %r1, 0; sub.f32 %r0, 1.0, %r3 => 0x28800000",
        "mul.f32 %r3, %r1, %r2; mul.f32 %r4, %r1, %r2; sub.f32 %r0, %r3, %r4 => 0xa8800000",
        "mul.f32 %r3, %r1, %r2; neg.f32 %r4, %r3; mov.b32 %r5, %r4; add.f32 %r0, %r5, 1.0 => 0x28800000",
        "mul.f32 %r3, %r1, %r2; add.f32 %r4, %r3, 1.0; sub.f32 %r0, %r3, 1.0 => 0xa8800000",
        "mul.f32 %r3, %r1, %r2; mul.f32 %r4, %r1, %r2; add.f32 %r5, %r3, 1.0; sub.f32 %r0, %r3, %r4 => 0x28800000",
        "mul.f32 %r3, %r1, %r2; @%p1 bra on; add.u32 %r4, %t, 1; on: sub.f32 %r0, %r3, 1.0 => 0x0",
        "mul.f32 %r3, %r1, %r2; div.rn.f32 %r4, %r1, %r1; sub.f32 %r0, %r3, %r4 => 0x0",
        "mul.rn.f32 %r3, %r1, %r2; sub.f32 %r0, %r3, 1.0 => 0x0",
        "mul.f32 %r3, %r1, %r2; sub.rn.f32 %r0, %r3, 1.0 => 0x0",
        "mul.f32 %r3, %r1, %r2; st.global.f32 [%device+8], %r3; sub.f32 %r0, %r3, 1.0 => 0x0",
    ];
    lines.iter().for_each(|line| check_lines(&format!("{ABOVE_ONE}; {line}")));
}

#[test]
fn nothing_fuses_without_fmad() {
    let rig = Rig { fmad: false, ..Rig::new(None) };
    let body = format!(
        "{ABOVE_ONE}; mul.f32 %r3, %r1, %r2; sub.f32 %r0, %r3, 1.0; st.global.f32 [%own], %r0;"
    );
    assert_eq!(rig.run("", &body, 1), Ok(vec![0]));
}
