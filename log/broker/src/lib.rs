//! Millstream's Kafka-compatible broker.
