//! How much processor and memory there is, within the container's limits.

use std::fs;
use std::path::{Path, PathBuf};

/// The number after `key`, on the line that starts with it.
pub fn field(text: &str, key: &str) -> Option<u64> {
    let mut rests = text.lines().filter_map(|line| line.strip_prefix(key));
    rests.next()?.split_whitespace().next()?.parse().ok()
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub total: u64,
    pub available: u64,
}

pub struct Machine {
    processors: u64,
    /// The control groups that limit memory, each with the names of its files.
    groups: Vec<(PathBuf, [&'static str; 3])>,
}

const V1: [&str; 3] = [
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "total_inactive_file ",
];
const V2: [&str; 3] = ["memory.max", "memory.current", "inactive_file "];

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn group_memory(folder: &Path, [limit, usage, inactive]: [&str; 3]) -> Option<Memory> {
    let total = field(&read(folder.join(limit)), "")?;
    let used = field(&read(folder.join(usage)), "")?;
    // The kernel drops cached files before it runs out.
    let cached = field(&read(folder.join("memory.stat")), inactive).unwrap_or(0);
    let available = total.saturating_sub(used.saturating_sub(cached));
    Some(Memory { total, available })
}

fn host_memory() -> Memory {
    let info = read("/proc/meminfo");
    let bytes = |key| field(&info, key).map_or(u64::MAX / 4, |kib| kib * 1024);
    Memory {
        total: bytes("MemTotal:"),
        available: bytes("MemAvailable:"),
    }
}

impl Machine {
    pub fn find() -> Self {
        Self::within(Path::new("/sys/fs/cgroup"), &read("/proc/self/cgroup"))
    }

    fn within(mount: &Path, memberships: &str) -> Self {
        let mut groups = Vec::new();
        for line in memberships.lines() {
            let (top, files, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "", path] => (mount.to_path_buf(), V2, path),
                [_, "memory", path] => (mount.join("memory"), V1, path),
                _ => continue,
            };
            let folders = Path::new(path.trim_start_matches('/')).ancestors();
            groups.extend(folders.map(|folder| (top.join(folder), files)));
        }
        let host = host_memory().total;
        groups
            .retain(|(folder, files)| group_memory(folder, *files).is_some_and(|m| m.total < host));
        let online = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN);
        let processors = online.ok().flatten().unwrap_or(1) as u64;
        Self { processors, groups }
    }

    pub fn memory(&self) -> Memory {
        let limits = self
            .groups
            .iter()
            .filter_map(|(folder, files)| group_memory(folder, *files));
        limits.fold(host_memory(), |least, next| Memory {
            total: least.total.min(next.total),
            available: least.available.min(next.available),
        })
    }

    /// Whether, at this instant, each processor has a thread to run other than the caller.
    pub fn is_saturated(&self) -> bool {
        let load = read("/proc/loadavg");
        let runnable = load
            .split([' ', '/'])
            .nth(3)
            .and_then(|count| count.parse().ok());
        runnable.unwrap_or(0) > self.processors
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_of_an_enclosing_group_counts() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join("job/step")).unwrap();
        for (file, text) in [
            ("job/step/memory.max", "max\n"),
            ("job/memory.max", "1000\n"),
            ("job/memory.current", "700\n"),
            ("job/memory.stat", "active_file 5\ninactive_file 200\n"),
        ] {
            fs::write(mount.path().join(file), text).unwrap();
        }
        let memory = Machine::within(mount.path(), "0::/job/step\n").memory();
        assert_eq!((memory.total, memory.available), (1000, 500));
    }
}
