//! The user's part of an aggregate.

use super::{Shareable, Stored};

/// Folds values of the type `V` into an aggregate.
pub(crate) trait Fold<V>: Send + Sync + 'static {
    type Sum: Stored + Clone;

    fn add(&self, sum: &mut Option<Self::Sum>, value: &V);

    /// Like `add`, but if it panics and `is_lenient`, it leaves `sum` as it was.
    #[inline]
    fn add_whole(&self, sum: &mut Option<Self::Sum>, value: &V, is_lenient: bool) {
        if is_lenient {
            let mut copy = sum.clone();
            self.add(&mut copy, value);
            *sum = copy;
        } else {
            self.add(sum, value);
        }
    }
}

pub(super) struct Aggregate<I, F>(pub(super) I, pub(super) F);

impl<V, A: Stored + Clone, I: Fn() -> A + Shareable, F: Fn(&mut A, &V) + Shareable> Fold<V>
    for Aggregate<I, F>
{
    type Sum = A;

    #[inline]
    fn add(&self, sum: &mut Option<A>, value: &V) {
        (self.1)(sum.get_or_insert_with(&self.0), value);
    }
}

pub(super) struct Count;

impl<V> Fold<V> for Count {
    type Sum = u64;

    #[inline]
    fn add(&self, count: &mut Option<u64>, _: &V) {
        *count.get_or_insert(0) += 1;
    }
}

pub(super) struct Reduce<F>(pub(super) F);

impl<V: Stored + Clone, F: Fn(V, V) -> V + Shareable> Fold<V> for Reduce<F> {
    type Sum = V;

    #[inline]
    fn add(&self, sum: &mut Option<V>, value: &V) {
        *sum = Some(match sum.take() {
            Some(sum) => (self.0)(sum, value.clone()),
            None => value.clone(),
        });
    }
}
