//! The public way to write an operator. Many of the built-in ones use it too.

mod driver;
mod emitter;

use std::any::Any;

pub(crate) use driver::Driver;
pub use emitter::Emitter;

use crate::BoxError;
use crate::blueprint::{Chain, Node, TimeEffect};

/// Why operators that keep state cannot run in a pipeline that commits offsets.
pub(crate) const STATE_IS_LOST: &str =
    "its state would be lost in a crash; in an app, follow it with `stored`";

/// What a stage does when a commit barrier reaches it, in a pipeline that commits offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BarrierRule {
    /// It holds nothing between calls, so the barrier passes.
    Pass,
    /// Input stops, and the barrier waits until the stage's timer has released every
    /// [`Hold`](crate::Hold).
    Drain,
    /// [`CustomStage::on_flush`] emits what the stage holds, and the barrier follows.
    Flush,
    /// It remembers earlier elements. An app keeps what [`CustomStage::visit_state`] shows, if the
    /// stage is followed by `stored`. Otherwise such a pipeline is refused.
    State,
    /// Such a pipeline is refused with this advice: why, and what to use instead.
    Refuse(&'static str),
}

/// An operator of your own, added with `via_stage`.
///
/// Its methods are called one at a time on the stream's task, and must not block. The next call
/// comes only once downstream has taken what the last one emitted, so backpressure needs no code.
/// An error or panic fails the stream; in `on_element` it is subject to supervision. Cancellation
/// drops the stage.
///
/// ```
/// # use millstream_core::*;
/// # use std::time::Duration;
/// /// Emits an element once no other has followed it for a second.
/// struct Debounce<T>(Option<(T, Hold)>);
///
/// impl<T: Send + 'static> CustomStage<T> for Debounce<T> {
///     type Out = T;
///     const BARRIER: BarrierRule = BarrierRule::Flush;
///
///     fn on_element(&mut self, element: T, out: &mut Emitter<T>) -> Result<(), BoxError> {
///         self.0 = Some((element, out.hold()));
///         out.set_timer(Duration::from_secs(1));
///         Ok(())
///     }
///
///     fn on_timer(&mut self, out: &mut Emitter<T>) -> Result<(), BoxError> {
///         self.on_flush(out)
///     }
///
///     fn on_flush(&mut self, out: &mut Emitter<T>) -> Result<(), BoxError> {
///         if let Some((element, hold)) = self.0.take() {
///             out.emit_held(element, hold);
///         }
///         Ok(())
///     }
/// }
///
/// let settled = Source::from_iter(1..=3).via_stage("debounce", || Debounce(None));
/// assert_eq!(testkit::collect(settled), [3]);
/// ```
#[allow(unused_variables)]
pub trait CustomStage<In>: Send + 'static {
    /// What it emits.
    type Out: Send + 'static;

    /// What it does at a commit barrier.
    const BARRIER: BarrierRule;

    /// Whether an output has its input's event time. Say `false` if it combines several inputs.
    const KEEPS_TIME: bool = true;

    /// Whether it takes elements before downstream asks. It must then bound what it holds, by
    /// emitting or by [`Emitter::pause`].
    const READS_AHEAD: bool = false;

    /// Called once, before anything else.
    fn on_start(&mut self, out: &mut Emitter<'_, Self::Out>) -> Result<(), BoxError> {
        Ok(())
    }

    /// Called for each element.
    fn on_element(&mut self, element: In, out: &mut Emitter<'_, Self::Out>)
    -> Result<(), BoxError>;

    /// Called when the timer is due, whether or not downstream is asking.
    fn on_timer(&mut self, out: &mut Emitter<'_, Self::Out>) -> Result<(), BoxError> {
        Ok(())
    }

    /// Called at a barrier under [`BarrierRule::Flush`], to emit everything held.
    fn on_flush(&mut self, out: &mut Emitter<'_, Self::Out>) -> Result<(), BoxError> {
        Ok(())
    }

    /// Called when upstream has completed; by default it flushes. The stage then completes,
    /// unless it still has both a hold and a timer.
    fn on_complete(&mut self, out: &mut Emitter<'_, Self::Out>) -> Result<(), BoxError> {
        self.on_flush(out)
    }

    /// Under [`BarrierRule::State`], shows `visit` each field that must survive a restart, always
    /// in the same order. It is called before `on_start` to set them, and at each barrier.
    ///
    /// A field is the type `S` that is named in `stored::<S>`, an `Option`, `Vec` or `VecDeque` of
    /// it, a `bool`, a `u64`, a `usize` or a `BytesMut`.
    fn visit_state(&mut self, visit: &mut dyn FnMut(&mut dyn Any)) {}

    /// A vector to which so many elements may be appended in place of calls to `on_element`.
    #[doc(hidden)]
    #[inline(always)]
    fn room(&mut self) -> Option<(&mut Vec<In>, usize)> {
        None
    }
}

operators!(
    /// Adds an operator of your own, which errors and graphs call `operator`. Each run gets a new
    /// stage from `make`. See [`CustomStage`] for an example.
    pub fn via_stage<S: CustomStage<T>>(
        self,
        operator: &'static str,
        make: impl Fn() -> S + Send + Sync + 'static,
    ) -> Out![S::Out] {
        self.then(custom(operator, make))
    }
);

/// The node for a custom stage.
pub(crate) fn custom<T: 'static, S: CustomStage<T>>(
    operator: &'static str,
    make: impl Fn() -> S + Send + Sync + 'static,
) -> Node {
    let node = Node::new(operator, move |build| {
        let driver = Driver::new(build.input(), make(), build)?;
        build.output(driver);
        Ok(())
    });
    let node = node.with_time(if S::KEEPS_TIME { TimeEffect::Keeps } else { TimeEffect::Clears });
    match S::BARRIER {
        BarrierRule::Pass | BarrierRule::Drain | BarrierRule::Flush => node,
        BarrierRule::State => node.refused_when_durable(STATE_IS_LOST),
        BarrierRule::Refuse(advice) => node.refused_when_durable(advice),
    }
}
