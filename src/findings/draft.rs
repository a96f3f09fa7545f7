//! Collects the lines of a report as they arrive, and splits a list of leaks.

use super::frames;
use super::headline::Headline;
use super::report::{self, Report};

/// Past this size, a report keeps only the top of each stack.
const LARGE: usize = 128 << 10;
const LARGEST: usize = 512 << 10;

#[derive(Debug)]
pub struct Draft {
    pub headline: Headline,
    raw: String,
    /// The length of `raw` up to its last line that is surely the sanitizer's.
    sure: usize,
    has_frames: bool,
    leaks: Leaks,
}

/// LSan lists all direct leaks, and then all indirect ones.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Leaks {
    NoneYet,
    Direct,
    OnlyIndirect,
    /// What the direct leaks point to, which is no further bug.
    Dependent,
}

impl Draft {
    pub fn new(headline: Headline, line: &str) -> Self {
        Self {
            headline,
            raw: format!("{line}\n"),
            sure: line.len() + 1,
            has_frames: false,
            leaks: Leaks::NoneYet,
        }
    }

    /// A runtime error may be just its headline.
    pub fn is_unfinished(&self) -> bool {
        !self.headline.runtime_error
    }

    /// Returns whether the line is surely part of the report.
    pub fn add(&mut self, line: &str, sink: &mut dyn FnMut(Report)) -> bool {
        if self.headline.is_leak()
            && let Some(at) = line
                .find("Direct leak of ")
                .or_else(|| line.find("Indirect leak of "))
        {
            self.next_leak(&line[at..], sink);
        } else if let Some((number, _)) = frames::split(line) {
            self.has_frames = true;
            if number < 16 || self.raw.len() < LARGE {
                self.keep(line);
            }
        } else {
            let room = if report::is_title(line) {
                LARGEST
            } else {
                LARGE
            };
            if self.raw.len() < room {
                self.raw.extend([line, "\n"]);
            }
            return false;
        }
        true
    }

    pub fn keep(&mut self, line: &str) {
        if self.raw.len() < LARGEST {
            self.raw.extend([line, "\n"]);
            self.sure = self.raw.len();
        }
    }

    fn next_leak(&mut self, title: &str, sink: &mut dyn FnMut(Report)) {
        if self.leaks != Leaks::NoneYet
            && let Some(report) = self.report(None)
        {
            sink(report);
        }
        self.leaks = match self.leaks {
            _ if title.starts_with("Direct") => Leaks::Direct,
            Leaks::NoneYet | Leaks::OnlyIndirect => Leaks::OnlyIndirect,
            Leaks::Direct | Leaks::Dependent => Leaks::Dependent,
        };
        self.raw
            .truncate(self.raw.find('\n').map_or(0, |at| at + 1));
        self.raw.push('\n');
        self.keep(title);
    }

    pub fn report(&self, summary: Option<&str>) -> Option<Report> {
        let unconfirmed = self.headline.doubtful && !self.has_frames && summary.is_none();
        // UBSan tests whether it can read memory with a pipe. Out of descriptors, it takes every
        // object's vptr for invalid. A pointer that really is wild crashes before this check.
        let is_blind = self
            .raw
            .contains("object has invalid vptr\n<memory cannot be printed>");
        (!unconfirmed && !is_blind && self.leaks != Leaks::Dependent)
            .then(|| Report::parse(self.headline.clone(), summary, self.raw[..self.sure].into()))
    }
}
