//! Reaps every child and orphan, hears signals, and leaves no process behind.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::time::Duration;

use nix::libc;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};

use super::{Ending, Usage, tree};

thread_local! {
    static WAITERS: RefCell<HashMap<Pid, oneshot::Sender<(Ending, Usage)>>> = RefCell::default();
    static INTERRUPT: watch::Sender<Option<i32>> = watch::Sender::new(None);
}

/// Runs `work`, within which children can be spawned. Afterwards none is left.
///
/// The first SIGINT, SIGTERM or SIGHUP only tells `work`, through [`interruption`]. A second one
/// abandons it, and is the inner error.
pub fn supervise<T>(work: impl Future<Output = T>) -> io::Result<Result<T, i32>> {
    // Orphans come to this process and not to init, so a detached one can still be found.
    nix::sys::prctl::set_child_subreaper(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let mut exits = signal(SignalKind::child())?;
        tokio::spawn(async move {
            while exits.recv().await.is_some() {
                reap();
            }
        });
        let mut int = signal(SignalKind::interrupt())?;
        let mut term = signal(SignalKind::terminate())?;
        let heeds_hangup = !is_under_nohup();
        let mut hup = signal(SignalKind::hangup())?;
        let mut work = std::pin::pin!(work);
        loop {
            let number = tokio::select! {
                biased;
                _ = int.recv() => libc::SIGINT,
                _ = term.recv() => libc::SIGTERM,
                _ = hup.recv(), if heeds_hangup => libc::SIGHUP,
                done = &mut work => return Ok(Ok(done)),
            };
            if interrupted().is_some() {
                return Ok(Err(number));
            }
            INTERRUPT.with(|sender| sender.send_replace(Some(number)));
        }
    });
    sweep();
    outcome
}

/// Whether whoever started this process on a terminal means it to outlive that terminal.
fn is_under_nohup() -> bool {
    let status = procfs::process::Process::myself().and_then(|me| me.stat());
    status.is_ok_and(|stat| stat.tty_nr != 0 && stat.sigignore & 1 << (libc::SIGHUP - 1) != 0)
}

/// The signal that asked this process to stop, if one has.
pub fn interrupted() -> Option<i32> {
    INTERRUPT.with(|sender| *sender.borrow())
}

/// Waits until a signal asks this process to stop.
pub async fn interruption() -> i32 {
    let mut receiver = INTERRUPT.with(watch::Sender::subscribe);
    let signal = receiver.wait_for(Option::is_some).await.ok();
    signal
        .and_then(|signal| *signal)
        .expect("the sender lives as long as its thread")
}

pub(super) fn expect_exit(pid: Pid) -> oneshot::Receiver<(Ending, Usage)> {
    let (sender, receiver) = oneshot::channel();
    WAITERS.with_borrow_mut(|waiters| waiters.insert(pid, sender));
    receiver
}

/// Whether `pid` was spawned here, and not adopted.
pub(super) fn is_spawned(pid: Pid) -> bool {
    WAITERS.with_borrow(|waiters| waiters.contains_key(&pid))
}

fn reap() {
    loop {
        let mut status = 0;
        // SAFETY: `rusage` is plain data, and both pointers outlive the call. nix has no wait4.
        let (pid, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (
                libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage),
                usage,
            )
        };
        if pid <= 0 {
            return;
        }
        let ending = if libc::WIFSIGNALED(status) {
            Ending::Signalled(libc::WTERMSIG(status))
        } else {
            Ending::Exited(libc::WEXITSTATUS(status))
        };
        let time =
            |time: libc::timeval| Duration::new(time.tv_sec as _, time.tv_usec as u32 * 1000);
        let usage = Usage {
            cpu: time(usage.ru_utime) + time(usage.ru_stime),
            peak_memory: usage.ru_maxrss as u64 * 1024,
        };
        if let Some(waiter) = WAITERS.with_borrow_mut(|all| all.remove(&Pid::from_raw(pid))) {
            let _ = waiter.send((ending, usage));
        }
    }
}

/// Kills whatever is left. Bounded, since a process of another user cannot be killed.
fn sweep() {
    for _ in 0..1000 {
        reap();
        let left = tree::with_descendants(tree::children(Pid::this()));
        if left.is_empty() {
            return;
        }
        tree::signal(&left, Signal::SIGKILL);
        std::thread::sleep(Duration::from_millis(2));
    }
}
