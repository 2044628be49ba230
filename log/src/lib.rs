//! Millstream's log, with topics as sources and sinks.
