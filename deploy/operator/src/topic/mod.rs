//! Keeping a topic as declared.

pub(crate) mod adoption;

use kube::ResourceExt;
use millstream_client::{Client, ErrorKind, TopicMetadata};
use millstream_placement::{Goal, Survey, throttle};
use millstream_resources::{Change, DeclaredTopic, Plan};

use crate::api::{Topic, TopicDetails, TopicStatus};
use crate::context::Context;
use crate::controller::{Managed, declared_twice};
use crate::drift;
use crate::link::Link;
use crate::problem::{Outcome, Problem, Reason};

impl Topic {
    fn name_in_log(&self) -> String {
        self.spec.name.clone().unwrap_or_else(|| self.name_any())
    }

    /// All but a change of replicas, which moves data.
    async fn changes(&self, client: &Client) -> Outcome<Vec<Change>> {
        let name = self.name_in_log();
        let described = describe(client, &name).await?;
        if name.starts_with("__") {
            return Err(Problem::impossible(format!(
                "{name} would be one of the brokers' own topics"
            )));
        }
        if let Some(replicas) = self.spec.replicas {
            check_room(client, replicas, described.as_ref()).await?;
        }
        let present = match &described {
            Some(topic) => Some(current(client, topic).await?),
            None => None,
        };
        let wanted = DeclaredTopic {
            partitions: self.spec.partitions,
            replicas: self.spec.replicas.filter(|_| present.is_none()),
            configs: self.spec.configs.clone(),
        };
        let Plan { changes, removals, .. } =
            Plan::for_topic(client, &name, present, wanted).await?;
        match removals.first() {
            // A default can delete records, and this resource's author may not know of the config.
            Some(Change::Configure(_, configs)) if !self.has_applied() => {
                let each = configs
                    .iter()
                    .filter_map(|(name, value, _)| Some(format!("{name}: {}", value.as_ref()?.0)));
                Err(Problem::impossible(format!(
                    "the topic exists, with configs that this resource would reset; add them to it first: {}",
                    Vec::from_iter(each).join(", ")
                )))
            }
            _ => Ok([changes, removals].concat()),
        }
    }

    async fn set_replicas(&self, link: &Link, count: u16, details: &mut TopicDetails) -> Outcome {
        let (name, _planning) = (self.name_in_log(), link.planning.lock().await);
        let moving = link.client.list_reassignments().await?;
        let survey = Survey::take(&link.client).await?;
        let plan = survey.plan(|it| *it.name == name, |_, _| count.into(), Goal::FewestCopies);
        let is_moving = moving.keys().any(|partition| *partition.topic == name);
        let planned = survey.topics.iter().find(|it| *it.name == name);
        // The moves of a node's drain leave the count as it is.
        if planned.is_some_and(|it| has_replicas(it, count))
            && (!is_moving || drift::has_settled(self))
        {
            return Ok(());
        }
        if !is_moving {
            link.begin_moves(&survey, &plan?).await?;
            drift::note(
                self,
                &mut details.last_drift,
                vec![format!("~ topic {name}: replicas -> {count}")],
            );
        }
        Err(Problem::new(Reason::Scaling, format!("its partitions are going to {count} replicas")))
    }
}

impl Managed for Topic {
    type Details = TopicDetails;

    fn status(&self) -> Option<&TopicStatus> {
        self.status.as_ref()
    }

    fn target(&self) -> Option<(&str, String)> {
        Some((&self.spec.cluster, self.name_in_log()))
    }

    fn is_follower(&self) -> bool {
        adoption::is_unedited(self)
    }

    async fn reconcile(&self, context: &Context, details: &mut TopicDetails) -> Outcome {
        let link = context.link(self, &self.spec.cluster).await?;
        if !self.is_follower() {
            let changes =
                drift::find(self, &mut details.last_drift, || self.changes(&link.client)).await?;
            drift::make(&link.client, changes).await?;
        }
        let described = describe(&link.client, &self.name_in_log()).await?;
        details.partitions = described.as_ref().map(TopicMetadata::partition_count);
        details.replicas =
            described.iter().flat_map(|it| &it.partitions).map(|it| it.replicas.len() as u16).min();
        match (described, self.spec.replicas) {
            (described, _) if self.is_follower() => {
                adoption::follow(context, &link.client, self, described).await
            }
            (None, _) => Err(Problem::waiting("the topic is being created")),
            (Some(topic), Some(count)) if !has_replicas(&topic, count) => {
                self.set_replicas(&link, count, details).await
            }
            _ => Ok(()),
        }
    }

    async fn give_way(&self, context: &Context, rival: &str) -> Outcome {
        match self.is_follower() {
            true => adoption::withdraw(context, self).await,
            false => Err(declared_twice::<Self>(rival)),
        }
    }

    fn needs_clean_up(&self) -> bool {
        self.spec.delete_data
    }

    async fn clean_up(&self, context: &Context) -> Outcome {
        // A resource that was refused from the start has no say over a topic of its name.
        if self.has_applied()
            && let Some(link) = context.link_if_any(self, &self.spec.cluster).await?
            && describe(&link.client, &self.name_in_log()).await?.is_some()
        {
            drift::make(&link.client, vec![Change::DeleteTopic(self.name_in_log())]).await?;
        }
        Ok(())
    }
}

async fn describe(client: &Client, name: &str) -> Outcome<Option<TopicMetadata>> {
    match client.describe_topic(name).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// Without the configs that throttle a move, which come and go.
async fn current(client: &Client, topic: &TopicMetadata) -> Outcome<DeclaredTopic> {
    let mut current = DeclaredTopic::current(client, topic).await?;
    current.configs.retain(|name, _| !throttle::REPLICAS.contains(&name.as_str()));
    Ok(current)
}

fn has_replicas(topic: &TopicMetadata, count: u16) -> bool {
    topic.partitions.iter().all(|it| it.replicas.len() == usize::from(count))
}

async fn check_room(client: &Client, replicas: u16, topic: Option<&TopicMetadata>) -> Outcome {
    if topic.is_some_and(|it| has_replicas(it, replicas)) {
        return Ok(());
    }
    let nodes = client.describe_cluster().await?.brokers;
    match (nodes.len(), nodes.iter().filter(|it| !it.is_fenced).count()) {
        (all, _) if all < replicas.into() => Err(Problem::impossible(format!(
            "{replicas} replicas need as many nodes, and the cluster has {all}"
        ))),
        (_, up) if up < replicas.into() && topic.is_none() => Err(Problem::waiting(format!(
            "{replicas} replicas need as many nodes, and {up} are running"
        ))),
        _ => Ok(()),
    }
}
