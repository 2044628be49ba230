//! The Kubernetes objects that the operator makes for a resource.

use std::collections::BTreeMap;
use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::context::Context;
use crate::problem::{Outcome, Problem};

pub(crate) const OWN_LABEL: &str = "app.kubernetes.io/managed-by";
pub(crate) const MANAGER: &str = "millstream-operator";
/// It goes by name, so that a resource that is made again finds what was kept of it.
const OWNER: &str = "millstream.io/owner";

pub(crate) trait Object:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned
{
}

impl<K> Object for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
{
}

/// What becomes of an object when its owner is deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Deleted,
    Kept,
}

pub(crate) struct Owned<'a, O> {
    pub(crate) context: &'a Context,
    pub(crate) owner: &'a O,
}

impl<O: Resource<DynamicType = ()>> Owned<'_, O> {
    fn mark(&self) -> String {
        format!("{}/{}", O::kind(&()), self.owner.name_any())
    }

    /// Refuses an object of that name that is someone else's.
    pub(crate) async fn get<K: Object>(&self, name: &str) -> Outcome<Option<K>> {
        match self.context.api::<K>(self.owner).get_opt(name).await? {
            Some(other) if other.annotations().get(OWNER) != Some(&self.mark()) => {
                Err(Problem::impossible(format!(
                    "the {} {name} belongs to something else; delete it, or give this resource another name",
                    K::kind(&())
                )))
            }
            found => Ok(found),
        }
    }

    /// `object` needs neither its type nor its name.
    pub(crate) async fn apply<K: Object>(
        &self,
        name: &str,
        fate: Fate,
        object: Value,
    ) -> Outcome<K> {
        self.patch(name, fate, object, PatchParams::apply(MANAGER)).await
    }

    /// Applies a Secret that was made from `read`, unless that has since been changed or deleted.
    /// Otherwise a password or key that was being replaced would come back.
    pub(crate) async fn rewrite_secret(
        &self,
        name: &str,
        fate: Fate,
        read: Option<&Secret>,
        mut secret: Value,
    ) -> Outcome {
        if let Some(read) = read {
            secret["metadata"]["uid"] = json!(read.uid());
            secret["metadata"]["resourceVersion"] = json!(read.resource_version());
        }
        self.apply::<Secret>(name, fate, secret).await.map(drop)
    }

    /// Asks whether [`apply`](Self::apply) would work.
    pub(crate) async fn check<K: Object>(&self, name: &str, object: Value) -> Outcome {
        self.patch::<K>(name, Fate::Deleted, object, PatchParams::apply(MANAGER).dry_run())
            .await
            .map(drop)
    }

    async fn patch<K: Object>(
        &self,
        name: &str,
        fate: Fate,
        mut object: Value,
        how: PatchParams,
    ) -> Outcome<K> {
        self.get::<K>(name).await?;
        object["apiVersion"] = json!(K::api_version(&()));
        object["kind"] = json!(K::kind(&()));
        let metadata = &mut object["metadata"];
        metadata["name"] = json!(name);
        metadata["labels"][OWN_LABEL] = json!(MANAGER);
        metadata["annotations"][OWNER] = json!(self.mark());
        if fate == Fate::Deleted {
            metadata["ownerReferences"] = json!([self.owner.controller_owner_ref(&())]);
        }
        Ok(self
            .context
            .api::<K>(self.owner)
            .patch(name, &how.force(), &Patch::Apply(object))
            .await?)
    }

    pub(crate) async fn has<K: Object>(&self, name: &str) -> Outcome<bool> {
        let found = self.context.api::<K>(self.owner).get_opt(name).await?;
        Ok(found.is_some_and(|it| it.annotations().get(OWNER) == Some(&self.mark())))
    }

    /// Has an object that was being kept go with its owner after all.
    pub(crate) async fn tie<K: Object>(&self, name: &str) -> Outcome {
        let patch = json!({ "metadata": { "ownerReferences": [self.owner.owner_ref(&())] } });
        self.context
            .api::<K>(self.owner)
            .patch(name, &PatchParams::default(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }

    /// Passes over one that is missing, or someone else's.
    pub(crate) async fn delete<K: Object>(&self, name: &str) -> Outcome {
        if self.has::<K>(name).await? {
            self.context.api::<K>(self.owner).delete(name, &DeleteParams::background()).await?;
        }
        Ok(())
    }
}

/// The entries of a Secret that are text.
pub(crate) fn entries(secret: &Secret) -> BTreeMap<&str, &str> {
    let data = secret.data.iter().flatten();
    data.filter_map(|(key, value)| Some((key.as_str(), str::from_utf8(&value.0).ok()?))).collect()
}

/// A Secret with these entries. Those given as `stringData` could never be taken away again.
pub(crate) fn secret_with<const N: usize>(entries: [(&str, &str); N]) -> Value {
    let data = entries.map(|(key, text)| (key, k8s_openapi::ByteString(text.into())));
    json!({ "data": BTreeMap::from(data) })
}
