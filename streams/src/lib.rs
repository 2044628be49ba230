//! Stateful, exactly-once stream processing for Millstream.
