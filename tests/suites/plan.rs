//! `warpshim plan`, which needs no GPU.

use std::fs;

use warpshim_tests::{Run, command, root};

fn plan(nodes: &str, gpus_per_node: &str) -> Run {
    Run::without_gpu(command()).args(["plan", "--nodes", nodes, "--gpus-per-node", gpus_per_node])
}

/// The words of each row of a collective's table.
fn rows<'a>(output: &'a str, collective: &str) -> Vec<Vec<&'a str>> {
    let lines = output.lines().skip_while(|line| *line != collective).skip(2);
    lines
        .take_while(|line| !line.is_empty())
        .map(|line| line.split_whitespace().collect())
        .collect()
}

pub fn example_profile() -> String {
    let manual = fs::read_to_string(root().join("docs/internals/planning.md")).unwrap();
    manual.split_once("```json\n").unwrap().1.split_once("```").unwrap().0.to_owned()
}

#[test]
fn every_size_gets_a_choice_that_the_setting_accepts() {
    let outcome = plan("16", "4").succeeds();
    assert!(
        outcome.stdout.starts_with(
            "16 nodes of 4 GPUs, predicted from nominal figures that were not measured"
        )
    );
    for collective in ["allgather", "allreduce"] {
        let rows = rows(&outcome.stdout, collective);
        assert_eq!(
            (rows.len(), &rows[0][2..4], &rows[20][2..4]),
            (21, &["1", "KiB"][..], &["1", "GiB"][..])
        );
        assert_ne!(rows[0][4], rows[20][4]);
        assert!(rows.iter().all(|row| row[10].parse::<f64>().unwrap() >= 1.0));
        for row in [&rows[0], &rows[20]] {
            Run::without_gpu(command())
                .args(["run", "--collectives", row[4], "--", "true"])
                .succeeds();
        }
    }
}

#[test]
fn the_manuals_rows_are_what_it_prints() {
    let manual = fs::read_to_string(root().join("docs/guide/collectives.md")).unwrap();
    let example = manual.split_once("$ warpshim plan --nodes 16 --gpus-per-node 4\n").unwrap().1;
    let outcome = plan("16", "4").succeeds();
    for line in example.split_once("```").unwrap().0.lines().filter(|line| line.trim() != "...") {
        assert!(outcome.stdout.lines().any(|printed| printed == line), "{line}");
    }
}

#[test]
fn a_profile_changes_the_choice() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("my machine.json");
    let smallest_allreduce = |profile: String| {
        fs::write(&path, profile).unwrap();
        rows(&plan("16", "1").arg("--profile").arg(&path).succeeds().stdout, "allreduce")[0][4]
            .to_owned()
    };
    assert_eq!(
        smallest_allreduce(format!("\u{feff}{}", example_profile().replace('\n', "\r\n"))),
        "multiplying:16"
    );
    assert_eq!(
        smallest_allreduce(example_profile().replace("\"gap_us\": 0.8", "\"gap_us\": 300")),
        "multiplying:2"
    );
}

#[test]
fn the_chart_has_a_dot_for_each_choice_inside_its_plot() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("plan.svg");
    for (nodes, gpus_per_node) in [("16", "4"), ("1", "2"), ("37", "1")] {
        let outcome = plan(nodes, gpus_per_node).arg("--svg").arg(&path).succeeds();
        let parse = "import sys, xml.dom.minidom as dom; dom.parse(sys.argv[1])";
        Run::without_gpu("python3").args(["-c", parse]).arg(&path).succeeds();
        let svg = fs::read_to_string(&path).unwrap();
        let dots: Vec<_> = svg.lines().filter(|line| line.starts_with("<circle")).collect();
        let rows = ["allgather", "allreduce"].map(|collective| rows(&outcome.stdout, collective));
        let rows = Vec::from_iter((0..2).flat_map(|at| rows[at].iter().map(move |row| (at, row))));
        assert_eq!(dots.len(), rows.len());
        for (dot, (panel, row)) in dots.iter().zip(rows) {
            assert!(dot.contains(&format!("{} {}: {}, ", row[2], row[3], row[4])), "{dot}");
            let [x, y] =
                [1, 3].map(|field| dot.split('"').nth(field).unwrap().parse::<usize>().unwrap());
            assert!((72..540).contains(&(x - 560 * panel)) && (94..470).contains(&y), "{dot}");
        }
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &[u8]| {
        fs::write(directory.path().join(name), text).unwrap();
        plan("2", "4").arg("--profile").arg(directory.path().join(name))
    };
    let one_node = fs::read(root().join("shim/crates/plan/tests/profile-version-1.json")).unwrap();
    for (run, cause) in [
        (plan("0", "4"), "--nodes"),
        (plan("1", "1"), "2 to 8192 ranks, not 1"),
        (plan("8192", "8192"), "2 to 8192 ranks, not 67108864"),
        (
            plan("2", "4").arg("--profile").arg(directory.path().join("absent")),
            "absent: No such file",
        ),
        (plan("2", "4").arg("--svg").arg(directory.path()), "cannot write"),
        (file("large", &[b' '; 1 << 17]), "too large"),
        (file("utf-16", b"\xff\xfe{\0"), "not UTF-8"),
        (file("later", br#"{"version": 2}"#), "version 2"),
        (file("escapes", br#"{"version": 1, "\u001b[2J": 0}"#), "unknown field"),
        (file("one-node", &one_node), "measured inside one node"),
    ] {
        let outcome = run.outcome();
        assert!(!outcome.status.success() && outcome.stdout.is_empty());
        assert!(outcome.stderr.contains(cause) && !outcome.stderr.contains('\x1b'));
    }
}
