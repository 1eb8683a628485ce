use std::time::SystemTime;

use tempfile::TempDir;
use warpshim_common::{Priority, Settings};

use super::*;
use crate::users::Who;
use crate::{Change, Terms, VersionedTerms};

const GPU_BYTES: u64 = 8 << 30;
const POLICY: &str = "
    alice   max      priority      high
    *       max      priority      normal
    *       max      memory-limit  50%
    *       default  memory-limit  1GiB
    @batch  default  priority      low
    @batch  max      weight        0.5
    @batch  max      compute-limit 40%
    alice   max      memory-limit  none";

/// For somebody who goes by those names, and asks for those settings.
fn granted(policy: &str, names: &[&str], asked: &[(&str, &str)]) -> VersionedTerms {
    let applies = |who: &Who| names.iter().chain(&["*"]).any(|it| Who::parse(it) == *who);
    let (defaults, ceilings) = NodePolicy::parse(policy).unwrap().terms_for(applies);
    let lookup = |name: &str| asked.iter().find(|it| name.ends_with(it.0)).map(|it| it.1.into());
    let settings = Settings::read(lookup).unwrap();
    let own = VersionedTerms::of_settings(&settings, settings.memory_limit, 1);
    own.within(Bounds::new(defaults, ceilings, 1)).on_gpu(GPU_BYTES)
}

fn cuts(terms: VersionedTerms) -> Vec<&'static str> {
    terms.clamped().collect()
}

#[test]
fn a_job_that_asks_for_nothing_gets_the_defaults_within_the_ceilings_and_is_not_told() {
    let job = granted(POLICY, &["bob", "@batch"], &[]);
    let (compute_limit, memory_limit) = (Some(0.4), Some(1 << 30));
    assert_eq!(
        job.terms(),
        Terms { weight: 0.5, priority: Priority::Low, compute_limit, memory_limit }
    );
    assert_eq!(cuts(job), [""; 0]);
}

#[test]
fn a_job_may_tighten_its_terms_and_go_up_to_a_ceiling_and_no_further() {
    let modest = [
        ("WEIGHT", "0.1"),
        ("PRIORITY", "normal"),
        ("COMPUTE_LIMIT", "10%"),
        ("MEMORY_LIMIT", "3G"),
    ];
    let job = granted(POLICY, &["@batch"], &modest);
    let (compute_limit, memory_limit) = (Some(0.1), Some(3 << 30));
    assert_eq!(
        job.terms(),
        Terms { weight: 0.1, priority: Priority::Normal, compute_limit, memory_limit }
    );
    assert_eq!(cuts(job), [""; 0]);

    let greedy =
        [("WEIGHT", "1"), ("PRIORITY", "high"), ("COMPUTE_LIMIT", "none"), ("MEMORY_LIMIT", "7G")];
    let job = granted(POLICY, &["@batch"], &greedy);
    let (compute_limit, memory_limit) = (Some(0.4), Some(4 << 30));
    let most = Terms { weight: 0.5, priority: Priority::Normal, compute_limit, memory_limit };
    assert_eq!((job.terms(), cuts(job).len()), (most, 4));
    let lifted = Change { weight: Some(9.0), memory_limit: Some(None), ..Change::default() };
    assert_eq!(job.changed(lifted, 2).terms(), most);
}

#[test]
fn a_users_line_beats_a_groups_and_everybodys_wherever_it_stands() {
    let terms =
        granted(POLICY, &["alice"], &[("PRIORITY", "high"), ("MEMORY_LIMIT", "none")]).terms();
    assert_eq!((terms.priority, terms.memory_limit), (Priority::High, None));
    let groups = "@a max weight 2\n@b max weight 3\n* max weight 4";
    assert_eq!(granted(groups, &["@a", "@b"], &[("WEIGHT", "9")]).terms().weight, 3.0);
}

#[test]
fn a_file_as_people_type_it_means_the_same() {
    let typed = "\u{feff}# limits\r\n\r\n\t*  MAX\tMemory_Limit = 2 GiB  # each GPU\r\n";
    assert_eq!(granted(typed, &[], &[]).terms().memory_limit, Some(2 << 30));
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    for (line, cause) in [
        ("* max", "expected who"),
        ("* hard weight 2", "hard is neither default nor max"),
        ("* max memory 2G", "memory is none of weight, priority, compute-limit, memory-limit"),
        ("* max weight", "weight has no value"),
        ("* max priority urgent", "expected one of low, normal, high"),
        ("* \x1b[2J weight 2", "\\u{1b}[2J is neither"),
    ] {
        let bad = NodePolicy::parse(&format!("# one\n* max weight 2\n{line}")).unwrap_err();
        assert!(bad.number == 3 && bad.problem.contains(cause), "{bad:?}");
    }
}

#[test]
fn the_last_good_file_holds_until_a_good_one_or_none_takes_its_place() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join(FILE_NAME);
    let most_weight = |text: &str| {
        fs::write(&path, text).unwrap();
        let (policy, bad) = NodePolicy::of(directory.path());
        (policy.terms_for(|_| true).1.weight, bad.map(|it| it.to_string()).unwrap_or_default())
    };
    let (weight, message) = most_weight("* max weight two");
    assert!(
        weight.is_none() && message.contains("line 1: weight is") && message.contains("no policy")
    );
    assert_eq!(most_weight("* max weight 2"), (Some(2.0), String::new()));
    let (weight, message) = most_weight("* max weight 3\n* max");
    assert!(weight == Some(2.0) && message.contains("line 2") && message.contains("last good"));
    let set_changed = |at| File::open(&directory).unwrap().set_modified(at).unwrap();
    let is_absent = || matches!(NodePolicy::of(directory.path()), (it, None) if it.terms_for(|_| true).1.weight.is_none());

    // An editor has just renamed it away.
    fs::remove_file(&path).unwrap();
    set_changed(SystemTime::now() + Duration::from_secs(60));
    assert!(is_absent());
    assert_eq!(most_weight("?").0, Some(2.0));

    fs::remove_file(&path).unwrap();
    set_changed(SystemTime::UNIX_EPOCH);
    assert!(is_absent());
    assert_eq!(most_weight("?").0, None);
}
