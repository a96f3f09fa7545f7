//! Plain data that stages hand to each other and to reporters. Imports no stage.

mod event;
mod facts;
mod finding;
mod problem;
mod results;
mod stages;

pub use event::*;
pub use facts::*;
pub use finding::*;
pub use problem::*;
pub use results::*;
pub use stages::*;
