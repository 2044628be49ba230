//! Who may log in, what they may do, and how fast.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use millstream_protocol::access::{
    Acl, AclOperation, Credential, EVERY, Permission, Quota, QuotaName, QuotaScope, ResourceKind,
    ScramMechanism, USER_PREFIX,
};
use serde::{Deserialize, Serialize};

const EVERYONE: &str = "User:*";

/// One principal's ACLs on one kind of resource, by the name or prefix that they give.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Rules {
    literal: BTreeMap<String, BTreeSet<Acl>>,
    prefixed: BTreeMap<String, BTreeSet<Acl>>,
}

/// Someone whom ACLs apply to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    principal: String,
    host: String,
}

impl Subject {
    /// A user who connects from the IP address `host`.
    pub fn new(user: &str, host: impl Into<String>) -> Self {
        Self { principal: format!("{USER_PREFIX}{user}"), host: host.into() }
    }

    /// The user's name.
    pub fn user(&self) -> &str {
        &self.principal[USER_PREFIX.len()..]
    }

    /// Where it connects from.
    pub fn host(&self) -> &str {
        &self.host
    }
}

/// One change of [`Access`]. It is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AccessRecord {
    /// Sets or removes a user's credential for one mechanism.
    Credential(String, ScramMechanism, Option<Credential>),
    /// Adds an ACL.
    Acl(Acl),
    /// Removes one.
    RemoveAcl(Acl),
    /// Sets a quota. One without a rate is removed.
    Quota(QuotaScope, Quota),
}

/// The cluster's users, ACLs and quotas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    users: BTreeMap<String, BTreeMap<ScramMechanism, Credential>>,
    acls: BTreeMap<String, BTreeMap<ResourceKind, Rules>>,
    quotas: BTreeMap<QuotaScope, Quota>,
}

impl Access {
    pub(crate) fn apply(&mut self, record: AccessRecord) {
        match record {
            AccessRecord::Credential(user, mechanism, credential) => {
                let credentials = self.users.entry(user.clone()).or_default();
                credentials.remove(&mechanism);
                credentials.extend(credential.map(|it| (mechanism, it)));
                if credentials.is_empty() {
                    self.users.remove(&user);
                }
            }
            AccessRecord::Acl(acl) => self.edit_beside(&acl, |acls| acls.insert(acl.clone())),
            AccessRecord::RemoveAcl(acl) => self.edit_beside(&acl, |acls| acls.remove(&acl)),
            AccessRecord::Quota(scope, quota) if quota == Quota::default() => {
                self.quotas.remove(&scope);
            }
            AccessRecord::Quota(scope, quota) => drop(self.quotas.insert(scope, quota)),
        }
    }

    /// Changes the ACLs that have the principal and resource of `acl`, and leaves nothing empty.
    fn edit_beside(&mut self, acl: &Acl, edit: impl FnOnce(&mut BTreeSet<Acl>) -> bool) {
        let (kinds, resource) =
            (self.acls.entry(acl.principal.clone()).or_default(), &acl.resource);
        let rules = kinds.entry(resource.kind).or_default();
        let names = if resource.is_prefix { &mut rules.prefixed } else { &mut rules.literal };
        let acls = names.entry(resource.name.clone()).or_default();
        edit(acls);
        if acls.is_empty() {
            names.remove(&resource.name);
            kinds.retain(|_, rules| !rules.literal.is_empty() || !rules.prefixed.is_empty());
            if kinds.is_empty() {
                self.acls.remove(&acl.principal);
            }
        }
    }

    pub(crate) fn snapshot(&self) -> impl Iterator<Item = AccessRecord> {
        let credentials = self.users.iter().flat_map(|(user, all)| {
            all.iter()
                .map(|(kind, it)| AccessRecord::Credential(user.clone(), *kind, Some(it.clone())))
        });
        let quotas = self.quotas.iter().map(|(scope, it)| AccessRecord::Quota(scope.clone(), *it));
        credentials.chain(self.acls().cloned().map(AccessRecord::Acl)).chain(quotas)
    }

    /// Each user's credentials.
    pub fn users(&self) -> &BTreeMap<String, BTreeMap<ScramMechanism, Credential>> {
        &self.users
    }

    /// Every ACL, by principal.
    pub fn acls(&self) -> impl Iterator<Item = &Acl> {
        self.acls.values().flat_map(BTreeMap::values).flat_map(Rules::all)
    }

    /// Every quota.
    pub fn quotas(&self) -> &BTreeMap<QuotaScope, Quota> {
        &self.quotas
    }

    fn rules(&self, subject: &Subject, kind: ResourceKind) -> impl Iterator<Item = &Rules> {
        let of = |principal: &str| self.acls.get(principal)?.get(&kind);
        [of(&subject.principal), of(EVERYONE)].into_iter().flatten()
    }

    /// Whether an ACL allows it and none denies it.
    pub fn allows(
        &self,
        subject: &Subject,
        operation: AclOperation,
        kind: ResourceKind,
        name: &str,
    ) -> bool {
        let covering = self.rules(subject, kind).flat_map(|rules| {
            let literal = [name, EVERY].into_iter().filter_map(|name| rules.literal.get(name));
            let prefixed = rules.prefixed.iter().filter(|(prefix, _)| name.starts_with(*prefix));
            literal.chain(prefixed.map(|(_, acls)| acls)).flatten()
        });
        let mut is_allowed = false;
        for acl in covering.filter(|acl| applies(acl, subject, operation)) {
            if acl.permission == Permission::Deny {
                return false;
            }
            is_allowed = true;
        }
        is_allowed
    }

    /// Whether there is any name for which it [`allows`](Self::allows) the operation.
    pub fn allows_any(
        &self,
        subject: &Subject,
        operation: AclOperation,
        kind: ResourceKind,
    ) -> bool {
        let acls = self.rules(subject, kind).flat_map(Rules::all);
        let mut allowing = acls.filter(|acl| acl.permission == Permission::Allow);
        // No literal denial has this name, so only one of a prefix or of everything can apply.
        let sample = |acl: &Acl| match acl.resource.is_prefix || acl.resource.name == EVERY {
            true => format!("{}\0", acl.resource.name),
            false => acl.resource.name.clone(),
        };
        allowing.any(|acl| self.allows(subject, operation, kind, &sample(acl)))
    }

    /// The rate that applies to a client, in Kafka's order of precedence, and who shares it.
    pub fn rate(
        &self,
        user: &str,
        client_id: &str,
        of: impl Fn(&Quota) -> Option<u64>,
    ) -> Option<(QuotaScope, u64)> {
        if self.quotas.is_empty() {
            return None;
        }
        let choices =
            |name: &str| [Some(QuotaName::Named(name.into())), Some(QuotaName::Default), None];
        let (users, clients) = (choices(user), choices(client_id));
        let mut scopes = users.iter().flat_map(|user| {
            clients.iter().map(|client| QuotaScope::new(user.clone(), client.clone()))
        });
        let (scope, rate) =
            scopes.find_map(|scope| self.quotas.get(&scope).and_then(&of).map(|it| (scope, it)))?;
        let (user, client_id) =
            (scope.user.and(users[0].clone()), scope.client_id.and(clients[0].clone()));
        Some((QuotaScope::new(user, client_id), rate))
    }
}

impl Rules {
    fn all(&self) -> impl Iterator<Item = &Acl> {
        self.literal.values().chain(self.prefixed.values()).flatten()
    }
}

fn applies(acl: &Acl, subject: &Subject, operation: AclOperation) -> bool {
    use AclOperation::*;
    let is_implied = matches!(
        (acl.operation, operation),
        (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
    );
    // One IPv6 address has many spellings.
    let is_from_host = acl.host == EVERY
        || acl.host.parse::<IpAddr>().is_ok_and(|ip| subject.host.parse() == Ok(ip));
    is_from_host
        && ([All, operation].contains(&acl.operation)
            || is_implied && acl.permission == Permission::Allow)
}

#[cfg(test)]
mod tests {
    use AclOperation::*;
    use ResourceKind::{Group, Topic};
    use millstream_protocol::access::AclResource;

    use super::*;

    fn with(acls: impl IntoIterator<Item = Acl>) -> Access {
        let mut access = Access::default();
        acls.into_iter().for_each(|acl| access.apply(AccessRecord::Acl(acl)));
        access
    }

    #[test]
    fn a_denial_wins_and_implies_nothing() {
        let access = with([
            Acl::allow("ann", Read, AclResource::prefixed(Topic, "shop.")),
            Acl::deny("*", Read, AclResource::named(Topic, "shop.cards")),
            Acl::allow("*", All, AclResource::named(Group, "*")).from_host("10.0.0.1"),
        ]);
        for (user, host, operation, kind, name, expected) in [
            ("ann", "10.0.0.2", Read, Topic, "shop.orders", true),
            ("ann", "10.0.0.2", Write, Topic, "shop.orders", false),
            ("ann", "10.0.0.2", Read, Topic, "shop", false),
            ("ann", "10.0.0.2", Read, Topic, "shop.cards", false),
            ("ann", "10.0.0.2", Describe, Topic, "shop.cards", true),
            ("ann", "10.0.0.2", Read, Group, "shop.orders", false),
            ("bob", "10.0.0.2", Read, Topic, "shop.orders", false),
            ("bob", "10.0.0.1", Delete, Group, "any", true),
        ] {
            let allowed = access.allows(&Subject::new(user, host), operation, kind, name);
            assert_eq!(allowed, expected, "{user} at {host}: {operation} {kind} {name}");
        }
    }

    #[test]
    fn a_right_that_is_wholly_denied_is_no_right_to_anything() {
        let (ann, logs) = (Subject::new("ann", "::1"), AclResource::prefixed(Topic, "logs"));
        let allowed = Acl::allow("ann", Write, logs);
        for (denied, expected) in [
            (AclResource::named(Topic, "logs"), true),
            (AclResource::prefixed(Topic, "logs.a"), true),
            (AclResource::prefixed(Topic, "lo"), false),
            (AclResource::named(Topic, "*"), false),
        ] {
            let access = with([allowed.clone(), Acl::deny("ann", Write, denied.clone())]);
            assert_eq!(access.allows_any(&ann, Write, Topic), expected, "{denied}");
        }
        let mut access = with([allowed.clone()]);
        access.apply(AccessRecord::RemoveAcl(allowed));
        assert_eq!(access, Access::default());
    }

    #[test]
    fn the_most_specific_quota_that_has_the_rate_applies() {
        let mut access = Access::default();
        let each_user = QuotaScope::new(Some(QuotaName::Default), None);
        access.apply(AccessRecord::Quota(each_user, Quota::new(Some(1), Some(2))));
        access.apply(AccessRecord::Quota(QuotaScope::user("ann"), Quota::new(Some(3), None)));
        assert_eq!(access.rate("ann", "c", |it| it.produce), Some((QuotaScope::user("ann"), 3)));
        assert_eq!(access.rate("ann", "c", |it| it.consume), Some((QuotaScope::user("ann"), 2)));
        assert_eq!(access.rate("bob", "c", |it| it.produce), Some((QuotaScope::user("bob"), 1)));
    }
}
