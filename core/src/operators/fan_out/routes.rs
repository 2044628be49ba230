//! The ways of fanning out, as nodes.

use std::sync::Arc;

use super::junction::{FanOut, Lane, Route};
use crate::blueprint::Node;
use crate::runtime::{Cx, Event, Guard, Stage, Upstream};
use crate::{Error, ErrorKind};

fn node<T: Send + 'static, R: Route<T>>(
    operator: &'static str,
    outputs: usize,
    eager: bool,
    route: impl Fn() -> R + Send + Sync + 'static,
) -> Node {
    Node::new(operator, move |build| {
        let upstream = build.input();
        let outputs = FanOut::build(build, upstream, route(), outputs, eager);
        outputs.into_iter().for_each(|output| build.output(output));
        Ok(())
    })
    .require(outputs > 0, "it needs at least one output")
}

pub(crate) fn broadcast<T: Clone + Send + 'static>(
    operator: &'static str,
    outputs: usize,
    eager: bool,
) -> Node {
    node::<T, _>(operator, outputs, eager, || Broadcast)
}

pub(crate) fn balance<T: Send + 'static>(outputs: usize) -> Node {
    node::<T, _>("balance", outputs, false, || Balance { just_served: None })
}

/// A node that sends each element to the output that `choose` gives.
pub fn partition<T: Send + 'static>(
    operator: &'static str,
    outputs: usize,
    eager: bool,
    choose: impl Fn(&T) -> usize + Send + Sync + 'static,
) -> Node {
    let choose = Arc::new(choose);
    node(operator, outputs, eager, move || Partition(choose.clone()))
}

pub(crate) fn unzip<A: Send + 'static, B: Send + 'static>() -> Node {
    Node::new("unzip", |build| {
        let pairs = Convert(build.input(), |(left, right): (A, B)| (Some(left), Some(right)));
        let mut outputs = FanOut::build(build, Upstream::new(pairs), Unzip, 2, false);
        let mut next_output = || Upstream::new(outputs.remove(0));
        build.output(Convert(next_output(), |(left, _)| left.expect("its lane gets this half")));
        build.output(Convert(next_output(), |(_, right)| right.expect("its lane gets this half")));
        Ok(())
    })
}

struct Broadcast;

impl<T: Clone + Send + 'static> Route<T> for Broadcast {
    #[inline]
    fn route(
        &mut self,
        slot: &mut Option<T>,
        puller: usize,
        lanes: &mut [Lane<T>],
        _: &Guard,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        let Some(element) = slot else { return Ok(()) };
        for (_, lane) in lanes.iter_mut().enumerate().filter(|(index, _)| *index != puller) {
            lane.leave(cx, || element.clone());
        }
        Ok(())
    }
}

/// An element goes to whoever asks, so none is stranded at an output that then cancels.
struct Balance {
    just_served: Option<usize>,
}

impl<T: Send + 'static> Route<T> for Balance {
    fn route(
        &mut self,
        _: &mut Option<T>,
        puller: usize,
        _: &mut [Lane<T>],
        _: &Guard,
        _: &mut Cx,
    ) -> Result<(), Error> {
        self.just_served = Some(puller);
        Ok(())
    }

    fn gives_way(&mut self, puller: usize) -> bool {
        self.just_served.take_if(|served| *served == puller).is_some()
    }
}

struct Partition<F>(Arc<F>);

impl<T: Send + 'static, F: Fn(&T) -> usize + Send + Sync + 'static> Route<T> for Partition<F> {
    fn route(
        &mut self,
        slot: &mut Option<T>,
        puller: usize,
        lanes: &mut [Lane<T>],
        guard: &Guard,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        let Some(element) = slot else { return Ok(()) };
        let (chosen, outputs) = (guard.call(cx, || (self.0)(element))?, lanes.len());
        if chosen == puller {
            return Ok(());
        }
        let Some(lane) = lanes.get_mut(chosen) else {
            let problem = format!("output {chosen} was chosen, but there are only {outputs}");
            return Err(guard.locate(cx, &cx.stamp, Error::new(ErrorKind::Invalid, problem)));
        };
        if let Some(element) = slot.take() {
            lane.leave(cx, || element);
        }
        Ok(())
    }
}

struct Unzip;

/// A pair, or what one output gets of it.
type Halves<A, B> = (Option<A>, Option<B>);

impl<A: Send + 'static, B: Send + 'static> Route<Halves<A, B>> for Unzip {
    fn route(
        &mut self,
        slot: &mut Option<Halves<A, B>>,
        _: usize,
        lanes: &mut [Lane<Halves<A, B>>],
        _: &Guard,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        let Some((left, right)) = slot.take() else { return Ok(()) };
        lanes[0].leave(cx, || (left, None));
        lanes[1].leave(cx, || (None, right));
        Ok(())
    }
}

/// Gives the input and the outputs of `unzip` their types.
struct Convert<T, U>(Upstream<T>, fn(T) -> U);

impl<T: 'static, U: 'static> Stage for Convert<T, U> {
    type Out = U;

    fn pull(&mut self, cx: &mut Cx) -> Event<U> {
        Event::Element((self.1)(next_element!(self.0, cx)))
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.0.progress(cx)
    }
}
