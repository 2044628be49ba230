//! The checks. Each takes time in proportion to the history, times a logarithm at most.

mod index;
mod offsets;
mod order;
mod transactions;
mod values;

use crate::{Operation, Report};
use index::Index;
use offsets::Offsets;
use transactions::Effects;

/// Runs every check on a complete history.
pub fn check(operations: &[Operation]) -> Report {
    let mut report = Report::default();
    let index = Index::new(operations, &mut report);
    values::check_reads(&index, &mut report);
    values::check_sends(&index, &mut report);
    order::check_polls(&index, &mut report);
    order::check_sends(&index, &mut report);
    let offsets = Offsets::new(&index);
    let effects = Effects::new(&index, offsets.fetched_transactions());
    effects.check_sends(&index, &mut report);
    offsets.check_fetches(&effects, &mut report);
    report.totals = index.totals();
    report.anomalies.sort_by_key(|anomaly| anomaly.kind);
    report
}
