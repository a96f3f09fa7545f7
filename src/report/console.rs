//! What a person sees while a command runs.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use console::{Color, style};

use super::closing::{self, row};
use super::screen::Screen;
use super::{brief, github, markdown, tally, text};
use crate::model::{Event, Failure, Problem, Results, Stage, Status, Verdict};
use crate::record::{self, BASELINE_FILE, Digest, Joined};

/// How long a log stays silent before it gets a line of progress.
const QUIET: Duration = Duration::from_secs(30);

pub struct Console(RefCell<State>);

struct State {
    screen: Screen,
    github: bool,
    in_group: bool,
    lane: String,
    stage: Stage,
    last_line: Instant,
    /// This lane's notes, and its failed tests, that have had their line.
    said: HashSet<String>,
    failed: HashSet<String>,
    /// The findings that were shown in full, in any lane.
    shown: HashSet<String>,
    finished: Vec<(Verdict, String)>,
}

impl Default for Console {
    fn default() -> Self {
        Self::new()
    }
}

impl Console {
    pub fn new() -> Self {
        Self(RefCell::new(State {
            screen: Screen::new(),
            github: github::is_active(),
            in_group: false,
            lane: String::new(),
            stage: Stage::Toolchain,
            last_line: Instant::now(),
            said: HashSet::new(),
            failed: HashSet::new(),
            shown: HashSet::new(),
            finished: Vec::new(),
        }))
    }

    pub fn emit(&self, event: Event) {
        self.0.borrow_mut().handle(event);
    }

    /// Sums up, if several lanes ran.
    pub fn finish(&self) {
        let state = &mut *self.0.borrow_mut();
        state.end_stage();
        let (verdicts, rows): (Vec<_>, Vec<_>) = state.finished.drain(..).unzip();
        if verdicts.len() > 1 {
            state.print(&[String::new(), closing::total(&verdicts)]);
            state.print(&rows);
        }
    }

    /// Shows merged lanes as one whole.
    pub fn merged(&self, lanes: &[Results], digest: Option<&Digest>, folder: &Path) {
        let state = &mut *self.0.borrow_mut();
        state.close(lanes, digest, folder);
        let verdicts: Vec<_> = lanes.iter().map(|lane| lane.verdict).collect();
        if lanes.len() != 1 {
            state.print(&[closing::total(&verdicts)]);
        }
        state.print(&[closing::report_path(folder)]);
    }

    /// Says what went into the baseline and what cannot, and returns whether anything stays red.
    pub fn accepted(&self, added: &[&Joined], lanes: &[Results]) -> bool {
        let names = added.iter().map(|one| brief::headline(&one.finding));
        let mut lines = closing::list("Accepted", Color::Green, names);
        let outcome = match added.len() {
            0 => format!("{BASELINE_FILE} is unchanged: there is no finding to add"),
            added => format!(
                "added {} to {BASELINE_FILE}; give reasons there, and commit it",
                text::count(added, "finding")
            ),
        };
        lines.push(row("Baseline", Color::Green, &outcome));
        let failures = lanes.iter().flat_map(tally::plain_failures).map(|test| {
            let (name, why) = (text::line(&test.name), brief::why(test));
            format!("{name}: {why}; a baseline accepts only findings")
        });
        let mut red = closing::list("Still red", Color::Red, failures);
        let unjudged = lanes.iter().filter_map(|lane| {
            let cause = tally::problem(lane)?.cause;
            Some(format!("{}: {}", tally::title(lane), text::line(&cause)))
        });
        red.extend(closing::list("Still red", Color::Red, unjudged));
        lines.extend_from_slice(&red);
        self.0.borrow_mut().print(&lines);
        !red.is_empty()
    }
}

impl State {
    fn handle(&mut self, event: Event) {
        match event {
            Event::LaneStarted { lane } => {
                self.lane = text::line(lane);
                self.said.clear();
                self.failed.clear();
                if !self.finished.is_empty() {
                    self.print(&[String::new()]);
                }
                self.print(&[row(
                    "Lane",
                    Color::Cyan,
                    &style(&self.lane).bold().to_string(),
                )]);
            }
            Event::StageStarted(stage) => self.start_stage(stage),
            Event::StageFinished {
                elapsed,
                ok,
                summary,
            } => {
                self.end_stage();
                let (color, mark) = if ok {
                    (Color::Green, "")
                } else {
                    (Color::Red, "failed")
                };
                let summary = if summary.is_empty() { mark } else { summary };
                self.timed(&format!("{:?}", self.stage), color, elapsed, summary);
            }
            Event::Progress {
                done,
                total,
                failed,
                doing,
            } => self.progress(done, total, failed, doing),
            Event::AttemptFinished {
                test,
                run,
                status,
                elapsed,
                reason,
            } => self.attempt(test, run, status, elapsed, reason),
            Event::Note(note) => self.note("Note", Color::Cyan, note),
            Event::Warning(note) => self.note("Warning", Color::Yellow, note),
            Event::LaneFinished { results, folder } => {
                self.close(std::slice::from_ref(results), None, folder);
                self.print(&[closing::report_path(folder)]);
                self.finished
                    .push((results.verdict, closing::verdict(results)));
            }
        }
    }

    fn start_stage(&mut self, stage: Stage) {
        self.end_stage();
        self.stage = stage;
        self.screen.start_bar(&format!("{stage:?}"));
        // Only these stages have lines to fold.
        if self.github
            && matches!(
                stage,
                Stage::Build | Stage::Test | Stage::Stress | Stage::Hunt
            )
        {
            let title = format!("{}: {}", self.lane, text::word(stage));
            self.screen.write(&github::group(&title));
            self.in_group = true;
        }
    }

    fn end_stage(&mut self) {
        self.screen.clear_bar();
        if std::mem::take(&mut self.in_group) {
            self.screen.write(github::END_GROUP);
        }
    }

    fn progress(&mut self, done: u64, total: Option<u64>, failed: u64, doing: &str) {
        if !self.screen.interactive && self.last_line.elapsed() < QUIET {
            return;
        }
        let mut parts = Vec::new();
        match total {
            None => parts.push(format!("{done} done")),
            Some(total) if !self.screen.interactive => parts.push(format!("{done}/{total}")),
            Some(_) => {}
        }
        parts.extend((failed > 0).then(|| style(format!("{failed} failed")).red().to_string()));
        parts.push(text::clip(doing, 200));
        let message = parts.join("  ");
        if self.screen.interactive {
            self.screen.move_bar(done, total, message);
        } else {
            self.print(&[row("...", Color::Cyan, &message)]);
        }
    }

    fn attempt(&mut self, test: &str, run: u64, status: Status, took: Duration, why: Option<&str>) {
        let color = match status {
            _ if status.is_red() && self.failed.insert(test.into()) => Color::Red,
            // The closing lines say how often a test failed.
            _ if status.is_red() && run == 1 => Color::Red,
            _ if self.screen.interactive || run > 1 => return,
            Status::Skipped => Color::Yellow,
            _ => Color::Green,
        };
        let run = match run {
            1 => String::new(),
            _ => format!(", run {run}"),
        };
        let why = why.map(|why| format!(": {why}")).unwrap_or_default();
        self.timed(
            brief::label(status),
            color,
            took,
            &format!("{test}{run}{why}"),
        );
    }

    fn timed(&mut self, label: &str, color: Color, elapsed: Duration, what: &str) {
        let time = style(format!("{:>7}", text::seconds(elapsed.as_secs_f64()))).dim();
        self.print(&[row(
            label,
            color,
            &format!("{time}  {}", text::clip(what, 400)),
        )]);
    }

    fn note(&mut self, label: &str, color: Color, note: &str) {
        if self.said.insert(note.into()) {
            let note = text::block(note).replace('\n', &format!("\n{:12}", ""));
            self.print(&[row(label, color, &note)]);
        }
    }

    fn close(&mut self, lanes: &[Results], digest: Option<&Digest>, folder: &Path) {
        self.end_stage();
        let joined = record::join(lanes);
        let findings: Vec<_> = joined.iter().map(|one| &one.finding).collect();
        let (lines, full) =
            closing::details(&findings, |f| self.shown.contains(&f.id), lanes, folder);
        self.print(&lines);
        for lane in lanes {
            for note in &lane.notes {
                self.note("Note", Color::Cyan, note);
            }
            self.said.clear();
            self.print(&closing::summary(lane));
        }
        self.print(&digest.map(closing::digest).unwrap_or_default());
        if self.github {
            for annotation in github::annotations(lanes, &self.shown) {
                self.screen.write(&annotation);
            }
            if let Err(problem) = github::add_summary(&markdown::render(lanes, digest)) {
                self.note("Warning", Color::Yellow, &problem.cause);
            }
        }
        self.shown
            .extend(full.iter().map(|finding| finding.id.clone()));
    }

    fn print(&mut self, lines: &[String]) {
        self.last_line = Instant::now();
        self.screen.print(lines);
    }
}

/// Says on stderr why a command stopped.
pub fn failure(failure: &Failure) {
    let (Failure::Usage(problem) | Failure::Broken(problem)) = failure else {
        return;
    };
    let label = style("error:").for_stderr().red().bold();
    let mut lines = vec![format!("{label} {}", text::block(&problem.cause))];
    lines.extend(brief::problem(problem));
    let _ = writeln!(std::io::stderr(), "{}", github::defuse(&lines.join("\n")));
    if github::is_active() {
        // The runner reads commands from stderr too, and stdout may be a command's data.
        let _ = writeln!(std::io::stderr(), "{}", github::problem("lanes", problem));
    }
}

/// Says on stderr what the user should know, outside any lane.
pub fn warning(text: &str) {
    let label = style("warning:").for_stderr().yellow().bold();
    let _ = writeln!(
        std::io::stderr(),
        "{label} {}",
        github::defuse(&text::block(text))
    );
}

/// Writes a command's data to stdout, as it is.
pub fn data(text: &str) -> Result<(), Failure> {
    let mut stdout = std::io::stdout();
    let written = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush());
    written.map_err(|error| Problem::new(format!("cannot write to stdout: {error}")).into())
}
