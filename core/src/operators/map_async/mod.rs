//! Operators that make an async call for each element.

mod calls;
mod order;
mod per_key;
mod remote;
mod stage;

use std::hash::Hash;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::{FutureExt, TryFutureExt};
use tower::Service;

use self::order::{AsFinished, InOrder};
use self::remote::Persistent;
pub use self::remote::Rejected;
use self::stage::{Caller, MapAsync};
use crate::blueprint::{Chain, Node};
use crate::runtime::{Cx, Guard, Upstream};
use crate::{Backoff, BoxError};

operators!(
    /// Calls `f` on up to `parallelism` elements at once, and emits the results in input order.
    ///
    /// The calls run on the stream's own task, and keep running while downstream is busy. A result
    /// that waits behind a slower one still takes up its slot.
    ///
    /// Each call is made on a clone of `f`, here and in every operator that takes an async closure.
    /// So it can own a client. Put what is large, or changes from call to call, in an `Arc`.
    ///
    /// - **Emits** when the oldest call has finished.
    /// - **Backpressures** while all slots are taken.
    /// - **Completes** after upstream does and every result is emitted.
    /// - **Barrier:** finishes and emits the earlier calls, then forwards the barrier.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source};
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
    /// let waited = Source::from_iter([3, 1, 2]).map_async(3, |millis| async move {
    ///     tokio::time::sleep(Duration::from_millis(millis)).await;
    ///     millis
    /// });
    /// assert_eq!(waited.run_with(Sink::collect()).await?, [3, 1, 2]);
    /// # Ok(()) }
    /// ```
    pub fn map_async<U: Send + 'static, Fut: Future<Output = U> + Send + 'static>(
        self,
        parallelism: usize,
        f: impl FnOnce(T) -> Fut + Clone + Send + Sync + 'static,
    ) -> Out![U] {
        self.then(ordered(
            "map_async",
            parallelism,
            shared(move |element| f.clone()(element).map(Ok)),
        ))
    }

    /// Like [`map_async`](Self::map_async), but an error fails the stream, at once and without
    /// waiting its turn.
    ///
    /// ```
    /// # use millstream_core::{Sink, Source};
    /// # #[tokio::main] async fn main() {
    /// let files = Source::from_iter(["no/such/file"])
    ///     .try_map_async(4, |path| async move { Ok(tokio::fs::read(path).await?) });
    /// assert!(files.run_with(Sink::ignore()).await.is_err());
    /// # }
    /// ```
    pub fn try_map_async<U, Fut>(
        self,
        parallelism: usize,
        f: impl FnOnce(T) -> Fut + Clone + Send + Sync + 'static,
    ) -> Out![U]
    where
        U: Send + 'static,
        Fut: Future<Output = Result<U, BoxError>> + Send + 'static,
    {
        self.then(ordered("try_map_async", parallelism, shared(cloning(f))))
    }

    /// Calls `f` on up to `parallelism` elements at once, and emits each result when it is ready.
    ///
    /// - **Emits** when any call has finished. No result crosses a barrier or a watermark.
    /// - **Backpressures** while all slots are taken.
    /// - **Completes** after upstream does and every result is emitted.
    /// - **Barrier:** finishes and emits the earlier calls, then forwards the barrier.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let waited = Source::from_iter([3, 1, 2]).map_async_unordered(3, |seconds| async move {
    ///     tokio::time::sleep(Duration::from_secs(seconds)).await;
    ///     seconds
    /// });
    /// assert_eq!(testkit::collect(waited), [1, 2, 3]);
    /// ```
    pub fn map_async_unordered<U: Send + 'static, Fut: Future<Output = U> + Send + 'static>(
        self,
        parallelism: usize,
        f: impl FnOnce(T) -> Fut + Clone + Send + Sync + 'static,
    ) -> Out![U] {
        self.then(unordered("map_async_unordered", parallelism, move |it| f.clone()(it).map(Ok)))
    }

    /// Like [`map_async_unordered`](Self::map_async_unordered), but an error fails the stream.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let parsed = Source::single("7")
    ///     .try_map_async_unordered(4, |text| async move { Ok(text.parse::<u8>()?) });
    /// assert_eq!(testkit::collect(parsed), [7]);
    /// ```
    pub fn try_map_async_unordered<U, Fut>(
        self,
        parallelism: usize,
        f: impl FnOnce(T) -> Fut + Clone + Send + Sync + 'static,
    ) -> Out![U]
    where
        U: Send + 'static,
        Fut: Future<Output = Result<U, BoxError>> + Send + 'static,
    {
        self.then(unordered("try_map_async_unordered", parallelism, cloning(f)))
    }

    /// Like [`map_async`](Self::map_async), but the calls for one `key` run one at a time, in
    /// order. Elements that wait for their key take up slots, so one hot key can fill them all.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let deposits = Source::from_iter([("ann", 5), ("bo", 1), ("ann", 2)]);
    /// let booked = deposits.map_async_partitioned(8, |d| d.0, |(_, sum)| async move { sum });
    /// assert_eq!(testkit::collect(booked), [5, 1, 2]);
    /// ```
    pub fn map_async_partitioned<K, U, Fut>(
        self,
        parallelism: usize,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        f: impl FnOnce(T) -> Fut + Clone + Send + Sync + 'static,
    ) -> Out![U]
    where
        K: Hash + Eq + Clone + Send + 'static,
        U: Send + 'static,
        Fut: Future<Output = U> + Send + 'static,
    {
        let f = move |element| f.clone()(element).map(Ok);
        self.then(per_key::node("map_async_partitioned", parallelism, key, f))
    }

    /// Like [`map_async_partitioned`](Self::map_async_partitioned), but an error fails the stream.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let parsed = Source::single("7")
    ///     .try_map_async_partitioned(4, |text| text.len(), |text| async move { Ok(text.parse::<u8>()?) });
    /// assert_eq!(testkit::collect(parsed), [7]);
    /// ```
    pub fn try_map_async_partitioned<K, U, Fut>(
        self,
        parallelism: usize,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        f: impl FnOnce(T) -> Fut + Clone + Send + Sync + 'static,
    ) -> Out![U]
    where
        K: Hash + Eq + Clone + Send + 'static,
        U: Send + 'static,
        Fut: Future<Output = Result<U, BoxError>> + Send + 'static,
    {
        self.then(per_key::node("try_map_async_partitioned", parallelism, key, cloning(f)))
    }

    /// Like [`try_map_async`](Self::try_map_async), but a call that returns an error is made
    /// again after a delay. When `backoff` gives up, the last error counts. A panic is not retried.
    ///
    /// - **Barrier:** waits for the earlier calls and all their retries.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration, std::sync::atomic::*};
    /// static CALLS: AtomicU32 = AtomicU32::new(0);
    /// let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60)).max_retries(5);
    /// let answers = Source::single(21).retry_with_backoff(4, backoff, |n| async move {
    ///     if CALLS.fetch_add(1, Ordering::Relaxed) < 3 { Err("busy".into()) } else { Ok(n * 2) }
    /// });
    /// assert_eq!(testkit::collect(answers), [42]);
    /// ```
    pub fn retry_with_backoff<U, Fut>(
        self,
        parallelism: usize,
        backoff: Backoff,
        f: impl FnOnce(T) -> Fut + Clone + Send + Sync + 'static,
    ) -> Out![U]
    where
        T: Clone,
        U: Send + 'static,
        Fut: Future<Output = Result<U, BoxError>> + Send + 'static,
    {
        let f = Arc::new(cloning(f));
        let retrying = shared(move |element: T| retry(backoff, f.clone(), element));
        self.then(backoff.check(ordered("retry_with_backoff", parallelism, retrying)))
    }

    /// Like [`try_map_async`](Self::try_map_async), for a service that can be down. A call that
    /// fails or takes longer than `timeout` is made again, for as long as it takes, after delays
    /// that grow from 0.1 to 10 s. Only a [`Rejected`] or a panic counts against the element. In an
    /// app that has a topic for dead letters, a rejected element's record goes there.
    ///
    /// - **Backpressures** while the service is down. An app's task then pauses, holds no
    ///   transaction open, and shows why in `millstream app describe`.
    /// - **Barrier:** waits for the earlier calls and all their retries.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration, std::sync::atomic::*};
    /// let calls = std::sync::Arc::new(AtomicU32::new(0));
    /// let prices = Source::from_iter(["tea", ""]).call(1, Duration::from_secs(5), async move |item| {
    ///     match item {
    ///         _ if calls.fetch_add(1, Ordering::Relaxed) < 20 => Err("connection refused".into()),
    ///         "" => Err(Rejected::new("no such item").into()),
    ///         _ => Ok(3),
    ///     }
    /// });
    /// assert_eq!(testkit::collect(prices.supervise(Supervision::Resume)), [3]);
    /// ```
    pub fn call<U, Fut>(
        self,
        parallelism: usize,
        timeout: Duration,
        f: impl FnOnce(T) -> Fut + Clone + Send + Sync + 'static,
    ) -> Out![U]
    where
        T: Clone,
        U: Send + 'static,
        Fut: Future<Output = Result<U, BoxError>> + Send + 'static,
    {
        let f = Arc::new(cloning(f));
        let node =
            ordered::<T, _>("call", parallelism, move || Persistent { f: f.clone(), timeout });
        self.then(node.rejects().require(!timeout.is_zero(), "the timeout must be more than zero"))
    }

    /// Sends each element to a `tower` service, and emits the responses in input order. Each run
    /// uses a clone of `service`; wrap one that cannot be cloned in tower's `Buffer`.
    ///
    /// - **Backpressures** while the service is not ready, or `parallelism` calls are unanswered.
    /// - **Fails** when a call does, subject to supervision, and always when `poll_ready` does.
    /// - **Barrier:** finishes and emits the earlier calls, then forwards the barrier.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let double = tower::service_fn(|n: u32| async move { Ok::<_, BoxError>(n * 2) });
    /// assert_eq!(testkit::collect(Source::from_iter([1, 2]).via_service(4, double)), [2, 4]);
    /// ```
    pub fn via_service<S>(self, parallelism: usize, service: S) -> Out![S::Response]
    where
        S: Service<T, Response: Send + 'static, Error: Into<BoxError>, Future: Send + 'static>,
        S: Clone + Send + 'static,
    {
        // The lock spares the service from having to be `Sync`.
        let service = parking_lot::Mutex::new(service);
        self.then(ordered("via_service", parallelism, move || Tower(service.lock().clone())))
    }
);

/// A node that emits results in input order. Each run makes its calls through a new `caller`.
fn ordered<T: Send + 'static, C: Caller<T>>(
    operator: &'static str,
    parallelism: usize,
    caller: impl Fn() -> C + Send + Sync + 'static,
) -> Node {
    MapAsync::<T, C, InOrder<C::Out>>::node(operator, parallelism, caller)
}

/// The results of `caller`, which is called for one element at a time.
pub(super) fn one_at_a_time<T: Send + 'static, C: Caller<T>>(
    input: Upstream<T>,
    caller: C,
    guard: Guard,
) -> Upstream<C::Out> {
    Upstream::new(MapAsync::<T, C, InOrder<C::Out>>::new(input, 1, caller, guard))
}

/// A node that emits results as they come.
fn unordered<T: Send + 'static, U: Send + 'static, Fut>(
    operator: &'static str,
    parallelism: usize,
    f: impl Fn(T) -> Fut + Send + Sync + 'static,
) -> Node
where
    Fut: Future<Output = Result<U, BoxError>> + Send + 'static,
{
    MapAsync::<T, _, AsFinished<U>>::node(operator, parallelism, shared(f))
}

/// Makes each call on a clone, so that its future can keep what the closure holds.
fn cloning<T, Fut>(f: impl FnOnce(T) -> Fut + Clone) -> impl Fn(T) -> Fut {
    move |element| f.clone()(element)
}

/// Lets every run call the same closure.
fn shared<F>(f: F) -> impl Fn() -> Calling<F> {
    let f = Arc::new(f);
    move || Calling(f.clone())
}

/// Calls a closure, which is always ready.
pub(super) struct Calling<F>(pub(super) Arc<F>);

impl<T, U: Send + 'static, Fut, F> Caller<T> for Calling<F>
where
    F: Fn(T) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<U, BoxError>> + Send + 'static,
{
    type Out = U;
    type Future = Fut;

    #[inline]
    fn call(&mut self, element: T, _: &Cx) -> Fut {
        (self.0)(element)
    }
}

struct Tower<S>(S);

impl<T, S> Caller<T> for Tower<S>
where
    S: Service<T, Response: Send + 'static, Error: Into<BoxError>, Future: Send + 'static>,
    S: Send + 'static,
{
    type Out = S::Response;
    type Future = futures::future::ErrInto<S::Future, BoxError>;
    const ALWAYS_READY: bool = false;

    fn poll_ready(&mut self, task: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(task).map_err(Into::into)
    }

    fn call(&mut self, element: T, _: &Cx) -> Self::Future {
        self.0.call(element).err_into()
    }
}

async fn retry<T: Clone, U, Fut: Future<Output = Result<U, BoxError>>>(
    backoff: Backoff,
    f: Arc<impl Fn(T) -> Fut>,
    element: T,
) -> Result<U, BoxError> {
    let mut retries = 0;
    loop {
        let error = match f(element.clone()).await {
            Ok(output) => return Ok(output),
            Err(error) => error,
        };
        let Some(delay) = backoff.delay(retries) else { return Err(error) };
        tracing::warn!("retrying a call in {delay:?}: {error}");
        tokio::time::sleep(delay).await;
        retries = retries.saturating_add(1);
    }
}
