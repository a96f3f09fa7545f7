//! Maps with fixed keys.

use super::mistake::Mistake;
use super::read::Context;
use super::yaml::Entry;

/// `section!` implements it.
pub trait Section: Default {
    fn keys() -> Vec<&'static str>;

    /// Whether the key is one of this section's.
    fn set(&mut self, entry: &Entry, context: &Context) -> Result<bool, Mistake>;

    fn from_entries<'a>(
        entries: impl IntoIterator<Item = &'a Entry>,
        context: &Context,
    ) -> Result<Self, Mistake> {
        let mut section = Self::default();
        for entry in entries {
            if !section.set(entry, context)? {
                return Err(Mistake::unknown("key", &entry.key, Self::keys()).at(entry.place));
            }
        }
        Ok(section)
    }
}

/// Declares a struct whose fields are the keys of a map, so that reading, merging and the
/// schema cannot disagree. `..field: Type` takes in the keys of another section.
macro_rules! section {
    ($(
        $(#[$about:meta])*
        struct $name:ident {
            $($(#[$doc:meta])* $field:ident: $type:ty,)*
            $(..$rest:ident: $more:ty)?
        }
    )*) => {$(
        #[derive(Clone, Debug, Default, schemars::JsonSchema)]
        $(#[$about])*
        #[schemars(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
            $(#[schemars(flatten)] pub $rest: $more,)?
        }

        impl Section for $name {
            fn keys() -> Vec<&'static str> {
                let own = vec![$(stringify!($field).trim_start_matches("r#")),*];
                [own $(, <$more>::keys())?].concat()
            }

            fn set(&mut self, entry: &Entry, context: &Context) -> Result<bool, Mistake> {
                $(if entry.key == stringify!($field).trim_start_matches("r#") {
                    self.$field = Read::read(&entry.value, context)?;
                    return Ok(true);
                })*
                Ok(false $(|| self.$rest.set(entry, context)?)?)
            }
        }

        impl Read for $name {
            fn read(node: &Node, context: &Context) -> Result<Self, Mistake> {
                Self::from_entries(entries(node)?, context)
            }
        }

        impl Merge for $name {
            fn merge(&mut self, over: &Self) {
                $(self.$field.merge(&over.$field);)*
                $(self.$rest.merge(&over.$rest);)?
            }
        }
    )*};
}

pub(super) use section;
