//! What a file says. `docs/resources.md` describes it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use millstream_protocol::access::{
    Acl, AclOperation, AclResource, EVERY, Permission, Quota, QuotaName, QuotaScope, ResourceKind,
    USER_PREFIX,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Password, Rate, Text, invalid};

/// A section that is `None` is not managed, so nothing of its kind is ever removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declared {
    /// By name. One that is `None` only has to exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topics: Option<BTreeMap<String, Option<DeclaredTopic>>>,
    /// Likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub users: Option<BTreeMap<String, Option<DeclaredUser>>>,
    /// In any order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acls: Option<Vec<Grant>>,
    /// Likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quotas: Option<Vec<DeclaredQuota>>,
}

/// What is left out takes the broker's default in a new topic, and stays as it is in an old one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeclaredTopic {
    /// How many partitions it has.
    pub partitions: Option<u32>,
    /// How many nodes hold each.
    pub replicas: Option<u16>,
    /// Under Kafka's names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub configs: BTreeMap<String, Text>,
}

/// Without a password the user must exist, and keeps the one that it has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeclaredUser {
    /// In a file, `${VARIABLE}` reads the environment.
    #[serde(skip_serializing, default, deserialize_with = "never_null")]
    pub password: Option<Password>,
    /// A file that holds it, from where the declaring file is.
    #[serde(skip_serializing)]
    pub password_file: Option<PathBuf>,
}

/// To YAML, a password that begins with `#` is a comment after a null.
fn never_null<'de, D: serde::Deserializer<'de>>(given: D) -> Result<Option<Password>, D::Error> {
    let password = Option::deserialize(given)?;
    password.map(Some).ok_or_else(|| serde::de::Error::custom("a password is text in quotes"))
}

/// The ACLs of one user on the resources that it names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    /// `*` is everyone. A Kubernetes resource names its user once, above its ACLs.
    #[serde(default)]
    #[schemars(skip)]
    pub user: String,
    /// The operations to allow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<Text>,
    /// The operations to deny.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deny: Option<Text>,
    /// A topic, or `*`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// A group, or `*`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// A transactional id, or `*`.
    #[serde(alias = "transactionalId", skip_serializing_if = "Option::is_none")]
    #[schemars(rename = "transactionalId")]
    pub transactional_id: Option<String>,
    /// Whether it is about the cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cluster: bool,
    /// Whether the names are only how names begin.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prefix: bool,
    /// The one IP address that it applies from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
}

impl Grant {
    /// One for each operation and resource.
    pub fn acls(&self) -> Result<Vec<Acl>, Error> {
        let refuse = |problem: &str| invalid(format!("the ACL of {:.100}: {problem}", self.user));
        let named = [
            (ResourceKind::Topic, &self.topic),
            (ResourceKind::Group, &self.group),
            (ResourceKind::TransactionalId, &self.transactional_id),
        ];
        let mut resources = Vec::from_iter(self.cluster.then(AclResource::cluster));
        for (kind, name) in
            named.into_iter().filter_map(|(kind, name)| Some((kind, name.as_ref()?)))
        {
            if name.is_empty() || name.ends_with('*') && (name != EVERY || self.prefix) {
                return Err(refuse(
                    "give a name, or * alone for all; for names that begin alike, leave the * out and say `prefix`",
                ));
            }
            resources.push(if self.prefix {
                AclResource::prefixed(kind, name)
            } else {
                AclResource::named(kind, name)
            });
        }
        let host = self.host.as_deref().unwrap_or(EVERY);
        if host != EVERY && host.parse::<std::net::IpAddr>().is_err() {
            return Err(refuse("a host is one IP address"));
        }
        let (user, mut acls) =
            (self.user.strip_prefix(USER_PREFIX).unwrap_or(&self.user), Vec::new());
        for (listed, make) in
            [(&self.allow, Acl::allow as fn(_, _, _) -> _), (&self.deny, Acl::deny)]
        {
            for operation in listed.iter().flat_map(Text::items) {
                let operation: AclOperation =
                    operation.parse().map_err(|problem: String| refuse(&problem))?;
                acls.extend(
                    resources
                        .iter()
                        .map(|resource| make(user, operation, resource.clone()).from_host(host)),
                );
            }
        }
        if acls.is_empty() || user.is_empty() {
            return Err(refuse(
                "it needs a user, operations, and a topic, a group, a transactional id or the cluster",
            ));
        }
        Ok(acls)
    }

    /// As few as say the same. ACLs that only Apache Kafka can have are left out.
    pub fn of(acls: &[Acl]) -> Vec<Self> {
        let alike = acls.chunk_by(|a, b| {
            (&a.principal, &a.resource, &a.host) == (&b.principal, &b.resource, &b.host)
        });
        let grant = |acls: &[Acl]| {
            let Acl { resource, host, .. } = &acls[0];
            let name = |kind| (resource.kind == kind).then(|| resource.name.clone());
            let listed = |permission| {
                let names = acls
                    .iter()
                    .filter(|it| it.permission == permission)
                    .map(|it| it.operation.to_string());
                Some(Text(Vec::from_iter(names).join(", "))).filter(|it| !it.0.is_empty())
            };
            let grant = Self {
                user: acls[0].user().into(),
                allow: listed(Permission::Allow),
                deny: listed(Permission::Deny),
                topic: name(ResourceKind::Topic),
                group: name(ResourceKind::Group),
                transactional_id: name(ResourceKind::TransactionalId),
                cluster: resource.kind == ResourceKind::Cluster,
                prefix: resource.is_prefix,
                host: Some(host.clone()).filter(|host| host != EVERY),
            };
            grant
                .acls()
                .is_ok_and(|same| same.iter().all(|acl| acls.contains(acl)))
                .then_some(grant)
        };
        alike.filter_map(grant).collect()
    }
}

/// Byte rates on each node, for a user, a client id or both. `*` is each that has none of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeclaredQuota {
    /// The user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The client id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    /// For writing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub produce: Option<Rate>,
    /// For reading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consume: Option<Rate>,
}

impl DeclaredQuota {
    /// In the client's terms.
    pub fn parts(&self) -> Result<(QuotaScope, Quota), Error> {
        let name = |it: &Option<String>| {
            it.clone().map(|it| if it == EVERY { QuotaName::Default } else { QuotaName::Named(it) })
        };
        let scope = QuotaScope::new(name(&self.user), name(&self.client_id));
        if scope == QuotaScope::default() {
            return Err(invalid("a quota needs a user, a client id or both"));
        }
        Ok((scope, Quota::new(self.produce.map(|it| it.0), self.consume.map(|it| it.0))))
    }

    /// The reverse.
    pub fn of((scope, quota): (&QuotaScope, &Quota)) -> Self {
        let [user, client_id] = [&scope.user, &scope.client_id].map(|name| match name.clone()? {
            QuotaName::Default => Some(EVERY.into()),
            QuotaName::Named(name) => Some(name),
        });
        Self { user, client_id, produce: quota.produce.map(Rate), consume: quota.consume.map(Rate) }
    }
}
