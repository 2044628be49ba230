//! The Secrets of a cluster's CA and certificates.

use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use millstream_security::authority::{Authority, CA_LIFETIME, NODE_NAME, lasting};
use millstream_security::{Pem, Secret, Tls, TlsFiles};
use serde_json::json;

use super::renewal::{Issue, Step};
use super::{Site, WORKER_USER, fate_of_data};
use crate::api::ClusterSpec;
use crate::owned::{entries, secret_with};
use crate::problem::{Outcome, Problem};

const ISSUE: &str = "millstream.io/issue";
const CA_CREATED: &str = "millstream.io/created";
const FIRST_CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----";

/// What a Secret with cert-manager's keys holds.
pub(super) struct Bundle {
    certificate: String,
    key: Secret,
    pub(super) ca: String,
    /// In seconds since 1970.
    pub(super) expires: i64,
}

impl Bundle {
    fn read(secret: &core::Secret) -> Outcome<Self> {
        let unfit = |why| Problem::impossible(format!("the Secret {}: {why}", secret.name_any()));
        let entries = entries(secret);
        let text = |key| entries.get(key).copied().ok_or_else(|| unfit(format!("it lacks {key}")));
        let pem = |key| text(key).map(|text| Some(Pem::Text(key, Secret::new(text))));
        let files = TlsFiles {
            certificate: pem("tls.crt")?,
            key: pem("tls.key")?,
            ca: pem("ca.crt")?,
            allows_any_host: false,
        };
        let tls = Tls::load(files).map_err(|error| unfit(error.to_string()))?;
        Ok(Self {
            certificate: text("tls.crt")?.into(),
            key: Secret::new(text("tls.key")?),
            ca: text("ca.crt")?.into(),
            expires: tls.certificate().map_or(0, |it| it.expires),
        })
    }
}

impl Site<'_> {
    /// A Secret that the user keeps up to date.
    pub(super) async fn given_certificate(&self, name: &str) -> Outcome<Bundle> {
        let found = self.owned.context.api(self.owned.owner).get_opt(name).await?;
        Bundle::read(
            &found.ok_or_else(|| Problem::waiting(format!("there is no Secret {name} yet")))?,
        )
    }

    pub(super) async fn node_certificate(&self, spec: &ClusterSpec) -> Outcome<Bundle> {
        let name = self.names.node_tls(spec);
        match spec.tls.secret {
            Some(_) => self.given_certificate(&name).await,
            None => self.issued(spec, &name, NODE_NAME, self.names.node_hosts(spec)).await,
        }
    }

    /// Whoever may declare a connector can read this one, so it must not pass for a node's.
    pub(super) async fn worker_certificate(&self, spec: &ClusterSpec) -> Outcome<Bundle> {
        let (name, hosts) =
            (self.names.worker_tls(spec), self.names.spellings(&self.names.part("workers")));
        match spec.workers.as_ref().and_then(|it| it.tls_secret.as_ref()) {
            Some(_) => self.given_certificate(&name).await,
            None => self.issued(spec, &name, WORKER_USER, hosts).await,
        }
    }

    async fn authority(&self, spec: &ClusterSpec) -> Outcome<Authority> {
        let (name, now) = (self.names.part("ca"), Timestamp::now().as_second());
        let stored = self.owned.get::<core::Secret>(&name).await?;
        let kept = stored.as_ref().and_then(|secret| {
            let (created, entries) =
                (secret.annotations().get(CA_CREATED)?.parse::<i64>().ok()?, entries(secret));
            let authority = Authority {
                certificate: (*entries.get("ca.crt")?).into(),
                key: Secret::new(*entries.get("ca.key")?),
            };
            (now < created + CA_LIFETIME.as_secs() as i64 * 2 / 3).then_some((authority, created))
        });
        let (authority, created) = match kept {
            Some(kept) => kept,
            None => {
                tracing::info!("making a CA");
                (Authority::generate().map_err(Problem::failed)?, now)
            }
        };
        let mut secret =
            secret_with([("ca.crt", &authority.certificate), ("ca.key", authority.key.expose())]);
        secret["metadata"]["annotations"][CA_CREATED] = json!(created.to_string());
        self.owned.rewrite_secret(&name, fate_of_data(spec), stored.as_ref(), secret).await?;
        Ok(authority)
    }

    async fn issued(
        &self,
        spec: &ClusterSpec,
        name: &str,
        subject: &str,
        hosts: Vec<String>,
    ) -> Outcome<Bundle> {
        let (authority, now) = (self.authority(spec).await?, Timestamp::now().as_second());
        let lifetime = Duration::from_hours(24) * spec.tls.days;
        let issue_with = |ca: String| {
            tracing::info!("issuing the certificate in {name}");
            let both = authority
                .issue_for_server(subject, &hosts, lasting(lifetime))
                .map_err(Problem::failed)?;
            let (key, certificate) =
                both.expose().split_at(both.expose().find(FIRST_CERTIFICATE).unwrap_or(0));
            let expires = now + lifetime.as_secs() as i64;
            let bundle =
                Bundle { certificate: certificate.into(), key: Secret::new(key), ca, expires };
            Outcome::Ok((
                bundle,
                Issue { hosts: hosts.clone(), issued: now, expires, new_ca_since: None },
            ))
        };
        let stored = self.owned.get::<core::Secret>(name).await?;
        let kept = stored.as_ref().and_then(|secret| {
            let issue: Issue = serde_json::from_str(secret.annotations().get(ISSUE)?).ok()?;
            Some((Bundle { expires: issue.expires, ..Bundle::read(secret).ok()? }, issue))
        });
        let (bundle, issue) = match kept {
            None => issue_with(authority.certificate.clone())?,
            Some((bundle, issue)) => {
                let trusts_ca = bundle.ca.contains(&authority.certificate);
                match issue.next_step(trusts_ca, &hosts, lifetime.as_secs() as i64, now) {
                    Step::Nothing => (bundle, issue),
                    Step::TrustNewCa => (
                        Bundle { ca: authority.certificate.clone() + &bundle.ca, ..bundle },
                        Issue { new_ca_since: Some(now), ..issue },
                    ),
                    Step::Renew { drops_old_cas: true } => {
                        issue_with(authority.certificate.clone())?
                    }
                    Step::Renew { drops_old_cas: false } => issue_with(bundle.ca)?,
                }
            }
        };
        let mut secret = secret_with([
            ("tls.crt", &bundle.certificate),
            ("tls.key", bundle.key.expose()),
            ("ca.crt", &bundle.ca),
        ]);
        secret["metadata"]["annotations"][ISSUE] = json!(json!(issue).to_string());
        self.owned.rewrite_secret(name, fate_of_data(spec), stored.as_ref(), secret).await?;
        Ok(bundle)
    }
}
