//! A throw-away PostgreSQL server with a made-up shop in it.

use std::io::Write;
use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, Instant};

use millstream::BoxError;
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/server");
const COUNTRIES: [&str; 4] = ["Brazil", "India", "Kenya", "Norway"];
const CUSTOMERS: i32 = 20;
const FIRST_ORDERS: i32 = 100;
const PATIENCE: Duration = Duration::from_secs(60);

const TABLES: &str = "CREATE TABLE customers (id int PRIMARY KEY, country text NOT NULL);
    CREATE TABLE orders (id serial PRIMARY KEY, customer int NOT NULL REFERENCES customers, cents bigint NOT NULL);
    CREATE TABLE revenue (country text PRIMARY KEY, cents bigint NOT NULL)";
const KEPT: &str = "SELECT country, cents FROM revenue ORDER BY country";
const SUMMED: &str = "SELECT country, sum(cents)::bigint FROM orders JOIN customers c ON c.id = customer GROUP BY 1 ORDER BY 1";

struct Server(TempDir);

impl Drop for Server {
    fn drop(&mut self) {
        _ = Command::new(SERVER).arg("stop").arg(self.0.path()).status();
    }
}

pub(crate) struct Database {
    pub(crate) url: String,
    client: Client,
    _server: Server,
}

impl Database {
    pub(crate) async fn start() -> Result<Self, BoxError> {
        let (server, port) =
            (Server(TempDir::new()?), TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
        if !Command::new(SERVER)
            .args(["start", "postgres"])
            .arg(server.0.path())
            .arg(port.to_string())
            .status()?
            .success()
        {
            return Err("cannot start PostgreSQL; `scripts/server install` installs it".into());
        }
        let url = format!("postgres://test:open-sesame@127.0.0.1:{port}/test");
        let (client, socket) = tokio_postgres::connect(&url, NoTls).await?;
        tokio::spawn(socket);
        client.batch_execute(TABLES).await?;
        for (id, country) in (0..CUSTOMERS).zip(COUNTRIES.iter().cycle()) {
            client.execute("INSERT INTO customers VALUES ($1, $2)", &[&id, country]).await?;
        }
        let orders = "INSERT INTO orders (customer, cents) SELECT n % $1, n * 100 FROM generate_series(1, $2) n";
        client.execute(orders, &[&CUSTOMERS, &FIRST_ORDERS]).await?;
        Ok(Self { url, client, _server: server })
    }

    async fn totals(&self, query: &str) -> Result<String, BoxError> {
        let rows = self.client.query(query, &[]).await?;
        Ok(rows
            .iter()
            .map(|row| format!("{:>8} {:>9}", row.get::<_, &str>(0), row.get::<_, i64>(1)))
            .collect())
    }

    /// Places, changes and cancels orders and moves customers, and shows `revenue` every second.
    pub(crate) async fn trade(&self, time: Duration) -> Result<(), BoxError> {
        let (mut random, began, mut output) =
            (fastrand::Rng::with_seed(1), Instant::now(), std::io::stdout());
        for step in (1..).take_while(|_| began.elapsed() < time) {
            let (customer, order, cents) = (
                random.i32(0..CUSTOMERS),
                random.i32(1..FIRST_ORDERS + step),
                random.i64(100..10_000),
            );
            let country = COUNTRIES[random.usize(..COUNTRIES.len())];
            match random.u8(..10) {
                0 => {
                    self.client
                        .execute(
                            "UPDATE customers SET country = $2 WHERE id = $1",
                            &[&customer, &country],
                        )
                        .await
                }
                1 => self.client.execute("DELETE FROM orders WHERE id = $1", &[&order]).await,
                2 => {
                    self.client
                        .execute("UPDATE orders SET cents = $2 WHERE id = $1", &[&order, &cents])
                        .await
                }
                _ => {
                    self.client
                        .execute(
                            "INSERT INTO orders (customer, cents) VALUES ($1, $2)",
                            &[&customer, &cents],
                        )
                        .await
                }
            }?;
            tokio::time::sleep(Duration::from_millis(20)).await;
            if step % 50 == 0 {
                writeln!(output, "{}", self.totals(KEPT).await?)?;
            }
        }
        let summed = self.totals(SUMMED).await?;
        while self.totals(KEPT).await? != summed {
            if began.elapsed() > time + PATIENCE {
                return Err("the table `revenue` has not caught up".into());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(writeln!(output, "{summed}\nThe table `revenue` equals the sum over the orders.")?)
    }
}
