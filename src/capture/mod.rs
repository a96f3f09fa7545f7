//! Hears every sanitizer report of a run, and ties it to the attempt that caused it.
//!
//! Each attempt's processes carry a tag: `01`, then 26 bits for the run, 8 for a set of runtime
//! options and 28 for the attempt. `runtime/lanes_capture.c` finds this run's folder from it.

mod canary;
mod evidence;
mod options;
mod proof;
mod spelling;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

use nix::sys::signal::Signal;
use nix::sys::socket::{MsgFlags, recv};
use tokio::io::Interest;
use tokio::net::UnixDatagram;

use crate::findings::{Fault, FaultKind, Placer};
use crate::model::{Finding, Problem};
use crate::process::tree;
pub use canary::Prover;
pub use evidence::{Evidence, Sighted};
use evidence::{Gatherer, Message, Sources};
pub use options::{Options, Suppression, Tuning, ambient, suppressions};
pub use proof::Proof;

const RUN_SHIFT: u32 = 36;
const SET_SHIFT: u32 = 28;
const RUNS: std::ops::Range<u32> = 1 << 26..1 << 27;

pub struct Capture {
    run: u32,
    socket: UnixDatagram,
    sources: Sources,
    attempts: RefCell<HashMap<u64, Gatherer>>,
    buffer: RefCell<Vec<u8>>,
    serial: Cell<u64>,
    sets: Cell<u8>,
    scratch: PathBuf,
    spares: RefCell<Vec<PathBuf>>,
}

/// Always under /tmp, since a process without an environment must find it.
fn folder(run: u32) -> PathBuf {
    format!("/tmp/lanes-{run:07x}").into()
}

fn scratch(run: u32) -> PathBuf {
    let folder = std::env::temp_dir().join(format!("lanes-{run:07x}.tmp"));
    std::path::absolute(&folder).unwrap_or(folder)
}

fn set_mode(path: &Path, mode: u32) -> std::io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// A test that changes its user must still get through, but nobody else may look around.
fn create(folder: &Path) -> std::io::Result<()> {
    DirBuilder::new().mode(0o700).create(folder)?;
    set_mode(folder, 0o711)
}

/// Ends what a run that was killed has left behind.
pub fn clear_after(run: u32) {
    let socket = std::os::unix::net::UnixDatagram::unbound();
    let answer = socket.and_then(|socket| socket.connect(folder(run).join("reports")));
    if answer.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
        tree::signal(
            &tree::tagged(|tag| tag >> RUN_SHIFT == u64::from(run)),
            Signal::SIGKILL,
        );
        remove(run);
    }
}

fn remove(run: u32) {
    let _ = fs::remove_dir_all(scratch(run));
    let _ = fs::remove_dir_all(folder(run));
}

impl Capture {
    pub fn open(root: &Path, placer: Placer) -> Result<Self, Problem> {
        let run = loop {
            let run = fastrand::u32(RUNS);
            match create(&folder(run)) {
                Ok(()) => break run,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(Problem::io("create", &folder(run), error)),
            }
        };
        let path = folder(run).join("reports");
        let socket = UnixDatagram::bind(&path).and_then(|s| set_mode(&path, 0o666).map(|()| s));
        let capture = Self {
            run,
            socket: socket.map_err(|error| Problem::io("listen on", &path, error))?,
            sources: Sources::new(root, placer),
            attempts: RefCell::default(),
            buffer: RefCell::new(vec![0; 1 << 15]),
            serial: Cell::new(0),
            sets: Cell::new(0),
            scratch: scratch(run),
            spares: RefCell::default(),
        };
        create(&scratch(run)).map_err(|error| Problem::io("create", &scratch(run), error))?;
        Ok(capture)
    }

    pub fn run(&self) -> u32 {
        self.run
    }

    /// For files that tests read. Its path has no character that needs quoting.
    pub fn folder(&self) -> PathBuf {
        folder(self.run)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf, Problem> {
        let path = self.folder().join(name);
        let written = fs::write(&path, text).and_then(|()| set_mode(&path, 0o644));
        written.map_err(|error| Problem::io("write", &path, error))?;
        Ok(path)
    }

    /// A folder to serve as a test's `TMPDIR`. Unless it is private, it may exist already.
    pub fn temporary_folder(&self, name: &str, is_private: bool) -> Result<PathBuf, Problem> {
        let path = self.scratch.join(name);
        if let Some(spare) = self.spares.borrow_mut().pop_if(|_| is_private)
            && fs::rename(spare, &path).is_ok()
        {
            return Ok(path);
        }
        match fs::create_dir(&path).and_then(|()| set_mode(&path, 0o1777)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                Err(Problem::io("create", &path, error))
            }
            _ => Ok(path),
        }
    }

    /// Renaming an untouched folder for the next test costs a fraction of making a new one.
    pub fn discard_folder(&self, folder: PathBuf) {
        if fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_none()) {
            self.spares.borrow_mut().push(folder);
        } else {
            let _ = fs::remove_dir_all(folder);
        }
    }

    /// Stores runtime options for processes that lose their environment. Returns their set.
    pub fn publish(&self, options: &Options, tuning: &Tuning) -> Result<u8, Problem> {
        let set = self.sets.get();
        let Some(next) = set.checked_add(1) else {
            return Ok(0);
        };
        self.sets.set(next);
        for &runtime in options.runtimes() {
            let name = format!("{set:02x}.{}", runtime.runtime());
            self.write(&name, &options.text(runtime, tuning, None))?;
        }
        Ok(set)
    }

    /// A new tag. Its reports are dropped, unless it comes from [`Self::listen`].
    pub fn tag(&self, set: u8) -> u64 {
        let serial = self
            .serial
            .replace((self.serial.get() + 1) % (1 << SET_SHIFT));
        u64::from(self.run) << RUN_SHIFT | u64::from(set) << SET_SHIFT | serial
    }

    pub fn listen(&self, set: u8) -> Listener<'_> {
        let tag = self.tag(set);
        self.attempts.borrow_mut().insert(tag, Gatherer::default());
        Listener { capture: self, tag }
    }

    /// Adds the source lines that a reader needs to see.
    pub fn quote(&self, finding: &mut Finding) {
        self.sources.quote(finding);
    }

    /// Runs `work`, and meanwhile takes in reports, whose senders would otherwise block.
    pub async fn serve<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return done,
                _ = self.socket.async_io(Interest::READABLE, || self.receive()) => {}
            }
        }
    }

    fn receive(&self) -> std::io::Result<()> {
        let mut buffer = self.buffer.borrow_mut();
        let size = recv(self.socket.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT)?;
        if let Some((tag, message)) = Message::parse(&buffer[..size])
            && let Some(gatherer) = self.attempts.borrow_mut().get_mut(&tag)
        {
            gatherer.hear(message, &self.sources);
        }
        Ok(())
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        remove(self.run);
    }
}

/// Gathers the evidence of one attempt.
pub struct Listener<'a> {
    capture: &'a Capture,
    pub tag: u64,
}

impl Listener<'_> {
    fn with<T>(&self, action: impl FnOnce(&mut Gatherer, &Sources) -> T) -> T {
        let mut attempts = self.capture.attempts.borrow_mut();
        let gatherer = attempts
            .get_mut(&self.tag)
            .expect("a listener has a gatherer");
        action(gatherer, &self.capture.sources)
    }

    /// Scans what the test printed, for reports of programs that lack the hook.
    pub fn output(&self, bytes: &[u8]) {
        self.with(|gatherer, sources| gatherer.read(bytes, sources));
    }

    /// When a sanitizer last printed.
    pub fn last_heard(&self) -> Option<Instant> {
        self.with(|gatherer, _| gatherer.last_heard)
    }

    /// For a fault that shows in the processes, and not in what they print.
    pub fn add_fault(&self, fault: Fault) {
        self.with(|gatherer, _| gatherer.add_fault(fault));
    }

    pub fn has_fault(&self, counts: impl Fn(FaultKind) -> bool) -> bool {
        self.with(|gatherer, _| gatherer.faults().iter().any(|fault| counts(fault.kind)))
    }

    /// What has come since the last call. With `is_last`, unfinished reports too.
    pub fn harvest(&self, is_last: bool) -> Evidence {
        // All that an ended process sent is in the queue, which is shorter than this.
        for _ in 0..4096 {
            if self.capture.receive().is_err() {
                break;
            }
        }
        self.with(|gatherer, sources| gatherer.harvest(is_last, sources))
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        self.capture.attempts.borrow_mut().remove(&self.tag);
    }
}
