//! Millstream's Kafka client, for what [`Topic`](crate::Topic)'s sources and sinks do not cover.
//!
//! Get a [`Client`] from [`Log::client`](crate::Log::client), or from a bootstrap address with
//! [`Client::connect`]. It works the same on an embedded log, a Millstream broker and Apache Kafka.
//! Admin calls are its methods, and it makes the rest:
//!
//! - a [`Producer`] appends records, once each and optionally in transactions;
//! - a [`Fetcher`] reads many partitions and hands out a [`PartitionReader`] for each;
//! - a [`GroupMember`] shares partitions out among the members of a consumer group.
//!
//! # Consume, transform and produce in one transaction
//!
//! ```
//! use millstream::Log;
//! use millstream::client::*;
//!
//! # #[tokio::main] async fn main() -> Result<(), millstream::BoxError> {
//! let log = Log::in_memory().await?;
//! let client = log.client();
//! client.create_topic(NewTopic::new("quiet").partitions(1)).await?;
//! client.create_topic(NewTopic::new("loud").partitions(1)).await?;
//! let plain = client.producer(ProducerOptions::default()).await?;
//! plain.send(ProducerRecord::to("quiet").value("hello")).await?.await?;
//!
//! // Starting the producer settles what an earlier run left open, so it comes first.
//! let producer = client.producer(ProducerOptions::default().transactional_id("shouter-1")).await?;
//! let mut member = client.join_group(GroupOptions::new("shouters", ["quiet"]));
//! let GroupEvent::Assigned(assignment) = member.next_event().await? else { unreachable!() };
//! let partitions = Vec::from_iter(assignment.added);
//! let committed = client.stable_committed_offsets("shouters", &partitions).await?;
//! let input = partitions[0].clone();
//! let from = committed.get(&input).map_or(Offset(0), |committed| committed.offset);
//!
//! let fetcher = client.fetcher(FetcherOptions::default());
//! let fetched = fetcher.read(input.clone(), from).next().await?;
//! producer.begin()?;
//! for record in fetched.records() {
//!     let loud = record?.value.unwrap_or_default().to_ascii_uppercase();
//!     producer.send(ProducerRecord::to("loud").value(&loud)).await?;
//! }
//! // The guard holds a rebalance back until the commit is done.
//! let membership = member.handle().hold().await?;
//! assert!(membership.owns(&input));
//! producer.send_offsets(&membership, [(input.clone(), fetched.next_offset.into())].into())?;
//! producer.commit().await?;
//! drop(membership);
//!
//! let committed = client.stable_committed_offsets("shouters", &partitions).await?;
//! assert_eq!(committed[&input].offset, Offset(1));
//! let mut output = fetcher.read(TopicPartition::new("loud", PartitionId(0)), Offset(0));
//! let record = loop {
//!     if let Some(record) = output.next().await?.records().next() {
//!         break record?;
//!     }
//! };
//! assert_eq!(record.value.unwrap(), "HELLO");
//! # Ok(()) }
//! ```

pub use millstream_client::{
    Assignment, BrokerDescription, Client, ClientOptions, ClusterDescription, CommittedOffset,
    ConfigChange, ConfigEntry, ConfigResource, ConfigSource, Delivery, Election, Error, ErrorKind,
    Fetched, FetchedRecord, FetchedRecords, Fetcher, FetcherOptions, GroupDescription, GroupEvent,
    GroupHandle, GroupListing, GroupMember, GroupOffsets, GroupOptions, Handover, Login,
    MemberDescription, Membership, MembershipGuard, NewTopic, OffsetSpec, PartitionMetadata,
    PartitionReader, Producer, ProducerDescription, ProducerOptions, ProducerRecord,
    QuorumDescription, QuorumMember, Reassignment, Security, TopicMetadata, TransactionDescription,
    TransactionListing, UserDescription, partition_for_key,
};
pub use millstream_protocol::access::{
    Acl, AclOperation, AclResource, Permission, Quota, QuotaName, QuotaScope, ResourceKind,
    ScramMechanism,
};
pub use millstream_protocol::batch::{Compression, HeaderRef, UnknownCompression};
pub use millstream_protocol::{
    ErrorCode, Generation, IsolationLevel, LeaderEpoch, NodeId, Offset, PartitionId, ProducerEpoch,
    ProducerId, TopicPartition,
};
