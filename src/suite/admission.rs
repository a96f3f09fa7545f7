//! Whether the machine has room for one more test. Pure.

/// However idle the tests are, each is a large process with sockets and files.
const MOST_PER_CORE: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub cores: usize,
    /// A hard cap, counted in `PROCESSORS`.
    pub jobs: Option<usize>,
}

/// What the machine is doing now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// The cores that the running tests use or wait for.
    pub demand: f64,
    /// Whether every core has work, whoever's it is.
    pub saturated: bool,
    /// The bytes to spare, once the running tests have grown as they are expected to.
    pub spare_memory: u64,
    /// What to allow for a test whose size is not known.
    pub usual_memory: u64,
}

/// What a test is expected to take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Need {
    pub processors: usize,
    pub alone: bool,
    pub cores: f64,
    /// It has been seen to sleep nearly all the time.
    pub sleeps: bool,
    pub memory: Option<u64>,
}

/// What the running tests have been promised.
#[derive(Clone, Copy, Debug, Default)]
pub struct Taken {
    pub tests: usize,
    pub processors: usize,
    /// The `PROCESSORS` of tests that ask for several. Those cores stay theirs, even when idle.
    pub reserved: usize,
    pub alone: bool,
}

impl Need {
    pub fn reserved(&self) -> usize {
        if self.processors > 1 {
            self.processors
        } else {
            0
        }
    }
}

pub fn admits(limits: Limits, taken: Taken, load: Load, need: Need) -> bool {
    if taken.tests == 0 {
        return true;
    }
    let processors = taken.processors + need.processors;
    let cap = limits
        .jobs
        .unwrap_or((limits.cores * MOST_PER_CORE).min(limits.cores + 200));
    if need.alone || taken.alone || processors > cap {
        return false;
    }
    let slots = limits.jobs.unwrap_or(limits.cores);
    if taken.reserved + need.reserved() > 0 && processors > slots {
        return false;
    }
    let cores = limits.cores as f64;
    let is_extra = processors > limits.cores;
    let memory = need
        .memory
        .unwrap_or(if is_extra { load.usual_memory } else { 0 });
    let has_cores = if need.sleeps {
        // One at a time may start up beside busy tests, from which it soon takes nothing.
        load.demand < cores + 1.0
    } else if is_extra {
        // Tests that hardly run lose nothing on a machine that others keep busy.
        (!load.saturated || load.demand < 0.5) && load.demand + need.cores / 2.0 <= cores
    } else {
        load.demand + (need.cores - 1.0).max(0.0) < cores - 0.1
    };
    has_cores && memory <= load.spare_memory
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO: Limits = Limits {
        cores: 2,
        jobs: None,
    };
    const ONE: Need = Need {
        processors: 1,
        alone: false,
        cores: 1.0,
        sleeps: false,
        memory: None,
    };

    fn running(tests: usize, demand: f64) -> (Taken, Load) {
        let taken = Taken {
            tests,
            processors: tests,
            ..Taken::default()
        };
        (
            taken,
            Load {
                demand,
                saturated: false,
                spare_memory: 1000,
                usual_memory: 100,
            },
        )
    }

    #[test]
    fn starts_more_while_cores_are_idle_and_fewer_while_they_are_busy() {
        let more = |tests, demand| {
            let (taken, load) = running(tests, demand);
            admits(TWO, taken, load, ONE)
        };
        assert!(more(1, 1.0) && more(20, 0.3) && more(0, 0.0));
        assert!(!more(2, 2.0), "two busy tests fill two cores");
        assert!(!more(1, 2.0), "and so does one with two busy threads");
        assert!(!more(64, 0.0));
        let sleeper = |(taken, load)| {
            admits(
                TWO,
                taken,
                load,
                Need {
                    sleeps: true,
                    ..ONE
                },
            )
        };
        assert!(sleeper(running(2, 2.0)) && !sleeper(running(3, 3.0)));
    }

    #[test]
    fn respects_other_load_memory_processors_and_the_cap() {
        let (taken, load) = running(4, 1.0);
        assert!(admits(TWO, taken, load, ONE));
        assert!(!admits(
            TWO,
            taken,
            Load {
                saturated: true,
                ..load
            },
            ONE
        ));
        assert!(!admits(
            TWO,
            taken,
            Load {
                spare_memory: 50,
                ..load
            },
            ONE
        ));
        assert!(!admits(
            TWO,
            taken,
            load,
            Need {
                memory: Some(2000),
                ..ONE
            }
        ));
        assert!(!admits(
            TWO,
            taken,
            load,
            Need {
                processors: 2,
                ..ONE
            }
        ));
        assert!(!admits(
            TWO,
            Taken {
                reserved: 2,
                ..taken
            },
            load,
            ONE
        ));
        assert!(!admits(
            Limits {
                jobs: Some(4),
                ..TWO
            },
            taken,
            load,
            ONE
        ));
    }
}
