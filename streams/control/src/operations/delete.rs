//! Deletes an app, or one of its savepoints.

use millstream_core::Error;

use super::hold::{Held, while_held};
use super::saved;
use crate::AppControl;
use crate::board::{self, Poster};
use crate::format::Pause;
use crate::format::savepoint::Savepoint;
use millstream_log::topics::unless_missing;

pub(crate) async fn app(app: &AppControl) -> Result<Vec<String>, Error> {
    let mut deleted = while_held(app, "a deletion", |held| delete_topics(app, held)).await?;
    unless_missing(app.client().delete_group(&app.name).await)?;
    // Last, since it is what blocks the app and lets a second attempt find the rest.
    let control_topic = board::partition_of(&app.name).topic;
    unless_missing(app.client().delete_topic(&control_topic).await)?;
    deleted.push(control_topic.to_string());
    Ok(deleted)
}

async fn delete_topics(app: &AppControl, held: Held<'_>) -> Result<Vec<String>, Error> {
    held.begin(format!("app delete {}", app.name)).await?;
    let mut topics: Vec<_> = held.manifest.repartitions().cloned().collect();
    topics.extend(held.manifest.stores().map(|store| store.changelog.clone()));
    topics.extend(held.board.names::<Savepoint>().map(|name| Savepoint::topic(&app.name, name)));
    let mut deleted = Vec::new();
    for topic in topics {
        if held.delete_topic(&topic).await? {
            deleted.push(topic);
        }
    }
    Ok(deleted)
}

pub(crate) async fn savepoint(app: &AppControl, name: &str) -> Result<(), Error> {
    let (board, _) = app.read().await?;
    saved::find(app, &board, name)?;
    // An interrupted rewind may need it.
    board.check_no_operation()?;
    discard_savepoint(app, &Poster::open(app.client(), &app.name).await?, name).await
}

pub(super) async fn discard_savepoint(
    app: &AppControl,
    poster: &Poster,
    name: &str,
) -> Result<(), Error> {
    unless_missing(app.client().delete_topic(&Savepoint::topic(&app.name, name)).await)?;
    poster.remove_named::<Pause>(name).await?;
    poster.remove_named::<Savepoint>(name).await
}
