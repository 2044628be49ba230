//! Connections for short requests. Each carries one at a time, so that none waits behind another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millstream_protocol::ApiRequest;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::link::IdleLink;
use super::{Address, Client, Link};
use crate::Result;

const MAX_POOLED_CONNECTIONS_PER_BROKER: usize = 8;

/// Ordered, so that a dropped client closes its connections in the same order in every run.
pub(super) type Pools = Mutex<BTreeMap<Option<Address>, Arc<Pool>>>;

pub(super) struct Pool {
    permits: Semaphore,
    idle: Mutex<Vec<IdleLink>>,
}

impl Default for Pool {
    fn default() -> Self {
        Self { permits: Semaphore::new(MAX_POOLED_CONNECTIONS_PER_BROKER), idle: Mutex::default() }
    }
}

impl Client {
    /// One attempt at `request`, on the broker at `address` or on a bootstrap broker.
    pub(super) async fn exchange<R: ApiRequest>(
        &self,
        address: Option<Address>,
        request: R,
    ) -> Result<R::Response> {
        let pool = self.0.pools.lock().entry(address.clone()).or_default().clone();
        let _permit = pool.permits.acquire().await;
        let mut link = self.check_out(&pool, address).await?;
        let response = link.call(request, Duration::ZERO).await;
        match response {
            Ok(_) => pool.idle.lock().push(link.park()),
            // Whatever broke this connection has probably broken the others.
            Err(_) => pool.idle.lock().clear(),
        }
        response
    }

    async fn check_out(&self, pool: &Pool, address: Option<Address>) -> Result<Link> {
        loop {
            let Some(idle) = pool.idle.lock().pop() else { break };
            let mut link = Link::resume(idle, self, address.clone());
            if !link.is_closed() {
                return Ok(link);
            }
        }
        Link::open(self, address).await
    }
}
