//! Stream processing with the log built in.
