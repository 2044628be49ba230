//! Random graphs under random demand, failure and cancellation, against a model.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{sleep, timeout};

use super::model::{Model, Tracked};
use super::scripted::{Seen, play, record};
use crate::blueprint::{Chain, Node};
use crate::runtime::{Cx, Event, Stage, Timer, Upstream};
use crate::{Error, ErrorKind, Source};

/// Withholds demand at random, and ends as told after so many events.
struct Moody {
    upstream: Upstream<Tracked>,
    rng: Rng,
    virtual_time: bool,
    timer: Timer,
    ending: Option<(usize, Result<(), Error>)>,
}

impl Stage for Moody {
    type Out = Tracked;

    fn pull(&mut self, cx: &mut Cx) -> Event<Tracked> {
        if let Some((_, end)) = self.ending.take_if(|(left, _)| *left == 0) {
            return Event::ended(end);
        }
        match self.rng.u32(..12) {
            _ if self.timer.is_set() => {}
            0 if self.virtual_time => {
                self.timer.set_after(Duration::from_millis(self.rng.u64(..30)))
            }
            1 => cx.end_turn(),
            _ => {
                let event = self.upstream.pull(cx);
                if let (Some((left, _)), Event::Element(_)) = (&mut self.ending, &event) {
                    *left -= 1;
                }
                return event;
            }
        }
        Event::Pending
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        if self.timer.fired(cx) {
            cx.pull_again();
        }
        self.upstream.progress(cx)
    }
}

fn moody(
    source: Source<Tracked>,
    seed: u64,
    virtual_time: bool,
    ending: Option<(usize, Result<(), Error>)>,
) -> Source<Tracked> {
    source.then(Node::flow("moody", move |upstream, _| Moody {
        upstream,
        rng: Rng::with_seed(seed),
        virtual_time,
        timer: Timer::default(),
        ending: ending.clone(),
    }))
}

/// A watermark's time, and a barrier's entry in the second list, is the id of the next element.
fn script(rng: &mut Rng, len: u64, live: &Arc<()>) -> (Vec<Seen<Tracked>>, Vec<u64>) {
    let (mut script, mut barriers) = (Vec::new(), Vec::new());
    for id in 0..len {
        script.push(Seen::Element(Tracked { id, value: rng.u64(..1009), _live: live.clone() }, id));
        if rng.u32(..4) == 0 {
            script.push(Seen::Watermark(id as i64 + 1));
        }
        while rng.u32(..9) == 0 {
            barriers.push(id + 1);
            script.push(Seen::Barrier(barriers.len() as u64));
        }
    }
    (script, barriers)
}

fn last_watermark(events: &[Seen<Tracked>]) -> Option<i64> {
    events.iter().rev().find_map(|seen| if let Seen::Watermark(t) = seen { Some(*t) } else { None })
}

fn elements(events: &[Seen<Tracked>]) -> Vec<(u64, u64)> {
    let pair = |seen: &Seen<Tracked>| match seen {
        Seen::Element(element, _) => Some((element.id, element.value)),
        _ => None,
    };
    events.iter().filter_map(pair).collect()
}

/// Checks the rules that hold however the stream ends. Gives the number of barriers seen.
fn check_markers(seen: &[Seen<Tracked>], barriers: &[u64], model: &Model, case: &str) -> usize {
    let (mut passed, mut watermark, mut floor) = (0, 0, 0);
    for (index, event) in seen.iter().enumerate() {
        match *event {
            Seen::Element(Tracked { id, .. }, offset) => {
                assert!(id >= floor, "{case}: a barrier overtook element {id}");
                assert!(id as i64 >= watermark, "{case}: a watermark overtook element {id}");
                let ceiling = barriers.get(passed).filter(|_| model.keeps_markers);
                assert!(ceiling.is_none_or(|&c| id < c), "{case}: element {id} overtook a barrier");
                assert!(offset == id || !model.keeps_stamps, "{case}: element {id} lost its stamp");
            }
            Seen::Watermark(time) => {
                assert!(time > watermark, "{case}: the watermark went back");
                watermark = time;
            }
            Seen::Barrier(barrier) => {
                assert_eq!(barrier, passed as u64 + 1, "{case}: barriers out of order");
                (floor, passed) = (barriers[passed], passed + 1);
                let due = model.expected.iter().filter(|&&(id, _)| id < floor).count();
                assert_eq!(elements(&seen[..index]).len(), due, "{case}: a barrier came early");
            }
        }
    }
    passed
}

async fn check(seed: u64, virtual_time: bool) {
    let (mut rng, live) = (Rng::with_seed(seed), Arc::new(()));
    let len = if rng.u32(..40) == 0 { 900 } else { rng.u64(..60) };
    let (script, barriers) = script(&mut rng, len, &live);
    let (final_watermark, trouble) = (last_watermark(&script), rng.u32(..8));
    let mut model = Model {
        expected: elements(&script),
        is_ordered: true,
        fails: trouble == 0,
        ends_early: trouble == 1,
        keeps_markers: true,
        keeps_stamps: true,
        virtual_time,
        steps: Vec::new(),
    };
    let failure = (rng.usize(..=len as usize), Err(Error::new(ErrorKind::Failed, "planted")));
    let mut source = moody(play(script), seed, virtual_time, (trouble == 0).then_some(failure));
    for _ in 0..rng.u32(1..7) {
        source = model.extend(source, &mut rng, 0);
    }
    let case = format!("seed {seed}, steps {:?}", model.steps);
    let cancellation = (trouble == 1).then(|| (rng.usize(..30), Ok(())));
    let (sink, recording) = record();
    let running = moody(source, !seed, virtual_time, cancellation).run_with(sink);

    let is_dropped = trouble == 2 && virtual_time;
    let patience = Duration::from_millis(if is_dropped { rng.u64(..100) } else { 3_600_000 });
    let result =
        timeout(if virtual_time { patience } else { Duration::from_secs(60) }, running).await;
    if is_dropped {
        sleep(Duration::from_millis(1)).await;
    }
    let seen = std::mem::take(&mut *recording.lock());
    let (passed, mut output) = (check_markers(&seen, &barriers, &model, &case), elements(&seen));
    if !model.is_ordered {
        output.sort_unstable();
        model.expected.sort_unstable();
    }
    let mut rest = model.expected.iter();
    let is_part = output.iter().all(|pair| rest.any(|expected| expected == pair));
    assert!(is_part, "{case}: emitted {output:?}, expected {:?}", model.expected);
    assert!(!model.is_ordered || model.expected.starts_with(&output), "{case}: skipped an element");
    match result {
        Err(_) => assert!(is_dropped, "{case}: it did not terminate"),
        Ok(Err(error)) => {
            assert!(model.fails && error.kind() == ErrorKind::Failed, "{case}: {error}")
        }
        Ok(Ok(())) if trouble == 1 => {}
        Ok(Ok(())) => {
            assert!(!model.fails || model.ends_early, "{case}: a failure looked like completion");
            assert_eq!(output, model.expected, "{case}");
            let markers = (passed, last_watermark(&seen));
            let is_whole = markers == (barriers.len(), final_watermark);
            assert!(is_whole || !model.keeps_markers, "{case}: it lost a barrier or watermark");
        }
    }
    drop(seen);
    assert_eq!(Arc::strong_count(&live), 1, "{case}: elements outlived the stream");
}

/// `MILLSTREAM_SEEDS` asks for a longer search.
fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("MILLSTREAM_SEEDS").map_or(default, |count| count.parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn random_graphs_match_their_model_in_virtual_time() {
    for seed in seeds(1500) {
        check(seed, true).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn random_graphs_match_their_model_across_threads() {
    for seed in seeds(200) {
        check(!seed, false).await;
    }
}
