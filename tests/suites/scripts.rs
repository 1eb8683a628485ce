//! The demo, the benchmarks and the hardware check run from end to end, so that they never rot.

use std::fs;
use std::path::Path;
use std::time::Duration;

use warpshim_tests::{Run, Toolchain, root, script, softgpu_libraries};

/// These compile their own programs, and may have to build the product first.
const TIME_LIMIT: Duration = Duration::from_secs(900);

#[test]
fn the_demo_is_mostly_resident_at_default_settings() {
    let demo = Run::without_gpu(script("demo")).env("SOFTGPU_LIBRARIES", softgpu_libraries());
    let outcome = demo.time_limit(TIME_LIMIT).succeeds();
    assert!(outcome.stdout.starts_with("Running on the "));
    assert!(outcome.stdout.contains("the CPU's solution agrees"));

    // With nothing set aside between the two.
    let (_, verdict) = outcome.stdout.split_once("Output    the same\nResident  ").unwrap();
    let percent: u32 = verdict.split('%').next().unwrap().parse().unwrap();
    assert!(percent > 50, "{percent}% of the launches were resident");
}

/// Makes a bundle, and moves it to `folder`.
fn bundle(folder: &Path) {
    let made = folder.with_file_name("made");
    let bundle = Run::without_gpu(script("gpu-check")).arg("bundle").arg(&made);
    bundle.time_limit(TIME_LIMIT).succeeds();
    fs::rename(made, folder).unwrap();
}

/// Runs a bundle with a Python that has PyTorch's CPU build, and gives the report.
fn check(bundle: &Path, report: &Path, arguments: &[&str]) -> String {
    let run = Run::new(crate::clients::python_with_libraries()).gpus(2).arg(bundle.join("run"));
    let run = run.args(arguments).arg("--quick").arg("--nvcc").arg(Toolchain::Cuda13.tool("nvcc"));
    let outcome = run.arg("--report").arg(report).time_limit(TIME_LIMIT).outcome();
    assert_eq!(outcome.stderr, "");
    let report = fs::read_to_string(report).unwrap();
    println!("{report}");
    assert_eq!(outcome.status.success(), report.contains(" passed, 0 failed, "));
    report
}

#[test]
fn the_bundle_runs_every_kind_of_step_from_wherever_it_is_put() {
    let scratch = tempfile::tempdir().unwrap();
    let [moved, file] = ["moved here", "out/report.md"].map(|name| scratch.path().join(name));
    bundle(&moved);
    let first = check(&moved, &file, &[]);
    assert!(
        first.contains(
            "Still to run: `run --part 2`, `run --part 3`, `run --part 4`, `run --part 5`."
        )
    );
    check(&moved, &file, &["--part", "2"]);
    check(&moved, &file, &["--part", "3"]);
    check(&moved, &file, &["--part", "4"]);
    let report = check(&moved, &file, &["--part", "5"]);

    assert!(report.contains(" safety steps passed, but in a simulation."));
    assert!(!report.contains("Still to run"));
    assert!(report.contains("the software GPU: it says nothing of hardware"));
    assert!(report.contains(" passed, 0 failed, "));
    // Only the lack of a real GPU, of several, or of valgrind may keep a step from running.
    let excuses = report.matches("- It needs a real GPU.").count()
        + report.matches("- It needs several GPUs.").count()
        + report.matches("- valgrind is not on PATH.").count();
    assert_eq!(report.matches(": skipped\n").count(), excuses);
    assert!(!report.contains("| GPU "), "a simulated figure is labelled as a GPU's");

    let page = scratch.path().join("benchmarks.md");
    fs::copy(root().join("docs/internals/benchmarks.md"), &page).unwrap();
    let publish = Run::without_gpu(script("gpu-check")).arg("publish").arg("--page").arg(&page);
    let outcome = publish.arg(file.with_extension("json")).outcome();
    assert!(!outcome.status.success() && outcome.stderr.contains("comes from the software GPU"));
}

#[test]
fn a_slip_in_a_python_workload_fails_its_step_without_a_gpu() {
    let scratch = tempfile::tempdir().unwrap();
    let [folder, file] = ["bundle", "report.md"].map(|name| scratch.path().join(name));
    bundle(&folder);
    let script = folder.join("tests/hardware/workloads/torch_limit.py");
    let source = fs::read_to_string(&script).unwrap();
    for (right, wrong, complaint) in [
        ("empty_cache()", "empty_caches()", "no attribute 'empty_caches'"),
        ("mem_get_info()", "mem_get_info(gpu=0)", "unexpected keyword argument 'gpu'"),
        (r#""held":"#, r#""kept":"#, "the step itself broke: KeyError('held')"),
    ] {
        fs::write(&script, source.replace(right, wrong)).unwrap();
        assert!(check(&folder, &file, &["limits-pytorch"]).contains(complaint));
    }
}

#[test]
fn the_report_opens_with_each_private_table_that_turned_the_master_off() {
    let scratch = tempfile::tempdir().unwrap();
    let [folder, file] = ["bundle", "report.md"].map(|name| scratch.path().join(name));
    bundle(&folder);
    let script = folder.join("tests/hardware/workloads/torch_workloads.py");
    let asking = "import ctypes\nfor id in (b'a', b'b'):
        ctypes.CDLL('libcuda.so.1').cuGetExportTable(ctypes.create_string_buffer(8), id * 16)\n";
    fs::write(&script, fs::read_to_string(&script).unwrap() + asking).unwrap();
    let report = check(&folder, &file, &["library-tables"]);
    let first = report.lines().nth(2).unwrap();
    assert!(first.starts_with("**The master was off") && first.ends_with("61616161, 62626262.**"));
}

#[test]
fn a_bundle_never_overwrites_another_folder() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("run"), "mine").unwrap();
    let outcome = Run::without_gpu(script("gpu-check")).arg("bundle").arg(folder.path()).outcome();
    assert!(!outcome.status.success() && outcome.stderr.contains("holds no bundle"));
    assert_eq!(fs::read_to_string(folder.path().join("run")).unwrap(), "mine");
}

#[test]
fn a_benchmark_on_the_software_gpu_is_labelled_as_a_model_and_meets_no_target() {
    let outcome =
        Run::new(script("bench")).args(["Chain", "--quick"]).time_limit(TIME_LIMIT).succeeds();
    let row = outcome.stdout.lines().find(|line| line.starts_with("| A chain")).unwrap();
    assert!(row.contains("| model ") && row.contains("not measured on hardware"));
    assert!(row.contains(" times a graph") && !row.contains("| met"));
}

#[test]
fn steps_are_kept_apart_and_figures_judged_fairly() {
    let tests = Run::without_gpu("python3").args([
        "-m",
        "unittest",
        "rig.test_steps",
        "benchmarks.test_verdicts",
        "hardware.test_check",
    ]);
    tests.directory(root().join("tests")).succeeds();
}
