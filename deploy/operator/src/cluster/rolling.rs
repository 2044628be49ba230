//! Replacing the pods that are out of date, one at a time.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{ListParams, PostParams};
use millstream_client::Client;
use millstream_protocol::NodeId;
use serde_json::{Value, json};

use super::Site;
use super::safety::check_stop;
use crate::problem::{Outcome, Problem, Reason};

const MAX_LOG_CHARS: usize = 400;

/// The pods of the nodes that are to run, by id. One that does not exist is `None`.
pub(super) struct Pods {
    pods: Vec<Option<Pod>>,
    /// Unknown until the StatefulSet's controller has seen the latest change.
    revision: Option<String>,
}

fn readiness(pod: &Pod) -> Option<&PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == "Ready")
}

fn is_ready(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none()
        && readiness(pod).is_some_and(|it| it.status == "True")
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.iter().flat_map(|it| it.container_statuses.iter().flatten())
}

fn has_started(pod: &Pod) -> bool {
    containers(pod).any(|it| it.name == "millstream" && it.started == Some(true))
}

/// What Kubernetes says is wrong with a pod.
fn trouble(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let unplaced = status
        .conditions
        .iter()
        .flatten()
        .find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let of_container = containers(pod).find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let log =
            container.last_state.as_ref().and_then(|it| it.terminated.as_ref()?.message.as_deref());
        log.and_then(|it| it.lines().next_back())
            .or(waiting.message.as_deref())
            .or(waiting.reason.as_deref())
    });
    let text = of_container.or(unplaced.and_then(|it| it.message.as_deref()))?;
    Some(text.chars().take(MAX_LOG_CHARS).collect())
}

impl Pods {
    fn each(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Pod)> {
        self.pods
            .iter()
            .enumerate()
            .filter_map(|(id, pod)| Some((NodeId(id as u32), pod.as_ref()?)))
    }

    pub(super) fn ready(&self) -> u32 {
        self.each().filter(|(_, pod)| is_ready(pod)).count() as u32
    }

    /// The last comes first.
    fn outdated(&self) -> impl Iterator<Item = (NodeId, &Pod)> {
        self.each().rev().filter(|(_, pod)| {
            let own = pod.labels().get("controller-revision-hash");
            pod.metadata.deletion_timestamp.is_none()
                && self.revision.as_ref().is_some_and(|it| own != Some(it))
        })
    }

    /// Whether the new spec is in doubt: a pod that has it is failing, or has yet to be made. A pod
    /// with the old one that has crashed is then better left to start again as it was.
    fn may_be_the_spec(&self) -> bool {
        self.pods.iter().enumerate().any(|(id, pod)| match pod {
            Some(pod) if pod.metadata.deletion_timestamp.is_none() => {
                let is_outdated = self.outdated().any(|(it, _)| it.0 as usize == id);
                let has_crashed = containers(pod).any(|it| it.restart_count > 0);
                !is_outdated && !is_ready(pod) && (has_crashed || trouble(pod).is_some())
            }
            _ => true,
        })
    }

    /// When the last of them became ready.
    fn ready_since(&self) -> Option<Timestamp> {
        self.each()
            .filter_map(|(_, pod)| Some(readiness(pod)?.last_transition_time.as_ref()?.0))
            .max()
    }

    /// Adds what is wrong with a pod, which may be why `problem` lasts.
    pub(super) fn explain(&self, mut problem: Problem) -> Problem {
        if let Some((id, cause)) = self.each().find_map(|(id, pod)| Some((id, trouble(pod)?))) {
            problem.message += &format!("; node {id} is not ready: {cause}");
        }
        problem
    }

    /// It names one pod that is not ready, with its cause if any has one.
    pub(super) fn check_ready(&self) -> Outcome {
        let unready =
            self.pods.iter().enumerate().filter(|(_, pod)| !pod.as_ref().is_some_and(is_ready));
        let causes = unready.map(|(id, pod)| (id, pod.as_ref().and_then(trouble)));
        let reason =
            if self.outdated().next().is_some() { Reason::Rolling } else { Reason::Waiting };
        match causes.min_by_key(|(_, cause)| cause.is_none()) {
            Some((id, Some(cause))) => {
                Err(Problem::new(reason, format!("node {id} is not ready: {cause}")))
            }
            Some((id, None)) => Err(Problem::new(reason, format!("node {id} is not ready"))),
            None => Ok(()),
        }
    }
}

impl Site<'_> {
    /// From the API server and not from a cache, which might not know of the last eviction.
    pub(super) async fn pods(&self, set: &StatefulSet, nodes: u32) -> Outcome<Pods> {
        let selector = self.names.node_selector();
        let api = self.owned.context.api::<Pod>(self.owned.owner);
        let mut listed = api.list(&ListParams::default().labels(&selector)).await?.items;
        listed.retain(|pod| {
            pod.owner_references().iter().any(|it| Some(&it.uid) == set.metadata.uid.as_ref())
        });
        let status =
            set.status.as_ref().filter(|it| it.observed_generation == set.metadata.generation);
        Ok(Pods {
            pods: (0..nodes)
                .map(|id| listed.iter().find(|it| it.name_any() == self.names.part(id)).cloned())
                .collect(),
            revision: status.and_then(|it| it.update_revision.clone()),
        })
    }

    /// Replaces an outdated pod that is not ready, without waiting for the others: the new spec may be
    /// what mends it.
    pub(super) async fn replace_broken(
        &self,
        pods: &Pods,
        client: &Client,
        allows_downtime: bool,
    ) -> Outcome {
        if pods.may_be_the_spec() {
            return Ok(());
        }
        for (node, pod) in pods.outdated().filter(|(_, pod)| !is_ready(pod)) {
            // Its probe may fail while it still counts for some partition. While the cluster does
            // not answer, that is ruled out only for a pod that is not running, or still starting.
            let may_go = match check_stop(client, node, allows_downtime).await {
                Err(problem) => problem.reason != Reason::Blocked && !has_started(pod),
                Ok(()) => true,
            };
            if may_go {
                return self.evict(node, pod).await;
            }
        }
        Ok(())
    }

    pub(super) async fn roll(
        &self,
        pods: &Pods,
        client: &Client,
        allows_downtime: bool,
    ) -> Outcome {
        pods.check_ready()?;
        if pods.revision.is_none() {
            return Err(Problem::waiting("Kubernetes has not seen the change yet"));
        }
        // The controller goes last, so that there is one election.
        let controller = client.describe_quorum().await?.leader;
        let Some((node, pod)) = pods.outdated().min_by_key(|(node, _)| Some(*node) == controller)
        else {
            return Ok(());
        };
        check_stop(client, node, allows_downtime).await?;
        if pods.ready_since().is_some_and(|it| Timestamp::now() < it + self.owned.context.settle) {
            return Err(Problem::new(
                Reason::Rolling,
                format!("node {node} restarts once the others have settled"),
            ));
        }
        self.evict(node, pod).await
    }

    /// An eviction heeds the disruption budget, so it cannot cross one by a machine's drain.
    async fn evict(&self, node: NodeId, pod: &Pod) -> Outcome {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": pod.name_any() },
            "deleteOptions": { "preconditions": { "uid": pod.uid() } },
        });
        let api = self.owned.context.api::<Pod>(self.owned.owner);
        let message = match api
            .create_subresource::<_, Value>(
                "eviction",
                &pod.name_any(),
                &PostParams::default(),
                &eviction,
            )
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 429 => {
                format!("node {node} waits for the disruption budget")
            }
            evicted => evicted.map(|_| format!("restarting node {node}"))?,
        };
        Err(Problem::new(Reason::Rolling, message))
    }
}
