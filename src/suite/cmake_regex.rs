//! CMake's regex dialect, translated to the `regex` crate's.

use std::fmt::Write;

/// The translation, for matching bytes. The error says why CMake would reject the pattern.
pub fn translate(pattern: &str) -> Result<String, &'static str> {
    let mut parser = Parser {
        rest: pattern.as_bytes(),
        out: String::from("(?s-u:"),
    };
    parser.alternatives(0)?;
    if !parser.rest.is_empty() {
        return Err("a `)` has no `(`");
    }
    Ok(parser.out + ")")
}

/// A pattern that matches exactly this text.
pub fn exactly(text: &str) -> String {
    let mut pattern = String::from("^");
    for character in text.chars() {
        if "^$.[]()|?+*\\".contains(character) {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern + "$"
}

struct Parser<'a> {
    rest: &'a [u8],
    out: String,
}

/// Whether a part of the pattern always takes at least one byte.
type HasWidth = Result<bool, &'static str>;

impl Parser<'_> {
    fn take(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn take_if(&mut self, wanted: &[u8]) -> Option<u8> {
        self.rest.first().filter(|next| wanted.contains(next))?;
        self.take()
    }

    fn literal(&mut self, byte: u8) {
        let _ = write!(self.out, "\\x{byte:02x}");
    }

    fn alternatives(&mut self, depth: usize) -> HasWidth {
        let mut all_wide = true;
        loop {
            let mut wide = false;
            while !matches!(self.rest.first(), None | Some(b'|' | b')')) {
                wide |= self.piece(depth)?;
            }
            all_wide &= wide;
            if self.take_if(b"|").is_none() {
                return Ok(all_wide);
            }
            self.out.push('|');
        }
    }

    fn piece(&mut self, depth: usize) -> HasWidth {
        let wide = self.atom(depth)?;
        let Some(repeat) = self.take_if(b"*+?") else {
            return Ok(wide);
        };
        if !wide && repeat != b'?' {
            return Err("what `*` or `+` repeats could be empty");
        }
        self.out.push(repeat as char);
        Ok(repeat == b'+')
    }

    fn atom(&mut self, depth: usize) -> HasWidth {
        match self.take() {
            Some(anchor @ (b'^' | b'$')) => {
                self.out.push(anchor as char);
                return Ok(false);
            }
            Some(b'(') if depth >= 31 => return Err("too many parentheses"),
            Some(b'(') => {
                self.out.push_str("(?:");
                let wide = self.alternatives(depth + 1)?;
                self.take_if(b")").ok_or("a `(` has no `)`")?;
                self.out.push(')');
                return Ok(wide);
            }
            Some(b'.') => self.out.push('.'),
            Some(b'[') => self.class()?,
            Some(b'\\') => {
                let escaped = self.take().ok_or("it ends in a backslash")?;
                self.literal(escaped);
            }
            Some(b'*' | b'+' | b'?') | None => return Err("`*`, `+` or `?` follows nothing"),
            Some(byte) => self.literal(byte),
        }
        Ok(true)
    }

    fn class(&mut self) -> Result<(), &'static str> {
        let opening = if self.take_if(b"^").is_some() {
            "[^"
        } else {
            "["
        };
        self.out.push_str(opening);
        let mut last = self.take_if(b"]-");
        last.into_iter().for_each(|byte| self.literal(byte));
        loop {
            let byte = self.take().ok_or("a `[` has no `]`")?;
            match (byte, last, self.rest.first()) {
                (b']', ..) => break,
                (b'-', Some(from), Some(&to)) if to != b']' => {
                    if from > to {
                        return Err("a range runs backwards");
                    }
                    self.literal(from);
                    self.out.push('-');
                    self.literal(to);
                    last = self.take();
                }
                _ => {
                    self.literal(byte);
                    last = Some(byte);
                }
            }
        }
        self.out.push(']');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, text: &str) -> Option<bool> {
        let regex = regex::bytes::Regex::new(&translate(pattern).ok()?);
        Some(regex.expect(pattern).is_match(text.as_bytes()))
    }

    #[test]
    fn differs_from_rust_where_cmake_does() {
        assert_eq!(matches("a.b", "a\nb"), Some(true));
        assert_eq!(matches("OK$", "OK\n"), Some(false));
        assert_eq!(matches(r"^\d$", "d"), Some(true));
        assert_eq!(matches("^a{2}$", "a{2}"), Some(true));
        assert_eq!(matches(r"^[\][[][a&&b]$", r"\[&"), Some(true));
        for invalid in ["a+?", "(?i)a", "(a*)*", "(", ")", "[a", "a\\", "[z-a]"] {
            assert_eq!(matches(invalid, ""), None, "{invalid}");
        }
    }

    fn random(rng: &mut fastrand::Rng, alphabet: &[u8], longest: usize) -> String {
        let bytes = (0..rng.usize(1..=longest)).map(|_| alphabet[rng.usize(..alphabet.len())]);
        bytes.map(char::from).collect()
    }

    #[test]
    fn an_exact_pattern_matches_only_its_text() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let text = random(&mut rng, br"ab^$.[]()|?+*\{}- ", 8);
            assert_eq!(matches(&exactly(&text), &text), Some(true), "{text}");
            assert_eq!(matches(&exactly(&text), &format!("{text}a")), Some(false));
        }
    }

    /// `LANES_FUZZ` sets the number of patterns.
    #[test]
    fn agrees_with_real_ctest_on_random_patterns() {
        let count = std::env::var("LANES_FUZZ").map_or(2000, |count| count.parse().unwrap());
        let mut rng = fastrand::Rng::with_seed(2);
        let cases: Vec<_> = (0..count)
            .map(|_| {
                let pattern = random(&mut rng, br"aabbc^$.[[]]()|?+*\-{", 8);
                (pattern, random(&mut rng, b"aabbc-]\\\n", 5) + "c")
            })
            .collect();
        let folder = tempfile::tempdir().unwrap();
        for batch in cases.chunks(1000) {
            let mut script = String::new();
            for (index, (pattern, text)) in batch.iter().enumerate() {
                script += &format!(
                    "add_test(t{index} printf [=[%s\\n]=] [==[x{text}]==])\n\
                     set_tests_properties(t{index} PROPERTIES PASS_REGULAR_EXPRESSION [==[{pattern}]==])\n"
                );
            }
            std::fs::write(folder.path().join("CTestTestfile.cmake"), script).unwrap();
            let mut ctest = std::process::Command::new("ctest");
            let said = ctest
                .arg("-j4")
                .current_dir(&folder)
                .output()
                .unwrap()
                .stdout;
            let said = String::from_utf8_lossy(&said);
            assert!(said.contains(&format!("out of {}", batch.len())), "{said}");
            for (index, (pattern, text)) in batch.iter().enumerate() {
                let passed = !said.contains(&format!(" - t{index} (Failed)"));
                let ours = matches(pattern, &format!("x{text}\n")) == Some(true);
                assert_eq!(ours, passed, "{pattern:?} on {text:?}");
            }
        }
    }
}
