//! The kinds of windows.

use std::fmt;
use std::time::Duration;

use millstream_log::host::millis;

/// Each element is added to this many hopping windows at most.
const MAX_OVERLAP: i64 = 10_000;

/// A kind of windows: [`Tumbling`], [`Hopping`], [`Sliding`] or [`Session`].
pub trait Windows {
    #[doc(hidden)]
    fn rules(&self) -> Rules;
}

/// Windows that never merge: all but [`Session`].
pub trait FixedWindows: Windows {}

/// Any windows, in milliseconds. A length that is not a whole number of them is -1. Its being
/// out of reach seals `Windows`.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub(super) shape: Shape,
    pub(super) grace: i64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    Hopping { size: i64, advance: i64 },
    Sliding { size: i64 },
    Session { gap: i64 },
}

impl Shape {
    pub(super) fn problem(self) -> Option<&'static str> {
        match self {
            Self::Hopping { size, .. } | Self::Sliding { size } if size < 1 => {
                Some("a window's size must be 1 or more whole milliseconds")
            }
            Self::Hopping { size, advance } if !(1..=size).contains(&advance) => {
                Some("windows must advance by whole milliseconds, from 1 up to their size")
            }
            Self::Hopping { size, advance } if (size - 1) / advance >= MAX_OVERLAP => {
                Some("more than 10,000 windows would overlap; advance by more, or use `Sliding`")
            }
            Self::Session { gap } if gap < 0 => Some("a session's gap must be whole milliseconds"),
            _ => None,
        }
    }
}

/// The text is stored, to notice when an upgrade changes the windows.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Hopping { size, advance } if size == advance => {
                write!(f, "tumbling windows of {size} ms")
            }
            Self::Hopping { size, advance } => write!(f, "windows of {size} ms every {advance} ms"),
            Self::Sliding { size } => write!(f, "sliding windows of {size} ms"),
            Self::Session { .. } => f.write_str("sessions"),
        }
    }
}

fn whole_millis(length: Duration) -> i64 {
    if length.subsec_nanos().is_multiple_of(1_000_000) { millis(length) } else { -1 }
}

macro_rules! windows {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        #[must_use]
        pub struct $name(Rules);

        impl $name {
            fn shaped(shape: Shape) -> Self {
                Self(Rules { shape, grace: 0 })
            }

            /// Keeps each window open this much longer. The default is none, beyond the disorder
            /// that the topic's [`event_time`](millstream_log::Topic::event_time) allows.
            pub fn grace(self, grace: Duration) -> Self {
                Self(Rules { grace: millis(grace), ..self.0 })
            }
        }

        impl Windows for $name {
            fn rules(&self) -> Rules {
                self.0
            }
        }
    };
}

windows! {
    /// Windows of one size that follow each other without gaps, counted from the start of 1970.
    ///
    /// Each includes its start and excludes its end. It closes when the watermark reaches its end
    /// plus the grace period.
    Tumbling
}

impl Tumbling {
    /// Windows of this size, which must be a whole number of milliseconds.
    pub fn of(size: Duration) -> Self {
        Self(Hopping::of(size, size).0)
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

    /// Windows of this many days, which begin at midnight in UTC.
    pub fn days(days: u32) -> Self {
        Self::shaped(Shape::Hopping {
            size: i64::from(days) * 86_400_000,
            advance: i64::from(days) * 86_400_000,
        })
    }
}

windows! {
    /// Like [`Tumbling`] windows, but they overlap, so an element is in several.
    Hopping
}

impl Hopping {
    /// Windows of `size`, one starting every `advance`. Up to 10,000 may overlap.
    pub fn of(size: Duration, advance: Duration) -> Self {
        Self::shaped(Shape::Hopping { size: whole_millis(size), advance: whole_millis(advance) })
    }
}

windows! {
    /// Every distinct window of one size that a key's elements can be in: one ends at each
    /// element, and one starts a millisecond after it unless it would be empty.
    ///
    /// Each includes both its start and its end. It closes when the watermark passes its end plus
    /// the grace period.
    Sliding
}

impl Sliding {
    /// Windows whose start and end are `size` apart.
    pub fn of(size: Duration) -> Self {
        Self::shaped(Shape::Sliding { size: whole_millis(size) })
    }
}

windows! {
    /// Bursts of a key's elements. A session runs from its first element to its last, both
    /// included, and closes when the watermark passes its last plus the gap and the grace period.
    Session
}

impl Session {
    /// Sessions in which neighbouring elements are at most `gap` apart.
    pub fn with_gap(gap: Duration) -> Self {
        Self::shaped(Shape::Session { gap: whole_millis(gap) })
    }
}

impl FixedWindows for Tumbling {}
impl FixedWindows for Hopping {}
impl FixedWindows for Sliding {}
