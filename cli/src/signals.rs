//! What tells a command to stop.

use std::io;
use std::time::{Duration, Instant};

use futures::future::{self, BoxFuture, FutureExt, Shared};
use rustix::event::{PollFd, PollFlags, poll};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::failure::{Failure, Outcome};

/// What a shell reports for a process that Ctrl-C has killed.
const KILLED_STATUS: i32 = 130;
/// `timeout` and other wrappers deliver one signal twice: to the process and to its group.
const ECHO_WINDOW: Duration = Duration::from_millis(250);

/// Completes at the first Ctrl-C or SIGTERM.
pub(crate) type Interrupt = Shared<BoxFuture<'static, ()>>;

/// Takes over Ctrl-C and SIGTERM. The first asks for a clean stop, and a second exits at once.
///
/// For a supervised process, the end of standard input counts as the first.
pub(crate) fn interrupt(is_supervised: bool) -> Outcome<Interrupt> {
    let listen = |kind| {
        signal(kind).map_err(|error| Failure::Failed(format!("cannot handle signals: {error}")))
    };
    let mut ctrl_c = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    // With a handler, a write past `ulimit -f` fails like any other instead of killing the process.
    drop(listen(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    let (stop, stopped) = oneshot::channel();
    tokio::spawn(async move {
        let mut next = async || {
            tokio::select! {
                _ = ctrl_c.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        next().await;
        _ = stop.send(());
        let stopped_at = Instant::now();
        while stopped_at.elapsed() < ECHO_WINDOW {
            next().await;
        }
        std::process::exit(KILLED_STATUS);
    });
    let orphaned = async move {
        if !is_supervised {
            future::pending::<()>().await;
        }
        _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
    };
    Ok(future::select(stopped, orphaned.boxed()).map(drop).boxed().shared())
}

/// For work that has nothing to finish when it is interrupted.
pub(crate) async fn unless_interrupted<T, E: Into<Failure>>(
    interrupt: &Interrupt,
    work: impl Future<Output = Result<T, E>>,
) -> Outcome<T> {
    tokio::select! {
        result = work => result.map_err(Into::into),
        () = interrupt.clone() => Err(Failure::interrupted()),
    }
}

/// Completes when standard output loses its reader, even if nothing is being written.
pub(crate) async fn output_closed() {
    let (closed, is_closed) = oneshot::channel();
    std::thread::spawn(move || {
        let stdout = io::stdout();
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        let polled = rustix::io::retry_on_intr(|| poll(&mut watched, None));
        if polled.is_ok() && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP) {
            _ = closed.send(());
        }
    });
    if is_closed.await.is_err() {
        future::pending().await
    }
}
