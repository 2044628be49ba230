//! Damages the requests of the scripts, which cover every API, and sends them to Millstream alone.

use std::time::Duration;

use fastrand::Rng;
use millstream_broker::{BrokerConfig, Limits};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::peer::{Peer, wall_ms};
use super::{EXCLUSIVE_SCRIPTS, SCRIPTS, TRANSACTION_SCRIPTS, ranks};
use crate::harness::{Harness, info};
use crate::requests::join_request;
use crate::socket::listen;

const MUTATIONS_PER_SEED: usize = 3000;
const SIZE_BYTES: usize = 4;

/// Runs every script, and leaves its topics, groups and transactions for the damage to reach.
async fn scripted_requests(harness: &Harness, rank: i16) -> Vec<Vec<u8>> {
    let (address, mut requests) = (listen(&harness.broker).await.to_string(), Vec::new());
    let scripts = [EXCLUSIVE_SCRIPTS, SCRIPTS, TRANSACTION_SCRIPTS].concat();
    for (number, (_, script)) in scripts.into_iter().enumerate() {
        let mut peer = Peer::connect(&address, rank, &format!("s{number}-"), wall_ms()).await;
        script(&mut peer).await;
        requests.extend(peer.asked);
    }
    requests
}

fn damaged(request: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut body = request[SIZE_BYTES..].to_vec();
    for _ in 0..rng.u8(1..3) {
        let (at, any) = (rng.usize(..body.len()), rng.u8(..));
        let (byte, run) = (rng.choice([0, 1, 2, 0x7f, 0x80, 0xff, any]).unwrap(), rng.usize(1..9));
        match rng.u8(..10) {
            0 => body.insert(at, byte),
            // A changed key or version has the body read as some other request.
            1 => body[rng.choice([1, 3]).unwrap()] = rng.u8(..if at % 2 == 0 { 14 } else { 76 }),
            2..5 => body[at..].iter_mut().take(run).for_each(|it| *it = byte),
            _ => body[at] = byte,
        }
    }
    [&(body.len() as i32).to_be_bytes()[..], &body].concat()
}

/// `MILLSTREAM_SEEDS` asks for a longer search.
#[tokio::test]
async fn damaged_requests_never_panic_the_broker_or_spoil_its_directory() {
    for seed in 0..std::env::var("MILLSTREAM_SEEDS").map_or(2, |count| count.parse().unwrap()) {
        let limits = Limits { max_new_partitions: 100, ..Limits::default() };
        let config = BrokerConfig { limits, ..BrokerConfig::default() };
        let harness = Harness::open(config, Default::default()).await;
        // The first two seeds take the highest versions and the lowest.
        let rank = (ranks() - 1 + seed as i16).rem_euclid(ranks());
        let requests = scripted_requests(&harness, rank).await;

        tokio::time::pause();
        let (mut rng, mut answered) = (Rng::with_seed(seed), 0);
        for _ in 0..MUTATIONS_PER_SEED {
            let bytes = damaged(rng.choice(&requests).unwrap(), &mut rng);
            let (mut stream, theirs) = tokio::io::duplex(64 << 10);
            let served = tokio::spawn(harness.broker.serve_connection(theirs, info()));
            stream.write_all(&bytes).await.unwrap();
            let answer = tokio::time::timeout(Duration::from_millis(1), stream.read_i32()).await;
            answered += usize::from(matches!(answer, Ok(Ok(_))));
            drop(stream);
            let ended = served.await;
            assert!(!format!("{ended:?}").contains("Panic"), "seed {seed}: {bytes:?}: {ended:?}");
        }
        assert!(answered > MUTATIONS_PER_SEED / 4, "seed {seed}: only {answered} were answered");

        tokio::time::sleep(Duration::from_hours(1)).await;
        assert_is_sound(&harness, seed).await;
        assert_is_sound(&harness.crash(seed).await, seed).await;
        tokio::time::resume();
    }
}

/// Every coordinator is loaded, and the timers still run.
async fn assert_is_sound(harness: &Harness, seed: u64) {
    harness.broker.sessions().await.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    let mut client = harness.client();
    client.call(join_request("", Some("silent"))).await;
    let behind_it = client.call(join_request("", Some("next")));
    assert!(tokio::time::timeout(Duration::from_hours(1), behind_it).await.is_ok(), "seed {seed}");
}
