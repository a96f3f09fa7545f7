//! Private loopback networks, so that tests which bind one port can run at the same time.

use std::cell::{Cell, RefCell};

use crate::process::{Network, network};

pub struct Networks {
    /// The lane's `test.isolate`.
    isolate: Option<bool>,
    /// Making one costs more than a short test.
    free: RefCell<Vec<Network>>,
    refused: Cell<bool>,
    /// Whether an attempt that needed one went without.
    pub missed: Cell<bool>,
    is_optional: bool,
}

impl Networks {
    /// Unless told, every test gets one only where it could not tell the difference: as root, who
    /// needs no user namespace, on a machine that has nothing but an empty loopback.
    pub fn new(isolate: Option<bool>, jobs: Option<usize>) -> Self {
        let is_optional = isolate.is_none()
            && jobs != Some(1)
            && nix::unistd::geteuid().is_root()
            && network::is_bare();
        let (free, refused, missed) = Default::default();
        Self {
            isolate,
            free,
            refused,
            missed,
            is_optional,
        }
    }

    /// A network for an attempt, if it should have one.
    pub fn take(&self, overlaps: bool) -> Option<Network> {
        let is_needed = self.isolate.unwrap_or(overlaps);
        if !is_needed && !self.is_optional {
            return None;
        }
        let free = self.free.borrow_mut().pop();
        let network = free.or_else(|| (!self.refused.get()).then(Network::new)?.ok());
        if network.is_none() {
            self.refused.set(true);
            self.missed.set(self.missed.get() || is_needed);
        }
        network
    }

    pub fn give_back(&self, network: Network) {
        self.free.borrow_mut().push(network);
    }
}
