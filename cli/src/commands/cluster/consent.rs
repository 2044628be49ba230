//! Asking before anything is lost.

use std::io::{self, IsTerminal, Write};

use crate::failure::{Failure, Outcome};

pub(super) async fn confirm_loss() -> Outcome {
    if !io::stdin().is_terminal() {
        return Err(Failure::Failed("nothing was changed; add --yes to accept that loss".into()));
    }
    _ = write!(io::stderr(), "Type yes to accept that loss: ");
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
    match answer {
        Ok(Some(Ok(answer))) if answer.trim() == "yes" => Ok(()),
        _ => Err(Failure::Failed("nothing was changed".into())),
    }
}
