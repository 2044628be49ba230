//! The `orders` example, as three instances under every fault, beside one that is left in peace.

#[path = "../../examples/orders/shop.rs"]
mod shop;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use millstream::control::AppControl;
use millstream::prelude::*;
use rustix::process::{Pid, Signal, kill_process};
use shop::{Sale, Shop};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::cluster::{Cluster, NODES};
use crate::programs::{Started, example, run};

const DEADLINE: Duration = Duration::from_mins(2);

type Results = (Vec<Sale>, BTreeMap<Windowed<Option<String>>, u64>);

async fn results(shop: &Shop) -> Results {
    let all = || Start::Beginning.until(Until::End);
    let mut sales = shop.sales.values(all()).run_with(Sink::collect()).await.unwrap();
    sales.sort_by_key(|sale| sale.order.id);
    let revenue = shop.revenue.keyed(all()).map(Keyed::into_parts).run_with(Sink::collect());
    (sales, revenue.await.unwrap().into_iter().collect())
}

async fn shop_with_customers(log: &Log) -> Shop {
    let (shop, _) = Shop::open(log).await.unwrap();
    Source::from_iter(shop::customers()).run_with(shop.customers.sink()).await.unwrap();
    shop
}

async fn undisturbed(orders: u64) -> Results {
    let directory = tempfile::tempdir().unwrap();
    let log = Log::open(directory.path().to_str().unwrap()).await.unwrap();
    let shop = shop_with_customers(&log).await;
    Source::from_iter(shop::orders(0..orders)).run_with(shop.orders.value_sink()).await.unwrap();
    let mut orders = example("orders");
    orders.arg("--log").arg(directory.path());
    tokio::task::spawn_blocking(move || run(&mut orders, 0)).await.unwrap();
    results(&shop).await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_order_gets_the_country_that_its_customer_had_then() {
    let (sales, revenue) = undisturbed(1000).await;
    let mut expected = BTreeMap::new();
    assert!(sales.iter().map(|sale| sale.order.clone()).eq(shop::orders(0..1000)));
    for Sale { order, customer } in sales {
        let hour = order.time.to_string()[.."2024-01-01T00".len()].to_owned();
        let country = match order.customer {
            50.. => None,
            id if id % 5 == 0 && hour != "2024-01-01T00" => Some("JP".to_owned()),
            id => Some(["DE", "FR"][id as usize % 2].to_owned()),
        };
        assert_eq!(customer.map(|it| it.country), country);
        if country.is_some() {
            *expected.entry((hour + ":00:00Z", country)).or_insert(0) += order.cents;
        }
    }
    let row = |(it, cents): (Windowed<Option<String>>, u64)| {
        ((it.start().to_string(), it.key().clone()), cents)
    };
    assert_eq!(BTreeMap::from_iter(revenue.into_iter().map(row)), expected);
}

/// Instances of the app, each with a state directory of its own.
struct Fleet {
    address: String,
    instances: [Option<Started>; 4],
    scratch: TempDir,
    control: AppControl,
    runtime: Runtime,
}

impl Fleet {
    fn start(&mut self, instance: usize) {
        let path = |suffix| self.scratch.path().join(format!("{instance}{suffix}"));
        let log = fs::File::options().create(true).append(true).open(path(".log")).unwrap();
        let mut orders = example("orders");
        orders.args(["--follow", "--log", &self.address]).env("MILLSTREAM_STATE_DIR", path(""));
        self.instances[instance] = Some(Started(orders.stderr(log).spawn().unwrap()));
    }

    fn kill(&mut self, instance: usize) {
        self.instances[instance] = None;
    }

    fn signal(&self, instance: usize, signal: Signal) {
        kill_process(Pid::from_child(&self.instances[instance].as_ref().unwrap().0), signal)
            .unwrap();
    }

    fn stop(&mut self, instance: usize) {
        self.signal(instance, Signal::INT);
        assert!(self.instances[instance].take().unwrap().0.wait().unwrap().success());
    }

    /// Waits until this many instances share the tasks, and then until every task has got on.
    fn await_progress(&mut self, instances: usize) {
        let (began, mut before) = (Instant::now(), None);
        loop {
            thread::sleep(Duration::from_millis(100));
            for Started(instance) in self.instances.iter_mut().flatten() {
                assert_eq!(instance.try_wait().unwrap(), None, "an instance exited by itself");
            }
            let app = self.runtime.block_on(self.control.describe());
            assert!(began.elapsed() < DEADLINE, "no progress with {instances}: {app:?}");
            let Ok(app) = app else { continue };
            let owners = BTreeSet::from_iter(app.tasks.iter().map(|task| task.owner.clone()));
            if owners.len() != instances || owners.contains(&None) {
                continue;
            }
            let offsets =
                app.tasks.iter().map(|task| task.inputs.iter().filter_map(|it| it.offset).sum());
            let now: Vec<u64> = offsets.collect();
            if now
                .iter()
                .zip(before.get_or_insert_with(|| now.clone()))
                .all(|(now, then)| now > then)
            {
                return;
            }
        }
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        for instance in (0..self.instances.len()).filter(|_| thread::panicking()) {
            let log = fs::read_to_string(self.scratch.path().join(format!("{instance}.log")));
            eprintln!("---- instance {instance} ----\n{}", log.unwrap_or_default());
        }
    }
}

/// `restart_broker` kills a broker, and starts it again.
fn through_every_fault(address: &str, restarts: usize, mut restart_broker: impl FnMut(usize)) {
    let runtime = Runtime::new().unwrap();
    let log = runtime.block_on(Log::options().unreachable_timeout(DEADLINE).open(address)).unwrap();
    let (shop, stop) = (runtime.block_on(shop_with_customers(&log)), KillSwitch::new());
    let orders = Source::tick(Duration::from_millis(10))
        .shared_kill_switch(&stop)
        .zip_with_index()
        .map_concat(|(_, tick)| shop::orders(tick * 5..tick * 5 + 5))
        .also_to(shop.orders.value_sink());
    let ordering = runtime.spawn(async move { orders.run_with(Sink::count()).await });
    let mut fleet = Fleet {
        address: address.to_owned(),
        instances: Default::default(),
        scratch: tempfile::tempdir().unwrap(),
        control: AppControl::new(&log, "orders"),
        runtime,
    };

    (0..3).for_each(|instance| fleet.start(instance));
    fleet.await_progress(3);
    for instance in [0, 1, 2, 0, 1, 2] {
        fleet.kill(instance);
        fleet.start(instance);
        fleet.await_progress(3);
    }
    // One is gone for good with its state, and one wakes after its tasks have moved.
    fleet.kill(0);
    fs::remove_dir_all(fleet.scratch.path().join("0")).unwrap();
    fleet.signal(1, Signal::STOP);
    fleet.await_progress(1);
    fleet.signal(1, Signal::CONT);
    fleet.start(0);
    fleet.start(3);
    fleet.await_progress(4);
    for broker in 0..restarts {
        restart_broker(broker);
        fleet.await_progress(4);
    }
    for (instance, left) in [(2, 3), (0, 2)] {
        fleet.stop(instance);
        fleet.await_progress(left);
    }

    stop.shutdown();
    let orders = fleet.runtime.block_on(ordering).unwrap().unwrap();
    let state = fleet.scratch.path().join("last");
    run(example("orders").args(["--log", address]).env("MILLSTREAM_STATE_DIR", state), 0);
    let (ours, clean) =
        fleet.runtime.block_on(async { (results(&shop).await, undisturbed(orders).await) });
    assert_eq!((ours.0.len() as u64, ours.1.len()), (orders, clean.1.len()));
    assert_eq!(ours.0.iter().zip(&clean.0).find(|(ours, clean)| ours != clean), None);
    assert_eq!(ours.1, clean.1);
    println!("{orders} orders and {} windows are the same", ours.1.len());
}

#[test]
#[ignore = "takes a minute"]
fn faults_change_no_result_on_a_millstream_cluster() {
    let mut cluster = Cluster::start();
    through_every_fault(&cluster.bootstrap(), NODES, |node| {
        cluster.kill(node);
        cluster.spawn(node);
        cluster.await_in_sync();
    });
}

/// An Apache Kafka that a test may kill.
struct Kafka(TempDir);

impl Kafka {
    const PORT: &str = "19292";

    fn script(&self, action: &str, argument: &str) -> Command {
        let mut script = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/kafka"));
        script.arg(action).arg(self.0.path()).arg(argument);
        script
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        _ = self.script("stop", "KILL").status();
    }
}

#[test]
#[ignore = "starts Apache Kafka"]
fn faults_change_no_result_on_apache_kafka() {
    let kafka = Kafka(tempfile::tempdir().unwrap());
    let address = run(&mut kafka.script("start", Kafka::PORT), 0).stdout;
    through_every_fault(address.trim(), 1, |_| {
        run(&mut kafka.script("stop", "KILL"), 0);
        run(&mut kafka.script("start", Kafka::PORT), 0);
    });
}
