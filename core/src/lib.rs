//! Millstream's Source, Flow and Sink.
