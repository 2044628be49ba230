//! The ways of fanning out, as nodes.

use std::sync::Arc;

use futures::future::Either;

use super::junction::{FanOut, Lane, Route};
use crate::blueprint::Node;
use crate::runtime::{Cx, Event, Guard, Stage};
use crate::{Error, ErrorKind};

fn node<T: 'static, R: Route<T>>(
    operator: &'static str,
    outputs: usize,
    eager: bool,
    route: impl Fn() -> R + Send + Sync + 'static,
) -> Node {
    Node::new(operator, move |build| {
        FanOut::build(build, route(), outputs, eager).into_iter().for_each(|out| build.output(out));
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

pub(crate) fn partition<T: Send + 'static>(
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
        let mut outputs = FanOut::<(A, B), _>::build(build, Unzip, 2, false);
        build.output(Half(outputs.remove(0), |half| match half {
            Either::Left(left) => Some(left),
            Either::Right(_) => None,
        }));
        build.output(Half(outputs.remove(0), |half| match half {
            Either::Left(_) => None,
            Either::Right(right) => Some(right),
        }));
        Ok(())
    })
}

struct Broadcast;

impl<T: Clone + Send + 'static> Route<T> for Broadcast {
    type Out = T;

    #[inline]
    fn route(
        &mut self,
        element: T,
        puller: usize,
        lanes: &mut [Lane<T>],
        _: &Guard,
        cx: &mut Cx,
    ) -> Result<Option<T>, Error> {
        for (_, lane) in lanes.iter_mut().enumerate().filter(|(index, _)| *index != puller) {
            lane.leave(cx, || element.clone());
        }
        Ok(Some(element))
    }
}

/// An element goes to whoever asks, so none is stranded at an output that then cancels.
struct Balance {
    just_served: Option<usize>,
}

impl<T: Send + 'static> Route<T> for Balance {
    type Out = T;

    fn route(
        &mut self,
        element: T,
        puller: usize,
        _: &mut [Lane<T>],
        _: &Guard,
        _: &mut Cx,
    ) -> Result<Option<T>, Error> {
        self.just_served = Some(puller);
        Ok(Some(element))
    }

    fn gives_way(&mut self, puller: usize) -> bool {
        self.just_served.take_if(|served| *served == puller).is_some()
    }
}

struct Partition<F>(Arc<F>);

impl<T: Send + 'static, F: Fn(&T) -> usize + Send + Sync + 'static> Route<T> for Partition<F> {
    type Out = T;

    fn route(
        &mut self,
        element: T,
        puller: usize,
        lanes: &mut [Lane<T>],
        guard: &Guard,
        cx: &mut Cx,
    ) -> Result<Option<T>, Error> {
        let (chosen, outputs) = (guard.call(cx, || (self.0)(&element))?, lanes.len());
        if chosen == puller {
            return Ok(Some(element));
        }
        let Some(lane) = lanes.get_mut(chosen) else {
            let problem = format!("output {chosen} was chosen, but there are only {outputs}");
            return Err(guard.locate(cx, &cx.stamp, Error::new(ErrorKind::Invalid, problem)));
        };
        lane.leave(cx, || element);
        Ok(None)
    }
}

struct Unzip;

impl<A: Send + 'static, B: Send + 'static> Route<(A, B)> for Unzip {
    type Out = Either<A, B>;

    fn route(
        &mut self,
        (left, right): (A, B),
        _: usize,
        lanes: &mut [Lane<Self::Out>],
        _: &Guard,
        cx: &mut Cx,
    ) -> Result<Option<Self::Out>, Error> {
        lanes[0].leave(cx, || Either::Left(left));
        lanes[1].leave(cx, || Either::Right(right));
        Ok(None)
    }
}

/// One output of `unzip`.
struct Half<S: Stage, U>(S, fn(S::Out) -> Option<U>);

impl<S: Stage, U: 'static> Stage for Half<S, U> {
    type Out = U;

    fn pull(&mut self, cx: &mut Cx) -> Event<U> {
        Event::Element((self.1)(next_element!(self.0, cx)).expect("each lane gets its own half"))
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.0.progress(cx)
    }
}
