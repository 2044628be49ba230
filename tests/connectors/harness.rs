//! A directory with a log in it, and the command to work on it.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::programs::{Printed, Started, millstream, run};

pub(crate) struct Job {
    directory: TempDir,
    pub(crate) log: String,
}

impl Job {
    pub(crate) fn new() -> Self {
        Self::on("./log")
    }

    pub(crate) fn on(log: &str) -> Self {
        Self { directory: tempfile::tempdir().unwrap(), log: log.into() }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn append(&self, name: &str, text: &str) {
        let mut file = fs::File::options().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    /// `line` is cut at its spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = millstream();
        command
            .current_dir(self.directory.path())
            .args(line.split(' '))
            .env("MILLSTREAM_LOG", &self.log);
        command
    }

    #[track_caller]
    pub(crate) fn cli(&self, line: &str) -> Printed {
        run(&mut self.command(line), 0)
    }

    /// What a command prints, which is nothing if it comes too early.
    pub(crate) fn try_cli(&self, line: &str) -> String {
        String::from_utf8_lossy(&self.command(line).output().unwrap().stdout).into_owned()
    }

    /// Runs a connector file to the end, which must have this exit status. Gives its standard error.
    #[track_caller]
    pub(crate) fn run(&self, config: &str, status: i32) -> String {
        self.write("c.toml", config);
        run(&mut self.command("connect run c.toml --until end"), status).stderr
    }

    /// Starts a connector file. What it logs is in [`logged`](Self::logged).
    pub(crate) fn start(&self, config: &str) -> Started {
        self.write("c.toml", config);
        self.spawn("connect run c.toml")
    }

    pub(crate) fn spawn(&self, line: &str) -> Started {
        let log = fs::File::options().create(true).append(true).open(self.path("stderr")).unwrap();
        Started(self.command(line).stdout(Stdio::null()).stderr(log).spawn().unwrap())
    }

    pub(crate) fn logged(&self) -> String {
        fs::read_to_string(self.path("stderr")).unwrap_or_default()
    }

    /// Appends lines of `key<TAB>value`, or of a value alone. An empty value is a tombstone.
    pub(crate) fn produce(&self, topic: &str, lines: impl IntoIterator<Item: AsRef<str>>) {
        let text = String::from_iter(lines.into_iter().map(|line| format!("{}\n", line.as_ref())));
        self.write("produced", &text);
        let keys = if text.contains('\t') { r" --key-separator \t --tombstones" } else { "" };
        self.cli(&format!("produce {topic} produced{keys}"));
    }

    /// None, if there is no such topic yet.
    pub(crate) fn values(&self, topic: &str) -> Vec<String> {
        self.try_cli(&format!("consume {topic} --until end")).lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub(crate) fn await_values(&self, topic: &str, expected: &[&str]) {
        eventually(|| self.values(topic).len() >= expected.len());
        assert_eq!(self.values(topic), expected);
    }

    /// The files under a folder that are not the sink's own, with their text, by name.
    pub(crate) fn files(&self, folder: &str) -> Vec<(String, String)> {
        let (mut folders, mut files) = (vec![self.path(folder)], Vec::new());
        while let Some(next) = folders.pop() {
            let entries =
                fs::read_dir(next).into_iter().flatten().map(|entry| entry.unwrap().path());
            for path in entries
                .filter(|it| !it.file_name().unwrap().to_str().unwrap().ends_with("millstream"))
            {
                let name = path.strip_prefix(self.path(folder)).unwrap().display().to_string();
                match fs::read(&path) {
                    Ok(bytes) => files.push((name, String::from_utf8_lossy(&bytes).into_owned())),
                    Err(_) => folders.push(path),
                }
            }
        }
        files.sort();
        files
    }

    pub(crate) fn lines_in(&self, folder: &str) -> Vec<String> {
        self.files(folder).iter().flat_map(|(_, text)| text.lines().map(str::to_owned)).collect()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- logged ----\n{:.6000}", self.logged());
        }
    }
}

#[track_caller]
pub(crate) fn eventually(mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < Duration::from_secs(90), "it never happened");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub(crate) fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

pub(crate) fn signal(process: &Started, signal: Signal) {
    kill_process(Pid::from_child(&process.0), signal).unwrap();
}

pub(crate) fn stop(mut process: Started) {
    signal(&process, Signal::TERM);
    assert!(process.0.wait().unwrap().success());
}

/// Records like `{"id":7}`.
pub(crate) fn numbered(ids: std::ops::Range<u64>) -> Vec<String> {
    ids.map(|id| format!(r#"{{"id":{id}}}"#)).collect()
}

/// Sorted.
pub(crate) fn ids_of(lines: impl IntoIterator<Item: AsRef<str>>) -> Vec<u64> {
    let id = |line: &str| {
        serde_json::from_str::<serde_json::Value>(line).unwrap()["id"].as_u64().unwrap()
    };
    let mut ids = Vec::from_iter(lines.into_iter().map(|line| id(line.as_ref())));
    ids.sort_unstable();
    ids
}

pub(crate) fn data(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("MILLSTREAM_TEST_DATA").expect("set MILLSTREAM_TEST_DATA"))
        .join(name)
}

pub(crate) fn kafka() -> String {
    std::env::var("MILLSTREAM_TEST_KAFKA").expect("set MILLSTREAM_TEST_KAFKA")
}
