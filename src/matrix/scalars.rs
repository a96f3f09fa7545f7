//! The kinds of single value in a matrix, and what each accepts.

use std::path::PathBuf;
use std::time::Duration;

use path_clean::PathClean;
use regex::Regex;
use schemars::{Schema, json_schema};

use super::mistake::Mistake;
use super::read::{Context, Scalar};
use crate::model::Sanitizer;

fn not_a(thing: &str, text: &str, cure: &str) -> Mistake {
    Mistake::new(format!("`{text}` is not {thing}")).cure(cure)
}

pub fn words(text: &str) -> Result<Vec<String>, Mistake> {
    let words = text.split([',', ' ', '\n']).filter(|word| !word.is_empty());
    Ok(words.map(String::from).collect())
}

/// The schema of a value that is one of `names`, or comes from a variable.
pub fn one_of(names: &[&str]) -> Schema {
    json_schema!({ "anyOf": [{ "enum": names }, { "type": "string", "pattern": "\\$\\{|[, ]" }] })
}

impl Scalar for String {
    fn parse(text: &str, _: &Context) -> Result<Self, Mistake> {
        Ok(text.into())
    }
}

impl Scalar for bool {
    fn parse(text: &str, _: &Context) -> Result<Self, Mistake> {
        match text.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(not_a("a switch", text, "write `true` or `false`")),
        }
    }
}

impl Scalar for u64 {
    fn parse(text: &str, _: &Context) -> Result<Self, Mistake> {
        let count = text.replace('_', "").parse().ok().filter(|&n| n > 0);
        count.ok_or_else(|| not_a("a count", text, "write a whole number, 1 or more"))
    }

    fn schema() -> Schema {
        json_schema!({ "type": ["integer", "string"], "minimum": 1 })
    }
}

impl Scalar for f64 {
    fn parse(text: &str, _: &Context) -> Result<Self, Mistake> {
        let factor = text.parse().ok().filter(|&n| n > 0.0 && n <= 1e4);
        let cure = "write a number above 0 and up to 10000, such as 3 or 1.5";
        factor.ok_or_else(|| not_a("a factor", text, cure))
    }

    fn schema() -> Schema {
        json_schema!({ "type": ["number", "string"], "exclusiveMinimum": 0 })
    }
}

/// Seconds, or a number with a unit.
pub fn duration(text: &str) -> Result<Duration, String> {
    match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    }
}

impl Scalar for Duration {
    fn parse(text: &str, _: &Context) -> Result<Self, Mistake> {
        // Catches `15M`, which is fifteen months.
        const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);
        let time = duration(text).ok();
        let cure = "write a time above 0 and up to 30 days, such as 90s, 15m or 1h30m";
        time.filter(|time| !time.is_zero() && *time <= LONGEST)
            .ok_or_else(|| not_a("a duration", text, cure))
    }
}

#[derive(Clone, Debug)]
pub struct Bytes(pub u64);

impl Scalar for Bytes {
    fn parse(text: &str, _: &Context) -> Result<Self, Mistake> {
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit: f64 = match text[number.len()..].to_lowercase().as_str() {
            "k" | "ki" | "kib" => 2_f64.powi(10),
            "m" | "mi" | "mib" => 2_f64.powi(20),
            "g" | "gi" | "gib" => 2_f64.powi(30),
            "t" | "ti" | "tib" => 2_f64.powi(40),
            "kb" => 1e3,
            "mb" => 1e6,
            "gb" => 1e9,
            "tb" => 1e12,
            _ => 0.0,
        };
        match number.trim().parse::<f64>() {
            Ok(number) if number * unit >= 1.0 => Ok(Self((number * unit) as u64)),
            _ => Err(not_a("a size", text, "give a unit, as in 512MiB or 4GiB")),
        }
    }
}

impl Scalar for Regex {
    fn parse(text: &str, context: &Context) -> Result<Self, Mistake> {
        if let Some(regex) = context.regexes.borrow().get(text) {
            return Ok(regex.clone());
        }
        let regex = Regex::new(text).map_err(|error| {
            let error = error.to_string();
            let why = error.rsplit("error: ").next().unwrap_or_default();
            let cure = if text.starts_with('*') {
                "write `.*` for any text"
            } else {
                "put `\\` before a character that stands for itself, within single quotes"
            };
            not_a(&format!("a valid regex: {why}"), text, cure)
        })?;
        let mut regexes = context.regexes.borrow_mut();
        Ok(regexes.entry(text.into()).or_insert(regex).clone())
    }
}

impl Scalar for PathBuf {
    fn parse(text: &str, context: &Context) -> Result<Self, Mistake> {
        Ok(context.root.join(text).clean())
    }
}

/// A path, or a name to look up on `PATH`.
#[derive(Clone, Debug)]
pub struct Program(pub PathBuf);

impl Scalar for Program {
    fn parse(text: &str, context: &Context) -> Result<Self, Mistake> {
        if text.contains('/') {
            return PathBuf::parse(text, context).map(Self);
        }
        Ok(Self(text.into()))
    }
}

impl Scalar for Sanitizer {
    fn parse(text: &str, _: &Context) -> Result<Self, Mistake> {
        if let Some(sanitizer) = Self::ALL.into_iter().find(|s| s.name() == text) {
            return Ok(sanitizer);
        }
        let mistake = Mistake::unknown("sanitizer", text, Self::ALL.map(Self::name));
        let meant = (Self::ALL.into_iter()).find(|s| s.runtime().eq_ignore_ascii_case(text));
        Err(match meant {
            Some(meant) => mistake.cure(format!("did you mean `{meant}`?")),
            None => mistake,
        })
    }

    fn split(text: &str) -> Result<Vec<String>, Mistake> {
        words(text)
    }

    fn schema() -> Schema {
        one_of(&Self::ALL.map(Self::name))
    }
}

/// Declares a kind of text, with how one string of several splits and what each must be like.
macro_rules! text {
    ($(#[$doc:meta])* $name:ident, $split:expr, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name(pub String);

        impl Scalar for $name {
            fn parse(text: &str, _: &Context) -> Result<Self, Mistake> {
                $check(text).map(|()| Self(text.into()))
            }

            fn split(text: &str) -> Result<Vec<String>, Mistake> {
                $split(text)
            }
        }

        impl From<$name> for String {
            fn from(text: $name) -> Self {
                text.0
            }
        }
    };
}

text!(Name, words, check_name);
text!(Word, words, check_word);
text!(Package, words, check_package);
text!(Kind, commas, check_kind);
text!(Label, commas, |_| Ok(()));
text!(Flag, shell_words, |_| Ok(()));

fn commas(text: &str) -> Result<Vec<String>, Mistake> {
    let items = text.split([',', ';']).map(str::trim);
    Ok(items.filter(|i| !i.is_empty()).map(String::from).collect())
}

fn shell_words(text: &str) -> Result<Vec<String>, Mistake> {
    let cure = "close the quote, or write a list with one argument an item";
    shlex::split(text).ok_or_else(|| not_a("a command line", text, cure))
}

/// Names become folders, arguments and the names of CI artifacts.
pub fn check_name(text: &str) -> Result<(), Mistake> {
    let is_safe = text.len() <= 100
        && text.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && (text.chars()).all(|c| c.is_alphanumeric() || "-_.+".contains(c));
    let cure = "start with a letter or a digit, and use at most 100 of those and `-_.+`";
    (is_safe.then_some(())).ok_or_else(|| not_a("a usable name", text, cure))
}

fn check_word(text: &str) -> Result<(), Mistake> {
    let cure = "a name cannot start with `-`";
    (!text.starts_with('-'))
        .then_some(())
        .ok_or_else(|| not_a("a name", text, cure))
}

/// Installers run as root, and take options, files, URLs and (apt, with a last `-`) removals.
/// Package managers also take options, files, patterns, channels and, after a `-`, removals.
fn check_package(text: &str) -> Result<(), Mistake> {
    const ENDINGS: [&str; 9] = [
        "-", ".deb", ".rpm", ".conda", ".bz2", ".yml", ".yaml", ".txt", ".lock",
    ];
    let name = text.split(['=', '<', '>']).next().unwrap_or(text);
    let is_name = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && (text.chars()).all(|c| c.is_ascii_alphanumeric() || "-_.+:=~<>*()".contains(c))
        && !text.contains("::")
        && !name.contains('*')
        && !ENDINGS.iter().any(|end| text.ends_with(end));
    let cure = "give one name an item, such as `libssl-dev`, and no option, file or channel";
    (is_name.then_some(())).ok_or_else(|| not_a("a package name", text, cure))
}

fn check_kind(text: &str) -> Result<(), Mistake> {
    let kind = text.to_lowercase().replace([' ', '_'], "-");
    let cure = format!("did you mean `{kind}`?");
    ((kind == text).then_some(())).ok_or_else(|| not_a("a kind of report", text, &cure))
}
