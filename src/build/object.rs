//! What an object file's symbols say about it.

use std::fs::File;
use std::path::Path;

use object::{Object, ObjectSection, ObjectSymbol, ReadCache, SectionKind};

use crate::model::Sanitizer;

#[derive(Clone, Copy, Debug, Default)]
pub struct Symbols {
    /// `None` where symbols cannot tell: under UBSan or LSan alone, with LTO, or with no code.
    pub instrumented: Option<bool>,
    pub defines_malloc: bool,
    pub calls_cxx_library: bool,
}

/// Throwing and starting up write nothing that instrumented code goes on to read.
fn is_cxx_library_call(name: &str) -> bool {
    ["_ZSt", "_ZNS", "_ZNKS"]
        .iter()
        .any(|start| name.starts_with(start))
        && !["__throw_", "terminate", "ios_base"]
            .iter()
            .any(|part| name.contains(part))
}

pub fn read(path: &Path, sanitizers: &[Sanitizer]) -> Option<Symbols> {
    let data = ReadCache::new(File::open(path).ok()?);
    let Ok(elf) = object::File::parse(&data) else {
        return Some(Symbols::default());
    };
    let mut markers: Vec<_> = sanitizers
        .iter()
        .filter(|each| !matches!(each, Sanitizer::Undefined | Sanitizer::Leak))
        .map(|each| format!("__{}_init", each.runtime()))
        .collect();
    let has_code = elf
        .sections()
        .any(|each| each.kind() == SectionKind::Text && each.size() > 0);
    let can_tell = has_code && !markers.is_empty();
    let mut symbols = Symbols::default();
    for symbol in elf.symbols().filter(|symbol| symbol.is_global()) {
        let name = symbol.name().unwrap_or_default();
        if symbol.is_undefined() {
            markers.retain(|marker| marker != name);
            symbols.calls_cxx_library |= is_cxx_library_call(name);
        } else {
            symbols.defines_malloc |= name == "malloc";
        }
    }
    symbols.instrumented = can_tell.then_some(markers.is_empty());
    Some(symbols)
}
