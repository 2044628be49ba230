//! When to issue a certificate, and which CAs to trust meanwhile. No I/O.
//!
//! A new CA is first only trusted. It signs once every node and client has had time to hear of it,
//! and the old one is dropped at the renewal after that.

use serde::{Deserialize, Serialize};

/// As long as a kubelet may take to bring a changed Secret to a pod, with room to spare.
const PROPAGATION_SECONDS: i64 = 600;

/// What is noted on the Secret of a certificate. Times are in seconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Issue {
    pub(super) hosts: Vec<String>,
    pub(super) issued: i64,
    pub(super) expires: i64,
    /// Since when a CA is trusted that has not signed it.
    pub(super) new_ca_since: Option<i64>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Nothing,
    TrustNewCa,
    Renew { drops_old_cas: bool },
}

impl Issue {
    pub(super) fn next_step(
        &self,
        trusts_ca: bool,
        hosts: &[String],
        lifetime: i64,
        now: i64,
    ) -> Step {
        let lifetime = lifetime.min(self.expires - self.issued);
        let (is_old, has_other_hosts) =
            (now >= self.issued + lifetime * 2 / 3, self.hosts != hosts);
        let notice = if has_other_hosts { PROPAGATION_SECONDS } else { lifetime / 10 };
        match self.new_ca_since {
            _ if !trusts_ca => Step::TrustNewCa,
            Some(since) if now >= (since + notice).min(self.expires) => {
                Step::Renew { drops_old_cas: false }
            }
            None if is_old || has_other_hosts => Step::Renew { drops_old_cas: is_old },
            _ => Step::Nothing,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;

    const DAY: i64 = 86_400;

    fn issue(new_ca_since: Option<i64>) -> Issue {
        Issue { hosts: vec![], issued: 0, expires: 90 * DAY, new_ca_since }
    }

    #[test]
    fn it_is_renewed_after_two_thirds_of_the_shorter_lifetime_or_for_other_hosts() {
        let step = |days, now| issue(None).next_step(true, &[], days * DAY, now);
        assert_eq!([step(90, 60 * DAY - 1), step(30, 20 * DAY - 1)], [Nothing, Nothing]);
        for (days, now) in [(90, 60), (30, 20), (800, 60), (90, 500)] {
            assert_eq!(step(days, now * DAY), Renew { drops_old_cas: true });
        }
        assert_eq!(
            issue(None).next_step(true, &["a".into()], 90 * DAY, 1),
            Renew { drops_old_cas: false }
        );
    }

    #[test]
    fn a_new_ca_signs_only_once_it_has_been_trusted_for_a_while() {
        assert_eq!(issue(None).next_step(false, &[], 90 * DAY, 70 * DAY), TrustNewCa);
        let step = |since, now| issue(Some(since * DAY)).next_step(true, &[], 90 * DAY, now * DAY);
        assert_eq!([step(70, 78), step(1, 9)], [Nothing, Nothing]);
        for (since, now) in [(70, 79), (1, 10), (89, 90)] {
            assert_eq!(step(since, now), Renew { drops_old_cas: false });
        }
    }
}
