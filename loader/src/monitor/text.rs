//! Amounts and names, as they are shown.

use ratatui::text::Span;
use serde_json::Value;
use warpshim_common::text::{SIZE_UNITS, printable, scaled};
use warpshim_ledger::SECOND;
use warpshim_ledger::nvml::GpuProcess;

use super::survey::{Gpu, Survey, command_of};

/// Stands for a figure that does not exist.
pub const NOTHING: &str = "-";
const MAX_OUTSIDERS_NAMED: usize = 8;

pub fn size(bytes: u64) -> String {
    compact(bytes as f64, 1024.0, SIZE_UNITS)
}

pub fn count(count: f64) -> String {
    compact(count.round(), 1000.0, &["", "k", "M", "G", "T", "P", "E"])
}

/// An amount in few characters, for a table's narrow columns.
fn compact(amount: f64, step: f64, units: &[&str]) -> String {
    let (figure, unit) = scaled(amount, step, units, 1);
    format!("{figure}{unit}")
}

pub fn percent(fraction: f64) -> String {
    let is_tiny = 0.0 < fraction && fraction < 0.005;
    if is_tiny { "<1%".into() } else { format!("{:.0}%", fraction * 100.0) }
}

pub fn weight(weight: f64) -> String {
    Some(weight.to_string()).filter(|it| it.len() <= 6).unwrap_or_else(|| format!("{weight:.1e}"))
}

/// As in `850ms`, `12.3s`, `4m05s` and `31h07m`.
pub fn duration(nanoseconds: u64) -> String {
    match nanoseconds / SECOND {
        _ if nanoseconds == 0 => "0s".into(),
        ..60 => compact(nanoseconds as f64 / 1e6, 1000.0, &["ms", "s"]),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / SECOND as f64
}

/// JSON leaves some characters unescaped that steer a terminal. Outside strings it has only ASCII.
pub fn in_ascii(json: &Value) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    format!("{json:#}").encode_utf16().map(escape).collect()
}

/// The cell, cut or filled to that width. Numbers stand on the right.
pub fn fitted(cell: &str, room: usize, is_number: bool) -> String {
    let cell = shortened(cell, room);
    let padding = " ".repeat(room.saturating_sub(width(&cell)));
    if is_number { padding + &cell } else { cell + &padding }
}

/// A GPU's number, or else the start of its UUID.
pub fn gpu_label(index: Option<u32>, uuid: &str) -> String {
    match index {
        Some(index) => format!("GPU {index}"),
        None => printable(&uuid.chars().take(12).collect::<String>()),
    }
}

/// The text's width in a terminal's columns.
pub fn width(text: &str) -> usize {
    Span::raw(text).width()
}

/// Keeps both ends, since names often differ only at the end.
pub fn shortened(text: &str, most: usize) -> String {
    if width(text) <= most {
        return text.into();
    }
    let cuts = || text.char_indices().map(|(at, _)| at).chain([text.len()]);
    let tail = cuts().map(|at| &text[at..]).find(|it| width(it) <= most / 3).unwrap_or_default();
    let heads = cuts().map(|at| &text[..at]).take_while(|it| width(it) + width(tail) < most);
    format!("{}…{tail}", heads.last().unwrap_or_default())
}

impl Gpu {
    pub fn label(&self) -> String {
        gpu_label(self.index, &self.uuid)
    }

    /// What follows the label in its heading. It loses parts, from the front, to fit `room`.
    pub fn summary(&self, room: usize) -> String {
        let jobs = match self.active_jobs() {
            0 => "no jobs".into(),
            1 => format!("1 job holds {}", size(self.used_bytes())),
            count => format!("{count} jobs hold {}", size(self.used_bytes())),
        };
        let total = self.total_bytes.map(size).unwrap_or_default();
        let parts = [printable(&self.model), total, jobs];
        let mut parts = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty()));
        while parts.len() > 1 && width(&parts.join(", ")) > room {
            parts.remove(0);
        }
        parts.join(", ")
    }

    /// Why sharing may not hold on it.
    pub fn warning(&self) -> Option<String> {
        if let Some(problem) = &self.problem {
            return Some(format!("cannot read its ledger: {}", printable(problem)));
        }
        let Some(outsiders) = &self.outsiders else {
            return Some("processes outside the ledger cannot be listed without NVML".into());
        };
        let named = outsiders.candidates.iter().take(MAX_OUTSIDERS_NAMED).map(describe);
        let mut list = named.collect::<Vec<_>>().join(", ");
        if outsiders.candidates.len() > MAX_OUTSIDERS_NAMED {
            list += &format!(" and {} more", outsiders.candidates.len() - MAX_OUTSIDERS_NAMED);
        }
        match outsiders.count {
            0 => None,
            all if all == outsiders.candidates.len() => Some(format!("outside the ledger: {list}")),
            some => Some(format!("outside the ledger: at least {some} of {list}")),
        }
    }
}

fn describe(&GpuProcess { pid, bytes }: &GpuProcess) -> String {
    let details = [command_of(pid).as_deref().map(printable), bytes.map(size)];
    match &details.into_iter().flatten().collect::<Vec<_>>()[..] {
        [] => format!("pid {pid}"),
        details => format!("pid {pid} ({})", details.join(", ")),
    }
}

impl Survey {
    /// The gravest.
    pub fn warning(&self) -> Option<String> {
        let no_gpu = || "NVML shows no GPU, so other processes cannot be listed".into();
        self.policy_problem.as_deref().map(printable).or_else(|| self.gpus.is_empty().then(no_gpu))
    }

    pub fn place(&self) -> String {
        printable(&self.directory.to_string_lossy())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_short() {
        let sizes = [0, 1023, 1536, 600 << 20, 80 << 30, u64::MAX].map(size);
        assert_eq!(sizes, ["0B", "1023B", "1.5KiB", "600MiB", "80GiB", "16EiB"]);
        assert_eq!([0.2, 999.0, 12_345.0].map(count), ["0", "999", "12.3k"]);
        assert_eq!([0.0, 0.001, 0.304].map(percent), ["0%", "<1%", "30%"]);
        let times = [0, 400_000, 850_000_000, 12_340_000_000, 245 * SECOND, 112_020 * SECOND];
        assert_eq!(times.map(duration), ["0s", "0.4ms", "850ms", "12.3s", "4m05s", "31h07m"]);
        assert_eq!([3.0, 0.25, 1e300].map(weight), ["3", "0.25", "1.0e300"]);
    }

    #[test]
    fn a_shortened_name_fits_and_keeps_its_ends() {
        assert_eq!(shortened("training-run-0042", 12), "trainin…0042");
        for most in 1..20 {
            assert!(width(&shortened("学習ジョブ-その二", most)) <= most);
        }
    }
}
