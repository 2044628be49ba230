//! Records, blueprints and topics that an app must refuse.

use millstream_client::{ConfigChange, ConfigResource};
use millstream_core::{ErrorKind, Origin, Pipeline};
use millstream_log::Text;

use super::*;

async fn with_a_bad_record() -> Fixture {
    let fixture = Fixture::new(2).await;
    fixture.append_to(1, &[1, 2]).await;
    let bad = NewRecord::value("{oops".to_owned()).partition(1).header("trace", "7");
    Source::from_iter([bad]).run_with(fixture.log.topic("clicks", Text).sink()).await.unwrap();
    fixture.append_to(1, &[3]).await;
    fixture
}

#[tokio::test]
async fn a_record_that_does_not_decode_stops_the_app_and_is_named() {
    let fixture = with_a_bad_record().await;
    let error = fixture.app().run_to_end(&fixture.log).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.origin()),
        (ErrorKind::Codec, Some(&Origin::new("clicks", 1, 2)))
    );
    assert_eq!(
        error.to_string(),
        "in values, at topic clicks partition 1 offset 2: the value does not decode: \
         key must be a string at line 1 column 2"
    );
}

#[tokio::test]
async fn a_dead_letter_keeps_its_bytes_and_says_where_it_came_from() {
    let fixture = with_a_bad_record().await;
    for expected in [1, 0] {
        let summary = fixture.app().dead_letters("dead").run_to_end(&fixture.log).await.unwrap();
        assert_eq!(summary.dead_letters, expected);
    }
    assert_eq!(fixture.results().await, Counts::from([((0, 0), 3)]));

    let dead = fixture.log.topic("dead", Text).records(Start::Beginning.until(Until::End));
    let [letter] = &dead.run_with(Sink::collect()).await.unwrap()[..] else { panic!("not one") };
    assert_eq!(letter.value().unwrap(), "{oops");
    let header = |name| str::from_utf8(letter.header(name).unwrap()).unwrap();
    let names = [
        "trace",
        "__connect.errors.topic",
        "__connect.errors.partition",
        "__connect.errors.offset",
    ];
    assert_eq!(names.map(header), ["7", "clicks", "1", "2"]);
    assert!(header("__connect.errors.exception.message").contains("key must be a string"));
}

#[tokio::test]
async fn a_panic_commits_nothing_of_its_record_and_a_fixed_app_carries_on() {
    let fixture = Fixture::new(1).await;
    fixture.append_to(0, &[1, 2, 3]).await;
    let checked = fixture.clicks.values(Start::Beginning).filter(|click| 6 / (click.time - 3) < 0);
    let mut broken = App::new("counter");
    let error = broken.add(count(checked).to(fixture.counts.sink())).run_to_end(&fixture.log).await;
    let error = error.unwrap_err();
    assert_eq!(
        (error.kind(), error.origin()),
        (ErrorKind::Panicked, Some(&Origin::new("clicks", 0, 2)))
    );

    fixture.app().run_to_end(&fixture.log).await.unwrap();
    assert_eq!(fixture.results().await, Counts::from([((0, 0), 3)]));
}

#[tokio::test]
async fn blueprints_that_cannot_work_are_refused_with_advice() {
    let Fixture { log, clicks, counts } = Fixture::new(1).await;
    let all = || clicks.values(Start::Beginning);
    let ignored = |source: Source<Click>| source.to(Sink::ignore());
    let batches = all().grouped(2).map(|mut clicks| clicks.remove(0));
    let no_size =
        all().key_by("k", |_| 0).window(Tumbling::seconds(0)).aggregate("a", || 0, |_, _| ());
    let cases: [(Vec<Pipeline>, &str); 9] = [
        (vec![], "has nothing to run"),
        (vec![ignored(all().take(1))], "in take: this cannot run in a pipeline that commits"),
        (vec![ignored(all()), ignored(all())], "reads the topic clicks twice"),
        (vec![ignored(clicks.values(Start::Beginning.until(Until::End)))], "use `App::run_to_end`"),
        (vec![count(batches).to(counts.sink())], "it needs event time"),
        (vec![count(all()).to(counts.sink()); 2], "by-user names a repartition twice"),
        (
            vec![all().key_by("../up", |_| 0).to(Sink::ignore())],
            r#""../up" cannot name a repartition"#,
        ),
        (vec![no_size.to(Sink::ignore())], "a window's size must be 1 or more"),
        (vec![ignored(log.topic("missing", Json).values(Start::Beginning))], "missing"),
    ];
    for (pipelines, advice) in cases {
        let mut app = App::new("refused");
        pipelines.into_iter().for_each(|pipeline| _ = app.add(pipeline));
        let error = app.run_to_end(&log).await.unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
    assert_eq!(log.list_topics().await.unwrap(), ["clicks"]);
}

#[tokio::test]
async fn more_input_partitions_are_fine_behind_a_key_by_and_refused_without_one() {
    let fixture = Fixture::new(1).await;
    let by_key = fixture.clicks.clone().keys::<u32>(Json).keyed(Start::Beginning);
    let mut direct = App::new("direct");
    direct.add(
        by_key.window(Tumbling::seconds(1)).aggregate("n", || 0, |n, _| *n += 1).to(Sink::ignore()),
    );
    fixture.append_to(0, &[1]).await;
    for app in [&fixture.app(), &direct] {
        app.run_to_end(&fixture.log).await.unwrap();
    }

    fixture.log.grow_topic("clicks", 2).await.unwrap();
    fixture.append_to(1, &[2]).await;
    fixture.app().run_to_end(&fixture.log).await.unwrap();
    assert_eq!(fixture.results().await, Counts::from([((0, 0), 2)]));
    let error = direct.run_to_end(&fixture.log).await.unwrap_err().to_string();
    assert!(error.contains("built from 1 partitions, but its input clicks now has 2"), "{error}");
}

#[tokio::test]
async fn state_without_its_offsets_is_refused_before_anything_is_read_again() {
    let fixture = Fixture::new(1).await;
    fixture.append_to(0, &[1]).await;
    fixture.app().run_to_end(&fixture.log).await.unwrap();
    let repartition = fixture.log.topic("counter-by-user-repartition", Text);
    let end = repartition.cursor(Start::End).await.unwrap();

    fixture.log.client().delete_group("counter").await.unwrap();
    let error = fixture.app().run_to_end(&fixture.log).await.unwrap_err().to_string();
    assert!(error.contains("no offset in clicks, so records would count twice"), "{error}");
    assert_eq!(repartition.cursor(Start::End).await.unwrap(), end);
}

#[tokio::test]
async fn an_input_that_was_deleted_and_loaded_again_is_refused() {
    let fixture = Fixture::new(1).await;
    fixture.append_to(0, &[1]).await;
    fixture.app().run_to_end(&fixture.log).await.unwrap();
    fixture.log.delete_topic("clicks").await.unwrap();
    fixture.append_to(0, &[1]).await;
    let error = fixture.app().run_to_end(&fixture.log).await.unwrap_err().to_string();
    assert!(error.contains("no offset in clicks, so records would count twice"), "{error}");
}

#[tokio::test]
async fn a_time_that_the_output_topic_refuses_names_the_config_that_lets_it_in() {
    const CONFIG: &str = "message.timestamp.after.max.ms";
    let fixture = Fixture::new(1).await;
    fixture.log.create_topic(NewTopic::new("counts").config(CONFIG, "3600000")).await.unwrap();
    let far_ahead = "2999-01-01T00:00:00Z".parse::<Timestamp>().unwrap().as_millis();
    fixture.append_to(0, &[far_ahead]).await;
    let error = fixture.app().run_to_end(&fixture.log).await.unwrap_err().to_string();
    assert!(error.contains("counts") && error.contains(CONFIG), "{error}");

    let topic = ConfigResource::Topic("counts".into());
    fixture.log.client().alter_configs(&topic, vec![ConfigChange::unset(CONFIG)]).await.unwrap();
    fixture.app().run_to_end(&fixture.log).await.unwrap();
    assert_eq!(fixture.results().await, Counts::from([((far_ahead, 0), 1)]));
}
