//! What ctest starts in place of a test. It asks `lanes` for the attempt's tag and variables,
//! then becomes the test, so that ctest sees the test's own output and exit.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use nix::sys::signal::{Signal, raise};
use serde::{Deserialize, Serialize};

use crate::process::Spec;

pub const COMMAND: &str = "__attempt";

#[derive(Serialize, Deserialize)]
pub struct Orders {
    /// Where ctest found the program when it listed the test.
    pub program: Option<OsString>,
    pub env: Vec<(OsString, Option<OsString>)>,
    pub tag: u64,
}

/// `args` are the socket, the test's number and its command. Never returns normally: it dies of
/// a signal, which no test property can turn into a pass.
pub fn run(args: &[OsString]) {
    if let [socket, number, program, args @ ..] = args {
        let _ = UnixStream::connect(socket).and_then(|lanes| start(&lanes, number, program, args));
        let _ = raise(Signal::SIGKILL);
    }
}

fn start(
    mut lanes: &UnixStream,
    number: &OsString,
    program: &OsString,
    args: &[OsString],
) -> io::Result<()> {
    lanes.write_all(format!("{}\n", number.display()).as_bytes())?;
    let mut line = String::new();
    BufReader::new(lanes).read_line(&mut line)?;
    let orders: Orders = serde_json::from_str(&line)?;
    let local = std::path::absolute(program)
        .ok()
        .filter(|path| path.is_file());
    let program = orders
        .program
        .or(local.map(Into::into))
        .unwrap_or(program.clone());
    let mut spec = Spec::new(&program).args(args);
    spec.env.extend(orders.env);
    spec.tag = Some(orders.tag);
    let error = spec.exec();
    lanes.write_all(format!("cannot start {}: {error}", program.display()).as_bytes())
}
