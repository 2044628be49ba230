//! Real servers, which a test starts for itself.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use tempfile::TempDir;

use crate::programs::{Started, millstream, run, start_server};

pub(crate) const PASSWORD: &str = "open-sesame";

/// Below those that the kernel hands out, so that no client takes one during a restart.
pub(crate) fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(20_000..21_000).into());
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(4, Ordering::Relaxed));
    ports
        .find(|&first| (first..first + 4).all(|port| is_free(port) && is_free(port + 10_000)))
        .unwrap()
}

fn script() -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/server"))
}

pub(crate) fn duckdb(query: &str) -> String {
    run(script().args(["duckdb", "-list", "-noheader", "-c", query]), 0).stdout.trim_end().into()
}

/// A Millstream broker, and its address.
pub(crate) fn broker(data: &Path) -> (Started, String) {
    start_server(
        millstream().args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(data),
        "listening on ",
    )
}

pub(crate) struct Server {
    kind: &'static str,
    pub(crate) port: u16,
    pub(crate) directory: TempDir,
}

impl Server {
    pub(crate) fn start(kind: &'static str) -> Self {
        let server = Self { kind, port: free_port(), directory: tempfile::tempdir().unwrap() };
        server.resume();
        server
    }

    pub(crate) fn crash(&self) {
        _ = script().arg("stop").arg(self.directory.path()).status();
    }

    pub(crate) fn resume(&self) {
        run(
            script()
                .args(["start", self.kind])
                .arg(self.directory.path())
                .arg(self.port.to_string()),
            0,
        );
    }

    pub(crate) fn is_postgres(&self) -> bool {
        self.kind.starts_with("postgres")
    }

    /// The connector's type, which is also its URL's scheme.
    pub(crate) fn type_name(&self) -> &str {
        if self.is_postgres() { "postgres" } else { "mysql" }
    }

    pub(crate) fn url(&self) -> String {
        format!("{}://test:{PASSWORD}@127.0.0.1:{}/test", self.type_name(), self.port)
    }

    /// The settings that reach the S3 server.
    pub(crate) fn s3(&self) -> [(&str, String); 3] {
        let endpoint = format!("http://127.0.0.1:{}", self.port);
        [
            ("s3.endpoint", endpoint),
            ("s3.access_key_id", "test".into()),
            ("s3.secret_access_key", PASSWORD.into()),
        ]
    }

    /// Runs SQL with the server's own client. Cells have `|` between them, and names are in `"`.
    #[track_caller]
    pub(crate) fn sql(&self, sql: &str) -> String {
        self.try_sql(sql).unwrap()
    }

    #[track_caller]
    pub(crate) fn sql_in(&self, database: &str, sql: &str) -> String {
        self.ask(database, sql, false).unwrap()
    }

    /// Runs a script that is too long to be an argument.
    pub(crate) fn load(&self, script: &str) {
        let file = self.directory.path().join("script.sql");
        std::fs::write(&file, script).unwrap();
        self.ask("test", &file.display().to_string(), true).unwrap();
    }

    pub(crate) fn try_sql(&self, sql: &str) -> Result<String, String> {
        self.ask("test", sql, false)
    }

    fn ask(&self, database: &str, sql: &str, is_file: bool) -> Result<String, String> {
        let mut client = Command::new(if self.is_postgres() { "psql" } else { "mariadb" });
        if self.is_postgres() {
            let url = format!("{}?dbname={database}", self.url());
            client.args([
                url.as_str(),
                "-XAtq",
                "-vON_ERROR_STOP=1",
                "-P",
                "null=NULL",
                if is_file { "-f" } else { "-c" },
                sql,
            ]);
            client.env("PGCLIENTENCODING", "UTF8");
        } else {
            let (port, password) = (format!("-P{}", self.port), format!("-p{PASSWORD}"));
            client.args([
                "--no-defaults",
                "-h127.0.0.1",
                port.as_str(),
                "-utest",
                &password,
                database,
                "-NBrc",
            ]);
            client.arg("--default-character-set=utf8mb4");
            match is_file {
                true => client.stdin(std::fs::File::open(sql).unwrap()),
                false => client.args(["-e", &format!("SET sql_mode = 'ANSI_QUOTES'; {sql}")]),
            };
        }
        let output = client.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end().replace('\t', "|");
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
    }
}
