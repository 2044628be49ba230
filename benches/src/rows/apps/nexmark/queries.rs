//! The queries, as apps.

use std::time::Duration;

use millstream::prelude::*;
use millstream::{BigEndian, Pipeline, Stored};
use serde::{Deserialize, Serialize};

use super::events::{Auction, Bid, Person};
use crate::Result;

pub(super) const WINDOW_MS: i64 = 10_000;
pub(super) const HOP_MS: i64 = 2000;
const WINDOW: Duration = Duration::from_millis(WINDOW_MS as u64);
const HOP: Duration = Duration::from_millis(HOP_MS as u64);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Seller {
    name: String,
    city: String,
    state: String,
}

/// The later auction wins a tie.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Best {
    pub(super) score: u64,
    pub(super) auction: u64,
}

#[derive(Serialize, Deserialize)]
struct Newcomer {
    name: String,
    time: i64,
}

#[derive(Serialize, Deserialize)]
struct Opening {
    seller: u64,
    reserve: u64,
    time: i64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct NewSeller {
    pub(super) name: String,
    pub(super) reserve: u64,
}

pub(super) fn in_euros(mut bid: Bid) -> Bid {
    bid.price = bid.price * 908 / 1000;
    bid
}

pub(super) fn is_watched(auction: u64) -> bool {
    auction.is_multiple_of(123)
}

pub(super) fn is_wanted(auction: &Auction) -> bool {
    auction.category == 10
}

pub(super) fn is_local(person: &Person) -> bool {
    matches!(&*person.state, "OR" | "ID" | "CA")
}

pub(super) fn seller(Person { name, city, state, .. }: Person) -> Seller {
    Seller { name, city, state }
}

pub(in crate::rows::apps) fn pipeline(query: &str, log: &Log, output: &str) -> Result<Pipeline> {
    let bids = topic::<Bid>(log, "bids").keyed(Start::Beginning);
    let (persons, auctions) = (topic::<Person>(log, "persons"), topic::<Auction>(log, "auctions"));
    Ok(match query {
        "q1" => bids.map(|bid| bid.map_value(in_euros)).to(topic(log, output).sink()),
        "q2" => bids
            .filter(|bid| is_watched(*bid.key()))
            .map(|bid| bid.map_value(|bid| bid.price))
            .to(topic(log, output).sink()),
        "q3" => local_items(&persons, &auctions).to(topic(log, output).sink()),
        "q5" => {
            let counts = bids.window(Hopping::of(WINDOW, HOP)).count("bids");
            best_of(counts).to(topic(log, output).sink())
        }
        "q7" => {
            let prices = bids.map(|bid| bid.map_value(|bid| bid.price));
            let highest = prices.window(Tumbling::of(WINDOW)).reduce("prices", u64::max);
            best_of(highest).to(topic(log, output).sink())
        }
        "q8" => new_sellers(&persons, &auctions).to(topic(log, output).sink()),
        "q11" => sessions(bids).to(log.topic(output, Json).keys(Text).sink()),
        _ => return Err(format!("no job is called {query}").into()),
    })
}

fn topic<V: Stored>(log: &Log, name: &str) -> Topic<u64, V> {
    log.topic(name, Json).keys(BigEndian)
}

fn local_items(
    persons: &Topic<u64, Person>,
    auctions: &Topic<u64, Auction>,
) -> Source<Update<u64, Seller>> {
    let sellers = persons
        .table(Start::Beginning)
        .filter(|row| row.value().is_some_and(is_local))
        .map(|row| row.map_value(seller));
    auctions
        .table(Start::Beginning)
        .filter(|row| row.value().is_some_and(is_wanted))
        .map(|row| row.map_value(|auction| auction.seller))
        .join_foreign(sellers, |&seller| Some(seller))
        .inner("items", |_, seller| seller.clone())
}

/// Scores only rise, so the best of all their updates is the best of their final values.
fn best_of(scores: Source<Update<Windowed<u64>, u64>>) -> Source<Update<u64, Best>> {
    scores
        .filter_map(|row| {
            let (at, score) = row.into_parts();
            Some((at.start().as_millis() as u64, Best { score: score?, auction: *at.key() }))
        })
        .key_by("by-window", |&(start, _)| start)
        .map(|entry| entry.map_value(|(_, best)| best))
        .reduce_by_key("best", Best::max)
}

fn new_sellers(
    persons: &Topic<u64, Person>,
    auctions: &Topic<u64, Auction>,
) -> Source<Keyed<u64, NewSeller>> {
    let openings = auctions
        .values(Start::Beginning)
        .map(|Auction { seller, reserve, time, .. }| Opening { seller, reserve, time })
        .key_by("by-seller", |opening| opening.seller);
    persons
        .keyed(Start::Beginning)
        .map(|person| person.map_value(|Person { name, time, .. }| Newcomer { name, time }))
        .join_stream(openings, WINDOW, WINDOW)
        .inner("sellers", |person, opening| {
            let seller = || NewSeller { name: person.name.clone(), reserve: opening.reserve };
            (person.time / WINDOW_MS == opening.time / WINDOW_MS).then(seller)
        })
        .filter(|seller| seller.value().is_some())
        .map(|seller| seller.map_value(|seller| seller.expect("it was filtered")))
}

fn sessions(bids: Source<Keyed<u64, Bid>>) -> Source<NewRecord<String, u64>> {
    bids.map(|bid| bid.value().bidder)
        .key_by("by-bidder", |&bidder| bidder)
        .window(Session::with_gap(WINDOW))
        .count("sessions")
        .map(|row| {
            let (at, count) = row.into_parts();
            let key = format!("{} {} {}", at.key(), at.start().as_millis(), at.end().as_millis());
            match count {
                Some(count) => NewRecord::new(key, count),
                None => NewRecord::tombstone(key),
            }
        })
}
