//! One running child: its own process group, no input, and its output on a pipe.

use std::fmt;
use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::personality::{self, Persona};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use super::{Spec, supervisor, tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    Cancelled,
}

impl Ending {
    pub fn is_success(self) -> bool {
        self == Self::Exited(0)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Exited(code) => write!(f, "exited with code {code}"),
            Self::Signalled(number) => match Signal::try_from(number) {
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
            Self::TimedOut => f.write_str("timed out"),
            Self::Cancelled => f.write_str("was interrupted"),
        }
    }
}

/// Of a process and the children that it waited for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cpu: Duration,
    pub peak_memory: u64,
}

pub struct Child {
    pub pid: Pid,
    tag: Option<u64>,
    exit: oneshot::Receiver<(Ending, Usage)>,
    ended: Option<(Ending, Usage)>,
}

/// The reading end of a child's output.
pub struct Stream {
    pipe: pipe::Receiver,
    closed: bool,
}

thread_local! {
    static BUFFER: std::cell::RefCell<Vec<u8>> = std::cell::RefCell::new(vec![0; 1 << 16]);
}

impl Stream {
    pub fn new() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let pipe = pipe::Receiver::from_owned_fd(reader.into())?;
        let closed = false;
        Ok((Self { pipe, closed }, writer))
    }

    /// Waits for more output and hands it over. Never returns once the pipe has closed.
    pub async fn read(&mut self, mut sink: impl FnMut(&[u8])) {
        while !self.closed && self.pipe.readable().await.is_ok() {
            let read = BUFFER.with_borrow_mut(|buffer| {
                let count = self.pipe.try_read(buffer)?;
                sink(&buffer[..count]);
                io::Result::Ok(count)
            });
            match read {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(1..) => return tokio::task::coop::consume_budget().await,
                _ => self.closed = true,
            }
        }
        std::future::pending().await
    }

    /// Hands over what is in the pipe now. A descendant may hold it open and keep writing.
    pub fn drain(&mut self, mut sink: impl FnMut(&[u8])) {
        BUFFER.with_borrow_mut(|buffer| {
            // 1 MiB is as large as a pipe can be made.
            for _ in 0..16 {
                match nix::unistd::read(&self.pipe, buffer) {
                    Ok(count @ 1..) => sink(&buffer[..count]),
                    _ => break,
                }
            }
        });
    }
}

/// The legacy layout upsets the sanitizers just as a very random one does.
fn fixed(persona: Persona) -> Persona {
    (persona | Persona::ADDR_NO_RANDOMIZE) - Persona::ADDR_COMPAT_LAYOUT
}

impl Spec {
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args);
        for (key, value) in &self.env {
            match value {
                Some(value) => command.env(key, value),
                None => command.env_remove(key),
            };
        }
        if let Some(cwd) = &self.cwd {
            command.current_dir(cwd);
        }

        command
    }

    /// Takes on the tag and the address layout for as long as `start` takes, so that a child
    /// inherits them. Setting them in the child would need a fork, which costs far more.
    fn inherited<T>(&self, start: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let old_tag = self.tag.map(tree::set_own_tag).transpose()?;
        let old_persona = self
            .fixed_addresses
            .then(|| personality::set(fixed(personality::get()?)))
            .transpose();
        let started = match old_persona {
            Ok(_) => start(),
            Err(error) => Err(error.into()),
        };
        if let Ok(Some(persona)) = old_persona {
            personality::set(persona)?;
        }
        old_tag.map(tree::set_own_tag).transpose()?;
        started
    }

    /// Replaces this process with the command. Returns only if that fails.
    pub fn exec(&self) -> io::Error {
        let Err(error) = self.inherited::<std::convert::Infallible>(|| Err(self.command().exec()));
        error
    }
}

impl Child {
    /// Starts a child whose stdout and stderr share one pipe.
    pub fn spawn(spec: &Spec) -> io::Result<(Self, Stream)> {
        let (stream, writer) = Stream::new()?;
        Ok((Self::spawn_to(spec, writer.try_clone()?, writer)?, stream))
    }

    pub(super) fn spawn_to(spec: &Spec, out: PipeWriter, err: PipeWriter) -> io::Result<Self> {
        let mut command = spec.command();
        command
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(out)
            .stderr(err);
        let child = spec.inherited(|| match &spec.network {
            Some(network) => network.spawn(&mut command),
            None => command.spawn(),
        });
        Ok(Self::adopt(child?, spec.tag))
    }

    pub(super) fn adopt(child: std::process::Child, tag: Option<u64>) -> Self {
        let pid = Pid::from_raw(child.id() as i32);
        Self {
            pid,
            tag,
            exit: supervisor::expect_exit(pid),
            ended: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.ended.is_none() && supervisor::is_spawned(self.pid)
    }

    pub async fn wait(&mut self) -> (Ending, Usage) {
        if self.ended.is_none() {
            self.ended = (&mut self.exit).await.ok();
        }
        self.ended.expect("the supervisor outlives its children")
    }

    /// The child, if it lives, and every descendant that can be told to be its own.
    pub fn processes(&self) -> Vec<Pid> {
        let mut pids = self.tag.map(tree::orphans).unwrap_or_default();
        if self.is_running() {
            pids.splice(..0, tree::with_descendants(vec![self.pid]));
        }
        pids
    }

    /// Ends the whole tree. `first` goes ahead of SIGKILL, which waits for at most `grace`.
    pub async fn end(&mut self, first: Signal, grace: Duration) -> Usage {
        tree::signal(&self.processes(), first);
        let _ = tokio::time::timeout(grace, self.wait()).await;
        tree::signal(&self.processes(), Signal::SIGKILL);
        let _ = killpg(self.pid, Signal::SIGKILL);
        self.wait().await.1
    }
}
