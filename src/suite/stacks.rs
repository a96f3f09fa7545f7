//! Says where every thread of a test that timed out is, so that a deadlock can be read.

use std::time::Duration;

use futures_util::future::join_all;
use nix::unistd::Pid;

use crate::process::{self, Spec, tree};

const MOST_PROCESSES: usize = 4;
const LIMIT: Duration = Duration::from_secs(15);

pub async fn of(processes: &[Pid]) -> String {
    // The deepest come last, and the others mostly wait for those.
    let deepest = &processes[processes.len().saturating_sub(MOST_PROCESSES)..];
    join_all(deepest.iter().map(|&pid| one(pid))).await.concat()
}

async fn one(pid: Pid) -> String {
    if tree::is_symbolizer(pid) || tree::is_zombie(pid) {
        return String::new();
    }
    // Arguments are left out, since they may show the environment.
    let gdb = Spec::new("gdb")
        .args(["-nx", "-batch", "-p", &pid.to_string()])
        .args(["-iex", "set auto-load python-scripts off"])
        .args(["-iex", "set print frame-arguments none"])
        .args(["-ex", "thread apply all bt 40"])
        .env("DEBUGINFOD_URLS", "");
    let said = process::output(&gdb, Some(LIMIT))
        .await
        .map(|output| output.stdout);
    let said = said.unwrap_or_default();
    let is_stack = |line: &&str| line.starts_with("Thread ") || line.starts_with('#');
    let mut lines: Vec<_> = said.lines().filter(is_stack).map(String::from).collect();
    if lines.is_empty() {
        if tree::is_zombie(pid) {
            return String::new();
        }
        lines.extend(tree::threads(pid).map(|thread| tree::describe(pid, thread)));
        lines.push("(stacks need gdb, and permission to trace)".into());
    }
    format!(
        "\n--- lanes: threads of process {pid} at the timeout ---\n{}\n",
        lines.join("\n")
    )
}
