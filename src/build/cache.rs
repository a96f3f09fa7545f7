//! The compiler cache of one build, and what it did for that build.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::flags::CACHE_VARIABLE;
use crate::model::CacheStats;
use crate::process::{self, Child, Spec, Stream};
use crate::toolchain::CompilerCache;

const PORT: &str = "SCCACHE_SERVER_PORT";
const SOCKET: &str = "SCCACHE_SERVER_UDS";
const PATIENCE: Duration = Duration::from_secs(15);

pub enum Cache {
    Sccache {
        /// The client, set up to reach the server.
        client: Box<Spec>,
        /// Absent if the user's own server is running.
        server: Option<(Child, Stream)>,
        before: CacheStats,
    },
    Ccache {
        program: PathBuf,
        log: PathBuf,
    },
}

fn is_listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

fn user_has_a_server() -> bool {
    match (std::env::var_os(SOCKET), std::env::var(PORT)) {
        (Some(socket), _) => UnixStream::connect(socket).is_ok(),
        (_, Ok(port)) => port.parse().is_ok_and(is_listening),
        _ => is_listening(4226),
    }
}

impl Cache {
    /// `tool` gives a program the build's environment. The error says why there is no cache.
    pub async fn start(
        cache: &CompilerCache,
        kit: &Path,
        tool: impl Fn(&Path) -> Spec,
    ) -> Result<Self, String> {
        match cache {
            CompilerCache::Ccache(program) => {
                let log = kit.join("ccache.log");
                std::fs::write(&log, "").map_err(|error| error.to_string())?;
                let program = program.clone();
                Ok(Self::Ccache { program, log })
            }
            CompilerCache::Sccache(program) if user_has_a_server() => {
                let client = Box::new(tool(program));
                let before = sccache_stats(&client).await;
                Ok(Self::Sccache {
                    before: before.ok_or("the sccache server does not answer")?,
                    client,
                    server: None,
                })
            }
            CompilerCache::Sccache(program) => own_server(tool(program)).await,
        }
    }

    pub fn attach(&self, spec: Spec) -> Spec {
        match self {
            Self::Ccache { program, log } => spec
                .env(CACHE_VARIABLE, program)
                .env("CCACHE_STATSLOG", log),
            Self::Sccache { client, .. } => {
                let mut spec = spec;
                spec.env.extend(client.env.clone());
                // If the server dies, the build goes on without it.
                spec.env(CACHE_VARIABLE, &client.program)
                    .env("SCCACHE_IGNORE_SERVER_IO_ERROR", "1")
            }
        }
    }

    /// The error says why there are no figures.
    pub async fn finish(self) -> Result<CacheStats, String> {
        match self {
            Self::Ccache { log, .. } => {
                let log = std::fs::read_to_string(log).map_err(|error| error.to_string())?;
                let count = |names: &[&str]| log.lines().filter(|l| names.contains(l)).count();
                Ok(CacheStats {
                    tool: "ccache".into(),
                    hits: count(&["direct_cache_hit", "preprocessed_cache_hit"]) as u64,
                    misses: count(&["cache_miss"]) as u64,
                })
            }
            Self::Sccache {
                client,
                server,
                before,
            } => {
                let mut after = sccache_stats(&client).await;
                if let Some((mut server, _)) = server {
                    if !server.is_running() {
                        after = None;
                    }
                    // Stopping it in good order lets it finish writing to the cache.
                    if process::interrupted().is_none() {
                        let stop = client.arg("--stop-server");
                        let _ = process::output(&stop, Some(PATIENCE)).await;
                        let _ = tokio::time::timeout(PATIENCE, server.wait()).await;
                    }
                    server.end(Signal::SIGKILL, Duration::ZERO).await;
                }
                let after = after.ok_or("the sccache server died during the build")?;
                Ok(CacheStats {
                    hits: after.hits.saturating_sub(before.hits),
                    misses: after.misses.saturating_sub(before.misses),
                    ..after
                })
            }
        }
    }
}

/// A server of this build's own counts this build alone, reads today's settings, and takes its
/// compilers with it when the build is interrupted.
async fn own_server(client: Spec) -> Result<Cache, String> {
    let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|socket| socket.local_addr());
    let port = free
        .map_err(|error| format!("no loopback port: {error}"))?
        .port();
    let client = client.env(PORT, port.to_string()).env_remove(SOCKET);
    let spec = client
        .clone()
        .env("SCCACHE_START_SERVER", "1")
        .env("SCCACHE_NO_DAEMON", "1")
        .env("SCCACHE_IDLE_TIMEOUT", "0");
    let (mut server, mut stream) = Child::spawn(&spec).map_err(|error| error.to_string())?;
    let ready = async {
        loop {
            match TcpStream::connect((Ipv4Addr::LOCALHOST, port)) {
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionRefused => {}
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
    if !is_ready {
        server.end(Signal::SIGKILL, Duration::ZERO).await;
        let mut said = Vec::new();
        stream.drain(|bytes| said.extend_from_slice(bytes));
        let said = String::from_utf8_lossy(&said);
        let why = said.lines().find(|line| line.contains("error"));
        // Its message may quote a back end's address, with the password.
        let why = why.and_then(|line| line.split("://").next());
        let why = why.unwrap_or("it cannot be reached on loopback");
        return Err(format!("the sccache server did not start ({why})"));
    }
    Ok(Cache::Sccache {
        client: Box::new(client),
        server: Some((server, stream)),
        before: CacheStats::default(),
    })
}

async fn sccache_stats(client: &Spec) -> Option<CacheStats> {
    let ask = client.clone().args(["--show-stats", "--stats-format=json"]);
    let answer = process::output(&ask, Some(PATIENCE)).await.ok()?;
    let json: Value = serde_json::from_str(&answer.stdout).ok()?;
    let sum = |name: &str| {
        let counts = json["stats"][name]["counts"].as_object()?;
        Some(counts.values().filter_map(Value::as_u64).sum())
    };
    Some(CacheStats {
        tool: "sccache".into(),
        hits: sum("cache_hits")?,
        misses: sum("cache_misses")?,
    })
}
