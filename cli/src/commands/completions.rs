//! `millstream completions`

use clap::CommandFactory;
use clap_complete::Shell;

use crate::failure::Outcome;
use crate::output::write_out;

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args, Debug)]
#[command(after_help = "Example:\n  source <(millstream completions bash)")]
pub(crate) struct Completions {
    /// The shell to write it for
    shell: Shell,
}

impl Completions {
    pub(crate) fn run(self) -> Outcome {
        let mut script = Vec::new();
        let mut command = crate::Arguments::command();
        clap_complete::generate(self.shell, &mut command, "millstream", &mut script);
        write_out(&script)
    }
}
