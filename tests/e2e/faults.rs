//! Signals, crashes, full disks and floods lose nothing, and never make a green.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::programs::{CLEAN, OVERFLOW, RUNNERS, shell_suite};
use crate::sandbox::{LANES, Lookup, Ran, Sandbox, eventually};

/// Leaves a detached process that ignores signals and holds a lock, then waits to be let go.
const STALL: &str = "cd \"$(dirname \"$0\")\"
[ \"$(cat stage)\" = \"$1\" ] || exit 0
trap '' INT TERM HUP
setsid -f flock held sh -c 'touch ready; exec sleep 300' >/dev/null 2>&1
while [ \"$(cat stage)\" = \"$1\" ]; do sleep 0.05; done
";

fn stalling() -> Sandbox {
    let stall = "sh ${PROJECT_SOURCE_DIR}/stall";
    let cmake = format!(
        "execute_process(COMMAND {stall} configure)\nadd_custom_target(stall ALL {stall} build)
program(a.c)\nadd_test(NAME stall COMMAND {stall} test)\nset_tests_properties(stall PROPERTIES DEPENDS a)"
    );
    Sandbox::new()
        .cmake(&cmake)
        .file("a.c", CLEAN)
        .file("stall", STALL)
        .file("stage", "")
}

fn start_stalled(sandbox: &Sandbox, stage: &str, runner: &str) -> Child {
    sandbox.write("stage", stage);
    sandbox.tool("rm", &["-f", "ready"]);
    let define = format!("STAGE={stage}{runner}");
    let mut lanes = sandbox.command(LANES, &["run", "ubsan", "-D", &define, runner]);
    let lanes = lanes.stdout(Stdio::null()).spawn().unwrap();
    eventually("the stage is reached", || {
        sandbox.root.join("ready").exists()
    });
    lanes
}

fn send(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
}

fn assert_nothing_is_left(sandbox: &Sandbox) {
    sandbox.tool("flock", &["-n", "held", "true"]);
}

#[test]
fn a_signal_in_any_stage_ends_every_process_and_writes_the_results() {
    let sandbox = stalling();
    for (stage, runner, signal) in [
        ("configure", RUNNERS[0], Signal::SIGHUP),
        ("build", RUNNERS[0], Signal::SIGTERM),
        ("test", RUNNERS[0], Signal::SIGINT),
        ("test", RUNNERS[1], Signal::SIGTERM),
    ] {
        let mut lanes = start_stalled(&sandbox, stage, runner);
        send(&lanes, signal);
        assert_eq!(
            lanes.wait().unwrap().code(),
            Some(128 + signal as i32),
            "{stage}"
        );
        assert_nothing_is_left(&sandbox);
        let results = sandbox.results("ubsan");
        assert_eq!(results["verdict"], "interrupted");
        assert!(
            sandbox
                .read("build-lanes/ubsan/results/junit.xml")
                .contains("<error")
        );
        if stage == "test" {
            assert_eq!(
                [
                    &results.test("a")["status"],
                    &results.test("stall")["status"]
                ],
                ["passed", "not-run"]
            );
        }
    }
}

#[test]
fn a_second_signal_does_not_wait() {
    let sandbox = stalling();
    let mut lanes = start_stalled(&sandbox, "configure", RUNNERS[0]);
    // Stopped, it finds both signals waiting, and so cannot finish between them.
    [
        Signal::SIGSTOP,
        Signal::SIGINT,
        Signal::SIGTERM,
        Signal::SIGCONT,
    ]
    .into_iter()
    .for_each(|signal| send(&lanes, signal));
    assert_eq!(lanes.wait().unwrap().code(), Some(143));
    assert_nothing_is_left(&sandbox);
}

#[test]
fn after_sigkill_no_old_result_is_left_and_the_next_run_clears_up() {
    let sandbox = stalling();
    sandbox.lanes(&["run", "ubsan"]).code(0);
    for stage in ["configure", "build", "test"] {
        let mut lanes = start_stalled(&sandbox, stage, RUNNERS[0]);
        send(&lanes, Signal::SIGKILL);
        assert_eq!(lanes.wait().unwrap().signal(), Some(9));
        for file in ["results.json", "junit.xml"] {
            assert!(
                !sandbox
                    .root
                    .join("build-lanes/ubsan/results")
                    .join(file)
                    .exists()
            );
        }
        sandbox.write("stage", "");
        sandbox.lanes(&["run", "ubsan"]).code(0);
        assert_nothing_is_left(&sandbox);
    }
    sandbox.lanes(&["report"]).code(0);
    sandbox.write("lanes.yaml", "lanes: [");
    sandbox.lanes(&["run"]).code(2);
    assert!(!sandbox.root.join("build-lanes/junit.xml").exists());
    assert!(
        !sandbox
            .root
            .join("build-lanes/ubsan/results/junit.xml")
            .exists()
    );
}

#[test]
fn a_second_run_of_a_lane_waits_and_another_lane_does_not() {
    let sandbox = stalling();
    let mut first = start_stalled(&sandbox, "test", RUNNERS[0]);
    sandbox.lanes(&["run", "asan", "-R", "^a$"]).code(0);
    let log = std::fs::File::create(sandbox.root.join("second")).unwrap();
    let mut second = sandbox
        .command(LANES, &["run", "ubsan"])
        .stdout(log)
        .spawn()
        .unwrap();
    eventually("the second run waits", || {
        sandbox.read("second").contains("waiting for another run")
    });
    sandbox.write("stage", "");
    assert!(first.wait().unwrap().success() && second.wait().unwrap().success());
}

#[test]
fn a_full_disk_or_a_read_only_folder_is_never_green() {
    let sandbox = shell_suite("sh_test(filler [[cat /dev/zero >$FILL; echo filled]])");
    std::fs::create_dir(sandbox.root.join("out")).unwrap();
    let mounted = |options: &str| {
        let script = format!(
            "mount -t tmpfs -o {options} none out && FILL=$PWD/out/fill $0 run ubsan --out out --build-dir tree; s=$?; ls out/*/results; exit $s"
        );
        Ran::from(&mut sandbox.command("unshare", &["-rm", "sh", "-c", &script, LANES]))
    };
    mounted("size=1m")
        .code(3)
        .says("No space left")
        .never_says("\njunit.xml");
    mounted("ro").code(3).says("Read-only");
}

#[test]
fn a_closed_stdout_changes_no_verdict() {
    let sandbox = Sandbox::new()
        .cmake("program(bug.c)")
        .file("bug.c", OVERFLOW);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    Ran::from(sandbox.command(LANES, &["run", "asan"]).stdout(writer))
        .code(1)
        .never_says("panic");
    assert_eq!(sandbox.results("asan").places().len(), 1);
}

/// Runs the tests of a built lane, and returns the peak memory in MiB of its largest process.
fn peak(sandbox: &Sandbox, args: &[&str], code: i32) -> u64 {
    sandbox.lanes(&[args, &["--build-only"]].concat()).code(0);
    Ran::from(
        sandbox
            .command("time", &["-q", "-o", "peak", "-f", "%M", LANES])
            .args(args),
    )
    .code(code);
    sandbox.read("peak").trim().parse::<u64>().unwrap() / 1024
}

fn kept_kib(sandbox: &Sandbox, lane: &str) -> u64 {
    let used = sandbox
        .tool("du", &["-sk", &format!("build-lanes/{lane}/results")])
        .stdout;
    used.split('\t').next().unwrap().parse().unwrap()
}

#[test]
fn a_report_after_two_gigabytes_is_found_in_little_memory() {
    let sandbox = Sandbox::new().file("bug.c", OVERFLOW).cmake(
        r#"add_executable(bug bug.c)
add_test(NAME flood COMMAND sh -c "echo FIRST; head -c 2000000000 /dev/zero; $0" $<TARGET_FILE:bug>)"#,
    );
    assert!(peak(&sandbox, &["run", "asan"], 1) < 150);
    let results = sandbox.results("asan");
    assert_eq!(results.places(), ["heap-buffer-overflow bug.c:4"]);
    let log = results.test("flood")["failure"]["log"].as_str().unwrap();
    let log = sandbox.read(&format!("build-lanes/asan/results/{log}"));
    assert!(
        log.starts_with("FIRST") && log.contains("ABORTING") && kept_kib(&sandbox, "asan") < 2000
    );
}

#[test]
fn many_copies_of_a_report_and_many_repeats_keep_one_log() {
    let sandbox = shell_suite(
        "sh_test(copies [[yes 'clean.c:1:5: runtime error: division by zero' | head -100000]])
sh_test(chatty [[echo hello]])",
    );
    assert!(peak(&sandbox, &["run", "ubsan", "--repeat", "2000"], 1) < 150);
    let results = sandbox.results("ubsan");
    assert_eq!(
        (
            &results["findings"][0]["count"],
            &results.test("chatty")["runs"]
        ),
        (&100_000.into(), &2001.into())
    );
    assert!(kept_kib(&sandbox, "ubsan") < 2000);
}

#[test]
fn a_test_that_eats_memory_is_stopped_and_named() {
    let eater = "#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>
void *volatile last;
int main(void) { for (int i = 0; i < 100; i++) memset(last = malloc(1 << 23), 1, 1 << 23), usleep(20000); pause(); }";
    let sandbox = Sandbox::new()
        .cmake("program(eater.c)")
        .file("eater.c", eater);
    let sandbox =
        sandbox.matrix("lanes: { it: { sanitizers: [undefined], test: { memory: 100MiB } } }");
    for runner in RUNNERS {
        sandbox
            .lanes(&["run", runner])
            .code(1)
            .says("eater")
            .says("over the limit of 100 MiB");
    }
}

#[test]
fn a_user_who_is_not_root_gets_the_same_verdicts_and_networks() {
    let sandbox =
        shell_suite("program(bug.c)\nsh_test(network [[readlink /proc/self/ns/net >>networks]])");
    let sandbox = sandbox.file("bug.c", OVERFLOW).env("PATH", "/usr/bin:/bin");
    let sandbox = sandbox
        .matrix("lanes: { it: { sanitizers: [address], stress: [{ repeat: 1, overlap: true }] } }");
    let mut lanes = sandbox.command("./lanes", &["run"]);
    sandbox.tool("cp", &[LANES, "lanes"]);
    if nix::unistd::geteuid().is_root() {
        use std::os::unix::process::CommandExt;
        sandbox.tool("chown", &["-R", "65534", ".."]);
        lanes.uid(65534).gid(65534);
    }
    Ran::from(&mut lanes).code(1);
    assert_eq!(
        sandbox.results("it").places(),
        ["heap-buffer-overflow bug.c:4"]
    );
    let networks = sandbox.read("build-lanes/it/build/networks");
    assert_ne!(networks.lines().next(), networks.lines().nth(1));
}
