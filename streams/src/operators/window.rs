//! Windows of event time.

use std::time::Duration;

use millstream_core::host::{Chain, NO_TIME, Stamp};
use millstream_core::{Error, ErrorKind};
use millstream_log::host::millis;
use millstream_log::{Keyed, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Key, Stored, aggregate};

/// Windows of one size that follow each other without gaps, counted from the start of 1970.
///
/// Each includes its start and excludes its end. It closes when the watermark reaches its end plus
/// the grace period; an element that arrives for it after that is late.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Tumbling(Windows);

impl Tumbling {
    /// Windows of this size, which must be a whole number of milliseconds.
    pub fn of(size: Duration) -> Self {
        let is_whole = size.subsec_nanos().is_multiple_of(1_000_000);
        Self(Windows { size_ms: if is_whole { millis(size) } else { 0 }, grace_ms: 0 })
    }

    /// Windows of this many seconds.
    pub fn seconds(seconds: u32) -> Self {
        Self::of(Duration::from_secs(seconds.into()))
    }

    /// Windows of this many minutes.
    pub fn minutes(minutes: u32) -> Self {
        Self::of(Duration::from_mins(minutes.into()))
    }

    /// Windows of this many hours.
    pub fn hours(hours: u32) -> Self {
        Self::of(Duration::from_hours(hours.into()))
    }

    /// Keeps each window open this much longer. The default is none, beyond the disorder that the
    /// topic's [`event_time`](millstream_log::Topic::event_time) allows.
    pub fn grace(self, grace: Duration) -> Self {
        Self(Windows { grace_ms: millis(grace), ..self.0 })
    }
}

/// Any kind of windows, such as [`Tumbling`].
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    size_ms: i64,
    grace_ms: i64,
}

impl From<Tumbling> for Windows {
    fn from(Tumbling(windows): Tumbling) -> Self {
        windows
    }
}

/// The extent of one window, in milliseconds. They sort in the order in which they close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Span {
    pub(super) end: i64,
    pub(super) start: i64,
}

impl Windows {
    pub(super) fn has_size(&self) -> bool {
        self.size_ms > 0
    }

    /// The window of the element with this stamp, or `None` if the element is late.
    #[inline]
    pub(super) fn place(&self, stamp: &Stamp, watermark: i64) -> Result<Option<Span>, Error> {
        if stamp.time == NO_TIME {
            return Err(Error::new(ErrorKind::Invalid, NEEDS_TIME));
        }
        let into_window = stamp.time.rem_euclid(self.size_ms);
        let start = stamp.time.saturating_sub(into_window);
        let end = stamp.time.saturating_add(self.size_ms - into_window);
        let is_open = end >= self.first_open_end(watermark.max(stamp.watermark));
        Ok(is_open.then_some(Span { start, end }))
    }

    /// At this watermark, the windows that end earlier than this are closed.
    #[inline]
    pub(super) fn first_open_end(&self, watermark: i64) -> i64 {
        watermark.saturating_sub(self.grace_ms).saturating_add(1)
    }
}

pub(crate) const NEEDS_TIME: &str = "a window needs event time, and these elements have none: \
    they must come from a topic, and not through an operator that gathers several into one";

/// A key and one of its windows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Windowed<K> {
    start: Timestamp,
    end: Timestamp,
    key: K,
}

impl<K> Windowed<K> {
    pub(super) fn new(key: K, Span { start, end }: Span) -> Self {
        Self { key, start: Timestamp::from_millis(start), end: Timestamp::from_millis(end) }
    }

    /// The key.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// The window's first instant.
    pub fn start(&self) -> Timestamp {
        self.start
    }

    /// The first instant after the window.
    pub fn end(&self) -> Timestamp {
        self.end
    }
}

/// A keyed `Source` or `Flow` with its windows chosen.
#[derive(Clone, Debug)]
#[must_use = "call `aggregate` on it"]
pub struct WindowedStream<C> {
    pub(super) chain: C,
    pub(super) windows: Windows,
}

impl<C: Chain<Item = Keyed<K, V>>, K: Key, V: Send + 'static> WindowedStream<C> {
    /// Folds the elements of each key and window into a value that starts as `initial()`.
    ///
    /// In an app, `name` names the state and its topic `<app>-<name>-changelog`. Late elements
    /// are left out, and counted in the [`Summary`](crate::Summary).
    ///
    /// - **Emits** a window's new value after it changes. An app emits each changed window once
    ///   per commit; a plain stream emits after every element.
    /// - **Backpressures** when downstream does.
    /// - **Completes** when upstream does.
    /// - **Barrier:** emits what changed, and keeps it in named state.
    pub fn aggregate<A: Stored + Clone>(
        self,
        name: &str,
        initial: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
    ) -> C::With<Keyed<Windowed<K>, A>> {
        self.chain.then(aggregate::node::<K, V, A>(name, self.windows, initial, add))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(windows: Tumbling, time: i64, watermark: i64) -> Option<(i64, i64)> {
        let stamp = Stamp { time, watermark, ..Stamp::NONE };
        windows.0.place(&stamp, NO_TIME).unwrap().map(|span| (span.start, span.end))
    }

    #[test]
    fn windows_include_their_start_and_align_before_1970_too() {
        let second = Tumbling::seconds(1);
        assert_eq!(place(second, 1000, NO_TIME), Some((1000, 2000)));
        assert_eq!(place(second, 999, NO_TIME), Some((0, 1000)));
        assert_eq!(place(second, -1, NO_TIME), Some((-1000, 0)));
        assert_eq!(place(second, i64::MAX, 0).map(|(_, end)| end), Some(i64::MAX));
    }

    #[test]
    fn a_window_closes_when_the_watermark_reaches_its_end_plus_grace() {
        let second = Tumbling::seconds(1).grace(Duration::from_millis(50));
        assert_eq!(place(second, 0, 1049), Some((0, 1000)));
        assert_eq!(place(second, 999, 1050), None);
    }
}
