//! Tasks that cannot get past a record, for a while or for good.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use millstream_core::Origin;

use super::*;

/// An app that cannot price the sale with the number 51 until `is_up`.
fn pricing_app(shop: &Shop, is_up: &Arc<AtomicBool>) -> App {
    let is_up = is_up.clone();
    let price = move |sale: Sale| match sale.number == 51 && !is_up.load(SeqCst) {
        true => Err(service_down().into()),
        false => Ok(sale),
    };
    shop.app_with(|sales| sales.try_map(price))
}

async fn wait_until_only_one_task_is_behind(shop: &Shop) -> AppDescription {
    shop.wait_for(|app| {
        let mut others = app.tasks.iter().filter(|task| task.stall.is_none());
        app.state == AppState::Stalled && others.all(|task| task.inputs[0].lag == Some(0))
    })
    .await
}

fn all_but_51(all: &[Sale]) -> Totals {
    totals_of(&Vec::from_iter(all.iter().filter(|sale| sale.number != 51).cloned()))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_whose_service_is_down_waits_alone_and_loses_nothing() {
    let (shop, all, is_up) = (Shop::new(2).await, sales(0..200, 7), Arc::default());
    shop.sell(&all).await;
    let instance = shop.start(&pricing_app(&shop, &is_up));
    let app = wait_until_only_one_task_is_behind(&shop).await;
    let stalls = Vec::from_iter(app.tasks.iter().filter_map(|task| task.stall.as_ref()));
    assert!(matches!(stalls[..], [it] if it.ends_with("offset 25: the price service is down")));
    // A savepoint needs a moment with no transaction open.
    shop.control.save("meanwhile").await.unwrap();

    is_up.store(true, SeqCst);
    shop.wait_for(|app| app.state == AppState::Running).await;
    shop.wait_until_caught_up().await;
    instance.stop().await;
    assert_eq!(shop.table().await, totals_of(&all));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_app_skips_the_record_that_stalls_it() {
    let (shop, all) = (Shop::new(2).await, sales(0..200, 7));
    shop.sell(&all).await;
    let instance = shop.start(&pricing_app(&shop, &Arc::default()));
    wait_until_only_one_task_is_behind(&shop).await;
    assert_eq!(shop.control.skip(None).await.unwrap().offset(), 25);
    shop.wait_for(|app| app.state == AppState::Running && app.skips.is_empty()).await;
    shop.wait_until_caught_up().await;
    instance.stop().await;
    assert_eq!(shop.table().await, all_but_51(&all));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_never_returns_is_skipped_by_its_offset() {
    let (shop, all) = (Shop::new(1).await, sales(0..100, 7));
    shop.sell(&all).await;
    let (hangs, mut has_hung) = tokio::sync::watch::channel(false);
    let call = move |sale: Sale| {
        let will_hang = sale.number == 51 && (hangs.send_replace(true), true).1;
        async move { if will_hang { std::future::pending().await } else { sale } }
    };
    let instance = shop.start(&shop.app_with(|sales| sales.map_async(4, call)));
    has_hung.wait_for(|&has_hung| has_hung).await.unwrap();
    assert_says(shop.control.skip(None).await, "name a record with --topic");
    shop.control.skip(Some(Origin::new("shop.sales", 0, 51))).await.unwrap();
    shop.wait_until_caught_up().await;
    instance.stop().await;
    assert_eq!(shop.table().await, all_but_51(&all));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_app_skips_the_record_that_stopped_it_and_none_before() {
    let (shop, all) = (Shop::new(1).await, sales(0..100, 7));
    shop.sell(&all).await;
    let check = |sale: Sale| if sale.number == 51 { Err("no such item".into()) } else { Ok(sale) };
    let app = shop.app_with(|sales| sales.try_map(check));
    assert_says(app.run_to_end(&shop.log).await, "no such item");
    let failed = shop.control.describe().await.unwrap();
    assert_eq!(failed.state, AppState::Failed);
    assert!(failed.last_failure.unwrap().message.ends_with("offset 51: no such item"));

    let skip = async |topic, offset| shop.control.skip(Some(Origin::new(topic, 0, offset))).await;
    assert_says(skip("shop.sales", 100).await, "there is no record at");
    assert_says(skip("shop.totals", 0).await, "no task of the app shop reads");
    for _ in 0..2 {
        assert_eq!(shop.control.skip(None).await.unwrap(), Origin::new("shop.sales", 0, 51));
    }
    shop.run_to_end(&app).await;
    assert_eq!(shop.table().await, all_but_51(&all));
    let stopped = shop.control.describe().await.unwrap();
    assert_eq!((stopped.state, stopped.skips), (AppState::Stopped, vec![]));
    assert_says(skip("shop.sales", 51).await, "already past");
}
