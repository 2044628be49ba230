//! Two inputs as one, in order of time as far as they have elements at hand.

use millstream_core::host::{Barrier, Cx, Event, NO_TIME, Stage, Stamp, Upstream};
use millstream_core::{Error, or_fail};

use super::Turn;

pub(crate) enum Side<A, B> {
    Left(A),
    Right(B),
}

impl<A, B> Side<A, B> {
    pub(crate) fn left(self) -> Option<A> {
        if let Self::Left(left) = self { Some(left) } else { None }
    }

    pub(crate) fn right(self) -> Option<B> {
        if let Self::Right(right) = self { Some(right) } else { None }
    }
}

/// How the right input relates to the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sides {
    /// Both bring outputs, so time goes by the slower.
    Equal,
    /// The same, and both are tables.
    Tables,
    /// The left only looks rows up in it, so time, and the end, go by the left.
    Lookup(Turn),
    /// It answers what the left asked, so the left goes first.
    Answers,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Open,
    AtBarrier(Barrier),
    Done,
}

struct Input<T> {
    upstream: Upstream<T>,
    head: Option<(T, Stamp)>,
    watermark: i64,
    phase: Phase,
}

impl<T: 'static> Input<T> {
    fn new(upstream: Upstream<T>) -> Self {
        Self { upstream, head: None, watermark: NO_TIME, phase: Phase::Open }
    }

    #[inline]
    fn fill(&mut self, cx: &mut Cx) -> Result<(), Error> {
        while self.head.is_none() && self.phase == Phase::Open {
            match self.upstream.pull(cx) {
                Event::Element(element) => self.head = Some((element, cx.stamp)),
                Event::Watermark(watermark) => self.watermark = watermark,
                Event::Barrier(barrier) => self.phase = Phase::AtBarrier(barrier),
                Event::Done => {
                    self.upstream.cancel();
                    (self.phase, self.watermark) = (Phase::Done, i64::MAX);
                }
                Event::Failed(error) => return Err(error),
                Event::Pending => break,
            }
        }
        Ok(())
    }

    fn may_have_more(&self) -> bool {
        self.head.is_none() && self.phase == Phase::Open
    }

    fn emit(&mut self, cx: &mut Cx) -> T {
        let (element, stamp) = self.head.take().expect("only a side with a head is chosen");
        cx.stamp = stamp;
        element
    }
}

pub(crate) struct Both<A, B> {
    left: Input<A>,
    right: Input<B>,
    sides: Sides,
    watermark: i64,
}

impl<A: 'static, B: 'static> Both<A, B> {
    pub(super) fn new(left: Upstream<A>, right: Upstream<B>, sides: Sides) -> Self {
        Self { left: Input::new(left), right: Input::new(right), sides, watermark: NO_TIME }
    }

    fn goes_first(&self, left: &Stamp, right: &Stamp) -> bool {
        match self.sides {
            Sides::Equal | Sides::Tables => left.time <= right.time,
            Sides::Lookup(turn) => {
                Turn::Stream.time(left, self.left.watermark)
                    < turn.time(right, self.right.watermark)
            }
            Sides::Answers => true,
        }
    }

    /// The answer when neither side has an element.
    fn when_empty<T>(&mut self) -> Event<T> {
        match (self.left.phase, self.right.phase) {
            (Phase::Done, Phase::Done) => Event::Done,
            (Phase::Open, _) | (_, Phase::Open) => Event::Pending,
            (Phase::AtBarrier(barrier), _) | (_, Phase::AtBarrier(barrier)) => {
                for phase in [&mut self.left.phase, &mut self.right.phase] {
                    if *phase != Phase::Done {
                        *phase = Phase::Open;
                    }
                }
                Event::Barrier(barrier)
            }
        }
    }
}

impl<A: Send + 'static, B: Send + 'static> Stage for Both<A, B> {
    type Out = Side<A, B>;

    fn pull(&mut self, cx: &mut Cx) -> Event<Side<A, B>> {
        or_fail!(self.left.fill(cx));
        if self.right.may_have_more() {
            or_fail!(self.right.fill(cx));
            // Pulling one side of a fan-out can leave an element for the other.
            if self.right.head.is_some() && self.sides == Sides::Answers {
                or_fail!(self.left.fill(cx));
            }
        }
        let watermark = match self.sides {
            Sides::Lookup(_) if self.left.phase == Phase::Done => return Event::Done,
            Sides::Lookup(_) => self.left.watermark,
            _ => self.left.watermark.min(self.right.watermark),
        };
        if watermark > self.watermark {
            self.watermark = watermark;
            return Event::Watermark(watermark);
        }
        // A side may be silent only because the turn is over.
        if (self.left.may_have_more() || self.right.may_have_more()) && cx.turn_is_over() {
            return Event::Pending;
        }
        let is_left = match (&self.left.head, &self.right.head) {
            (Some((_, left)), Some((_, right))) => self.goes_first(left, right),
            (None, None) => return self.when_empty(),
            (left, _) => left.is_some(),
        };
        let side =
            if is_left { Side::Left(self.left.emit(cx)) } else { Side::Right(self.right.emit(cx)) };
        Event::Element(side)
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.left.upstream.progress(cx)?;
        self.right.upstream.progress(cx)
    }
}
