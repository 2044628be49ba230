"""The stand-in for the kubelet does what the other tests count on."""

import socket
from signal import SIGKILL

import pytest

from harness.api import Json
from harness.commands import CommandError
from harness.kubelet.environment import expand
from harness.namespace import Namespace
from harness.waiting import wait_until

SECURITY = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def pod(name: str, container: Json, **spec: object) -> Json:
    base = {"name": "main", "image": "millstream:any", "securityContext": SECURITY}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {"containers": [base | container], **spec},
    }


def container_status(namespace: Namespace, name: str) -> Json:
    status: Json = namespace.get("pods", name)["status"].get("containerStatuses", [{}])[0]
    return status


def test_variables_expand_as_in_kubernetes() -> None:
    assert expand("$(A) $$(A) $$$(A) $(B) $A $$", {"A": "1"}) == "1 $(A) $1 $(B) $A $"


def test_a_pod_has_its_user_files_name_and_volume(namespace: Namespace) -> None:
    namespace.kubectl("create", "secret", "generic", "words", "--from-literal=word=one")
    namespace.kubectl("create", "service", "clusterip", "node", "--tcp=9092")
    namespace.apply("""
        apiVersion: v1
        kind: PersistentVolumeClaim
        metadata: {name: data}
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
    """)
    container = {
        "env": [{"name": "MILLSTREAM_ALLOW_ANONYMOUS", "value": "true"}],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": 8080}},
        "volumeMounts": [
            {"name": "data", "mountPath": "/var/lib/millstream"},
            {"name": "words", "mountPath": "/etc/words"},
        ],
    }
    volumes = [
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "words", "secret": {"secretName": "words", "defaultMode": 0o400}},
    ]
    namespace.apply(pod("node", container, volumes=volumes, securityContext={"fsGroup": 7}))
    namespace.await_ready(1)

    assert namespace.exec("node", "sh", "-c", "id -u; id -G; uname -n") == "65532\n65532 7\nnode\n"
    with pytest.raises(CommandError, match="Read-only file system"):
        namespace.exec("node", "touch", "/tmp/file")
    address = namespace.get("pods", "node")["status"]["podIP"]
    name = f"node.{namespace.name}.svc"
    wait_until(
        "its name is known", lambda: address in namespace.exec("node", "getent", "hosts", name)
    )
    assert socket.gethostbyname(name) == address

    assert namespace.exec("node", "cat", "/etc/words/word") == "one"
    namespace.patch("secrets", "words", {"stringData": {"word": "two"}})
    wait_until("it changes", lambda: namespace.exec("node", "cat", "/etc/words/word") == "two")

    with namespace.holding("node"):
        namespace.signal("node", SIGKILL)
        wait_until("it is held", lambda: "holds" in str(container_status(namespace, "node")))
    namespace.await_ready(1)
    assert container_status(namespace, "node")["restartCount"] == 1

    volume = namespace.get("persistentvolumeclaims", "data")["spec"]["volumeName"]
    namespace.kubectl("delete", "pod/node", "pvc/data")
    wait_until("its volume is gone", lambda: not namespace.find("persistentvolumes", volume))
    changes = [event.change for event in namespace.history() if event.change != "waiting"]
    assert changes == [
        *["started", "ready", "unready", "stopped"],
        *["started", "ready", "stopping", "unready", "stopped"],
    ]


def test_a_pod_reaches_the_api_server_with_its_own_rights(namespace: Namespace) -> None:
    namespace.apply(pod("idle", {"command": ["sleep", "600"]}))
    namespace.await_ready(1)
    script = r"""
        cd /var/run/secrets/kubernetes.io/serviceaccount
        request='GET /api/v1/namespaces/%s/secrets HTTP/1.0\r\nAuthorization: Bearer %s\r\n\r\n'
        printf "$request" "$(cat namespace)" "$(cat token)" |
            openssl s_client -quiet -verify_return_error -CAfile ca.crt \
            -verify_ip $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT
    """
    assert "403 Forbidden" in namespace.exec("idle", "sh", "-c", script)
    [entry] = wait_until("it is logged", lambda: namespace.cluster.audit(namespace.name, "default"))
    assert (entry["verb"], entry["objectRef"]["resource"]) == ("list", "secrets")


def test_a_pod_that_cannot_run_says_why(namespace: Namespace) -> None:
    namespace.apply(pod("unknown", {"image": "kafka:4"}))
    namespace.apply(pod("unguarded", {"terminationMessagePolicy": "FallbackToLogsOnError"}))

    wait_until("it waits", lambda: "ErrImagePull" in str(container_status(namespace, "unknown")))
    crash = wait_until(
        "it exits", lambda: container_status(namespace, "unguarded").get("lastState")
    )
    # The image lets nobody in until it is told whom.
    assert "--allow-anonymous" in crash["terminated"]["message"]
