//! Recognises a runtime that cannot start or cannot go on, and names the cure.

use std::sync::LazyLock;

use regex::RegexSet;

use crate::model::Problem;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub scope: Scope,
    pub kind: FaultKind,
    pub problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Would stop any program that is started the same way.
    Machine,
    /// Comes from what one test does.
    Test,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    AddressSpace,
    Ptrace,
    RuntimeNotFirst,
    IncompatibleRuntimes,
    UninstrumentedHost,
    Valgrind,
    AddressLimit,
    MemoryLimit,
    OutOfMemory,
    OversizedAllocation,
    ThreadsAfterFork,
    TooManyLocks,
    Options,
    Suppressions,
    NestedBug,
    Internal,
}

use FaultKind::*;

/// The first match counts. Each has one of the scanner's markers in it.
#[rustfmt::skip]
const PATTERNS: &[(FaultKind, &str)] = &[
    (Valgrind, r"== Valgrind: I can't recover"),
    (AddressSpace, r"FATAL: [A-Za-z]+Sanitizer:? (unexpected memory mapping|memory layout is incompatible|encountered an incompatible memory layout|unsupported VMA|can ?not mmap the shadow)"),
    (AddressSpace, r"Sanitizer: CHECK failed: .*personality\("),
    (AddressSpace, r"==Shadow memory range interleaves"),
    (Ptrace, r"==LeakSanitizer has encountered a fatal error"),
    (RuntimeNotFirst, r"==ASan runtime does not come first"),
    (IncompatibleRuntimes, r"==Your application is linked against incompatible ASan runtimes"),
    (UninstrumentedHost, r"undefined symbol: __(asan|tsan|msan|lsan|ubsan|sanitizer)_"),
    (UninstrumentedHost, r"(lib[atl]san\.so|libclang_rt\.)[^ ]*: cannot allocate memory in static TLS block"),
    (AddressLimit, r"ERROR: [A-Za-z]+Sanitizer (setrlimit\(\) failed|failed to allocate 0x[0-9a-f]{10,} .* bytes at address)"),
    (AddressLimit, r"Sanitizer: CHECK failed: .*kSpaceBeg.*0xfffffffffffffff4"),
    (MemoryLimit, r"==[A-Za-z]+Sanitizer: hard rss limit exhausted|ERROR: [A-Za-z]+Sanitizer: specified RSS limit exceeded"),
    (OutOfMemory, r"==ERROR: [A-Za-z]+Sanitizer(: (allocator is )?out of memory|:? failed to allocate)|FATAL: [A-Za-z]+Sanitizer: internal allocator is out of memory"),
    (OversizedAllocation, r"==ERROR: [A-Za-z]+Sanitizer: (requested allocation size|[a-z]+ parameters overflow)"),
    (ThreadsAfterFork, r"==ThreadSanitizer: starting new threads after multi-threaded fork"),
    (TooManyLocks, r"Sanitizer:? CHECK failed: .*n_all_locks_"),
    (Options, r"Sanitizer: ERROR: (Flag parsing failed|expected '='|unterminated string|expected separator)"),
    (Suppressions, r"Sanitizer: failed to (parse suppressions|read suppressions file)"),
    (NestedBug, r"Sanitizer: nested bug in the same thread"),
    (Internal, r"Sanitizer:? CHECK failed: |FATAL: [A-Za-z]+Sanitizer"),
];

pub fn recognise(line: &str) -> Option<FaultKind> {
    static SET: LazyLock<RegexSet> = LazyLock::new(|| {
        RegexSet::new(PATTERNS.iter().map(|(_, pattern)| pattern)).expect("valid regexes")
    });
    let first = SET.matches(line).into_iter().next()?;
    Some(PATTERNS[first].0)
}

impl Fault {
    pub fn new(kind: FaultKind, line: &str) -> Self {
        let (scope, cause, cure) = explain(kind);
        let start = line.char_indices().rev().nth(399).map_or(0, |(at, _)| at);
        let problem = Problem::new(cause).detail(line[start..].trim()).cure(cure);
        Self {
            scope,
            kind,
            problem,
        }
    }
}

fn explain(kind: FaultKind) -> (Scope, &'static str, &'static str) {
    match kind {
        AddressSpace => (
            Scope::Machine,
            "the sanitizer's runtime cannot work with this address-space layout",
            "run `sudo sysctl vm.mmap_rnd_bits=28` on the host, let the container call personality() (`--security-opt seccomp=unconfined`), or use a newer compiler; an unlimited `ulimit -s` and valgrind also cause this",
        ),
        Ptrace => (
            Scope::Machine,
            "LeakSanitizer cannot stop the process: it runs under ptrace (strace, gdb), or ptrace is forbidden",
            "run without the tracer, or allow ptrace (`--cap-add SYS_PTRACE`); `options: { detect_leaks: 0 }`, for the lane or in `test.overrides`, gives up leak checks",
        ),
        RuntimeNotFirst => (
            Scope::Machine,
            "the ASan runtime is not the first library that the program loads",
            "where an uninstrumented host such as Python loads the code, set `preload: true` for the test in `test.overrides`; otherwise unset LD_PRELOAD, and keep the test out of valgrind",
        ),
        IncompatibleRuntimes => (
            Scope::Machine,
            "the program has loaded two ASan runtimes",
            "build everything with one compiler and without -static-libasan, and use neither `preload: true` nor LD_PRELOAD for an instrumented program",
        ),
        UninstrumentedHost => (
            Scope::Test,
            "an uninstrumented program loaded an instrumented library without the sanitizer's runtime",
            "set `preload: true` for the test in `test.overrides`",
        ),
        Valgrind => (
            Scope::Test,
            "the test runs an instrumented program under valgrind, and the two cannot work together",
            "switch the project's use of valgrind off in `build.defines` or `test.env` (often `USE_VALGRIND: 0`), or list the test in `test.exclude_names`",
        ),
        AddressLimit => (
            Scope::Machine,
            "a limit on virtual memory keeps the sanitizer from reserving its terabytes of address space",
            "lift it with `ulimit -v unlimited` and `ulimit -d unlimited`, and keep vm.overcommit_memory below 2; list a test that sets its own limit in `test.exclude_names`",
        ),
        MemoryLimit => (
            Scope::Test,
            "the test passed the sanitizer's memory limit",
            "raise `hard_rss_limit_mb` or `soft_rss_limit_mb` in `options`, for the lane or in `test.overrides`",
        ),
        OutOfMemory => (
            Scope::Test,
            "the sanitizer ran out of memory",
            "lower `test.jobs` or lift the memory limit; if the test expects an allocation to fail, give it `options: { allocator_may_return_null: 1 }` in `test.overrides`",
        ),
        OversizedAllocation => (
            Scope::Test,
            "the test asked for more memory than the sanitizer's allocator supports",
            "if it expects a null pointer, give it `options: { allocator_may_return_null: 1 }` in `test.overrides`; otherwise the size is a bug, and the log has its stack",
        ),
        ThreadsAfterFork => (
            Scope::Test,
            "ThreadSanitizer does not support starting threads after a multi-threaded fork",
            "list the test in `test.exclude_names`, or try `options: { die_after_fork: 0 }` for it in `test.overrides`",
        ),
        TooManyLocks => (
            Scope::Test,
            "a thread holds more locks at once than ThreadSanitizer's deadlock detector can track",
            "give the test `options: { detect_deadlocks: 0 }` in `test.overrides`",
        ),
        Options => (
            Scope::Machine,
            "the sanitizer's runtime cannot parse its options",
            "correct the value in `options`, or in the option variable that the test sets itself",
        ),
        Suppressions => (
            Scope::Machine,
            "the sanitizer's runtime cannot read a suppression file",
            "list the file under the lane's `suppressions`, where it is checked and found from any folder",
        ),
        NestedBug => (
            Scope::Test,
            "the sanitizer crashed while it was reporting a bug",
            "see the log for the start of the report; a damaged stack or the test's own signal handler is the usual cause",
        ),
        Internal => (
            Scope::Test,
            "the sanitizer's runtime stopped on an internal error",
            "fix any finding that came before it, try another `toolchain`, or list the test in `test.exclude_names`",
        ),
    }
}
