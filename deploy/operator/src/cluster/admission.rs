//! Whether a new spec is possible. Nothing here changes anything.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Secret;
use millstream_cluster::config::{ConfigDef, ConfigLevel, check_config};
use millstream_placement::Survey;

use super::names::MAX_NAME_CHARS;
use super::{Site, scaling};
use crate::api::ClusterSpec;
use crate::problem::{Outcome, Problem, Reason};

/// The settings that make a pod a node of this cluster.
const OWN_SETTINGS: &str = "admin.password admin.password.file admin.user advertise allow.anonymous auth \
    data http listen node.id peer.advertise peer.listen peers plaintext tls.ca tls.cert tls.key";

fn refuse(message: impl ToString) -> Outcome {
    Err(Problem::impossible(message))
}

fn check_settings(spec: &ClusterSpec) -> Outcome {
    for (name, value) in &spec.settings {
        if OWN_SETTINGS.split(' ').any(|it| name.split('=').next() == Some(it)) {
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
    /// `stored` is the last spec that was admitted, perhaps of a cluster that has since been deleted.
    pub(super) async fn admit(
        &self,
        stored: Option<&ClusterSpec>,
        set: Option<&StatefulSet>,
    ) -> Outcome {
        let (spec, running) = (&self.owned.owner.spec, stored.filter(|_| set.is_some()));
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
        } else if spec.storage.ephemeral && stored.is_some_and(|it| !it.storage.ephemeral) {
            return refuse(format!(
                "an earlier Cluster {name} has left its volumes; choose another name, or delete them and the ConfigMap {name}-state"
            ));
        }
        self.check_secrets(spec).await?;
        self.check_objects(spec).await?;
        match (running, set) {
            (Some(running), Some(set)) if spec.nodes < running.nodes => {
                self.check_drain(spec.nodes, set).await
            }
            _ => Ok(()),
        }
    }

    async fn check_drain(&self, nodes: u32, set: &StatefulSet) -> Outcome {
        let survey = match self.known_link() {
            Some(link) => Survey::take(&link.client).await.ok(),
            None => None,
        };
        let is_whole = set.status.as_ref().is_some_and(|it| it.ready_replicas == Some(it.replicas));
        match survey.map(|mut survey| scaling::plan_drain(&mut survey, nodes)) {
            Some(Err(problem)) if problem.reason == Reason::Impossible => Err(problem),
            None if is_whole => Err(Problem::waiting("asking whether the nodes can be drained")),
            // A cluster that is down may need this very spec. The drain checks again when it can.
            _ => Ok(()),
        }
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
