//! One bug is one finding, and two are two.

use super::*;

fn id(compiler: &str, name: &str) -> String {
    PROJECT.finding(&sample(compiler, name)).id
}

/// Frames are written `function file:line`, with files relative to the project.
fn stack(frames: &[&str]) -> String {
    let line = |(number, frame): (usize, &&str)| {
        let (function, place) = frame.rsplit_once(' ').unwrap();
        let place = Path::new("/project").join(place);
        format!("    #{number} 0x1 in {function} {}\n", place.display())
    };
    frames.iter().enumerate().map(line).collect()
}

fn crash(frames: &[&str]) -> String {
    format!(
        "==1==ERROR: AddressSanitizer: SEGV on unknown address 0x0\n{}",
        stack(frames)
    )
}

fn race(global: &str, first: &[&str], second: &[&str]) -> Finding {
    PROJECT.finding(&format!(
        "WARNING: ThreadSanitizer: data race (pid=1)\n  Write of size 8 at 0x1 by main thread:\n{}\n  \
         Previous read of size 8 at 0x1 by thread T1 (mutexes: write M1):\n{}\n  \
         Location is global '{global}' of size 8 at 0x1 (t+0x1)\nSUMMARY: ThreadSanitizer: data race\n",
        stack(first),
        stack(second)
    ))
}

#[test]
fn tests_do_not_split_a_bug() {
    for compiler in COMPILERS {
        for name in ["asan-overflow", "tsan-hit", "ubsan-shift"] {
            assert_eq!(
                id(compiler, name),
                id(compiler, &format!("{name}-again")),
                "{name}"
            );
        }
    }
    let via = |outer: &[&str]| {
        PROJECT
            .finding(&crash(&[&["parse a.c:1"], outer].concat()))
            .id
    };
    for outer in [
        &["main a.c:9"][..],
        &["worker a.c:7", "start_thread /libc/pthread_create.c:1"],
        &["test_empty a.c:5", "main a.c:9"],
        &["check driver.c:5", "main driver.c:9"],
        &["A_B_Test::TestBody() b.cpp:5", "main c.cpp:9"],
        &["helper src/ParserTest.cpp:5", "main c.cpp:9"],
        &["parse a.c:2", "lanes_start /out/x.c:1", "main a.c:9"],
    ] {
        assert_eq!(via(outer), via(&[]), "{outer:?}");
    }
    assert_ne!(via(&["latest contest.c:5", "main c.c:9"]), via(&[]));
}

#[test]
fn a_shared_helper_or_function_does_not_merge_bugs() {
    for compiler in COMPILERS {
        assert_ne!(id(compiler, "tsan-hit"), id(compiler, "tsan-miss"));
        assert_ne!(
            id(compiler, "asan-overflow"),
            id(compiler, "asan-overflow-other-line")
        );
    }
    let side = ["store a.c:1", "worker a.c:5"];
    assert_ne!(
        race("hits", &side, &side).id,
        race("misses", &side, &side).id
    );
}

#[test]
fn a_race_is_the_unordered_pair_of_its_accesses() {
    let (put, get, peek) = (["put a.c:1"], ["get a.c:2"], ["peek a.c:3"]);
    assert_eq!(race("x", &put, &get).id, race("x", &get, &put).id);
    assert_ne!(race("x", &put, &get).id, race("x", &put, &peek).id);
}

#[test]
fn ids_survive_another_checkout_and_added_lines() {
    let moved = Checkout {
        root: "/tests/my é (2)",
        preamble: "// one\n// two\n",
        ..PROJECT
    };
    for compiler in COMPILERS {
        for name in ["asan-template", "asan-list", "tsan-hit", "ubsan-shift"] {
            let text = sample(compiler, name);
            let text = regex!(r"/project(/[a-z_/]+\.cpp):([0-9]+)").replace_all(
                &text,
                |found: &regex::Captures| {
                    let line = found[2].parse::<u32>().unwrap() + 2;
                    format!("{}/build/..{}:{line}", moved.root, &found[1])
                },
            );
            assert_eq!(moved.finding(&text).id, id(compiler, name), "{name}");
        }
    }
}

/// Baselines hold ids, so they must not change from one release to the next.
#[test]
fn ids_are_pinned() {
    let ids = ["asan-overflow", "tsan-hit", "ubsan-shift"].map(|name| id("gcc", name));
    assert_eq!(ids, ["71a841f3", "73fd41b7", "d2fe15bc"]);
}

#[test]
fn relative_paths_are_the_projects_only_if_they_exist() {
    let text = sample("gcc", "asan-overflow").replace("/project/", "../");
    let found = PROJECT.finding(&text);
    assert_eq!(found.id, id("gcc", "asan-overflow"));
    assert_eq!(
        found.stacks[0]
            .frames
            .iter()
            .filter(|frame| frame.project)
            .count(),
        2
    );
}

#[test]
fn built_sources_place_a_bug_only_when_nothing_else_does() {
    let in_lane = |build, outer: &[&str]| {
        let top = format!("inflate {build}/_deps/z.c:4");
        Checkout { build, ..PROJECT }.finding(&crash(&[&[top.as_str()], outer].concat()))
    };
    assert_eq!(in_lane("out/a", &["load a.c:1"]).file.unwrap(), "a.c");
    assert_eq!(in_lane("out/a", &[]).file.unwrap(), "out/a/_deps/z.c");
    assert_eq!(in_lane("out/a", &[]).id, in_lane("/elsewhere/b", &[]).id);
}

#[test]
fn leaks_are_placed_past_wrappers() {
    let lines = |checkout: Checkout, compiler| {
        let found = checkout.findings(&sample(compiler, "asan-leaks"));
        let mut lines: Vec<_> = found.iter().map(|found| found.line.unwrap()).collect();
        lines.sort();
        lines
    };
    for compiler in COMPILERS {
        assert_eq!(lines(PROJECT, compiler), [25, 26, 62]);
        assert_eq!(
            lines(
                Checkout {
                    wrappers: &["^pool_get$"],
                    ..PROJECT
                },
                compiler
            ),
            [26, 27, 62]
        );
        let cycle = PROJECT.findings(&sample(compiler, "asan-cycle"));
        assert_eq!((cycle.len(), &cycle[0].id), (2, &cycle[1].id));
    }
}

#[test]
fn a_wrappers_own_bug_stays_in_it() {
    assert_eq!(
        PROJECT
            .finding(&crash(&["xmalloc a.c:1", "load b.c:2"]))
            .line,
        Some(1)
    );
    let line = |side: &[&str]| race("x", side, side).line.unwrap();
    assert_eq!(
        line(&[
            "pthread_mutex_lock /rt.c:1",
            "mutex_t::lock() m.h:2",
            "push q.c:3"
        ]),
        3
    );
    assert_eq!(line(&["my_atomic_load a.h:2", "push q.c:3"]), 3);
    assert_eq!(line(&["spin_lock a.c:2", "worker tests/q.c:3"]), 2);
    assert_eq!(
        line(&["atomic_queue_push atomic_queue.h:2", "send q.c:3"]),
        2
    );
    assert_eq!(line(&["read_block a.c:2", "load q.c:3"]), 2);
}

#[test]
fn a_stack_overflow_is_its_cycle() {
    let overflow = |top: &[&str]| {
        let frames = [top, &["even a.c:1", "odd a.c:2"].repeat(9)].concat();
        PROJECT
            .finding(&crash(&frames).replace("SEGV", "stack-overflow"))
            .id
    };
    assert_eq!(overflow(&[]), overflow(&["log b.c:1", "odd a.c:3"]));
}

#[test]
fn a_report_without_symbols_has_no_place() {
    let found = PROJECT.finding(&sample("clang", "asan-no-symbols"));
    assert_eq!((found.file, found.stacks.len()), (None, 2));
}
