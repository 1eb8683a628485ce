//! A trace, in the JSON form of Chrome's trace events, which Perfetto opens.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use serde::Serializer;
use serde_json::{Value, json};

use crate::kernel_name;

/// How many events of each topic are kept.
pub const KEPT_ENTRIES: usize = 100_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum TraceName {
    Text(Cow<'static, str>),
    /// A kernel's symbol, which is demangled only when the trace is written.
    Kernel(Arc<CStr>),
}

impl<T: Into<Cow<'static, str>>> From<T> for TraceName {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

impl TraceName {
    fn to_text(&self) -> String {
        match self {
            Self::Text(text) => text.to_string(),
            Self::Kernel(symbol) => kernel_name::brief(&symbol.to_string_lossy()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// A row for each context.
    Residencies,
    /// A row for each stream.
    Tasks,
    /// A row for each GPU.
    Turns,
    /// A row for each GPU.
    Swaps,
    /// A row for each rank.
    Collectives,
    /// A row for each thread.
    Native,
    /// A row for each stream.
    Device,
}

impl Topic {
    /// Every variant, at the index of its discriminant.
    pub const ALL: &[Self] = &[
        Self::Residencies,
        Self::Tasks,
        Self::Turns,
        Self::Swaps,
        Self::Collectives,
        Self::Native,
        Self::Device,
    ];

    /// Its name, and what one of its rows stands for.
    fn labels(self) -> (&'static str, &'static str) {
        match self {
            Self::Residencies => ("residencies", "context"),
            Self::Tasks => ("tasks", "stream"),
            Self::Turns => ("turns", "GPU"),
            Self::Swaps => ("swaps", "GPU"),
            Self::Collectives => ("collectives", "rank"),
            Self::Native => ("native", "thread"),
            Self::Device => ("device", "stream"),
        }
    }
}

pub struct TraceEvent {
    pub row: u32,
    pub name: TraceName,
    pub start: Duration,
    /// `None` for an instant.
    pub end: Option<Duration>,
    pub amount: Option<(&'static str, u64)>,
    /// A key and its text, such as `("reason", "wide")`.
    pub note: Option<(&'static str, &'static str)>,
}

impl TraceEvent {
    /// An instant.
    pub fn at(row: u32, name: TraceName, start: Duration) -> Self {
        Self { row, name, start, end: None, amount: None, note: None }
    }
}

pub struct Track {
    pub topic: Topic,
    pub entries: Vec<TraceEvent>,
    /// Earlier entries that were not kept.
    pub dropped: u64,
}

impl Track {
    /// Each row is shown as a thread. Real threads' ids stay below 2^22.
    fn thread_of(&self, row: u32) -> u32 {
        ((self.topic as u32 + 1) << 22) + row % (1 << 22)
    }

    fn events(&self, pid: u32) -> impl Iterator<Item = Value> {
        let (topic, row_kind) = self.topic.labels();
        let omission = match self.dropped {
            0 => String::new(),
            dropped => format!(" (the topic's first {dropped} are left out)"),
        };
        let rows: BTreeSet<_> = self.entries.iter().map(|entry| entry.row).collect();
        let titles = rows.into_iter().map(move |row| {
            json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": self.thread_of(row),
                   "args": {"name": format!("{topic}, {row_kind} {row}{omission}")}})
        });
        let mut texts = BTreeMap::new();
        titles.chain(self.entries.iter().map(move |entry| {
            let name = texts.entry(&entry.name).or_insert_with(|| entry.name.to_text());
            let mut event = json!({"ph": "i", "cat": topic, "name": name, "pid": pid,
                                   "tid": self.thread_of(entry.row), "ts": microseconds(entry.start)});
            if let Some(end) = entry.end {
                event["ph"] = "X".into();
                event["dur"] = microseconds(end.saturating_sub(entry.start)).into();
            }
            if let Some((unit, amount)) = entry.amount {
                event["args"][unit] = amount.into();
            }
            if let Some((key, text)) = entry.note {
                event["args"][key] = text.into();
            }
            event
        }))
    }
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1000.0
}

/// Writes event by event, so that the text is never in memory whole.
pub fn write(out: &mut dyn Write, tracks: &[Track], process: &str, pid: u32) -> io::Result<()> {
    let title = json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": process}});
    let events = std::iter::once(title).chain(tracks.iter().flat_map(|track| track.events(pid)));
    Ok(serde_json::Serializer::new(out).collect_seq(events)?)
}
