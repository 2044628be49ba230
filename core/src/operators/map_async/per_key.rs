//! Makes the calls for one key take turns.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use futures::channel::oneshot;
use parking_lot::Mutex;

use super::{Calling, ordered};
use crate::BoxError;
use crate::blueprint::Node;

/// For each key that has work, the end of its latest call.
type Latest<K> = Arc<Mutex<HashMap<K, oneshot::Receiver<()>>>>;

/// One call's place in its key's line. Dropping it lets the next call start.
struct Turn<K: Hash + Eq> {
    key: K,
    finished: oneshot::Sender<()>,
    latest: Latest<K>,
}

impl<K: Hash + Eq> Drop for Turn<K> {
    fn drop(&mut self) {
        let mut latest = self.latest.lock();
        if latest.get(&self.key).is_some_and(|last| self.finished.is_connected_to(last)) {
            latest.remove(&self.key);
        }
    }
}

pub(super) fn node<T: Send + 'static, K, U: Send + 'static, Fut>(
    operator: &'static str,
    parallelism: usize,
    key: impl Fn(&T) -> K + Send + Sync + 'static,
    f: impl Fn(T) -> Fut + Send + Sync + 'static,
) -> Node
where
    K: Hash + Eq + Clone + Send + 'static,
    Fut: Future<Output = Result<U, BoxError>> + Send + 'static,
{
    let closures = Arc::new((key, f));
    ordered(operator, parallelism, move || {
        let (closures, latest) = (closures.clone(), Latest::default());
        Calling(Arc::new(move |element: T| {
            let key = closures.0(&element);
            let (finished, end) = oneshot::channel();
            let earlier = latest.lock().insert(key.clone(), end);
            let turn = Turn { key, finished, latest: latest.clone() };
            let closures = closures.clone();
            async move {
                let _turn = turn;
                if let Some(earlier) = earlier {
                    // Nothing is ever sent: the sender's drop is the signal.
                    _ = earlier.await;
                }
                closures.1(element).await
            }
        }))
    })
}
