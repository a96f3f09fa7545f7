//! Reads suppression files, in which entries for several runtimes may be mixed.

use crate::model::{Problem, Sanitizer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub runtime: Sanitizer,
    pub line: u32,
    /// `type:pattern`, as the runtime reads it and as `Item::Suppressed` names it.
    pub text: String,
}

impl Entry {
    /// Whether its runtime tells how often it matched. TSan never counts `called_from_lib`.
    pub fn is_counted(&self) -> bool {
        counts_matches(self.runtime) && !self.text.starts_with("called_from_lib:")
    }
}

const TYPES: [(Sanitizer, &str); 4] = [
    (
        Sanitizer::Thread,
        "race race_top mutex thread signal deadlock called_from_lib",
    ),
    (Sanitizer::Leak, "leak"),
    (
        Sanitizer::Address,
        "interceptor_name interceptor_via_fun interceptor_via_lib odr_violation",
    ),
    (
        Sanitizer::Undefined,
        "undefined null nullability-assign pointer-overflow alignment object-size \
         signed-integer-overflow unsigned-integer-overflow integer-divide-by-zero \
         float-divide-by-zero invalid-builtin-use invalid-objc-cast \
         implicit-unsigned-integer-truncation implicit-signed-integer-truncation \
         implicit-integer-sign-change shift-base shift-exponent bounds unreachable return \
         vla-bound float-cast-overflow bool enum function returns-nonnull-attribute \
         nullability-return nonnull-attribute nullability-arg vptr vptr_check cfi",
    ),
];

/// Bugs that are reported under one name and suppressed under another.
const KINDS: [(&str, &str); 17] = [
    ("data-race", "race"),
    ("lock-order-inversion", "deadlock"),
    ("memory-leak", "leak"),
    ("shift", "shift-base"),
    ("invalid-shift-base", "shift-base"),
    ("invalid-shift-exponent", "shift-exponent"),
    ("misaligned-pointer-use", "alignment"),
    ("null-pointer-use", "null"),
    ("nullptr-with-offset", "pointer-overflow"),
    ("nullptr-with-nonzero-offset", "pointer-overflow"),
    ("out-of-bounds-index", "bounds"),
    ("insufficient-object-size", "object-size"),
    ("invalid-bool-load", "bool"),
    ("invalid-enum-load", "enum"),
    ("invalid-null-argument", "nonnull-attribute"),
    ("dynamic-type-mismatch", "vptr"),
    ("function-type-mismatch", "function"),
];

/// The entries of `text` that a lane with these sanitizers can use. `file` is for messages.
pub fn parse(file: &str, text: &str, sanitizers: &[Sanitizer]) -> Result<Vec<Entry>, Problem> {
    let mut entries = Vec::new();
    for (line, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let text = text.trim();
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        let (runtime, entry) = parse_line(text).map_err(|(cause, cure)| {
            Problem::new(format!("{file}:{line}: {cause}"))
                .detail(format!("{line} | {text}"))
                .cure(cure)
        })?;
        let in_address = runtime == Sanitizer::Leak && sanitizers.contains(&Sanitizer::Address);
        if in_address || sanitizers.contains(&runtime) {
            entries.push(Entry {
                runtime,
                line,
                text: entry,
            });
        }
    }
    Ok(entries)
}

/// Whether the runtime tells how often each entry matched.
pub fn counts_matches(runtime: Sanitizer) -> bool {
    matches!(runtime, Sanitizer::Thread | Sanitizer::Leak)
}

/// Fails with a cause and a cure.
fn parse_line(text: &str) -> Result<(Sanitizer, String), (String, String)> {
    let parts = text
        .split_once(':')
        .map(|(name, pattern)| (name.trim(), pattern.trim()));
    let Some((name, pattern)) =
        parts.filter(|(_, pattern)| !pattern.is_empty() && !pattern.starts_with(':'))
    else {
        return Err((
            "a suppression needs a type and a pattern".into(),
            "write `type:pattern`, such as `race:Queue::push` or `leak:libfoo.so`".into(),
        ));
    };
    let Some((runtime, _)) = types().find(|(_, known)| *known == name) else {
        return Err((
            format!("`{name}` is not a type of suppression"),
            suggest(name),
        ));
    };
    if pattern.contains(" #") || pattern.contains("\t#") {
        return Err((
            "the runtime would read this comment as part of the pattern".into(),
            "put the comment on a line of its own".into(),
        ));
    }
    Ok((runtime, format!("{name}:{pattern}")))
}

fn types() -> impl Iterator<Item = (Sanitizer, &'static str)> {
    TYPES
        .into_iter()
        .flat_map(|(runtime, names)| names.split(' ').map(move |name| (runtime, name)))
}

fn suggest(name: &str) -> String {
    if matches!(name, "fun" | "src" | "global" | "type") {
        return "this is a compile-time ignore list: pass it as `-fsanitize-ignorelist=FILE` in `build.flags`".into();
    }
    let name = name.to_lowercase();
    let nearest = types()
        .map(|(_, known)| (known, known))
        .chain(KINDS)
        .min_by_key(|(written, _)| strsim::damerau_levenshtein(&name, written));
    format!(
        "did you mean `{}`?",
        nearest.map_or("race", |(_, meant)| meant)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use Sanitizer::*;

    #[test]
    fn a_lane_takes_the_entries_of_its_runtimes() {
        let text = "\u{feff}# why\r\nrace:a::b\r\n\r\n  leak: libx.so \r\nshift-base:x.c";
        let entries = parse("a.supp", text, &[Address, Undefined]).unwrap();
        let entries: Vec<_> = entries
            .iter()
            .map(|e| (e.runtime, e.line, e.text.as_str()))
            .collect();
        assert_eq!(
            entries,
            [(Leak, 4, "leak:libx.so"), (Undefined, 5, "shift-base:x.c")]
        );
    }

    #[test]
    fn a_mistake_is_shown_with_its_cure_even_for_another_sanitizer() {
        for (line, cure) in [
            ("rase:foo", "`race`"),
            ("misaligned-pointer-use:foo", "`alignment`"),
            ("Queue::push", "`type:pattern`"),
            ("race:", "`type:pattern`"),
            ("race:foo # benign", "a line of its own"),
            ("fun:foo", "ignore list"),
        ] {
            let problem = parse("a.supp", &format!("\n{line}"), &[Address]).unwrap_err();
            assert!(problem.cause.starts_with("a.supp:2: "), "{problem:?}");
            assert!(problem.detail.unwrap().ends_with(line));
            assert!(problem.cure.unwrap().contains(cure), "{line}");
        }
    }

    #[test]
    fn only_counted_entries_can_be_called_unused() {
        let entries = parse(
            "a",
            "race:a\ncalled_from_lib:b\nnull:c",
            &[Thread, Undefined],
        )
        .unwrap();
        assert!(
            entries
                .iter()
                .map(Entry::is_counted)
                .eq([true, false, false])
        );
    }
}
