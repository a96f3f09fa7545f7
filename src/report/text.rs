//! Makes other people's text harmless and short.

use std::fmt::Write;

/// Text for one line. Anything that could move a cursor or break XML is spelt out.
pub fn line(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            let _ = write!(safe, "{}", character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Control characters, invisible ones, those that reorder text, and those that XML forbids.
fn is_unprintable(character: char) -> bool {
    (character.is_control() && character != '\t')
        || matches!(character, '\u{200b}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
        || matches!(character, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// A program's output, without its colours.
pub fn block(text: &str) -> String {
    let plain = console::strip_ansi_codes(text);
    let lines = plain.trim_end().lines().flat_map(|text| text.split('\r'));
    lines.map(line).collect::<Vec<_>>().join("\n")
}

/// One harmless line of at most `width` characters.
pub fn clip(text: &str, width: usize) -> String {
    shorten(line(text), width)
}

pub fn shorten(mut text: String, width: usize) -> String {
    if text.chars().nth(width).is_some() {
        text = text.chars().take(width.saturating_sub(3)).collect();
        text += "...";
    }
    text
}

/// The last `count` lines of a program's output.
pub fn tail(text: &str, count: usize) -> Vec<String> {
    let text = block(text);
    let lines: Vec<_> = text.lines().collect();
    let skipped = lines.len().saturating_sub(count);
    let mark = (skipped > 0).then(|| "...".to_owned());
    let kept = lines[skipped..].iter().map(|text| clip(text, 200));
    mark.into_iter().chain(kept).collect()
}

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// Such as `a, b and 3 more`.
pub fn some(names: &[String], limit: usize) -> String {
    let shown: Vec<_> = names
        .iter()
        .take(limit)
        .map(|name| clip(name, 80))
        .collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub fn seconds(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match whole {
        _ if seconds < 1.0 => format!("{seconds:.2}s"),
        0..60 => format!("{seconds:.1}s"),
        60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        _ => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
    }
}

/// The word that `results.json` has for a value of one of its enums.
pub fn word(value: impl serde::Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    value.as_str().unwrap_or_default().into()
}

/// A path as a relative URL.
pub fn url(path: &str) -> String {
    let encode = |byte: u8| match byte {
        b'/' | b'.' | b'-' | b'_' | b'~' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    path.trim_start_matches('/').bytes().map(encode).collect()
}
