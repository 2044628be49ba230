//! One step from what a log has to what is declared.

use std::fmt;

use millstream_client::{Client, ConfigChange, ConfigResource, NewTopic};
use millstream_protocol::access::{Acl, Quota, QuotaScope};

use crate::{DeclaredTopic, Error, Password, Text};

/// It prints as a line of a difference.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the text of each describes it")]
pub enum Change {
    CreateTopic(String, DeclaredTopic),
    AddPartitions {
        topic: String,
        from: u32,
        to: u32,
    },
    /// With each config's value before and after. They change together, as some depend on others.
    Configure(String, Vec<(String, Option<Text>, Option<Text>)>),
    DeleteTopic(String),
    AddUser(String, Password),
    SetPassword(String, Password),
    DeleteUser(String),
    AddAcl(Acl),
    RemoveAcl(Acl),
    SetQuota {
        scope: QuotaScope,
        from: Quota,
        to: Quota,
    },
}

fn new_topic(name: &str, topic: &DeclaredTopic) -> NewTopic {
    let new = topic.partitions.into_iter().fold(NewTopic::new(name), NewTopic::partitions);
    let new = topic.replicas.into_iter().fold(new, NewTopic::replicas);
    topic.configs.iter().fold(new, |new, (name, Text(value))| new.config(name, value))
}

fn config_changes(configs: &[(String, Option<Text>, Option<Text>)]) -> Vec<ConfigChange> {
    let change = |(name, _, to): &(String, _, Option<Text>)| match to {
        Some(Text(value)) => ConfigChange::set(name, value),
        None => ConfigChange::unset(name),
    };
    configs.iter().map(change).collect()
}

impl Change {
    /// Asks the log whether it would take it, where the protocol can.
    pub(crate) async fn check(&self, client: &Client) -> Result<(), Error> {
        match self {
            Self::CreateTopic(name, topic) => client.check_new_topic(new_topic(name, topic)).await,
            Self::Configure(topic, configs) => {
                client
                    .check_config_changes(
                        &ConfigResource::Topic(topic.clone()),
                        config_changes(configs),
                    )
                    .await
            }
            _ => Ok(()),
        }
        .map_err(Error::Log)
    }

    /// Carries it out.
    pub async fn make(&self, client: &Client) -> Result<(), Error> {
        match self {
            Self::CreateTopic(name, topic) => {
                client.create_topic(new_topic(name, topic)).await.map(drop)
            }
            Self::AddPartitions { topic, to, .. } => client.grow_topic(topic, *to).await.map(drop),
            Self::Configure(topic, configs) => {
                client
                    .alter_configs(&ConfigResource::Topic(topic.clone()), config_changes(configs))
                    .await
            }
            Self::DeleteTopic(name) => client.delete_topic(name).await,
            Self::AddUser(name, Password(secret)) | Self::SetPassword(name, Password(secret)) => {
                client.set_password(name, secret.expose()).await
            }
            Self::DeleteUser(name) => client.delete_user(name).await,
            Self::AddAcl(acl) => client.add_acls(std::slice::from_ref(acl)).await,
            Self::RemoveAcl(acl) => client.remove_acls(std::slice::from_ref(acl)).await,
            Self::SetQuota { scope, to, .. } => client.set_quota(scope, *to).await,
        }
        .map_err(Error::Log)
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreateTopic(name, DeclaredTopic { partitions, replicas, configs }) => {
                let counts = [
                    partitions.map(|it| format!("partitions={it}")),
                    replicas.map(|it| format!("replicas={it}")),
                ];
                let configs = configs.iter().map(|(name, Text(value))| format!("{name}={value}"));
                write!(f, "+ topic {name}")?;
                counts
                    .into_iter()
                    .flatten()
                    .chain(configs)
                    .try_for_each(|setting| write!(f, " {setting}"))
            }
            Self::AddPartitions { topic, from, to } => {
                write!(f, "~ topic {topic}: partitions {from} -> {to}")
            }
            Self::Configure(topic, configs) => {
                let each = configs.iter().map(|(name, from, to)| {
                    let [from, to] = [from, to].map(|it| it.as_ref().map_or("default", |it| &it.0));
                    format!("{name} {from} -> {to}")
                });
                write!(f, "~ topic {topic}: {}", Vec::from_iter(each).join("; "))
            }
            Self::DeleteTopic(name) => write!(f, "- topic {name}, with its records"),
            Self::AddUser(name, _) => write!(f, "+ user {name}"),
            Self::SetPassword(name, _) => write!(f, "~ user {name}: a new password"),
            Self::DeleteUser(name) => write!(f, "- user {name}"),
            Self::AddAcl(acl) => write!(f, "+ acl {acl}"),
            Self::RemoveAcl(acl) => write!(f, "- acl {acl}"),
            Self::SetQuota { scope, from, to } if *from == Quota::default() => {
                write!(f, "+ quota of {scope}: {to}")
            }
            Self::SetQuota { scope, to, .. } if *to == Quota::default() => {
                write!(f, "- quota of {scope}")
            }
            Self::SetQuota { scope, from, to } => write!(f, "~ quota of {scope}: {from} -> {to}"),
        }
    }
}
