//! Finds and measures the processes that descend from a child.

use std::fs;
use std::time::Duration;

use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::supervisor;

/// Gives this process, and so whatever it starts from now on, a tag. Returns the old one.
///
/// The tag is the soft `RLIMIT_LOCKS`, which Linux has not enforced since 2.4. Unlike a variable,
/// a descriptor or a process group, it survives `env -i`, `closefrom` and `setsid`.
pub fn set_own_tag(tag: u64) -> nix::Result<u64> {
    let (old, hard) = getrlimit(Resource::RLIMIT_LOCKS)?;
    setrlimit(Resource::RLIMIT_LOCKS, tag, hard)?;
    Ok(old)
}

pub fn tag_of(pid: Pid) -> Option<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: only reads the limit, into a local. nix has no prlimit.
    let status = unsafe {
        libc::prlimit(
            pid.as_raw(),
            libc::RLIMIT_LOCKS,
            std::ptr::null(),
            &mut limit,
        )
    };
    (status == 0).then_some(limit.rlim_cur)
}

/// The ids in a folder of /proc, which is empty for a process that has gone.
fn ids(folder: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
}

pub fn threads(pid: Pid) -> impl Iterator<Item = Pid> {
    ids(&format!("/proc/{pid}/task"))
}

fn numbers(path: String) -> Vec<u64> {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.split_whitespace()
        .filter_map(|word| word.parse().ok())
        .collect()
}

fn children_of_thread(pid: Pid, thread: Pid) -> impl Iterator<Item = Pid> {
    let children = numbers(format!("/proc/{pid}/task/{thread}/children"));
    children.into_iter().map(|id| Pid::from_raw(id as i32))
}

pub(super) fn children(pid: Pid) -> Vec<Pid> {
    threads(pid)
        .flat_map(|thread| children_of_thread(pid, thread))
        .collect()
}

pub fn with_descendants(mut pids: Vec<Pid>) -> Vec<Pid> {
    let mut next = 0;
    while let Some(&pid) = pids.get(next) {
        pids.extend(children(pid));
        next += 1;
    }
    pids
}

/// The processes with this tag whose parents have died, and their descendants.
pub fn orphans(tag: u64) -> Vec<Pid> {
    // The kernel hands orphans to the main thread.
    let adopted = children_of_thread(Pid::this(), Pid::this())
        .filter(|&pid| !supervisor::is_spawned(pid) && tag_of(pid) == Some(tag));
    with_descendants(adopted.collect())
}

/// Every process on the machine whose tag is wanted.
pub fn tagged(wanted: impl Fn(u64) -> bool) -> Vec<Pid> {
    ids("/proc")
        .filter(|&pid| tag_of(pid).is_some_and(&wanted))
        .collect()
}

pub fn signal(pids: &[Pid], signal: Signal) {
    for &pid in pids {
        // It may have ended since it was listed.
        let _ = kill(pid, signal);
    }
}

/// What the kernel's scheduler has counted for one thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadTimes {
    pub running: Duration,
    /// Ready to run, but without a core.
    pub waiting: Duration,
    /// Whether it wants a core at this moment.
    pub is_runnable: bool,
}

pub fn thread_times(pid: Pid, thread: Pid) -> Option<ThreadTimes> {
    match numbers(format!("/proc/{pid}/task/{thread}/schedstat"))[..] {
        [running, waiting, ..] => Some(ThreadTimes {
            running: Duration::from_nanos(running),
            waiting: Duration::from_nanos(waiting),
            is_runnable: thread_state(pid, thread) == Some('R'),
        }),
        _ => None,
    }
}

pub fn resident_bytes(pid: Pid) -> u64 {
    let pages = numbers(format!("/proc/{pid}/statm"));
    pages.get(1).map_or(0, |pages| pages * procfs::page_size())
}

/// As [`resident_bytes`], but slower, and a page that processes share counts once.
pub fn proportional_bytes(pid: Pid) -> u64 {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
    super::machine::field(&rollup, "Pss:").map_or_else(|| resident_bytes(pid), |kib| kib * 1024)
}

fn thread_state(pid: Pid, thread: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/task/{thread}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

/// Whether the process is valgrind, running a program or library from this folder.
pub fn is_valgrind_on(pid: Pid, folder: &std::path::Path) -> bool {
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let name = read("comm");
    ["memcheck-", "helgrind-", "drd-"]
        .iter()
        .any(|tool| name.starts_with(tool))
        && read("maps").contains(&*folder.to_string_lossy())
}

pub fn is_symbolizer(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{pid}/comm"))
        .is_ok_and(|name| name.starts_with("llvm-symbolizer"))
}

pub fn is_zombie(pid: Pid) -> bool {
    threads(pid).all(|thread| thread_state(pid, thread) == Some('Z'))
}

/// A thread's name, its state and the kernel function in which it sleeps.
pub fn describe(pid: Pid, thread: Pid) -> String {
    let read = |file| fs::read_to_string(format!("/proc/{pid}/task/{thread}/{file}"));
    let [name, place] = ["comm", "wchan"].map(|file| read(file).unwrap_or_default());
    match thread_state(pid, thread) {
        Some('R') => format!("{} ({thread}) is running", name.trim()),
        _ => format!("{} ({thread}) waits in {place}", name.trim()),
    }
}
