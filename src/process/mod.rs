//! Spawns, supervises and captures children. Knows nothing of lanes.
//!
//! No other module starts, waits for or signals a process. All of it runs on one thread.

mod capped;
mod child;
mod lines;
pub mod machine;
pub mod network;
mod run;
mod spec;
mod supervisor;
pub mod tree;

pub use capped::Capped;
pub use child::{Child, Ending, Stream, Usage};
pub use lines::Lines;
pub use network::Network;
pub use run::{Output, output, run};
pub use spec::{Spec, shell_words};
pub use supervisor::{interrupted, interruption, supervise};
