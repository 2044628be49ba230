//! Seven of Nexmark's queries.

mod batch;
mod events;
mod queries;

use millstream::{NewRecord, Timestamp};
use serde::Serialize;

use self::events::{AUCTIONS_PER_ROUND, auction, bid, person};
pub(super) use self::queries::pipeline;
use super::arena::{Arena, RawRecord};
use super::sides::Job;
use crate::measure::{Case, Clock, Report};
use crate::{Options, Result};

const BIDS: u64 = 1_000_000;
/// Persons and auctions are rare, so their topics cover a longer time than that of the bids.
const PERSONS: u64 = 150_000;

fn record(key: u64, time: i64, event: &impl Serialize) -> RawRecord {
    let value = serde_json::to_vec(event).expect("events are plain data");
    NewRecord::new(key.to_be_bytes().into(), value).timestamp(Timestamp::from_millis(time))
}

pub(super) fn run(options: &Options) -> Result<Vec<Report>> {
    let arena = Arena::shared(options)?;
    let (bid_count, persons) = (BIDS / options.shrink, PERSONS / options.shrink);
    let bids = || (0..bid_count).map(bid);
    let auctions = || (0..persons * AUCTIONS_PER_ROUND).map(auction);
    arena.load("bids", bids().map(|it| record(it.auction, it.time, &it)))?;
    arena.load("auctions", auctions().map(|it| record(it.id, it.time, &it)))?;
    arena.load("persons", (0..persons).map(person).map(|it| record(it.id, it.time, &it)))?;

    let (joined_count, mut reports) = (persons * (1 + AUCTIONS_PER_ROUND), Vec::new());
    for (name, title, records, expected) in [
        ("q1", "currency conversion", bid_count, batch::converted(bids())),
        ("q2", "selection", bid_count, batch::selected(bids())),
        ("q3", "local items", joined_count, batch::local_items(persons, auctions())),
        ("q5", "hot items", bid_count, batch::hot_items(bids())),
        ("q7", "highest bid", bid_count, batch::highest_bids(bids())),
        ("q8", "new sellers", joined_count, batch::new_sellers(persons, auctions())),
        ("q11", "user sessions", bid_count, batch::sessions(bids())),
    ] {
        let sides = Job { name, records, expected, budget_bytes: None }.sides(options, 3.0)?;
        let name = format!("Nexmark {name}, {title}");
        reports.push(Case { name, unit: "records", clock: Clock::Wall, sides }.measure(options)?);
    }
    reports.push(Report::geometric_mean("Nexmark, geometric mean", &reports, 5.0));
    ["bids", "auctions", "persons"].into_iter().try_for_each(|topic| arena.unload(topic))?;
    Ok(reports)
}
