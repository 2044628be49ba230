//! Keeping a user, its rights and its Secret.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::api::{User, UserDetails, UserStatus};
use crate::cluster::WORKER_USER;
use crate::context::Context;
use crate::controller::Managed;
use crate::drift;
use crate::link::Link;
use crate::login::{Login, removal};
use crate::owned::{Fate, Owned};
use crate::problem::{Outcome, Problem};

impl User {
    fn name_in_log(&self) -> String {
        self.spec.name.clone().unwrap_or_else(|| self.name_any())
    }

    fn is_reserved(&self, link: &Link) -> bool {
        [&link.access.admin.user, WORKER_USER].contains(&&*self.name_in_log())
    }
}

impl Managed for User {
    type Details = UserDetails;

    fn status(&self) -> Option<&UserStatus> {
        self.status.as_ref()
    }

    fn target(&self) -> Option<(&str, String)> {
        Some((&self.spec.cluster, self.name_in_log()))
    }

    async fn reconcile(&self, context: &Context, details: &mut UserDetails) -> Outcome {
        let (link, name) = (context.link(self, &self.spec.cluster).await?, self.name_in_log());
        if self.is_reserved(&link) {
            return Err(Problem::impossible(format!(
                "the user {name} is the cluster's own; choose another name"
            )));
        }
        let (owned, secret) = (Owned { context, owner: self }, self.name_any());
        let stored = owned.get(&secret).await?;
        let login = Login::of(&name, stored.as_ref())?;
        let plan = || login.changes(&link.client, &self.spec.acls, self.spec.quota);
        let changes = drift::find(self, &mut details.last_drift, plan).await?;
        // First, so that the cluster never has a password that is written down nowhere.
        let content = login.secret(&link.access.bootstrap, &link.access.ca);
        owned.rewrite_secret(&secret, Fate::Deleted, stored.as_ref(), content).await?;
        details.secret = Some(secret);
        drift::make(&link.client, changes).await
    }

    fn needs_clean_up(&self) -> bool {
        true
    }

    async fn clean_up(&self, context: &Context) -> Outcome {
        let Some(link) = context.link_if_any(self, &self.spec.cluster).await? else {
            return Ok(());
        };
        // A resource that was refused from the start has no say over a user of its name.
        let has_secret = Owned { context, owner: self }.has::<Secret>(&self.name_any()).await?;
        if self.is_reserved(&link) || !(self.has_applied() || has_secret) {
            return Ok(());
        }
        drift::make(&link.client, removal(&link.client, &self.name_in_log()).await?).await
    }
}
