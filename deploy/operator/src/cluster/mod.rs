//! Keeping a cluster's nodes and workers as declared.

mod admission;
mod certificates;
mod names;
mod objects;
mod pods;
mod record;
mod renewal;
mod rolling;
mod safety;
mod scaling;
mod template;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Secret};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ListParams;
use millstream_resources::{Grant, Text};
use millstream_security::random_token;

use self::names::{Names, WORKER_PORT};
use self::record::Record;
use crate::api::{Cluster, ClusterDetails, ClusterSpec, ClusterStatus};
use crate::context::Context;
use crate::controller::Managed;
use crate::drift;
use crate::link::{Access, Link, WorkerAccess};
use crate::login::Login;
use crate::owned::{Fate, MANAGER, OWN_LABEL, Owned, entries};
use crate::problem::{Outcome, Problem};
use crate::topic::adoption;

pub(crate) const WORKER_USER: &str = "millstream-workers";

/// One cluster, during one pass.
struct Site<'a> {
    owned: Owned<'a, Cluster>,
    names: Names,
}

/// Kept volumes are of no use without the password and the voters that go with them.
fn fate_of_data(spec: &ClusterSpec) -> Fate {
    if spec.storage.ephemeral { Fate::Deleted } else { Fate::Kept }
}

impl Managed for Cluster {
    type Details = ClusterDetails;

    fn status(&self) -> Option<&ClusterStatus> {
        self.status.as_ref()
    }

    async fn reconcile(&self, context: &Context, details: &mut ClusterDetails) -> Outcome {
        let site = Site { owned: Owned { context, owner: self }, names: Names::of(self) };
        let stored = site.owned.get::<ConfigMap>(&site.names.part("state")).await?;
        let stored = stored.as_ref().map(Record::read).transpose()?;
        let set = site.owned.get::<StatefulSet>(&site.names.cluster).await?;
        let admitted = match &stored {
            Some(stored) if set.is_some() && stored.spec == self.spec => Ok(()),
            _ => site.admit(stored.as_ref().map(|it| &it.spec), set.as_ref()).await,
        };
        let is_new = stored.is_none() && set.is_none();
        let mut record = match (&admitted, stored) {
            (Ok(()), Some(stored)) => Record { spec: self.spec.clone(), ..stored },
            (Ok(()), None) => {
                let nodes = set.and_then(|it| it.spec?.replicas).filter(|it| *it > 0);
                Record::new(self.spec.clone(), nodes.map_or(self.spec.nodes, |it| it as u32))
            }
            // Its certificates still need renewing, and its topics a way to it.
            (Err(_), Some(stored)) if set.is_some() => stored,
            (Err(_), _) => return admitted,
        };
        record.nodes = record.nodes.max(record.spec.nodes);
        // A drain that is called off leaves nodes that need their share again.
        record.balanced_nodes = record.balanced_nodes.min(record.spec.nodes);
        let kept = site.keep(record, is_new, details).await;
        admitted.and(kept)
    }

    fn needs_clean_up(&self) -> bool {
        self.spec.delete_data
    }

    /// Nothing ties the data to anything before this, so only deleting this very spec deletes it.
    async fn clean_up(&self, context: &Context) -> Outcome {
        let (owned, names) = (Owned { context, owner: self }, Names::of(self));
        if !owned.has::<ConfigMap>(&names.part("state")).await? {
            return Ok(());
        }
        let own = ListParams::default()
            .labels(&format!("{OWN_LABEL}={MANAGER},{}", names.node_selector()));
        for claim in context.api::<PersistentVolumeClaim>(self).list_metadata(&own).await? {
            owned.tie::<PersistentVolumeClaim>(&claim.name_any()).await?;
        }
        for secret in ["admin", "ca", "tls", "workers-tls"].map(|it| names.part(it)) {
            if owned.has::<Secret>(&secret).await? {
                owned.tie::<Secret>(&secret).await?;
            }
        }
        owned.tie::<ConfigMap>(&names.part("state")).await
    }
}

impl Site<'_> {
    async fn keep(
        &self,
        mut record: Record,
        is_new: bool,
        details: &mut ClusterDetails,
    ) -> Outcome {
        let spec = record.spec.clone();
        let access = self.apply_secrets(&record, is_new, details).await?;
        self.save(&record).await?;
        let set = self.apply_nodes(&spec, record.nodes).await?;
        let pods = self.pods(&set, record.nodes).await?;
        (details.bootstrap, details.ready_nodes) = (Some(access.bootstrap.clone()), pods.ready());

        let known = self.known_link();
        let link = match known.clone().filter(|it| it.access == access) {
            Some(link) => link,
            None => Arc::new(Link::new(self.owned.owner.uid(), access)?),
        };
        if known.is_some() {
            self.publish(&link);
        }
        self.replace_broken(&pods, &link.client, spec.allow_downtime).await?;
        // What is wrong with a pod says more than that the cluster does not answer.
        let nodes = match (pods.ready(), pods.check_ready()) {
            (0, Err(problem)) => Err(problem),
            (_, ready) => {
                link.client.describe_cluster().await.map_err(|it| ready.err().unwrap_or(it.into()))
            }
        };
        link.is_down.store(nodes.is_err(), Ordering::Relaxed);
        // A topic that is made before then would get too few replicas.
        if nodes?.brokers.len() < record.voters.len() {
            return Err(Problem::waiting("not every voter has joined yet"));
        }
        self.publish(&link);

        let workers = self.keep_workers(&spec, &link).await;
        let adopted = match spec.adopt_topics {
            true => adoption::adopt(self.owned.context, self.owned.owner, &link.client).await,
            false => Ok(()),
        };
        let before = record.clone();
        let scaled = scaling::step(&link, &mut record).await;
        if record != before {
            self.save(&record).await?;
        }
        scaled.map_err(|problem| pods.explain(problem))?;
        self.roll(&pods, &link.client, spec.allow_downtime).await?;
        workers.and(adopted)
    }

    fn known_link(&self) -> Option<Arc<Link>> {
        let link = self.owned.context.links.lock().get(&self.names.key()).cloned();
        link.filter(|it| it.cluster_uid == self.owned.owner.uid())
    }

    fn publish(&self, link: &Arc<Link>) {
        self.owned.context.links.lock().insert(self.names.key(), link.clone());
    }

    async fn save(&self, record: &Record) -> Outcome {
        let (name, map) = (self.names.part("state"), record.config_map(&self.names));
        self.owned.apply::<ConfigMap>(&name, fate_of_data(&record.spec), map).await.map(drop)
    }

    async fn apply_secrets(
        &self,
        record: &Record,
        is_new: bool,
        details: &mut ClusterDetails,
    ) -> Outcome<Access> {
        let (Self { owned, names }, spec) = (self, &record.spec);
        let (nodes, bootstrap) = (self.node_certificate(spec).await?, names.bootstrap());
        details.certificate_expires =
            Timestamp::from_second(nodes.expires).ok().map(|it| it.to_string());

        let stored = owned.get::<Secret>(&names.part("admin")).await?;
        let user = match stored.as_ref().and_then(|it| entries(it).get("username").copied()) {
            Some(user) => user.into(),
            None if is_new => "admin".into(),
            // A node adds its admin only if that name is missing, and the old password is lost.
            None => format!("admin-{:.6}", random_token()),
        };
        let admin = Login::of(&user, stored.as_ref())?;
        let secret = admin.secret(&bootstrap, &nodes.ca);
        owned
            .rewrite_secret(&names.part("admin"), fate_of_data(spec), stored.as_ref(), secret)
            .await?;

        let mut workers = None;
        if spec.workers.is_some() {
            let name = names.part("workers");
            let stored = owned.get(&name).await?;
            let login = Login::of(WORKER_USER, stored.as_ref())?;
            let secret = login.secret(&bootstrap, &nodes.ca);
            owned.rewrite_secret(&name, Fate::Deleted, stored.as_ref(), secret).await?;
            let url = format!("https://{}:{WORKER_PORT}", names.host(&name));
            workers =
                Some(WorkerAccess { url, ca: self.worker_certificate(spec).await?.ca, login });
        }
        Ok(Access {
            addresses: record.addresses(names),
            bootstrap,
            ca: nodes.ca,
            admin,
            throttle: spec.throttle,
            workers,
        })
    }

    /// Their user may do anything with records, and nothing with users or nodes.
    async fn keep_workers(&self, spec: &ClusterSpec, link: &Link) -> Outcome {
        if let Some(WorkerAccess { login, .. }) = &link.access.workers {
            let (every, allow) =
                (Some("*".to_owned()), |operations: &str| Some(Text(operations.into())));
            let acls = [
                Grant {
                    allow: allow("all"),
                    topic: every.clone(),
                    group: every.clone(),
                    transactional_id: every,
                    ..Grant::default()
                },
                Grant { allow: allow("describe"), cluster: true, ..Grant::default() },
            ];
            drift::make(&link.client, login.changes(&link.client, &acls, None).await?).await?;
        }
        match self.apply_workers(spec).await? {
            Some(deployment) => check_rolled_out(&deployment),
            None => Ok(()),
        }
    }
}

fn check_rolled_out(Deployment { metadata, spec, status }: &Deployment) -> Outcome {
    let wanted = spec.as_ref().and_then(|it| it.replicas).unwrap_or(0);
    let status = status.as_ref().filter(|it| it.observed_generation == metadata.generation);
    let counts = status
        .map(|it| [it.replicas, it.updated_replicas, it.ready_replicas].map(|it| it.unwrap_or(0)));
    match counts == Some([wanted; 3]) {
        true => Ok(()),
        false => Err(Problem::waiting("not every worker is ready")),
    }
}
