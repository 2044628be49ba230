//! Carries consumer groups' offsets over to the copies.

use std::collections::{BTreeMap, HashMap};

use millstream_client::{Client, CommittedOffset, ErrorKind, GroupOffsets, OffsetSpec};
use millstream_core::Error;
use millstream_log::topics;
use millstream_protocol::offset_metadata::OWN_PREFIX;
use millstream_protocol::{Offset, TopicPartition};
use wildmatch::WildMatch;

use crate::anchors::{Anchor, Anchors, translate};

/// A partition's copy, and the anchors between the two.
pub(crate) type Copies = BTreeMap<TopicPartition, (TopicPartition, Anchors)>;

pub(crate) struct Groups {
    source: Client,
    target: Client,
    patterns: Vec<WildMatch>,
    /// The offset last translated for each group and partition, and how far that got.
    translated: HashMap<(String, TopicPartition), (u64, Anchor)>,
}

impl Groups {
    pub(crate) fn new(source: &Client, target: &Client, patterns: &[String]) -> Self {
        let patterns = patterns.iter().map(|pattern| WildMatch::new(pattern)).collect();
        Self {
            source: source.clone(),
            target: target.clone(),
            patterns,
            translated: HashMap::new(),
        }
    }

    pub(crate) async fn carry_over(&mut self, copies: &Copies) -> Result<(), Error> {
        if self.patterns.is_empty() {
            return Ok(());
        }
        let mut groups = self.source.list_groups().await?;
        groups.retain(|group| self.patterns.iter().any(|pattern| pattern.matches(&group.name)));
        for group in groups {
            self.carry_one_over(&group.name, copies).await?;
        }
        Ok(())
    }

    async fn carry_one_over(&mut self, group: &str, copies: &Copies) -> Result<(), Error> {
        let theirs = self.source.committed_offsets(group, None).await?;
        let (ours, mut offsets) =
            (self.target.committed_offsets(group, None).await?, GroupOffsets::new());
        for (at, CommittedOffset { offset: Offset(offset), metadata, .. }) in theirs {
            let Some((copy, anchors)) = copies.get(&at) else { continue };
            // The offsets of an app or a sink mean nothing without its state.
            let Some((last, nearest)) = anchors
                .last()
                .zip(anchors.before(offset))
                .filter(|_| !metadata.starts_with(OWN_PREFIX))
            else {
                continue;
            };
            let (key, offset) = ((group.to_owned(), at.clone()), offset.min(last.0));
            let anchor = match self.translated.get(&key).copied() {
                Some((asked, anchor)) if asked == offset && anchor.0 >= nearest.0 => anchor,
                known => {
                    let from = known
                        .map(|it| it.1)
                        .filter(|it| (nearest.0..=offset).contains(&it.0))
                        .unwrap_or(nearest);
                    // Where retention has taken records since the anchor, counting would go wrong.
                    let first = topics::offsets(
                        &self.source,
                        std::slice::from_ref(&at),
                        OffsetSpec::Earliest,
                    )
                    .await?[&at];
                    let end = if first.0 <= from.0 { offset } else { from.0 };
                    translate((&self.source, &at), (&self.target, copy), from, (end, last.1))
                        .await?
                }
            };
            self.translated.insert(key, (offset, anchor));
            // Once the group has moved over, it is ahead here.
            if ours.get(copy).is_none_or(|it| it.offset.0 < anchor.1) {
                offsets.insert(copy.clone(), CommittedOffset::new(Offset(anchor.1), metadata));
            }
        }
        match if offsets.is_empty() {
            Ok(())
        } else {
            self.target.commit_offsets(group, &offsets).await
        } {
            // It has members there.
            Err(error) if matches!(error.kind(), ErrorKind::Refused | ErrorKind::NotMember) => {
                Ok(())
            }
            committed => committed.map_err(Error::from),
        }
    }
}
