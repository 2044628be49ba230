//! A request that a source has under way while it goes on reading.

use std::task::Poll;

use futures::FutureExt;
use futures::future::BoxFuture;
use millstream_core::Error;
use millstream_core::host::Cx;

pub(super) type Step<T> = Option<BoxFuture<'static, Result<T, Error>>>;

/// The result of `step` if it has just finished, which empties it.
pub(super) fn finish<T>(step: &mut Step<T>, cx: &mut Cx) -> Result<Option<T>, Error> {
    let polled = step.as_mut().map(|future| future.poll_unpin(&mut cx.task()));
    let Some(Poll::Ready(result)) = polled else { return Ok(None) };
    *step = None;
    cx.pull_again();
    result.map(Some)
}
