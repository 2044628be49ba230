//! Millstream's cluster metadata, as state machines.
