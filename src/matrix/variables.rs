//! `${VAR}` and `${VAR:-default}`, as in a shell. `$${` is a plain `${`.

use std::collections::HashMap;

use super::mistake::Mistake;

const MAX_NESTING: usize = 8;

pub enum Fault {
    /// Wrong on every machine.
    Malformed(Mistake),
    Unset(Mistake),
}

pub fn expand(text: &str, variables: &HashMap<String, String>) -> Result<String, Fault> {
    expand_within(text, variables, MAX_NESTING)
}

fn expand_within(
    mut text: &str,
    variables: &HashMap<String, String>,
    levels: usize,
) -> Result<String, Fault> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        expanded += before;
        if before.ends_with('$') {
            expanded.push('{');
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
        match (variables.get(name), default) {
            (Some(value), None) => expanded += value,
            (Some(value), _) if !value.is_empty() => expanded += value,
            (_, Some(_)) if levels == 0 => return Err(malformed("defaults nest too deeply")),
            (_, Some(default)) => expanded += &expand_within(default, variables, levels - 1)?,
            (None, None) => return Err(unset(name)),
        }
        text = &after[end + 1..];
    }
    Ok(expanded + text)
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
