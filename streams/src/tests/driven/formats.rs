//! What each operator keeps in its changelog. Later versions must go on reading it.

use std::collections::BTreeMap;
use std::fmt::Write;

use millstream_log::{Raw, Until};

use super::*;

fn shown<T: std::fmt::Debug + Send + 'static>(source: Source<T>) -> Source<String> {
    source.map(|it| format!("{it:?}"))
}

#[tokio::test]
async fn the_stored_bytes_of_every_operator_are_pinned() {
    type Operator = fn(&Bench) -> Source<String>;
    fn table(topic: &Numbers) -> Source<Update<String, i64>> {
        topic.table(Start::Beginning)
    }
    let operators: [(&str, Operator); 14] = [
        ("count_by_key", |it| shown(it.keyed().count_by_key("s"))),
        ("regroup", |it| shown(table(&it.input).regroup("s", |_, n| (n, ())).count("s-counts"))),
        ("deduplicate", |it| shown(it.keyed().deduplicate("s", ms(9)))),
        ("in_time_order", |it| shown(it.keyed().in_time_order("s", ms(9)))),
        ("hopping", |it| shown(it.keyed().window(Hopping::of(ms(8), ms(4))).count("s"))),
        ("sliding", |it| shown(it.keyed().window(Sliding::of(ms(9))).count("s"))),
        ("session", |it| shown(it.keyed().window(Session::with_gap(ms(9))).count("s"))),
        ("join_table", |it| shown(it.keyed().join_table(table(&it.other)).inner("s", |_, _| ()))),
        ("as_of", |it| {
            shown(it.keyed().join_table(table(&it.other)).as_of(ms(9)).inner("s", |_, _| ()))
        }),
        ("join_stream", |it| {
            let join = it.keyed().join_stream(it.other.keyed(Start::Beginning), ms(9), ms(9));
            shown(join.outer("s", |_, _| ()))
        }),
        ("join", |it| shown(table(&it.input).join(table(&it.other)).inner("s", |_, _| ()))),
        ("join_foreign", |it| {
            let join = table(&it.input).join_foreign(table(&it.other), |_| Some("k".to_owned()));
            shown(join.inner("s", |_, _| ()))
        }),
        ("process", |it| {
            let states = (ValueState::new("v").ttl(ms(9)), ListState::new("l"), MapState::new("m"));
            shown(it.keyed().process_with_timers(
                "s",
                states,
                |cx: &mut KeyContext<_, ()>, (value, list, map), n: i64| {
                    cx.set_timer(Timer::event_time(at(50)));
                    cx.set_timer(Timer::clock_time(at(60)));
                    Ok(value.set(cx, &n).and(list.push(cx, &n)).and(map.insert(cx, &n, &n))?)
                },
                |_, _, _| Ok(()),
            ))
        }),
        ("stored", |it| {
            shown(it.input.values(Start::Beginning).scan(1, |a, b| a + b).stored::<i64>("s"))
        }),
    ];
    let mut stored = String::new();
    for (name, operator) in operators {
        let bench = Bench::new().await;
        bench.log.create_topic(NewTopic::new("other").partitions(1)).await.unwrap();
        let app = bench.app(operator(&bench));
        for store in app.plan().unwrap().sections.iter().flat_map(|it| &it.stores) {
            writeln!(stored, "{name}: {} holds {}", store.name, store.kind).unwrap();
        }
        let mut driver = bench.start(&app).await;
        driver.pipe(&bench.other, timed(&[("k", 3, 4)])).await.unwrap();
        bench.feed(&mut driver, &[("k", 7, 5)]).await;
        let mut topics = bench.log.list_topics().await.unwrap();
        topics.retain(|topic| topic.ends_with("-changelog"));
        for topic in topics {
            writeln!(stored, "{name}: {topic}").unwrap();
            let changelog: Topic<Vec<u8>, Vec<u8>> = bench.log.topic(&topic, Raw).keys(Raw);
            let changes =
                changelog.table(Start::Beginning.until(Until::End)).map(Update::into_parts);
            let entries = BTreeMap::from_iter(changes.run_with(Sink::collect()).await.unwrap());
            for (key, value) in entries {
                // The watermark that goes with them depends on when they were committed.
                let value = value.filter(|_| key != [0]);
                value.inspect(|it| {
                    writeln!(stored, "  {} = {}", key.escape_ascii(), it.escape_ascii()).unwrap()
                });
            }
        }
    }
    assert!(stored == include_str!("formats.txt"), "they are now:\n{stored}");
}
