//! Nexmark's auction site: 1 person, 3 auctions and 46 bids in every 50 events, at 10,000 events a
//! second. Each event depends on its number alone.

use fastrand::Rng;
use serde::{Deserialize, Serialize};

const SEED: u64 = 0x6e65_786d_6172_6b00;
const FIRST_MILLIS: i64 = 1_436_918_400_000;
const EVENTS_PER_MILLI: u64 = 10;
pub(super) const AUCTIONS_PER_ROUND: u64 = 3;
const BIDS_PER_ROUND: u64 = 46;
const EVENTS_PER_ROUND: u64 = 1 + AUCTIONS_PER_ROUND + BIDS_PER_ROUND;

const ACTIVE_PERSONS: u64 = 1000;
const OPEN_AUCTIONS: u64 = 100;
/// The hot person or auction gives way to a new one after this many.
const HOT_SPELL: u64 = 100;
/// Events can name a person or an auction that is this many from appearing.
const ID_LEAD: u64 = 10;
const STATES: [&str; 6] = ["AZ", "CA", "ID", "OR", "WA", "WY"];
const CITIES: [&str; 6] = ["Phoenix", "Los Angeles", "Boise", "Portland", "Seattle", "Cheyenne"];

#[derive(Serialize, Deserialize)]
pub(super) struct Person {
    pub(super) id: u64,
    pub(super) name: String,
    email: String,
    card: String,
    pub(super) city: String,
    pub(super) state: String,
    pub(super) time: i64,
    extra: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Auction {
    pub(super) id: u64,
    item: String,
    description: String,
    initial: u64,
    pub(super) reserve: u64,
    pub(super) time: i64,
    expires: i64,
    pub(super) seller: u64,
    pub(super) category: u64,
    extra: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Bid {
    pub(super) auction: u64,
    pub(super) bidder: u64,
    pub(super) price: u64,
    pub(super) time: i64,
    extra: String,
}

/// The random numbers and the time of the event at `place` in a round.
fn event(round: u64, place: u64) -> (Rng, i64) {
    let number = round * EVENTS_PER_ROUND + place;
    let random = Rng::with_seed(Rng::with_seed(SEED + number).u64(..));
    (random, FIRST_MILLIS + (number / EVENTS_PER_MILLI) as i64)
}

fn letters(random: &mut Rng, count: usize) -> String {
    (0..count).map(|_| random.lowercase()).collect()
}

/// Cents, spread evenly over six orders of magnitude.
fn price(random: &mut Rng) -> u64 {
    (10f64.powf(random.f64() * 6.0) * 100.0) as u64
}

/// One of the `active` ids up to `latest`, or just after it.
fn recent(random: &mut Rng, latest: u64, active: u64) -> u64 {
    random.u64(latest.saturating_sub(active)..=latest + ID_LEAD)
}

fn hot(latest: u64) -> u64 {
    latest / HOT_SPELL * HOT_SPELL
}

pub(super) fn person(id: u64) -> Person {
    let (ref mut random, time) = event(id, 0);
    let place = random.usize(..STATES.len());
    Person {
        id,
        name: format!("{} {}", letters(random, 5), letters(random, 7)),
        email: format!("{}@{}.example", letters(random, 7), letters(random, 5)),
        card: (0..16).map(|_| random.digit(10)).collect(),
        city: CITIES[place].into(),
        state: STATES[place].into(),
        time,
        extra: letters(random, 130),
    }
}

pub(super) fn auction(id: u64) -> Auction {
    let round = id / AUCTIONS_PER_ROUND;
    let (ref mut random, time) = event(round, 1 + id % AUCTIONS_PER_ROUND);
    let initial = price(random);
    Auction {
        id,
        item: letters(random, 20),
        description: letters(random, 100),
        initial,
        reserve: initial + price(random),
        time,
        expires: time + random.i64(1..400),
        seller: if random.u8(..4) > 0 { hot(round) } else { recent(random, round, ACTIVE_PERSONS) },
        category: random.u64(10..15),
        extra: letters(random, 330),
    }
}

pub(super) fn bid(number: u64) -> Bid {
    let round = number / BIDS_PER_ROUND;
    let (ref mut random, time) = event(round, 1 + AUCTIONS_PER_ROUND + number % BIDS_PER_ROUND);
    let latest = (round + 1) * AUCTIONS_PER_ROUND - 1;
    Bid {
        auction: if random.bool() { hot(latest) } else { recent(random, latest, OPEN_AUCTIONS) },
        bidder: match random.u8(..4) {
            0 => recent(random, round, ACTIVE_PERSONS),
            _ => hot(round) + 1,
        },
        price: price(random),
        time,
        extra: letters(random, 68),
    }
}
