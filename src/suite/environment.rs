//! A test's `ENVIRONMENT` and `ENVIRONMENT_MODIFICATION`, applied as ctest applies them.

use std::collections::BTreeMap;

use super::listing::Test;

/// Changes to the inherited environment. `None` removes a variable.
pub type Changes = BTreeMap<String, Option<String>>;

pub fn of(test: &Test, inherited: impl Fn(&str) -> Option<String>) -> Result<Changes, String> {
    let mut declared = Changes::new();
    for entry in &test.environment {
        match entry.split_once('=') {
            Some((name, value)) => declared.insert(name.into(), Some(value.into())),
            None => declared.insert(entry.clone(), None),
        };
    }
    declared.remove("");
    let mut changes = declared.clone();
    for entry in &test.modifications {
        let invalid = || format!("its ENVIRONMENT_MODIFICATION `{entry}` is not valid");
        let (name, rest) = entry.split_once('=').ok_or_else(invalid)?;
        let (operation, value) = rest.split_once(':').ok_or_else(invalid)?;
        let within = |changes: &Changes| {
            changes
                .get(name)
                .cloned()
                .unwrap_or_else(|| inherited(name))
        };
        let old = within(&changes).unwrap_or_default();
        let gap = |separator| if old.is_empty() { "" } else { separator };
        let new = match operation {
            "reset" => within(&declared),
            "unset" => None,
            "set" => Some(value.into()),
            "string_append" => Some([&old, value].concat()),
            "string_prepend" => Some([value, &old].concat()),
            "path_list_append" => Some([&old, gap(":"), value].concat()),
            "path_list_prepend" => Some([value, gap(":"), &old].concat()),
            "cmake_list_append" => Some([&old, gap(";"), value].concat()),
            "cmake_list_prepend" => Some([value, gap(";"), &old].concat()),
            _ => return Err(invalid()),
        };
        changes.insert(name.into(), new);
    }
    Ok(changes)
}
