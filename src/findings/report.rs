//! Reads the text of one report into its kind, its message and its stacks.

use super::headline::Headline;
use super::{frames, kinds};
use crate::model::Stack;

const MAX_STACKS: usize = 32;
pub const UNTITLED: &str = "Where it happened";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub kind: String,
    /// Equal for two copies of one report, however damaged. Other reports may share it.
    pub origin: String,
    /// Without colours. For a leak, the headline and this leak's own stack.
    pub raw: String,
    /// Only its summary line arrived, so its `origin` may differ from that of a whole copy.
    pub fragment: bool,
    pub(super) headline: Headline,
    pub(super) message: String,
    /// With paths as the sanitizer printed them.
    pub(super) stacks: Vec<Stack>,
    /// The global variable that a race is on.
    pub(super) global: Option<String>,
}

impl Report {
    pub(super) fn parse(headline: Headline, summary: Option<&str>, raw: String) -> Self {
        let stacks = stacks(&raw, headline.runtime_error);
        let global = raw
            .split_once("Location is global '")
            .and_then(|(_, rest)| rest.split_once("' "))
            .map(|(name, _)| name.to_owned());
        Self {
            kind: kinds::of(&headline, summary),
            origin: headline.origin.clone(),
            fragment: false,
            message: message(&headline, &stacks, &raw),
            headline,
            stacks,
            global,
            raw,
        }
    }
}

/// Whether `line` introduces a stack.
pub fn is_title(line: &str) -> bool {
    line.ends_with(':')
        || line.ends_with(" in frame")
        || line.ends_with(" to memory at")
        || line.contains("Uninitialized value was")
        || line.contains("READ of size ")
        || line.contains("WRITE of size ")
}

/// Whether a stack is one of the two sides of a race.
pub fn is_racing(stack: &Stack) -> bool {
    regex!(r"(?i-u)(read|write|access|modifying)( of size [0-9]+| of [ -~]*)? by (main )?thread")
        .is_match(&stack.title)
}

fn stacks(raw: &str, only_one: bool) -> Vec<Stack> {
    let mut stacks: Vec<Stack> = Vec::new();
    let mut title = "";
    let mut previous = usize::MAX;
    for line in raw.lines().skip(1) {
        let frame = frames::split(line);
        let starts = match frame {
            Some((number, _)) => number == 0 || number < previous,
            None => {
                line.contains("[failed to restore the stack]") || line.contains("<empty stack>")
            }
        };
        if starts {
            if stacks.len() == if only_one { 1 } else { MAX_STACKS } {
                break;
            }
            let title = match std::mem::take(&mut title) {
                "" => UNTITLED.into(),
                title => tidy(title),
            };
            stacks.push(Stack {
                primary: stacks.is_empty() || is_primary(&title),
                title,
                frames: Vec::new(),
            });
        }
        match (frame, stacks.last_mut()) {
            (Some((number, text)), Some(stack)) => {
                previous = number;
                stack.frames.push(frames::parse(text));
            }
            _ if !only_one && is_title(line) && !line.ends_with("Register values:") => title = line,
            _ => {}
        }
    }
    stacks
}

fn is_primary(title: &str) -> bool {
    regex!(
        r"^(Previous |Freed by|Allocated by|Uninitialized value was created|Mutex .* while holding)"
    )
    .is_match(title)
        && !title.starts_with("Previously")
}

/// Takes out the addresses, which mean nothing once the process has gone.
fn tidy(title: &str) -> String {
    let title =
        regex!(r"^.*\[  DEATH   \]| (at )?0x[0-9a-f]+| \(0x[0-9a-f]+\)|( here| at| from)?:$")
            .replace_all(title, "");
    let mut letters = title.trim().chars();
    let first = letters.next().map(|first| first.to_ascii_uppercase());
    first.into_iter().chain(letters).collect()
}

fn message(headline: &Headline, stacks: &[Stack], raw: &str) -> String {
    let first = stacks.first().map_or("", |stack| &stack.title);
    if headline.is_leak() && first.contains(" leak of ") {
        return first.trim_end_matches(" allocated").to_owned();
    }
    let noise = regex!(r" on (address )?0x[0-9a-f]+.*| \(pc 0x.*");
    let what = noise.replace(&headline.message, "");
    if headline.runtime_error {
        return headline.message.clone();
    }
    let object = regex!(
        r"Location is (global '[^<].*?'|heap block of size [0-9]+|file descriptor [0-9]+)|is located ([0-9]+ bytes [a-z ]+ ([0-9]+-byte region|global variable '.*?'))|('[^'\n]*') [^'\n]*<== Memory access"
    );
    match object.captures(raw) {
        Some(found) => match found.get(2) {
            Some(region) => format!("{what}, {}", region.as_str()),
            None => format!(
                "{what} on {}",
                found
                    .get(1)
                    .or(found.get(4))
                    .map_or("", |name| name.as_str())
            ),
        },
        None => what.into_owned(),
    }
}
