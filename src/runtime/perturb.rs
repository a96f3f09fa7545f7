//! The C library that perturbs thread schedules, and the arguments that build it into a program.

use crate::model::Family;

/// File names and texts. The first is the one to compile, and it includes the others.
pub const SOURCES: &[(&str, &str)] = &[
    ("lanes_perturb.c", include_str!("lanes_perturb.c")),
    (
        "lanes_perturb_atomics.h",
        include_str!("lanes_perturb_atomics.h"),
    ),
    (
        "lanes_perturb_schedule.h",
        include_str!("lanes_perturb_schedule.h"),
    ),
];

/// What the object gets linked into.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Executable,
    SharedLibrary,
}

const ATOMIC_BITS: [u32; 5] = [8, 16, 32, 64, 128];

/// Mirrors `ATOMICS` in `lanes_perturb_atomics.h`.
const ATOMIC_OPERATIONS: [&str; 11] = [
    "load",
    "store",
    "exchange",
    "fetch_add",
    "fetch_sub",
    "fetch_and",
    "fetch_or",
    "fetch_xor",
    "compare_exchange_strong",
    "compare_exchange_weak",
    "compare_exchange_val",
];

/// The compiler's arguments for `lanes_perturb.c`, apart from `-c` and the two file names.
pub fn compile_args(target: Target, thread_sanitizer: bool) -> Vec<String> {
    // Stacks keep the user's frame only through the tail calls of -O2 and through frame pointers.
    let mut args = vec![
        "-std=gnu11",
        "-O2",
        "-g1",
        "-fPIC",
        "-fno-omit-frame-pointer",
    ];
    if thread_sanitizer {
        args.push("-DLANES_TSAN");
    }
    if target == Target::SharedLibrary {
        args.push("-DLANES_SHARED_LIBRARY");
    }
    args.into_iter().map(String::from).collect()
}

/// The compiler's arguments that follow the object in a link. The link must be a dynamic one.
pub fn link_args(target: Target, thread_sanitizer: bool, family: Family) -> Vec<String> {
    let mut args = Vec::new();
    if thread_sanitizer {
        args.push(wrap_atomics());
    }
    if target == Target::Executable {
        if family == Family::Clang {
            args.push("-Wl,--allow-multiple-definition".into());
        }
        if thread_sanitizer {
            // A library that comes in through dlopen is not there to ask for these.
            for symbol in ["lanes_perturb_active", "lanes_perturb_atomic"] {
                args.push(format!("-Wl,--export-dynamic-symbol={symbol}"));
            }
        }
        // Separate libraries before glibc 2.34.
        args.extend(["-lpthread".into(), "-ldl".into()]);
    }
    args
}

fn wrap_atomics() -> String {
    let mut arg = String::from("-Wl");
    for bits in ATOMIC_BITS {
        for operation in ATOMIC_OPERATIONS {
            arg.push_str(&format!(",--wrap=__tsan_atomic{bits}_{operation}"));
        }
    }
    arg
}

#[cfg(test)]
mod tests {
    use super::*;

    // A symbol wrapped on one side only fails every link of a thread lane.
    #[test]
    fn the_linker_wraps_the_atomics_that_the_header_defines() {
        let header = include_str!("lanes_perturb_atomics.h");
        let operations: Vec<_> = header
            .split("atomic##bits##_")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .collect();
        assert_eq!(operations, ATOMIC_OPERATIONS);

        let bits: Vec<u32> = header
            .lines()
            .filter_map(|line| line.strip_prefix("ATOMICS("))
            .filter_map(|rest| rest.split(',').next()?.parse().ok())
            .collect();
        assert_eq!(bits, ATOMIC_BITS);
    }
}
