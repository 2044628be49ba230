//! Lists of all that must keep working, so that a change to any of it shows in a commit.
//!
//! `MILLSTREAM_UPDATE_DOCS=1` rewrites them. A line that goes, or changes, breaks a promise.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex_lite::Regex;

use crate::programs::{millstream, run};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[track_caller]
fn assert_snapshot(name: &str, text: &str) {
    let path = Path::new(ROOT).join("tests/release/snapshots").join(name);
    if std::env::var_os("MILLSTREAM_UPDATE_DOCS").is_some() {
        fs::write(&path, text).unwrap();
    }
    if fs::read_to_string(&path).unwrap() != text {
        let present = tempfile::NamedTempFile::new().unwrap();
        fs::write(&present, text).unwrap();
        let difference =
            run(Command::new("diff").arg("-u").args([&path, present.path()]), 1).stdout;
        panic!("{difference}\nIf that breaks nothing, run this test with MILLSTREAM_UPDATE_DOCS=1");
    }
}

fn on_one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// A section that an earlier command has had, such as the flags of a connection, is only named.
fn describe(command: &[&str], seen: &mut BTreeSet<String>, text: &mut String) {
    let help = run(millstream().env_clear().args(command).arg("--help"), 0).stdout;
    *text += &format!("\n# millstream {}\n", command.join(" "));
    let mut subcommands = Vec::new();
    let heading = Regex::new(r"(?m)^[A-Z][\w ,]*:").unwrap();
    let entry = Regex::new(r"(?m)^( {2}\S| {6}--)").unwrap();
    for section in cut_before(&heading, &help) {
        let entries = cut_before(&entry, section);
        if section.starts_with("Commands:") {
            subcommands.extend(entries[1..].iter().filter_map(|it| it.split_whitespace().next()));
        }
        let is_new = seen.insert(section.trim().into());
        for entry in entries.iter().take(if is_new || section.starts_with("Options:") {
            usize::MAX
        } else {
            1
        }) {
            let line = on_one_line(entry);
            let is_everywhere =
                ["-h, --help", "--log-format", "--log-level"].iter().any(|it| line.starts_with(it));
            if command.is_empty() || !is_everywhere {
                *text += &format!("{line}\n");
            }
        }
    }
    for subcommand in subcommands.into_iter().filter(|it| *it != "help") {
        describe(&[command, &[subcommand]].concat(), seen, text);
    }
}

fn cut_before<'a>(pattern: &Regex, text: &'a str) -> Vec<&'a str> {
    let starts = pattern.find_iter(text).map(|it| it.start());
    let bounds = Vec::from_iter(BTreeSet::from_iter(starts.chain([0, text.len()])));
    bounds.windows(2).map(|it| &text[it[0]..it[1]]).collect()
}

#[test]
fn every_command_flag_and_setting_is_as_recorded() {
    let mut text = String::new();
    describe(&[], &mut BTreeSet::new(), &mut text);
    assert_snapshot("help.txt", &text);
}

#[test]
#[ignore = "needs `scripts/cargo doc --no-deps --all-features`"]
fn the_public_api_is_as_recorded() {
    let pages = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().join("doc/millstream");
    let read = |page: &str| fs::read_to_string(pages.join(page)).unwrap();
    let link = Regex::new(r#"<li><a href="([\w/]*\w+\.\w+\.html)">([\w:]+)</a>"#).unwrap();
    let declaration = Regex::new(
        r#"(?s)<pre class="rust item-decl">.*?</pre>|<h[34] class="code-header">.*?</h[34]>"#,
    )
    .unwrap();
    let noise = Regex::new(r#"(?s)<summary class="hideme">.*?</summary>|<a href="\x23" class="tooltip".*?</a>|<[^>]*>"#).unwrap();
    let (index, mut text) = (read("all.html"), String::new());
    for (name, page) in BTreeSet::from_iter(
        link.captures_iter(&index).map(|it| (it[2].to_owned(), it[1].to_owned())),
    ) {
        text += &format!("\n# {name}\n");
        if name.starts_with("prelude::") {
            continue;
        }
        let html = read(&page);
        let own = html.split(r#"id="blanket-implementations""#).next().unwrap();
        let mut is_of_trait = false;
        for found in declaration.find_iter(own).map(|it| it.as_str()) {
            let plain = noise.replace_all(&found.replace("<div", " <div"), "").into_owned();
            let entities =
                [("&lt;", "<"), ("&gt;", ">"), ("&#39;", "'"), ("&quot;", "\""), ("&amp;", "&")];
            let line =
                on_one_line(&entities.iter().fold(plain, |it, (from, to)| it.replace(from, to)));
            let is_impl = line.starts_with("impl");
            if is_impl {
                is_of_trait = line.contains(" for ");
            }
            // Nobody can rely on these, and a trait's methods go without saying.
            let is_incidental =
                ["Freeze for", "UnsafeUnpin for", "UnwindSafe for", "StructuralPartialEq for"]
                    .iter()
                    .any(|it| line.contains(it));
            if !is_incidental && (is_impl || !is_of_trait || line.starts_with("type ")) {
                // A trait's declaration repeats each of its methods.
                let is_trait = line.starts_with("pub trait");
                text += if is_trait { line.split(" {").next().unwrap() } else { &line };
                text += "\n";
            }
        }
    }
    assert!(text.contains("pub fn map_async<"), "rustdoc's pages have changed their form");
    assert_snapshot("api.txt", &text);
}

/// Some formats go by the order of fields and variants, and the others by their names. So a change
/// to one of these types can compile, pass its own tests, and misread what an earlier release wrote.
#[test]
fn every_type_that_is_stored_or_sent_is_as_recorded() {
    let item = Regex::new(r"(?ms)^((#\[[^\n]*\n|///[^\n]*\n)+)(pub(\(\w+\))? )?((struct|enum) [^\n]*?(;|\{\n.*?^\}))$|^coded! \{.*?^\}").unwrap();
    let noise = Regex::new(
        r"//.*|#\[(derive|must_use|non_exhaustive|allow|doc|error|default).*\]|\bpub(\(\w+\))? ",
    )
    .unwrap();
    let mut lines = BTreeSet::new();
    for area in ["log", "streams", "connectors", "schemas", "cli/src/commands/backup"] {
        let files = glob::glob(&format!("{}/{area}/**/*.rs", glob::Pattern::escape(ROOT)))
            .unwrap()
            .map(Result::unwrap);
        let is_product =
            |path: &PathBuf| !path.strip_prefix(ROOT).unwrap().to_string_lossy().contains("tests");
        for source in files.filter(is_product).map(|path| fs::read_to_string(path).unwrap()) {
            for found in item.captures_iter(&source) {
                if found.get(1).is_none_or(|it| {
                    ["Serialize", "Deserialize"].iter().all(|both| it.as_str().contains(both))
                }) {
                    lines.insert(format!(
                        "{area}: {}\n",
                        on_one_line(&noise.replace_all(&found[0], ""))
                    ));
                }
            }
        }
    }
    assert!(lines.iter().any(|it| it.contains("enum MetadataRecord")));
    assert_snapshot("stored-types.txt", &String::from_iter(lines));
}
