//! The pods of nodes and workers.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Value, json};

use super::names::{CLIENT_PORT, EXTERNAL_PORT, HTTP_PORT, Names, PEER_PORT, WORKER_PORT};
use super::record::PEERS_KEY;
use super::template::merged;
use crate::api::{ClusterSpec, Workers};
use crate::problem::Outcome;

const USER_ID: u32 = 65532;
const DATA: &str = "/var/lib/millstream";
const TLS: &str = "/etc/millstream/tls";
const LOGIN: &str = "/etc/millstream/login";
const ZONE: &str = "topology.kubernetes.io/zone";
/// Of two seconds each. Copying a whole disk again can take a day.
const MAX_STARTUP_PROBES: u32 = 43_200;

fn from_field(name: &str, path: &str) -> Value {
    json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } })
}

fn from_label(name: &str, label: &str) -> Value {
    from_field(name, &format!("metadata.labels['{label}']"))
}

fn user_from(name: &str, secret: &str) -> Value {
    json!({ "name": name, "valueFrom": { "secretKeyRef": { "name": secret, "key": "username" } } })
}

fn probe(path: &str, seconds: u32, failures: u32) -> Value {
    let request = json!({ "path": path, "port": "http", "scheme": "HTTPS" });
    json!({ "httpGet": request, "periodSeconds": seconds, "timeoutSeconds": 5, "failureThreshold": failures })
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().expect("it is a list").push(item);
}

/// What both kinds have. Its variables also serve commands that are run in the pod.
fn common(labels: &Value, image: &str, log: &str, [tls, login]: [&str; 2]) -> Value {
    let container = json!({
        "name": "millstream",
        "image": image,
        "env": [
            from_field("POD_NAME", "metadata.name"),
            { "name": "MILLSTREAM_LOG", "value": log },
            user_from("MILLSTREAM_USER", login),
            { "name": "MILLSTREAM_PASSWORD_FILE", "value": format!("{LOGIN}/password") },
        ],
        "volumeMounts": [
            { "name": "data", "mountPath": DATA },
            { "name": "tls", "mountPath": TLS, "readOnly": true },
            { "name": "login", "mountPath": LOGIN, "readOnly": true },
            { "name": "tmp", "mountPath": "/tmp" },
        ],
        "resources": { "requests": { "cpu": "100m", "memory": "256Mi" } },
        "livenessProbe": probe("/healthz", 10, 6),
        "readinessProbe": probe("/readyz", 2, 3),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": { "drop": ["ALL"] },
        },
    });
    let apart = json!({ "topologyKey": "kubernetes.io/hostname", "labelSelector": { "matchLabels": labels } });
    let secret = |name, secret| json!({ "name": name, "secret": { "secretName": secret, "defaultMode": 0o440 } });
    json!({
        "metadata": { "labels": labels },
        "spec": {
            "containers": [container],
            "volumes": [secret("tls", tls), secret("login", login), { "name": "tmp", "emptyDir": {} }],
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 60,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER_ID,
                "runAsGroup": USER_ID,
                "fsGroup": USER_ID,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": { "type": "RuntimeDefault" },
            },
            "affinity": { "podAntiAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{ "weight": 100, "podAffinityTerm": apart }],
            } },
            "topologySpreadConstraints": [{
                "topologyKey": ZONE,
                "maxSkew": 1,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": { "matchLabels": labels },
            }],
        },
    })
}

fn node_arguments(names: &Names, spec: &ClusterSpec) -> Vec<String> {
    let host = names.pod_host("$(POD_NAME)");
    let mut arguments = vec![
        "serve".into(),
        // A volume's top may have a lost+found.
        format!("--data={DATA}/log"),
        format!("--listen=clients=0.0.0.0:{CLIENT_PORT}"),
        format!("--advertise=clients={host}:{CLIENT_PORT}"),
        format!("--peer-listen=0.0.0.0:{PEER_PORT}"),
        format!("--peer-advertise={host}:{PEER_PORT}"),
        format!("--http=0.0.0.0:{HTTP_PORT}"),
        format!("--tls-cert={TLS}/tls.crt"),
        format!("--tls-key={TLS}/tls.key"),
        "--auth=sasl".into(),
        "--admin=$(MILLSTREAM_USER)".into(),
        format!("--set=admin.password.file={LOGIN}/password"),
    ];
    if let Some(external) = &spec.external {
        arguments.push(format!("--listen=external=0.0.0.0:{EXTERNAL_PORT}"));
        arguments
            .push(format!("--advertise=external=$(POD_NAME).{}:{EXTERNAL_PORT}", external.domain));
    }
    // Kubernetes would take `$(…)` for a variable.
    let settings = spec
        .settings
        .iter()
        .map(|(name, value)| format!("--set={name}={}", value.0).replace('$', "$$"));
    arguments.into_iter().chain(settings).collect()
}

pub(super) fn node(names: &Names, spec: &ClusterSpec, image: &str) -> Outcome<PodTemplateSpec> {
    let (labels, log) =
        (names.labels("node"), format!("{}:{CLIENT_PORT}", names.pod_host("$(POD_NAME)")));
    let mut pod = common(&labels, image, &log, [&names.node_tls(spec), &names.part("admin")]);
    if spec.storage.ephemeral {
        push(
            &mut pod["spec"]["volumes"],
            json!({ "name": "data", "emptyDir": { "sizeLimit": spec.storage.size } }),
        );
    }
    let container = &mut pod["spec"]["containers"][0];
    let peers = json!({ "configMapKeyRef": { "name": names.part("state"), "key": PEERS_KEY } });
    for variable in [
        json!({ "name": "MILLSTREAM_TLS_CA", "value": format!("{TLS}/ca.crt") }),
        json!({ "name": "MILLSTREAM_PEERS", "valueFrom": peers }),
        from_label("MILLSTREAM_NODE_ID", "apps.kubernetes.io/pod-index"),
        from_label("MILLSTREAM_RACK", ZONE),
    ] {
        push(&mut container["env"], variable);
    }
    let ports = [("clients", CLIENT_PORT), ("peers", PEER_PORT), ("http", HTTP_PORT)].into_iter();
    let ports = ports.chain(spec.external.as_ref().map(|_| ("external", EXTERNAL_PORT)));
    container["ports"] =
        ports.map(|(name, port)| json!({ "name": name, "containerPort": port })).collect();
    container["args"] = json!(node_arguments(names, spec));
    container["startupProbe"] = probe("/syncz", 2, MAX_STARTUP_PROBES);
    merged(pod, "podTemplate", spec.pod_template.as_ref())
}

pub(super) fn worker(
    names: &Names,
    spec: &ClusterSpec,
    workers: &Workers,
    image: &str,
) -> Outcome<PodTemplateSpec> {
    let (labels, image) = (names.labels("worker"), workers.image.as_deref().unwrap_or(image));
    let mut pod = common(
        &labels,
        image,
        &names.bootstrap(),
        [&names.worker_tls(spec), &names.part("workers")],
    );
    push(&mut pod["spec"]["volumes"], json!({ "name": "data", "emptyDir": {} }));
    let container = &mut pod["spec"]["containers"][0];
    push(
        &mut container["env"],
        json!({ "name": "MILLSTREAM_TLS_CA", "value": format!("{LOGIN}/ca.crt") }),
    );
    container["ports"] = json!([{ "name": "http", "containerPort": WORKER_PORT }]);
    container["args"] = json!([
        "connect",
        "worker",
        format!("--http=0.0.0.0:{WORKER_PORT}"),
        format!("--http-cert={TLS}/tls.crt"),
        format!("--http-key={TLS}/tls.key"),
    ]);
    merged(pod, "workers.podTemplate", workers.pod_template.as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Cluster;

    fn pod_with(mut spec: Value) -> Outcome<Value> {
        spec["nodes"] = json!(3);
        let cluster = Cluster::new("main", serde_json::from_value(spec).unwrap());
        node(&Names::of(&cluster), &cluster.spec, "image").map(|pod| json!(pod))
    }

    #[test]
    fn a_template_merges_by_name_and_keeps_the_rest() {
        let container = json!({ "name": "millstream", "resources": { "limits": { "cpu": 2 } }, "env": [{ "name": "A", "value": "b" }] });
        let pod =
            pod_with(json!({ "podTemplate": { "spec": { "containers": [container] } } })).unwrap();
        let [container] = &pod["spec"]["containers"].as_array().unwrap()[..] else {
            panic!("{pod}")
        };
        assert_eq!(
            container["resources"],
            json!({ "limits": { "cpu": "2" }, "requests": { "cpu": "100m", "memory": "256Mi" } })
        );
        assert_eq!(
            (&container["image"], &container["env"][0]["name"]),
            (&json!("image"), &json!("POD_NAME"))
        );
        assert_eq!(container["env"].as_array().unwrap().last().unwrap()["name"], "A");
    }

    #[test]
    fn a_misspelled_field_is_named() {
        for (spec, expected) in [
            (
                json!({ "containers": [{ "name": "a", "resource": {} }] }),
                "a pod has no podTemplate.spec.containers[0].resource",
            ),
            (json!({ "tolerations": 3 }), "podTemplate.spec.tolerations: invalid type"),
        ] {
            let problem = pod_with(json!({ "podTemplate": { "spec": spec } })).unwrap_err();
            assert!(problem.message.starts_with(expected), "{problem:?}");
        }
    }

    #[test]
    fn a_setting_is_never_taken_for_a_variable() {
        let pod = pod_with(json!({ "settings": { "super.users": "$(POD_NAME)" } })).unwrap();
        let arguments = pod["spec"]["containers"][0]["args"].as_array().unwrap();
        assert_eq!(arguments.last().unwrap(), "--set=super.users=$$(POD_NAME)");
    }
}
