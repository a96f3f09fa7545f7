//! `lanes init`.

use super::args::Project;
use crate::model::{Exit, Failure, Problem};

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: &Project, _: Args) -> Result<Exit, Failure> {
    Err(Problem::new("`lanes init` is not built yet").into())
}
