//! The manual's links lead somewhere, its promises name real tests, and it explains what the command prints.

mod commands;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use warpshim_tests::{Run, command, root};

fn pages_in(directory: &str) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(root().join(directory)).unwrap().map(|entry| entry.unwrap().path());
    let pages = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// With the README and the changelog.
fn guide() -> Vec<(PathBuf, String)> {
    [pages_in("."), pages_in("docs/guide")].concat()
}

fn pages() -> Vec<(PathBuf, String)> {
    [guide(), pages_in("docs/internals")].concat()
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
    let page = fs::read_to_string(root().join("docs/internals/promises.md")).unwrap();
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
    // The changelog also shows what is refused.
    for (_, text) in pages().into_iter().filter(|(page, _)| !page.ends_with("CHANGELOG.md")) {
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

#[test]
fn the_readme_leads_to_every_page() {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    for (page, _) in [pages_in("docs/guide"), pages_in("docs/internals")].concat() {
        let path = page.strip_prefix(root()).unwrap().display();
        assert!(readme.contains(&format!("({path})")), "{path}");
    }
}

#[test]
fn the_changelog_and_the_chart_have_this_release() {
    let (version, read) =
        (env!("CARGO_PKG_VERSION"), |file| fs::read_to_string(root().join(file)).unwrap());
    assert!(read("CHANGELOG.md").contains(&format!("\n## {version}\n")));
    assert!(
        read("docs/deployment/helm/Chart.yaml")
            .ends_with(&format!("\nversion: {version}\nappVersion: {version}\n"))
    );
}

/// In the singular.
fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|it: char| !it.is_ascii_alphabetic())
        .map(|it| it.to_lowercase().trim_end_matches('s').into())
}

/// The words that the internals keep using, and the guide never does.
fn terms_of_the_internals() -> BTreeSet<String> {
    let text_of = |directory| String::from_iter(pages_in(directory).into_iter().map(|it| it.1));
    let mut uses = BTreeMap::<_, usize>::new();
    words(&text_of("docs/internals")).for_each(|word| *uses.entry(word).or_default() += 1);
    words(&text_of("docs/guide")).for_each(|word| _ = uses.remove(&word));
    uses.into_iter()
        .filter(|(word, count)| word.len() > 3 && *count >= 12)
        .map(|(word, _)| word)
        .collect()
}

#[test]
fn the_commands_help_and_the_doctor_use_no_term_that_only_the_internals_have() {
    let help = |name| Run::without_gpu(command()).arg("help").args(name).succeeds().stdout.clone();
    let overview = help(None);
    let rows = overview.lines().skip_while(|it| *it != "Commands:").skip(1);
    let names = Vec::from_iter(rows.map_while(|row| row.split_whitespace().next()));
    assert!(names.len() > 10);
    let doctor = Run::new(command()).arg("doctor").succeeds().stdout.clone();
    let printed =
        String::from_iter(names.into_iter().map(|name| help(Some(name)))) + &overview + &doctor;
    let terms = terms_of_the_internals();
    assert!(terms.contains("chunk"));
    assert_eq!(
        BTreeSet::from_iter(words(&printed).filter(|it| terms.contains(it))),
        BTreeSet::new()
    );
}
