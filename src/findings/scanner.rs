//! Cuts reports, faults and suppression counts out of a stream of arbitrary bytes.

use std::sync::LazyLock;

use memchr::{memchr, memrchr};

use super::draft::Draft;
use super::faults::{self, Fault, FaultKind};
use super::headline::{self, Headline};
use super::lines::LineBuffer;
use super::report::Report;

/// Outside a report, only lines with one of these are read.
const MARKERS: &str = "Sanitizer|runtime error: |Suppressions used:|ASan runtime|Shadow memory range\
    |undefined symbol: __|static TLS block|Valgrind";
static MARKER: LazyLock<regex::bytes::Regex> =
    LazyLock::new(|| regex::bytes::Regex::new(MARKERS).expect("a valid regex"));

/// After this many of the test's own lines in a row, a report or a table was cut short.
const PATIENCE: usize = 1000;
/// Threads that crash together each announce it, but not this many.
const SIGNAL_LOOP: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Report(Report),
    /// Each kind comes once.
    Fault(Fault),
    Suppressed {
        entry: String,
        count: u64,
    },
}

type Sink<'a> = &'a mut dyn FnMut(Item);

#[derive(Debug, Default)]
pub struct Scanner {
    line: LineBuffer,
    open: Option<Draft>,
    in_table: bool,
    /// Lines since the last one that belonged to the open report or table.
    strays: usize,
    /// Whether a headline has come that a later summary may belong to.
    seen_headline: bool,
    faults: Vec<FaultKind>,
    deadly_signals: usize,
    under_valgrind: bool,
}

impl Scanner {
    pub fn feed(&mut self, mut bytes: &[u8], sink: &mut dyn FnMut(Item)) {
        while !bytes.is_empty() {
            if self.line.is_empty() && self.is_idle() {
                let dull = MARKER
                    .find(bytes)
                    .map_or(bytes.len(), |found| found.start());
                bytes = &bytes[memrchr(b'\n', &bytes[..dull]).map_or(0, |at| at + 1)..];
            }
            let Some(end) = memchr(b'\n', bytes) else {
                return self.line.push(bytes);
            };
            self.line.push(&bytes[..end]);
            self.end_line(sink);
            bytes = &bytes[end + 1..];
        }
    }

    pub fn finish(&mut self, sink: &mut dyn FnMut(Item)) {
        if !self.line.is_empty() {
            self.end_line(sink);
        }
        self.close(None, sink);
    }

    fn is_idle(&self) -> bool {
        self.open.is_none() && !self.in_table
    }

    fn end_line(&mut self, sink: Sink) {
        let marked = MARKER.is_match(self.line.bytes());
        let line = self.line.take();
        let belongs = (marked && self.read_marked(&line, sink))
            || (self.in_table && self.read_row(&line, sink))
            || (self.open.as_mut())
                .is_some_and(|draft| draft.add(&line, &mut |report| sink(Item::Report(report))));
        self.strays = if belongs { 0 } else { self.strays + 1 };
        if self.strays > PATIENCE {
            self.in_table = false;
            self.close(None, sink);
        }
    }

    /// Returns whether the line began or ended something.
    fn read_marked(&mut self, line: &str, sink: Sink) -> bool {
        if let Some((tool, text)) = headline::summary(line) {
            self.read_summary(tool, text, line, sink);
        } else if let Some(kind) = faults::recognise(line) {
            self.close(None, sink);
            self.seen_headline = true;
            self.fault(kind, line, sink);
        } else if let Some((start, headline)) = Headline::parse(line) {
            if headline.doubtful && self.open.as_ref().is_some_and(Draft::is_unfinished) {
                return false;
            }
            self.close(None, sink);
            self.seen_headline |= !headline.doubtful;
            self.deadly_signals = 0;
            self.open = Some(Draft::new(headline, &line[start..]));
        } else if line.ends_with("Suppressions used:") || line.contains("Sanitizer: Matched ") {
            self.in_table = true;
        } else if line.ends_with("Sanitizer:DEADLYSIGNAL") {
            self.deadly_signals += 1;
            if self.deadly_signals == SIGNAL_LOOP {
                self.fault(FaultKind::AddressSpace, line, sink);
            }
        } else {
            self.under_valgrind |= line.contains("== Using Valgrind");
            return false;
        }
        true
    }

    fn read_summary(&mut self, tool: &str, text: &str, line: &str, sink: Sink) {
        let is_whole = || regex!(r":[0-9]+|\+0x|leaked in").is_match(text);
        if self.open.is_none() && !self.seen_headline && is_whole() {
            // All that is left of a report whose other lines went elsewhere.
            let headline = Headline::of_summary(tool, text);
            let mut report = Report::parse(headline, Some(text), format!("{line}\n"));
            report.fragment = true;
            sink(Item::Report(report));
        } else if let Some(draft) = &mut self.open {
            draft.keep(line);
            let is_own = draft.headline.tool == tool;
            self.close(is_own.then_some(text), sink);
        }
    }

    fn read_row(&mut self, line: &str, sink: Sink) -> bool {
        let row = regex!(
            r"^ *([0-9]+) (?: *[0-9]+ (.+)|((?:race|race_top|mutex|thread|signal|deadlock|called_from_lib):.+))$"
        );
        let Some(found) = row.captures(line) else {
            self.in_table = !line.starts_with("-----");
            return false;
        };
        let entry = match found.get(2) {
            Some(template) => format!("leak:{}", template.as_str()),
            None => found[3].to_owned(),
        };
        let count = found[1].parse().unwrap_or(u64::MAX);
        sink(Item::Suppressed { entry, count });
        true
    }

    fn fault(&mut self, kind: FaultKind, line: &str, sink: Sink) {
        use FaultKind::{AddressLimit, AddressSpace, RuntimeNotFirst, Valgrind};
        let kind = match kind {
            AddressSpace | AddressLimit | RuntimeNotFirst if self.under_valgrind => Valgrind,
            kind => kind,
        };
        if !self.faults.contains(&kind) {
            self.faults.push(kind);
            sink(Item::Fault(Fault::new(kind, line)));
        }
    }

    fn close(&mut self, summary: Option<&str>, sink: Sink) {
        if let Some(report) = self.open.take().and_then(|draft| draft.report(summary)) {
            sink(Item::Report(report));
        }
    }
}
