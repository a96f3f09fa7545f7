//! The tables of `lanes doctor`.

use console::{Color, style};

use super::closing::row;
use super::screen::Screen;
use super::{brief, github, text};
use crate::model::{Check, Outcome};

/// Prints one lane's checks.
pub fn table(lane: &str, checks: &[Check]) {
    let mut screen = Screen::new();
    screen.print(&lines(checks));
    for check in checks.iter().filter(|_| github::is_active()) {
        if let Outcome::Bad(problem) = &check.outcome {
            screen.write(&github::problem(lane, problem));
        }
    }
}

/// Prints which lanes can catch their bugs, and which cannot.
pub fn summary(ready: &[String], broken: &[String]) {
    let groups = [
        ("Ready", Color::Green, ready),
        ("Broken", Color::Red, broken),
    ];
    let groups = groups.into_iter().filter(|(.., lanes)| !lanes.is_empty());
    let rows =
        groups.map(|(label, color, lanes)| row(label, color, &text::line(&lanes.join(", "))));
    Screen::new().print(&rows.collect::<Vec<_>>());
}

fn lines(checks: &[Check]) -> Vec<String> {
    let widths = checks.iter().map(|check| check.subject.chars().count());
    let width = widths.max().unwrap_or(0);
    let mut lines = Vec::new();
    for check in checks {
        let (label, color, fact, more) = match &check.outcome {
            Outcome::Good(found) => ("ok", Color::Green, found, Vec::new()),
            Outcome::Warning(it) => ("warning", Color::Yellow, &it.cause, brief::problem(it)),
            Outcome::Bad(it) => ("FAILED", Color::Red, &it.cause, brief::problem(it)),
        };
        let subject = style(format!("{:width$}", text::line(&check.subject))).bold();
        lines.push(row(
            label,
            color,
            &format!("{subject}  {}", text::line(fact)),
        ));
        lines.extend(more.iter().map(|line| format!("{:14}{line}", "")));
    }
    lines.push(String::new());
    lines
}
