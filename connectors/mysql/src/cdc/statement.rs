//! What a statement in the binlog means for capture.

use millstream_connect_cdc::TableName;

#[derive(Debug, PartialEq)]
pub(super) enum Statement {
    Begin,
    /// Of a transaction that is logged when it is prepared, whether or not it commits.
    BeginXa,
    End,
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

/// `schema` is the one that its session was using.
pub(super) fn read(text: &str, schema: &str) -> Statement {
    let mut tokens = tokens(text).peekable();
    let verb = tokens.next().unwrap_or_default().to_ascii_uppercase();
    let mut skips = |word: &str| tokens.next_if(|it| it.eq_ignore_ascii_case(word)).is_some();
    match &*verb {
        "BEGIN" => return Statement::Begin,
        "XA" if skips("START") => return Statement::BeginXa,
        "COMMIT" => return Statement::End,
        "ROLLBACK" if !skips("TO") => return Statement::End,
        "TRUNCATE" => _ = skips("TABLE"),
        "INSERT" | "REPLACE" | "UPDATE" | "DELETE" | "LOAD" => {}
        _ => return Statement::Other,
    }
    let mut names = std::iter::from_fn(|| {
        let first = tokens.next()?;
        Some(match tokens.next_if_eq(".") {
            Some(_) => TableName { schema: first, table: tokens.next()? },
            None => TableName { schema: schema.into(), table: first },
        })
    });
    match &*verb {
        "TRUNCATE" => names.next().map_or(Statement::Other, Statement::Truncate),
        _ => Statement::Write(names.collect()),
    }
}
