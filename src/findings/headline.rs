//! Recognises the first and the last line of a report, wherever in a line they start.

use super::kinds;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headline {
    /// Such as `AddressSanitizer`.
    pub tool: String,
    pub origin: String,
    pub message: String,
    /// Whether this is one of UBSan's checks.
    pub runtime_error: bool,
    /// UBSan's file and line. Other output may precede the file's name.
    pub location: Option<(String, u32)>,
    /// An interpreter's own "runtime error" looks like UBSan's, but has no stack or summary.
    pub doubtful: bool,
}

const UBSAN: &str = "UndefinedBehaviorSanitizer";

impl Headline {
    /// The headline in `line`, and the offset at which it starts.
    pub fn parse(line: &str) -> Option<(usize, Self)> {
        Self::with_pid(line).or_else(|| Self::runtime_error(line))
    }

    /// The pid tells a report from a warning, and from a test that only quotes a headline.
    fn with_pid(line: &str) -> Option<(usize, Self)> {
        if !line.contains("Sanitizer: ") {
            return None;
        }
        let found = [
            regex!(r"==(?<pid>[0-9]+)== ?ERROR: (?<tool>[A-Za-z]+Sanitizer): (?<text>.*)"),
            regex!(r"WARNING: (?<tool>[A-Za-z]+Sanitizer): (?<text>.*) \(pid=(?<pid>[0-9]+)\)"),
            regex!(r"==(?<pid>[0-9]+)== ?WARNING: (?<tool>MemorySanitizer): (?<text>.*)"),
        ]
        .iter()
        .find_map(|form| form.captures(line))?;
        let headline = Self {
            tool: found["tool"].into(),
            origin: format!("{}:{}", &found["tool"], &found["pid"]),
            message: found["text"].into(),
            ..Self::default()
        };
        Some((found.get(0)?.start(), headline))
    }

    fn runtime_error(line: &str) -> Option<(usize, Self)> {
        let (place, message) = line.split_once(": runtime error: ")?;
        let (location, column, doubtful) =
            match regex!(r"^(.*?):([0-9]{1,9})(:[0-9]+)?$").captures(place) {
                Some(found) => (
                    Some((found[1].to_owned(), found[2].parse().ok()?)),
                    found.get(3).map_or("", |column| column.as_str()),
                    !is_compiled(&found[1]),
                ),
                None if regex!(r"(<unknown>|\+0x[0-9a-f]+\))$").is_match(place) => {
                    (None, "", kinds::of_runtime_error(message).is_none())
                }
                None => return None,
            };
        let number = location.as_ref().map_or(0, |(_, number)| *number);

        let headline = Self {
            tool: UBSAN.into(),
            origin: format!("{UBSAN}:{number}{column}"),
            message: message.into(),
            runtime_error: true,
            location,
            doubtful,
        };
        Some((0, headline))
    }

    /// Stands in for a headline that was lost.
    pub fn of_summary(tool: &str, text: &str) -> Self {
        let place = regex!(r" (/.*?|[^ ]+?):([0-9]{1,9})(:[0-9]+)?( |$)").captures(text);
        Self {
            tool: tool.into(),
            origin: match &place {
                Some(found) if tool == UBSAN => format!(
                    "{tool}:{}{}",
                    &found[2],
                    found.get(3).map_or("", |column| column.as_str())
                ),
                _ => format!("{tool}:{text}"),
            },
            message: text.into(),
            runtime_error: tool == UBSAN,
            location: place.and_then(|found| Some((found[1].into(), found[2].parse().ok()?))),
            doubtful: false,
        }
    }

    pub fn is_leak(&self) -> bool {
        self.message.starts_with("detected memory leaks")
    }
}

fn is_compiled(file: &str) -> bool {
    regex!(r"(?i-u)(\.([ch](pp|xx|\+\+|c|h)?|[it](pp|xx|cc)|in[cl]|def|cppm|cuh?|mm?|yy?|ll?|rl|re|pyx)$|/include/)")
        .is_match(file)
}

/// The tool and the text of a `SUMMARY` line.
pub fn summary(line: &str) -> Option<(&str, &str)> {
    let (_, rest) = line.split_once("SUMMARY: ")?;
    rest.split_once(": ")
        .filter(|(tool, _)| tool.ends_with("Sanitizer") && !tool.contains(' '))
}
