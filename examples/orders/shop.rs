//! The shop's topics, and made-up records for them.

use std::ops::Range;
use std::time::Duration;

use millstream::prelude::*;
use serde::{Deserialize, Serialize};

const OPENING: Timestamp = Timestamp::from_millis(1_704_067_200_000);
const CUSTOMERS: u32 = 50;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Customer {
    pub(crate) country: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) id: u64,
    pub(crate) time: Timestamp,
    pub(crate) customer: u32,
    pub(crate) cents: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sale {
    pub(crate) order: Order,
    pub(crate) customer: Option<Customer>,
}

pub(crate) struct Shop {
    pub(crate) customers: Topic<u32, Customer>,
    pub(crate) orders: Topic<(), Order>,
    pub(crate) sales: Topic<(), Sale>,
    pub(crate) revenue: Topic<Windowed<Option<String>>, u64>,
}

impl Shop {
    /// Also says whether it had to create the topics.
    pub(crate) async fn open(log: &Log) -> Result<(Self, bool), Error> {
        let topic = |name| NewTopic::new(name).partitions(4).config("retention.ms", "-1");
        // Compacting `customers` would take the old versions of its rows from a replay.
        log.ensure_topic(topic("customers")).await?;
        log.ensure_topic(topic("sales")).await?;
        log.ensure_topic(topic("revenue").config("cleanup.policy", "compact")).await?;
        let is_new = log.ensure_topic(topic("orders")).await?;
        let orders = log.topic("orders", Json).round_robin();
        let shop = Self {
            customers: log.topic("customers", Json).keys(Json),
            orders: orders.event_time(|order: &Order| order.time, Duration::from_mins(1)),
            sales: log.topic("sales", Json),
            revenue: log.topic("revenue", Json).keys(Json),
        };
        Ok((shop, is_new))
    }
}

/// Each begins in Germany or France, and every fifth moves to Japan after an hour.
pub(crate) fn customers() -> Vec<NewRecord<u32, Customer>> {
    let version = |id, country: &str, hours| {
        NewRecord::new(id, Customer { country: country.into() })
            .timestamp(OPENING + Duration::from_hours(hours))
    };
    let first = (0..CUSTOMERS).map(|id| version(id, ["DE", "FR"][id as usize % 2], 0));
    first.chain((0..CUSTOMERS).step_by(5).map(|id| version(id, "JP", 1))).collect()
}

/// About one in ten seconds, a little out of order. A few are from unknown customers.
pub(crate) fn orders(ids: Range<u64>) -> impl Iterator<Item = Order> + Clone {
    ids.map(|id| {
        let mut random = fastrand::Rng::with_seed(id);
        let time = OPENING + Duration::from_secs(10 * id + random.u64(..45));
        Order { id, time, customer: random.u32(..CUSTOMERS + 2), cents: random.u64(100..10_000) }
    })
}
