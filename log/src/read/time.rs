//! How a partition's records move its event time.

use millstream_core::host::NO_TIME;

use crate::Timestamp;

/// Where event time stands in one partition.
#[derive(Clone, Debug)]
pub struct Times {
    /// One watermark for an ordinary partition, or one for each sender of a repartition topic.
    pub watermarks: Vec<i64>,
    /// For each watermark, whether whatever moves it has gone quiet.
    pub idle: Vec<bool>,
    /// A watermark that the last record asked for, which is too far ahead to take on its word.
    pub leap: Option<i64>,
}

impl Times {
    /// Carries on from these watermarks, none of them idle.
    pub fn new(watermarks: Vec<i64>, leap: Option<i64>) -> Self {
        Self { idle: vec![false; watermarks.len()], watermarks, leap }
    }
}

/// A topic's rules for event time, in milliseconds.
#[derive(Clone, Copy)]
pub struct TimeRules {
    /// How far the watermark trails the latest time.
    pub disorder: i64,
    /// How far ahead of the clock a time may be and still count.
    pub max_ahead: i64,
    /// How far one record alone may move the watermark.
    pub max_leap: i64,
}

impl Default for TimeRules {
    fn default() -> Self {
        Self { disorder: 0, max_ahead: 3_600_000, max_leap: 86_400_000 }
    }
}

/// Applies the rules, so that one wrong time cannot make all later records late.
pub struct Watermarker {
    rules: TimeRules,
    /// Times up to here are known not to be ahead, which spares most records a look at the clock.
    horizon: i64,
    doubted: u64,
}

impl Watermarker {
    /// One that has doubted nothing yet.
    pub fn new(rules: TimeRules) -> Self {
        Self { rules, horizon: NO_TIME, doubted: 0 }
    }

    /// Moves the watermark for the record at `offset`, whose event time is `time`.
    #[inline]
    pub fn observe(&mut self, time: i64, offset: u64, times: &mut Times) {
        let (now, asked) = (times.watermarks[0], time.saturating_sub(self.rules.disorder));
        if time <= self.horizon
            && asked.saturating_sub(now) <= self.rules.max_leap
            && times.leap.is_none()
        {
            times.watermarks[0] = now.max(asked);
        } else {
            self.weigh(time, asked, offset, times);
        }
    }

    #[cold]
    fn weigh(&mut self, time: i64, asked: i64, offset: u64, times: &mut Times) {
        self.horizon = Timestamp::now().as_millis().saturating_add(self.rules.max_ahead);
        if time > self.horizon {
            let advice = "is ahead of the clock; if that is right, raise the topic's `max_ahead`";
            return self.doubt(format_args!("{} at offset {offset} {advice}", at(time)));
        }
        let max_leap = self.rules.max_leap;
        let is_leap = |from: i64| from != NO_TIME && asked.saturating_sub(from) > max_leap;
        let watermark = &mut times.watermarks[0];
        match times.leap.take() {
            Some(leap) if is_leap(*watermark) => *watermark = leap.min(asked),
            Some(leap) => {
                let time = at(leap.saturating_add(self.rules.disorder));
                self.doubt(format_args!(
                    "{time} before offset {offset} is far from its neighbours"
                ));
            }
            None => {}
        }
        if is_leap(*watermark) {
            times.leap = Some(asked);
        } else {
            *watermark = asked.max(*watermark);
        }
    }

    fn doubt(&mut self, why: std::fmt::Arguments<'_>) {
        self.doubted += 1;
        if self.doubted.is_power_of_two() {
            tracing::warn!("the watermark ignores event times ({} so far): {why}", self.doubted);
        }
    }
}

fn at(millis: i64) -> Timestamp {
    Timestamp::from_millis(millis)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400_000;

    fn watermarks(times: &[i64]) -> Vec<i64> {
        let mut marker = Watermarker::new(TimeRules::default());
        let mut state = Times::new(vec![NO_TIME], None);
        let observe = |&time| {
            marker.observe(time, 0, &mut state);
            state.watermarks[0]
        };
        times.iter().map(observe).collect()
    }

    #[test]
    fn a_lone_leap_is_ignored_and_one_that_the_next_record_confirms_is_taken() {
        assert_eq!(watermarks(&[5, 9 * DAY, 6]), [5, 5, 6]);
        assert_eq!(watermarks(&[5, 9 * DAY, 9 * DAY + 1]), [5, 5, 9 * DAY + 1]);
        assert_eq!(watermarks(&[0, 2 * DAY, 4 * DAY, 6 * DAY]), [0, 0, 2 * DAY, 4 * DAY]);
        assert_eq!(watermarks(&[0, 900 * DAY, 2 * DAY]), [0, 0, 2 * DAY]);
    }

    #[test]
    fn times_ahead_of_the_clock_never_count() {
        let (now, far) = (Timestamp::now().as_millis(), i64::MAX);
        assert_eq!(
            watermarks(&[far, now, far, far, now + DAY / 12]),
            [NO_TIME, now, now, now, now]
        );
    }
}
