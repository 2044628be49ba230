//! Sets of transactions, by their global ids.

use std::collections::BTreeMap;
use std::fmt;

use millstream_connect_cdc::Outcome;
use mysql_async::Sid;
use serde::{Deserialize, Serialize};

use super::garbled;

/// One transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Gtid {
    /// The server's UUID, with any tag after a colon, and the number there.
    Mysql(String, u64),
    Mariadb {
        domain: u32,
        server: u32,
        number: u64,
    },
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mysql(source, number) => write!(f, "{source}:{number}"),
            Self::Mariadb { domain, server, number } => write!(f, "{domain}-{server}-{number}"),
        }
    }
}

/// It prints as its server does, and is stored so.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct GtidSet {
    /// MySQL's: for each source, ranges with both ends, in order and apart.
    ranges: BTreeMap<String, Vec<(u64, u64)>>,
    /// MariaDB's: for each domain, the server and the number of the latest.
    latest: BTreeMap<u32, (u32, u64)>,
}

impl GtidSet {
    pub(super) fn contains(&self, gtid: &Gtid) -> bool {
        match gtid {
            Gtid::Mysql(source, number) => self.has_range(source, (*number, *number)),
            Gtid::Mariadb { domain, number, .. } => self.reaches(domain, *number),
        }
    }

    fn has_range(&self, source: &str, (first, last): (u64, u64)) -> bool {
        self.ranges
            .get(source)
            .is_some_and(|own| own.iter().any(|it| it.0 <= first && last <= it.1))
    }

    fn reaches(&self, domain: &u32, number: u64) -> bool {
        self.latest.get(domain).is_some_and(|&(_, latest)| number <= latest)
    }

    pub(super) fn includes(&self, other: &Self) -> bool {
        other.ranges.iter().all(|(source, all)| all.iter().all(|&it| self.has_range(source, it)))
            && other.latest.iter().all(|(domain, &(_, number))| self.reaches(domain, number))
    }

    pub(super) fn add(&mut self, gtid: Gtid) {
        match gtid {
            Gtid::Mysql(source, number) => self.add_range(source, (number, number)),
            Gtid::Mariadb { domain, server, number } => {
                _ = self.latest.insert(domain, (server, number))
            }
        }
    }

    fn add_range(&mut self, source: String, range: (u64, u64)) {
        let ranges = self.ranges.entry(source).or_default();
        ranges.insert(ranges.partition_point(|&it| it < range), range);
        ranges.dedup_by(|later, earlier| {
            let touches = later.0 <= earlier.1.saturating_add(1);
            if touches {
                earlier.1 = earlier.1.max(later.1);
            }
            touches
        });
    }

    /// As MySQL takes it in a request for the binlog.
    pub(super) fn sids(&self) -> Outcome<Vec<Sid<'static>>> {
        self.each_source().map(|text| text.parse().map_err(garbled)).collect()
    }

    fn each_source(&self) -> impl Iterator<Item = String> {
        self.ranges.iter().map(|(source, ranges)| {
            ranges
                .iter()
                .fold(source.clone(), |text, (first, last)| format!("{text}:{first}-{last}"))
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let Some((uuid, parts)) = item.split_once(':') else {
                let [domain, server, number] = Vec::from_iter(item.split('-'))[..] else {
                    return None;
                };
                set.latest
                    .insert(domain.parse().ok()?, (server.parse().ok()?, number.parse().ok()?));
                continue;
            };
            let uuid = uuid.parse::<uuid::Uuid>().ok()?;
            let mut source = uuid.to_string();
            for part in parts.split(':') {
                if part.starts_with(|c: char| c.is_ascii_digit()) {
                    let (first, last) = part.split_once('-').unwrap_or((part, part));
                    set.add_range(source.clone(), (first.parse().ok()?, last.parse().ok()?));
                } else {
                    source = format!("{uuid}:{part}");
                }
            }
        }
        Some(set)
    }
}

impl TryFrom<String> for GtidSet {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("{text:.200?} is not a set of GTIDs"))
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let latest = self.latest.iter();
        let latest = latest.map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
        f.pad(&Vec::from_iter(self.each_source().chain(latest)).join(","))
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        set.to_string()
    }
}
