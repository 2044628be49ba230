//! One module for each command.

mod completions;
mod serve;

use crate::failure::Outcome;
use crate::signals::Interrupt;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Serve(serve::Serve),
    Completions(completions::Completions),
}

impl Command {
    pub(crate) async fn run(self, interrupt: Interrupt) -> Outcome {
        match self {
            Self::Serve(command) => command.run(interrupt).await,
            Self::Completions(command) => command.run(),
        }
    }
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}
