//! The `queries` example, as two processes on one embedded log.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::programs::{example, start_server};

const CHOICES: usize = 12;

fn request(address: &str, method: &str, path: &str) -> Option<String> {
    let mut stream = TcpStream::connect(address).ok()?;
    write!(stream, "{method} {path} HTTP/1.0\r\n\r\n").ok()?;
    std::io::read_to_string(stream).ok()
}

/// Follows a redirect, and gives who answered and what.
fn count(address: &str, choice: usize) -> Option<(String, usize)> {
    let path = format!("/votes/choice%20{choice}");
    let mut response = (address.to_owned(), request(address, "GET", &path)?);
    if let Some((_, rest)) = response.1.split_once("location: http://") {
        let owner = rest.split_once(&path)?.0;
        response = (owner.to_owned(), request(owner, "GET", &path)?);
    }
    Some((response.0, response.1.lines().last()?.parse().ok()?))
}

/// Waits until `address` gives the right count for every choice, from this many owners.
fn await_counts(address: &str, owners: usize) {
    let began = Instant::now();
    loop {
        let right = |choice| count(address, choice).filter(|&(_, count)| count == choice % 3);
        let found: Option<BTreeSet<_>> = (0..CHOICES).map(|it| Some(right(it)?.0)).collect();
        if found.as_ref().is_some_and(|found| found.len() == owners) {
            return;
        }
        assert!(began.elapsed() < Duration::from_mins(1), "{found:?}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn either_instance_finds_every_count_and_one_takes_over_from_the_other() {
    let log = tempfile::tempdir().unwrap();
    let start = || {
        start_server(
            example("queries").args(["--port", "0", "--log"]).arg(log.path()),
            "serving at ",
        )
    };
    let ((first, one), (_second, other)) = (start(), start());
    for choice in 0..CHOICES {
        for address in [&one, &other].into_iter().take(choice % 3) {
            let response = request(address, "POST", &format!("/votes/choice%20{choice}")).unwrap();
            assert!(response.starts_with("HTTP/1.0 202"), "{response}");
        }
    }
    await_counts(&one, 2);
    await_counts(&other, 2);
    drop(first);
    await_counts(&other, 1);
}
