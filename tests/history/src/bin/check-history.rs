//! Checks a history that is written as JSON Lines.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::ExitCode;

use millstream_history::{Operation, check};

const USAGE: &str = "usage: check-history FILE
Checks a history with one operation on each line, as JSON.
Exits with 1 if it has anomalies, and with 2 if it cannot be read.";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let operations = match &arguments[..] {
        [path] if path != "--help" => read(Path::new(path)),
        _ => Err(USAGE.to_owned()),
    };
    match operations {
        Ok(operations) => {
            let report = check(&operations);
            println!("{report}");
            ExitCode::from(u8::from(!report.is_clean()))
        }
        Err(message) => {
            eprintln!("{message}");
            ExitCode::from(2)
        }
    }
}

fn read(path: &Path) -> Result<Vec<Operation>, String> {
    let name = path.display();
    let file = File::open(path).map_err(|error| format!("{name}: {error}"))?;
    let mut operations = Vec::new();
    for (line, number) in BufReader::new(file).lines().zip(1..) {
        let line = line.map_err(|error| format!("{name}:{number}: {error}"))?;
        if !line.trim().is_empty() {
            let operation = serde_json::from_str(&line);
            operations.push(operation.map_err(|error| format!("{name}:{number}: {error}"))?);
        }
    }
    if operations.is_empty() {
        return Err(format!("{name}: there are no operations to check"));
    }
    Ok(operations)
}
