//! A mistake in a matrix: where it is, and what was probably meant.

use crate::model::Problem;

/// Counts from 1. The default is no place at all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub line: usize,
    pub column: usize,
}

#[derive(Clone, Debug)]
pub struct Mistake {
    cause: String,
    cure: Option<String>,
    place: Place,
}

impl Mistake {
    pub fn new(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            cure: None,
            place: Place::default(),
        }
    }

    /// `word` is not one of the `known` names of a `thing`.
    pub fn unknown<'a>(thing: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        const SHOWN: usize = 24;
        let known: Vec<_> = known.into_iter().collect();
        let cure = match nearest(word, known.iter().copied()) {
            Some(name) => format!("did you mean `{name}`?"),
            None if known.is_empty() => format!("the matrix has no {thing}"),
            None if known.len() > SHOWN => {
                format!("choose from {}, ...", known[..SHOWN].join(", "))
            }
            None => format!("choose from {}", known.join(", ")),
        };
        Self::new(format!("unknown {thing} `{word}`")).cure(cure)
    }

    pub fn cure(mut self, cure: impl Into<String>) -> Self {
        self.cure = Some(cure.into());
        self
    }

    pub fn at(mut self, place: Place) -> Self {
        self.place = place;
        self
    }
}

/// The text of a matrix, kept to quote from.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    pub fn problem(&self, mistake: Mistake) -> Problem {
        // Text pasted from a page has these, and the excerpt cannot show them.
        let detail = self.excerpt(mistake.place);
        let is_pasted = (detail.iter()).any(|text| text.contains(['\u{a0}', '\u{200b}']));
        let retype = "this line has a no-break or zero-width space; retype it";
        Problem {
            cause: printable(mistake.cause.chars()),
            detail,
            cure: is_pasted.then(|| retype.into()).or(mistake.cure),
            log: None,
        }
    }

    fn excerpt(&self, Place { line, column }: Place) -> Option<String> {
        const REACH: usize = 80;
        let text = self.text.lines().nth(line.checked_sub(1)?).unwrap_or("");
        let before = column.saturating_sub(1);
        let cut = before.saturating_sub(REACH);
        let shown = printable(text.chars().skip(cut).take(2 * REACH));
        let margin = " ".repeat(line.to_string().len());
        let indent = " ".repeat(before - cut);
        let name = &self.name;
        Some(format!(
            "{margin}--> {name}:{line}:{column}\n{line} | {shown}\n{margin} | {indent}^"
        ))
    }
}

fn printable(text: impl Iterator<Item = char>) -> String {
    text.map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// The name that `word` is most likely a slip for, if any is close.
pub fn nearest<'a>(word: &str, among: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let close = |name: &'a str| {
        let lower = name.to_lowercase();
        let (short, long) = (word.len().min(name.len()), word.len().max(name.len()));
        if long > 3 * short {
            return None;
        }
        let distance = strsim::osa_distance(&word, &lower);
        let is_part = short >= 3 && (lower.starts_with(&word) || word.starts_with(&lower));
        (distance <= (long / 3).max(1) || is_part).then_some((distance, name))
    };
    let best = among
        .into_iter()
        .filter_map(close)
        .min_by_key(|pair| pair.0);
    best.map(|(_, name)| name)
}
