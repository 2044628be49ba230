//! Real edits from a file to a topic, to PostgreSQL and to Parquet, through `kill -9`.

use std::time::Duration;

use crate::harness::{Job, data};
use crate::servers::{Server, duckdb};

#[test]
#[ignore = "starts PostgreSQL, and needs DuckDB and the Wikipedia edits"]
fn each_target_gets_every_edit_once_however_the_worker_is_killed() {
    let (database, mut random, mut kills) =
        (Server::start("postgres"), fastrand::Rng::with_seed(7), 0);
    let (file, url) =
        (data("wikipedia-edits/edits.jsonl.gz").display().to_string(), database.url());
    for round in 0.. {
        let job = Job::new();
        job.write("c.toml", format!(
            "[sources.file]\ntype = 'file'\npath = '{file}'\ntopic = 'edits'\nnew_topics.partitions = 4\n\
             [sinks.db]\ntype = 'postgres'\nurl = '{url}'\ntopics = 'edits'\ntable = 'edits{round}'\ntasks = 2\n\
             [sinks.lake]\ntype = 'object-store'\nurl = 'lake'\ntopics = 'edits'\nformat = 'parquet'\n\
             flush_size = '2MiB'\npartition_time = 'hour'\ntime_field = 'time'"
        ));
        // Each run may live a little longer, so that a slow machine gets through too.
        for attempt in 1.. {
            let mut worker = job.spawn("connect run c.toml --until end");
            std::thread::sleep(Duration::from_millis(random.u64(..200 * attempt)));
            if let Some(status) = worker.0.try_wait().unwrap() {
                assert!(status.success());
                break;
            }
            kills += 1;
        }
        let totals = "SELECT count(*), sum(added) FROM";
        let files = format!(
            "read_parquet('{}/edits/**/*.parquet', union_by_name = true)",
            job.path("lake").display()
        );
        assert_eq!(job.values("edits").len(), 39_244);
        assert_eq!(database.sql(&format!("{totals} edits{round}")), "39244|9385573");
        assert_eq!(duckdb(&format!("{totals} {files}")), "39244|9385573");
        if kills >= 12 {
            return println!("{kills} kills in {} rounds", round + 1);
        }
    }
}
