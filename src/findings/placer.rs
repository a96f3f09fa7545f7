//! Ties a report to the project's code.

use std::path::{Path, PathBuf};

use regex::Regex;

use super::identity::{Identity, SourceLines};
use super::names;
use super::paths::{Folders, Owner};
use super::report::{self, Report};
use crate::model::{Finding, Frame, Stack};

#[derive(Debug)]
pub struct Placer {
    pub(super) folders: Folders,
    wrappers: Vec<Regex>,
    lines: SourceLines,
}

impl Placer {
    /// Sources in `builds` count as the project's only in a stack that has no other.
    pub fn new(root: &Path, builds: &[PathBuf], wrappers: &[Regex]) -> Self {
        Self {
            folders: Folders::new(root, builds),
            wrappers: wrappers.to_vec(),
            lines: SourceLines::default(),
        }
    }

    /// `source` gives the text of a whole file. It is asked once for each line that places a bug.
    pub fn finding(
        &self,
        report: &Report,
        exists: &dyn Fn(&Path) -> bool,
        source: &dyn Fn(&Path) -> Option<String>,
    ) -> Finding {
        let mut stacks = report.stacks.clone();
        if let Some((text, line)) = &report.headline.location {
            add_location(&mut stacks, self.folders.path_ending(text, exists), *line);
        }
        for stack in &mut stacks {
            self.claim(stack, report.headline.runtime_error, exists);
        }
        let site = stacks
            .iter()
            .find_map(|stack| Some(&stack.frames[self.placing_frame(stack)?]));
        let identity = Identity {
            placer: self,
            report,
            stacks: &stacks,
            exists,
            line: &|file, line| self.lines.get(self.folders.absolute(file), line, source),
        };
        Finding {
            id: identity.id(),
            kind: report.kind.clone(),
            file: site.and_then(|frame| frame.file.clone()),
            line: site.and_then(|frame| frame.line),
            function: site.and_then(|frame| frame.function.as_deref().map(names::qualified)),
            message: report.message.clone(),
            stacks,
            ..Finding::default()
        }
    }

    /// The first project frame past any wrappers, in a stack of a finding.
    pub fn placing_frame(&self, stack: &Stack) -> Option<usize> {
        let frames = &stack.frames;
        let first = frames.iter().position(|frame| frame.project)?;
        // A bug in an allocator's own code is the allocator's.
        let allocates = frames[..first].iter().any(names::is_allocator);
        let in_primitive = frames[..first].iter().any(names::is_synchroniser);
        let mut own = (first..frames.len())
            .filter(|at| frames[*at].project && !names::is_thunk(&frames[*at]))
            .peekable();
        while let Some(at) = own.next() {
            let frame = &frames[at];
            // Likewise a plain race in a lock that a test calls directly.
            let serves_library = own.peek().is_some_and(|next| {
                !names::is_test(&frames[*next]) && names::short(&frames[*next]) != "main"
            });
            let synchronises = in_primitive || (report::is_racing(stack) && serves_library);
            let is_wrapper = (allocates && names::is_allocator(frame))
                || (synchronises && names::is_synchroniser(frame))
                || self.is_listed(frame);
            if !is_wrapper {
                return Some(at);
            }
        }
        Some(first)
    }

    pub(super) fn is_listed(&self, frame: &Frame) -> bool {
        let Some(function) = frame
            .function
            .as_ref()
            .filter(|_| !self.wrappers.is_empty())
        else {
            return false;
        };
        let forms = [function, &names::qualified(function), &names::short(frame)];
        (self.wrappers.iter()).any(|wrapper| forms.iter().any(|form| wrapper.is_match(form)))
    }

    /// Marks the project's frames and shortens their paths.
    fn claim(&self, stack: &mut Stack, runtime_error: bool, exists: &dyn Fn(&Path) -> bool) {
        stack.frames.retain(|frame| !names::is_injected(frame));
        let mut built = Vec::new();
        for (at, frame) in stack.frames.iter_mut().enumerate() {
            let Some(file) = &frame.file else { continue };
            let (owner, file) = self.folders.resolve(file, exists);
            frame.file = Some(file);
            match owner {
                Owner::Project => frame.project = true,
                Owner::Build(_) => built.push(at),
                Owner::Other => {}
            }
        }
        if stack.frames.iter().any(|frame| frame.project) {
            // Undefined behaviour is where it is, whoever calls it.
            built.retain(|at| runtime_error && *at == 0);
        }
        for at in built {
            stack.frames[at].project = true;
        }
    }
}

/// UBSan names a location even where it prints no stack, or one without symbols.
fn add_location(stacks: &mut Vec<Stack>, file: &str, line: u32) {
    if stacks.is_empty() {
        stacks.push(Stack {
            title: report::UNTITLED.into(),
            primary: true,
            frames: Vec::new(),
        });
    }
    let frames = &mut stacks[0].frames;
    frames.retain(|frame| !names::is_runtime(frame));
    match frames.first_mut() {
        Some(top) if top.file.is_some() && file.ends_with(names::file_name(top)) => {
            top.line = Some(line);
        }
        _ => frames.insert(
            0,
            Frame {
                file: Some(file.into()),
                line: Some(line),
                ..Frame::default()
            },
        ),
    }
}
