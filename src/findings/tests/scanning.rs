//! What is a report, what is a fault, and what is neither.

use super::*;
use crate::findings::{FaultKind, frames, names};

fn kinds(text: &str) -> Vec<String> {
    reports(text)
        .into_iter()
        .map(|report| report.kind)
        .collect()
}

fn faults(text: &str) -> Vec<FaultKind> {
    let kind = |item| match item {
        Item::Fault(fault) => fault.kind,
        other => panic!("not a fault: {other:?}"),
    };
    scan(text).into_iter().map(kind).collect()
}

#[test]
fn both_compilers_give_one_kind_place_and_id() {
    for (name, kind, line) in [
        ("asan-overflow", "heap-buffer-overflow", 58),
        ("asan-template", "heap-buffer-overflow", 45),
        ("asan-use-after-free", "heap-use-after-free", 89),
        ("asan-colour", "heap-use-after-free", 89),
        ("asan-double-free", "double-free", 90),
        ("asan-bad-free", "bad-free", 91),
        ("asan-mismatch", "alloc-dealloc-mismatch", 28),
        ("asan-overlap", "memcpy-param-overlap", 93),
        ("asan-stack", "stack-buffer-overflow", 94),
        ("asan-segv", "segv", 95),
        ("asan-recursion", "stack-overflow", 29),
        ("asan-list", "memory-leak", 98),
        ("tsan-hit", "data-race", 23),
        ("tsan-deadlock", "lock-order-inversion", 32),
        ("tsan-unlock", "unlock-of-an-unlocked-mutex", 110),
        ("tsan-signal", "signal-unsafe-call-inside-of-a-signal", 112),
        ("tsan-segv", "segv", 95),
        ("ubsan-shift", "invalid-shift-base", 63),
        ("ubsan-colour", "invalid-shift-base", 63),
    ] {
        let [gcc, clang] = COMPILERS.map(|compiler| PROJECT.finding(&sample(compiler, name)));
        assert_eq!(gcc.id, clang.id, "{name}");
        for found in [gcc, clang] {
            let found = (found.kind.as_str(), found.file.as_deref(), found.line);
            assert_eq!(found, (kind, Some("src/bugs.cpp"), Some(line)), "{name}");
        }
    }
    for compiler in COMPILERS {
        assert_eq!(
            kinds(&sample(compiler, "tsan-thread-leak")),
            ["thread-leak"]
        );
    }
    let msan = PROJECT.finding(&sample("clang", "msan-uninitialized"));
    assert_eq!(
        (msan.kind.as_str(), msan.line),
        ("use-of-uninitialized-value", Some(102))
    );
}

#[test]
fn a_race_keeps_every_stack() {
    let race = PROJECT.finding(&sample("gcc", "tsan-hit"));
    let stacks: Vec<_> = race
        .stacks
        .iter()
        .map(|stack| (&stack.title[..9], stack.primary))
        .collect();
    assert_eq!(
        stacks,
        [
            ("Write of ", true),
            ("Previous ", true),
            ("Thread T1", false)
        ]
    );
    assert!(race.message.ends_with("hits'"), "{}", race.message);
}

#[test]
fn ubsan_without_options_gives_the_same_kinds_and_ids() {
    for compiler in COMPILERS {
        let [full, bare] = ["ubsan-undefined", "ubsan-no-environment"].map(|name| {
            let found = PROJECT.findings(&sample(compiler, name));
            found
                .into_iter()
                .map(|found| (found.kind, found.id))
                .collect::<Vec<_>>()
        });
        assert!(full.len() >= 12);
        assert_eq!(full, bare);
    }
}

#[test]
fn a_runtime_that_gives_up_is_one_fault_and_no_report() {
    use FaultKind::*;
    for (name, kind) in [
        ("tsan-layout", AddressSpace),
        ("asan-ptrace", Ptrace),
        ("asan-valgrind", Valgrind),
        ("asan-ulimit", AddressLimit),
        ("tsan-ulimit", AddressLimit),
        ("asan-rss", MemoryLimit),
        ("asan-huge", OversizedAllocation),
        ("tsan-huge", OversizedAllocation),
        ("tsan-fork", ThreadsAfterFork),
        ("asan-bad-value", Options),
        ("asan-bad-options", Options),
        ("tsan-bad-suppressions", Suppressions),
        ("tsan-no-suppressions", Suppressions),
    ] {
        for compiler in COMPILERS {
            assert_eq!(faults(&sample(compiler, name)), [kind], "{compiler} {name}");
        }
    }
    assert_eq!(faults(&sample("gcc", "asan-host")), [RuntimeNotFirst]);
    assert_eq!(faults(&sample("clang", "asan-host")), [UninstrumentedHost]);
    assert_eq!(
        faults(&sample("clang", "asan-two-runtimes")),
        [IncompatibleRuntimes]
    );
    assert_eq!(
        faults(&"AddressSanitizer:DEADLYSIGNAL\n".repeat(500)),
        [AddressSpace]
    );
    assert_eq!(
        faults("AddressSanitizer: nested bug in the same thread, aborting."),
        [NestedBug]
    );
    assert_eq!(
        faults("ThreadSanitizer: CHECK failed: tsan_rtl.cpp:1 \"((0))\""),
        [Internal]
    );
}

#[test]
fn tables_give_counts() {
    let used = |entry: &str, count| Item::Suppressed {
        entry: entry.into(),
        count,
    };
    for compiler in COMPILERS {
        assert_eq!(
            scan(&sample(compiler, "tsan-suppressed")),
            [used("race:bugs::hit", 1)]
        );
        let text = sample(compiler, "asan-suppressed") + "1 2 buckle my shoe\n";
        assert_eq!(
            scan(&text),
            [used("leak:xmalloc", 2), used("leak:pool_get", 1)]
        );
    }
}

#[test]
fn warnings_and_lookalikes_are_nothing() {
    for text in [
        &sample("gcc", "asan-returns-null"),
        "==7==WARNING: ASan is ignoring requested __asan_handle_no_return: stack type",
        "WARNING: ThreadSanitizer: memory layout is incompatible, possibly due to high-entropy ASLR.",
        "+ grep 'ERROR: AddressSanitizer: heap-buffer-overflow' log",
        "+ grep 'SUMMARY: AddressSanitizer: heap-buffer-overflow' log",
        "panic: runtime error: index out of range",
        "script.lox:3:5: runtime error: division by zero\ncase #1 passed",
    ] {
        assert_eq!(scan(text), [], "{text}");
    }
}

#[test]
fn a_report_of_an_unknown_form_is_a_report() {
    assert_eq!(
        kinds("==1==ERROR: TypeSanitizer: type-aliasing on address 0x1"),
        ["type-aliasing"]
    );
    assert_eq!(
        kinds("WARNING: ThreadSanitizer: new trouble (pid=1)"),
        ["new-trouble"]
    );
    assert_eq!(
        kinds("a.c:1:2: runtime error: new trouble"),
        ["undefined-behavior"]
    );
    let generated = sample("gcc", "ubsan-shift").replace(".cpp", ".odd");
    assert_eq!(kinds(&generated), ["invalid-shift-base"]);
}

#[test]
fn a_lone_summary_is_a_fragment() {
    for name in ["asan-overflow", "ubsan-shift", "tsan-hit", "asan-list"] {
        let text = sample("gcc", name);
        let summary = text
            .lines()
            .find(|line| line.starts_with("SUMMARY"))
            .unwrap();
        let (whole, part) = (&reports(&text)[0], &reports(summary)[0]);
        assert_eq!(
            (&part.kind, part.fragment, whole.fragment),
            (&whole.kind, true, false)
        );
    }
}

#[test]
fn a_damaged_copy_keeps_its_origin_and_its_id() {
    for name in [
        "asan-overflow",
        "asan-list",
        "tsan-hit",
        "ubsan-shift",
        "ubsan-colour",
    ] {
        let text = sample("clang", name);
        let whole = &reports(&text)[0];
        let mixed = whole.raw.replace('\n', "\r\nstep #3 of 9\n");
        let late = format!("{}50%...{}", "x".repeat(100_000), whole.raw);
        for text in [mixed, late] {
            assert_eq!(reports(&text)[0].origin, whole.origin, "{name}");
            assert_eq!(PROJECT.finding(&text).id, PROJECT.place(whole).id, "{name}");
        }
        let cut = &reports(whole.raw.lines().next().unwrap())[0];
        assert_eq!((&cut.origin, &cut.kind), (&whole.origin, &whole.kind));
    }
}

#[test]
fn frames_may_hold_spaces_anywhere() {
    for (text, function, file, line) in [
        (
            "f(int, char) /a b (2)/c.cpp:3:4 (t+0x1)",
            "f(int, char)",
            Some("/a b (2)/c.cpp"),
            Some(3),
        ),
        (
            "g<(lambda at /a.cc:1:2)> /é/b.h:7",
            "g<(lambda at /a.cc:1:2)>",
            Some("/é/b.h"),
            Some(7),
        ),
        (
            "operator new(unsigned long) (/a (2)/t+0x1)",
            "operator new(unsigned long)",
            None,
            None,
        ),
        ("f() const src/a.c:9", "f() const", Some("src/a.c"), Some(9)),
        ("malloc <null> (t+0x1) (BuildId: 54)", "malloc", None, None),
    ] {
        let frame = frames::parse(text);
        assert_eq!(frame.function.as_deref(), Some(function));
        assert_eq!((frame.file.as_deref(), frame.line), (file, line), "{text}");
    }
}

#[test]
fn names_lose_what_compilers_disagree_on() {
    for (printed, name) in [
        (
            "std::vector<int> a::b<c<d>, 3>::f[abi:cxx11](int (*)()) const &",
            "a::b::f",
        ),
        ("(anonymous namespace)::f(int) [clone .isra.0]", "f"),
        ("parse.constprop.0", "parse"),
        ("bool a::operator< <int>(a, a)", "a::operator<"),
        ("a::operator->() const", "a::operator->"),
        ("a::operator bool() const", "a::operator bool"),
        ("f() const::$_0::operator()() const", "f::$_0::operator()"),
        ("operator()<int>", "operator()"),
        ("operators::cooperator(int)", "operators::cooperator"),
    ] {
        assert_eq!(names::qualified(printed), name);
    }
}
