//! The verdicts as text for a terminal.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{Result, Write};
use std::path::Path;

use warpshim_common::NativeReason;

use super::verdict::Verdict;

/// A short mangled name can stand for a boundless one.
const MAX_NAME_BYTES: usize = 4096;

pub struct Printer<W> {
    out: W,
    resident: usize,
    unconfirmed: usize,
    native: BTreeMap<NativeReason, usize>,
}

impl<W: Write> Printer<W> {
    pub fn new(out: W) -> Self {
        Self { out, resident: 0, unconfirmed: 0, native: BTreeMap::new() }
    }

    pub fn file(&mut self, path: &Path) -> Result<()> {
        writeln!(self.out, "{}", printable(&path.to_string_lossy()))
    }

    pub fn kernel(&mut self, name: &str, verdict: &Verdict) -> Result<()> {
        let (word, count) = match verdict {
            Verdict::Resident(_) => ("resident", &mut self.resident),
            Verdict::Unconfirmed => ("probably", &mut self.unconfirmed),
            Verdict::Native(why) => ("native", self.native.entry(why.reason).or_default()),
        };
        *count += 1;
        writeln!(
            self.out,
            "  {word:8}  {}",
            printable(&demangled(name).unwrap_or_else(|| name.into()))
        )?;
        match verdict {
            Verdict::Native(why) => writeln!(self.out, "{:14}{}", "", printable(&why.to_string())),
            _ => Ok(()),
        }
    }

    pub fn summary(mut self, sm: u32) -> Result<()> {
        let Self { resident, unconfirmed, .. } = self;
        let total = resident + unconfirmed + self.native.values().sum::<usize>();
        let kernels = if total == 1 { "kernel" } else { "kernels" };
        writeln!(self.out, "\n{resident} of {total} {kernels} can go resident on sm_{sm}.")?;
        if unconfirmed > 0 {
            let advice = "put ptxas on PATH to confirm their float arithmetic";
            writeln!(self.out, "{unconfirmed} more probably can: {advice}.")?;
        }
        let mut reasons: Vec<_> = self.native.into_iter().collect();
        reasons.sort_by_key(|&(_, count)| Reverse(count));
        for (reason, count) in reasons {
            writeln!(self.out, "{count:6}  {}: {}", reason.name(), reason.meaning())?;
            if let Some(remedy) = reason.remedy() {
                writeln!(self.out, "{:8}To change that: {remedy}.", "")?;
            }
        }
        Ok(())
    }
}

fn demangled(name: &str) -> Option<String> {
    struct Bounded(String);
    impl std::fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0.push_str(text);
            if self.0.len() > MAX_NAME_BYTES { Err(std::fmt::Error) } else { Ok(()) }
        }
    }
    // Without the prefix, a C kernel called `f` would be read as the type `float`.
    let symbol =
        cpp_demangle::Symbol::new(Some(name).filter(|name| name.starts_with("_Z"))?).ok()?;
    let mut text = Bounded(String::new());
    symbol
        .structured_demangle(&mut text, &cpp_demangle::DemangleOptions::new().no_return_type())
        .ok()?;
    Some(text.0)
}

/// With escapes in place of whatever could steer a terminal.
pub fn printable(text: &str) -> String {
    let escape =
        |c: char| if c.is_ascii_graphic() { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(escape).collect()
}
