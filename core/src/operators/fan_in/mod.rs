//! Several inputs feeding one output. The handles of the added sources are dropped; to keep one,
//! see `Source::pre_start`.

mod merge;
mod pair;

use std::cmp::Ordering;
use std::sync::Arc;

use self::merge::Turns;
use self::pair::{Concat, Interleave, Sorted, Zip, ZipLatest};
use crate::Source;
use crate::blueprint::{Chain, Node};

impl<T: Send + 'static> Source<T> {
    /// Like [`merge`](Self::merge), for any number of sources.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::merge_all((1..=3).map(Source::single))), [1, 2, 3]);
    /// ```
    pub fn merge_all<H>(sources: impl IntoIterator<Item = Source<T, H>>) -> Self {
        let mut fragments = sources.into_iter().map(|source| source.fragment);
        let Some(mut first) = fragments.next() else { return Source::empty() };
        let others: Vec<_> = fragments.collect();
        let node = merge::node::<T>("merge", Turns::Weighted(vec![1; others.len() + 1]));
        first.join(others, node);
        Source::assemble(first, crate::blueprint::Extract::unit())
    }
}

operators!(
    /// Emits the elements of this stream and of `other` as they come, taking turns when both are
    /// ready. Its watermark is the earlier of the two.
    ///
    /// - **Completes** when both have.
    /// - **Barrier:** pauses each input at its barrier until the other's arrives, and forwards one.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let merged = Source::from_iter([1, 2, 3]).merge(Source::single(10));
    /// assert_eq!(testkit::collect(merged), [1, 10, 2, 3]);
    /// ```
    pub fn merge<H>(self, other: Source<T, H>) -> Self {
        self.joined(other, merge::node::<T>("merge", Turns::Weighted(vec![1, 1])))
    }

    /// Like [`merge`](Self::merge), but takes from `preferred` whenever it is ready.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let merged = Source::from_iter([1, 2]).merge_preferred(Source::from_iter([10, 20]));
    /// assert_eq!(testkit::collect(merged), [10, 20, 1, 2]);
    /// ```
    pub fn merge_preferred<H>(self, preferred: Source<T, H>) -> Self {
        self.joined(preferred, merge::node::<T>("merge_preferred", Turns::Preferring(1)))
    }

    /// Like [`merge`](Self::merge), but while both are ready it takes `ours` elements from this
    /// stream for every `theirs` from `other`.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let merged = Source::repeat('a').merge_prioritized(Source::repeat('b'), 2, 1);
    /// assert_eq!(testkit::collect(merged.take(4)), ['a', 'a', 'b', 'a']);
    /// ```
    pub fn merge_prioritized<H>(self, other: Source<T, H>, ours: u32, theirs: u32) -> Self {
        let node = merge::node::<T>("merge_prioritized", Turns::Weighted(vec![ours, theirs]));
        self.joined(other, node.require(ours > 0 && theirs > 0, "priorities must be at least 1"))
    }

    /// Merges two sorted streams into one. Of equal elements, this stream's come first.
    ///
    /// - **Emits** when each input has an element or has completed.
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let sorted = Source::from_iter([1, 4]).merge_sorted(Source::from_iter([2, 3]));
    /// assert_eq!(testkit::collect(sorted), [1, 2, 3, 4]);
    /// ```
    pub fn merge_sorted<H>(self, other: Source<T, H>) -> Self
    where
        T: Ord,
    {
        self.joined(other, pair::node("merge_sorted", || Sorted(Arc::new(T::cmp))))
    }

    /// Like [`merge_sorted`](Self::merge_sorted), for streams sorted by `compare`.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let falling = Source::from_iter([4, 1]).merge_sorted_by(Source::single(2), |a, b| b.cmp(a));
    /// assert_eq!(testkit::collect(falling), [4, 2, 1]);
    /// ```
    pub fn merge_sorted_by<H>(
        self,
        other: Source<T, H>,
        compare: impl Fn(&T, &T) -> Ordering + Send + Sync + 'static,
    ) -> Self {
        let compare = Arc::new(compare);
        self.joined(other, pair::node("merge_sorted_by", move || Sorted(compare.clone())))
    }

    /// Pairs the elements of this stream with those of `other`, in order. A pair has the origin
    /// and event time of its first half.
    ///
    /// - **Emits** when both have an element. It asks both at once.
    /// - **Completes** when either does.
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let pairs = Source::from_iter(['a', 'b']).zip(Source::from_iter(1..));
    /// assert_eq!(testkit::collect(pairs), [('a', 1), ('b', 2)]);
    /// ```
    pub fn zip<U: Send + 'static, H>(self, other: Source<U, H>) -> Out![(T, U)] {
        self.joined(other, pair::node("zip", || Zip(Arc::new(|a: T, b: U| (a, b)))))
    }

    /// Like [`zip`](Self::zip), emitting `f` of each pair.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let sums = Source::from_iter([1, 2]).zip_with(Source::repeat(10), |a, b| a + b);
    /// assert_eq!(testkit::collect(sums), [11, 12]);
    /// ```
    pub fn zip_with<U: Send + 'static, V: Send + 'static, H>(
        self,
        other: Source<U, H>,
        f: impl Fn(T, U) -> V + Send + Sync + 'static,
    ) -> Out![V] {
        let f = Arc::new(f);
        self.joined(other, pair::node("zip_with", move || Zip(f.clone())))
    }

    /// Emits the latest element of each input whenever either has a new one, once both have had one.
    ///
    /// - **Completes** when either does.
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let rate = Source::single(10).concat(Source::never());
    /// assert_eq!(testkit::collect(Source::from_iter([1, 2]).zip_latest(rate)), [(1, 10), (2, 10)]);
    /// ```
    pub fn zip_latest<U: Clone + Send + 'static, H>(self, other: Source<U, H>) -> Out![(T, U)]
    where
        T: Clone,
    {
        self.joined(other, pair::node("zip_latest", ZipLatest::<T, U>::new))
    }

    /// Takes `segment` elements from this stream, then as many from `other`, and so on.
    ///
    /// - **Completes** when both have. After one has, the rest of the other follows.
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let mixed = Source::from_iter(1..=3).interleave(Source::from_iter(10..=12), 2);
    /// assert_eq!(testkit::collect(mixed), [1, 2, 10, 11, 3, 12]);
    /// ```
    pub fn interleave<H>(self, other: Source<T, H>, segment: usize) -> Self {
        let node = pair::node::<T, T, _>("interleave", move || Interleave::new(segment));
        self.joined(other, node.require(segment > 0, "a segment needs at least 1 element"))
    }

    /// Emits the elements of this stream, and then those of `next`, which is not pulled until then.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::single(1).concat(Source::single(2))), [1, 2]);
    /// ```
    #[doc(alias = "chain")]
    pub fn concat<H>(self, next: Source<T, H>) -> Self {
        self.joined(next, pair::node::<T, T, _>("concat", || Concat::Append))
    }

    /// Emits the elements of `first`, and then those of this stream.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::single(1).prepend(Source::single(0))), [0, 1]);
    /// ```
    pub fn prepend<H>(self, first: Source<T, H>) -> Self {
        self.joined(first, pair::node::<T, T, _>("prepend", || Concat::Prepend))
    }

    /// Emits the elements of `fallback` if this stream completes without any. Its first element
    /// cancels `fallback`.
    ///
    /// - **Barrier:** refused in a durable pipeline.
    ///
    /// ```
    /// # use millstream_core::*;
    /// assert_eq!(testkit::collect(Source::empty().or_else(Source::single(0))), [0]);
    /// ```
    pub fn or_else<H>(self, fallback: Source<T, H>) -> Self {
        self.joined(fallback, pair::node::<T, T, _>("or_else", || Concat::OrElse))
    }

    fn joined<U, V: Send + 'static, H>(mut self, other: Source<U, H>, node: Node) -> Out![V] {
        self.fragment.join([other.fragment], node);
        self.retype()
    }
);
