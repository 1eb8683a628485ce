//! Each setting is declared once, here. The declaration yields the variable, the flag of
//! `warpshim run` and the reference page.

mod amount;
mod cache;
mod collectives;
mod scheduler;
#[cfg(test)]
mod tests;
mod value;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use crate::log::Level;
use amount::{ComputeCeiling, MemoryCeiling, Span, Weight};
pub use amount::{MemoryLimit, parse_duration, parse_size};
use cache::CacheChoice;
pub use cache::CacheSetting;
use collectives::Collectives;
pub use collectives::{Algorithm, CollectiveMode};
use value::{
    Directory, JobName, Keyword, Optional, OutputPath, Parser, Switch, Whole, placeholder_of,
};
pub use value::{JOB_NAME_BYTES, PathPattern};

const PREFIX: &str = "WARPSHIM_";

macro_rules! settings {
    ($(
        $(#[doc = $help:literal])+
        $field:ident: $type:ty = $default:literal, $parser:expr;
    )*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings {
            $($(#[doc = $help])+ pub $field: $type,)*
            /// See [`Self::memory_limit_on`].
            numbered_memory_limits: scheduler::MemoryLimits,
            /// See [`Self::cache_directory`].
            usual_cache: Option<PathBuf>,
            /// The fields whose variables were set.
            given: Vec<&'static str>,
        }

        pub const DECLARED: &[Declaration] = &[$(Declaration {
            field: stringify!($field),
            default: $default,
            help: concat!($($help),+).trim_ascii(),
            accepts: || $parser.accepts(),
            placeholder: placeholder_of(&$parser),
        },)*];

        impl Settings {
            /// Reads every setting through `lookup`, which is given the variable's name.
            pub fn read(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self, BadSetting> {
                let ours = Self {
                    $($field: read(stringify!($field), $default, &$parser, &lookup)?,)*
                    numbered_memory_limits: scheduler::MemoryLimits::new(),
                    usual_cache: cache::usual_directory(&lookup),
                    given: DECLARED.iter().filter(|it| it.is_set(&lookup)).map(|it| it.field).collect(),
                };
                ours.with_schedulers_limits(lookup)
            }
        }
    };
}

settings! {
    /// Forward everything untouched, and write no report, summary or trace.
    disable: bool = "0", Switch;

    /// What to print on stderr. At `warn`, a healthy run prints nothing.
    log: Level = "warn", Keyword(&[
        ("off", Level::Off),
        ("error", Level::Error),
        ("warn", Level::Warn),
        ("info", Level::Info),
        ("debug", Level::Debug),
    ]);

    /// Where each process that used CUDA writes its counters, as JSON, at exit. `%p` is the pid.
    report: Option<PathPattern> = "", OutputPath;

    /// Print the counters as a short table on stderr, at exit.
    summary: bool = "0", Switch;

    /// Where each process that used CUDA writes a timeline for Perfetto, at exit. `%p` is the pid.
    trace: Option<PathPattern> = "", OutputPath;

    /// When narrow launches run on the master. `auto` goes resident where it pays. `always`, for
    /// tests, takes every eligible launch from the first.
    master: MasterMode = "auto", Keyword(&[
        ("auto", MasterMode::Auto),
        ("always", MasterMode::Always),
        ("off", MasterMode::Off),
    ]);

    /// Most threads in a launch that counts as narrow. Without it, `auto` measures how wide a launch
    /// may be, and `always` takes 4096.
    narrow_threads: Option<u32> = "", Optional(Whole(1, 1 << 30));

    /// How long the master waits for another task before it closes itself. For tuning and stress
    /// tests.
    idle_microseconds: u32 = "50", Whole(0, 1_000_000);

    /// When launches are made by a thread of warpshim's, and repeating ones as graphs. `auto` does so
    /// where it pays. `always`, for tests, needs no spare core.
    queue: QueueMode = "off", Keyword(&[
        ("off", QueueMode::Off),
        ("auto", QueueMode::Auto),
        ("always", QueueMode::Always),
    ]);

    /// Where compiled code and verdicts are kept for later runs. `auto` is warpshim/compiled in the
    /// user's cache directory.
    cache: CacheSetting = "auto", CacheChoice;

    /// Take turns with other jobs on the GPU. `auto` does where terms need it, and under MPS only for priorities.
    share: ShareMode = "auto", Keyword(&[
        ("auto", ShareMode::Auto),
        ("on", ShareMode::On),
        ("off", ShareMode::Off),
    ]);

    /// A user's processes with one name are one job. Without a name, the job is the MPI launch or
    /// Slurm step, or else the tree of processes.
    job: Option<String> = "", JobName;

    /// The job's share among busy jobs of one priority.
    weight: f64 = "1", Weight;

    /// A job of higher priority goes at once, and the long work of those below it goes in slices.
    priority: Priority = "normal", Keyword(&[
        ("low", Priority::Low),
        ("normal", Priority::Normal),
        ("high", Priority::High),
    ]);

    /// Ceiling on the job's share of each GPU's time, even when it is alone.
    compute_limit: Option<f64> = "", ComputeCeiling;

    /// Ceiling on what the job allocates on each GPU.
    memory_limit: Option<MemoryLimit> = "", MemoryCeiling;

    /// How long an allocation or a new context waits for other processes to free the GPU, instead of failing.
    wait_for_memory: Option<Duration> = "", Span;

    /// Give up the GPU after this long without a call, or for a higher priority that lacks room, and take it back
    /// at the next call.
    suspend_after: Option<Duration> = "", Span;

    /// Where jobs meet. Without it, /run/warpshim if an administrator made that, or else a directory
    /// private to the user.
    dir: Option<PathBuf> = "", Directory;

    /// Use other GPUs. `spill` continues what does not fit on them and then on the host, `stripe` also
    /// spreads large allocations, and `split` also spreads wide kernels.
    peer: PeerLevel = "off", Keyword(&[
        ("off", PeerLevel::Off),
        ("spill", PeerLevel::Spill),
        ("stripe", PeerLevel::Stripe),
        ("split", PeerLevel::Split),
    ]);

    /// For tests, with `split`: cut every eligible grid evenly into this many pieces, whatever its size
    /// and memory, and also on one GPU. 0 cuts grids to match the stripes.
    split_pieces: u32 = "0", Whole(0, 32);

    /// Let the job's memory move aside while it waits for its turn.
    swap: bool = "0", Switch;

    /// Replace NCCL's Allreduce, Allgather and ReduceScatter: with `auto` where that measures faster, or
    /// always with one algorithm. Must be the same on every rank.
    collectives: CollectiveMode = "off", Collectives;

    /// Where rank 0 saves what `auto` measured of the machine, for `warpshim plan`. `%p` is the pid.
    collectives_profile: Option<PathPattern> = "", OutputPath;
}

impl Settings {
    /// Reads one flag of `warpshim run`, named without its dashes. The other settings keep their defaults.
    pub fn of_flag(flag: &str, value: &OsStr) -> Result<Self, BadSetting> {
        let variable = variable_of(&flag.replace('-', "_"));
        let read = Self::read(|name| (name == variable).then(|| value.into()));
        read.map_err(|bad| BadSetting { variable: flag.into(), ..bad })
    }

    /// Whether the setting with that flag was given, even if only as its default.
    pub fn is_given(&self, flag: &str) -> bool {
        self.given.contains(&&*flag.replace('-', "_"))
    }

    /// The variables that name paths, with values that mean the same in any working directory.
    pub fn anchored_paths(&self) -> impl Iterator<Item = (String, OsString)> {
        let text = |pattern: &Option<PathPattern>| pattern.clone().map(PathPattern::into_text);
        let dir = self.dir.clone().map(Into::into);
        let cache = self.cache_directory().filter(|_| self.cache != CacheSetting::Auto);
        [
            ("report", text(&self.report)),
            ("trace", text(&self.trace)),
            ("collectives_profile", text(&self.collectives_profile)),
            ("dir", dir),
            ("cache", cache.map(Into::into)),
        ]
        .into_iter()
        .filter_map(|(field, value)| Some((variable_of(field), value?)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShareMode {
    Auto,
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    Low,
    Normal,
    High,
}

impl Priority {
    pub fn name(self) -> &'static str {
        ["low", "normal", "high"][self as usize]
    }
}

/// Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PeerLevel {
    Off,
    Spill,
    Stripe,
    Split,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MasterMode {
    Auto,
    Always,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueMode {
    Off,
    Auto,
    Always,
}

pub struct Declaration {
    field: &'static str,
    /// Empty if the setting has no default.
    pub default: &'static str,
    pub help: &'static str,
    /// The values that the setting takes, to follow the word "expected".
    pub accepts: fn() -> String,
    /// What stands for the value in a usage line. A switch has none.
    pub placeholder: Option<&'static str>,
}

impl Declaration {
    pub fn variable(&self) -> String {
        variable_of(self.field)
    }

    fn is_set(&self, lookup: impl Fn(&str) -> Option<OsString>) -> bool {
        lookup(&self.variable()).is_some_and(|it| !it.as_encoded_bytes().trim_ascii().is_empty())
    }

    /// The long flag of `warpshim run`, without its dashes.
    pub fn flag(&self) -> String {
        self.field.replace('_', "-")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{variable} is {value:?}; expected {accepts}")]
pub struct BadSetting {
    pub variable: String,
    pub value: OsString,
    pub accepts: String,
}

fn variable_of(field: &str) -> String {
    format!("{PREFIX}{}", field.to_ascii_uppercase())
}

fn read<P: Parser>(
    field: &str,
    default: &str,
    parser: &P,
    lookup: impl Fn(&str) -> Option<OsString>,
) -> Result<P::Value, BadSetting> {
    let variable = variable_of(field);
    let value = lookup(&variable).unwrap_or_default();
    let text = match value.as_encoded_bytes().trim_ascii() {
        [] => default.as_bytes(),
        text => text,
    };
    parser.parse(text).ok_or_else(|| BadSetting { variable, value, accepts: parser.accepts() })
}

impl Default for Settings {
    fn default() -> Self {
        Self::read(|_| None).expect("every default is valid")
    }
}

#[allow(unsafe_code)]
fn from_environment() -> &'static (Settings, Option<BadSetting>) {
    static READ: OnceLock<(Settings, Option<BadSetting>)> = OnceLock::new();
    // SAFETY: it has no preconditions.
    let is_privileged = || unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    READ.get_or_init(|| match Settings::read(|variable| std::env::var_os(variable)) {
        // `/etc/ld.so.preload` reaches set-user-ID programs too, whose callers must not choose what they write.
        _ if is_privileged() => (Settings { disable: true, ..Settings::default() }, None),
        Ok(settings) => (settings, None),
        Err(bad) => (Settings::default(), Some(bad)),
    })
}

/// This process's settings, read from the environment at the first call. If one is bad they are
/// the defaults, and [`bad_setting`] says so.
pub fn settings() -> &'static Settings {
    &from_environment().0
}

pub fn bad_setting() -> Option<&'static BadSetting> {
    from_environment().1.as_ref()
}

/// Lists the unknown variables that `warpshim run` has warned of, so that its program does not.
pub const WARNED_VARIABLE: &str = "_WARPSHIM_WARNED";

/// Each variable that looks like a setting and is none, with a warning about it, unless that has been
/// given.
pub fn unknown_variables() -> impl Iterator<Item = (String, String)> {
    let warned = std::env::var(WARNED_VARIABLE).unwrap_or_default();
    std::env::vars_os()
        .map(|(variable, _)| variable.to_string_lossy().into_owned())
        .filter(move |variable| !warned.split(',').any(|known| known == variable))
        .filter_map(|variable| warning_about(&variable).map(|warning| (variable, warning)))
}

fn warning_about(variable: &str) -> Option<String> {
    let capitals = variable.to_ascii_uppercase();
    let name = capitals.strip_prefix(PREFIX)?;
    let likeness = |known: &String| strsim::jaro_winkler(name, &known[PREFIX.len()..]);
    let known = DECLARED.iter().map(Declaration::variable);
    let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (nearest != variable)
        .then(|| format!("{variable} is not a setting and is ignored; the nearest is {nearest}"))
}
