//! The description of one operator.

use std::any::Any;
use std::sync::Arc;

use crate::custom::STATE_IS_LOST;
use crate::runtime::{Build, Guard, Keeper, MakeKeeper, Stage, Upstream};
use crate::{Error, ErrorKind};

type Factory = dyn Fn(&mut Build<'_>) -> Result<(), Error> + Send + Sync;

/// What an operator does to its elements' event time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeEffect {
    /// Outputs have the time of the input they came from.
    Keeps,
    /// Outputs have a time, whatever came in.
    Sets,
    /// Outputs have no time, as when several elements become one batch.
    Clears,
}

/// One operator: facts that can be checked before it runs, and a factory for its stage.
#[derive(Clone)]
pub struct Node {
    pub(super) operator: &'static str,
    factory: Arc<Factory>,
    pub(crate) keeper: Option<Arc<MakeKeeper>>,
    pub(super) problem: Option<Error>,
    pub(super) refusal: Option<&'static str>,
    pub(super) commits_offsets: bool,
    pub(super) handles_failures: bool,
    pub(crate) rejects: bool,
    pub(super) is_sink: bool,
    pub(super) is_listed: bool,
    is_boundary: bool,
    time: TimeEffect,
    extension: Option<Arc<dyn Any + Send + Sync>>,
}

impl Node {
    /// A node with any inputs and outputs. `factory` runs once for each run.
    pub fn new(
        operator: &'static str,
        factory: impl Fn(&mut Build<'_>) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Self {
        Self {
            operator,
            factory: Arc::new(factory),
            keeper: None,
            problem: None,
            refusal: None,
            commits_offsets: false,
            handles_failures: false,
            rejects: false,
            is_sink: false,
            is_listed: true,
            is_boundary: false,
            time: TimeEffect::Keeps,
            extension: None,
        }
    }

    /// A node with one input and one output.
    pub fn flow<T: 'static, S: Stage>(
        operator: &'static str,
        stage: impl Fn(Upstream<T>, Guard) -> S + Send + Sync + 'static,
    ) -> Self {
        Self::new(operator, move |build| {
            let stage = stage(build.input(), build.guard());
            build.output(stage);
            Ok(())
        })
    }

    /// A source that has no offsets. Its stage must set the stamp and spend the budget.
    pub(crate) fn source<S: Stage>(
        operator: &'static str,
        stage: impl Fn(&mut Build<'_>) -> Result<S, Error> + Send + Sync + 'static,
    ) -> Self {
        Self::new(operator, move |build| {
            let stage = stage(build)?;
            build.output(stage);
            Ok(())
        })
        .refused_when_durable("it cannot be replayed from an offset; write it to a topic first")
        .with_time(TimeEffect::Clears)
    }

    /// A node that ends a chain. See [`Build::sink`].
    pub fn sink<T: 'static, S: Stage<Out: Send>>(
        operator: &'static str,
        stage: impl Fn(Upstream<T>, Guard) -> S + Send + Sync + 'static,
    ) -> Self {
        Self::new(operator, move |build| {
            let stage = stage(build.input(), build.guard());
            build.sink(stage);
            Ok(())
        })
    }

    /// Unless `holds`, any graph with this node is refused before a stage is built.
    #[must_use]
    pub fn require(mut self, holds: bool, problem: &str) -> Self {
        if !holds {
            self.problem.get_or_insert_with(|| Error::new(ErrorKind::Invalid, problem));
        }
        self
    }

    /// Marks an operator that cannot keep the barrier guarantee. `advice` says why, and what to
    /// use instead.
    #[must_use]
    pub fn refused_when_durable(mut self, advice: &'static str) -> Self {
        self.refusal = Some(advice);
        self
    }

    /// Has a node that remembers earlier elements keep them through the keeper that `make` gives,
    /// which lets it run in a durable pipeline.
    #[must_use]
    pub fn kept_by(
        self,
        make: impl Fn(&Build<'_>) -> Result<Option<Box<dyn Keeper>>, Error> + Send + Sync + 'static,
    ) -> Self {
        let has_state = self.refusal == Some(STATE_IS_LOST);
        Self { keeper: Some(Arc::new(make)), refusal: None, ..self }.require(
            has_state,
            "`stored` must directly follow an operator that remembers earlier elements",
        )
    }

    /// Marks a source that commits offsets at barriers, which makes its pipeline durable.
    #[must_use]
    pub fn commits_offsets(mut self) -> Self {
        self.commits_offsets = true;
        self
    }

    /// Marks a node that acts on failures from upstream. See [`Build::input_with_side_sinks`].
    #[must_use]
    pub(crate) fn handles_failures(mut self) -> Self {
        self.handles_failures = true;
        self
    }

    /// Marks a node whose rejections become dead letters wherever there is a place for those.
    #[must_use]
    pub(crate) fn rejects(mut self) -> Self {
        self.rejects = true;
        self
    }

    /// Marks a node whose input and output are on different tasks. See [`Build::send_across`].
    #[must_use]
    pub fn boundary(mut self) -> Self {
        self.is_boundary = true;
        self
    }

    /// Leaves a node that users did not write out of diagrams. It has at most one input.
    #[must_use]
    pub fn unlisted(mut self) -> Self {
        self.is_listed = false;
        self
    }

    /// States what it does to event time. The default is to keep it.
    #[must_use]
    pub fn with_time(mut self, time: TimeEffect) -> Self {
        self.time = time;
        self
    }

    /// Attaches a description for hosts, which plan with it.
    #[must_use]
    pub fn with_extension(mut self, extension: Arc<dyn Any + Send + Sync>) -> Self {
        self.extension = Some(extension);
        self
    }

    /// The operator's name, as users write it.
    pub fn operator(&self) -> &'static str {
        self.operator
    }

    /// What it does to event time.
    pub fn time(&self) -> TimeEffect {
        self.time
    }

    /// The description attached for hosts, if it is an `E`.
    pub fn extension<E: Any>(&self) -> Option<&E> {
        self.extension.as_deref()?.downcast_ref()
    }

    pub(crate) fn is_boundary(&self) -> bool {
        self.is_boundary
    }

    pub(crate) fn build(&self, build: &mut Build<'_>) -> Result<(), Error> {
        (self.factory)(build)
    }
}
