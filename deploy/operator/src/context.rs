//! What the controllers share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use kube::core::DeserializeGuard;
use kube::runtime::reflector::Store;
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;

use crate::api::{Cluster, Topic};
use crate::link::Link;
use crate::problem::{Outcome, Problem};

pub(crate) struct Context {
    pub(crate) kube: kube::Client,
    pub(crate) resync: Duration,
    pub(crate) settle: Duration,
    pub(crate) default_image: String,
    pub(crate) topics: Store<DeserializeGuard<Topic>>,
    /// By namespace and cluster. A cluster's controller keeps its entry up to date.
    pub(crate) links: Mutex<HashMap<(String, String), Arc<Link>>>,
}

impl Context {
    /// For objects in the namespace of `neighbor`.
    pub(crate) fn api<K>(&self, neighbor: &impl Resource) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Api::namespaced(self.kube.clone(), &neighbor.namespace().unwrap_or_default())
    }

    /// The way to the cluster of that name beside `member`, or `None` if there is no such cluster.
    pub(crate) async fn link_if_any(
        &self,
        member: &impl Resource,
        cluster: &str,
    ) -> Outcome<Option<Arc<Link>>> {
        let key = (member.namespace().unwrap_or_default(), cluster.to_owned());
        let Some(found) = self.api::<Cluster>(member).get_metadata_opt(cluster).await? else {
            self.links.lock().remove(&key);
            return Ok(None);
        };
        let link = self.links.lock().get(&key).cloned();
        match link.filter(|link| link.cluster_uid == found.uid()) {
            Some(link) if link.is_down.load(Ordering::Relaxed) => {
                Err(Problem::waiting(format!("the Cluster {cluster} is down")))
            }
            Some(link) => Ok(Some(link)),
            None => Err(Problem::waiting(format!("the Cluster {cluster} has not started yet"))),
        }
    }

    pub(crate) async fn link(&self, member: &impl Resource, cluster: &str) -> Outcome<Arc<Link>> {
        let missing =
            || Problem::waiting(format!("there is no Cluster {cluster} in this namespace"));
        self.link_if_any(member, cluster).await?.ok_or_else(missing)
    }
}
