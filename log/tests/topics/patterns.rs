//! Several topics read as one.

use std::time::Duration;

use millstream_log::*;

use crate::fixture::*;

on_both_logs!(a_pattern_reads_its_topics_and_resumes_in_each);
in_virtual_time!(a_pattern_follows_topics_as_they_come_and_go);

async fn a_pattern_reads_its_topics_and_resumes_in_each(fixture: Fixture) -> Outcome {
    let named = |suffix| format!("{}.{suffix}", fixture.name);
    let first = fixture.numbers_in(&named("a"), 2, 0..3).await?;
    fixture.numbers_in(&named("b"), 1, 3..5).await?;
    fixture.numbers_in(&named("other"), 1, 9..10).await?;
    let both: Numbers = fixture.log.topics_matching(&named("?"), Json);

    let records = collect(both.records(to_end(Start::Beginning))).await?;
    let end = records.last().unwrap().cursor();
    assert_eq!(end.to_string(), format!("{0}/0:2,{0}/1:1,{1}/0:2", named("a"), named("b")));
    assert_eq!(end.for_topic(first.name()), first.cursor(Start::End).await?);
    for (index, record) in records.iter().enumerate() {
        assert_eq!(record.topic() == first.name(), record.value() < Some(&3));
        let rest = sorted(both.values(to_end(record.cursor()))).await?;
        let later = |number| records[index + 1..].iter().any(|it| it.value() == Some(number));
        assert!(rest.len() == 4 - index && rest.iter().all(later), "{rest:?}");
    }
    assert_eq!(sorted(both.values(to_end(fixture.member()))).await?, [0, 1, 2, 3, 4]);
    assert_eq!(both.cursor(fixture.member()).await?, end);
    Ok(())
}

async fn a_pattern_follows_topics_as_they_come_and_go(fixture: Fixture) -> Outcome {
    let (all, seen): (Numbers, _) = (fixture.log.topics_matching("*", Json), Seen::default());
    assert_eq!(sorted(all.values(to_end(Start::Beginning))).await?, [0; 0]);
    let _following = all.values(Start::End).run_with(seen.sink());
    tokio::time::sleep(Duration::from_secs(1)).await;
    fixture.numbers_in("a", 2, 0..3).await?;
    let lasting = fixture.numbers_in("b", 1, 3..4).await?;
    seen.wait_for(4).await?;

    fixture.log.delete_topic("a").await?;
    tokio::time::sleep(Duration::from_secs(60)).await;
    append(&lasting, 4..5).await?;
    fixture.numbers_in("a", 1, 5..7).await?;
    seen.wait_for(7).await?;

    fixture.log.delete_topic("a").await?;
    fixture.numbers_in("a", 1, 7..10).await?;
    seen.wait_for(10).await?;
    assert_eq!(seen.sorted(), Vec::from_iter(0..10));
    Ok(())
}
