//! Savepoints, rewinds and resets.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use millstream_control::board::Poster;
use millstream_control::format::Pause;
use millstream_control::{OutputEffect, Reset, Rewind};
use millstream_log::{Cursor, Text};
use millstream_protocol::{Offset, PartitionId, TopicPartition};

use super::*;

/// Books every third sale under an item that does not exist, and every fifth twice.
fn with_a_bug(sales: Source<Sale>) -> Source<Sale> {
    sales.map_concat(|sale| match sale.number {
        number if number % 3 == 0 => vec![Sale { item: sale.item + 1000, ..sale }],
        number if number % 5 == 0 => vec![sale.clone(), sale],
        _ => vec![sale],
    })
}

/// Saves `good` after 500 sales, and then has the bug process 500 more. Gives all of them.
async fn ship_a_bug(shop: &Shop) -> Vec<Sale> {
    let all = sales(0..1000, 20);
    shop.sell(&all[..500]).await;
    shop.run_to_end(&shop.app()).await;
    shop.control.save("good").await.unwrap();
    shop.sell(&all[500..]).await;
    shop.run_to_end(&shop.app_with(with_a_bug)).await;
    assert_ne!(shop.table().await, totals_of(&all));
    all
}

async fn rewind_and_reset(shop: &Shop) {
    let all = ship_a_bug(shop).await;
    let replay = shop.control.rewind(Rewind::to("good")).await.unwrap();
    assert!(matches!(
        replay.outputs[0].effect,
        OutputEffect::Restored { rewritten: 20, deleted: 20, .. }
    ));
    assert_eq!(shop.table().await, totals_of(&all[..500]));
    shop.run_to_end(&shop.app()).await;
    assert_eq!(shop.table().await, totals_of(&all));

    let replay = shop.control.reset(Reset::to(Start::End)).await.unwrap();
    assert_eq!(replay.emptied_stores, ["sold"]);
    let later = sales(1000..1100, 20);
    shop.sell(&later).await;
    shop.run_to_end(&shop.app()).await;
    assert_eq!(shop.table().await, totals_of(&later));

    shop.control.reset(Reset::to(Start::Beginning)).await.unwrap();
    shop.run_to_end(&shop.app()).await;
    assert_eq!(shop.table().await, totals_of(&[all, later].concat()));
}

async fn save_while_running(shop: &Shop) {
    let mut app = shop.app();
    app.commit_interval(Duration::from_millis(2));
    let instances = [shop.start(&app), shop.start(&app)];
    shop.wait_for(|app| app.instances.len() == 2).await;
    let (mut sold, mut saves) = (
        0,
        pin!(async {
            for name in ["a", "b", "c"] {
                shop.control.save(name).await.unwrap();
            }
        }),
    );
    // Sales keep coming for as long as the saves take.
    let mut is_saved = false;
    while !is_saved {
        let part = sales(sold..sold + 50, 30);
        let mut selling = pin!(shop.sell(&part));
        tokio::select! {
            () = &mut selling => {}
            () = &mut saves => is_saved = (selling.await, true).1,
        }
        sold += 50;
    }
    shop.wait_until_caught_up().await;
    for instance in instances {
        instance.stop().await;
    }
    for name in ["c", "a", "b"] {
        shop.control.rewind(Rewind::to(name)).await.unwrap();
        shop.run_to_end(&shop.app()).await;
        assert_eq!(shop.table().await, totals_of(&sales(0..sold, 30)), "from {name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_bug_a_rewind_gives_a_clean_runs_table_and_a_reset_counts_from_zero() {
    rewind_and_reset(&Shop::new(3).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rewind_puts_a_joined_table_back_and_a_reset_reads_it_again() {
    let shop = Shop::new(2).await;
    shop.log.create_topic(NewTopic::new("prices").partitions(2)).await.unwrap();
    let prices: Topic<u32, u64> = shop.log.topic("prices", Json).keys(Json);
    let set_price = async |cents, time| {
        let record =
            millstream_log::NewRecord::new(0, cents).timestamp(Timestamp::from_millis(time));
        Source::single(record).run_with(prices.sink()).await.unwrap();
    };
    let by_item = shop.sales.values(Start::Beginning).key_by("by-item", |sale| sale.item);
    let lookup = by_item.join_table(prices.table(Start::Beginning)).as_of(Duration::ZERO);
    let priced = lookup.inner("prices", |_, cents| *cents).window(Tumbling::hours(1));
    let mut app = shop.empty_app();
    app.add(priced.reduce("revenue", |a, b| a + b).to(shop.totals.sink()));
    let revenue = async || {
        shop.run_to_end(&app).await;
        shop.table().await[&0]
    };

    set_price(1, 0).await;
    shop.sell(&sales(0..10, 1)).await;
    assert_eq!(revenue().await, 10);
    shop.control.save("early").await.unwrap();
    set_price(100, 15).await;
    shop.sell(&sales(10..20, 1)).await;
    assert_eq!(revenue().await, 515);
    shop.control.rewind(Rewind::to("early")).await.unwrap();
    assert_eq!(shop.table().await[&0], 10);
    assert_eq!(revenue().await, 515);

    shop.control.reset(Reset::to(Start::End)).await.unwrap();
    shop.sell(&sales(20..22, 1)).await;
    assert_eq!(revenue().await, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn savepoints_of_two_busy_instances_count_every_record_once() {
    save_while_running(&Shop::new(4).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Apache Kafka at MILLSTREAM_TEST_KAFKA"]
async fn saving_rewinding_and_resetting_work_on_kafka() {
    let address = std::env::var("MILLSTREAM_TEST_KAFKA").expect("set MILLSTREAM_TEST_KAFKA");
    let log = Log::open(address.as_str()).await.unwrap();
    let shop = async || Shop::on(log.clone(), &format!("shop-{}", fastrand::u64(..)), 3).await;
    let shops = [shop().await, shop().await, shop().await];
    tokio::join!(
        rewind_and_reset(&shops[0]),
        save_while_running(&shops[1]),
        undo_an_upgrade(&shops[2])
    );
    for shop in shops {
        assert!(shop.control.delete().await.unwrap().len() >= 4);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_savepoint_holds_what_was_repartitioned_and_not_yet_counted() {
    let (shop, all) = (Shop::new(2).await, sales(0..300, 7));
    shop.sell(&all[..100]).await;
    shop.run_to_end(&shop.app()).await;
    shop.sell(&all[100..]).await;
    shop.leave_a_backlog().await;
    shop.control.save("halfway").await.unwrap();
    shop.run_to_end(&shop.app()).await;

    shop.control.rewind(Rewind::to("halfway")).await.unwrap();
    assert_eq!(shop.table().await, totals_of(&all[..100]));
    shop.run_to_end(&shop.app()).await;
    assert_eq!(shop.table().await, totals_of(&all));
}

async fn undo_an_upgrade(shop: &Shop) {
    let (name, all) = (&shop.name, sales(0..100, 5));
    shop.sell(&all).await;
    shop.run_to_end(&shop.app()).await;
    shop.control.save("v1").await.unwrap();

    let returns = shop.log.topic(&format!("{name}.returns"), Json);
    Source::from_iter(sales(0..9, 3)).run_with(returns.value_sink()).await.unwrap();
    let counts = shop.log.topic(&format!("{name}.returned"), Json).keys(Json);
    let by_item = returns.values(Start::Beginning).key_by("returns", |sale: &Sale| sale.item);
    let returned =
        by_item.window(Tumbling::hours(1 << 20)).aggregate("returned", || 0, |n, _| *n += 1);
    let mut v2 = shop.app();
    v2.add(returned.to(counts.sink()));
    shop.run_to_end(&v2).await;

    let replay = shop.control.rewind(Rewind::to("v1")).await.unwrap();
    assert_eq!(replay.emptied_stores, ["returned"]);
    assert!(replay.moves.iter().any(|it| it.topic.ends_with("returns") && it.to.is_none()));
    let topics = shop.log.list_topics().await.unwrap();
    assert!(!topics.iter().any(|topic| topic.starts_with(&format!("{name}-return"))), "{topics:?}");

    let since = counts.cursor(Start::End).await.unwrap();
    shop.run_to_end(&v2).await;
    let again = counts.values(Start::At(since).until(Until::End)).run_with(Sink::collect());
    assert_eq!(again.await.unwrap().into_iter().max(), Some(3));
    assert_eq!(shop.table().await, totals_of(&all));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rewind_forgets_the_state_and_offsets_that_a_later_version_added() {
    undo_an_upgrade(&Shop::new(2).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_the_app_writes_and_reads_is_not_counted_twice() {
    let (shop, all) = (Shop::new(2).await, sales(0..200, 5));
    let checked =
        shop.log.topic("checked", Json).event_time(|_| Timestamp::from_millis(0), Duration::ZERO);
    let by_item = checked.values(Start::Beginning).key_by("by-item", |sale: &Sale| sale.item);
    let sold = by_item.window(Tumbling::hours(1)).aggregate("sold", || 0, |sold, _| *sold += 1);
    let mut app = shop.empty_app();
    app.add(shop.sales.values(Start::Beginning).to(checked.value_sink()));
    app.add(sold.to(shop.totals.sink()));
    shop.sell(&all[..100]).await;
    shop.run_to_end(&app).await;
    shop.control.save("s").await.unwrap();
    shop.sell(&all[100..]).await;
    shop.run_to_end(&app).await;

    shop.control.rewind(Rewind::to("s")).await.unwrap();
    shop.run_to_end(&app).await;
    assert_eq!(shop.table().await, totals_of(&all));
    shop.control.reset(Reset::to(Start::Beginning)).await.unwrap();
    shop.run_to_end(&app).await;
    assert_eq!(shop.table().await, totals_of(&all));
}

#[tokio::test(flavor = "multi_thread")]
async fn dry_runs_change_nothing_and_outputs_can_be_kept() {
    let shop = Shop::new(2).await;
    ship_a_bug(&shop).await;
    let (ends, table, before) =
        (shop.ends().await, shop.table().await, shop.control.describe().await);
    let planned = shop.control.rewind(Rewind::to("good").dry_run(true)).await.unwrap();
    assert!(matches!(
        planned.outputs[0].effect,
        OutputEffect::Restored { rewritten: 20, deleted: 20, .. }
    ));
    let reset = shop.control.reset(Reset::to(Start::Beginning).dry_run(true)).await.unwrap();
    assert!(reset.moves.iter().all(|it| (it.from, it.to) == (Some(500), Some(0))), "{reset:?}");
    assert_eq!(shop.ends().await, ends);
    assert_eq!(shop.control.describe().await.unwrap(), before.unwrap());

    let done = shop.control.rewind(Rewind::to("good").keep_outputs(true)).await.unwrap();
    assert_eq!((done.moves, done.outputs[0].effect), (planned.moves, OutputEffect::Kept));
    assert_eq!(shop.table().await, table);
}

/// Drops `work` at the poll with this number, unless it is done by then.
async fn interrupt_at<T>(mut polls: usize, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(|cx| {
        polls -= 1;
        if polls == 0 { Poll::Ready(None) } else { work.as_mut().poll(cx).map(Some) }
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn a_rewind_interrupted_anywhere_blocks_the_app_until_it_is_run_again() {
    let shop = Shop::new(2).await;
    let (all, mut blocked) = (ship_a_bug(&shop).await, 0);
    for polls in 1.. {
        if let Some(done) = interrupt_at(polls, shop.control.rewind(Rewind::to("good"))).await {
            done.unwrap();
            break;
        }
        // What it had already sent still lands.
        tokio::time::sleep(Duration::from_millis(100)).await;
        if shop.control.describe().await.unwrap().state == AppState::Blocked {
            blocked += 1;
            let advice = "`millstream app rewind shop good`; if that was interrupted, run it again";
            assert_says(shop.app().run_to_end(&shop.log).await, advice);
            assert_says(shop.control.save("other").await, advice);
            assert_says(shop.control.delete_savepoint("good").await, advice);
        }
    }
    assert!(blocked > 5, "blocked only {blocked} times");
    shop.run_to_end(&shop.app()).await;
    assert_eq!(shop.table().await, totals_of(&all));
}

#[tokio::test]
async fn a_reset_or_a_save_interrupted_anywhere_can_be_run_again() {
    let shop = Shop::new(2).await;
    let all = ship_a_bug(&shop).await;
    for polls in 1.. {
        if let Some(done) = interrupt_at(polls, shop.control.save("bad")).await {
            // The last attempt may have been dropped after its final write.
            done.map(drop).unwrap_or_else(|error| assert_says(Err::<(), _>(error), "bad exists"));
            break;
        }
    }
    let bad = shop.table().await;
    for polls in 1.. {
        if let Some(done) =
            interrupt_at(polls, shop.control.reset(Reset::to(Start::Beginning))).await
        {
            done.unwrap();
            break;
        }
    }
    shop.run_to_end(&shop.app()).await;
    let real_items = shop.table().await.into_iter().filter(|&(item, _)| item < 1000);
    assert_eq!(Totals::from_iter(real_items), totals_of(&all));
    shop.control.rewind(Rewind::to("bad")).await.unwrap();
    assert_eq!(shop.table().await, bad);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_that_nobody_ends_runs_out() {
    let (shop, all) = (Shop::new(2).await, sales(0..100, 5));
    let instance = shop.start(&shop.app());
    shop.wait_for(|app| app.tasks.iter().all(|task| task.inputs[0].offset.is_some())).await;
    let poster = Poster::open(shop.log.client(), "shop").await.unwrap();
    poster.post_named("killed", &Pause { lease_ms: 1000 }).await.unwrap();
    shop.sell(&all).await;
    shop.wait_until_caught_up().await;
    instance.stop().await;
    assert_eq!(shop.table().await, totals_of(&all));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_done_is_refused_with_advice_and_changes_nothing() {
    let shop = Shop::new(2).await;
    let control = &shop.control;
    assert_says(control.save("s").await, "no app called shop has run");
    ship_a_bug(&shop).await;

    let instance = shop.start(&shop.app());
    shop.wait_for(|app| app.state == AppState::Running).await;
    assert_says(
        control.rewind(Rewind::to("good")).await,
        "running on 1 instance; stop it before a rewind",
    );
    assert_says(control.reset(Reset::to(Start::End)).await, "stop it before a reset");
    assert_says(control.delete().await, "stop it before a deletion");
    instance.stop().await;

    assert_says(control.save("good").await, "the savepoint good exists");
    assert_says(control.save("a/b").await, "cannot name a savepoint");
    shop.log.create_topic(NewTopic::new("shop-savepoint-mine")).await.unwrap();
    assert_says(control.save("mine").await, "shop-savepoint-mine is in the way");
    assert_says(control.rewind(Rewind::to("god")).await, "has no savepoint god; it has good");
    assert_says(control.reset(Reset::to(Start::Offset(501))).await, "no offset 501: give 0 to 500");
    assert_says(control.reset(Reset::to(Start::End).topic("x")).await, "which reads shop.sales");
    let cursor = Cursor::from_iter([(2, 0)]);
    assert_says(control.reset(Reset::to(Start::At(cursor))).await, "has no partition 2");

    shop.log.grow_topic("shop.totals", 3).await.unwrap();
    assert_says(control.rewind(Rewind::to("good")).await, "leave it as it is with --keep-outputs");
    let first = TopicPartition::new("shop.sales", PartitionId(0));
    shop.log.client().delete_records([(first, Offset(400))].into()).await.unwrap();
    assert_says(control.rewind(Rewind::to("good")).await, "which now begins at 400");
    shop.log.delete_topic("shop-savepoint-good").await.unwrap();
    assert_says(control.rewind(Rewind::to("good")).await, "the savepoint good is lost");
    assert_eq!(control.describe().await.unwrap().state, AppState::Stopped);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reset_lets_state_follow_an_input_that_gained_partitions() {
    let shop = Shop::new(1).await;
    let keyed = shop.log.topic::<String>("keyed", Text).keys::<u32>(Json);
    shop.log.create_topic(NewTopic::new("keyed").partitions(1)).await.unwrap();
    let windows = keyed.keyed(Start::Beginning).window(Tumbling::hours(1));
    let mut app = shop.empty_app();
    app.add(windows.aggregate("n", || 0, |n, _| *n += 1).to(shop.totals.sink()));
    let instance = shop.start(&app);
    shop.wait_for(|app| app.tasks[0].inputs[0].offset.is_some()).await;

    shop.log.grow_topic("keyed", 2).await.unwrap();
    assert_says(instance.run.await.unwrap(), "keyed gained partitions after the app started");
    assert_says(app.run_to_end(&shop.log).await, "built from 1 partitions");
    shop.control.reset(Reset::to(Start::Beginning)).await.unwrap();
    shop.run_to_end(&app).await;
    assert_eq!(shop.control.describe().await.unwrap().tasks.len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_app_leaves_only_its_inputs_and_outputs_and_can_start_again() {
    let shop = Shop::new(2).await;
    let all = ship_a_bug(&shop).await;
    shop.control.save("other").await.unwrap();
    shop.control.delete_savepoint("good").await.unwrap();
    let listed = AppControl::list(&shop.log).await.unwrap();
    assert_eq!(Vec::from_iter(listed[0].savepoints.iter().map(|it| &*it.name)), ["other"]);

    shop.control.delete().await.unwrap();
    assert_eq!(shop.log.list_topics().await.unwrap(), ["shop.sales", "shop.totals"]);
    assert_eq!(AppControl::list(&shop.log).await.unwrap(), []);
    shop.run_to_end(&shop.app()).await;
    assert_eq!(shop.table().await[&1], totals_of(&all)[&1]);
}
