//! Joins what the hook sent and what the test printed, so that each report counts once.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::Instant;

use indexmap::IndexMap;

use crate::findings::{Fault, Item, Placer, Report, Scanner};
use crate::model::{Excerpt, Finding};

/// Bounds on what one attempt can make `lanes` remember.
const MOST_FINDINGS: usize = 1000;
const MOST_ORIGINS: usize = 1000;
const MOST_PROCESSES: usize = 256;

const ANY_ORIGIN: u64 = 0;

pub enum Message<'a> {
    Text { pid: u32, text: &'a [u8] },
    Started,
    Threaded,
    Died { pid: u32 },
}

impl<'a> Message<'a> {
    /// The tag and the message in a datagram of `lanes_capture.c`.
    pub fn parse(datagram: &'a [u8]) -> Option<(u64, Self)> {
        let (tag, rest) = datagram.split_first_chunk()?;
        let (pid, rest) = rest.split_first_chunk()?;
        let (kind, text) = rest.split_first_chunk()?;
        let pid = u32::from_ne_bytes(*pid);
        let message = match u32::from_ne_bytes(*kind) {
            0 => Self::Text { pid, text },
            1 => Self::Started,
            2 => Self::Threaded,
            _ => Self::Died { pid },
        };
        Some((u64::from_ne_bytes(*tag), message))
    }
}

/// A finding, with `count` set, and the text of its first report.
#[derive(Clone, Debug)]
pub struct Sighted {
    pub finding: Finding,
    pub raw: String,
}

#[derive(Debug, Default)]
pub struct Evidence {
    pub findings: IndexMap<String, Sighted>,
    pub faults: Vec<Fault>,
    /// How often each suppression matched.
    pub suppressed: HashMap<String, u64>,
    /// Whether any instrumented program ran, and whether one started a thread.
    pub instrumented: bool,
    pub threaded: bool,
    /// The processes that their sanitizer ended.
    pub died: HashSet<u32>,
}

impl Evidence {
    fn add_fault(&mut self, fault: Fault) {
        if self.faults.iter().all(|other| other.kind != fault.kind) {
            self.faults.push(fault);
        }
    }

    fn add(&mut self, sighted: Sighted, count: u64) {
        let is_full = self.findings.len() >= MOST_FINDINGS;
        if !is_full || self.findings.contains_key(&sighted.finding.id) {
            let entry = self.findings.entry(sighted.finding.id.clone());
            entry.or_insert(sighted).finding.count += count;
        }
    }
}

/// Places reports in the project's files.
pub struct Sources {
    root: PathBuf,
    placer: Placer,
    hasher: RandomState,
}

fn read_source(path: &Path) -> Option<String> {
    // A report may name anything, such as a device.
    path.metadata()
        .ok()
        .filter(|file| file.is_file() && file.len() < 1 << 25)?;
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
}

impl Sources {
    pub fn new(root: &Path, placer: Placer) -> Self {
        let (root, hasher) = (root.into(), RandomState::new());
        Self {
            root,
            placer,
            hasher,
        }
    }

    /// A lone summary has no origin, so it may be a copy of any report.
    fn origin(&self, report: &Report) -> u64 {
        if report.fragment {
            ANY_ORIGIN
        } else {
            self.hasher.hash_one(&report.origin)
        }
    }

    fn sight(&self, report: Report) -> (u64, Sighted) {
        let origin = self.origin(&report);
        let mut finding = self.placer.finding(&report, &Path::exists, &read_source);
        finding.count = 0;
        let raw = report.raw;
        (origin, Sighted { finding, raw })
    }

    /// Adds the source lines around the frame that places each stack.
    pub fn quote(&self, finding: &mut Finding) {
        for stack in finding.stacks.iter_mut().filter(|stack| stack.primary) {
            let Some(index) = self.placer.placing_frame(stack) else {
                continue;
            };
            let frame = &mut stack.frames[index];
            let text = frame
                .file
                .as_ref()
                .and_then(|file| read_source(&self.root.join(file)));
            frame.source = text.zip(frame.line).map(|(text, line)| {
                let first_line = line.saturating_sub(2).max(1);
                let lines = text
                    .lines()
                    .take(line as usize + 2)
                    .skip(first_line as usize - 1);
                let lines = lines.map(|line| line.chars().take(200).collect()).collect();
                Excerpt { first_line, lines }
            });
        }
    }
}

/// What came through the hook.
#[derive(Default)]
struct Heard {
    evidence: Evidence,
    origins: HashSet<u64>,
}

impl Heard {
    fn take(&mut self, item: Item, sources: &Sources) {
        match item {
            Item::Report(report) => {
                let (origin, sighted) = sources.sight(report);
                self.origins.extend([origin, ANY_ORIGIN]);
                self.evidence.add(sighted, 1);
            }
            Item::Fault(fault) => self.evidence.add_fault(fault),
            Item::Suppressed { entry, count } => {
                *self.evidence.suppressed.entry(entry).or_default() += count;
            }
        }
    }
}

/// Reports in the test's output. Most are copies, which shows only once the hook's have come.
#[derive(Default)]
struct Printed(IndexMap<String, (Sighted, HashMap<u64, u64>)>);

impl Printed {
    fn take(&mut self, item: Item, heard: &mut Heard, sources: &Sources) {
        match item {
            Item::Report(report) if !heard.origins.contains(&sources.origin(&report)) => {
                let (origin, sighted) = sources.sight(report);
                if self.0.len() < MOST_FINDINGS {
                    let entry = self.0.entry(sighted.finding.id.clone());
                    let (_, origins) = entry.or_insert((sighted, HashMap::new()));
                    if origins.len() < MOST_ORIGINS {
                        *origins.entry(origin).or_default() += 1;
                    }
                }
            }
            Item::Fault(fault) => heard.evidence.add_fault(fault),
            _ => {}
        }
    }
}

#[derive(Default)]
pub struct Gatherer {
    processes: IndexMap<u32, Scanner>,
    output: Scanner,
    heard: Heard,
    printed: Printed,
    pub last_heard: Option<Instant>,
}

impl Gatherer {
    pub fn hear(&mut self, message: Message, sources: &Sources) {
        let heard = &mut self.heard;
        match message {
            Message::Started => heard.evidence.instrumented = true,
            Message::Threaded => heard.evidence.threaded = true,
            Message::Died { pid } => drop(heard.evidence.died.insert(pid)),
            Message::Text { pid, text } => {
                let mut take = |item| heard.take(item, sources);
                self.last_heard = Some(Instant::now());
                self.processes.entry(pid).or_default().feed(text, &mut take);
                if self.processes.len() > MOST_PROCESSES
                    && let Some((_, mut oldest)) = self.processes.shift_remove_index(0)
                {
                    oldest.finish(&mut take);
                }
            }
        }
    }

    pub fn read(&mut self, bytes: &[u8], sources: &Sources) {
        let mut take = |item| self.printed.take(item, &mut self.heard, sources);
        self.output.feed(bytes, &mut take);
    }

    pub fn add_fault(&mut self, fault: Fault) {
        self.heard.evidence.add_fault(fault);
    }

    pub fn faults(&self) -> &[Fault] {
        &self.heard.evidence.faults
    }

    pub fn harvest(&mut self, is_last: bool, sources: &Sources) -> Evidence {
        if is_last {
            for scanner in self.processes.values_mut() {
                scanner.finish(&mut |item| self.heard.take(item, sources));
            }
            let mut take = |item| self.printed.take(item, &mut self.heard, sources);
            self.output.finish(&mut take);
        }
        let mut evidence = std::mem::take(&mut self.heard.evidence);
        for (_, (sighted, mut origins)) in self.printed.0.drain(..) {
            origins.retain(|origin, _| !self.heard.origins.contains(origin));
            if !origins.is_empty() {
                evidence.add(sighted, origins.values().sum());
            }
        }
        evidence
    }
}
