//! What a codec has made of each schema that it has met in records.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use millstream_core::BoxError;
use millstream_log::NotReady;
use parking_lot::RwLock;
use tokio::time::Instant;

use super::patiently;
use crate::fault::{Fault, NO_SCHEMA};
use crate::{Compiled, SchemaRegistry};

/// Nearly every topic has fewer schemas, and these are found without a lock.
const FIRST: usize = 8;
const MAX_OTHERS: usize = 4096;
/// So that a run of records with an unknown id costs one request, and an import is noticed.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(10);

type Prepare<R> = Box<dyn Fn(Compiled) -> Result<R, String> + Send + Sync>;

enum Known<R> {
    Reader(Arc<R>),
    Refused(Instant, String),
}

pub(super) struct Readers<R> {
    first: [OnceLock<(u32, R)>; FIRST],
    others: RwLock<HashMap<u32, Known<R>>>,
    pub(super) registry: SchemaRegistry,
    prepare: Prepare<R>,
}

impl<R: Send + Sync + 'static> Readers<R> {
    pub(super) fn new(
        registry: &SchemaRegistry,
        prepare: impl Fn(Compiled) -> Result<R, String> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            first: Default::default(),
            others: RwLock::default(),
            registry: registry.clone(),
            prepare: Box::new(prepare),
        })
    }

    #[inline]
    pub(super) fn with<T>(
        self: &Arc<Self>,
        id: u32,
        read: impl FnOnce(&R) -> Result<T, BoxError>,
    ) -> Result<T, BoxError> {
        let other;
        read(match self.first.iter().map_while(OnceLock::get).find(|it| it.0 == id) {
            Some((_, reader)) => reader,
            None => {
                other = self.other(id)?;
                &other
            }
        })
    }

    #[cold]
    fn other(self: &Arc<Self>, id: u32) -> Result<Arc<R>, BoxError> {
        match self.others.read().get(&id) {
            Some(Known::Reader(reader)) => Ok(reader.clone()),
            Some(Known::Refused(since, problem)) if since.elapsed() < REFUSAL_LIFETIME => {
                Err(problem.clone().into())
            }
            _ => Err(NotReady::until(self.clone().fetch(id)).into()),
        }
    }

    async fn fetch(self: Arc<Self>, id: u32) -> Result<(), millstream_core::BoxError> {
        let fetched =
            patiently(|| async { self.registry.compile(self.registry.schema(id).await?).await });
        let prepared = match fetched.await {
            Ok(compiled) => {
                (self.prepare)(compiled).map_err(|problem| format!("schema {id} {problem}"))
            }
            // Any other 404 is a wrong URL's, for which no record is to blame.
            Err(error)
                if error.downcast_ref::<Fault>().is_some_and(|it| it.error_code == NO_SCHEMA) =>
            {
                Err(format!("the registry has no schema with id {id}"))
            }
            Err(error) => return Err(error.into()),
        };
        let mut others = self.others.write();
        if others.len() >= MAX_OTHERS {
            others.clear();
        }
        let place = self.first.iter().find(|it| it.get().is_none_or(|it| it.0 == id));
        match (prepared, place) {
            (Ok(reader), Some(place)) => drop(place.set((id, reader))),
            (Ok(reader), None) => drop(others.insert(id, Known::Reader(Arc::new(reader)))),
            (Err(problem), _) => drop(others.insert(id, Known::Refused(Instant::now(), problem))),
        }
        Ok(())
    }
}
