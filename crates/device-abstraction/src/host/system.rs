//! How much memory the machine and the process's cgroups allow.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{DeviceError, MemoryInfo, Result};

/// The names that one version of cgroups uses.
struct Version {
    mount: &'static str,
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The keys in `memory.stat` of the file cache, which the system drops before it kills.
    cache: [&'static str; 2],
}

const VERSIONS: [Version; 2] = [
    Version {
        mount: "sys/fs/cgroup",
        controller: "",
        limit: "memory.max",
        usage: "memory.current",
        cache: ["active_file", "inactive_file"],
    },
    Version {
        mount: "sys/fs/cgroup/memory",
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cache: ["total_active_file", "total_inactive_file"],
    },
];

/// The system's files, below a root.
#[derive(Debug)]
pub(super) struct System(pub(super) PathBuf);

/// The number after `key` at the start of a line.
fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|first| *first == key)?;
        words.next()?.parse().ok()
    })
}

fn read(path: PathBuf) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

impl Version {
    /// `None` if the group has no limit.
    fn memory(&self, group: &Path) -> Option<MemoryInfo> {
        let number = |name| read(group.join(name)).trim().parse::<u64>().ok();
        let total = number(self.limit)?;
        let stat = read(group.join("memory.stat"));
        let cache = self.cache.iter().filter_map(|key| field(&stat, key)).sum();
        let used = number(self.usage)?.saturating_sub(cache);
        Some(MemoryInfo {
            free: total.saturating_sub(used),
            total,
        })
    }
}

impl System {
    /// The least that the machine, the process's cgroup and each group above it allow.
    pub(super) fn memory(&self) -> Result<MemoryInfo> {
        let machine = read(self.0.join("proc/meminfo"));
        let bytes = |key| {
            field(&machine, key)
                .map(|kib| kib << 10)
                .ok_or(DeviceError::Unsupported("a system without /proc/meminfo"))
        };
        let mut least = MemoryInfo {
            free: bytes("MemAvailable:")?,
            total: bytes("MemTotal:")?,
        };
        for line in read(self.0.join("proc/self/cgroup")).lines() {
            let Some((controllers, path)) = line
                .split_once(':')
                .and_then(|(_, rest)| rest.split_once(":/"))
            else {
                continue;
            };
            let versions = VERSIONS
                .iter()
                .filter(|version| controllers.split(',').any(|it| it == version.controller));
            for version in versions {
                // In a container only the last of these may exist: its own group is mounted as the root.
                let limits = Path::new(path)
                    .ancestors()
                    .filter_map(|group| version.memory(&self.0.join(version.mount).join(group)));
                for limit in limits {
                    least.free = least.free.min(limit.free);
                    least.total = least.total.min(limit.total);
                }
            }
        }
        Ok(least)
    }

    /// The anonymous memory that the process has touched.
    pub(super) fn resident_bytes(&self) -> u64 {
        field(&read(self.0.join("proc/self/status")), "RssAnon:").unwrap_or(0) << 10
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(files: &[(&str, &str)], free: u64, total: u64) {
        let root = tempfile::tempdir().unwrap();
        let machine = ("proc/meminfo", "MemTotal:  100 kB\nMemAvailable:  50 kB\n");
        for (name, text) in files.iter().chain([&machine]) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let found = System(root.path().into()).memory().unwrap();
        assert_eq!(found, MemoryInfo { free, total });
    }

    #[test]
    fn without_a_limit_the_machine_counts() {
        let files = [
            ("proc/self/cgroup", "0::/job\n"),
            ("sys/fs/cgroup/job/memory.max", "max\n"),
        ];
        check(&files, 50 << 10, 100 << 10);
    }

    #[test]
    fn a_parent_group_limits_too_and_its_file_cache_is_free() {
        let files = [
            ("proc/self/cgroup", "0::/pod/job\n"),
            ("sys/fs/cgroup/pod/job/memory.max", "8000\n"),
            ("sys/fs/cgroup/pod/job/memory.current", "1000\n"),
            ("sys/fs/cgroup/pod/memory.max", "9000\n"),
            ("sys/fs/cgroup/pod/memory.current", "7000\n"),
            (
                "sys/fs/cgroup/pod/memory.stat",
                "anon 6500\ninactive_file 300\nactive_file 200\n",
            ),
        ];
        check(&files, 2500, 8000);
    }

    #[test]
    fn a_container_sees_its_version_1_group_as_the_root() {
        let files = [
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/abc\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "5000\n"),
        ];
        check(&files, 0, 4096);
    }
}
