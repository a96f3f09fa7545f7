//! Matches a test's regexes against its output as it comes, so that none of it need be kept.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};

use super::cmake_regex;
use super::listing::Test;

/// Compiled once, since discovery gives thousands of tests the same regex.
#[derive(Default)]
pub struct Patterns(RefCell<HashMap<Vec<String>, Option<Rc<DFA>>>>);

impl Patterns {
    /// As in ctest, an invalid pattern never matches.
    fn any_of(&self, patterns: &[String]) -> Search {
        if patterns.is_empty() {
            return Search::Over(false);
        }
        let mut compiled = self.0.borrow_mut();
        // Each test may have a regex of its own.
        if compiled.len() > 1000 {
            compiled.clear();
        }
        let dfa = compiled.entry(patterns.into()).or_insert_with(|| {
            let valid = patterns
                .iter()
                .filter_map(|each| cmake_regex::translate(each).ok());
            let dfa = DFA::builder()
                .configure(DFA::config().skip_cache_capacity_check(true))
                .syntax(syntax::Config::new().utf8(false))
                .thompson(thompson::Config::new().utf8(false))
                .build_many(&valid.collect::<Vec<_>>());
            dfa.ok().map(Rc::new)
        });
        let start = dfa.clone().and_then(|dfa| {
            let mut cache = Box::new(dfa.create_cache());
            let state = dfa.start_state(&mut cache, &start::Config::new()).ok()?;
            Some(Search::Open(dfa, cache, state))
        });
        start.unwrap_or(Search::Over(false))
    }
}

enum Search {
    Open(Rc<DFA>, Box<Cache>, LazyStateID),
    Over(bool),
}

impl Search {
    fn feed(&mut self, bytes: &[u8]) {
        let Self::Open(dfa, cache, state) = self else {
            return;
        };
        for &byte in bytes {
            *state = (dfa.next_state(cache, *state, byte)).expect("the search never gives up");
            if state.is_match() || state.is_dead() {
                *self = Self::Over(state.is_match());
                return;
            }
        }
    }

    fn finish(&mut self) -> bool {
        match self {
            Self::Open(dfa, cache, state) => {
                (dfa.next_eoi_state(cache, *state)).is_ok_and(|state| state.is_match())
            }
            Self::Over(matched) => *matched,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Matched {
    pub pass: bool,
    pub fail: bool,
    pub skip: bool,
}

pub struct Watch {
    /// For the pass, fail, skip and timeout regexes.
    searches: [Search; 4],
    last: u8,
}

impl Watch {
    pub fn new(test: &Test, patterns: &Patterns) -> Self {
        let lists = [
            &test.pass_regex,
            &test.fail_regex,
            &test.skip_regex,
            &test.timeout_regex,
        ];
        Self {
            searches: lists.map(|list| patterns.any_of(list)),
            last: b'\n',
        }
    }

    fn search(&mut self, bytes: &[u8]) {
        self.searches.iter_mut().for_each(|each| each.feed(bytes));
    }

    /// ctest reads CRLF as LF, so a CR waits for the byte after it.
    pub fn feed(&mut self, bytes: &[u8]) {
        if self
            .searches
            .iter()
            .all(|each| matches!(each, Search::Over(_)))
        {
            return;
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\r') {
            if self.last == b'\r' && piece[0] != b'\n' {
                self.search(b"\r");
            }
            self.search(piece.strip_suffix(b"\r").unwrap_or(piece));
            self.last = piece[piece.len() - 1];
        }
    }

    /// True once, when `TIMEOUT_AFTER_MATCH` has matched.
    pub fn take_timeout_match(&mut self) -> bool {
        let matched = matches!(self.searches[3], Search::Over(true));
        if matched {
            self.searches[3] = Search::Over(false);
        }
        matched
    }

    /// ctest ends the last line.
    pub fn finish(&mut self) -> Matched {
        match std::mem::replace(&mut self.last, b'\n') {
            b'\n' => {}
            b'\r' => self.search(b"\r\n"),
            _ => self.search(b"\n"),
        }
        let [pass, fail, skip, _] = self.searches.each_mut().map(Search::finish);
        Matched { pass, fail, skip }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_across_any_cut_of_the_output() {
        let test = Test {
            pass_regex: vec!["(".into(), "^one\ntw.*ee\n$".into()],
            fail_regex: vec!["\r\n".into(), "three$".into()],
            skip_regex: vec!["o\rt".into()],
            ..Test::default()
        };
        let patterns = Patterns::default();
        for size in 1..16 {
            let mut watch = Watch::new(&test, &patterns);
            b"one\r\ntwo\rthree"
                .chunks(size)
                .for_each(|chunk| watch.feed(chunk));
            let Matched { pass, fail, skip } = watch.finish();
            assert_eq!((pass, fail, skip), (true, false, true));
        }
    }
}
