//! Runs a tool to its end, under a time limit, and stops it on an interruption.

use std::io;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::{Child, Ending, Spec, Stream, interruption};

/// SIGTERM comes first: ninja's compilers are in other groups, and ninja passes it on.
const GRACE: Duration = Duration::from_secs(2);

pub struct Output {
    pub ending: Ending,
    pub stdout: String,
    pub stderr: String,
}

/// Hands stdout and stderr to `sink` as they come, in one stream.
pub async fn run(
    spec: &Spec,
    limit: Option<Duration>,
    mut sink: impl FnMut(&[u8]),
) -> io::Result<Ending> {
    let (mut child, mut stream) = Child::spawn(spec)?;
    let ending = finish(&mut child, limit, async {
        loop {
            stream.read(&mut sink).await;
        }
    })
    .await;
    stream.drain(sink);
    Ok(ending)
}

/// Gathers all that a tool prints.
pub async fn output(spec: &Spec, limit: Option<Duration>) -> io::Result<Output> {
    let (mut out, out_writer) = Stream::new()?;
    let (mut err, err_writer) = Stream::new()?;
    let mut child = Child::spawn_to(spec, out_writer, err_writer)?;
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let ending = finish(&mut child, limit, async {
        loop {
            tokio::select! {
                () = out.read(|bytes| stdout.extend_from_slice(bytes)) => {}
                () = err.read(|bytes| stderr.extend_from_slice(bytes)) => {}
            }
        }
    })
    .await;
    out.drain(|bytes| stdout.extend_from_slice(bytes));
    err.drain(|bytes| stderr.extend_from_slice(bytes));
    Ok(Output {
        ending,
        stdout: String::from_utf8_lossy(&stdout).into_owned(),
        stderr: String::from_utf8_lossy(&stderr).into_owned(),
    })
}

async fn finish(child: &mut Child, limit: Option<Duration>, read: impl Future) -> Ending {
    let watch = async {
        let ending = tokio::select! {
            (ending, _) = child.wait() => return ending,
            () = tokio::time::sleep(limit.unwrap_or(Duration::MAX)) => Ending::TimedOut,
            _ = interruption() => Ending::Cancelled,
        };
        child.end(Signal::SIGTERM, GRACE).await;
        ending
    };
    tokio::select! {
        ending = watch => ending,
        _ = read => unreachable!("reading never ends"),
    }
}
