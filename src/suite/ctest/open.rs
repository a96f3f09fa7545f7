//! One attempt that ctest has started, as `lanes` sees it from outside.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::model::Status;
use crate::process::{Usage, tree};
use crate::suite::bench::{End, Trial};
use crate::suite::pass::Worth;
use crate::suite::verdict::Judgement;

/// A shim that waits for its orders, or has become the test.
pub struct Shim {
    pub pid: Pid,
    pub stream: UnixStream,
}

pub struct Open<'a> {
    pub trial: Trial<'a>,
    pub shim: Shim,
    /// Set if `lanes` has killed it.
    pub killed: Option<(Worth, Judgement)>,
}

impl Shim {
    /// The shim sends its number at once, so this does not wait long.
    pub fn greet(stream: tokio::net::UnixStream) -> Option<(usize, Shim)> {
        let pid = Pid::from_raw(stream.peer_cred().ok()?.pid()?);
        let stream = stream.into_std().ok()?;
        stream.set_nonblocking(false).ok()?;
        stream
            .set_read_timeout(Some(Duration::from_secs(10)))
            .ok()?;
        let mut line = String::new();
        BufReader::new(&stream).read_line(&mut line).ok()?;
        Some((line.trim().parse().ok()?, Shim { pid, stream }))
    }
}

impl<'a> Open<'a> {
    /// ctest reaps the test, so its pid is trusted only while it carries the attempt's tag.
    fn processes(&self) -> Vec<Pid> {
        let tag = self.trial.listener.tag;
        let first = Some(self.shim.pid).filter(|&pid| tree::tag_of(pid) == Some(tag));
        [
            tree::with_descendants(Vec::from_iter(first)),
            tree::orphans(tag),
        ]
        .concat()
    }

    pub fn sample(&mut self) {
        if let Err(reason) = self.trial.sample(&self.processes()) {
            self.kill(Worth::Run, Judgement::new(Status::Failed, reason));
        }
    }

    pub fn cancel(&mut self) {
        self.kill(Worth::Aside, Judgement::PASSED);
    }

    fn kill(&mut self, worth: Worth, judgement: Judgement) {
        tree::signal(&self.processes(), Signal::SIGKILL);
        self.killed.get_or_insert((worth, judgement));
    }

    pub fn end(mut self, judgement: Judgement) -> (Trial<'a>, End) {
        let mut complaint = String::new();
        let _ = self.shim.stream.read_to_string(&mut complaint);
        let (worth, judgement) = match self.killed {
            Some(killed) => killed,
            None if complaint.is_empty() => (Worth::Run, judgement),
            None => (
                Worth::NeverStarted,
                Judgement::new(Status::NotRun, complaint),
            ),
        };
        let (elapsed, usage) = (self.trial.meter.started.elapsed(), Usage::default());
        (
            self.trial,
            End {
                judgement,
                worth,
                elapsed,
                usage,
            },
        )
    }
}
