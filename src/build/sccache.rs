//! sccache's server, and what keeps its cached objects true to the source.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::Recipe;
use crate::findings::SHARED_ROOT;
use crate::model::{CacheStats, Version};
use crate::process::{self, Child, Spec, Stream, shell_words};

const PORT: &str = "SCCACHE_SERVER_PORT";
const SOCKET: &str = "SCCACHE_SERVER_UDS";
const PATIENCE: Duration = Duration::from_secs(15);

/// The script that sccache takes for the compiler.
///
/// sccache mostly hashes the output of `-E -P`, which has neither paths nor line numbers. A hit
/// could then bring the line numbers of an older source, or the paths of another checkout, into
/// a finding. This keeps them in the hash, but for the folders that may safely differ.
/// A source that has the assembler include a file, which the hash lacks, never hits.
pub fn compiler(real: &Path, version: &Version) -> String {
    let size = real.metadata().map_or(0, |file| file.len());
    let real = shell_words([real]);
    format!(
        r#"#!/bin/sh
# Written by lanes, for sccache to call and to hash: version {version}, {size} bytes.
preprocess= bare=
for arg do case $arg in -E) preprocess=1 ;; -P) bare=1 ;; esac; done
[ "$preprocess$bare" = 11 ] || exec {real} "$@" ${{LANES_PREFIX_MAP:+"$LANES_PREFIX_MAP"}}
for arg do shift; [ "$arg" = -P ] || set -- "$@" "$arg"; done
{{ {real} "$@" -fno-working-directory || echo "failed in $$"; }} | 
  LC_ALL=C sed -e "$LANES_FOLDERS" -e "/\.incbin/s/^/never hit $$ /"
"#
    )
}

/// A sed command that takes `folder` out of line markers.
fn anonymous(folder: &Path, name: &str) -> String {
    let mut pattern = String::new();
    for character in folder.to_string_lossy().chars() {
        if "\\.[*^$|\n".contains(character) {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    format!("s|^\\(# [0-9]* \"\\){pattern}/|\\1{name}/|\n")
}

pub struct Sccache {
    /// Set up to reach the server.
    pub client: Spec,
    /// Absent if the user has named a server that is running.
    server: Option<(Child, Stream)>,
    before: Value,
}

/// One that merely runs at the default port may be of another version, with other settings.
fn user_names_a_server() -> bool {
    let is_listening = |port: u16| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok();
    match (std::env::var_os(SOCKET), std::env::var(PORT)) {
        (Some(socket), _) => UnixStream::connect(socket).is_ok(),
        (_, Ok(port)) => port.parse().is_ok_and(is_listening),
        _ => false,
    }
}

impl Sccache {
    pub async fn start(mut client: Spec, recipe: &Recipe<'_>) -> Result<Self, String> {
        let mut server = None;
        // A server of this build's own counts this build alone, reads today's settings, and
        // takes its compilers with it when the build is interrupted.
        if !user_names_a_server() {
            let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|s| s.local_addr());
            let port = free
                .map_err(|error| format!("no loopback port: {error}"))?
                .port();
            client = client.env(PORT, port.to_string()).env_remove(SOCKET);
            server = Some(serve(&client, port).await?);
        }
        let before = stats(&client)
            .await
            .ok_or("the sccache server does not answer")?;
        let is_local = before["cache_location"]
            .as_str()
            .is_some_and(|at| at.starts_with("Local"));
        let has_base = before["basedirs"]
            .as_array()
            .is_some_and(|dirs| !dirs.is_empty())
            || std::env::var_os("SCCACHE_BASEDIRS").is_some();
        let mut folders = anonymous(recipe.folder, "build");
        if !is_local || has_base {
            folders += &anonymous(recipe.root, "project");
            let map = format!("-fdebug-prefix-map={}={SHARED_ROOT}", recipe.root.display());
            client = client.env("LANES_PREFIX_MAP", map);
        }
        // If the server dies, the build goes on without it.
        let client = client
            .env("LANES_FOLDERS", folders)
            .env("SCCACHE_IGNORE_SERVER_IO_ERROR", "1");
        Ok(Self {
            client,
            server,
            before,
        })
    }

    pub async fn finish(self) -> Result<CacheStats, String> {
        let mut after = stats(&self.client).await;
        if let Some((mut server, _)) = self.server {
            after = after.filter(|_| server.is_running());
            // Stopping it in good order lets it finish writing to the cache.
            if process::interrupted().is_none() {
                let _ = process::output(&self.client.arg("--stop-server"), Some(PATIENCE)).await;
                let _ = tokio::time::timeout(PATIENCE, server.wait()).await;
            }
            server.end(Signal::SIGKILL, Duration::ZERO).await;
        }
        let after = after.ok_or("the sccache server died during the build")?;
        let sum = |json: &Value, name: &str| -> u64 {
            let counts = json["stats"][name]["counts"]
                .as_object()
                .into_iter()
                .flatten();
            counts.filter_map(|(_, count)| count.as_u64()).sum()
        };
        let count = |name| sum(&after, name).saturating_sub(sum(&self.before, name));
        Ok(CacheStats {
            tool: "sccache".into(),
            hits: count("cache_hits"),
            misses: count("cache_misses"),
        })
    }
}

async fn serve(client: &Spec, port: u16) -> Result<(Child, Stream), String> {
    let spec = (client.clone().env("SCCACHE_START_SERVER", "1"))
        .env("SCCACHE_NO_DAEMON", "1")
        .env("SCCACHE_IDLE_TIMEOUT", "3600");
    let (mut server, mut stream) = Child::spawn(&spec).map_err(|error| error.to_string())?;
    let ready = async {
        loop {
            match TcpStream::connect((Ipv4Addr::LOCALHOST, port)) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
                other => return other.is_ok(),
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    let is_ready = tokio::select! {
        ready = tokio::time::timeout(PATIENCE, ready) => ready == Ok(true),
        _ = server.wait() => false,
        _ = process::interruption() => false,
    };
    if is_ready {
        return Ok((server, stream));
    }
    server.end(Signal::SIGKILL, Duration::ZERO).await;
    let mut said = Vec::new();
    stream.drain(|bytes| said.extend_from_slice(bytes));
    let said = String::from_utf8_lossy(&said);
    let why = said.lines().find(|line| line.contains("error"));
    // Its message may quote a back end's address, with the password.
    let why = why.and_then(|line| line.split("://").next());
    let why = why.unwrap_or("it cannot be reached on loopback");
    Err(format!("the sccache server did not start ({why})"))
}

async fn stats(client: &Spec) -> Option<Value> {
    let ask = client.clone().args(["--show-stats", "--stats-format=json"]);
    serde_json::from_str(&process::output(&ask, Some(PATIENCE)).await.ok()?.stdout).ok()
}
