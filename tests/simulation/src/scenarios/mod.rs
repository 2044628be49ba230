//! Stories with a known ending.
