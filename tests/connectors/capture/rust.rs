//! Changes as Rust values.

use millstream::connect::{Change, Config, Kind, Operation, built_in, changes};
use millstream::prelude::*;

use super::*;
use crate::programs::{example, run};

#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
struct Pet {
    id: u32,
    name: String,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "starts PostgreSQL"]
async fn a_table_is_a_plain_source_that_leaves_no_slot() {
    let server = std::sync::Arc::new(Server::start("postgres"));
    server.sql(
        "CREATE TABLE pets (id int PRIMARY KEY, name text); INSERT INTO pets VALUES (1, 'Rex')",
    );
    let config = Config::new(Kind::Source, "pets", "postgres-cdc").set("url", server.url());
    let writer = server.clone();
    let seen = changes::<Pet>(&built_in(), &config).unwrap().map(move |change: Change<Pet>| {
        if change.operation == Operation::Copy {
            writer.sql("UPDATE pets SET name = 'Max'; INSERT INTO pets VALUES (2, 'Bo'); DELETE FROM pets WHERE id = 2");
            writer.sql("ALTER TABLE pets REPLICA IDENTITY FULL; DELETE FROM pets");
        }
        assert_eq!(change.source.table, "pets");
        (change.operation, change.before.map(|it| it.name), change.after.map(|it| it.name))
    });
    let name = |name: &str| Some(name.to_owned());
    let expected = [
        (Operation::Copy, None, name("Rex")),
        (Operation::Update, None, name("Max")),
        (Operation::Insert, None, name("Bo")),
        (Operation::Delete, None, None),
        (Operation::Delete, name("Max"), None),
    ];
    assert_eq!(seen.take(5).run_with(Sink::collect()).await.unwrap(), expected);
    eventually(|| server.sql("SELECT count(*) FROM pg_replication_slots") == "0");
}

#[test]
#[ignore = "starts PostgreSQL"]
fn the_shop_example_keeps_revenue_equal_to_the_databases_own_sum() {
    let printed = run(example("shop").args(["--seconds", "2"]), 0);
    assert_says(&printed.stdout, "The table `revenue` equals the sum over the orders");
    assert_says(&printed.stdout, "Norway");
}
