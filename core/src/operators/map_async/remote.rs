//! Calls to a service that may be down for a while.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::stage::Caller;
use crate::runtime::{Cx, Supervised};
use crate::{Backoff, BoxError, Error, ErrorKind};

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(10);

/// The error of a `call` that will never succeed for this element, as opposed to one whose
/// service is down. It is not tried again.
///
/// In an app that keeps dead letters it makes one, unless the `call` is under `Supervision::Resume`
/// or in a substream. Otherwise it is supervised like any other error.
#[derive(Debug)]
pub struct Rejected(BoxError);

impl Rejected {
    /// A rejection for this reason, which is a message or another error.
    pub fn new(cause: impl Into<BoxError>) -> Self {
        Self(cause.into())
    }
}

impl From<Rejected> for crate::Error {
    fn from(rejected: Rejected) -> Self {
        Self::new(crate::ErrorKind::Failed, rejected)
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl StdError for Rejected {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source()
    }
}

/// One that came through a function that returns `Error` is wrapped in that.
fn is_rejection(cause: &BoxError) -> bool {
    cause.is::<Rejected>()
        || cause.downcast_ref().and_then(Error::downcast_ref::<Rejected>).is_some()
}

pub(super) struct Persistent<F> {
    pub(super) f: Arc<F>,
    pub(super) timeout: Duration,
}

impl<T: Clone + Send + 'static, U: Send + 'static, Fut, F> Caller<T> for Persistent<F>
where
    F: Fn(T) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<U, BoxError>> + Send + 'static,
{
    type Out = U;
    type Future = BoxFuture<'static, Result<U, BoxError>>;

    fn call(&mut self, element: T, cx: &Cx) -> Self::Future {
        let (f, timeout, run, stamp) = (self.f.clone(), self.timeout, cx.run().clone(), cx.stamp);
        let calling = async move {
            let backoff = Backoff::new(FIRST_DELAY, MAX_DELAY);
            let (mut retries, mut _stall) = (0, None);
            loop {
                let cause = match tokio::time::timeout(timeout, f(element.clone())).await {
                    Ok(Err(cause)) if !is_rejection(&cause) => cause,
                    Ok(answer) => return answer,
                    Err(_) => format!("no answer in {timeout:?}").into(),
                };
                let error = Error::new(ErrorKind::Unavailable, cause);
                let error = run.origin(&stamp).into_iter().fold(error, Error::with_origin);
                let delay = backoff.delay(retries).expect("it never gives up");
                tracing::warn!("calling again in {delay:.1?}: {error:#}");
                _stall = run.host::<Supervised>().map(|host| host.0.clone().stall(&error));
                tokio::time::sleep(delay).await;
                retries = retries.saturating_add(1);
            }
        };
        calling.boxed()
    }
}
