//! Random operators, each with its effect on a plain vector.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::{Backoff, Flow, KillSwitch, Overflow, Sink, Source, Supervision};

#[derive(Clone, Debug)]
pub(super) struct Tracked {
    /// The position of the input that it came from.
    pub(super) id: u64,
    pub(super) value: u64,
    pub(super) _live: Arc<()>,
}

/// A stream under construction, and what it must do.
pub(super) struct Model {
    /// Ids and values, if nothing fails.
    pub(super) expected: Vec<(u64, u64)>,
    pub(super) is_ordered: bool,
    pub(super) fails: bool,
    /// Whether it can end before it has seen all its input, and so before a failure.
    pub(super) ends_early: bool,
    pub(super) keeps_markers: bool,
    pub(super) keeps_stamps: bool,
    pub(super) virtual_time: bool,
    pub(super) steps: Vec<u32>,
}

fn mixed(element: Tracked, salt: u64) -> Tracked {
    Tracked { value: element.value.wrapping_mul(31).wrapping_add(salt) % 1009, ..element }
}

async fn slowly(element: Tracked, virtual_time: bool) -> Tracked {
    match element.value % 4 {
        0 => {}
        millis if virtual_time => tokio::time::sleep(Duration::from_millis(millis * 3)).await,
        _ => tokio::task::yield_now().await,
    }
    element
}

impl Model {
    pub(super) fn extend(
        &mut self,
        source: Source<Tracked>,
        rng: &mut Rng,
        depth: u32,
    ) -> Source<Tracked> {
        let step = rng.u32(..if depth == 0 { 31 } else { 22 });
        self.steps.push(step);
        match step {
            ..22 => self.linear(step, source, rng),
            22..26 => self.fanned(step, source, rng),
            _ => self.in_memory_only(step, source, rng),
        }
    }

    /// Operators that a durable pipeline allows.
    fn linear(&mut self, step: u32, source: Source<Tracked>, rng: &mut Rng) -> Source<Tracked> {
        let (n, virtual_time) = (rng.usize(1..6), self.virtual_time);
        let (salt, wait) =
            (n as u64, Duration::from_millis(if virtual_time { n as u64 * 2 } else { 1 }));
        let call = move |element| slowly(element, virtual_time);
        let copies = move |value: u64| ((value + salt) % 3) as usize;
        let repeated = move |e: Tracked| Source::from_iter(vec![e.clone(); copies(e.value)]);
        match step {
            0 => self.expected.iter_mut().for_each(|(_, v)| *v = (*v * 31 + salt) % 1009),
            1 | 19 => self.expected.retain(|(_, value)| value % (salt + 1) != 0),
            2..=4 => {
                let copied = self.expected.iter().flat_map(|&pair| vec![pair; copies(pair.1)]);
                self.expected = copied.collect();
            }
            8..=11 => self.keeps_stamps = false,
            20 => self.fails |= self.expected.iter().any(|&(_, value)| value % 97 == salt),
            _ => {}
        }
        self.is_ordered &= !matches!(step, 4 | 6);
        match step {
            0 => source.map(move |element| mixed(element, salt)),
            1 => source.filter(move |element| element.value % (salt + 1) != 0),
            2 => source.map_concat(move |e| vec![e.clone(); copies(e.value)]),
            3 => source.flat_map_concat(move |e| repeated(e).async_boundary()),
            4 => source.flat_map_merge(n, move |e| repeated(e).map_async(1, call)),
            5 => source.map_async(n, call),
            6 => source.map_async_unordered(n, call),
            7 => source.map_async_partitioned(n, |element| element.value % 3, call),
            8 => source.grouped(n).map_concat(|group| group),
            9 => source.grouped_within(n, wait).map_concat(|group| group),
            10 => source.grouped_weighted_within(900, wait, |e| e.value).map_concat(|group| group),
            11 => source.batch(salt, |e| vec![e], Vec::push).map_concat(|batch| batch),
            12 => source.buffer(n, Overflow::Backpressure),
            13 | 14 => source.async_boundary(),
            15 => source.delay(wait),
            16 if virtual_time => source.throttle(1, wait),
            17 => source.shared_kill_switch(&KillSwitch::new()).initial_delay(wait),
            18 => source.via_service(
                n,
                tower::service_fn(move |e| async move { Ok::<_, crate::BoxError>(call(e).await) }),
            ),
            19 => {
                let picky = Flow::new().try_map_async(n, move |e: Tracked| async move {
                    if e.value.is_multiple_of(salt + 1) {
                        Err("skip".into())
                    } else {
                        Ok(call(e).await)
                    }
                });
                source.via(picky.supervise(Supervision::Resume))
            }
            20 => source
                .try_map(move |e| if e.value % 97 == salt { Err("bad".into()) } else { Ok(e) }),
            _ => {
                let side = Sink::for_each_async(n, move |e| async move { drop(call(e).await) });
                let source = source.also_to(side);
                // This makes the side sink report to a stage, instead of to the run.
                if n % 2 == 0 { source.map_error(|error| error) } else { source }
            }
        }
    }

    /// Runs `branch` through random operators, starting from `expected`.
    fn branch(
        &mut self,
        mut branch: Source<Tracked>,
        expected: Vec<(u64, u64)>,
        rng: &mut Rng,
    ) -> (Source<Tracked>, Vec<(u64, u64)>) {
        self.expected = expected;
        for _ in 0..rng.u32(..3) {
            branch = self.extend(branch, rng, 1);
        }
        (branch, std::mem::take(&mut self.expected))
    }

    fn fanned(&mut self, step: u32, source: Source<Tracked>, rng: &mut Rng) -> Source<Tracked> {
        self.is_ordered = false;
        let (input, virtual_time) = (self.expected.clone(), self.virtual_time);
        source.graph(|graph, source| {
            let ([left, right], (for_left, for_right)) = match step {
                22 | 23 => (graph.broadcast(source), (input.clone(), input)),
                24 => {
                    let halves = input.into_iter().partition(|(_, value)| value % 2 == 0);
                    (graph.partition(source, |element| element.value as usize % 2), halves)
                }
                _ => {
                    let [left, right] = graph.balance(source);
                    return left
                        .async_boundary()
                        .merge(right.map_async(2, move |e| slowly(e, virtual_time)));
                }
            };
            let (left, from_left) = self.branch(left, for_left, rng);
            let (right, from_right) = self.branch(right, for_right, rng);
            self.expected = [from_left, from_right].concat();
            if step == 23 { left.merge_preferred(right) } else { left.merge(right) }
        })
    }

    fn in_memory_only(
        &mut self,
        step: u32,
        source: Source<Tracked>,
        rng: &mut Rng,
    ) -> Source<Tracked> {
        let (n, virtual_time) = (rng.usize(..40), self.virtual_time);
        self.keeps_markers = false;
        match step {
            26 if self.is_ordered => {
                self.ends_early = true;
                self.expected.truncate(n);
                source.take(n as u64)
            }
            27 => source.graph(|graph, source| {
                let [left, right] = graph.broadcast(source);
                let right = right.map_async(n + 1, move |element| slowly(element, virtual_time));
                left.zip_with(right.async_boundary(), |left, right| {
                    assert_eq!(left.id, right.id);
                    left
                })
            }),
            28 => {
                (self.is_ordered, self.keeps_stamps) = (false, false);
                source
                    .group_by(5, |element| element.value % 5)
                    .map(|(_, sub)| sub)
                    .merge_substreams()
            }
            29 => {
                self.keeps_stamps = false;
                source.split_when(|element| element.value % 3 == 0).flat_map_concat(|sub| sub)
            }
            _ => {
                let backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(1));
                let inner = move || Flow::new().map_async(2, move |e| slowly(e, virtual_time));
                source.via(Flow::restart_flow(backoff, inner)).concat(Source::empty())
            }
        }
    }
}
