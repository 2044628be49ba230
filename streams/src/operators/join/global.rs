//! Joins with a table that every instance holds whole.

use std::sync::Arc;
use std::task::Poll;

use futures::FutureExt;
use millstream_core::host::{Chain, Cx, Event, Guard, Node, Stage, Stamp, Upstream};
use millstream_core::{Error, ErrorKind, next_element, or_fail};
use millstream_log::Topic;
use millstream_log::host::{CodecWait, TableFormat, table_format, wait_or_failure};

use super::debug_by_name;
use crate::operators::Shareable;
use crate::state::GlobalTable;
use crate::task::TaskHost;

/// Tells an app which topic to load.
pub(crate) struct GlobalSpec(pub(crate) Arc<str>);

type KeyOf<T, K> = dyn Fn(&T) -> Option<K> + Send + Sync;

/// A stream with a table that every instance holds whole. See
/// [`join_global`](crate::StreamOperators::join_global).
///
/// - **Emits** for each element, at once.
/// - **Barrier:** passes.
#[must_use = "call `inner` or `left` on it"]
pub struct GlobalJoin<C: Chain, K, V> {
    chain: C,
    table: TableFormat<K, V>,
    key_of: Box<KeyOf<C::Item, K>>,
}

debug_by_name!(GlobalJoin<C: Chain, K, V>);

impl<C: Chain, K: 'static, V: 'static> GlobalJoin<C, K, V> {
    pub(crate) fn new(
        chain: C,
        table: &Topic<K, V>,
        key_of: impl Fn(&C::Item) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        Self { chain, table: table_format(table), key_of: Box::new(key_of) }
    }

    /// Emits `f` of each element and its row, and drops the elements that have none.
    pub fn inner<U: Send + 'static>(
        self,
        f: impl Fn(C::Item, &V) -> U + Send + Sync + 'static,
    ) -> C::With<U> {
        self.join(move |element, row| Some(f(element, row?)))
    }

    /// Emits `f` of each element and its row, if it has one.
    pub fn left<U: Send + 'static>(
        self,
        f: impl Fn(C::Item, Option<&V>) -> U + Send + Sync + 'static,
    ) -> C::With<U> {
        self.join(move |element, row| Some(f(element, row)))
    }

    fn join<U: Send + 'static>(
        self,
        f: impl Fn(C::Item, Option<&V>) -> Option<U> + Send + Sync + 'static,
    ) -> C::With<U> {
        let Self { chain, table, key_of } = self;
        let (spec, is_table) = (Arc::new(GlobalSpec(table.name.clone())), table.is_table);
        let join = Arc::new(Join { table, key_of, f });
        let node = Node::new("join_global", move |build| {
            let task = build.place().and(build.run().host::<TaskHost>()).ok_or_else(|| {
                let problem = "only an `App` loads a global table; use `join_table` instead";
                Error::new(ErrorKind::Invalid, problem)
            })?;
            let (rows, join) = (task.global(&join.table.name), join.clone());
            let (upstream, guard) = (build.input(), build.guard());
            build.output(Lookup { upstream, join, rows, key: Vec::new(), waiting: None, guard });
            Ok(())
        });
        let problem = "a global table is one topic, with a codec for its `keys`";
        chain.then(node.require(is_table, problem).with_extension(spec))
    }
}

struct Join<T, K, V, F> {
    table: TableFormat<K, V>,
    key_of: Box<KeyOf<T, K>>,
    f: F,
}

struct Lookup<T, K, V, F> {
    upstream: Upstream<T>,
    join: Arc<Join<T, K, V, F>>,
    rows: Arc<GlobalTable>,
    key: Vec<u8>,
    waiting: Option<(CodecWait, T, Stamp)>,
    guard: Guard,
}

impl<T: 'static, K: 'static, V: 'static, F> Lookup<T, K, V, F> {
    /// The outer error is the table's, and the inner the element's.
    fn row(&mut self, element: &T) -> Result<Result<Option<V>, millstream_core::BoxError>, Error> {
        let Join { table, key_of, .. } = &*self.join;
        let Some(key) = key_of(element) else { return Ok(Ok(None)) };
        self.key.clear();
        match table.key.encode(&key, &mut self.key) {
            Ok(()) => Ok(self.rows.get(&self.key, |row| table.value.decode(row))?.transpose()),
            Err(error) => Ok(Err(error)),
        }
    }
}

impl<T: Send + 'static, K: 'static, V: 'static, U, F> Stage for Lookup<T, K, V, F>
where
    F: Fn(T, Option<&V>) -> Option<U> + Shareable,
{
    type Out = U;

    fn pull(&mut self, cx: &mut Cx) -> Event<U> {
        loop {
            if let Some((wait, ..)) = &mut self.waiting {
                // A codec may ask again and again for a wait that is already over.
                let ready =
                    if cx.spend() { wait.poll_unpin(&mut cx.task()) } else { Poll::Pending };
                let Poll::Ready(ready) = ready else { return Event::Pending };
                or_fail!(ready.map_err(|cause| self.guard.blame(cause.into())));
            }
            let (element, stamp) = match self.waiting.take() {
                Some((_, element, stamp)) => (element, stamp),
                None => (next_element!(self.upstream, cx), cx.stamp),
            };
            cx.stamp = stamp;
            let row = Guard::catch(|| self.row(&element));
            let joined = match or_fail!(row.unwrap_or_else(|panic| Ok(Err(panic.into())))) {
                Ok(row) => Guard::catch(|| (self.join.f)(element, row.as_ref())),
                Err(setback) => wait_or_failure(setback).map(|wait| {
                    self.waiting = Some((wait, element, stamp));
                    None
                }),
            };
            match joined {
                Ok(Some(joined)) => return Event::Element(joined),
                Ok(None) => {}
                Err(error) => or_fail!(self.guard.supervise(self.guard.locate(cx, &stamp, error))),
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.upstream.progress(cx)
    }
}
