//! The report as a table for people.

use std::cmp::Reverse;

use crate::{AutoReport, NativeReason, Report, SealReason, settings, text};

/// How many kernels or calls are named under each reason.
const KERNELS_NAMED: usize = 5;

impl Report {
    /// The summary's text, under a heading that names `process`.
    pub fn to_summary(&self, process: &str) -> String {
        let mut lines = vec![format!("warpshim: summary of {}", text::printable(process))];
        lines.extend(self.call_rows());
        lines.extend(self.total_rows());
        lines.extend(self.auto.rows());

        let native = self.native_reasons.iter().map(|(&why, &count)| {
            // The remedy for a wide launch is to unset that.
            let applies = why != NativeReason::Wide || settings().narrow_threads.is_some();
            (
                count,
                why.name(),
                advised(why.meaning(), why.remedy().filter(|_| applies))
                    + &self.kernels_that_met(why),
            )
        });
        lines.extend(reason_rows("why launches were native", native));
        let whole = self.whole_reasons.iter();
        let whole = whole.map(|(why, &n)| (n, why.name(), advised(why.meaning(), why.remedy())));
        lines.extend(reason_rows("why launches were not split", whole));
        let unsliced = self.unsliced_reasons.iter();
        let unsliced =
            unsliced.map(|(why, &n)| (n, why.name(), advised(why.meaning(), why.remedy())));
        lines.extend(reason_rows("why work went whole beside a higher priority", unsliced));
        let replaced =
            self.algorithms.iter().map(|(&name, &n)| (n, name, "in place of NCCL's own".into()));
        lines.extend(reason_rows("collectives that were replaced", replaced));
        let forwarded =
            self.forward_reasons.iter().map(|(why, &n)| (n, why.name(), why.meaning().into()));
        lines.extend(reason_rows("why collectives were left to NCCL", forwarded));
        let seals = self.seal_reasons.iter().map(|(&why, &count)| {
            (count, why.name(), why.meaning().to_owned() + &self.calls_that_sealed(why))
        });
        lines.extend(reason_rows("what ended residencies", seals));
        lines.join("\n") + "\n"
    }

    fn call_rows(&self) -> Vec<String> {
        let Self { launches, copies, events, synchronizations: waits, collectives, .. } = self;
        let mut rows = vec![format!("  {:<18}{:>10}{:>10}", "", "resident", "native")];
        for (calls, resident, native) in [
            ("launches", launches.resident, launches.native),
            ("copies", copies.resident, copies.native),
            ("events", events.resident, events.native),
            ("synchronizations", waits.resident, waits.native),
        ] {
            rows.push(format!("  {calls:<18}{resident:>10}{native:>10}"));
        }
        if collectives.forwarded > 0 {
            rows.push(format!("  {:<18}{:>10}{:>10}", "collectives", "", collectives.forwarded));
        }
        rows
    }

    /// What a process did not use has no row.
    fn total_rows(&self) -> impl Iterator<Item = String> {
        let count = |count: u64| (count > 0).then(|| count.to_string());
        let size = |bytes: u64| (bytes > 0).then(|| text::size(bytes));
        let totals = [
            ("residencies", Some(self.residencies.to_string())),
            ("guests", count(self.guests)),
            ("split launches", count(self.launches.split)),
            ("sliced launches", count(self.launches.sliced)),
            ("segmented graphs", count(self.graphs.segmented)),
            ("queued launches", count(self.launches.queued)),
            ("sent in graphs", count(self.launches.batched)),
            ("queue drains", count(self.queue.drains)),
            ("turns", count(self.turns.taken)),
            ("stalled turns", count(self.turns.stalled)),
            ("memory refused", count(self.memory.refused)),
            ("most on peers", size(self.memory.peer_bytes)),
            ("most on the host", size(self.memory.host_bytes)),
            ("swapped out", size(self.memory.swapped_out_bytes)),
        ];
        totals.into_iter().filter_map(|(name, total)| Some(format!("  {name:<18}{:>10}", total?)))
    }

    /// A further line for each of the kernels that were most often native for `reason`.
    fn kernels_that_met(&self, reason: NativeReason) -> String {
        let kernels = self.native_kernels.iter().filter(|it| it.reason == reason);
        commonest(kernels.map(|it| (it.launches, &*it.name)).collect())
    }

    fn calls_that_sealed(&self, reason: SealReason) -> String {
        let calls = self.sealing_calls.iter().filter(|it| it.reason == reason);
        commonest(calls.map(|it| (it.seals, it.name)).collect())
    }
}

/// A line for each of the names with the highest counts, and one for the rest.
fn commonest(mut counts: Vec<(u64, &str)>) -> String {
    let line = |count: u64, name: &str| format!("\n{count:>30}    {name}");
    counts.sort_by_key(|&(count, _)| Reverse(count));
    let (named, rest) = counts.split_at(counts.len().min(KERNELS_NAMED));
    let mut lines: String = named.iter().map(|&(count, name)| line(count, name)).collect();
    if !rest.is_empty() {
        lines += &line(rest.iter().map(|it| it.0).sum(), &format!("({} more)", rest.len()));
    }
    lines
}

impl AutoReport {
    /// The time saved, and how that is known.
    fn rows(&self) -> Vec<String> {
        if self.pairs == 0 {
            return Vec::new();
        }
        let time = |microseconds: u64| text::time(microseconds as f64);
        let (saved, lost) = (self.saved_microseconds, self.lost_microseconds);
        let name = if saved > lost { "time saved" } else { "time lost" };
        let [direct, offloaded] = [self.direct_nanoseconds, self.offloaded_nanoseconds]
            .map(|it| text::time(it as f64 / 1e3));
        let pairs = text::counted(self.pairs as usize, "pair");
        let run = if self.cached == 0 { "this run" } else { "an earlier run" };
        let master = format!("gives the master launches of up to {} threads", self.narrow_threads);
        let queue = if self.queue == 1 { "queues calls" } else { "queues calls and makes graphs" };
        let choice = match (self.narrow_threads, self.queue) {
            (0, 0) => "so auto leaves calls to the driver".into(),
            (0, _) => format!("so auto {queue}"),
            (_, 0) => format!("so auto {master}"),
            _ => format!("so auto {queue}, and {master}"),
        };
        let indent = |line: String| format!("{:32}{line}", "");
        vec![
            format!(
                "  {name:<18}{:>10}  estimated: offloading saved {}, and loading and trials cost {}",
                time(saved.abs_diff(lost)),
                time(saved),
                time(lost)
            ),
            indent(format!(
                "in {pairs} of windows in {run}, a call took {direct} directly and {offloaded} offloaded,"
            )),
            indent(choice),
        ]
    }
}

fn advised(meaning: &str, remedy: Option<&str>) -> String {
    match remedy {
        Some(remedy) => format!("{meaning}\n{:32}to change that: {remedy}", ""),
        None => meaning.into(),
    }
}

/// The reasons that were met, commonest first, under a heading if there are any.
fn reason_rows<'a>(
    heading: &str,
    reasons: impl Iterator<Item = (u64, &'a str, String)>,
) -> Vec<String> {
    let mut met: Vec<_> = reasons.filter(|&(count, ..)| count > 0).collect();
    met.sort_by_key(|&(count, ..)| Reverse(count));
    let heading = (!met.is_empty()).then(|| format!("  {heading}"));
    let rows =
        met.iter().map(|(count, name, meaning)| format!("    {name:<18}{count:>8}  {meaning}"));
    heading.into_iter().chain(rows).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MemoryReport, NativeKernel, SealReason, WholeReason};

    /// Those after the table of calls, without their padding.
    fn lines_of(report: Report) -> Vec<String> {
        let summary = report.to_summary("app");
        let lines = summary.lines().skip_while(|line| !line.contains("residencies")).skip(1);
        lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
    }

    #[test]
    fn the_commonest_reason_comes_first_and_zeros_are_left_out() {
        let lines = lines_of(Report {
            native_reasons: [(NativeReason::Invalid, 3), (NativeReason::Cold, 7)].into(),
            seal_reasons: [(SealReason::Copy, 2), (SealReason::Exit, 0)].into(),
            ..Report::default()
        });
        let first_words = Vec::from_iter(lines.iter().filter_map(|line| line.split(' ').next()));
        assert_eq!(first_words, ["why", "cold", "invalid", "what", "copy"]);
    }

    #[test]
    fn the_busiest_kernels_are_named_and_the_rest_summed() {
        let reason = NativeReason::Cold;
        let kernel = |launches| NativeKernel { name: format!("k{launches}"), reason, launches };
        let lines = lines_of(Report {
            native_reasons: [(reason, 28)].into(),
            native_kernels: (1..=7).map(kernel).collect(),
            ..Report::default()
        });
        assert_eq!(lines[2..], ["7 k7", "6 k6", "5 k5", "4 k4", "3 k3", "3 (2 more)"]);
    }

    #[test]
    fn the_saving_comes_with_its_grounds() {
        let auto = AutoReport {
            cached: 1,
            narrow_threads: 4096,
            pairs: 3,
            direct_nanoseconds: 5100,
            offloaded_nanoseconds: 900,
            saved_microseconds: 1_204_000,
            lost_microseconds: 4000,
            ..AutoReport::default()
        };
        let lines = lines_of(Report { auto, ..Report::default() });
        assert!(lines[0].starts_with("time saved 1.2 s estimated"), "{lines:?}");
        let grounds =
            "3 pairs of windows in an earlier run, a call took 5.1 µs directly and 0.9 µs";
        assert!(lines[1].contains(grounds), "{lines:?}");
    }

    #[test]
    fn memory_that_lay_elsewhere_is_shown() {
        let memory = MemoryReport {
            peer_bytes: 3 << 29,
            swapped_out_bytes: 2 << 20,
            ..MemoryReport::default()
        };
        let lines = lines_of(Report { memory, ..Report::default() });
        assert_eq!(lines, ["most on peers 1.5 GiB", "swapped out 2 MiB"]);
    }

    #[test]
    fn a_launch_that_was_not_split_has_its_remedy() {
        let whole_reasons = [(WholeReason::HiddenPointer, 1)].into();
        let lines = lines_of(Report { whole_reasons, ..Report::default() });
        assert!(lines[2].starts_with("to change that: pass the pointer"));
    }
}
