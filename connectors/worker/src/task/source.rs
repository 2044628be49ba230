//! Writes a source's batches to the log, each in one transaction with its positions.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::OptionFuture;
use millstream_core::{Error, Sink};
use millstream_log::Timestamp;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::output::Output;
use super::{Task, dead_letter};
use crate::control::positions;
use crate::prepared::AnySource;
use crate::schemas::Encoder;
use crate::{Message, SourceBatch, SourceContext};

const READ_AHEAD_BATCHES: usize = 4;

/// What the open transaction holds besides its messages.
#[derive(Default)]
struct Uncommitted {
    due: Option<Instant>,
    is_urgent: bool,
    positions: BTreeMap<String, Option<Bytes>>,
    on_commit: Vec<Box<dyn FnOnce() + Send>>,
    records: u64,
    dead_letters: u64,
}

pub(super) async fn run(task: &Task, connector: &Arc<dyn AnySource>) -> Result<(), Error> {
    let destination = match connector.destination() {
        Some(other) => other.open(true).await?,
        None => task.log.clone(),
    };
    let output = Output::open(task, destination.client()).await?;
    let encoder = Encoder::new(&task.connector.common.registry, &destination)?;
    let context = SourceContext {
        name: task.name().into(),
        task: task.number,
        tasks: task.connector.tasks,
        stops_at_end: task.ending.is_some(),
        positions: positions::read(destination.client(), task.name()).await?,
        logs: Some((task.log.clone(), destination.clone())),
        reporter: task.reporter.clone(),
    };
    positions::create_topic(destination.client(), task.name()).await?;
    task.reporter.0.lock().failure.take_if(|(_, is_outage)| *is_outage);

    let (sender, batches) = mpsc::channel(READ_AHEAD_BATCHES);
    let reading = connector.clone().source(context)?.run_with(Sink::from_sender(sender));
    let mut writer = Writer { task, output, encoder, open: Uncommitted::default() };
    match writer.write_all(batches).await {
        Ok(()) if task.stop.is_cancelled() => Ok(()),
        Ok(()) => reading.await,
        Err(error) => {
            // Left open, it would hold readers up until it timed out.
            _ = writer.output.producer.abort().await;
            Err(error)
        }
    }
}

struct Writer<'a> {
    task: &'a Task,
    output: Output<'a>,
    encoder: Option<Encoder>,
    open: Uncommitted,
}

impl Writer<'_> {
    async fn write_all(&mut self, mut batches: mpsc::Receiver<SourceBatch>) -> Result<(), Error> {
        loop {
            if self.open.due.is_some_and(|due| due <= Instant::now())
                || (self.open.is_urgent && batches.is_empty())
            {
                self.commit().await?;
            }
            let batch = tokio::select! {
                biased;
                () = self.task.stop.cancelled() => None,
                batch = batches.recv() => batch,
                Some(()) = OptionFuture::from(self.open.due.map(sleep_until)) => continue,
            };
            let Some(mut batch) = batch else { return self.commit().await };
            match self.prepare(&mut batch).await {
                Ok((placed, letters)) => self.add(batch, placed, letters).await?,
                Err(error) => return self.commit().await.and(Err(error)),
            }
        }
    }

    fn changes_nothing(&self) -> bool {
        self.task.connector.transforms.is_empty() && self.encoder.is_none()
    }

    /// Adds what `original` becomes to `outputs`. The inner error is its own fault.
    async fn convert(
        &mut self,
        original: &Message,
        outputs: &mut Vec<Message>,
    ) -> Result<Result<(), Error>, Error> {
        let (transforms, start) = (&self.task.connector.transforms, outputs.len());
        if transforms.is_empty() {
            outputs.push(original.clone());
        } else if let Err(error) = transforms.apply(original, outputs) {
            return Ok(Err(error));
        }
        let Some(encoder) = &mut self.encoder else { return Ok(Ok(())) };
        for message in &mut outputs[start..] {
            if let Err(problem) = encoder.encode(message).await? {
                return Ok(Err(original.reject(problem)));
            }
        }
        Ok(Ok(()))
    }

    /// The target of a batch's values, if they can all go there as they are.
    async fn place_values(&mut self, batch: &mut SourceBatch) -> Result<Option<usize>, Error> {
        let values = batch.values.as_ref().filter(|_| self.changes_nothing());
        let Some(longest) = values.and_then(|values| values.longest()) else { return Ok(None) };
        let place = match self.output.known(&longest) {
            Some(place) => place,
            None => self.output.look_up(&longest).await?,
        };
        Ok(self.output.check_size(place, &longest).ok().map(|()| place))
    }

    /// Transforms and checks a batch without writing any of it. Gives the target of each message,
    /// or that of its values, and the dead letters.
    async fn prepare(
        &mut self,
        batch: &mut SourceBatch,
    ) -> Result<(Vec<usize>, Vec<Message>), Error> {
        let connector = &self.task.connector;
        let mut letters = Vec::new();
        for (original, error) in batch.rejected.drain(..) {
            letters.push(dead_letter::of(connector, original, error)?);
        }
        if let Some(place) = self.place_values(batch).await? {
            return Ok((vec![place], letters));
        }
        batch.unpack();
        let (mut placed, mut outputs) = (Vec::with_capacity(batch.messages.len()), Vec::new());
        let (is_plain, mut failed) = (self.changes_nothing(), Vec::new());
        for (index, original) in batch.messages.iter().enumerate() {
            let (start, placed_before) = (outputs.len(), placed.len());
            let mut checked =
                if is_plain { Ok(()) } else { self.convert(original, &mut outputs).await? };
            for message in if is_plain { std::slice::from_ref(original) } else { &outputs[start..] }
            {
                let place = match self.output.known(message) {
                    Some(place) => place,
                    None => self.output.look_up(message).await?,
                };
                checked = checked
                    .and(self.output.check_size(place, message).map_err(|it| original.reject(it)));
                placed.push(place);
            }
            if let Err(error) = checked {
                outputs.truncate(start);
                placed.truncate(placed_before);
                failed.push(index);
                let error = match &batch.place {
                    Some(place) => {
                        crate::invalid(format!("record {} of {place}: {error:#}", index + 1))
                    }
                    None => error,
                };
                letters.push(dead_letter::of(connector, original.clone(), error)?);
            }
        }
        if is_plain {
            failed.into_iter().rev().for_each(|index| drop(batch.messages.remove(index)));
        } else {
            batch.messages = outputs;
        }
        Ok((placed, letters))
    }

    async fn add(
        &mut self,
        batch: SourceBatch,
        placed: Vec<usize>,
        letters: Vec<Message>,
    ) -> Result<(), Error> {
        let Self { output, open, task, .. } = self;
        open.due.get_or_insert_with(|| Instant::now() + task.commit_interval);
        output.now = Timestamp::now().as_millis();
        output.begin()?;
        if let Some(values) = &batch.values {
            output.push_values(placed[0], values.iter())?;
            open.records += values.iter().len() as u64;
        }
        batch
            .messages
            .iter()
            .zip(placed)
            .try_for_each(|(message, place)| output.push(place, message))?;
        for letter in &letters {
            output.add(letter).await?;
        }
        for (name, position) in batch.positions {
            open.positions.insert(name, position?);
        }
        open.records += batch.messages.len() as u64;
        open.dead_letters += letters.len() as u64;
        open.is_urgent |= !batch.on_commit.is_empty() && !batch.is_unhurried;
        open.on_commit.extend(batch.on_commit);
        output.make_room().await
    }

    async fn commit(&mut self) -> Result<(), Error> {
        let Uncommitted { positions, on_commit, records, dead_letters, .. } =
            std::mem::take(&mut self.open);
        for (name, position) in positions {
            self.output.add(&positions::message(self.task.name(), name, position)).await?;
        }
        self.output.commit().await?;
        if records + dead_letters > 0 {
            self.task.reporter.committed(records, dead_letters);
        }
        on_commit.into_iter().for_each(|then| then());
        Ok(())
    }
}
