//! Standard output, with a progress bar at its foot on a terminal.

use std::io::{self, Write};
use std::time::Duration;

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::github;

pub struct Screen {
    pub interactive: bool,
    bar: Option<ProgressBar>,
    /// Whether the bar shows a total.
    bounded: bool,
    failed: bool,
}

impl Screen {
    pub fn new() -> Self {
        let set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let dumb = std::env::var_os("TERM").is_none_or(|term| term == "dumb");
        if set("NO_COLOR") {
            console::set_colors_enabled(false);
        }
        Self {
            interactive: Term::stdout().is_term() && !dumb && !set("CI") && !github::is_active(),
            bar: None,
            bounded: false,
            failed: false,
        }
    }

    pub fn print(&mut self, lines: &[String]) {
        if !lines.is_empty() {
            self.write(&github::defuse(&lines.join("\n")));
        }
    }

    /// Writes a line as it is. A reader that went away must not cost the run its results.
    pub fn write(&mut self, text: &str) {
        if self.failed {
            return;
        }
        let write = || io::stdout().write_all(format!("{text}\n").as_bytes());
        let written = match &self.bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        };
        if let Err(error) = written {
            self.failed = true;
            let warning = "the result files and the exit code still hold";
            let _ = writeln!(
                io::stderr(),
                "warning: cannot write to stdout: {error}; {warning}"
            );
        }
    }

    pub fn start_bar(&mut self, label: &str) {
        self.clear_bar();
        if self.interactive {
            let target =
                ProgressDrawTarget::term_like_with_hz(Box::new(Term::buffered_stdout()), 15);
            let bar = ProgressBar::with_draw_target(None, target)
                .with_style(bar_style(false))
                .with_prefix(label.to_owned());
            // The clock runs on while a stage is silent.
            bar.enable_steady_tick(Duration::from_millis(100));
            (self.bar, self.bounded) = (Some(bar), false);
        }
    }

    pub fn move_bar(&mut self, done: u64, total: Option<u64>, message: String) {
        let Some(bar) = &self.bar else { return };
        if self.bounded != total.is_some() {
            self.bounded = total.is_some();
            bar.set_style(bar_style(self.bounded));
        }
        bar.update(|state| {
            state.set_len(total.unwrap_or(done));
            state.set_pos(done);
        });
        bar.set_message(message);
    }

    pub fn clear_bar(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.clear_bar();
    }
}

fn bar_style(bounded: bool) -> ProgressStyle {
    let bar = if bounded {
        "[{bar:24}] {pos}/{len}"
    } else {
        "{spinner}"
    };
    let template = format!("{{prefix:>11.cyan.bold}} {{elapsed:>7}}  {bar} {{wide_msg}}");
    let style = ProgressStyle::with_template(&template).expect("a valid template");
    style.progress_chars("=> ")
}
