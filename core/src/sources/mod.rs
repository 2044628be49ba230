//! Sources that need no log.

mod iter;

/// Why these sources cannot feed a pipeline that commits offsets.
const NOT_REPLAYABLE: &str = "it cannot be replayed from an offset; write it to a topic first";
