use std::fs;

use tempfile::TempDir;

use super::file::ENTRIES;
use super::*;
use crate::identity::user;
use crate::{MILLISECOND, SECOND};

/// A process that adds so many seconds to its job's time, and is refused once.
fn work(directory: &TempDir, job: &str, seconds: u64) -> UsageWriter {
    let mut writer = UsageWriter::new(directory.path(), &Identity::named(job), "GPU-1");
    writer.save(Totals::default()).unwrap();
    let gpu_time = writer.inherited().gpu_time + seconds * SECOND;
    writer.save(Totals { gpu_time, peak_bytes: seconds, refused: 1, ..Totals::default() }).unwrap();
    writer
}

fn own_usage(directory: &TempDir) -> UserUsage {
    UsageRecords::read(directory.path()).unwrap().users.remove(&user()).unwrap_or_default()
}

fn figures(totals: Totals) -> [u64; 3] {
    [totals.gpu_time / SECOND, totals.peak_bytes, totals.refused]
}

#[test]
fn a_jobs_processes_add_up_whether_they_overlap_or_follow_each_other() {
    let directory = TempDir::new().unwrap();
    let first = work(&directory, "train", 5);
    (0..3 * ENTRIES).for_each(|_| drop(work(&directory, "train", 1)));
    let wanted = [5 + 3 * ENTRIES as u64, 5, 1 + 3 * ENTRIES as u64];
    let [job] = &own_usage(&directory).jobs[..] else { panic!("one job") };
    assert_eq!((figures(job.totals), job.job), (wanted, Identity::named("train").job));
    assert!(job.is_running);
    drop(first);
    assert!(!own_usage(&directory).jobs[0].is_running);
}

#[test]
fn the_record_is_bounded_and_a_users_totals_lose_nothing() {
    let directory = TempDir::new().unwrap();
    let _running = work(&directory, "server", 1);
    for job in 0..50 {
        drop([2, 3].map(|seconds| work(&directory, &format!("job-{job}"), seconds)));
    }
    let usage = own_usage(&directory);
    assert!(usage.jobs.len() <= ENTRIES && usage.jobs.iter().any(|it| it.name == "server"));
    assert_eq!(figures(usage.totals()), [251, 3, 101]);
}

#[test]
fn a_record_that_is_damaged_or_deleted_is_written_again() {
    let directory = TempDir::new().unwrap();
    let mut writer = work(&directory, "train", 5);
    let totals = Totals { gpu_time: 6 * SECOND, ..Totals::default() };
    let harms: [fn(&Path) -> io::Result<()>; 2] =
        [|path| fs::write(path, [7; 5000]), |path| fs::remove_file(path)];
    for harm in harms {
        harm(writer.path()).unwrap();
        assert_eq!(own_usage(&directory).jobs, []);
        writer.save(totals).unwrap();
        assert!(
            own_usage(&directory)
                .jobs
                .iter()
                .map(|it| (it.totals, it.is_running))
                .eq([(totals, true)])
        );
    }
}

#[test]
fn a_later_versions_record_is_left_alone() {
    let (directory, later) = (TempDir::new().unwrap(), "warpshim usage 00000002\nmore");
    let mut writer = UsageWriter::new(directory.path(), &Identity::named("train"), "GPU-1");
    fs::write(writer.path(), later).unwrap();
    assert!(matches!(writer.save(Totals::default()), Err(UsageError::OtherVersion)));
    assert_eq!(fs::read_to_string(writer.path()).unwrap(), later);
    assert_eq!(UsageRecords::read(directory.path()).unwrap().problems.len(), 1);
}

#[test]
fn a_record_of_version_1_opens_whole() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("7.usage"), include_bytes!("../../tests/version-1.usage"))
        .unwrap();
    let mut waits = WaitHistogram::default();
    [MILLISECOND, MILLISECOND + 1, 60 * SECOND].into_iter().for_each(|it| waits.add(it));
    let totals =
        Totals { gpu_time: 3 * SECOND, waited: SECOND, peak_bytes: 1 << 30, refused: 2, waits };
    let UserUsage { jobs, dropped } = own_usage(&directory);
    let (name, gpu, container) = ("tråin".into(), "GPU-1".into(), Default::default());
    let (job, first_seen, last_seen) = (Identity::job_of(user(), 42), 1_700_000_000, 1_700_000_060);
    assert_eq!(
        jobs,
        [JobUsage { job, name, gpu, container, is_running: false, first_seen, last_seen, totals }]
    );
    assert_eq!(dropped, Totals { gpu_time: 9, ..Totals::default() });
}
