//! Requests that any broker can serve, which must not wait for one that is frozen or cut off.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use millstream_protocol::ApiRequest;
use tokio::time::timeout;

use super::{Address, Client};
use crate::Result;

/// How long a broker has to answer before the next one is asked as well.
const HEAD_START: Duration = Duration::from_millis(250);

impl Client {
    /// One attempt at a request that does no harm if several brokers get it.
    ///
    /// The broker that last worked is asked first. The next joins in when that fails, is slow, or
    /// gives a response that `is_current` doubts. A doubted response is the last resort.
    pub(super) async fn exchange_with_any<R: ApiRequest>(
        &self,
        request: R,
        is_current: impl Fn(&R::Response) -> bool,
    ) -> Result<R::Response> {
        let mut candidates = self.candidates().into_iter();
        let mut asked = FuturesUnordered::new();
        let (mut doubted, mut failure) = (None, None);
        loop {
            let candidate = candidates.next();
            let is_exhausted = candidate.is_none();
            asked.extend(candidate.map(|address| async {
                (self.exchange(address.clone(), request.clone()).await, address)
            }));
            match timeout(HEAD_START, asked.next()).await {
                Ok(Some((Ok(response), address))) if is_current(&response) => {
                    self.0.metadata.lock().any_broker = address;
                    return Ok(response);
                }
                Ok(Some((Ok(response), address))) => _ = doubted.get_or_insert((response, address)),
                Ok(Some((Err(error), _))) if !error.is_retriable() => return Err(error),
                // The failure of the address that the user gave is the one they can act on.
                Ok(Some((Err(error), None))) => failure = Some(error),
                Ok(Some((Err(error), Some(_)))) => _ = failure.get_or_insert(error),
                Ok(None) => break,
                Err(_) if is_exhausted && doubted.is_some() => break,
                Err(_) => {}
            }
        }
        let (response, address) = doubted.ok_or_else(|| failure.expect("a broker was asked"))?;
        self.0.metadata.lock().any_broker = address;
        Ok(response)
    }

    /// Everyone who might answer, the likeliest first. `None` is the transport's choice.
    fn candidates(&self) -> Vec<Option<Address>> {
        let cache = self.0.metadata.lock();
        let mut listed: Vec<_> = cache.brokers.values().map(|it| it.address.clone()).collect();
        // Otherwise every client would turn to the same broker.
        if listed.len() > 1 {
            fastrand::shuffle(&mut listed);
        }
        let alternatives = self.transport().alternatives().iter().cloned().map(Some);
        let mut candidates = vec![cache.any_broker.clone()];
        for candidate in listed.into_iter().map(Some).chain([None]).chain(alternatives) {
            if !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
        candidates
    }
}
