//! The consumer-group source: what it commits, and when.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use millstream_core::{Error, ErrorKind, Flow, KillSwitch, Running, Sink, Source, Supervision};
use millstream_log::*;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::fixture::*;

on_both_logs!(
    committed_offsets_override_the_start,
    shutdown_drains_and_then_commits,
    members_come_and_go_without_gaps_or_repeats,
    at_most_once_commits_first_and_gives_back_what_it_never_emitted,
);

in_virtual_time!(
    nothing_is_committed_until_the_barrier_reaches_every_sink,
    a_failure_or_an_abort_commits_nothing_further,
    output_is_in_its_topic_before_the_input_is_committed,
    a_slow_sink_pauses_fetching_and_causes_no_rebalance,
    a_member_too_slow_to_hand_over_does_not_move_the_group_back,
    at_most_once_members_come_and_go_without_gaps_or_repeats,
    a_bounded_member_completes_only_once_its_group_has,
    a_group_that_retention_has_overtaken_fails_unless_it_skips,
    two_groups_in_one_pipeline_both_commit,
    supervision_never_commits_past_a_record_that_was_not_written,
    added_partitions_are_read_from_their_beginning,
    partitions_added_while_a_group_is_stopped_are_read_from_their_beginning,
    shutdown_starts_no_work_that_it_abandons,
    shutdown_stops_only_the_sources_before_the_switch,
    barriers_stay_out_of_a_topic_source_in_a_substream,
    a_time_ahead_of_the_log_outlasts_a_restart,
);

const HOUR: Duration = Duration::from_secs(3600);

/// A sink that takes one number for each permit.
fn gated(seen: &Seen) -> (Arc<Semaphore>, Sink<u64>) {
    let (gate, seen) = (Arc::new(Semaphore::new(0)), seen.clone());
    let permits = gate.clone();
    let sink = Sink::for_each_async(1, move |number| {
        let (permits, seen) = (permits.clone(), seen.clone());
        async move {
            permits.acquire().await.unwrap().forget();
            seen.add(number);
        }
    });
    (gate, sink)
}

/// The id of each member that has partitions.
async fn owners(fixture: &Fixture) -> Outcome<Vec<String>> {
    let members = match fixture.log.client().describe_group(&fixture.name).await {
        Err(error) if error.kind() == millstream_client::ErrorKind::NotFound => Vec::new(),
        group => group?.members,
    };
    Ok(members.into_iter().filter(|it| !it.partitions.is_empty()).map(|it| it.member_id).collect())
}

async fn wait_for_owners(fixture: &Fixture, count: usize) -> Outcome {
    eventually(async || Ok(owners(fixture).await?.len() == count)).await
}

struct Member(KillSwitch, Running);

impl Member {
    fn start(source: Source<u64>, sink: Sink<u64>) -> Outcome<Self> {
        let (switch, running) = source.kill_switch().to(sink).start()?;
        Ok(Self(switch, running))
    }

    async fn shut_down(self) -> Result<(), Error> {
        self.0.shutdown();
        self.1.await
    }
}

async fn committed_offsets_override_the_start(fixture: Fixture) -> Outcome {
    let topic = fixture.numbers(2, 0..4).await?;
    let read = |start: Start| sorted(topic.values(to_end(start.group(&fixture.name))));
    assert_eq!(read(Start::End).await?, [0; 0]);
    append(&topic, 4..7).await?;
    assert_eq!(read(Start::End).await?, [4, 5, 6]);
    assert_eq!(read(Start::Beginning).await?, [0; 0]);
    assert_eq!(fixture.committed().await?, cursor("0:4,1:3"));
    Ok(())
}

async fn shutdown_drains_and_then_commits(fixture: Fixture) -> Outcome {
    let (topic, seen, read) = (fixture.numbers(1, 0..500).await?, Seen::default(), Seen::default());
    let (switch, reader) = (KillSwitch::new(), read.clone());
    let at_hundred = switch.clone();
    topic
        .values(fixture.member().commit_interval(HOUR))
        .inspect(move |&number| {
            reader.add(number);
            if number == 99 {
                at_hundred.shutdown();
            }
        })
        .shared_kill_switch(&switch)
        .map_async(8, async |number| (sleep(Duration::from_millis(5)).await, number).1)
        .grouped_within(64, HOUR)
        .map_concat(|batch| batch)
        .run_with(seen.sink())
        .await?;
    assert_eq!((seen.sorted(), read.len()), (Vec::from_iter(0..100), 100));
    assert_eq!(fixture.committed().await?, cursor("0:100"));
    assert_eq!(owners(&fixture).await?, [""; 0]);
    Ok(())
}

async fn come_and_go(fixture: &Fixture, options: ReadOptions) -> Outcome {
    let (topic, seen) = (fixture.numbers(4, 0..400).await?, Seen::default());
    let sink = || seen.slow_sink(Duration::from_millis(10));
    let first = Member::start(topic.values(options.clone()), sink())?;
    seen.wait_for(20).await?;
    let second = Member::start(topic.values(options), sink())?;
    wait_for_owners(fixture, 2).await?;
    append(&topic, 400..440).await?;
    first.shut_down().await?;
    seen.wait_for(440).await?;
    second.shut_down().await?;
    assert_eq!(seen.sorted(), Vec::from_iter(0..440));
    assert_eq!(fixture.committed().await?, topic.cursor(Start::End).await?);
    Ok(())
}

async fn members_come_and_go_without_gaps_or_repeats(fixture: Fixture) -> Outcome {
    come_and_go(&fixture, fixture.member().commit_interval(HOUR)).await
}

async fn at_most_once_members_come_and_go_without_gaps_or_repeats(fixture: Fixture) -> Outcome {
    come_and_go(&fixture, fixture.member().at_most_once()).await
}

async fn at_most_once_commits_first_and_gives_back_what_it_never_emitted(
    fixture: Fixture,
) -> Outcome {
    let source = fixture.numbers(1, 0..10).await?.values(fixture.member().at_most_once());
    assert_eq!(collect(source.clone().take(3)).await?, [0, 1, 2]);
    let failing =
        source.clone().try_map(|number| if number < 4 { Ok(number) } else { Err("4".into()) });
    assert_fails(collect(failing).await, ErrorKind::Failed, "offset 4");
    assert_eq!(fixture.committed().await?, cursor("0:5"));

    let mut rest = source.into_stream().take(5);
    while let Some(number) = rest.try_next().await? {
        assert!(fixture.committed().await?.offset(0) > Some(number));
    }
    Ok(())
}

async fn nothing_is_committed_until_the_barrier_reaches_every_sink(fixture: Fixture) -> Outcome {
    let (topic, seen) = (fixture.numbers(1, 0..0).await?, Seen::default());
    let (gate, side) = gated(&seen);
    let kept = topic.values(fixture.member()).filter(|number| number % 2 == 0);
    let _running = kept.divert_to(side, |&number| number == 2).run_with(seen.sink());
    append(&topic, 0..2).await?;
    eventually(async || Ok(fixture.committed().await? == cursor("0:2"))).await?;

    append(&topic, 2..6).await?;
    sleep(Duration::from_secs(30)).await;
    assert_eq!(fixture.committed().await?, cursor("0:2"));
    gate.add_permits(1);
    eventually(async || Ok(fixture.committed().await? == cursor("0:6"))).await?;
    assert_eq!(seen.sorted(), [0, 2, 4]);
    Ok(())
}

async fn a_failure_or_an_abort_commits_nothing_further(fixture: Fixture) -> Outcome {
    let (topic, seen) = (fixture.numbers(1, 0..5).await?, Seen::default());
    let source = topic.values(fixture.member().commit_interval(HOUR));
    let failing = source.clone().try_map(|n| if n < 3 { Ok(n) } else { Err("three".into()) });
    assert_fails(sorted(failing).await, ErrorKind::Failed, "three");

    let Member(switch, running) = Member::start(source, seen.sink())?;
    seen.wait_for(5).await?;
    switch.abort("enough");
    assert_fails(running.await, ErrorKind::Failed, "enough");
    assert_eq!(fixture.committed().await?, cursor("0:0"));
    Ok(())
}

async fn output_is_in_its_topic_before_the_input_is_committed(fixture: Fixture) -> Outcome {
    let (input, output) =
        (fixture.numbers(1, 0..50).await?, fixture.numbers_in("u", 1, 0..0).await?);
    let often = fixture.member().commit_interval(Duration::from_millis(1));
    let slowly = input.values(often).throttle(100, Duration::from_secs(1));
    let _copying = slowly.run_with(output.value_sink());
    eventually(async || {
        let committed = fixture.committed().await?.offset(0);
        assert!(committed <= output.cursor(Start::End).await?.offset(0));
        Ok(committed == Some(50))
    })
    .await?;
    assert_eq!(collect(output.values(to_end(Start::Beginning))).await?, Vec::from_iter(0..50));
    Ok(())
}

async fn a_slow_sink_pauses_fetching_and_causes_no_rebalance(fixture: Fixture) -> Outcome {
    fixture.numbers(1, 0..0).await?;
    let topic: Topic<(), Vec<u8>> = fixture.log.topic(&fixture.name, Raw);
    Source::repeat(vec![0; 100_000]).take(100).run_with(topic.value_sink()).await?;
    let seen = Seen::default();
    let (gate, sink) = gated(&seen);
    let records = topic.records(to_end(fixture.member().skip_deleted()));
    let running = records.map(|record| record.offset()).run_with(sink);
    wait_for_owners(&fixture, 1).await?;
    let owner = owners(&fixture).await?;

    // Far longer than the session and rebalance timeouts, and than Java's max.poll.interval.ms.
    sleep(Duration::from_secs(600)).await;
    assert_eq!(owners(&fixture).await?, owner);
    // Whatever it still emits after this, it had fetched before.
    fixture.log.trim_topic(topic.name(), &cursor("0:100")).await?;
    gate.add_permits(100);
    running.await?;
    assert!((1..40).contains(&seen.len()), "{}", seen.len());
    assert_eq!(seen.sorted(), Vec::from_iter(0..seen.len() as u64));
    Ok(())
}

async fn a_member_too_slow_to_hand_over_does_not_move_the_group_back(fixture: Fixture) -> Outcome {
    let (topic, seen) = (fixture.numbers(2, 0..20).await?, Seen::default());
    let (gate, stuck) = gated(&Seen::default());
    let slow = Member::start(topic.values(fixture.member()), stuck)?;
    wait_for_owners(&fixture, 1).await?;
    sleep(Duration::from_secs(5)).await;
    let newcomer = || topic.values(to_end(fixture.member())).run_with(seen.sink());
    let waiting = newcomer();
    sleep(Duration::from_secs(100)).await;
    assert_eq!(seen.len(), 0);
    // The next rebalance goes ahead without it.
    futures::try_join!(waiting, newcomer())?;
    assert_eq!(seen.sorted(), Vec::from_iter(0..20));

    gate.add_permits(100);
    wait_for_owners(&fixture, 1).await?;
    slow.shut_down().await?;
    assert_eq!(fixture.committed().await?, cursor("0:10,1:10"));
    Ok(())
}

async fn a_bounded_member_completes_only_once_its_group_has(fixture: Fixture) -> Outcome {
    let topic = fixture.numbers(4, 0..200).await?;
    for (name, until, count) in [("a", Until::End, 200), ("b", Until::Time(time_of(150)), 150)] {
        let seen = Seen::default();
        let member = async |delay| {
            sleep(Duration::from_millis(delay)).await;
            let source = topic.values(Start::Beginning.group(name).until(until.clone()));
            source.run_with(seen.slow_sink(Duration::from_millis(50))).await.map(|()| seen.sorted())
        };
        let (first, second) = futures::try_join!(member(0), member(500))?;
        assert_eq!([first, second], [0, 0].map(|_| Vec::from_iter(0..count)));
    }
    Ok(())
}

async fn a_group_that_retention_has_overtaken_fails_unless_it_skips(fixture: Fixture) -> Outcome {
    let topic = fixture.numbers(1, 0..8).await?;
    assert_eq!(sorted(topic.values(fixture.member().until(Until::Offset(2)))).await?, [0, 1]);
    fixture.log.trim_topic(topic.name(), &cursor("0:6")).await?;
    let strict = sorted(topic.values(fixture.member())).await;
    assert_fails(strict, ErrorKind::OutOfRange, "the earliest is 6");
    assert_eq!(sorted(topic.values(to_end(fixture.member().skip_deleted()))).await?, [6, 7]);
    Ok(())
}

async fn two_groups_in_one_pipeline_both_commit(fixture: Fixture) -> Outcome {
    let (first, second) =
        (fixture.numbers(1, 0..3).await?, fixture.numbers_in("u", 1, 3..9).await?);
    let other = || to_end(Start::Beginning.group("other"));
    let merged = first.values(to_end(fixture.member())).merge(second.values(other()));
    assert_eq!(sorted(merged).await?, Vec::from_iter(0..9));
    assert_eq!(fixture.committed().await?, cursor("0:3"));
    assert_eq!(second.cursor(other()).await?, cursor("0:6"));
    Ok(())
}

async fn supervision_never_commits_past_a_record_that_was_not_written(fixture: Fixture) -> Outcome {
    let input = fixture.numbers(1, 0..1).await?;
    let output: Topic<(), Vec<u8>> = fixture.log.topic("u", Raw);
    let records = input.values(fixture.member()).map(|_| NewRecord::value(vec![0; 2000]));
    let copying = records.via(output.flow()).supervise(Supervision::Resume).named("copy");
    let copying = copying.run_with(Sink::ignore());
    eventually(async || Ok(fixture.committed().await? == cursor("0:1"))).await?;

    // The writer has the old limit, so it is the log that refuses.
    fixture.log.alter_topic("u", [ConfigChange::set("max.message.bytes", 1000)]).await?;
    append(&input, 1..3).await?;
    sleep(Duration::from_secs(30)).await;
    assert_eq!(fixture.committed().await?, cursor("0:1"));
    assert_fails(copying.await, ErrorKind::LimitExceeded, "in copy (flow)");
    Ok(())
}

async fn added_partitions_are_read_from_their_beginning(fixture: Fixture) -> Outcome {
    let (topic, seen) = (fixture.numbers(1, 0..4).await?, Seen::default());
    let groups = [Start::End.group("a"), Start::Last(1).group("b").at_most_once()];
    let _members = groups.map(|group| topic.values(group).run_with(seen.sink()));
    sleep(Duration::from_secs(12)).await;
    fixture.log.grow_topic(topic.name(), 2).await?;
    append(&topic, 4..8).await?;
    sleep(Duration::from_secs(60)).await;
    assert_eq!(topic.cursor(Start::End).await?, cursor("0:6,1:2"));
    assert_eq!(seen.sorted(), [3, 4, 4, 5, 5, 6, 6, 7, 7]);
    Ok(())
}

async fn partitions_added_while_a_group_is_stopped_are_read_from_their_beginning(
    fixture: Fixture,
) -> Outcome {
    let (topic, group) = (fixture.numbers(1, 0..4).await?, || Start::End.group("g"));
    assert_eq!(sorted(topic.values(to_end(group()))).await?, [0; 0]);
    fixture.log.grow_topic(topic.name(), 2).await?;
    append(&topic, 4..8).await?;
    assert_eq!(topic.cursor(group()).await?, cursor("0:4,1:0"));
    assert_eq!(sorted(topic.values(to_end(group()))).await?, [4, 5, 6, 7]);
    Ok(())
}

async fn shutdown_starts_no_work_that_it_abandons(fixture: Fixture) -> Outcome {
    let topic = fixture.numbers(1, 0..5000).await?;
    for (group, between) in [("a", Flow::new()), ("b", Flow::new().async_boundary())] {
        let (started, group) = (Seen::default(), Start::Beginning.group(group));
        let noted = started.clone();
        let charged = topic.values(group.clone()).map_async(8, move |number| {
            noted.add(number);
            async move { (sleep(Duration::from_millis(50)).await, number).1 }
        });
        let member = Member::start(charged.via(between), Sink::ignore())?;
        started.wait_for(20).await?;
        member.shut_down().await?;
        assert_eq!(topic.cursor(group).await?.offset(0), Some(started.len() as u64));
    }
    Ok(())
}

async fn shutdown_stops_only_the_sources_before_the_switch(fixture: Fixture) -> Outcome {
    let (first, second) =
        (fixture.numbers(1, 0..1).await?, fixture.numbers_in("u", 1, 1..2).await?);
    let (switch, seen) = (KillSwitch::new(), Seen::default());
    let switched = first.values(fixture.member()).shared_kill_switch(&switch);
    let _running = second.values(Start::Beginning.group("u")).merge(switched).run_with(seen.sink());
    seen.wait_for(2).await?;
    switch.shutdown();
    append(&first, 2..3).await?;
    append(&second, 3..4).await?;
    seen.wait_for(3).await?;
    assert_eq!(seen.sorted(), [0, 1, 3]);
    Ok(())
}

async fn barriers_stay_out_of_a_topic_source_in_a_substream(fixture: Fixture) -> Outcome {
    let (outer, inner) = (fixture.numbers(1, 0..3).await?, fixture.numbers_in("u", 1, 0..9).await?);
    let inner = inner.values(to_end(Start::Beginning)).throttle(1, Duration::from_secs(1));
    let inner = inner.merge(Source::single(9).delay(Duration::from_secs(20))).grouped(10);
    let groups = outer.values(to_end(fixture.member())).flat_map_concat(move |_| inner.clone());
    assert_eq!(sorted(groups.map(|group| group.len() as u64)).await?, [10; 3]);
    Ok(())
}

async fn a_time_ahead_of_the_log_outlasts_a_restart(fixture: Fixture) -> Outcome {
    let (topic, from) = (fixture.numbers(1, 0..2).await?, || Start::Time(time_of(6)));
    let (groups, seen) = ([from().group("a"), from().group("b").at_most_once()], Seen::default());
    for numbers in [2..4, 4..8, 0..1] {
        let members = groups.clone().map(|group| Member::start(topic.values(group), seen.sink()));
        sleep(Duration::from_secs(10)).await;
        append(&topic, numbers).await?;
        sleep(Duration::from_secs(10)).await;
        for member in members {
            member?.shut_down().await?;
        }
    }
    assert_eq!(seen.sorted(), [0, 0, 6, 6, 7, 7]);
    Ok(())
}
