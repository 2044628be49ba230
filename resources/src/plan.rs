//! The difference between a declaration and a log.

use std::collections::{BTreeMap, BTreeSet};

use millstream_client::{Client, Login};
use millstream_cluster::config::{ConfigLevel, check_config};
use millstream_protocol::ErrorCode;
use millstream_protocol::access::{
    Acl, Permission, Quota, QuotaName, QuotaScope, ResourceKind, ScramMechanism, check_user_name,
};

use crate::current::{self, is_managed_elsewhere};
use crate::{
    Change, Declared, DeclaredQuota, DeclaredTopic, DeclaredUser, Error, Grant, Text, invalid,
};

/// What would bring a log to a declaration.
#[derive(Debug, Default)]
pub struct Plan {
    /// What is declared and missing or different.
    pub changes: Vec<Change>,
    /// What the log has and the declaration lacks. Make these last, and only when asked to.
    pub removals: Vec<Change>,
    /// What could not be compared.
    pub remarks: Vec<String>,
}

impl Plan {
    /// Changes nothing, and refuses a declaration that cannot be met.
    pub async fn make(client: &Client, declared: &Declared) -> Result<Self, Error> {
        let mut plan = Self::default();
        if let Some(topics) = &declared.topics {
            plan.compare_topics(client, topics).await?;
        }
        if let Some(users) = &declared.users {
            plan.compare_users(client, users).await?;
        }
        if let Some(grants) = &declared.acls {
            plan.compare_acls(client, grants).await?;
        }
        if let Some(quotas) = &declared.quotas {
            plan.compare_quotas(client, quotas).await?;
        }
        plan.check(client).await?;
        // The caller's next connection would fail with its old password.
        plan.changes.sort_by_key(
            |it| matches!(it, Change::SetPassword(name, _) if client.user() == Some(name)),
        );
        // Topics go first and ACLs last, while the caller still has its rights.
        plan.removals.sort_by_key(|it| matches!(it, Change::RemoveAcl(_)));
        Ok(plan)
    }

    /// The same for one topic, which is `present` or missing.
    pub async fn for_topic(
        client: &Client,
        name: &str,
        present: Option<DeclaredTopic>,
        wanted: DeclaredTopic,
    ) -> Result<Self, Error> {
        let mut plan = Self::default();
        plan.compare_topic(name, present, wanted)?;
        plan.check(client).await?;
        Ok(plan)
    }

    /// The same, with no removals but those of this user: its login, its ACLs and its own quota.
    pub async fn for_user(client: &Client, name: &str, declared: &Declared) -> Result<Self, Error> {
        let own = QuotaScope::new(Some(QuotaName::Named(name.into())), None);
        let mut plan = Self::make(client, declared).await?;
        plan.removals.retain(|removal| match removal {
            Change::DeleteUser(user) => user == name,
            Change::RemoveAcl(acl) => acl.user() == name,
            Change::SetQuota { scope, .. } => *scope == own,
            _ => false,
        });
        Ok(plan)
    }

    async fn check(&self, client: &Client) -> Result<(), Error> {
        for change in &self.changes {
            change.check(client).await?;
        }
        Ok(())
    }

    async fn compare_topics(
        &mut self,
        client: &Client,
        wanted: &BTreeMap<String, Option<DeclaredTopic>>,
    ) -> Result<(), Error> {
        let listed = client.list_topics().await?;
        let (known, others): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|it| wanted.contains_key(&*it.name));
        let mut present = current::topics(client, known).await?;
        for (name, topic) in wanted {
            self.compare_topic(name, present.remove(name), topic.clone().unwrap_or_default())?;
        }
        let surplus = others.into_iter().filter(|it| !is_managed_elsewhere(&it.name));
        self.removals.extend(surplus.map(|it| Change::DeleteTopic(it.name.to_string())));
        Ok(())
    }

    fn compare_topic(
        &mut self,
        name: &str,
        present: Option<DeclaredTopic>,
        wanted: DeclaredTopic,
    ) -> Result<(), Error> {
        let Some(mut present) = present else {
            self.changes.push(Change::CreateTopic(name.into(), wanted));
            return Ok(());
        };
        if let Some((from, to)) =
            present.replicas.zip(wanted.replicas).filter(|(from, to)| from != to)
        {
            return Err(invalid(format!(
                "topic {name} has {from} replicas, not {to}; that moves data, so do it first with `millstream topic alter {name} --replicas {to}`"
            )));
        }
        match present.partitions.zip(wanted.partitions) {
            Some((from, to)) if to < from => {
                return Err(invalid(format!(
                    "topic {name} has {from} partitions, and cannot go back to {to}"
                )));
            }
            Some((from, to)) if to > from => {
                self.changes.push(Change::AddPartitions { topic: name.into(), from, to })
            }
            _ => {}
        }
        // A broker may store another spelling of the same value.
        let usual = |config: &str, Text(value): &Text| {
            check_config(ConfigLevel::Topic, config, value).unwrap_or(value.clone())
        };
        let differing = wanted.configs.into_iter().filter_map(|(config, to)| {
            let from = present.configs.remove(&config);
            from.as_ref()
                .is_none_or(|from| usual(&config, from) != usual(&config, &to))
                .then_some((config, from, Some(to)))
        });
        let set = Vec::from_iter(differing);
        // Going back to a default can delete records, so it counts as a removal.
        let reset = Vec::from_iter(
            present.configs.into_iter().map(|(config, from)| (config, Some(from), None)),
        );
        for (list, configs) in [(&mut self.changes, set), (&mut self.removals, reset)] {
            list.extend((!configs.is_empty()).then(|| Change::Configure(name.into(), configs)));
        }
        Ok(())
    }

    async fn compare_users(
        &mut self,
        client: &Client,
        wanted: &BTreeMap<String, Option<DeclaredUser>>,
    ) -> Result<(), Error> {
        let users = client.list_users().await?.into_iter();
        let mut present = BTreeMap::from_iter(users.map(|user| (user.name, user.mechanisms)));
        for (name, user) in wanted {
            check_user_name(name)
                .map_err(|problem| invalid(format!("user {name:.300?}: {problem}")))?;
            match (present.remove(name), user.as_ref().and_then(|it| it.password.clone())) {
                (None, None) => {
                    return Err(invalid(format!(
                        "user {name} does not exist, and so needs a `password`"
                    )));
                }
                (None, Some(password)) => {
                    self.changes.push(Change::AddUser(name.clone(), password))
                }
                (Some(_), None) => {}
                (Some(mechanisms), Some(password)) => {
                    // A broker tells nothing of a password, so the only test is to log in with it.
                    let refusal = try_password(client, name, password.0.expose()).await.err();
                    let code = refusal.as_ref().and_then(millstream_client::Error::code);
                    if code == Some(ErrorCode::SASL_AUTHENTICATION_FAILED)
                        || mechanisms.len() < ScramMechanism::ALL.len()
                    {
                        self.changes.push(Change::SetPassword(name.clone(), password));
                    } else if let Some(refusal) = refusal {
                        self.remarks.push(format!(
                            "The password of {name} stays, since it cannot be compared: {refusal}"
                        ));
                    }
                }
            }
        }
        let surplus = present.into_keys().filter(|name| client.user() != Some(name));
        self.removals.extend(surplus.map(Change::DeleteUser));
        Ok(())
    }

    async fn compare_acls(&mut self, client: &Client, grants: &[Grant]) -> Result<(), Error> {
        let expand = |grants: &[Grant]| -> Result<BTreeSet<_>, Error> {
            Ok(grants
                .iter()
                .map(Grant::acls)
                .collect::<Result<Vec<_>, _>>()?
                .into_iter()
                .flatten()
                .collect())
        };
        let wanted = expand(grants)?;
        let present = expand(&Grant::of(&client.list_acls().await?))?;
        // Denials come first and go last, so that nothing is ever allowed that neither state allows.
        let (mut added, mut removed) = (
            Vec::from_iter(wanted.difference(&present)),
            Vec::from_iter(present.difference(&wanted)),
        );
        added.sort_by_key(|acl| std::cmp::Reverse(acl.permission));
        // Without its rights on the cluster the caller could neither finish nor run it again.
        let is_power = |acl: &Acl| {
            acl.permission == Permission::Allow && acl.resource.kind == ResourceKind::Cluster
        };
        for own in removed.extract_if(.., |acl| is_power(acl) && client.user() == Some(acl.user()))
        {
            self.remarks.push(format!("Keeping the caller's own ACL: {own}"));
        }
        removed.sort_by_key(|acl| (acl.permission, is_power(acl)));
        self.changes.extend(added.into_iter().cloned().map(Change::AddAcl));
        self.removals.extend(removed.into_iter().cloned().map(Change::RemoveAcl));
        Ok(())
    }

    async fn compare_quotas(
        &mut self,
        client: &Client,
        wanted: &[DeclaredQuota],
    ) -> Result<(), Error> {
        let (mut present, mut seen) = (client.list_quotas().await?, BTreeSet::new());
        for quota in wanted {
            let (scope, to) = quota.parts()?;
            if !seen.insert(scope.clone()) {
                return Err(invalid(format!("there are two quotas of {scope}")));
            }
            let from = present.remove(&scope).unwrap_or_default();
            self.changes.extend((from != to).then_some(Change::SetQuota { scope, from, to }));
        }
        let surplus = present.into_iter().map(|(scope, from)| Change::SetQuota {
            scope,
            from,
            to: Quota::default(),
        });
        self.removals.extend(surplus);
        Ok(())
    }
}

/// By SCRAM, since Kafka checks PLAIN against a list of its own.
async fn try_password(
    client: &Client,
    user: &str,
    password: &str,
) -> millstream_client::Result<()> {
    match client.log_in_with(Login::scram_sha_512(user, password)).await {
        Err(error) if error.code() == Some(ErrorCode::UNSUPPORTED_SASL_MECHANISM) => {
            client.log_in_with(Login::scram_sha_256(user, password)).await.map(drop)
        }
        outcome => outcome.map(drop),
    }
}
