//! What a statement in the binlog means for capture.

use millstream_connect_cdc::TableName;

#[derive(Debug, PartialEq)]
pub(super) enum Statement {
    Begin,
    /// Of a transaction that is logged when it is prepared, whether or not it commits.
    BeginXa,
    Commit,
    /// Its name is in lower case.
    Savepoint(String),
    /// To a savepoint, or of the whole transaction.
    Rollback(Option<String>),
    /// It drops, renames or swaps tables or parts of them, perhaps any of these.
    Replace(Vec<TableName>),
    DropSchema(String),
    Truncate(TableName),
    /// It changes rows that the binlog does not have, perhaps in any of these tables.
    Write(Vec<TableName>),
    Other,
}

/// Its words, names and dots, without comments or text in single quotes.
fn tokens(mut text: &str) -> impl Iterator<Item = String> {
    let is_word = |c: char| c.is_alphanumeric() || "_$".contains(c) || !c.is_ascii();
    std::iter::from_fn(move || {
        loop {
            let first = text.chars().next()?;
            let skip_past = |end: &str| text[1..].split_once(end).map_or("", |(_, rest)| rest);
            text = match first {
                '/' if text.starts_with("/*") && !text.starts_with("/*!") => skip_past("*/"),
                '#' => skip_past("\n"),
                '-' if text.starts_with("-- ") => skip_past("\n"),
                '\'' => skip_past("'"),
                '`' | '"' => {
                    let mut parts = Vec::new();
                    // A quote is doubled to stand for itself.
                    while let Some((part, rest)) =
                        text.strip_prefix(first).and_then(|it| it.split_once(first))
                    {
                        parts.push(part);
                        text = rest;
                    }
                    return (!parts.is_empty()).then(|| parts.join(&first.to_string()));
                }
                _ if first == '.' || is_word(first) => {
                    let end = if first == '.' { Some(1) } else { text.find(|c| !is_word(c)) };
                    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
                    text = rest;
                    return Some(word.into());
                }
                _ => &text[1..],
            };
        }
    })
}

/// The words after `ALTER TABLE` that take rows out of a table or put some in, with no events.
const MOVES: [[&str; 2]; 8] = [
    ["CONVERT", "PARTITION"],
    ["CONVERT", "TABLE"],
    ["DISCARD", "TABLESPACE"],
    ["DROP", "PARTITION"],
    ["EXCHANGE", "PARTITION"],
    ["IMPORT", "PARTITION"],
    ["IMPORT", "TABLESPACE"],
    ["TRUNCATE", "PARTITION"],
];

fn names(tokens: &[String], schema: &str) -> Vec<TableName> {
    let mut tokens = tokens.iter().cloned().peekable();
    Vec::from_iter(std::iter::from_fn(|| {
        let first = tokens.next()?;
        Some(match tokens.next_if_eq(".") {
            Some(_) => TableName { schema: first, table: tokens.next()? },
            None => TableName { schema: schema.into(), table: first },
        })
    }))
}

/// `schema` is the one that its session was using.
pub(super) fn read(text: &str, schema: &str) -> Statement {
    let tokens = Vec::from_iter(tokens(text));
    let words = Vec::from_iter(tokens.iter().map(|it| it.to_ascii_uppercase()));
    let mut words = &Vec::from_iter(words.iter().map(String::as_str))[..];
    if let ["SET", "STATEMENT", ..] = words {
        words = words.splitn(2, |&it| it == "FOR").nth(1).unwrap_or_default();
    }
    let named = |rest: &[&str]| names(&tokens[tokens.len() - rest.len()..], schema);
    let last = || tokens.last().cloned().unwrap_or_default();
    let moves = |pair: &[&str]| match pair {
        ["RENAME", next] => !matches!(*next, "COLUMN" | "INDEX" | "KEY"),
        _ => MOVES.iter().any(|it| it == pair),
    };
    match words {
        ["BEGIN", ..] => Statement::Begin,
        ["XA", "START", ..] => Statement::BeginXa,
        ["COMMIT", ..] => Statement::Commit,
        ["SAVEPOINT", ..] => Statement::Savepoint(last().to_lowercase()),
        ["ROLLBACK", "TO", ..] => Statement::Rollback(Some(last().to_lowercase())),
        ["ROLLBACK", ..] => Statement::Rollback(None),
        ["TRUNCATE", "TABLE", rest @ ..] | ["TRUNCATE", rest @ ..] => {
            named(rest).into_iter().next().map_or(Statement::Other, Statement::Truncate)
        }
        ["INSERT" | "REPLACE" | "UPDATE" | "DELETE" | "LOAD", rest @ ..] => {
            Statement::Write(named(rest))
        }
        ["DROP" | "RENAME", "TABLE" | "TABLES", rest @ ..] => Statement::Replace(named(rest)),
        ["CREATE", "OR", "REPLACE", "TABLE", rest @ ..] => {
            Statement::Replace(named(rest).into_iter().take(1).collect())
        }
        ["ALTER", "TABLE", rest @ ..] | ["ALTER", _, "TABLE", rest @ ..]
            if rest.windows(2).any(moves) =>
        {
            Statement::Replace(named(rest))
        }
        ["DROP", "DATABASE" | "SCHEMA", ..] => Statement::DropSchema(last()),
        ["CREATE", "OR", "REPLACE", "DATABASE" | "SCHEMA", rest @ ..] => named(rest)
            .into_iter()
            .next()
            .map_or(Statement::Other, |it| Statement::DropSchema(it.table)),
        _ => Statement::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_statements_that_move_rows_replace_a_table() {
        let replaces = |text| {
            let table = TableName { schema: "s".into(), table: "T".into() };
            matches!(read(text, "s"), Statement::Replace(names) if names.contains(&table))
        };
        for text in [
            "DROP TABLE IF EXISTS `u`, `T` /* generated by server */",
            "rename table s.T to old, new to T",
            "ALTER TABLE u RENAME TO T",
            "ALTER IGNORE TABLE u EXCHANGE PARTITION p WITH TABLE T",
            "SET STATEMENT max_statement_time = 1 FOR ALTER TABLE T TRUNCATE PARTITION p",
            "CREATE OR REPLACE TABLE T (id int)",
        ] {
            assert!(replaces(text), "{text}");
        }
        for text in [
            "DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `T`",
            "DROP TABLE other.T",
            "ALTER TABLE T RENAME COLUMN a TO b, DROP c, COMMENT 'DROP PARTITION'",
            "CREATE OR REPLACE TABLE u LIKE T",
        ] {
            assert!(!replaces(text), "{text}");
        }
    }
}
