//! Seeded histories of produces, transactions and offset commits under failing disks and power cuts.

use std::collections::BTreeMap;
use std::time::Duration;

use millstream_protocol::ErrorCode;

use crate::harness::{Client, Harness};
use crate::requests::*;

const SEEDS: u64 = 60;
const FAULTS_PER_SEED: usize = 12;

/// An idempotent producer that retries each batch until it is acknowledged.
struct Writer {
    producer: Producer,
    acknowledged: i32,
}

impl Writer {
    async fn step(&mut self, client: &mut Client) -> Result<(), ErrorCode> {
        let send = |n| self.producer.request(0, n, &[&format!("plain {n}")]);
        let pipelined: Vec<_> =
            (0..3).map(|n| client.call_at(PLAIN_PRODUCE, send(self.acknowledged + n))).collect();
        for answer in futures::future::join_all(pipelined).await {
            base_offset(answer)?;
            self.acknowledged += 1;
        }
        client.commit(1, self.acknowledged.into()).await
    }
}

/// Writes its transaction's number to both partitions and as the offset of partition 0.
#[derive(Default)]
struct Transactor {
    producer: Option<Producer>,
    /// Of its last transaction.
    version: i16,
    sequence: i32,
    /// Whether each transaction must be visible, or `None` where the answer never came.
    outcomes: Vec<Option<bool>>,
    /// A commit that was sent, in this version, and not answered.
    in_doubt: Option<(i16, Producer)>,
}

impl Transactor {
    async fn step(
        &mut self,
        client: &mut Client,
        version: i16,
        commit: bool,
    ) -> Result<(), ErrorCode> {
        // As Java's client does, it takes a new epoch before it stops enrolling partitions itself.
        // Its first records could otherwise join the last transaction, whose markers may be late.
        let is_upgrade = std::mem::replace(&mut self.version, version) < version;
        let producer = match self.producer.take().filter(|_| !is_upgrade) {
            Some(producer) => producer,
            None => {
                (self.sequence, self.in_doubt) = (0, None);
                client.init_producer(Some("p")).await?
            }
        };
        let number = self.outcomes.len();
        self.outcomes.push(Some(false));
        for partition in 0..2 {
            let request =
                producer.request(partition, self.sequence, &[&format!("transaction {number}")]);
            if version < 5 {
                client.add_partition(producer, partition).await?;
                client.send(request).await?;
            } else {
                client.send_enrolling(request).await?;
            }
        }
        client.commit_in_transaction(producer, None, number as i64).await?;
        if commit {
            (self.outcomes[number], self.in_doubt) = (None, Some((version, producer)));
        }
        self.producer = Some(client.end_transaction(version, producer, commit).await?);
        (self.outcomes[number], self.in_doubt) = (Some(commit), None);
        self.sequence = if version < 5 { self.sequence + 1 } else { 0 };
        Ok(())
    }

    async fn retry_commit(&mut self, client: &mut Client, seed: u64) {
        if let Some((version, producer)) = self.in_doubt.take() {
            let retried = client.end_transaction(version, producer, true).await;
            assert!(retried.is_ok(), "seed {seed}: a retried commit got {retried:?}");
            *self.outcomes.last_mut().unwrap() = Some(true);
        }
    }
}

async fn run(seed: u64, fsync: &str) -> usize {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut harness, mut client) =
        Harness::with_topic(&[("segment.bytes", "2048"), ("fsync.enable", fsync)]).await;
    let mut writer =
        Writer { producer: client.init_producer(None).await.unwrap(), acknowledged: 0 };
    let (mut transactor, mut committed) = (Transactor::default(), -1);
    for _ in 0..FAULTS_PER_SEED {
        let fault = rng.u8(..4);
        match fault {
            0 => harness.disk.fail_sync_after(rng.u64(..30)),
            1 => harness.disk.set_capacity(Some(harness.disk.used_bytes() + rng.u64(..4000))),
            _ => harness.disk.halt_after(rng.u64(..120)),
        }
        let (mut first, mut second) = (harness.client(), harness.client());
        for _ in 0..8 {
            let transaction = transactor.step(&mut second, rng.i16(4..=5), rng.u8(..4) > 0);
            let (written, transacted) = tokio::join!(writer.step(&mut first), transaction);
            if written.is_ok() {
                committed = writer.acknowledged.into();
            }
            if written.and(transacted).is_err() {
                break;
            }
        }
        harness.disk.set_capacity(None);
        if fault >= 2 || rng.bool() {
            harness = harness.crash(rng.u64(..)).await;
        } else {
            harness.disk.heal();
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        let mut client = harness.client();
        let found = client.committed(1, true).await.unwrap();
        assert!(found >= committed, "seed {seed}: offset {committed} fell back to {found}");
        if rng.bool() {
            transactor.retry_commit(&mut client, seed).await;
        }
    }

    assert_eq!(
        writer.step(&mut harness.client()).await,
        Ok(()),
        "seed {seed}: a gap or no progress"
    );
    harness.client().init_producer(Some("p")).await.unwrap();
    let harness = harness.crash(seed).await;
    check(&mut harness.client(), &writer, &transactor, seed).await
}

/// Returns how many transactions were committed.
async fn check(client: &mut Client, writer: &Writer, transactor: &Transactor, seed: u64) -> usize {
    let mut seen = BTreeMap::<_, Vec<usize>>::new();
    for partition in 0..2 {
        let stable = client.offset_for(partition, -1, READ_COMMITTED).await.offset;
        assert_eq!(
            stable,
            client.offset_for(partition, -1, READ_UNCOMMITTED).await.offset,
            "seed {seed}: one hangs"
        );
        for value in client.read_all(partition, READ_COMMITTED).await {
            let (kind, number) = value.split_once(' ').unwrap();
            seen.entry((partition, kind == "plain")).or_default().push(number.parse().unwrap());
        }
    }
    let mut take = |key| seen.remove(&key).unwrap_or_default();
    let expected: Vec<_> = (0..writer.acknowledged as usize).collect();
    assert_eq!(take((0, true)), expected, "seed {seed}: lost or duplicated");
    let visible = take((0, false));
    assert_eq!(visible, take((1, false)), "seed {seed}: torn");
    assert!(visible.is_sorted_by(|a, b| a < b), "seed {seed}: duplicated");
    for (number, outcome) in transactor.outcomes.iter().enumerate() {
        assert!(
            outcome.is_none_or(|it| it == visible.contains(&number)),
            "seed {seed}: transaction {number}"
        );
    }
    let last = visible.last().map_or(-1, |number| *number as i64);
    assert_eq!(
        client.committed(0, true).await,
        Ok(last),
        "seed {seed}: offsets apart from records"
    );
    visible.len()
}

#[tokio::test(start_paused = true)]
async fn nothing_acknowledged_is_lost_duplicated_or_torn() {
    let mut committed = 0;
    for seed in 0..SEEDS {
        committed += run(seed, "true").await;
    }
    assert!(committed as u64 > 5 * SEEDS, "only {committed} transactions got through");
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "seed")]
async fn the_checks_notice_acknowledgements_that_come_before_the_fsync() {
    for seed in 0..SEEDS {
        run(seed, "false").await;
    }
}
