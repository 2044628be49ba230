//! Named state for the operators of plain streams, such as `scan`.

use std::any::{Any, type_name};
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::BytesMut;
use millstream_core::host::{Barrier, Fields, Fragment, Keeper, Node};
use millstream_core::{BoxError, Error, ErrorKind};
use serde::{Deserialize, Serialize};

use super::Stored;
use crate::engine::{Layout, StoreSpec, keeper_of_state};
use crate::format::state::{Space, codec_error, decode_value, encode_value};
use crate::state::{Prior, State};
use crate::task::{Piece, TaskHost};

/// One field of a stage's state, under its position among the fields.
#[derive(Serialize, Deserialize)]
enum Field<S> {
    Values(Vec<S>),
    Number(u64),
    Bytes(Vec<u8>),
}

pub(super) fn keep<S: Stored>(fragment: &mut Fragment, name: &str) {
    let Some(last) = fragment.last_operator() else {
        fragment.push(Node::new("stored", |_| Ok(())).kept_by(|_| Ok(None)));
        return;
    };
    let operator = fragment.graph.nodes()[last].node().operator();
    let check = |_: &[u8], value: &[u8]| decode_value::<Field<S>>(value).map(drop);
    let spec = StoreSpec::new(name, format!("the state of a {operator}"), Layout::PerTask, check)
        .repeatable();
    let name = spec.name.clone();
    fragment.graph.change(last, |node| {
        node.with_extension(Arc::new(spec)).kept_by(move |build| {
            let keeper = |task: Arc<TaskHost>| {
                let state = State::new(Some(task.store(&name)));
                Box::new(Kept::<S> { task, state, types: PhantomData }) as Box<dyn Keeper>
            };
            Ok(keeper_of_state(build)?.map(keeper))
        })
    });
}

struct Kept<S> {
    task: Arc<TaskHost>,
    state: State,
    types: PhantomData<fn(S)>,
}

/// Calls `visit` on each field with its key, until one fails.
fn for_each(
    fields: Fields<'_>,
    mut visit: impl FnMut(Vec<u8>, &mut dyn Any) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut position, mut visited) = (0u8, Ok(()));
    fields(&mut |field| {
        if visited.is_ok() {
            visited = Space::Rows.key(&position).and_then(|key| visit(key, field));
            position += 1;
        }
    });
    visited
}

impl<S: Stored> Keeper for Kept<S> {
    fn load(&mut self, fields: Fields<'_>) -> Result<(), Error> {
        for_each(fields, |key, field| match self.state.get(&key)? {
            Some(stored) => write::<S>(stored, field).map_err(codec_error),
            None => read::<S>(field).map(drop),
        })
    }

    fn save(&mut self, barrier: Barrier, fields: Fields<'_>) -> Result<(), Error> {
        for_each(fields, |key, field| {
            let now = read::<S>(field)?;
            let bytes = encode_value(&now).map_err(codec_error)?;
            if self.state.read(&key, |before| Ok(before == bytes))? != Some(true) {
                self.state.put(key, &now, Prior::Unknown)?;
            }
            Ok(())
        })?;
        if let Some((store, changes)) = self.state.seal() {
            self.task.deposit(barrier, Piece::Changes(store, changes));
        }
        Ok(())
    }
}

fn read<S: Stored>(field: &dyn Any) -> Result<Field<&S>, Error> {
    let values = (field.downcast_ref::<S>().map(|value| vec![value]))
        .or_else(|| Some(field.downcast_ref::<Option<S>>()?.iter().collect()))
        .or_else(|| Some(field.downcast_ref::<Vec<S>>()?.iter().collect()))
        .or_else(|| Some(field.downcast_ref::<VecDeque<S>>()?.iter().collect()));
    let number = (field.downcast_ref::<u64>().copied())
        .or_else(|| Some(*field.downcast_ref::<usize>()? as u64))
        .or_else(|| Some(u64::from(*field.downcast_ref::<bool>()?)));
    let bytes = || field.downcast_ref::<BytesMut>().map(|bytes| bytes.to_vec());
    let known = number.map(Field::Number).or(values.map(Field::Values));
    known.or_else(|| bytes().map(Field::Bytes)).ok_or_else(|| {
        let problem = format!("its state is not a {}; name its type in `stored`", type_name::<S>());
        Error::new(ErrorKind::Invalid, problem)
    })
}

fn write<S: Stored>(stored: Field<S>, field: &mut dyn Any) -> Result<(), BoxError> {
    fn set<T: 'static>(field: &mut dyn Any, value: T) -> Option<()> {
        field.downcast_mut().map(|field| *field = value)
    }
    let written = match stored {
        Field::Values(mut values) if field.is::<S>() => values.pop().and_then(|it| set(field, it)),
        Field::Values(mut values) if field.is::<Option<S>>() => set(field, values.pop()),
        Field::Values(values) if field.is::<Vec<S>>() => set(field, values),
        Field::Values(values) => set(field, VecDeque::from(values)),
        Field::Number(number) if field.is::<bool>() => set(field, number != 0),
        Field::Number(number) if field.is::<usize>() => set(field, usize::try_from(number)?),
        Field::Number(number) => set(field, number),
        Field::Bytes(bytes) => set(field, BytesMut::from(&bytes[..])),
    };
    Ok(written.ok_or("its stored state is of another type; rename the state to start afresh")?)
}
