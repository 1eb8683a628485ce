//! How much host memory the process may take.

use std::fs;
use std::path::Path;

use crate::tuning::memory::{AVAILABLE_PART, PINNED_PART};

/// The machine's memory, or a control group's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct MemoryBound {
    limit: u64,
    /// Unused, or only caching files.
    available: u64,
}

/// A version of control groups, and its names for things.
struct CgroupHierarchy {
    controller: &'static str,
    mount: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    idle_cache: &'static str,
}

const HIERARCHIES: [CgroupHierarchy; 2] = [
    CgroupHierarchy {
        controller: "",
        mount: "/sys/fs/cgroup",
        limits: &["memory.max", "memory.high"],
        usage: "memory.current",
        idle_cache: "inactive_file",
    },
    CgroupHierarchy {
        controller: "memory",
        mount: "/sys/fs/cgroup/memory",
        limits: &["memory.limit_in_bytes"],
        usage: "memory.usage_in_bytes",
        idle_cache: "total_inactive_file",
    },
];

/// How much more may be pinned by a process that has pinned `held`.
pub fn room(held: u64) -> u64 {
    room_by(held, |path| fs::read_to_string(path).ok())
}

/// Not every driver charges what it pins to the group, so both our own count and the kernel's apply.
fn room_by(held: u64, read: impl Fn(&Path) -> Option<String>) -> u64 {
    let room = |MemoryBound { limit, available }| {
        (limit / PINNED_PART)
            .saturating_sub(held)
            .min(available.saturating_sub(limit / AVAILABLE_PART))
    };
    least(read, room)
}

/// What the driver could take for a checkpoint, which is not pinned.
pub fn spare() -> u64 {
    least(
        |path| fs::read_to_string(path).ok(),
        |it| it.available.saturating_sub(it.limit / AVAILABLE_PART),
    )
}

fn least(read: impl Fn(&Path) -> Option<String>, room: impl Fn(MemoryBound) -> u64 + Copy) -> u64 {
    let Some(machine) = machine(&read) else { return 0 };
    let memberships = read(Path::new("/proc/self/cgroup")).unwrap_or_default();
    let groups = HIERARCHIES.iter().flat_map(|it| it.bounds(&memberships, &read));
    groups.map(room).fold(room(machine), u64::min)
}

fn machine(read: impl Fn(&Path) -> Option<String>) -> Option<MemoryBound> {
    let table = read(Path::new("/proc/meminfo"))?;
    let bytes = |name| entry(&table, name).map(|kibibytes| kibibytes << 10);
    Some(MemoryBound { limit: bytes("MemTotal:")?, available: bytes("MemAvailable:")? })
}

impl CgroupHierarchy {
    /// The bounds of the process's group and all above it. A container may see its own group as the top one.
    fn bounds(
        &self,
        memberships: &str,
        read: impl Fn(&Path) -> Option<String>,
    ) -> Vec<MemoryBound> {
        let path = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|it| it == self.controller).then_some(path)
        });
        let bound = |group: &Path| {
            let text = |name| read(&Path::new(self.mount).join(group).join(name));
            let number = |name| text(name)?.trim().parse::<u64>().ok();
            let limit = self.limits.iter().copied().filter_map(number).min()?;
            let cache = text("memory.stat").and_then(|table| entry(&table, self.idle_cache));
            let used = number(self.usage).unwrap_or(0).saturating_sub(cache.unwrap_or(0));
            Some(MemoryBound { limit, available: limit.saturating_sub(used) })
        };
        let groups = path.map(|path| Path::new(path.trim_start_matches('/')).ancestors());
        groups.into_iter().flatten().filter_map(bound).collect()
    }
}

fn entry(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MACHINE: (&str, &str) = ("/proc/meminfo", "MemTotal:  1000 kB\nMemAvailable: 900 kB\n");

    fn room_with(held: u64, files: &[(&str, &str)]) -> u64 {
        room_by(held, |path| {
            files.iter().chain([&MACHINE]).find(|it| Path::new(it.0) == path).map(|it| it.1.into())
        })
    }

    #[test]
    fn half_of_the_machine_may_be_pinned_while_a_tenth_stays_available() {
        assert_eq!(room_with(0, &[]), 500 << 10);
        assert_eq!(room_with(200 << 10, &[]), 300 << 10);
        let busy = ("/proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 250 kB\n");
        assert_eq!(room_with(0, &[busy]), 150 << 10);
        assert_eq!(room_with(0, &[("/proc/meminfo", "")]), 0);
    }

    #[test]
    fn the_tightest_group_above_the_process_holds() {
        let mut files = vec![
            ("/proc/self/cgroup", "0::/pod/app\n"),
            ("/sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("/sys/fs/cgroup/pod/memory.max", "10000\n"),
            ("/sys/fs/cgroup/pod/memory.current", "9000\n"),
        ];
        assert_eq!(room_with(0, &files), 0);
        files.push(("/sys/fs/cgroup/pod/memory.stat", "active_file 5\ninactive_file 3000\n"));
        assert_eq!(room_with(0, &files), 3000);
        files.push(("/sys/fs/cgroup/pod/app/memory.high", "4000\n"));
        assert_eq!(room_with(0, &files), 2000);
    }

    #[test]
    fn a_container_finds_its_old_style_group_at_the_top_of_the_mount() {
        let files = [
            ("/proc/self/cgroup", "5:cpu:/other\n4:blkio,memory:/docker/abc\n0::/\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "8000\n"),
            ("/sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n"),
        ];
        assert_eq!(room_with(500, &files), 3500);
    }
}
