//! Made-up edits, the same on every run.

use millstream::Timestamp;

const FIRST_HOUR: Timestamp = Timestamp::from_millis(1_442_016_000_000);
const EDITS_PER_HOUR: i64 = 1600;
/// Listed as often as they are busy.
const WIKIS: [&str; 12] = ["en", "en", "en", "en", "en", "de", "de", "fr", "fr", "es", "ja", "vi"];

/// JSON lines for this many hours, each up to half a minute out of order.
pub(crate) fn edits(hours: i64) -> impl Iterator<Item = String> + Clone {
    let mut random = fastrand::Rng::with_seed(2015);
    (0..hours * EDITS_PER_HOUR).map(move |index| {
        let since_first = (index * 3_600_000 / EDITS_PER_HOUR - random.i64(0..30_000)).max(0);
        let added = random.u32(0..40).pow(2);
        let edit = serde_json::json!({
            "time": Timestamp::from_millis(FIRST_HOUR.as_millis() + since_first),
            "channel": format!("#{}.wikipedia", WIKIS[random.usize(..WIKIS.len())]),
            "page": format!("page-{:05}", random.u32(..50_000)),
            "user": format!("user-{:05}", random.u32(..10_000)),
            "isRobot": random.u8(..5) == 0,
            "added": added,
        });
        edit.to_string()
    })
}
