//! The manual's links lead somewhere, its promises name real tests, and its flags are accepted.

use std::fs;
use std::path::PathBuf;

use warpshim_tests::{Run, command, root};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let read = |path: PathBuf| (path.clone(), fs::read_to_string(path).unwrap());
    paths.chain([root().join("README.md")]).map(read).collect()
}

fn anchor_of(heading: &str) -> String {
    let kept = heading.trim_start_matches('#').trim().chars();
    let kept = kept.filter(|&it| it.is_alphanumeric() || "-_ ".contains(it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for (page, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| {
                text.lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor)
            };
            if !target.exists()
                || !anchor.is_empty() && !fs::read_to_string(target).is_ok_and(has_heading)
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_promise_names_a_file_that_exists() {
    let page = fs::read_to_string(root().join("docs/promises.md")).unwrap();
    let last_cells = page.lines().filter_map(|row| row.strip_suffix(" |")?.rsplit(" | ").next());
    let named: Vec<_> = last_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let exists = |name: &&str| {
        [root().join(name), root().join("tests").join(name)].iter().any(|it| it.exists())
    };
    assert!(named.len() > 40);
    assert_eq!(named.into_iter().filter(|name| !exists(name)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_run_that_is_shown_has_flags_that_are_accepted() {
    let mut tried = 0;
    for (_, text) in pages() {
        let shown = text
            .lines()
            .filter_map(|line| line.split_once("warpshim run --")?.1.split_once(" -- "));
        for (flags, _) in shown.filter(|(flags, _)| !flags.starts_with(' ') && !flags.contains('`'))
        {
            let flags = shlex::split(&format!("--{flags}")).unwrap();
            Run::new(command()).arg("run").args(flags).args(["--", "true"]).succeeds();
            tried += 1;
        }
    }
    assert!(tried > 10);
}
