//! `${VAR}` and `${VAR:-default}`, as in a shell. `$${` is a plain `${`.

use std::collections::HashMap;

use super::mistake::Mistake;

const MAX_NESTING: usize = 8;

pub enum Fault {
    /// Wrong on every machine.
    Malformed(Mistake),
    Unset(Mistake),
}

/// No value and no environment holds a NUL, so it can mark where a variable stood.
const HOLE: &str = "\0";

pub type Split = fn(&str) -> Result<Vec<String>, Mistake>;

#[derive(Default)]
pub struct Expanded {
    template: String,
    values: Vec<String>,
}

impl Expanded {
    pub fn text(&self) -> String {
        fill(&self.template, &mut self.values.iter())
    }

    /// A variable that stands alone may hold several items. One inside an item stays in it,
    /// so that `-I${SDK}` survives a space in the path.
    pub fn items(&self, split: Split) -> Result<Vec<String>, Mistake> {
        let (mut values, mut items) = (self.values.iter(), Vec::new());
        for item in split(&self.template)? {
            let filled = fill(&item, &mut values);
            items.extend(if item == HOLE {
                split(&filled)?
            } else {
                vec![filled]
            });
        }
        Ok(items)
    }
}

fn fill<'a>(template: &str, values: &mut impl Iterator<Item = &'a String>) -> String {
    let mut parts = template.split(HOLE);
    let first = parts.next().unwrap_or_default().to_owned();
    parts
        .zip(values)
        .fold(first, |text, (part, value)| text + value + part)
}

pub fn expand(text: &str, variables: &HashMap<String, String>) -> Result<Expanded, Fault> {
    expand_within(text, variables, MAX_NESTING)
}

fn expand_within(
    mut text: &str,
    variables: &HashMap<String, String>,
    levels: usize,
) -> Result<Expanded, Fault> {
    let mut expanded = Expanded::default();
    while let Some((before, after)) = text.split_once("${") {
        expanded.template += before;
        if before.ends_with('$') {
            expanded.template.push('{');
            text = after;
            continue;
        }
        let end = closing_brace(after).ok_or_else(|| malformed("`${` is never closed"))?;
        let inside = &after[..end];
        let (name, default) = match inside.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (inside, None),
        };
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(malformed(&format!("`${{{inside}}}` is not a variable")));
        }
        expanded.template += HOLE;
        expanded.values.push(match (variables.get(name), default) {
            (Some(value), _) if !value.is_empty() || default.is_none() => value.clone(),
            (_, Some(_)) if levels == 0 => return Err(malformed("defaults nest too deeply")),
            (_, Some(default)) => expand_within(default, variables, levels - 1)?.text(),
            (_, None) => return Err(unset(name)),
        });
        text = &after[end + 1..];
    }
    expanded.template += text;
    Ok(expanded)
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}

fn malformed(cause: &str) -> Fault {
    let cure = "write `${NAME}` or `${NAME:-default}`, or `$${` for a plain `${`";
    Fault::Malformed(Mistake::new(cause).cure(cure))
}

fn unset(name: &str) -> Fault {
    let cure = if name.ends_with("_SOURCE_DIR") || name == "sourceDir" {
        "the project's root is `${LANES_ROOT}`".into()
    } else {
        format!("set it in the environment, or give a default: `${{{name}:-value}}`")
    };
    Fault::Unset(Mistake::new(format!("the variable `{name}` is not set")).cure(cure))
}
