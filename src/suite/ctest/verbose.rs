//! Reads what `ctest -V` prints. Its JUnit file keeps only a test's last repeat.

use std::collections::HashSet;

use crate::model::Status;
use crate::suite::verdict::Judgement;

#[derive(Debug, PartialEq)]
pub enum Said<'a> {
    /// The numbers are ctest's own, from 1.
    Output(usize, &'a [u8]),
    Ended(usize, Judgement),
    Other,
}

#[derive(Default)]
pub struct Verbose {
    /// Tests whose command and environment are still being shown.
    starting: HashSet<usize>,
    /// The test whose line has not ended yet.
    within: Option<usize>,
}

fn numbered(line: &[u8]) -> Option<(usize, &[u8])> {
    let digits = line.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let rest = line[digits..].strip_prefix(b": ")?;
    Some((str::from_utf8(&line[..digits]).ok()?.parse().ok()?, rest))
}

fn judge(words: &str) -> Judgement {
    let words = words.trim_start_matches(['.', ' ', '*']);
    let said = words
        .split("  ")
        .filter(|part| !part.trim().is_empty() && !part.trim_end().ends_with(" sec"));
    let said = said.map(str::trim).collect::<Vec<_>>().join(": ");
    let status = match words.split(' ').next() {
        Some("Passed") => return Judgement::PASSED,
        _ if words.starts_with("Not Run (Disabled)") => Status::Skipped,
        _ if words.starts_with("Not Run") => Status::NotRun,
        Some("Skipped") => Status::Skipped,
        Some("Timeout") => Status::Timeout,
        _ => Status::Failed,
    };
    Judgement::new(status, format!("ctest says {said}"))
}

impl Verbose {
    /// `name` gives the name of the test with a number.
    pub fn read<'a, 'n>(
        &mut self,
        line: &'a [u8],
        name: impl Fn(usize) -> Option<&'n str>,
    ) -> Said<'a> {
        let continued = self.within.take().map(|number| (number, line));
        if let Some((number, text)) = continued.or(numbered(line)) {
            self.within = (!line.ends_with(b"\n")).then_some(number);
            if !self.starting.contains(&number) {
                return Said::Output(number, text);
            }
            if text.starts_with(b"Test timeout ") {
                self.starting.remove(&number);
            }
            return Said::Other;
        }
        let is_count = |byte: &&u8| b" /0123456789".contains(byte);
        let line = &line[line.iter().take_while(is_count).count()..];
        if let Some((number, _)) = line
            .strip_prefix(b"Start")
            .and_then(|rest| numbered(rest.trim_ascii_start()))
        {
            self.starting.insert(number);
        }
        let result = line
            .strip_prefix(b"Test")
            .and_then(|rest| rest.trim_ascii_start().strip_prefix(b"#"));
        let result = result.and_then(numbered).and_then(|(number, rest)| {
            let words = rest.strip_prefix(name(number)?.as_bytes())?;
            Some(Said::Ended(number, judge(&String::from_utf8_lossy(words))))
        });
        result.unwrap_or(Said::Other)
    }
}
