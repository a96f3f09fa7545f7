//! The shapes that a matrix is made of, and how each is read, merged and described.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;

use indexmap::IndexMap;
use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::mistake::{Mistake, Place};
use super::variables::{Expanded, Fault, Split, expand};
use super::yaml::{Entry, Node, Shape};

pub struct Context<'a> {
    pub root: &'a Path,
    pub variables: HashMap<String, String>,
    /// Aliases repeat a pattern many times, and compiling is slow.
    pub regexes: RefCell<HashMap<String, Regex>>,
}

pub trait Read: Sized {
    fn read(node: &Node, context: &Context) -> Result<Self, Mistake>;

    /// What a single value stands for where a list is expected.
    fn read_single(node: &Node, context: &Context) -> Result<Vec<Self>, Mistake> {
        Ok(vec![Self::read(node, context)?])
    }
}

/// Lays later settings over earlier ones.
pub trait Merge {
    fn merge(&mut self, over: &Self);
}

/// A type that is written as one scalar.
pub trait Scalar: Sized {
    fn parse(text: &str, context: &Context) -> Result<Self, Mistake>;

    /// The items in a text that stands for a list.
    fn split(text: &str) -> Result<Vec<String>, Mistake> {
        Ok(vec![text.into()])
    }

    fn schema() -> Schema {
        json_schema!({ "type": ["string", "number", "boolean"] })
    }
}

/// A scalar with its place. A fault that depends on the environment waits until the value is used.
#[derive(Clone, Debug)]
pub struct Value<T> {
    parsed: Result<T, Mistake>,
    pub place: Place,
}

impl<T> Value<T> {
    pub fn get(&self) -> Result<&T, Mistake> {
        self.parsed.as_ref().map_err(|m| m.clone().at(self.place))
    }

    pub fn known(&self) -> Option<&T> {
        self.parsed.as_ref().ok()
    }
}

pub fn one<T: Clone>(value: &Option<Value<T>>) -> Result<Option<T>, Mistake> {
    value.as_ref().map(|v| v.get().cloned()).transpose()
}

pub fn all<T: Clone + Into<U>, U>(list: &List<Value<T>>) -> Result<Vec<U>, Mistake> {
    list.0.iter().map(|v| Ok(v.get()?.clone().into())).collect()
}

impl<T: Scalar> Value<T> {
    fn read_each(node: &Node, context: &Context, split: Split) -> Result<Vec<Self>, Mistake> {
        let place = node.place;
        let typed = match &node.shape {
            Shape::Null => "",
            Shape::Text(text) if !text.contains('\0') => text,
            Shape::Text(_) => return Err(Mistake::new("a value holds a NUL byte").at(place)),
            _ => return Err(misshapen("a single value", node)),
        };
        let parse = |expanded: Expanded| -> Result<Vec<T>, Mistake> {
            let items = expanded.items(split)?;
            items.iter().map(|item| T::parse(item, context)).collect()
        };
        let parsed = match expand(typed, &context.variables) {
            Ok(plain) if plain.text() == typed => Ok(parse(plain).map_err(|m| m.at(place))?),
            Ok(expanded) => parse(expanded),
            Err(Fault::Unset(mistake)) => Err(mistake),
            Err(Fault::Malformed(mistake)) => return Err(mistake.at(place)),
        };
        let value = |parsed| Self { parsed, place };
        Ok(match parsed {
            Ok(items) => items.into_iter().map(Ok).map(value).collect(),
            Err(mistake) => vec![value(Err(mistake))],
        })
    }
}

impl<T: Scalar> Read for Value<T> {
    fn read(node: &Node, context: &Context) -> Result<Self, Mistake> {
        Ok(Self::read_each(node, context, |text| Ok(vec![text.into()]))?.remove(0))
    }

    fn read_single(node: &Node, context: &Context) -> Result<Vec<Self>, Mistake> {
        Self::read_each(node, context, T::split)
    }
}

impl<T: Scalar> JsonSchema for Value<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Value".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        T::schema()
    }
}

/// Lets `${NAME:-}` switch a setting or an item off.
fn is_blank(node: &Node, context: &Context) -> bool {
    match &node.shape {
        Shape::Null => true,
        Shape::Text(text) if !text.contains('\0') => {
            expand(text, &context.variables).is_ok_and(|e| e.text().is_empty())
        }
        _ => false,
    }
}

impl<T: Read> Read for Option<T> {
    fn read(node: &Node, context: &Context) -> Result<Self, Mistake> {
        let is_set = !is_blank(node, context);
        is_set.then(|| T::read(node, context)).transpose()
    }
}

impl<T: Clone> Merge for Option<T> {
    fn merge(&mut self, over: &Self) {
        if over.is_some() {
            self.clone_from(over);
        }
    }
}

/// Merges by appending. An `Option` of one merges by replacement.
#[derive(Clone, Debug)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Read> Read for List<T> {
    fn read(node: &Node, context: &Context) -> Result<Self, Mistake> {
        let items = match &node.shape {
            Shape::List(items) => (items.iter())
                .filter(|item| !is_blank(item, context))
                .map(|item| T::read(item, context))
                .collect::<Result<_, _>>()?,
            _ if is_blank(node, context) => Vec::new(),
            _ => T::read_single(node, context)?,
        };
        Ok(Self(items))
    }
}

impl<T: Clone> Merge for List<T> {
    fn merge(&mut self, over: &Self) {
        self.0.extend_from_slice(&over.0);
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "List".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [{ "type": "array", "items": item }, item] })
    }
}

/// The value under a key that the user chose, and the place of that key.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(transparent)]
pub struct Keyed<T> {
    pub value: T,
    #[schemars(skip)]
    pub place: Place,
}

pub type Table<T> = IndexMap<String, Keyed<T>>;

impl<T: Read> Read for Table<T> {
    fn read(node: &Node, context: &Context) -> Result<Self, Mistake> {
        let read = |Entry { key, place, value }: &Entry| {
            let place = *place;
            if key.is_empty() || key.contains(|c: char| c == '=' || c.is_control()) {
                let mistake = Mistake::new(format!("`{key}` cannot be a name"));
                return Err(mistake.cure("write `NAME: value`").at(place));
            }
            // In braces, YAML reads `{ A:1 }` and `{ A }` as keys with no value.
            if matches!(value.shape, Shape::Null) {
                let mistake = Mistake::new(format!("`{key}` has no value"));
                let cure = "write `NAME: value`, with a space; an empty value is \"\"";
                return Err(mistake.cure(cure).at(place));
            }
            let value = T::read(value, context)?;
            Ok((key.clone(), Keyed { value, place }))
        };
        entries(node)?.iter().map(read).collect()
    }
}

impl<T: Clone> Merge for Table<T> {
    fn merge(&mut self, over: &Self) {
        self.extend(over.clone());
    }
}

pub fn entries(node: &Node) -> Result<&[Entry], Mistake> {
    match &node.shape {
        Shape::Null => Ok(&[]),
        Shape::Map(entries) => Ok(entries),
        _ => Err(misshapen("a map of `key: value`", node)),
    }
}

fn misshapen(expected: &str, node: &Node) -> Mistake {
    let found = match &node.shape {
        Shape::Null => "nothing".into(),
        Shape::Text(text) => format!("`{text}`"),
        Shape::List(_) => "a list".into(),
        Shape::Map(_) => "a map".into(),
    };
    Mistake::new(format!("expected {expected}, but found {found}")).at(node.place)
}
