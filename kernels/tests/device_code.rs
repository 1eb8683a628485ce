//! The checked-in PTX and the Rust layouts agree with the CUDA sources.

use std::fmt::Write as _;
use std::io::Write as _;
use std::mem::offset_of;
use std::path::Path;
use std::process::{Command, Stdio};

use warpshim_kernels::collective::*;
use warpshim_kernels::*;

const HERE: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_checked_in_ptx_is_current() {
    let fresh = tempfile::tempdir().unwrap();
    assert!(
        Command::new(Path::new(HERE).join("generate"))
            .arg(fresh.path())
            .status()
            .unwrap()
            .success()
    );

    for (name, checked_in) in [
        ("master.ptx", master_ptx(75)),
        ("master_sm_90.ptx", master_ptx(90)),
        ("builtins.ptx", BUILTINS_PTX),
        ("collectives.ptx", COLLECTIVES_PTX),
    ] {
        let compiled = std::fs::read_to_string(fresh.path().join(name)).unwrap();
        assert!(compiled == checked_in, "{name} is stale: run kernels/generate");
    }
}

fn sass_of(ptx: &str, options: &[String]) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let output_of = |command: &mut Command| {
        let output = command.current_dir(scratch.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let toolchain = output_of(Command::new(format!("{HERE}/../scripts/toolchain")).arg("cuda13"));
    let tool = |name| Command::new(format!("{}/bin/{name}", toolchain.trim_end()));
    std::fs::write(scratch.path().join("code.ptx"), ptx).unwrap();
    output_of(tool("ptxas").args(options).args(["code.ptx", "-o", "code.cubin"]));
    output_of(tool("nvdisasm").args(["-c", "code.cubin"]))
}

/// The model of time runs PTX, so it would not show ptxas waiting for some loads before it issues the rest.
#[test]
fn a_full_batch_is_fetched_in_one_trip_over_the_bus() {
    for sm in [75, 90, 120] {
        let options =
            [format!("-arch=sm_{sm}"), format!("-maxrregcount={MASTER_REGISTERS}"), "-c".into()];
        let sass = sass_of(master_ptx(sm), &options);
        let trips = sass.split("STS.128").map(|run| run.matches("LDG.E.128.STRONG.SYS").count());
        let most_bytes = trips.max().unwrap() * 32 * 16;
        assert!(most_bytes >= MAX_TASK_BYTES, "sm_{sm} fetches {most_bytes} bytes in a trip");
    }
}

#[test]
fn the_direct_kernel_polls_all_its_peers_at_once_with_no_fence_and_no_stack() {
    for sm in [80, 90, 100, 120] {
        let options =
            [format!("-arch=sm_{sm}"), format!("--entry={}", DIRECT_ENTRY.to_str().unwrap())];
        let sass = sass_of(COLLECTIVES_PTX, &options);
        let polls = sass.split("BRA").map(|run| run.matches("LDG.E.128.STRONG.SYS").count());
        assert_eq!(Vec::from_iter(polls.filter(|&it| it > 0)), [DIRECT_PEERS; 2], "sm_{sm}");
        assert_eq!(sass.matches("STG.E.128.STRONG.SYS").count(), 2 * DIRECT_PEERS, "sm_{sm}");
        assert!(["MEMBAR", " STL", " LDL"].iter().all(|it| !sass.contains(it)), "sm_{sm}");
    }
}

#[test]
fn both_languages_lay_out_shared_memory_alike() {
    let mut checks = String::from(
        "#include <stddef.h>\n#include \"layout.cuh\"\n#include \"collective_layout.cuh\"\n",
    );
    let mut same = |expression: &str, value: usize| {
        writeln!(checks, "static_assert({expression} == {value}u, \"{expression}\");").unwrap();
    };
    for path in FastPath::ALL {
        same(&format!("unsigned(FastPath::{path:?})"), path as usize);
    }
    macro_rules! constants {
        ($($name:ident)*) => { $(same(stringify!($name), $name as usize);)* };
    }
    macro_rules! layout {
        ($type:ident: $($field:ident)*) => {
            same(concat!("sizeof(", stringify!($type), ")"), size_of::<$type>());
            $(same(stringify!(offsetof($type, $field)), offset_of!($type, $field));)*
        };
    }
    constants!(MASTER_THREADS CARRIED_LANES RING_BYTES TASK_ALIGN SHARED_ALIGN MAX_TASK_BYTES);
    constants!(LOOK_AHEAD_BYTES EMPTY_WORD ARENA_BYTES WAIT_BODY);
    constants!(GUEST_TASK_BYTES GUEST_TASK_WARPS GUEST_LANES_PER_BLOCK);
    constants!(TASK_BARRIERS SEALED RUNNING CLOSING FINAL);
    constants!(SLOW_NANOSECONDS LONG_NANOSECONDS);
    constants!(COLLECTIVE_THREADS MAX_MOVES NO_SOURCE);
    constants!(DIRECT_PEERS DIRECT_BLOCKS DIRECT_SLOT_BYTES DIRECT_ABORTED);
    layout!(Operands: to own others stride position ways);
    layout!(ReduceArguments: operands elements head vectors flip);
    layout!(PermuteArguments: to stride from block_bytes moves sources);
    same("sizeof(DirectCounts)", (NEW_INBOX[1].1 + NEW_INBOX[2].1) as usize);
    layout!(DirectSignals: gone has_failed);
    layout!(DirectPart: offset bytes);
    layout!(DirectPeer: slot part);
    layout!(DirectArguments: peers own inbox signals source target longest flip weight peer_count position
                             format operation reduces gathers is_one_part);
    layout!(Timings: asked slow overlong);
    layout!(LaneControl: tail phase done all_started_at);
    layout!(MasterArguments: control ring timings start worker_group guest_lanes idle_nanoseconds age_nanoseconds);
    layout!(TaskHeader: bytes width is_fenced body timed warps_per_block blocks_at_once shared_stride
                        grid_dim blocks block_dim threads_per_block);

    let mut compiler = Command::new("c++")
        .args(["-fsyntax-only", "-Duint4=void", "-xc++", "-", "-I"])
        .arg(Path::new(HERE).join("cuda"))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    compiler.stdin.take().unwrap().write_all(checks.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
