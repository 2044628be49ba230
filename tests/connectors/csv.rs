//! CSV as people save it.

use std::io::Write;

use millstream::Sink;
use millstream::connect::{self, Config, Kind, built_in};
use serde_json::Value;

use crate::harness::{Job, assert_says, data};

async fn records(
    content: impl AsRef<[u8]>,
    settings: &[(&str, &str)],
) -> Result<Vec<String>, String> {
    let job = Job::new();
    job.write("a.csv", content);
    let config = Config::new(Kind::Source, "s", "file")
        .set("topic", "t")
        .set("path", job.path("a.csv").display());
    let config = settings.iter().fold(config, |config, (key, value)| config.set(key, value));
    let values = connect::source_to_end(&built_in(), &config)
        .unwrap()
        .map(|it| String::from_utf8(it.value.unwrap().into()).unwrap());
    values.run_with(Sink::collect()).await.map_err(|error| error.to_string())
}

const CLEAN: &str = "id,note,price\n007,\"say \"\"hi\"\"\nbye\",\"1,5\"\n8,Zoë,2\n";
const EXPECTED: [&str; 2] = [
    r#"{"id":"007","note":"say \"hi\"\nbye","price":"1,5"}"#,
    r#"{"id":"8","note":"Zoë","price":"2"}"#,
];

#[tokio::test]
async fn every_way_of_saving_gives_the_same_records() {
    let semicolons = "id;note;price\r\n007;\"say \"\"hi\"\"\nbye\";1,5\r\n8;Zoë;2\r\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        Vec::from_iter(
            format!("\u{feff}{}", semicolons.replace(';', "\t")).encode_utf16().flat_map(unit),
        )
    };
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    zipped.write_all(&utf16(u16::to_le_bytes)).unwrap();
    let forms: [Vec<u8>; 14] = [
        CLEAN.into(),
        CLEAN.trim_end().into(),
        format!("\u{feff}{semicolons}").into(),
        semicolons.replace("\r\n", "\r").into(),
        semicolons.replace("\r\n", ";\r\n").into(),
        format!("sep=;\r\n{semicolons}").into(),
        format!("Prices;;\r\n;;\r\n{semicolons};;\r\n\r\n").into(),
        format!("Prices, 2024\r\n\r\n{semicolons}").into(),
        format!("\nPrices\nSpring\n{}", CLEAN.replace("\n8", "\n\n,,\n8")).into(),
        CLEAN.replace("id,note", " id , note ").into(),
        CLEAN.replace("\n8", "\nid,note,price\n8").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        zipped.finish().unwrap(),
    ];
    for form in forms {
        assert_eq!(records(&form, &[]).await.unwrap(), EXPECTED, "{}", form.escape_ascii());
    }
    assert_eq!(
        records("name\nAda\n\"Lee, Bo\"\n", &[]).await.unwrap(),
        [r#"{"name":"Ada"}"#, r#"{"name":"Lee, Bo"}"#]
    );
    assert_eq!(
        records("a,b\n", &[]).await.unwrap().len() + records("", &[]).await.unwrap().len(),
        0
    );
}

#[tokio::test]
async fn what_is_ambiguous_names_the_line_and_the_setting_that_settles_it() {
    type Case =
        (&'static [u8], &'static str, &'static [(&'static str, &'static str)], &'static str);
    let cases: [Case; 6] = [
        (
            b"a,b;c\n1,2;3\n",
            "line 1: both \",\" and \";\" could be its delimiter; set `delimiter`",
            &[("delimiter", ";")],
            r#"{"a,b":"1,2","c":"3"}"#,
        ),
        (
            b"a,b\nZo\xeb,2\n",
            "line 2: it is not UTF-8 text; set its `encoding`",
            &[("encoding", "windows-1252")],
            r#"{"a":"Zoë","b":"2"}"#,
        ),
        (
            b"a,a\n1,2\n",
            "line 1: two columns are called \"a\"; give them names in `columns`",
            &[("columns", "a,b")],
            r#"{"a":"1","b":"2"}"#,
        ),
        (
            b"Sales, 2024\na,b,c\n1,2,3\n",
            "line 2: it has 3 cells, but the header has 2",
            &[("header_line", "2")],
            r#"{"a":"1","b":"2","c":"3"}"#,
        ),
        (
            b"1.5,2\n",
            "line 1: it has only numbers",
            &[("header_line", "0"), ("columns", "a,b")],
            r#"{"a":"1.5","b":"2"}"#,
        ),
        (
            b"a\0,\0b\0\n\x001\0,\x002\0",
            "line 1: it is not UTF-8 text",
            &[("encoding", "utf-16le")],
            r#"{"a":"1","b":"2"}"#,
        ),
    ];
    for (content, problem, settings, record) in cases {
        assert_says(&records(content, &[]).await.unwrap_err(), &format!("a.csv: {problem}"));
        assert_eq!(records(content, settings).await.unwrap(), [record]);
    }
    assert_says(
        &records("a,b\n\"x\ny\",2\n3,\"4\n5,6\n", &[]).await.unwrap_err(),
        "line 4: a quote is never closed",
    );
    assert_says(&records("PK\x03\x04", &[]).await.unwrap_err(), "export it as CSV");
    let endless = format!("a,b\n1,\"{}", "x\n".repeat(1 << 20));
    assert_says(
        &records(endless, &[]).await.unwrap_err(),
        "line 2: it is longer than the 1MiB of `max_line`",
    );
}

#[tokio::test]
async fn declared_types_keep_every_digit() {
    let types = [
        ("types.i", "integer"),
        ("types.n", "number"),
        ("types.b", "boolean"),
        ("types.j", "json"),
    ];
    let typed = records("i;n;b;j\n+007;.50;Yes;[1]\n12345678901234567890123;-1E-3;0;\n", &types)
        .await
        .unwrap();
    assert_eq!(
        typed,
        [
            r#"{"i":7,"n":0.50,"b":true,"j":[1]}"#,
            r#"{"i":12345678901234567890123,"n":-1E-3,"b":false,"j":null}"#
        ]
    );
    assert_says(
        &records("n;x\n1,5;\n", &types[1..2]).await.unwrap_err(),
        "line 2: \"1,5\" in the column n is not a number like 1234.5; for 1234,5 set `decimal_comma`",
    );
    assert_eq!(
        records("n;x\n1,5;\n", &[types[1], ("decimal_comma", "true")]).await.unwrap(),
        [r#"{"n":1.5,"x":""}"#]
    );
    assert_eq!(records("i,x\n12.0,\0\n", &types[..1]).await.unwrap(), [r#"{"i":12,"x":"\u0000"}"#]);
    assert_says(&records("i,x\n12.000,\n", &types[..1]).await.unwrap_err(), "not a whole number");
    assert_says(
        &records("a,b\n1,2\n", &types[..1]).await.unwrap_err(),
        "`types` names \"i\", but the columns are a, b",
    );
}

#[tokio::test]
#[ignore = "needs csv-spectrum"]
async fn csv_spectrum_parses_as_expected() {
    let files = Vec::from_iter(
        std::fs::read_dir(data("csv-spectrum/csvs")).unwrap().map(|it| it.unwrap().path()),
    );
    assert_eq!(files.len(), 11);
    for file in files {
        let expected =
            data("csv-spectrum/json").join(file.with_extension("json").file_name().unwrap());
        let expected: Vec<Value> =
            serde_json::from_slice(&std::fs::read(expected).unwrap()).unwrap();
        let found = records(std::fs::read(&file).unwrap(), &[]).await.unwrap();
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| it.parse::<Value>().unwrap())),
            expected,
            "{file:?}"
        );
    }
}
