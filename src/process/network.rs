//! A network namespace with only loopback, so that copies of a test can bind the same port.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use nix::fcntl::{OFlag, open};
use nix::libc;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::Signal;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::sys::stat::Mode;
use nix::unistd::{getegid, geteuid, write};

use super::{Child, tree};

/// The namespaces to enter, in order.
#[derive(Clone, Debug)]
pub struct Network(Arc<Vec<File>>);

fn loopback_up() -> nix::Result<()> {
    let socket = socket(
        AddressFamily::Inet,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC,
        None,
    )?;
    // SAFETY: `ifreq` is plain data, and outlives the call.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    nix::errno::Errno::result(status).map(drop)
}

impl Network {
    /// Fails where the kernel allows this user no namespace.
    pub fn new() -> io::Result<Self> {
        // Anyone but root needs a user namespace too, in which the ids stay the same.
        let is_root = geteuid().is_root();
        let maps = [
            (c"/proc/self/setgroups", "deny".to_string()),
            (c"/proc/self/uid_map", format!("{0} {0} 1", geteuid())),
            (c"/proc/self/gid_map", format!("{0} {0} 1", getegid())),
        ];
        let create = move || {
            if !is_root {
                unshare(CloneFlags::CLONE_NEWUSER)?;
                for (file, text) in &maps {
                    let file = open(*file, OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty())?;
                    write(file, text.as_bytes())?;
                }
            }
            unshare(CloneFlags::CLONE_NEWNET)?;
            Ok(loopback_up()?)
        };
        let mut command = Command::new("sleep");
        // SAFETY: `create` only makes system calls.
        let holder = Child::adopt(unsafe { command.arg("60").pre_exec(create) }.spawn()?, None);
        let kinds = if is_root {
            &["net"][..]
        } else {
            &["user", "net"]
        };
        let files = kinds
            .iter()
            .map(|kind| File::open(format!("/proc/{}/ns/{kind}", holder.pid)));
        let files: io::Result<_> = files.collect();
        tree::signal(&[holder.pid], Signal::SIGKILL);
        Ok(Self(Arc::new(files?)))
    }

    pub(super) fn enter(&self, command: &mut Command) {
        let files = self.0.clone();
        let enter = move || {
            Ok(files
                .iter()
                .try_for_each(|file| setns(file, CloneFlags::empty()))?)
        };
        // SAFETY: `enter` only makes system calls.
        unsafe { command.pre_exec(enter) };
    }
}
