//! The sanitizers' own names for bugs, in lower case with hyphens.

use super::headline::Headline;

pub const LEAK: &str = "memory-leak";
const UNDEFINED: &str = "undefined-behavior";

/// A phrase of each UBSan message, and the name that `report_error_type=1` would give it.
/// The first match counts.
const RUNTIME_ERRORS: &[(&str, &str)] = &[
    ("unsigned integer overflow", "unsigned-integer-overflow"),
    ("signed integer overflow", "signed-integer-overflow"),
    ("negation of", "signed-integer-overflow"),
    ("by -1 cannot be represented", "signed-integer-overflow"),
    ("division by zero", "integer-divide-by-zero"),
    ("shift exponent", "invalid-shift-exponent"),
    ("left shift of", "invalid-shift-base"),
    ("out of bounds for type", "out-of-bounds-index"),
    ("misaligned address", "misaligned-pointer-use"),
    ("with insufficient space", "insufficient-object-size"),
    ("null pointer passed as argument", "invalid-null-argument"),
    ("null pointer returned from", "invalid-null-return"),
    ("applying zero offset", "nullptr-with-offset"),
    ("produced null pointer", "nullptr-after-nonzero-offset"),
    ("applying non-zero offset", "nullptr-with-nonzero-offset"),
    ("null pointer of type", "null-pointer-use"),
    ("overflowed to", "pointer-overflow"),
    ("not a valid value for type 'bool'", "invalid-bool-load"),
    ("not a valid value for type '_Bool'", "invalid-bool-load"),
    ("not a valid value for type", "invalid-enum-load"),
    ("does not point to an object", "dynamic-type-mismatch"),
    ("outside the range of representable", "float-cast-overflow"),
    ("variable length array bound", "non-positive-vla-index"),
    ("passing zero to", "invalid-builtin-use"),
    ("end of a value-returning function", "missing-return"),
    ("unreachable program point", "unreachable-call"),
    ("incorrect function type", "function-type-mismatch"),
    ("assumption of", "alignment-assumption"),
    ("control flow integrity check", "cfi-bad-type"),
];

/// The ASan headlines that do not start with their kind.
const SENTENCES: &[(&str, &str)] = &[
    ("detected memory leaks", LEAK),
    ("byte(s) leaked in", LEAK),
    ("attempting double-free", "double-free"),
    ("attempting free on address", "bad-free"),
    ("call malloc_usable_size", "bad-malloc-usable-size"),
    ("in aligned_alloc", "invalid-aligned-alloc-alignment"),
    ("in posix_memalign", "invalid-posix-memalign-alignment"),
];

pub fn of(headline: &Headline, summary: Option<&str>) -> String {
    let said = summary.map(name).filter(|kind| kind != UNDEFINED);
    if headline.runtime_error {
        let derived = of_runtime_error(&headline.message).unwrap_or(UNDEFINED);
        return said.unwrap_or_else(|| derived.into());
    }
    // The headline comes first: in merged output, the summary may be another process's.
    name(&headline.message)
}

pub fn of_runtime_error(message: &str) -> Option<&'static str> {
    look_up(RUNTIME_ERRORS, message)
}

fn look_up(table: &[(&str, &'static str)], text: &str) -> Option<&'static str> {
    let (_, kind) = table.iter().find(|(phrase, _)| text.contains(phrase))?;
    Some(kind)
}

/// The words before the first address, path or aside.
fn name(text: &str) -> String {
    if let Some(kind) = look_up(SENTENCES, text) {
        return kind.into();
    }
    let end = regex!(r"[:(]| (on|at) (unknown |address|0x)| in thread| 0x| [^ ]*[/.<]")
        .find(text)
        .map_or(text.len(), |found| found.start());
    let mut words: Vec<&str> = text[..end].split_whitespace().take(8).collect();
    // TSan's kinds are phrases. The others are one word, and prose may follow it.
    if words
        .first()
        .is_some_and(|word| word.contains('-') && *word != "signal-unsafe")
    {
        words.truncate(1);
    }
    let words = words.join(" ").to_ascii_lowercase();
    let words: Vec<&str> = words
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    if words.is_empty() {
        return "unknown".into();
    }
    words.join("-")
}
