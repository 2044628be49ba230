//! Groups page views into visits, which end after half an hour of quiet.
//!
//! It needs no log. To run the same `visits` exactly once, give it a topic's values in an `App`.

use std::time::Duration;

use millstream::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct View {
    time: Timestamp,
    visitor: String,
    page: String,
}

fn visits(views: Source<View>) -> Source<Update<Windowed<String>, Vec<View>>> {
    views
        .key_by("by-visitor", |view| view.visitor.clone())
        .window(Session::with_gap(Duration::from_mins(30)))
        .on_close()
        .aggregate("visits", Vec::new, |views, view| views.push(view.clone()), Extend::extend)
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let mut views = Vec::new();
    for (time, visitor, page) in [
        ("09:00", "visitor-1", "/"),
        ("09:05", "visitor-2", "/blog"),
        ("09:50", "visitor-1", "/checkout"),
        ("09:25", "visitor-1", "/pricing"), // Out of order, it joins the two around it.
        ("11:00", "visitor-2", "/"),
        ("11:10", "visitor-2", "/docs"),
    ] {
        let time = format!("2024-01-01T{time}:00Z").parse()?;
        views.push(View { time, visitor: visitor.into(), page: page.into() });
    }

    let views = Source::from_iter(views).event_time(|view| view.time, Duration::from_mins(30));
    let print = Sink::for_each(|visit: Keyed<Windowed<String>, Vec<View>>| {
        let (visit, mut views) = visit.into_parts();
        views.sort_by_key(|view| view.time);
        let path = Vec::from_iter(views.into_iter().map(|view| view.page)).join(" > ");
        println!("{} from {} to {}: {path}", visit.key(), visit.start(), visit.end());
    });
    visits(views).filter_map(Update::into_keyed).run_with(print).await
}
