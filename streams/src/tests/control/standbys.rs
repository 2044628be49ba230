//! Copies of state: standbys, warm-ups, and copies that are stale or damaged.

use std::collections::BTreeSet;
use std::fs;

use millstream_client::{ProducerOptions, ProducerRecord};
use millstream_control::group::CAUGHT_UP_RECORDS;
use millstream_control::{RestoreDescription, TaskDescription};
use rocksdb::{DB, IteratorMode, Options};

use super::*;

fn stateful(app: &AppDescription) -> impl Iterator<Item = &TaskDescription> {
    app.tasks.iter().filter(|task| !task.stores.is_empty())
}

/// Whether each of `count` instances has its part of the tasks with state.
fn is_shared_among(count: usize, app: &AppDescription) -> bool {
    let owners: BTreeSet<_> = stateful(app).map(|task| &task.owner).collect();
    owners.len() == count && !owners.contains(&None)
}

fn is_covered(app: &AppDescription) -> bool {
    app.lag == 0 && stateful(app).all(|task| matches!(&task.standbys[..], [it] if it.lag == 0))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_takes_over_from_a_crashed_instance_without_restoring() {
    let (shop, all) = (Shop::new(2).await, sales(0..2000, 500));
    let mut app = shop.app();
    app.standbys(1).session_timeout(Duration::from_secs(2));
    let [first, second] = [shop.start(&app), shop.start(&app)];
    shop.wait_for(|app| is_shared_among(2, app)).await;
    shop.sell(&all[..1000]).await;
    shop.wait_until_caught_up().await;
    shop.wait_for(is_covered).await;

    first.crash().await;
    shop.sell(&all[1000..]).await;
    shop.wait_until_caught_up().await;
    assert_eq!(second.stop().await.restored, 0);
    assert_eq!(shop.table().await, totals_of(&all));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_with_much_state_moves_only_after_its_destination_has_warmed_up() {
    let items = 3 * CAUGHT_UP_RECORDS as u32;
    let (shop, all) = (Shop::new(2).await, sales(0..items + 1000, items));
    shop.sell(&all[..items as usize]).await;
    let first = shop.start(&shop.app());
    shop.wait_until_caught_up().await;

    let second = shop.start(&shop.app());
    shop.wait_for(|app| is_shared_among(2, app)).await;
    shop.sell(&all[items as usize..]).await;
    shop.wait_until_caught_up().await;
    let restored = second.stop().await.restored;
    assert!(restored < CAUGHT_UP_RECORDS, "it restored {restored} while its task waited");
    first.stop().await;
    assert!(shop.table().await == totals_of(&all));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_shows_how_far_it_has_come() {
    let shop = Shop::new(1).await;
    shop.sell(&sales(0..100, 100)).await;
    shop.run_to_end(&shop.app()).await;
    // A restore waits for the outcome of a transaction that is open at its changelog's end.
    let config = ProducerOptions::default().transactional_id("undecided");
    let producer = shop.log.client().producer(config).await.unwrap();
    producer.begin().unwrap();
    let record = ProducerRecord::to("shop-sold-changelog").key("k");
    producer.send(record).await.unwrap().await.unwrap();

    let elsewhere = tempfile::tempdir().unwrap();
    let instance = shop.start(shop.app().state_directory(elsewhere.path()));
    let is_nearly_done = |it: RestoreDescription| it.done >= 100 && it.done + 1 == it.total;
    shop.wait_for(|app| app.tasks[1].restoring.is_some_and(is_nearly_done)).await;
    producer.abort().await.unwrap();
    shop.wait_for(|app| app.tasks[1].restoring.is_none()).await;
    assert!(instance.stop().await.restored >= 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_with_no_task_stands_by() {
    let shop = Shop::new(1).await;
    shop.sell(&sales(0..100, 10)).await;
    let instances = [(); 3].map(|()| shop.start(&shop.app()));
    let app = shop.wait_for(|app| app.instances.len() == 3 && is_covered(app)).await;
    let standby = &stateful(&app).next().unwrap().standbys[0].instance;
    assert!(app.tasks.iter().all(|task| task.owner.as_ref() != Some(standby)));
    for instance in instances {
        instance.stop().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_state_of_a_task_that_moved_away_is_cleared() {
    let (shop, all) = (Shop::new(2).await, sales(0..200, 50));
    shop.sell(&all[..100]).await;
    let mut app = shop.app();
    app.settings.cleanup_delay = Duration::from_millis(1);
    // Stopping flushes its state to the disk.
    shop.run_to_end(&app).await;
    let first = shop.start(&app);
    shop.wait_until_caught_up().await;
    let path = shop.state.path().join("shop/0/rocksdb");
    let partitions_on_disk = || {
        let db =
            DB::open_cf_for_read_only(&Options::default(), &path, ["store/sold"], false).ok()?;
        let keys = db.iterator_cf(db.cf_handle("store/sold")?, IteratorMode::Start);
        let partitions = keys.map(|entry| Some(entry.ok()?.0[..4].to_vec()));
        partitions.collect::<Option<BTreeSet<_>>>().map(|partitions| partitions.len())
    };
    shop.wait_for(|_| partitions_on_disk() == Some(2)).await;

    let second = shop.start(&app);
    shop.wait_for(|app| is_shared_among(2, app) && partitions_on_disk() == Some(1)).await;
    second.stop().await;
    shop.sell(&all[100..]).await;
    shop.wait_until_caught_up().await;
    first.stop().await;
    assert_eq!(shop.table().await, totals_of(&all));
}

#[tokio::test(flavor = "multi_thread")]
async fn state_found_damaged_while_running_is_rebuilt() {
    let (shop, all) = (Shop::new(1).await, sales(0..10_000, 5000));
    shop.sell(&all[..5000]).await;
    shop.run_to_end(&shop.app()).await;
    let files = fs::read_dir(shop.state.path().join("shop/0/rocksdb")).unwrap();
    let tables =
        files.map(|file| file.unwrap().path()).filter(|it| it.extension() == Some("sst".as_ref()));
    let table = tables.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(&table).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 64].fill(0xff);
    fs::write(&table, bytes).unwrap();

    shop.sell(&all[5000..]).await;
    assert!(shop.run_to_end(&shop.app()).await.restored >= 5000);
    assert!(shop.table().await == totals_of(&all));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_that_must_be_alone_is_refused_beside_another_and_else_keeps_others_out() {
    let shop = Shop::new(2).await;
    let mut alone = shop.app();
    alone.settings.alone_for = Some("a drain");
    let other = shop.start(&shop.app());
    shop.wait_for(|app| is_shared_among(1, app)).await;
    assert_says(alone.run_to_end(&shop.log).await, "a drain needs the app to itself");
    other.stop().await;

    let alone = shop.start(&alone);
    let owner = shop.wait_for(|app| is_shared_among(1, app)).await.instances.remove(0).id;
    let other = shop.start(&shop.app());
    let held = Some("the app is held for a drain".to_owned());
    let app = shop.wait_for(|app| app.instances.iter().any(|it| it.waiting == held)).await;
    assert!(app.tasks.iter().all(|task| task.owner.as_ref() == Some(&owner)));
    alone.stop().await;
    shop.sell(&sales(0..10, 2)).await;
    shop.wait_until_caught_up().await;
    other.stop().await;
}
