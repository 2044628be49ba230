//! An instance's copy of a whole topic, by the bytes of its keys.

use std::sync::{Arc, OnceLock};

use futures::future::try_join_all;
use millstream_client::{Client, FetcherOptions, OffsetSpec};
use millstream_core::{Error, ErrorKind};
use millstream_log::topics;
use millstream_protocol::{Offset, TopicPartition};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Database, Replay, Store};

pub(crate) struct GlobalTable {
    /// One for each partition. They have a position each, and share their rows.
    stores: Vec<Store>,
    following: Arc<Following>,
    _follower: AbortOnDropHandle<()>,
}

struct Following {
    positions: watch::Sender<Vec<Offset>>,
    failure: OnceLock<Error>,
}

impl GlobalTable {
    /// The name of the store for `topic`, which no state's name can be.
    pub(crate) fn store_name(topic: &str) -> Arc<str> {
        format!("global/{topic}").into()
    }

    /// Brings the copy up to the topic's end, and keeps it there from then on.
    pub(crate) async fn load(
        client: &Client,
        database: &Arc<Database>,
        topic: &str,
        config: FetcherOptions,
    ) -> Result<Self, Error> {
        let described = client.describe_topic(topic).await?;
        let partitions: Vec<_> = described.topic_partitions().collect();
        let store = |at: &TopicPartition| {
            Store::new(database.clone(), &Self::store_name(topic), at.clone(), described.id)
                .sharing_rows()
        };
        let stores: Vec<_> = partitions.iter().map(store).collect();
        start_afresh_if_stale(client, &stores, &partitions).await?;

        let fetcher = client.fetcher(config);
        let open = |store: &Store| Replay::open(store.clone(), client, &fetcher);
        let replays = try_join_all(stores.iter().map(open)).await?;
        let positions = watch::Sender::new(replays.iter().map(Replay::position).collect());
        let following = Arc::new(Following { positions, failure: OnceLock::new() });
        let follower = AbortOnDropHandle::new(tokio::spawn(following.clone().follow(replays)));
        let table = Self { stores, following, _follower: follower };
        table.catch_up(client).await?;
        Ok(table)
    }

    /// Waits until it has all that is committed to its topic now.
    pub(crate) async fn catch_up(&self, client: &Client) -> Result<(), Error> {
        let partitions: Vec<_> = self.stores.iter().map(|store| store.changelog.clone()).collect();
        let ends = topics::offsets(client, &partitions, OffsetSpec::LatestStable).await?;
        let has_all = |positions: &Vec<Offset>| {
            partitions.iter().zip(positions).all(|(at, position)| *position >= ends[at])
        };
        let mut positions = self.following.positions.subscribe();
        _ = positions.wait_for(|it| self.following.failure.get().is_some() || has_all(it)).await;
        self.following.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// What `read` makes of the row with this key. It blocks if that is not in memory.
    pub(crate) fn get<V>(
        &self,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> V,
    ) -> Result<Option<V>, Error> {
        match self.following.failure.get() {
            Some(failure) => Err(failure.clone()),
            None => self.stores[0].get(key, |row| Ok(read(row))),
        }
    }
}

impl Following {
    async fn follow(self: Arc<Self>, replays: Vec<Replay>) {
        let follow = async |(index, mut replay): (usize, Replay)| -> Result<(), Error> {
            loop {
                match replay.step().await {
                    Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
                    Err(_) => tokio::time::sleep(std::time::Duration::from_secs(1)).await,
                    Ok(_) => self.positions.send_modify(|all| all[index] = replay.position()),
                }
            }
        };
        if let Err(error) = try_join_all(replays.into_iter().enumerate().map(follow)).await {
            let problem = format!("cannot follow a global table: {error:#}");
            self.failure.get_or_init(|| Error::new(ErrorKind::Io, problem));
            self.positions.send_modify(|_| ());
        }
    }
}

/// The partitions' rows cannot be told apart, so if one cannot catch up, all start again.
async fn start_afresh_if_stale(
    client: &Client,
    stores: &[Store],
    partitions: &[TopicPartition],
) -> Result<(), Error> {
    let firsts = topics::offsets(client, partitions, OffsetSpec::Earliest).await?;
    let ends = topics::offsets(client, partitions, OffsetSpec::Latest).await?;
    let mut is_usable = true;
    for store in stores {
        let (first, end) = (firsts[&store.changelog], ends[&store.changelog]);
        is_usable &= store.usable_position(first..end).await?.is_some_and(|from| from <= end);
    }
    if !is_usable {
        // The first goes last, with the rows, so that a crash leaves no position without them.
        for store in stores.iter().rev() {
            store.clear().await?;
        }
        for store in stores {
            store.apply(Vec::new(), firsts[&store.changelog]).await?;
        }
    }
    Ok(())
}
