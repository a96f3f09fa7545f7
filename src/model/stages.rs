//! Times a lane's stages, and announces each.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use super::{Emit, Event, Stage, StageTime};

pub struct Stages<'a> {
    pub emit: Emit<'a>,
    current: Cell<Option<(Stage, Instant)>>,
    times: RefCell<Vec<StageTime>>,
}

impl<'a> Stages<'a> {
    pub fn new(emit: Emit<'a>) -> Self {
        let (current, times) = Default::default();
        Self {
            emit,
            current,
            times,
        }
    }

    pub fn start(&self, stage: Stage) {
        self.current.set(Some((stage, Instant::now())));
        (self.emit)(Event::StageStarted(stage));
    }

    pub fn finish(&self, ok: bool, summary: &str) {
        if let Some((stage, started)) = self.current.take() {
            let elapsed = started.elapsed();
            let seconds = elapsed.as_secs_f64();
            self.times.borrow_mut().push(StageTime { stage, seconds });
            (self.emit)(Event::StageFinished {
                elapsed,
                ok,
                summary,
            });
        }
    }

    /// A stage that is still open was cut short.
    pub fn close(self) -> Vec<StageTime> {
        self.finish(false, "");
        self.times.into_inner()
    }
}
