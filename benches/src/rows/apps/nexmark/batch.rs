//! What each query should give, computed plainly from the events.

use std::collections::HashMap;

use super::events::{Auction, Bid, person};
use super::queries::{
    Best, HOP_MS, NewSeller, WINDOW_MS, in_euros, is_local, is_wanted, is_watched, seller,
};
use crate::rows::apps::digest::{Digest, Expected};

pub(super) fn converted(bids: impl Iterator<Item = Bid>) -> Expected {
    Expected::Stream(Digest::of_json(bids.map(|bid| (bid.auction.to_be_bytes(), in_euros(bid)))))
}

pub(super) fn selected(bids: impl Iterator<Item = Bid>) -> Expected {
    let watched = bids.filter(|bid| is_watched(bid.auction));
    Expected::Stream(Digest::of_json(watched.map(|bid| (bid.auction.to_be_bytes(), bid.price))))
}

pub(super) fn local_items(persons: u64, auctions: impl Iterator<Item = Auction>) -> Expected {
    let wanted = auctions.filter(|auction| is_wanted(auction) && auction.seller < persons);
    let pairs = wanted.map(|auction| (auction.id.to_be_bytes(), person(auction.seller)));
    let local = pairs.filter(|(_, person)| is_local(person));
    Expected::Table(Digest::of_json(local.map(|(id, person)| (id, seller(person)))))
}

pub(super) fn hot_items(bids: impl Iterator<Item = Bid>) -> Expected {
    let mut counts = HashMap::new();
    for bid in bids {
        for hops_back in 0..WINDOW_MS / HOP_MS {
            *counts.entry(((bid.time / HOP_MS - hops_back) * HOP_MS, bid.auction)).or_insert(0) +=
                1;
        }
    }
    best_of(counts.into_iter())
}

pub(super) fn highest_bids(bids: impl Iterator<Item = Bid>) -> Expected {
    best_of(bids.map(|bid| ((bid.time / WINDOW_MS * WINDOW_MS, bid.auction), bid.price)))
}

fn best_of(scores: impl Iterator<Item = ((i64, u64), u64)>) -> Expected {
    let mut windows = HashMap::<_, Best>::new();
    for ((start, auction), score) in scores {
        let best = windows.entry(start.to_be_bytes()).or_default();
        *best = Best { score, auction }.max(*best);
    }
    Expected::Table(Digest::of_json(windows))
}

pub(super) fn new_sellers(persons: u64, auctions: impl Iterator<Item = Auction>) -> Expected {
    let sellers = auctions.filter(|auction| auction.seller < persons).filter_map(|auction| {
        let person = person(auction.seller);
        let seller = NewSeller { name: person.name, reserve: auction.reserve };
        (person.time / WINDOW_MS == auction.time / WINDOW_MS)
            .then_some((person.id.to_be_bytes(), seller))
    });
    Expected::Stream(Digest::of_json(sellers))
}

pub(super) fn sessions(bids: impl Iterator<Item = Bid>) -> Expected {
    let mut times = HashMap::<u64, Vec<i64>>::new();
    bids.for_each(|bid| times.entry(bid.bidder).or_default().push(bid.time));
    let sessions = times.iter().flat_map(|(bidder, times)| {
        let sessions = times.chunk_by(|earlier, later| later - earlier <= WINDOW_MS);
        sessions.map(move |it| (format!("{bidder} {} {}", it[0], it[it.len() - 1]), it.len()))
    });
    Expected::Table(Digest::of_json(sessions))
}
