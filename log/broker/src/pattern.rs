//! Regular expressions that clients send.

use millstream_cluster::Refusal;
use millstream_protocol::ErrorCode;
use regex_lite::{Regex, RegexBuilder};

/// Matching takes time in proportion to a pattern's compiled size.
const MAX_COMPILED_PATTERN_BYTES: usize = 256 << 10;
const MAX_PATTERN_BYTES: usize = 32 << 10;

/// Compiles a pattern that must match a whole name.
pub(crate) fn compile_pattern(pattern: &str) -> Result<Regex, Refusal> {
    let invalid = |why: String| {
        Refusal::new(
            ErrorCode::INVALID_REGULAR_EXPRESSION,
            format!("the pattern is invalid: {why}"),
        )
    };
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(invalid(format!("it is longer than {MAX_PATTERN_BYTES} bytes")));
    }
    let compile = |text: &str| {
        let compiled = RegexBuilder::new(text).size_limit(MAX_COMPILED_PATTERN_BYTES).build();
        compiled.map_err(|error| invalid(error.to_string()))
    };
    // On its own first, or `a)|(b` would pass.
    compile(pattern).and_then(|_| compile(&format!("^(?:{pattern})$")))
}
