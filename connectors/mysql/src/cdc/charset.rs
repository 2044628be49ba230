//! The binlog has text as its column stores it.

use std::borrow::Cow;

use encoding_rs::Encoding;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Charset {
    Binary,
    Text(&'static Encoding),
    Unsupported,
}

impl Charset {
    pub(super) const UTF_8: Self = Self::Text(encoding_rs::UTF_8);

    /// By MySQL's name for it.
    pub(super) fn named(name: &str) -> Self {
        let label = match name {
            "binary" => return Self::Binary,
            "utf8mb3" | "utf8mb4" => "utf-8",
            "ucs2" | "utf16" => "utf-16be",
            "utf16le" => "utf-16le",
            "cp932" => "sjis",
            "eucjpms" | "ujis" => "euc-jp",
            "euckr" => "euc-kr",
            "koi8r" => "koi8-r",
            "koi8u" => "koi8-u",
            "latin7" => "iso-8859-13",
            "macroman" => "macintosh",
            "tis620" => "tis-620",
            // Among them latin1, which for MySQL and for the web alike is Windows-1252.
            other => other,
        };
        Encoding::for_label_no_replacement(label.as_bytes()).map_or(Self::Unsupported, Self::Text)
    }

    pub(super) fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>, &'static str> {
        match self {
            Self::Text(encoding) => Ok(encoding.decode_without_bom_handling(bytes).0),
            Self::Binary => Self::UTF_8.decode(bytes),
            Self::Unsupported => Err("its character set is not supported"),
        }
    }
}
