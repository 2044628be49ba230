//! Windows. A window's value is the number of its events and the sum of their ids.

use super::*;

type Sum = (u32, u32);

/// By key, start and end.
type Sums = BTreeMap<(u32, i64, i64), Sum>;

fn add(sum: &mut Sum, event: &Event) {
    merge(sum, (1, event.id));
}

fn merge(sum: &mut Sum, other: Sum) {
    *sum = (sum.0 + other.0, sum.1 + other.1);
}

fn flat(window: Update<Windowed<u32>, Sum>) -> ((u32, i64, i64), Option<Sum>) {
    let (window, sum) = window.into_parts();
    ((*window.key(), window.start().as_millis(), window.end().as_millis()), sum)
}

fn windowed<W: Windows>(
    input: &Input,
    windows: W,
    terms: Terms,
) -> WindowedStream<Source<Keyed<u32, Event>>, W> {
    let windowed = input.shuffled().window(windows);
    if terms.is_final { windowed.on_close() } else { windowed }
}

async fn compare_fixed(windows: impl FixedWindows + Copy, batch: impl Fn(&[Event]) -> Sums) {
    for terms in [UPDATES, FINAL] {
        let sums = |input: &Input, _: &Input| {
            windowed(input, windows, terms).aggregate("sums", Sum::default, add).map(flat)
        };
        compare(terms, sums, |events, _| batch(events)).await;
    }
}

fn hops(events: &[Event], size: i64, advance: i64) -> Sums {
    let mut sums = Sums::new();
    for event in events {
        let starts = (event.time - size + 1..=event.time).filter(|start| start % advance == 0);
        starts.for_each(|it| add(sums.entry((event.key, it, it + size)).or_default(), event));
    }
    sums
}

#[tokio::test(flavor = "multi_thread")]
async fn tumbling() {
    compare_fixed(Tumbling::of(ms(200)), |events| hops(events, 200, 200)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn hopping() {
    let windows = Hopping::of(ms(250), ms(100)).grace(ms(40));
    compare_fixed(windows, |events| hops(events, 250, 100)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sliding() {
    // With 199, one event's window starts where another's does.
    for size in [200, 199] {
        compare_fixed(Sliding::of(ms(size)), |events| {
            let mut sums = Sums::new();
            for &Event { key, time, .. } in events {
                for start in [time - size, time + 1] {
                    let is_in =
                        |it: &&Event| it.key == key && (0..=size).contains(&(it.time - start));
                    let mut sum = Sum::default();
                    events.iter().filter(is_in).for_each(|event| add(&mut sum, event));
                    sums.extend((sum.0 > 0).then_some(((key, start, start + size), sum)));
                }
            }
            sums
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions() {
    const GAP_MS: i64 = 120;
    let batch = |events: &[Event], _: &[Event]| {
        let mut events = events.to_vec();
        events.sort_by_key(|event| (event.key, event.time));
        let sessions = events.chunk_by(|a, b| a.key == b.key && b.time - a.time <= GAP_MS);
        Sums::from_iter(sessions.map(|session| {
            let (first, last) = (session[0], session[session.len() - 1]);
            let sum = (session.len() as u32, session.iter().map(|event| event.id).sum());
            ((first.key, first.time, last.time), sum)
        }))
    };
    for terms in [UPDATES, FINAL] {
        let sums = |input: &Input, _: &Input| {
            let sessions = windowed(input, Session::with_gap(ms(GAP_MS)), terms);
            sessions.aggregate("sums", Sum::default, add, merge).map(flat)
        };
        compare(terms, sums, batch).await;
    }
}

/// The first window's grace holds its results back, and must not make them late for the second.
#[tokio::test(flavor = "multi_thread")]
async fn windows_of_closed_windows() {
    let sums = |input: &Input, _: &Input| {
        let small = windowed(input, Tumbling::of(ms(100)).grace(ms(250)), FINAL);
        let small = small.aggregate("small", Sum::default, add).map(flat);
        let large =
            small.key_by("by-key-again", |((key, ..), _)| *key).window(Tumbling::of(ms(500)));
        let add_small = |sum: &mut Sum, (_, small): &(_, Option<Sum>)| merge(sum, small.unwrap());
        large.on_close().aggregate("large", Sum::default, add_small).map(flat)
    };
    compare(FINAL, sums, |events, _| hops(events, 500, 500)).await;
}
