//! New versions of an app that has state.

use millstream_control::Reset;
use millstream_log::{NewRecord, Text};

use super::*;

async fn refused(shop: &Shop, app: &App, saying: &str) {
    let before = shop.ends().await;
    assert_says(app.run_to_end(&shop.log).await, saying);
    assert_eq!(shop.ends().await, before, "it wrote something before it said {saying:?}");
}

/// The app with a pipeline more, ahead of the one that has the state.
fn with_an_audit(shop: &Shop) -> App {
    let by_item = shop.sales.values(Start::Beginning).key_by("by-item", |sale| sale.item);
    let sold = by_item.window(Tumbling::hours(1)).aggregate("sold", || 0, |sold, _| *sold += 1);
    let mut app = shop.empty_app();
    app.add(shop.log.topic::<u32>("audits", Json).values(Start::Beginning).to(Sink::ignore()));
    app.add(sold.to(shop.totals.sink()));
    app
}

#[tokio::test(flavor = "multi_thread")]
async fn state_that_a_version_cannot_carry_on_with_is_refused_before_anything_is_written() {
    let (shop, all) = (Shop::new(2).await, sales(0..100, 5));
    shop.sell(&all).await;
    shop.run_to_end(&shop.app()).await;
    let by_item = || shop.sales.values(Start::Beginning).key_by("by-item", |sale| sale.item);

    let mut daily = shop.empty_app();
    let sold = by_item().window(Tumbling::hours(24)).aggregate("sold", || 0, |sold, _| *sold += 1);
    refused(&shop, daily.add(sold.to(shop.totals.sink())), "the state sold holds an aggregate")
        .await;

    let mut listing = shop.empty_app();
    let sold = by_item().window(Tumbling::hours(1));
    let sold = sold.aggregate("sold", Vec::new, |sold, sale| sold.push(sale.number));
    refused(&shop, listing.add(sold.to(Sink::ignore())), "cannot read the state sold").await;

    let rekeyed = shop.app_named(|sales| sales, "by-product", "sold");
    refused(&shop, &rekeyed, "is partitioned like shop-by-item-repartition").await;
    shop.control.reset(Reset::to(Start::Beginning)).await.unwrap();
    shop.run_to_end(&rekeyed).await;
    assert_eq!(shop.table().await, totals_of(&all));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_that_a_version_would_lose_is_refused() {
    let shop = Shop::new(2).await;
    shop.sell(&sales(0..100, 5)).await;
    shop.leave_a_backlog().await;

    let renamed = shop.app_named(|sales| sales, "by-product", "products");
    refused(&shop, &renamed, "no longer reads shop-by-item-repartition").await;
    let names = shop.sales.values(Start::Beginning).map(|sale| sale.item.to_string());
    let mut retyped = shop.empty_app();
    retyped.add(names.key_by("by-item", String::clone).to(Sink::ignore()));
    refused(&shop, &retyped, "cannot read a record that the last one left half processed").await;

    shop.run_to_end(&shop.app()).await;
    shop.run_to_end(&renamed).await;
    let deleted = shop.control.delete().await.unwrap();
    for left_behind in ["shop-by-item-repartition", "shop-sold-changelog"] {
        assert!(deleted.iter().any(|topic| topic == left_behind), "{deleted:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_app_that_a_newer_millstream_has_run_is_refused() {
    let shop = Shop::new(1).await;
    shop.run_to_end(&shop.app()).await;
    let manifest = NewRecord::new("manifest".to_owned(), r#"{"version":2}"#.to_owned());
    let control_topic = shop.log.topic("shop-millstream-app", Text).keys(Text);
    Source::single(manifest).run_with(control_topic.sink()).await.unwrap();
    let saying = "its manifest record has format version 2, which needs a newer Millstream";
    refused(&shop, &shop.app(), saying).await;
    assert_says(shop.control.reset(Reset::to(Start::End)).await, saying);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_upgrade_to_another_topology_keeps_the_state_and_counts_once() {
    let (shop, all) = (Shop::new(4).await, sales(0..1200, 30));
    shop.log.create_topic(NewTopic::new("audits").partitions(2)).await.unwrap();
    let (old, new) = (shop.app(), with_an_audit(&shop));
    let mut instances: Vec<_> = (0..3).map(|_| shop.start(&old)).collect();
    shop.wait_for(|app| app.instances.len() == 3).await;
    for (step, part) in all.chunks(400).enumerate() {
        shop.sell(part).await;
        instances.remove(0).stop().await;
        instances.push(shop.start(&new));
        let (tasks, waiting) = [(8, 1), (10, 1), (10, 0)][step];
        shop.wait_for(|app| {
            let waits = app.instances.iter().filter(|it| it.waiting.is_some()).count();
            (app.instances.len(), app.tasks.len(), waits) == (3, tasks, waiting)
        })
        .await;
    }
    shop.wait_until_caught_up().await;
    for instance in instances {
        instance.stop().await;
    }
    assert_eq!(shop.table().await, totals_of(&all));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_that_restarts_as_another_version_does_not_inherit_its_old_tasks() {
    let (shop, all) = (Shop::new(2).await, sales(0..100, 5));
    shop.log.create_topic(NewTopic::new("audits").partitions(1)).await.unwrap();
    // With so long a session, only a rebalance that the restart brings about can free its tasks.
    let [mut old, mut new] = [shop.app(), with_an_audit(&shop)];
    old.session_timeout(2 * PATIENCE);
    new.session_timeout(2 * PATIENCE);
    let [first, second] = [shop.start(&old), shop.start(&old)];
    shop.wait_for(|app| {
        app.tasks[0].owner != app.tasks[1].owner && app.tasks.iter().all(|it| it.owner.is_some())
    })
    .await;

    first.crash().await;
    let root = shop.state.path().join("shop");
    let is_free =
        |n: &str| std::fs::File::open(root.join(n).join("lock")).unwrap().try_lock().is_ok();
    shop.wait_for(|_| is_free("0") || is_free("1")).await;
    let first = shop.start(&new);
    shop.sell(&all).await;
    shop.wait_until_caught_up().await;
    let app = shop.wait_for(|app| app.instances.iter().any(|it| it.waiting.is_some())).await;
    assert_eq!((app.instances.len(), app.tasks.len()), (2, 4));
    first.stop().await;
    second.stop().await;
    assert_eq!(shop.table().await, totals_of(&all));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_version_runs_under_a_new_name_beside_the_old_one() {
    let (shop, all) = (Shop::new(2).await, sales(0..100, 5));
    shop.sell(&all).await;
    let old = shop.start(&shop.app());
    let by_item = shop.sales.values(Start::Beginning).key_by("by-item", |sale| sale.item % 2);
    let sold = by_item.window(Tumbling::hours(24)).aggregate("sold", || 0, |sold, _| *sold += 1);
    let halves = shop.log.topic("halves", Json).keys(Json);
    shop.run_to_end(App::new("shop-v2").add(sold.to(halves.sink()))).await;
    shop.wait_until_caught_up().await;
    old.stop().await;

    assert_eq!(shop.table().await, totals_of(&all));
    let halves = halves.values(Start::Beginning.until(Until::End)).run_with(Sink::collect());
    assert_eq!(halves.await.unwrap().into_iter().max(), Some(60));
    let apps = AppControl::list(&shop.log).await.unwrap();
    assert_eq!(Vec::from_iter(apps.iter().map(|app| &*app.name)), ["shop", "shop-v2"]);
}
