//! The metrics. The labels of a GPU and of a pod are those of NVIDIA's DCGM exporter, so that the two can be joined.

use std::fmt;
use std::sync::atomic::AtomicU64;

use anyhow::Result;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use warpshim_common::Priority;
use warpshim_common::text::printable;
use warpshim_ledger::Job;
use warpshim_ledger::container::host_name;
use warpshim_ledger::usage::{Totals, UsageRecords, WAIT_BOUNDS, WaitHistogram};
use warpshim_ledger::users::user_name;

use super::AFTERLIFE;
use super::pods::{Container, Containers};
use crate::monitor::survey::{Entry, Gpu, Survey, short_id};
use crate::monitor::text;
use crate::monitor::usage::seconds_since_end;

type Labels = Vec<(&'static str, String)>;
/// A name, its help, and its value where it has one.
type Metric<Of> = (&'static str, &'static str, fn(&Of) -> Option<f64>);

const GPU_GAUGES: &[Metric<Gpu>] = &[
    ("gpu_jobs", "Jobs in the ledger", |it| Some(it.active_jobs() as f64)),
    ("gpu_ledger_readable", "0 if the ledger is there and cannot be read", |it| {
        flag(it.problem.is_none())
    }),
    ("gpu_outside_processes", "Processes outside the ledger", |it| {
        Some(it.outsiders.as_ref()?.count as f64)
    }),
    ("gpu_memory_total_bytes", "Memory of the GPU", |it| Some(it.total_bytes? as f64)),
];

const JOB_GAUGES: &[Metric<Job>] = &[
    ("job_processes", "Processes of the job on the GPU", |it| Some(it.rows.len() as f64)),
    ("job_weight", "Share among busy jobs of one priority", |it| Some(it.terms.weight)),
    ("job_priority", "-1 for low, 0 for normal and 1 for high", |it| {
        Some((it.terms.priority as i32 - Priority::Normal as i32).into())
    }),
    ("job_compute_limit_ratio", "Ceiling on GPU time", |it| it.terms.compute_limit),
    ("job_memory_limit_bytes", "Ceiling on memory", |it| Some(it.terms.memory_limit? as f64)),
    ("job_memory_used_bytes", "Memory that the job has allocated", |it| Some(it.memory() as f64)),
    ("job_measured", "0 if the job's GPU time can no longer be measured", |it| {
        flag(it.is_measured)
    }),
];

const JOB_COUNTERS: &[Metric<Job>] = &[
    ("job_gpu_seconds", "GPU time", |it| seconds(it.account.used)),
    ("job_wait_seconds", "Time with work and no turn", |it| seconds(it.account.waited)),
    ("job_turns", "Turns taken", |it| Some(it.account.turns as f64)),
    ("job_resident_launches", "Launches that ran on the master", |it| {
        Some(it.resident_launches as f64)
    }),
    ("job_native_launches", "Launches that went to the driver", |it| {
        Some(it.native_launches as f64)
    }),
];

/// For each job, and summed for each user.
const USAGE_COUNTERS: &[Metric<Totals>] = &[
    ("gpu_seconds", "GPU time", |it| seconds(it.gpu_time)),
    ("wait_seconds", "Time with work and no turn", |it| seconds(it.waited)),
    ("refused_allocations", "Allocations that a memory limit refused", |it| {
        Some(it.refused as f64)
    }),
];

const USAGE_GAUGES: &[Metric<Totals>] =
    &[("peak_memory_bytes", "Most memory that one job held on one GPU", |it| {
        Some(it.peak_bytes as f64)
    })];

fn flag(is_set: bool) -> Option<f64> {
    Some(u8::from(is_set).into())
}

fn seconds(nanoseconds: u64) -> Option<f64> {
    Some(text::seconds(nanoseconds))
}

pub fn encode(survey: &Survey, records: &UsageRecords, containers: &Containers) -> Result<String> {
    // In a pod, the host's name is the pod's. DCGM's exporter reads the same variable.
    let host = &std::env::var("NODE_NAME").unwrap_or_else(|_| host_name());
    let gpus =
        Vec::from_iter(survey.gpus.iter().map(|gpu| (gpu_labels(&gpu.uuid, survey, host), gpu)));
    let jobs = Vec::from_iter(survey.entries().map(|(gpu, Entry { name, id, user, job, .. })| {
        let own = job_labels(name, id, user, containers.get(job.container));
        ([gpu_labels(&gpu.uuid, survey, host), own].concat(), job)
    }));
    let users =
        Vec::from_iter(records.users.iter().map(|(&uid, it)| (user_name(uid), it.totals(), it)));
    let of_users = Vec::from_iter(users.iter().map(|(name, totals, _)| {
        (vec![("Hostname", printable(host)), ("user", printable(name))], totals)
    }));
    let of_jobs = Vec::from_iter(users.iter().flat_map(|(user, _, usage)| {
        let recent =
            usage.jobs.iter().filter(|job| seconds_since_end(job).is_none_or(|it| it < AFTERLIFE));
        recent.map(move |job| {
            let labels = [
                gpu_labels(&job.gpu, survey, host),
                job_labels(&job.name, &short_id(job.job), user, containers.get(job.container)),
            ];
            (labels.concat(), &job.totals)
        })
    }));

    let mut registry = Registry::with_prefix("warpshim");
    let set = |gauge: &Gauge<f64, AtomicU64>, value| gauge.set(value);
    register(&mut registry, GPU_GAUGES, &gpus, set);
    register(&mut registry, JOB_GAUGES, &jobs, set);
    register(&mut registry, JOB_COUNTERS, &jobs, Counter::<f64, AtomicU64>::inc_by);
    for (prefix, subjects) in [("usage", &of_jobs), ("user", &of_users)] {
        let registry = registry.sub_registry_with_prefix(prefix);
        register(registry, USAGE_COUNTERS, subjects, Counter::<f64, AtomicU64>::inc_by);
        register(registry, USAGE_GAUGES, subjects, set);
    }
    let waits = WaitHistograms(
        of_jobs.iter().map(|(labels, totals)| (labels.clone(), totals.waits)).collect(),
    );
    registry.register("turn_wait_seconds", "Lengths of single waits for a turn", waits);
    let is_good = Gauge::<f64, AtomicU64>::default();
    is_good.set(u8::from(survey.policy_problem.is_none()).into());
    registry.register("policy_good", "0 if the node's policy has a bad line", is_good);
    let mut page = String::new();
    prometheus_text::encode(&mut page, &registry)?;
    Ok(page)
}

#[derive(Debug)]
struct WaitHistograms(Vec<(Labels, WaitHistogram)>);

impl EncodeMetric for WaitHistograms {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.0.iter().try_for_each(|(labels, WaitHistogram { counts, sum })| {
            let bounds = WAIT_BOUNDS.map(text::seconds).into_iter().chain([f64::INFINITY]);
            let buckets = Vec::from_iter(bounds.zip(counts.map(|it| it.min(u64::MAX >> 8))));
            let count = buckets.iter().map(|it| it.1).sum();
            encoder.encode_family(labels)?.encode_histogram::<NoLabelSet>(
                text::seconds(*sum),
                count,
                &buckets,
                None,
            )
        })
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

fn register<Of, Kind: Default>(
    registry: &mut Registry,
    metrics: &[Metric<Of>],
    subjects: &[(Labels, &Of)],
    set: impl Fn(&Kind, f64) -> f64,
) where
    Family<Labels, Kind>: prometheus_client::registry::Metric,
{
    for &(name, help, value_of) in metrics {
        let family = Family::<Labels, Kind>::default();
        for (labels, subject) in subjects {
            if let Some(value) = value_of(subject) {
                set(&family.get_or_create(labels), value);
            }
        }
        registry.register(name, help, family);
    }
}

/// An ended job's GPU may be gone.
fn gpu_labels(uuid: &str, survey: &Survey, host: &str) -> Labels {
    let gpu = survey.gpus.iter().find(|it| it.uuid == uuid);
    let numbered = |prefix| {
        gpu.and_then(|it| it.index).map(|index| format!("{prefix}{index}")).unwrap_or_default()
    };
    vec![
        ("gpu", numbered("")),
        ("UUID", printable(uuid)),
        ("device", numbered("nvidia")),
        ("modelName", gpu.map(|it| printable(&it.model)).unwrap_or_default()),
        ("Hostname", printable(host)),
    ]
}

/// Prometheus keeps the label `job` for itself.
fn job_labels(name: &str, id: &str, user: &str, container: Option<&Container>) -> Labels {
    let of_pod = container
        .into_iter()
        .flat_map(|it| [("namespace", &*it.namespace), ("pod", &it.pod), ("container", &it.name)]);
    let labels = [("job_name", name), ("job_id", id), ("user", user)].into_iter().chain(of_pod);
    labels.map(|(label, value)| (label, printable(value))).collect()
}
