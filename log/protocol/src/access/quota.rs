//! Limits on the rates at which clients write and read.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::messages::{QuotaEntityPart, QuotaOperation, QuotaValue};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const PRODUCE: &str = "producer_byte_rate";
const CONSUME: &str = "consumer_byte_rate";

/// Which users or client ids a quota is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QuotaName {
    /// Each one that has no quota under its own name.
    Default,
    /// This one.
    Named(String),
}

/// Whom a quota limits. All connections that it matches by the same names share the rate.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QuotaScope {
    /// The user, or `None` to share the rate among users.
    pub user: Option<QuotaName>,
    /// The client id, or `None` to share the rate among client ids.
    pub client_id: Option<QuotaName>,
}

/// Bytes a second on each broker. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quota {
    /// For writing.
    pub produce: Option<u64>,
    /// For reading.
    pub consume: Option<u64>,
}

impl QuotaScope {
    /// For this user, this client id, or both.
    pub fn new(user: Option<QuotaName>, client_id: Option<QuotaName>) -> Self {
        Self { user, client_id }
    }

    /// All clients of one user together.
    pub fn user(name: impl Into<String>) -> Self {
        Self { user: Some(QuotaName::Named(name.into())), client_id: None }
    }

    /// `None` unless it names a user, a client id or both, once each.
    #[doc(hidden)]
    pub fn from_wire(parts: &[QuotaEntityPart]) -> Option<Self> {
        let mut scope = Self::default();
        for QuotaEntityPart { entity_type, entity_name } in parts {
            let slot = match &**entity_type {
                USER => &mut scope.user,
                CLIENT_ID => &mut scope.client_id,
                _ => return None,
            };
            if slot
                .replace(entity_name.clone().map_or(QuotaName::Default, QuotaName::Named))
                .is_some()
            {
                return None;
            }
        }
        (!parts.is_empty()).then_some(scope)
    }

    #[doc(hidden)]
    pub fn to_wire(&self) -> Vec<QuotaEntityPart> {
        let part = |(kind, name): (&str, &Option<QuotaName>)| {
            let entity_name = match name.clone()? {
                QuotaName::Default => None,
                QuotaName::Named(name) => Some(name),
            };
            Some(QuotaEntityPart { entity_type: kind.into(), entity_name })
        };
        [(USER, &self.user), (CLIENT_ID, &self.client_id)].into_iter().filter_map(part).collect()
    }
}

impl fmt::Display for QuotaScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.to_wire().into_iter().map(|it| match it.entity_name {
            Some(name) => format!("{} {name}", it.entity_type),
            None => format!("each {}", it.entity_type),
        });
        f.write_str(&parts.collect::<Vec<_>>().join(" with "))
    }
}

impl Quota {
    /// With these rates.
    pub fn new(produce: Option<u64>, consume: Option<u64>) -> Self {
        Self { produce, consume }
    }

    /// The rate that Kafka calls `key`.
    #[doc(hidden)]
    pub fn rate_mut(&mut self, key: &str) -> Option<&mut Option<u64>> {
        match key {
            PRODUCE => Some(&mut self.produce),
            CONSUME => Some(&mut self.consume),
            _ => None,
        }
    }

    #[doc(hidden)]
    pub fn to_values(self) -> Vec<QuotaValue> {
        let set = self.to_operations().into_iter().filter(|it| !it.remove);
        set.map(|QuotaOperation { key, value, .. }| QuotaValue { key, value }).collect()
    }

    #[doc(hidden)]
    pub fn to_operations(self) -> Vec<QuotaOperation> {
        let operation = |(key, rate): (&str, Option<u64>)| QuotaOperation {
            key: key.into(),
            value: rate.unwrap_or(0) as f64,
            remove: rate.is_none(),
        };
        [(PRODUCE, self.produce), (CONSUME, self.consume)].map(operation).into()
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [produce, consume] = [self.produce, self.consume]
            .map(|rate| rate.map_or("unlimited".into(), |rate| format!("{rate} B/s")));
        write!(f, "produce {produce}, consume {consume}")
    }
}
