//! Reads one line of a stack trace, in ASan's form or in TSan's.

use crate::model::Frame;

/// The frame's number, and the text after its address.
pub fn split(line: &str) -> Option<(usize, &str)> {
    line.match_indices('#').take(4).find_map(|(at, _)| {
        let (number, rest) = line[at + 1..].split_once(' ')?;
        let number = number.parse().ok()?;
        if rest.starts_with("0x") {
            let (_, rest) = rest.split_once(' ')?;
            return Some((number, rest.strip_prefix("in ").unwrap_or(rest)));
        }
        // TSan prints no address, but always a module.
        (rest.ends_with(')') && rest.contains("+0x")).then_some((number, rest))
    })
}

pub fn parse(text: &str) -> Frame {
    let text = text
        .rsplit_once(" (BuildId: ")
        .map_or(text, |(text, _)| text);
    let (text, module) = split_module(text);
    let (function, place) = match text.strip_suffix(" <null>") {
        Some(function) => (function, ""),
        None => split_place(text.trim(), module.is_some()),
    };
    let (file, line) = split_number(place);
    let (file, line) = match split_number(file) {
        (file, Some(line)) => (file, Some(line)),
        _ => (file, line),
    };
    let known = |text: &str| (!matches!(text, "" | "<null>" | "??")).then(|| text.to_owned());
    let file = known(file);
    Frame {
        function: known(function),
        line: line.filter(|line| *line > 0),
        module: module.filter(|_| file.is_none()).map(str::to_owned),
        file,
        ..Frame::default()
    }
}

fn split_module(text: &str) -> (&str, Option<&str>) {
    let inner = text.strip_suffix(')').filter(|inner| {
        let offset = inner.rsplit_once("+0x").map(|(_, offset)| offset);
        offset.is_some_and(|offset| offset.bytes().all(|byte| byte.is_ascii_hexdigit()))
            || inner.ends_with("<unknown module>")
    });
    let split = inner.and_then(|inner| {
        let at = inner.find(" (/").or_else(|| inner.rfind(" ("))?;
        Some((&inner[..at], Some(&inner[at + 2..])))
    });
    split.unwrap_or((text, None))
}

/// Both the function and the path may hold spaces.
fn split_place(text: &str, has_module: bool) -> (&str, &str) {
    if text.starts_with('/') {
        return ("", text);
    }
    let starts_path = |at: &usize| {
        let rooted = ["/", "./", "../"]
            .iter()
            .any(|start| text[at + 1..].starts_with(start));
        // As in `call<(lambda at /src/a.cpp:3:4)>`.
        rooted && !text[..*at].ends_with(" at")
    };
    let mut spaces = text.match_indices(' ').map(|(at, _)| at);
    let at = spaces.find(starts_path).or_else(|| {
        let at = text.rfind(' ')?;
        (!has_module || split_number(&text[at..]).1.is_some()).then_some(at)
    });
    at.map_or((text, ""), |at| (&text[..at], &text[at + 1..]))
}

fn split_number(text: &str) -> (&str, Option<u32>) {
    text.rsplit_once(':')
        .and_then(|(rest, number)| Some((rest, Some(number.parse().ok()?))))
        .unwrap_or((text, None))
}
