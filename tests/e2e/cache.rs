//! Real sccache and ccache: they hit when they should, and never change a finding.

use std::os::unix::fs::symlink;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::programs::CLEAN;
use crate::sandbox::{Lookup, Sandbox, eventually};

fn counts(results: &Value) -> Value {
    json!([
        results["cache"]["tool"],
        results["cache"]["hits"],
        results["cache"]["misses"]
    ])
}

fn race(sandbox: &Sandbox) -> Value {
    sandbox.lanes(&["run", "tsan"]).code(1);
    sandbox.results("tsan")
}

#[test]
fn a_warm_cache_hits_every_compile_but_brings_no_stale_path_or_line() {
    let first = Sandbox::fixture("example");
    let cache = first.root.join("cache").display().to_string();
    let first = first.env("SCCACHE_DIR", &cache);
    let cold = race(&first);
    assert_eq!(counts(&cold), json!(["sccache", 0, 2]));
    first.tool("rm", &["-r", "build-lanes"]);
    assert_eq!(counts(&race(&first)), json!(["sccache", 2, 0]));

    let second = Sandbox::fixture("example").env("SCCACHE_DIR", cache);
    second.write(
        "counter.c",
        format!("// One more line.\n{}", second.read("counter.c")),
    );
    first.write("counter.c", second.read("counter.c"));
    for results in [race(&second), race(&first)] {
        assert_eq!(results.places(), ["data-race counter.c:16"]);
        assert_eq!(results["findings"][0]["id"], cold["findings"][0]["id"]);
    }
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "Debian 12 builds sccache without Redis; .ci/run runs this with a newer one"]
fn two_checkouts_share_hits_through_redis() {
    let host = Sandbox::new();
    let port = crate::sandbox::free_port();
    let mut redis = host.command(
        "redis-server",
        &["--bind", "127.0.0.1", "--port", &port.to_string()],
    );
    let _server = Server(redis.stdout(Stdio::null()).spawn().unwrap());
    eventually("Redis listens", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });

    let checkout =
        || Sandbox::fixture("example").env("SCCACHE_REDIS", format!("redis://127.0.0.1:{port}"));
    let (first, second) = (race(&checkout()), race(&checkout()));
    assert_eq!(
        counts(&first),
        json!(["sccache", 0, 2]),
        "needs an sccache with Redis: {first:#}"
    );
    assert_eq!(counts(&second), json!(["sccache", 2, 0]));
    assert_eq!(second.places(), ["data-race counter.c:15"]);
    assert_eq!(second["findings"][0]["id"], first["findings"][0]["id"]);
}

#[test]
fn ccache_serves_where_there_is_no_sccache() {
    let sandbox = Sandbox::fixture("example");
    let bin = sandbox.root.join("bin");
    std::fs::create_dir(&bin).unwrap();
    for tool in std::fs::read_dir("/usr/bin")
        .unwrap()
        .flatten()
        .filter(|tool| tool.file_name() != "sccache")
    {
        symlink(tool.path(), bin.join(tool.file_name())).unwrap();
    }
    let sandbox = sandbox.env("PATH", bin.display().to_string());
    assert_eq!(counts(&race(&sandbox)), json!(["ccache", 0, 2]));
    sandbox.tool("rm", &["-r", "build-lanes"]);
    assert_eq!(counts(&race(&sandbox)), json!(["ccache", 2, 0]));
}

#[test]
fn the_build_outlives_its_sccache_server() {
    let sandbox = Sandbox::new()
        .cmake(
            "add_custom_command(OUTPUT late.c COMMAND sccache --stop-server
  COMMAND cp ${PROJECT_SOURCE_DIR}/a.c late.c)
program(${PROJECT_BINARY_DIR}/late.c)",
        )
        .file("a.c", CLEAN);
    sandbox
        .lanes(&["run", "ubsan"])
        .code(0)
        .says("sccache server died");
}

#[test]
fn a_project_that_brings_its_own_sccache_launcher_keeps_lanes_apart() {
    let sandbox = Sandbox::new()
        .cmake("set(CMAKE_C_COMPILER_LAUNCHER sccache)\nprogram(a.c)")
        .file("a.c", crate::programs::OVERFLOW);
    sandbox.lanes(&["run", "tsan"]).code(0);
    sandbox
        .lanes(&["run", "asan"])
        .code(1)
        .says("heap-buffer-overflow");
}
