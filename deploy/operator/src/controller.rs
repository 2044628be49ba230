//! The loop around each kind of resource: rivals, finalizers, the status and when to look again.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::core::DeserializeGuard;
use kube::runtime::controller::{Action, Config, Controller, Error};
use kube::runtime::reflector::Store;
use kube::runtime::watcher;
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::timeout;
use tracing::Instrument;

use crate::api::{Condition, Status};
use crate::context::Context;
use crate::problem::{Outcome, Problem, Reason};

const FINALIZER: &str = "millstream.io/clean-up";
const MAX_AT_ONCE: u16 = 8;
/// How soon to look again at a resource that is on its way.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// A pass only takes steps that the next can finish, so one that hangs can be dropped.
const PASS_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_MESSAGE_CHARS: usize = 2000;

pub(crate) trait Managed:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    type Details: Clone + Debug + Default + PartialEq + Serialize + Send + Sync;

    fn status(&self) -> Option<&Status<Self::Details>>;

    /// Takes the next steps towards the spec, and succeeds once it is met.
    fn reconcile(
        &self,
        context: &Context,
        details: &mut Self::Details,
    ) -> impl Future<Output = Outcome> + Send;

    /// Its cluster and its name there, which only one resource can have.
    fn target(&self) -> Option<(&str, String)> {
        None
    }

    /// Whether it only mirrors its target, and so gives way to any other resource.
    fn is_follower(&self) -> bool {
        false
    }

    /// In place of `reconcile`, while the resource called `rival` has the better claim to its target.
    fn give_way(&self, _: &Context, rival: &str) -> impl Future<Output = Outcome> + Send {
        std::future::ready(Err(declared_twice::<Self>(rival)))
    }

    fn needs_clean_up(&self) -> bool {
        false
    }

    fn clean_up(&self, _: &Context) -> impl Future<Output = Outcome> + Send {
        async { Ok(()) }
    }

    /// Whether its target has ever been as it says, and so is its own.
    fn has_applied(&self) -> bool {
        self.status().is_some_and(|status| status.applied_generation.is_some())
    }
}

pub(crate) fn declared_twice<K: Managed>(rival: &str) -> Problem {
    Problem::impossible(format!(
        "the {} {rival} declares the same one; delete either",
        K::kind(&())
    ))
}

pub(crate) fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

/// The guard keeps one resource that does not parse from stopping the watch of all.
pub(crate) fn watch<K: Managed>(
    kube: &kube::Client,
    everywhere: bool,
) -> Controller<DeserializeGuard<K>> {
    let api =
        if everywhere { Api::all(kube.clone()) } else { Api::default_namespaced(kube.clone()) };
    Controller::new(api, watcher::Config::default())
        .with_config(
            Config::default().concurrency(MAX_AT_ONCE).debounce(Duration::from_millis(100)),
        )
        .shutdown_on_signal()
}

pub(crate) async fn run<K: Managed>(
    controller: Controller<DeserializeGuard<K>>,
    context: &Arc<Context>,
) {
    let store = controller.store();
    let reconcile = move |resource: Arc<DeserializeGuard<K>>, context: Arc<Context>| {
        let (store, namespace) = (store.clone(), resource.namespace().unwrap_or_default());
        let span = tracing::info_span!("", "{} {namespace}/{}", K::kind(&()), resource.name_any());
        async move { pass(&resource, &store, &context).await }.instrument(span)
    };
    let retry = |_, _: &kube::Error, _| Action::requeue(PROGRESS_INTERVAL);
    let mut outcomes = std::pin::pin!(controller.run(reconcile, retry, context.clone()));
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            // The resource has gone, or changed since it was read.
            Ok(_) | Err(Error::ObjectNotFound(_)) => {}
            Err(Error::ReconcilerFailed(kube::Error::Api(status), _))
                if matches!(status.code, 404 | 409) => {}
            Err(Error::ReconcilerFailed(error, name)) => tracing::warn!("{name}: {error}"),
            Err(Error::QueueError(error)) => {
                tracing::warn!("cannot watch {}: {error}", K::plural(&()))
            }
            Err(other) => tracing::warn!("{other}"),
        }
    }
}

async fn pass<K: Managed>(
    guarded: &DeserializeGuard<K>,
    store: &Store<DeserializeGuard<K>>,
    context: &Context,
) -> Result<Action, kube::Error> {
    let (api, generation) =
        (context.api::<DeserializeGuard<K>>(guarded), guarded.meta().generation);
    let resource = match &guarded.0 {
        Ok(resource) => resource,
        Err(invalid) => return report_unreadable(&api, guarded, &invalid.error).await,
    };
    let before = resource.status().cloned().unwrap_or_default();
    let (mut status, rival) = (before.clone(), rival_of(resource, store));
    let is_deleted = resource.meta().deletion_timestamp.is_some();
    if !is_deleted && has_finalizer(resource) != resource.needs_clean_up() {
        // The change brings another pass.
        return set_finalizer(&api, resource, resource.needs_clean_up()).await;
    }
    let work = async {
        match &rival {
            None if is_deleted && resource.needs_clean_up() => resource.clean_up(context).await,
            _ if is_deleted => Ok(()),
            Some(rival) => resource.give_way(context, rival).await,
            None => resource.reconcile(context, &mut status.details).await,
        }
    };
    let late = |_| Err(Problem::failed(format!("no answer within {PASS_TIMEOUT:?}")));
    let outcome = timeout(PASS_TIMEOUT, work).await.unwrap_or_else(late);
    if is_deleted && outcome.is_ok() {
        return set_finalizer(&api, resource, false).await;
    }
    status.observed_generation = generation;
    if outcome.is_ok() {
        status.applied_generation = generation;
    }
    status.conditions = vec![condition(&outcome, generation, before.conditions.first())];
    if status != before {
        let patch =
            Patch::Merge(json!({ "metadata": { "uid": resource.uid() }, "status": status }));
        api.patch_status(&resource.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(Action::requeue(match outcome {
        Err(problem) if problem.reason != Reason::Impossible => {
            PROGRESS_INTERVAL.min(context.resync)
        }
        _ => context.resync,
    }))
}

/// Another resource with a better claim to the same target. Any is better than one being deleted.
fn rival_of<K: Managed>(resource: &K, store: &Store<DeserializeGuard<K>>) -> Option<String> {
    let (target, namespace) = (resource.target()?, &resource.meta().namespace);
    let rank = |it: &K| {
        let is_deleted = it.meta().deletion_timestamp.is_some();
        (it.is_follower(), is_deleted, !it.has_applied(), it.creation_timestamp(), it.name_any())
    };
    let all = store.state();
    let others = all.iter().filter_map(|it| it.0.as_ref().ok()).filter(|it| {
        it.meta().namespace == *namespace
            && it.uid() != resource.uid()
            && it.target().as_ref() == Some(&target)
    });
    others.min_by_key(|it| rank(it)).filter(|it| rank(it) < rank(resource)).map(K::name_any)
}

fn has_finalizer(resource: &impl Resource) -> bool {
    resource.finalizers().iter().any(|it| it == FINALIZER)
}

async fn set_finalizer<K: Managed>(
    api: &Api<DeserializeGuard<K>>,
    resource: &K,
    is_wanted: bool,
) -> Result<Action, kube::Error> {
    if has_finalizer(resource) != is_wanted {
        let others = resource.finalizers().iter().map(String::as_str).filter(|it| *it != FINALIZER);
        let finalizers = Vec::from_iter(others.chain(is_wanted.then_some(FINALIZER)));
        let metadata =
            json!({ "resourceVersion": resource.resource_version(), "finalizers": finalizers });
        api.patch(
            &resource.name_any(),
            &PatchParams::default(),
            &Patch::Merge(json!({ "metadata": metadata })),
        )
        .await?;
    }
    Ok(Action::await_change())
}

/// It cannot know the earlier condition, so it writes one that is the same each time.
async fn report_unreadable<K: Managed>(
    api: &Api<DeserializeGuard<K>>,
    resource: &DeserializeGuard<K>,
    error: &str,
) -> Result<Action, kube::Error> {
    let generation = resource.meta().generation;
    let mut condition = condition(&Err(Problem::impossible(error)), generation, None);
    let changes = resource.managed_fields().iter().filter(|it| it.subresource.is_none());
    if let Some(changed) = changes.filter_map(|it| it.time.as_ref()).max() {
        condition.last_transition_time = changed.0.to_string();
    }
    let status =
        json!({ "status": { "observedGeneration": generation, "conditions": [condition] } });
    api.patch_status(&resource.name_any(), &PatchParams::default(), &Patch::Merge(status)).await?;
    Ok(Action::await_change())
}

fn condition(outcome: &Outcome, generation: Option<i64>, before: Option<&Condition>) -> Condition {
    let (status, reason, message) = match outcome {
        Ok(()) => ("True", "Ready".into(), String::new()),
        Err(Problem { reason, message }) => {
            ("False", format!("{reason:?}"), message.chars().take(MAX_MESSAGE_CHARS).collect())
        }
    };
    if before.is_none_or(|it| (&it.reason, &it.message) != (&reason, &message)) {
        tracing::info!("{reason} {}", message.escape_debug());
    }
    Condition {
        r#type: "Ready".into(),
        last_transition_time: before
            .filter(|it| it.status == status)
            .map_or_else(now, |it| it.last_transition_time.clone()),
        status: status.into(),
        reason,
        message,
        observed_generation: generation,
    }
}
