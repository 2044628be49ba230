"""What the chart renders from its values, as Helm and the API server judge it."""

import re

import pytest
import yaml

from harness.api import Json
from harness.commands import CommandError, run
from harness.namespace import Namespace
from harness.release import CHART

GOOD = {
    "defaults": "{}",
    "for trying out": """
        nodes: 1
        security: {open: true}
        storage: {persistent: false}
        spread: {machines: any, zones: any}
        external: {type: NodePort}
        workers: {replicas: 1}
    """,
    "own secrets": """
        security: {adminSecret: admin, tlsSecret: nodes}
        workers: {replicas: 2, loginSecret: connect, tlsSecret: workers}
    """,
    "everything": """
        image: {repository: example/millstream, tag: "1", pullPolicy: Always, pullSecrets: [pull]}
        nodes: 12
        voters: 5
        settings: {num.partitions: 6, auto.create.topics.enable: false, compression.type: zstd}
        logFormat: json
        storage: {className: fast, size: 1.5Ti}
        security: {extraNames: [10.0.1.1, "*.example.com"]}
        external:
          type: LoadBalancer
          host: "log-{id}.example.com"
          sourceRanges: [10.0.0.0/8]
          annotations: {example.com/name: "log-{id}"}
        spread: {machines: required, zones: required}
        resources: {limits: {memory: 4Gi}}
        nodeSelector: {disk: ssd}
        tolerations: [{key: log, operator: Exists}]
        priorityClassName: high
        podAnnotations: {team: data}
        podLabels: {team: data}
        workers:
          replicas: 1
          env: [{name: A, value: b}]
          envFrom: [{secretRef: {name: passwords}}]
          volumes: [{name: files, persistentVolumeClaim: {claimName: files}}]
          volumeMounts: [{name: files, mountPath: /files}]
    """,
}

BAD = {
    "nodes: 0": "/nodes",
    "replicas: 3": "'replicas' not allowed",
    "storage: {size: 10}": "/storage/size",
    "external: {type: Ingress}": "/external/type",
    "settings: {num: {partitions: 6}}": "/settings/num",
    "settings: {peers: 1@a:1}": "settings cannot have peers",
    "voters: 5": "nodes is 3, but the first 5 are voters",
    "security: {open: true, tlsSecret: a}": "would not be used",
    "security: {tlsSecret: a, extraNames: [b]}": "is for a generated certificate",
    "external: {type: NodePort}": "must name what outside clients dial",
    "external: {type: LoadBalancer, host: a}": "needs a name of its own",
    "external: {sourceRanges: [10.0.0.0/8]}": "restricts only a load balancer",
    "{security: {open: true}, external: {type: LoadBalancer}}": "would let anyone in",
    "{security: {tlsSecret: a}, workers: {replicas: 1}}": "set workers.tlsSecret",
    "{security: {tlsSecret: a}, workers: {tlsSecret: a}}": "act as a node",
    "metrics: {podMonitor: true}": "set metrics.loginSecret",
}


def render(values: str, name: str = "log") -> str:
    return run("helm", "template", name, str(CHART), "--values", "-", stdin=values)


def rendered(values: str, kind: str) -> list[Json]:
    return [it for it in yaml.safe_load_all(render(values)) if it and it["kind"] == kind]


@pytest.mark.parametrize("values", GOOD.values(), ids=GOOD)
def test_helm_and_the_api_server_accept(namespace: Namespace, values: str) -> None:
    linted = run("helm", "lint", "--strict", str(CHART), "--values", "-", stdin=values)
    assert "0 chart(s) failed" in linted
    # A pod template beyond the restricted level is a warning.
    strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
    created = namespace.kubectl("create", *strictly, "--filename", "-", stdin=render(values))
    assert "statefulset.apps/log created" in created


@pytest.mark.parametrize(("values", "message"), BAD.items(), ids=BAD)
def test_impossible_values_are_refused(values: str, message: str) -> None:
    with pytest.raises(CommandError, match=re.escape(message)):
        render(values)


def test_a_name_that_cannot_be_in_a_host_name_is_refused() -> None:
    with pytest.raises(CommandError, match="have no dots"):
        render("{}", name="my.log")


def test_settings_keep_their_spelling() -> None:
    [nodes] = rendered("settings: {log.retention.ms: 604800000, super.users: $(A)}", "StatefulSet")
    arguments = nodes["spec"]["template"]["spec"]["containers"][0]["args"]
    assert arguments == ["serve", "--set=log.retention.ms=604800000", "--set=super.users=$$(A)"]


def test_each_load_balancer_gets_its_own_annotations() -> None:
    services = rendered(GOOD["everything"], "Service")
    annotations = {it["metadata"]["name"]: it["metadata"].get("annotations") for it in services}
    assert annotations["log-external-11"] == {"example.com/name": "log-11"}
