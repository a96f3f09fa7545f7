//! A network namespace with only loopback, so that copies of a test can bind the same port.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use nix::fcntl::{OFlag, open};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::libc;
use nix::net::if_::InterfaceFlags;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::Signal;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::sys::stat::Mode;
use nix::unistd::{getegid, geteuid, write};

use super::{Child, tree};

#[derive(Clone, Debug)]
pub struct Network {
    /// The namespaces to enter, in order.
    files: Arc<Vec<File>>,
    /// This process's own, if it may come back to it. Then a child can inherit the network,
    /// which is far cheaper than a fork that enters it.
    home: Option<Arc<File>>,
}

/// Whether a private loopback would offer a test all that this process's network does.
pub fn is_bare() -> bool {
    let rows = |table: &str| -> Vec<Vec<String>> {
        let text = std::fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
        let words = |line: &str| line.split_whitespace().map(String::from).collect();
        text.lines().skip(1).map(words).collect()
    };
    let is_plain_loopback = |each: InterfaceAddress| {
        let is_extra = each.address.is_some_and(|address| {
            match (address.as_sockaddr_in(), address.as_sockaddr_in6()) {
                (Some(four), _) => !four.ip().is_loopback(),
                (_, Some(six)) => !six.ip().is_loopback(),
                _ => false,
            }
        });
        !is_extra
            && each.flags.contains(InterfaceFlags::IFF_LOOPBACK)
                == each.flags.contains(InterfaceFlags::IFF_UP)
    };
    let listens = |row: &Vec<String>| row.get(3).is_some_and(|state| state == "0A");
    let is_abstract = |row: &Vec<String>| row.get(7).is_some_and(|path| path.starts_with('@'));
    getifaddrs().is_ok_and(|mut all| all.all(is_plain_loopback))
        && ["route", "udp", "udp6"]
            .iter()
            .all(|table| rows(table).is_empty())
        && !["tcp", "tcp6"]
            .iter()
            .any(|table| rows(table).iter().any(listens))
        && !rows("unix").iter().any(is_abstract)
}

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
        let home = File::open("/proc/thread-self/ns/net").ok();
        let home = home.filter(|home| is_root && setns(home, CloneFlags::CLONE_NEWNET).is_ok());
        Ok(Self {
            files: Arc::new(files?),
            home: home.map(Arc::new),
        })
    }

    pub(super) fn spawn(&self, command: &mut Command) -> io::Result<std::process::Child> {
        if let Some(home) = &self.home {
            setns(&self.files[0], CloneFlags::CLONE_NEWNET)?;
            let child = command.spawn();
            setns(home, CloneFlags::CLONE_NEWNET)?;
            return child;
        }
        let files = self.files.clone();
        let enter = move || {
            Ok(files
                .iter()
                .try_for_each(|file| setns(file, CloneFlags::empty()))?)
        };
        // SAFETY: `enter` only makes system calls.
        unsafe { command.pre_exec(enter) }.spawn()
    }
}
