//! Listings in aligned columns.

use std::fmt::{self, Display};

use unicode_width::UnicodeWidthStr;

use super::printable;

const COLUMN_GAP: &str = "  ";

/// Rows under a heading. Columns of numbers align to the right.
pub(crate) struct Table<const COLUMNS: usize> {
    rows: Vec<[String; COLUMNS]>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub(crate) fn new(heading: [&str; COLUMNS]) -> Self {
        Self { rows: vec![heading.map(Into::into)] }
    }

    pub(crate) fn row(&mut self, cells: [&dyn Display; COLUMNS]) {
        self.rows.push(cells.map(|cell| match cell.to_string() {
            text if text.is_empty() => "-".into(),
            text => printable(&text).into_owned(),
        }));
    }
}

impl<const COLUMNS: usize> Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout: [(usize, bool); COLUMNS] = std::array::from_fn(|column| {
            let cells = self.rows.iter().map(|row| &row[column]);
            let width = cells.clone().map(|cell| cell.width()).max().unwrap_or(0);
            let mut filled = cells.skip(1).filter(|cell| *cell != "-").peekable();
            (width, filled.peek().is_some() && filled.all(|cell| cell.parse::<f64>().is_ok()))
        });
        for row in &self.rows {
            let mut line = String::new();
            for (cell, (width, is_numeric)) in row.iter().zip(layout) {
                let padding = &" ".repeat(width - cell.width());
                line.extend(
                    if is_numeric { [padding, cell] } else { [cell, padding] }.map(|s| &**s),
                );
                line.push_str(COLUMN_GAP);
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_and_cells_cannot_drive_the_terminal() {
        let mut table = Table::new(["NAME", "LAG", "NOTE"]);
        table.row([&"日本", &12345, &""]);
        table.row([&"a", &7, &"\x1b[2J\n\u{202e}"]);
        let expected = "NAME    LAG  NOTE\n日本  12345  -\na         7  \\u{1b}[2J\\n\\u{202e}\n";
        assert_eq!(table.to_string(), expected);
    }
}
