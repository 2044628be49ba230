//! The fan-ins that wait for one input in particular.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::Error;
use crate::blueprint::Node;
use crate::runtime::{Cx, Event, Guard, NO_TIME, Stage, Stamp, Upstream};

pub(super) fn node<A: Send + 'static, B: Send + 'static, R: Rule<A, B>>(
    operator: &'static str,
    rule: impl Fn() -> R + Send + Sync + 'static,
) -> Node {
    Node::new(operator, move |build| {
        let (left, right) = (Side::new(build.input()), Side::new(build.input()));
        build.output(Pair { left, right, rule: rule(), watermark: NO_TIME, guard: build.guard() });
        Ok(())
    })
    .refused_when_durable("waiting for one input can strand the other's barrier; use `merge`")
}

/// One input, with room for one element.
pub(super) struct Side<T> {
    upstream: Upstream<T>,
    head: Option<(T, Stamp)>,
    /// It moves only while there is no head, so it overtakes nothing.
    watermark: i64,
    asked: bool,
    done: bool,
}

impl<T: 'static> Side<T> {
    fn new(upstream: Upstream<T>) -> Self {
        Self { upstream, head: None, watermark: NO_TIME, asked: false, done: false }
    }

    /// Pulls unless it has an element already. Returns whether it now has one.
    fn fill(&mut self, cx: &mut Cx) -> Result<bool, Error> {
        self.asked = true;
        while self.head.is_none() && !self.done {
            match self.upstream.pull(cx) {
                Event::Element(element) => self.head = Some((element, cx.stamp)),
                Event::Watermark(time) => self.watermark = time,
                // No durable pipeline has these operators, so nothing waits for it.
                Event::Barrier(_) => {}
                Event::Done => self.cancel(),
                Event::Failed(error) => return Err(error),
                Event::Pending => break,
            }
        }
        Ok(self.head.is_some())
    }

    fn take(&mut self, cx: &mut Cx) -> Option<T> {
        let (element, stamp) = self.head.take()?;
        cx.stamp = stamp;
        Some(element)
    }

    /// Passes this input's next event on.
    fn next(&mut self, cx: &mut Cx) -> Event<T> {
        or_fail!(self.fill(cx));
        let nothing = if self.done { Event::Done } else { Event::Pending };
        self.take(cx).map_or(nothing, Event::Element)
    }

    fn cancel(&mut self) {
        self.upstream.cancel();
        self.done = true;
    }

    fn watermark(&self) -> Option<i64> {
        (!self.done).then_some(self.watermark)
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        if self.asked { self.upstream.progress(cx) } else { Ok(()) }
    }
}

/// How two inputs make one output.
pub(super) trait Rule<A, B>: Send + 'static {
    type Out;

    fn next(
        &mut self,
        a: &mut Side<A>,
        b: &mut Side<B>,
        guard: &Guard,
        cx: &mut Cx,
    ) -> Event<Self::Out>;
}

struct Pair<A, B, R> {
    left: Side<A>,
    right: Side<B>,
    rule: R,
    watermark: i64,
    guard: Guard,
}

impl<A: 'static, B: 'static, R> Pair<A, B, R> {
    fn advanced_watermark<U>(&mut self) -> Option<Event<U>> {
        let earliest = self.left.watermark().into_iter().chain(self.right.watermark()).min()?;
        (earliest > self.watermark).then(|| {
            self.watermark = earliest;
            Event::Watermark(earliest)
        })
    }
}

impl<A: Send + 'static, B: Send + 'static, R: Rule<A, B>> Stage for Pair<A, B, R> {
    type Out = R::Out;

    fn pull(&mut self, cx: &mut Cx) -> Event<R::Out> {
        if let Some(watermark) = self.advanced_watermark() {
            return watermark;
        }
        match self.rule.next(&mut self.left, &mut self.right, &self.guard, cx) {
            Event::Pending => self.advanced_watermark().unwrap_or(Event::Pending),
            event => event,
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.left.progress(cx)?;
        self.right.progress(cx)
    }
}

pub(super) struct Zip<F>(pub(super) Arc<F>);

impl<A: 'static, B: 'static, U, F: Fn(A, B) -> U + Send + Sync + 'static> Rule<A, B> for Zip<F> {
    type Out = U;

    fn next(&mut self, a: &mut Side<A>, b: &mut Side<B>, guard: &Guard, cx: &mut Cx) -> Event<U> {
        while or_fail!(a.fill(cx)) & or_fail!(b.fill(cx)) {
            let (right, left) = b.take(cx).zip(a.take(cx)).expect("both are filled");
            match guard.call(cx, || (self.0)(left, right)) {
                Ok(output) => return Event::Element(output),
                Err(panic) => or_fail!(guard.supervise(panic)),
            }
        }
        if a.done || b.done { Event::Done } else { Event::Pending }
    }
}

pub(super) struct ZipLatest<A, B> {
    latest: (Option<A>, Option<B>),
    right_first: bool,
}

impl<A, B> ZipLatest<A, B> {
    pub(super) fn new() -> Self {
        Self { latest: (None, None), right_first: false }
    }
}

impl<A: Clone + Send + 'static, B: Clone + Send + 'static> Rule<A, B> for ZipLatest<A, B> {
    type Out = (A, B);

    fn next(&mut self, a: &mut Side<A>, b: &mut Side<B>, _: &Guard, cx: &mut Cx) -> Event<(A, B)> {
        let ready = (or_fail!(a.fill(cx)), or_fail!(b.fill(cx)));
        let starting = self.latest.0.is_none();
        if a.done || b.done {
            return Event::Done;
        } else if ready == (false, false) || (starting && ready != (true, true)) {
            return Event::Pending;
        }
        let from_right = ready.1 && (self.right_first || !ready.0);
        self.right_first = !from_right;
        if starting || from_right {
            self.latest.1 = b.take(cx);
        }
        if starting || !from_right {
            self.latest.0 = a.take(cx);
        }
        self.latest.0.clone().zip(self.latest.1.clone()).map_or(Event::Pending, Event::Element)
    }
}

pub(super) struct Sorted<F>(pub(super) Arc<F>);

impl<T: 'static, F: Fn(&T, &T) -> Ordering + Send + Sync + 'static> Rule<T, T> for Sorted<F> {
    type Out = T;

    fn next(&mut self, a: &mut Side<T>, b: &mut Side<T>, guard: &Guard, cx: &mut Cx) -> Event<T> {
        or_fail!(a.fill(cx));
        or_fail!(b.fill(cx));
        match (&a.head, &b.head) {
            (Some((left, _)), Some((right, _))) => {
                let order = or_fail!(guard.call(cx, || (self.0)(left, right)));
                if order.is_le() { a.next(cx) } else { b.next(cx) }
            }
            _ if a.done => b.next(cx),
            _ if b.done => a.next(cx),
            _ => Event::Pending,
        }
    }
}

pub(super) struct Interleave {
    segment: usize,
    taken: usize,
    from_right: bool,
}

impl Interleave {
    pub(super) fn new(segment: usize) -> Self {
        Self { segment, taken: 0, from_right: false }
    }
}

impl<T: 'static> Rule<T, T> for Interleave {
    type Out = T;

    fn next(&mut self, a: &mut Side<T>, b: &mut Side<T>, _: &Guard, cx: &mut Cx) -> Event<T> {
        let (current, other) = if self.from_right { (b, a) } else { (a, b) };
        let event = current.next(cx);
        self.taken += usize::from(matches!(event, Event::Element(_)));
        if self.taken == self.segment {
            (self.taken, self.from_right) = (0, !self.from_right);
        }
        if matches!(event, Event::Done) { other.next(cx) } else { event }
    }
}

pub(super) enum Concat {
    Append,
    Prepend,
    OrElse,
}

impl<T: 'static> Rule<T, T> for Concat {
    type Out = T;

    fn next(&mut self, a: &mut Side<T>, b: &mut Side<T>, _: &Guard, cx: &mut Cx) -> Event<T> {
        let (first, second) = if matches!(self, Concat::Prepend) { (b, a) } else { (a, b) };
        match first.next(cx) {
            Event::Done => second.next(cx),
            event => {
                if matches!((self, &event), (Concat::OrElse, Event::Element(_))) {
                    second.cancel();
                }
                event
            }
        }
    }
}
