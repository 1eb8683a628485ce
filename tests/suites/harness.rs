//! The harness notices what the other suites rely on it to notice.

use std::fs;
use std::time::Duration;

use warpshim_tests::{Program, Run};

#[test]
#[should_panic(expected = "the run was killed")]
fn a_hang_fails_the_test() {
    let hang = Run::without_gpu("sh").args(["-c", "sleep 600 & wait"]);
    hang.time_limit(Duration::from_millis(200)).outcome();
}

#[test]
fn the_printed_command_line_repeats_the_run() {
    let script = r#"printf '%s|%s' "$WORD" "$1"; exit 3"#;
    let first = Run::without_gpu("sh").env("WORD", "it's $HOME").args(["-c", script, "sh", "a b"]);
    let first = first.outcome();
    let again = Run::without_gpu("sh").args(["-c", &first.command_line]).outcome();
    assert_eq!((first.status.code(), first.stdout.as_str()), (Some(3), "it's $HOME|a b"));
    assert_eq!((again.status, &again.stdout), (first.status, &first.stdout));
}

#[test]
fn a_program_is_rebuilt_when_a_header_changes() {
    let directory = tempfile::tempdir().unwrap();
    let source = directory.path().join("status.c");
    fs::write(&source, "#include \"status.h\"\nint main(void) { return STATUS; }\n").unwrap();
    for status in [4, 5] {
        fs::write(directory.path().join("status.h"), format!("#define STATUS {status}\n")).unwrap();
        let outcome = Run::without_gpu(Program::new(&source).build()).outcome();
        assert_eq!(outcome.status.code(), Some(status));
    }
}
