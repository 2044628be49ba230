//! The StatefulSet, the Deployment and the Services of a cluster.

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::{Value, json};

use super::names::{CLIENT_PORT, EXTERNAL_PORT, HTTP_PORT, PEER_PORT, WORKER_PORT};
use super::{Site, pods};
use crate::api::{ClusterSpec, External, Workers};
use crate::owned::Fate::Deleted;
use crate::owned::{MANAGER, OWN_LABEL};
use crate::problem::Outcome;

fn service(selector: Value, ports: &[(&str, u16)]) -> Value {
    let ports =
        ports.iter().map(|(name, port)| json!({ "name": name, "port": port, "protocol": "TCP" }));
    json!({ "metadata": { "labels": selector }, "spec": { "selector": selector, "ports": Value::from_iter(ports) } })
}

impl Site<'_> {
    fn image<'a>(&'a self, spec: &'a ClusterSpec) -> &'a str {
        spec.image.as_deref().unwrap_or(&self.owned.context.default_image)
    }

    fn stateful_set(&self, spec: &ClusterSpec, nodes: u32) -> Outcome<Value> {
        let labels = self.names.labels("node");
        let mut claim = json!({
            "metadata": { "name": "data", "labels": { OWN_LABEL: MANAGER } },
            "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": spec.storage.size } } },
        });
        if let Some(class) = &spec.storage.class {
            claim["spec"]["storageClassName"] = json!(class);
        }
        Ok(json!({
            "metadata": { "labels": labels },
            "spec": {
                "replicas": nodes,
                "serviceName": self.names.part("nodes"),
                "selector": { "matchLabels": labels },
                // The voters only start together.
                "podManagementPolicy": "Parallel",
                // The operator says when a pod may go.
                "updateStrategy": { "type": "OnDelete" },
                "volumeClaimTemplates": Value::from_iter((!spec.storage.ephemeral).then_some(claim)),
                "template": pods::node(&self.names, spec, self.image(spec))?,
            },
        }))
    }

    fn deployment(&self, spec: &ClusterSpec, workers: &Workers) -> Outcome<Value> {
        let labels = self.names.labels("worker");
        Ok(json!({
            "metadata": { "labels": labels },
            "spec": {
                "replicas": workers.count,
                "selector": { "matchLabels": labels },
                "template": pods::worker(&self.names, spec, workers, self.image(spec))?,
            },
        }))
    }

    fn load_balancer(&self, external: &External, node: u32) -> Value {
        let (mut selector, pod) = (self.names.labels("node"), self.names.part(node));
        selector["statefulset.kubernetes.io/pod-name"] = json!(pod);
        let mut service = service(selector, &[("external", EXTERNAL_PORT)]);
        service["spec"]["type"] = json!("LoadBalancer");
        // A node leads partitions while it is still catching up with others.
        service["spec"]["publishNotReadyAddresses"] = json!(true);
        service["metadata"]["annotations"] = json!(external.annotations);
        service["metadata"]["annotations"]["external-dns.alpha.kubernetes.io/hostname"] =
            json!(format!("{pod}.{}", external.domain));
        service
    }

    /// Has Kubernetes look at what `spec` would make, and changes nothing.
    pub(super) async fn check_objects(&self, spec: &ClusterSpec) -> Outcome {
        let Self { owned, names } = self;
        owned.check::<StatefulSet>(&names.cluster, self.stateful_set(spec, spec.nodes)?).await?;
        for service in [&names.cluster, &names.part("nodes")] {
            owned.get::<Service>(service).await?;
        }
        owned.get::<PodDisruptionBudget>(&names.cluster).await?;
        if let Some(external) = &spec.external {
            owned.check::<Service>(&names.part(0), self.load_balancer(external, 0)).await?;
        }
        if let Some(workers) = &spec.workers {
            owned
                .check::<Deployment>(&names.part("workers"), self.deployment(spec, workers)?)
                .await?;
            owned.get::<Service>(&names.part("workers")).await?;
        }
        Ok(())
    }

    pub(super) async fn apply_nodes(&self, spec: &ClusterSpec, nodes: u32) -> Outcome<StatefulSet> {
        let (Self { owned, names }, labels) = (self, self.names.labels("node"));
        let mut headless = service(
            labels.clone(),
            &[("clients", CLIENT_PORT), ("peers", PEER_PORT), ("http", HTTP_PORT)],
        );
        headless["spec"]["clusterIP"] = json!("None");
        headless["spec"]["publishNotReadyAddresses"] = json!(true);
        owned.apply::<Service>(&names.part("nodes"), Deleted, headless).await?;
        let mut bootstrap =
            service(labels.clone(), &[("clients", CLIENT_PORT), ("http", HTTP_PORT)]);
        // A login to the console is known to one node only.
        bootstrap["spec"]["sessionAffinity"] = json!("ClientIP");
        owned.apply::<Service>(&names.cluster, Deleted, bootstrap).await?;
        let budget = json!({ "spec": {
            "maxUnavailable": 1,
            "selector": { "matchLabels": labels },
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        } });
        owned.apply::<PodDisruptionBudget>(&names.cluster, Deleted, budget).await?;
        self.apply_load_balancers(spec.external.as_ref(), nodes).await?;
        owned.apply(&names.cluster, Deleted, self.stateful_set(spec, nodes)?).await
    }

    async fn apply_load_balancers(&self, external: Option<&External>, nodes: u32) -> Outcome {
        let mut end = 0;
        while let Some(external) = external.filter(|_| end < nodes) {
            self.owned
                .apply::<Service>(&self.names.part(end), Deleted, self.load_balancer(external, end))
                .await?;
            end += 1;
        }
        // The last goes first, so that a pass that is cut short leaves no gap to stop the next.
        let wanted = end;
        while self.owned.has::<Service>(&self.names.part(end)).await? {
            end += 1;
        }
        for node in (wanted..end).rev() {
            self.owned.delete::<Service>(&self.names.part(node)).await?;
        }
        Ok(())
    }

    pub(super) async fn apply_workers(&self, spec: &ClusterSpec) -> Outcome<Option<Deployment>> {
        let (owned, name) = (&self.owned, self.names.part("workers"));
        let Some(workers) = &spec.workers else {
            owned.delete::<Service>(&name).await?;
            return owned.delete::<Deployment>(&name).await.map(|()| None);
        };
        owned
            .apply::<Service>(
                &name,
                Deleted,
                service(self.names.labels("worker"), &[("http", WORKER_PORT)]),
            )
            .await?;
        owned.apply(&name, Deleted, self.deployment(spec, workers)?).await.map(Some)
    }
}
