//! YAML to a tree in which every scalar is the text that was typed, with its place.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Error, Location, MessageFormatter, Spanned, UserMessageFormatter};

use super::mistake::{Mistake, Place};

const MAX_DEPTH: usize = 32;
const MAX_ALIASES: usize = 50_000;
/// With every alias expanded.
const MAX_NODES: usize = 500_000;

#[derive(Debug)]
pub struct Node {
    pub place: Place,
    pub shape: Shape,
}

#[derive(Debug)]
pub enum Shape {
    /// Nothing, `~` or `null`.
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug)]
pub struct Entry {
    pub key: String,
    pub place: Place,
    pub value: Node,
}

pub fn parse(text: &str) -> Result<Node, Mistake> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        reject_unsupported_tags: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_aliases: MAX_ALIASES,
            max_merge_keys: MAX_ALIASES,
            max_nodes: MAX_NODES,
            // Hundreds of lanes may well share one anchor.
            enforce_alias_anchor_ratio: false,
        },
    };
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(root) => Ok(node(root, text)),
        Err(error) => Err(explain(&error, text)),
    }
}

fn explain(error: &Error, text: &str) -> Mistake {
    let place = error.location().map(place).unwrap_or_default();
    let line = text.lines().nth(place.line.saturating_sub(1)).unwrap_or("");
    let mistake = match error.original_error() {
        Error::DuplicateMappingKey { key: Some(key), .. } => {
            Mistake::new(format!("the key `{key}` is repeated")).cure("keep one, or rename one")
        }
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            Mistake::new("the matrix is past a limit on nesting, aliases or size").cure(format!(
                "stay within {MAX_DEPTH} levels, {MAX_ALIASES} aliases, \
                 and {MAX_NODES} keys and values with the aliases expanded"
            ))
        }
        Error::MultipleDocuments { .. } => Mistake::new("the matrix has a second YAML document")
            .cure("remove the `---` between them"),
        other => {
            let message = UserMessageFormatter.format_message(other);
            let mistake = Mistake::new(format!("the matrix is not valid YAML: {message}"));
            if line.starts_with('\t') {
                mistake.cure("indent with spaces, not tabs")
            } else if line.contains(['$', '*', '\\', '>', '!']) {
                mistake.cure("put a regex, a glob, a comparison or a ${VARIABLE} in single quotes")
            } else {
                mistake
            }
        }
    };
    mistake.at(place)
}

fn place(location: Location) -> Place {
    Place {
        line: location.line() as usize,
        column: location.column() as usize,
    }
}

fn node(raw: Spanned<Raw>, text: &str) -> Node {
    let entry = |(key, value): (Spanned<String>, _)| Entry {
        key: key.value,
        place: place(key.defined),
        value: node(value, text),
    };
    let shape = match raw.value {
        Raw::Null => Shape::Null,
        Raw::Text(text) => Shape::Text(text),
        Raw::Inferred => {
            let span = raw.defined.span();
            let start = span.byte_offset().unwrap_or(0) as usize;
            let end = start + span.byte_len().unwrap_or(0) as usize;
            let typed = text.get(start..end).unwrap_or("");
            Shape::Text(typed.trim_matches(['"', '\'']).into())
        }
        Raw::List(items) => Shape::List(items.into_iter().map(|item| node(item, text)).collect()),
        Raw::Map(entries) => Shape::Map(entries.into_iter().map(entry).collect()),
    };
    let place = place(raw.defined);
    Node { place, shape }
}

enum Raw {
    Null,
    Text(String),
    /// YAML saw a number or a boolean. Only the source tells `3.20` from `3.2`.
    Inferred,
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! inferred {
    ($($method:ident($type:ty)),*) => {
        $(fn $method<E>(self, _: $type) -> Result<Raw, E> {
            Ok(Raw::Inferred)
        })*
    };
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value, a list or a map")
    }

    inferred! {
        visit_bool(bool), visit_f64(f64),
        visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128)
    }

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Raw, E> {
        Ok(Raw::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Raw, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Raw, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Raw::Map)
    }
}
