use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::*;

fn with(name: &str, value: impl Into<OsString>) -> Result<Settings, BadSetting> {
    let value = value.into();
    Settings::read(|variable| (variable == format!("{PREFIX}{name}")).then(|| value.clone()))
}

fn report_path(value: impl Into<OsString>) -> PathBuf {
    with("REPORT", value).unwrap().report.unwrap().for_process(42)
}

#[test]
fn an_empty_or_blank_value_is_unset() {
    for setting in DECLARED {
        for blank in ["", " ", "\r\n"] {
            assert_eq!(with(&setting.variable()[PREFIX.len()..], blank), Ok(Settings::default()));
        }
    }
}

#[test]
fn a_switch_takes_the_usual_words_in_any_case() {
    for (on, off) in [("1", "0"), ("ON", "Off"), ("True", "FALSE"), (" yes\r", "\tno ")] {
        assert!(with("SUMMARY", on).unwrap().summary, "{on:?}");
        assert!(!with("SUMMARY", off).unwrap().summary, "{off:?}");
    }
}

#[test]
fn a_keyword_ignores_case_and_surrounding_space() {
    assert_eq!(with("MASTER", " Always\r").unwrap().master, MasterMode::Always);
    assert_eq!(with("LOG", "DEBUG").unwrap().log, Level::Debug);
}

#[test]
fn off_has_its_usual_spellings_but_on_is_ambiguous() {
    for off in ["off", "0", "false", "No"] {
        assert_eq!(with("MASTER", off).unwrap().master, MasterMode::Off);
    }
    assert!(with("MASTER", "on").is_err() && with("MASTER", "1").is_err());
}

#[test]
fn a_number_is_plain_digits_within_its_bounds() {
    assert_eq!(with("NARROW_THREADS", " 16777216\n").unwrap().narrow_threads, Some(1 << 24));
    assert_eq!(with("IDLE_MICROSECONDS", "0").unwrap().idle_microseconds, 0);
    for bad in ["0", "-1", "4,096", "4.096", "4 096", "4k", "1e3", "0x10", "4294967297"] {
        assert!(with("NARROW_THREADS", bad).is_err(), "{bad}");
    }
    assert!(with("IDLE_MICROSECONDS", "1000001").is_err());
}

#[test]
fn sharing_is_forced_on_by_the_usual_words() {
    for on in ["on", "1", "TRUE"] {
        assert_eq!(with("SHARE", on).unwrap().share, ShareMode::On);
    }
}

#[test]
fn a_size_is_binary_unless_its_unit_ends_in_a_bare_b() {
    for (text, bytes) in [
        ("4Gi", 4 << 30),
        ("4GiB", 4 << 30),
        (" 4 gib\r", 4 << 30),
        ("4096m", 4 << 30),
        ("0.5G", 1 << 29),
        (".5T", 1 << 39),
        ("4GB", 4_000_000_000),
        ("1.1gb", 1_100_000_000),
        ("1048576", 1 << 20),
    ] {
        let limit = with("MEMORY_LIMIT", text).unwrap().memory_limit;
        assert_eq!(limit, Some(MemoryLimit::Bytes(bytes)), "{text}");
    }
    let quarter = with("MEMORY_LIMIT", "25 %").unwrap().memory_limit.unwrap();
    assert_eq!(quarter.bytes_of(80 << 30), 20 << 30);
    assert_eq!(with("MEMORY_LIMIT", "None").unwrap().memory_limit, None);
}

#[test]
fn a_memory_limit_that_looks_like_a_slip_is_refused() {
    for bad in ["-1", "0", "4", "4096", "1MB", "4,5G", "4GG", "G", "1e9", "0%", "101%", "99999999T"]
    {
        assert!(with("MEMORY_LIMIT", bad).is_err(), "{bad}");
    }
}

#[test]
fn a_compute_limit_is_a_percentage_wherever_that_is_plain() {
    for (text, limit) in [("30%", Some(0.3)), ("30", Some(0.3)), ("100%", None), ("none", None)] {
        assert_eq!(with("COMPUTE_LIMIT", text).unwrap().compute_limit, limit, "{text}");
    }
    for bad in ["0.3", "1", "0", "0%", "120%", "-5%", "nan%"] {
        assert!(with("COMPUTE_LIMIT", bad).is_err(), "{bad}");
    }
}

#[test]
fn a_weight_is_any_positive_number() {
    assert_eq!(with("WEIGHT", "0.25").unwrap().weight, 0.25);
    for bad in ["0", "-1", "inf", "NaN", "1,5", "30%"] {
        assert!(with("WEIGHT", bad).is_err(), "{bad}");
    }
}

#[test]
fn a_job_name_is_kept_whole_or_refused() {
    assert_eq!(with("JOB", " Träning 1\r").unwrap().job.unwrap(), "Träning 1");
    assert!(with("JOB", "x".repeat(JOB_NAME_BYTES + 1)).is_err());
}

#[test]
fn a_forced_algorithm_may_have_a_radix() {
    let read = |text| with("COLLECTIVES", text).map(|it| it.collectives.to_string()).ok();
    for (text, meaning) in
        [("AUTO", "auto"), ("no", "off"), ("K_Ring", "k-ring"), ("bruck : 4", "bruck:4")]
    {
        assert_eq!(read(text).unwrap(), meaning);
    }
    for bad in ["on", "tree", "bruck:1", "bruck:", "auto:2", "bruck:4:2"] {
        assert_eq!(read(bad), None, "{bad}");
    }
}

#[test]
fn a_refusal_names_the_variable_the_value_and_the_choices() {
    assert_eq!(
        with("MASTER", "\"auto\"").unwrap_err().to_string(),
        r#"WARPSHIM_MASTER is "\"auto\""; expected one of auto, always, off"#
    );
}

#[test]
fn a_path_keeps_its_bytes_and_gains_the_pid() {
    assert_eq!(report_path("/My Runs/%p-%p.JSON\r"), Path::new("/My Runs/42-42.JSON"));
    assert_eq!(report_path("/100%/%%p%"), Path::new("/100%/%p%"));
    let latin1 = OsString::from_vec(b"/caf\xe9".to_vec());
    assert_eq!(report_path(&latin1), latin1);
}

#[test]
fn a_relative_path_is_tied_to_the_working_directory() {
    assert_eq!(report_path("r.json"), std::env::current_dir().unwrap().join("r.json"));
}

#[test]
fn a_directory_or_an_unexpanded_tilde_is_refused() {
    assert!(["reports/", "~", "~/r.json"].iter().all(|path| with("REPORT", path).is_err()));
}

#[test]
fn the_cache_is_off_in_any_usual_spelling_and_else_tied_to_the_working_directory() {
    for off in ["off", "OFF\r", "0", "no", "False", "none", "/dev/null"] {
        assert_eq!(with("CACHE", off).unwrap().cache, CacheSetting::Off, "{off}");
    }
    assert!(
        ["on", "1", "Auto"]
            .iter()
            .all(|on| with("CACHE", on).is_ok_and(|it| it.cache == CacheSetting::Auto))
    );
    let (settings, there) = (with("CACHE", "./off").unwrap(), std::path::absolute("off").unwrap());
    assert_eq!(settings.cache_directory(), Some(&*there));
    assert!(settings.anchored_paths().eq([("WARPSHIM_CACHE".into(), there.into())]));
    assert!(with("CACHE", "~/cache").is_err());
}

#[test]
fn the_usual_cache_follows_the_users_variables_unless_they_are_relative() {
    for (xdg, home, wanted) in [
        ("/x", "/h", Some("/x/warpshim/compiled")),
        ("x", "/h", Some("/h/.cache/warpshim/compiled")),
        ("", "h", None),
    ] {
        let variables = [("XDG_CACHE_HOME", xdg), ("HOME", home)];
        let lookup = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.into());
        let settings = Settings::read(lookup).unwrap();
        assert_eq!(settings.cache_directory(), wanted.map(Path::new));
        assert_eq!(settings.anchored_paths().count(), 0);
    }
}

#[test]
fn a_slip_in_a_name_points_to_the_nearest_setting() {
    for (slip, nearest) in [
        ("WARPSHIM_MASTR", "WARPSHIM_MASTER"),
        ("warpshim_summary", "WARPSHIM_SUMMARY"),
        ("WARPSHIM_LOG_LEVEL", "WARPSHIM_LOG"),
        ("WARPSHIM_IDLE_US", "WARPSHIM_IDLE_MICROSECONDS"),
        ("WARPSHIM_DISABLED", "WARPSHIM_DISABLE"),
    ] {
        assert!(warning_about(slip).unwrap().ends_with(nearest), "{slip}");
    }
    assert_eq!(warning_about("WARPSHIM_MASTER"), None);
    assert_eq!(warning_about("PATH"), None);
}

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/guide/settings.md");

#[test]
fn the_reference_page_is_current() {
    let mut table = String::from(
        "| Variable | Flag | Default | Values | Meaning |\n| --- | --- | --- | --- | --- |\n",
    );
    for setting in DECLARED {
        let (variable, flag, accepts) = (setting.variable(), setting.flag(), (setting.accepts)());
        let default = if setting.default.is_empty() { "none" } else { setting.default };
        table +=
            &format!("| `{variable}` | `--{flag}` | {default} | {accepts} | {} |\n", setting.help);
    }
    let page = std::fs::read_to_string(PAGE).unwrap();
    let start = page.find("| Variable |").unwrap();
    let end = start + page[start..].find("\n\n").unwrap() + 1;
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, [&page[..start], &table, &page[end..]].concat()).unwrap();
    } else {
        assert_eq!(page[start..end], table, "run UPDATE_DOCS=1 cargo test -p warpshim-common");
    }
}
