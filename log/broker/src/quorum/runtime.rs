//! Tokio as openraft sees it: without its many log lines, and with randomness that a simulation
//! can seed.

use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Either};
use openraft::rt::deterministic_rng::DeterministicRng;
use openraft::{AsyncRuntime, TokioRuntime};
use tracing::Dispatch;
use tracing::instrument::{WithDispatch, WithSubscriber};

type Seeded = DeterministicRng<TokioRuntime>;

/// Keeps a call into openraft out of the program's log.
pub(super) fn quietly<F: Future>(call: F) -> WithDispatch<F> {
    call.with_subscriber(Dispatch::none())
}

#[derive(Debug)]
pub(super) struct Runtime(TokioRuntime);

macro_rules! same_as_tokio {
    ($($name:ident),*) => { $(type $name = <TokioRuntime as AsyncRuntime>::$name;)* };
}

impl AsyncRuntime for Runtime {
    type Sleep = Either<tokio::time::Sleep, BoxFuture<'static, ()>>;
    same_as_tokio!(JoinError, Instant, TimeoutError, Mpsc, Watch, Oneshot);
    type JoinHandle<T: Send + 'static> = <TokioRuntime as AsyncRuntime>::JoinHandle<T>;
    type Timeout<R, T: Future<Output = R> + Send> = <TokioRuntime as AsyncRuntime>::Timeout<R, T>;
    type Mutex<T: Send + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;
    type ThreadLocalRng = <Seeded as AsyncRuntime>::ThreadLocalRng;

    fn spawn<T>(future: T) -> Self::JoinHandle<T::Output>
    where
        T: Future + Send + 'static,
        T::Output: Send + 'static,
    {
        tokio::spawn(quietly(future))
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        let seeded = Seeded::scope(fastrand::u64(..), async { Seeded::thread_rng() });
        seeded.now_or_never().expect("it does not wait")
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        Either::Left(TokioRuntime::sleep(duration))
    }

    fn sleep_until(deadline: Self::Instant) -> Self::Sleep {
        // openraft pauses for a microsecond after each write, which tokio's timer would stretch to
        // a millisecond or two.
        if deadline <= <Self::Instant as openraft::Instant>::now() + Duration::from_micros(1) {
            return Either::Right(tokio::task::yield_now().boxed());
        }
        Either::Left(TokioRuntime::sleep_until(deadline))
    }

    fn timeout<R, F: Future<Output = R> + Send>(limit: Duration, work: F) -> Self::Timeout<R, F> {
        TokioRuntime::timeout(limit, work)
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(
        deadline: Self::Instant,
        work: F,
    ) -> Self::Timeout<R, F> {
        TokioRuntime::timeout_at(deadline, work)
    }

    fn is_panic(error: &Self::JoinError) -> bool {
        error.is_panic()
    }

    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }
}
