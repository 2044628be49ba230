//! Where the results of calls wait for their turn.

use std::collections::VecDeque;

use crate::runtime::Stamp;

/// A call's result, or `None` if supervision dropped it.
pub(super) type Outcome<U> = Option<(U, Stamp)>;

pub(super) enum Next<U> {
    Finished(Outcome<U>),
    Watermark(i64),
}

/// The order in which results and watermarks leave.
pub(super) trait Order<U>: Default + Send + 'static {
    /// Makes room for a result, giving the ticket to bring it with.
    fn reserve(&mut self) -> u64;
    fn fill(&mut self, ticket: u64, outcome: Outcome<U>);
    fn add_watermark(&mut self, time: i64);
    fn pop(&mut self) -> Option<Next<U>>;
    fn is_empty(&self) -> bool;
}

pub(super) struct InOrder<U> {
    /// `None` stands for a call that is running.
    queue: VecDeque<Option<Next<U>>>,
    first_ticket: u64,
}

impl<U> Default for InOrder<U> {
    fn default() -> Self {
        Self { queue: VecDeque::new(), first_ticket: 0 }
    }
}

impl<U: Send + 'static> Order<U> for InOrder<U> {
    fn reserve(&mut self) -> u64 {
        self.queue.push_back(None);
        self.first_ticket + self.queue.len() as u64 - 1
    }

    fn fill(&mut self, ticket: u64, outcome: Outcome<U>) {
        self.queue[(ticket - self.first_ticket) as usize] = Some(Next::Finished(outcome));
    }

    fn add_watermark(&mut self, time: i64) {
        match self.queue.back_mut() {
            Some(Some(Next::Watermark(earlier))) => *earlier = time,
            _ => self.queue.push_back(Some(Next::Watermark(time))),
        }
    }

    fn pop(&mut self) -> Option<Next<U>> {
        let next = self.queue.pop_front_if(|next| next.is_some())?;
        self.first_ticket += 1;
        next
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}

/// The calls between two watermarks, which may finish in any order.
struct Segment<U> {
    running: usize,
    finished: VecDeque<Outcome<U>>,
    watermark: Option<i64>,
}

/// A ticket is the number of a segment.
pub(super) struct AsFinished<U> {
    segments: VecDeque<Segment<U>>,
    first_ticket: u64,
}

impl<U> Default for AsFinished<U> {
    fn default() -> Self {
        Self { segments: VecDeque::new(), first_ticket: 0 }
    }
}

impl<U> AsFinished<U> {
    fn begin_segment(&mut self, running: usize, watermark: Option<i64>) {
        self.segments.push_back(Segment { running, finished: VecDeque::new(), watermark });
    }
}

impl<U: Send + 'static> Order<U> for AsFinished<U> {
    fn reserve(&mut self) -> u64 {
        match self.segments.back_mut() {
            Some(open @ Segment { watermark: None, .. }) => open.running += 1,
            _ => self.begin_segment(1, None),
        }
        self.first_ticket + self.segments.len() as u64 - 1
    }

    fn fill(&mut self, ticket: u64, outcome: Outcome<U>) {
        let segment = &mut self.segments[(ticket - self.first_ticket) as usize];
        segment.running -= 1;
        segment.finished.push_back(outcome);
    }

    fn add_watermark(&mut self, time: i64) {
        match self.segments.back_mut() {
            Some(last) => last.watermark = Some(time),
            None => self.begin_segment(0, Some(time)),
        }
    }

    fn pop(&mut self) -> Option<Next<U>> {
        let first = self.segments.front_mut()?;
        if let Some(outcome) = first.finished.pop_front() {
            return Some(Next::Finished(outcome));
        }
        let time = first.watermark.filter(|_| first.running == 0)?;
        self.segments.pop_front();
        self.first_ticket += 1;
        Some(Next::Watermark(time))
    }

    #[inline]
    fn is_empty(&self) -> bool {
        let is_spent = |s: &Segment<U>| s.running == 0 && s.finished.is_empty();
        self.segments.front().is_none_or(|first| is_spent(first) && first.watermark.is_none())
    }
}
