//! Grids that are split among GPUs give the same bits, and keep their work near their data. The cases
//! in `tests/programs/split` run with the other programs.

use std::collections::BTreeSet;
use std::fs;

use warpshim_tests::{Build, Case, Counters, Outcome, Program, Run, Toolchain, root};

use crate::explain::explain;
use crate::programs::matches_reference;
use crate::trace::{in_topic, traced};

const GPUS: u32 = 4;

/// With what each GPU did.
fn counted(run: Run) -> (Outcome, Vec<Counters>) {
    let directory = tempfile::tempdir().unwrap();
    let outcome = run.env("SOFTGPU_COUNTERS", directory.path()).succeeds();
    (outcome, (0..GPUS).map(|gpu| Counters::of_gpu(directory.path(), gpu)).collect())
}

fn in_pieces(run: Run) -> Run {
    run.env("WARPSHIM_PEER", "split").env("WARPSHIM_SPLIT_PIECES", "3")
}

fn remote_percent(gpus: &[Counters]) -> f64 {
    let remote: u64 = gpus.iter().map(|gpu| gpu.peer_bytes + gpu.host_bytes).sum();
    let local: u64 = gpus.iter().map(|gpu| gpu.local_bytes).sum();
    100.0 * remote as f64 / (remote + local) as f64
}

/// Its two arrays hold 24 MiB each, and it checks them against the CPU's.
fn spreads_three_times_one_gpus_memory(arguments: [&str; 5]) {
    let program = Program::new(root().join("tests/benchmarks/grids.cu")).flags(["-O2"]).build();
    let run = Run::new(program).args(arguments);
    let digest = |outcome: &Outcome| outcome.stdout.split(',').next().unwrap().to_owned();
    let on_one_large_gpu = digest(&run.succeeds());

    let run = run.gpus(GPUS).softgpu(["--memory", "16MiB"]);
    assert!(!run.outcome().status.success(), "it fits without the shim");
    let (outcome, gpus) = counted(run.shim().env("WARPSHIM_PEER", "split"));
    assert_eq!(digest(&outcome), on_one_large_gpu);
    assert_eq!((outcome.report().count("launches.split"), outcome.stderr.as_str()), (2, ""));

    let blocks: u64 = gpus.iter().map(|gpu| gpu.blocks).sum();
    let shares: Vec<_> = gpus.iter().map(|gpu| 100.0 * gpu.blocks as f64 / blocks as f64).collect();
    let remote = remote_percent(&gpus);
    println!("{}: {shares:.2?}% of the blocks, {remote:.2}% of the bytes remote", arguments[0]);
    assert!(shares.iter().all(|share| (23.0..=27.0).contains(share)));
    assert!(remote > 0.0 && remote < 5.0);
}

#[test]
fn a_stencil_too_large_for_one_gpu_runs_evenly_and_locally_on_four() {
    spreads_three_times_one_gpus_memory(["stencil", "256", "256", "96", "2"]);
}

#[test]
fn a_filter_too_large_for_one_gpu_runs_evenly_and_locally_on_four() {
    spreads_three_times_one_gpus_memory(["filter", "3072", "2048", "1", "2"]);
}

#[test]
fn blocks_go_to_their_data_however_they_index_it() {
    let mut cases = Build::named("stripes").cases();
    cases.retain(|case| case.name.starts_with("locally"));
    assert_eq!(cases.len(), 5);
    for case in cases {
        let (_outcome, gpus) = counted(case.run(Some("off")));
        assert!(remote_percent(&gpus) < 1.0, "{}: {gpus:?}", case.name);
    }
}

#[test]
fn floats_keep_their_bits_in_pieces() {
    for build in ["floats", "floats-unfused", "floats-fast"] {
        for case in Build::named(build).cases() {
            let reference = case.run(None).succeeds().stdout.clone();
            let outcome = matches_reference(&in_pieces(case.run(Some("off"))), &reference);
            let is_unpinnable = (build, case.name.as_str()) == ("floats-fast", "quotients");
            let counter = if is_unpinnable { "whole_reasons.floats" } else { "launches.split" };
            assert!(outcome.report().count(counter) > 0);
        }
    }
}

#[test]
fn programs_written_for_the_master_print_the_same_in_pieces() {
    for build in ["shapes", "memory"] {
        let splits = |case: &Case| {
            let reference = case.run(None).succeeds().stdout.clone();
            let run = in_pieces(case.run(Some("always")).gpus(3));
            matches_reference(&run, &reference).report().count("launches.split")
        };
        assert!(Build::named(build).cases().iter().map(splits).sum::<u64>() > 0, "{build}");
    }
}

#[test]
fn nothing_is_split_without_a_peer_under_a_profiler_or_at_a_lower_level() {
    let case = Build::named("stripes").case("locally_backwards");
    let reasons = |run: Run| {
        let outcome = run.succeeds();
        assert_eq!(outcome.report().count("launches.split"), 0);
        outcome.report().table("whole_reasons").map(|(name, _)| name.to_owned()).collect::<Vec<_>>()
    };
    let run = || case.run(Some("auto"));
    assert_eq!(reasons(run().env("CUDA_VISIBLE_DEVICES", "0")), ["no-peer"]);
    assert_eq!(reasons(run().softgpu(["--gpus-per-node", "1"])), ["no-peer"]);
    assert_eq!(reasons(run().env("CUDA_LAUNCH_BLOCKING", "1")), ["watched"]);
    assert_eq!(reasons(run().env("WARPSHIM_PEER", "stripe")), [""; 0]);
}

#[test]
fn a_share_that_a_peer_cannot_take_runs_at_home() {
    let case =
        Build::named("pieces-on-peers").case("pointers_in_a_struct_are_seen_and_may_be_null");
    let (outcome, gpus) = counted(case.run(Some("off")).softgpu(["--fail", "cuLaunchKernel:1"]));
    assert_eq!(outcome.report().count("launches.split"), 1);
    // The shares have 3, 2 and 2 blocks, and each GPU has one more for its completion flag.
    // Nothing waits for the flag of the GPU that took no share.
    let blocks = Vec::from_iter(gpus.iter().map(|gpu| gpu.blocks));
    assert!(matches!(blocks[..], [6, 0 | 1, 3, 0]), "{blocks:?}");
}

#[test]
fn a_launch_runs_whole_if_its_piece_cannot_be_set_up() {
    let case =
        Build::named("pieces-on-peers").case("pointers_in_a_struct_are_seen_and_may_be_null");
    for (call, reason) in [
        ("cuCtxEnablePeerAccess:2", "no-peer"),
        ("cuModuleLoadData:2", "compile-failed"),
        ("cuEventRecord:1", "invalid"),
    ] {
        let outcome = case.run(Some("off")).softgpu(["--fail", call]).succeeds();
        assert_eq!(outcome.report().table("whole_reasons").collect::<Vec<_>>(), [(reason, 1)]);
    }
}

#[test]
fn a_job_takes_turns_on_every_gpu_that_runs_its_pieces() {
    let case =
        Build::named("pieces-on-peers").case("pieces_follow_and_precede_the_streams_other_work");
    let (outcome, events) = traced(case.run(Some("auto")).env("WARPSHIM_COMPUTE_LIMIT", "50%"));
    assert_eq!(outcome.report().count("launches.split"), 12);
    let held = in_topic(&events, "turns").filter(|turn| turn["name"] == "holding");
    assert_eq!(held.map(|turn| turn["tid"].to_string()).collect::<BTreeSet<_>>().len(), 3);
}

#[test]
fn explain_says_which_kernels_can_be_split() {
    let file = Program::new("explain/mixed.cu").build();
    let outcome = explain(Some(Toolchain::Cuda13)).arg("--split").arg(file).succeeds();
    for line in [
        "  split     app::shrink(float*, float)\n",
        "  whole     app::greet()\n              call: calls vprintf\n",
        "\n2 of 3 kernels can be split on sm_75.\n",
    ] {
        assert!(outcome.stdout.contains(line), "{line}");
    }
}

#[test]
fn pieces_assemble_for_the_oldest_architecture_and_the_newest() {
    let files = fs::read_dir(root().join("shim/crates/ptx/tests/pieces")).unwrap();
    let mut inputs: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    inputs.retain(|path| !path.to_string_lossy().ends_with(".piece.ptx"));
    for arch in ["sm_75", "sm_120"] {
        let run = explain(Some(Toolchain::Cuda13)).args(["--split", "--arch", arch]).args(&inputs);
        let summary = format!("\n{0} of {0} kernels can be split on {arch}.\n", inputs.len());
        assert!(run.succeeds().stdout.ends_with(&summary));
    }
}
