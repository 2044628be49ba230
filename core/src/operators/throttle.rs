//! Limiting a stream's rate.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::blueprint::{Chain, Node};
use crate::custom::custom;
use crate::{BarrierRule, BoxError, CustomStage, Emitter, Error, ErrorKind, Hold};

/// The default burst is the tokens of this much time.
const DEFAULT_BURST: Duration = Duration::from_millis(100);

/// A token bucket for `throttle_with`. It starts full, and idle time refills it up to its burst.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Throttle {
    tokens: u64,
    per: Duration,
    burst: u64,
    enforcing: bool,
}

impl Throttle {
    /// Gains `tokens` every `per`, evenly. Its burst is 100 ms worth of them, and at least one.
    pub fn new(tokens: u64, per: Duration) -> Self {
        let burst = u128::from(tokens) * DEFAULT_BURST.as_nanos() / per.as_nanos().max(1);
        Self { tokens, per, burst: burst.try_into().unwrap_or(u64::MAX).max(1), enforcing: false }
    }

    /// Sets how many tokens the bucket holds.
    pub fn burst(self, tokens: u64) -> Self {
        Self { burst: tokens, ..self }
    }

    /// Fails the stream with [`ErrorKind::LimitExceeded`] instead of making an element wait.
    /// The burst must then be at least 1.
    pub fn enforcing(self) -> Self {
        Self { enforcing: true, ..self }
    }

    /// In the bucket's units, of which it gains `self.tokens` a nanosecond, so nothing is rounded.
    fn units(&self, tokens: u64) -> i128 {
        i128::from(tokens).saturating_mul(self.per.as_nanos() as i128)
    }
}

operators!(
    /// Passes at most `elements` every `per`, evenly spread, after a burst of 100 ms worth.
    ///
    /// - **Backpressures** while an element waits for its token.
    /// - **Barrier:** follows the waiting element, and costs no token.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration, tokio::time::Instant};
    /// let paced = Source::from_iter(0..5).throttle(2, Duration::from_secs(1));
    /// let times = testkit::collect(paced.map(|_| Instant::now()));
    /// assert_eq!((times[4] - times[0]).as_secs(), 2);
    /// ```
    pub fn throttle(self, elements: u64, per: Duration) -> Self {
        self.then(throttled("throttle", Throttle::new(elements, per), |_: &T| 1))
    }

    /// Like [`throttle`](Self::throttle), where each element takes `cost` tokens from `bucket`.
    /// One that costs more than the bucket holds waits longer, then passes.
    ///
    /// ```
    /// # use {millstream_core::*, std::time::Duration};
    /// let bytes = Throttle::new(4, Duration::from_secs(1)).burst(4).enforcing();
    /// let words = Source::from_iter(["abc", "de"]).throttle_with(bytes, |word| word.len() as u64);
    /// assert_eq!(testkit::try_collect(words).unwrap_err().kind(), ErrorKind::LimitExceeded);
    /// ```
    pub fn throttle_with(
        self,
        bucket: Throttle,
        cost: impl Fn(&T) -> u64 + Send + Sync + 'static,
    ) -> Self {
        self.then(throttled("throttle_with", bucket, cost))
    }
);

fn throttled<T: Send + 'static>(
    operator: &'static str,
    rate: Throttle,
    cost: impl Fn(&T) -> u64 + Send + Sync + 'static,
) -> Node {
    let cost = Arc::new(cost);
    custom(operator, move || Throttled {
        rate,
        cost: cost.clone(),
        level: rate.units(rate.burst),
        filled_at: Instant::now(),
        waiting: None,
    })
    .require(
        rate.tokens > 0 && !rate.per.is_zero(),
        "the rate and its period must be more than zero",
    )
    .require(
        rate.burst > 0 || !rate.enforcing,
        "an enforcing bucket that holds nothing passes nothing; give it a burst of at least 1",
    )
}

struct Throttled<T, F> {
    rate: Throttle,
    cost: Arc<F>,
    /// Negative while an element waits for tokens that it has already taken.
    level: i128,
    filled_at: Instant,
    waiting: Option<(T, Hold)>,
}

impl<T: Send + 'static, F: Fn(&T) -> u64 + Send + Sync + 'static> CustomStage<T>
    for Throttled<T, F>
{
    type Out = T;
    const BARRIER: BarrierRule = BarrierRule::Drain;

    fn on_element(&mut self, element: T, out: &mut Emitter<T>) -> Result<(), BoxError> {
        let (rate, cost, now) = (self.rate, (self.cost)(&element), Instant::now());
        let idle = now - std::mem::replace(&mut self.filled_at, now);
        let gained = (idle.as_nanos() as i128).saturating_mul(rate.tokens.into());
        let available = self.level.saturating_add(gained).min(rate.units(rate.burst));
        self.level = available.saturating_sub(rate.units(cost));
        if self.level >= 0 {
            out.emit(element);
        } else if rate.enforcing {
            let problem = format!("the stream exceeded {} per {:?}", rate.tokens, rate.per);
            out.fail(Error::new(ErrorKind::LimitExceeded, problem));
        } else {
            let nanos = self.level.unsigned_abs().div_ceil(rate.tokens.into());
            self.waiting = Some((element, out.hold()));
            out.set_timer(Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX)));
            out.pause();
        }
        Ok(())
    }

    fn on_timer(&mut self, out: &mut Emitter<T>) -> Result<(), BoxError> {
        if let Some((element, hold)) = self.waiting.take() {
            out.emit_held(element, hold);
        }
        out.resume();
        Ok(())
    }
}
