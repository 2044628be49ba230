//! Whether a new spec is possible. Nothing here changes anything.

use k8s_openapi::api::core::v1::Secret;
use millstream_cluster::config::{ConfigDef, ConfigLevel, check_config};
use millstream_placement::Survey;

use super::names::MAX_NAME_CHARS;
use super::{Site, scaling};
use crate::api::ClusterSpec;
use crate::link::Link;
use crate::problem::{Outcome, Problem, Reason};

/// The settings that make a pod a node of this cluster, by their first word.
const OWN_SETTINGS: [&str; 12] = [
    "admin",
    "advertise",
    "allow",
    "auth",
    "data",
    "http",
    "listen",
    "node",
    "peer",
    "peers",
    "plaintext",
    "tls",
];

fn refuse(message: impl ToString) -> Outcome {
    Err(Problem::impossible(message))
}

fn check_settings(spec: &ClusterSpec) -> Outcome {
    for (name, value) in &spec.settings {
        if OWN_SETTINGS.contains(&name.split(['.', '=']).next().unwrap_or_default()) {
            return refuse(format!("the operator decides the setting {name}; leave it out"));
        }
        // Only the image knows the others, and the first node to restart says so.
        if ConfigDef::find(ConfigLevel::Broker, name).is_ok() {
            check_config(ConfigLevel::Broker, name, &value.0)
                .map_err(|it| Problem::impossible(it.message))?;
        }
    }
    Ok(())
}

impl Site<'_> {
    /// `running` is the spec that the nodes have now, if there are any.
    pub(super) async fn admit(
        &self,
        spec: &ClusterSpec,
        running: Option<&ClusterSpec>,
        link: Option<&Link>,
    ) -> Outcome {
        let name = &self.names.cluster;
        if name.len() > MAX_NAME_CHARS
            || name.contains('.')
            || !name.starts_with(|c: char| c.is_ascii_lowercase())
        {
            return refuse(format!(
                "a Cluster's name begins with a letter, and has no dots and at most {MAX_NAME_CHARS} characters"
            ));
        }
        check_settings(spec)?;
        if let Some(running) = running {
            self.check_change(running, spec)?;
        }
        self.check_secrets(spec).await?;
        self.check_objects(spec).await?;
        // A cluster that does not answer may need this very spec. A drain checks again when it can.
        if let Some(link) = link.filter(|_| running.is_some_and(|it| spec.nodes < it.nodes))
            && let Ok(mut survey) = Survey::take(&link.client).await
            && let Err(problem) = scaling::plan_drain(&mut survey, spec.nodes)
            && problem.reason == Reason::Impossible
        {
            return Err(problem);
        }
        Ok(())
    }

    fn check_change(&self, running: &ClusterSpec, spec: &ClusterSpec) -> Outcome {
        let secret = self.names.node_tls(running);
        if spec.storage != running.storage {
            refuse(
                "storage cannot change; to grow the volumes, edit each node's PersistentVolumeClaim",
            )
        } else if self.names.node_tls(spec) != secret {
            refuse(format!(
                "nodes with another tls.secret would not trust the rest; keep {secret}, and change what it holds"
            ))
        } else {
            Ok(())
        }
    }

    async fn check_secrets(&self, spec: &ClusterSpec) -> Outcome {
        let (mut given, mut made) = (Vec::new(), vec![self.names.part("admin")]);
        let mut sort = |is_given, name| {
            if is_given { given.push(name) } else { made.extend([name, self.names.part("ca")]) }
        };
        sort(spec.tls.secret.is_some(), self.names.node_tls(spec));
        if let Some(workers) = &spec.workers {
            if self.names.worker_tls(spec) == self.names.node_tls(spec) {
                return refuse(
                    "with the nodes' certificate a connector could act as a node; give workers.tlsSecret another",
                );
            }
            sort(workers.tls_secret.is_some(), self.names.worker_tls(spec));
            made.push(self.names.part("workers"));
        }
        for name in given {
            self.given_certificate(&name).await?;
        }
        for name in made {
            self.owned.get::<Secret>(&name).await?;
        }
        Ok(())
    }
}
