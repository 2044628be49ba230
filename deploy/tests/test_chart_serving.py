"""The chart, installed: what its nodes and workers do for clients."""

import json
from contextlib import ExitStack

import pytest
import yaml

from harness.commands import CommandError, run
from harness.forwarding import forwarding
from harness.kubelet.records import is_endpoint
from harness.machine import DEPLOY, PROGRAMS, new_directory
from harness.namespace import Namespace
from harness.release import CHART, NAME, NODES, WORKERS, Release
from harness.waiting import wait_until
from harness.web import fetch


def kcat(namespace: Namespace, broker: str, *arguments: str, stdin: str = "") -> str:
    """From outside any pod, as the admin, checking the nodes' names."""
    ca, login = new_directory("ca") / "ca.crt", namespace.secret("millstream-admin")
    ca.write_text(namespace.secret("millstream-tls")["ca.crt"])
    settings = [
        "security.protocol=SASL_SSL",
        f"ssl.ca.location={ca}",
        "ssl.endpoint.identification.algorithm=https",
        "sasl.mechanism=SCRAM-SHA-512",
        f"sasl.username={login['username']}",
        f"sasl.password={login['password']}",
    ]
    return run("kcat", "-b", broker, *(f"-X{it}" for it in settings), *arguments, stdin=stdin)


def advertised(namespace: Namespace, broker: str) -> dict[int, str]:
    metadata = json.loads(kcat(namespace, broker, "-L", "-J"))
    return {broker["id"]: broker["name"] for broker in metadata["brokers"]}


def test_the_defaults_are_secure_and_spread_over_zones(namespace: Namespace) -> None:
    release = Release(namespace)
    release.deploy()

    records, bootstrap = release.fill("numbers"), f"millstream.{namespace.name}.svc"
    assert "numbers" in release.cli("topic", "list")
    read = kcat(namespace, f"{bootstrap}:9092", "-C", "-e", "-t", "numbers")
    assert sorted(read.split()) == records
    anonymous = ["env", "-u", "MILLSTREAM_USER", "-u", "MILLSTREAM_PASSWORD_FILE", "millstream"]
    with pytest.raises(CommandError, match="if it needs a login, give a user"):
        namespace.exec("millstream-0", *anonymous, "topic", "list", "--timeout", "5s")
    ca = namespace.secret("millstream-tls")["ca.crt"]
    assert fetch(f"https://{bootstrap}:8080/api/topics", ca=ca)[0] == 401

    machines = [pod["spec"]["nodeName"] for pod in namespace.all("pods", NODES)]
    zones = [namespace.cluster.nodes[machine].zone for machine in machines]
    assert [node["rack"] for node in release.status()["nodes"]] == zones
    assert len(set(zones)) == 3


def test_node_ports_lead_to_their_own_nodes(namespace: Namespace) -> None:
    release = Release(namespace)
    machines = [node.address for node in namespace.cluster.nodes.values()]
    external = {"type": "NodePort", "firstNodePort": 31009}
    release.deploy(external=external, security={"extraNames": machines})
    records = release.fill("numbers")

    expected = {}
    with ExitStack() as forwards:
        for node in range(3):
            service = namespace.get("services", f"millstream-external-{node}")
            [port] = service["spec"]["ports"]
            [pod] = [pod["status"] for pod in namespace.all("pods") if is_endpoint(service, pod)]
            source, target = (pod["hostIP"], port["nodePort"]), (pod["podIP"], port["targetPort"])
            forwards.enter_context(forwarding(source, target))
            expected[node] = f"{pod['hostIP']}:{31009 + node}"
        assert advertised(namespace, expected[0]) == expected
        kcat(namespace, expected[1], "-P", "-t", "numbers", stdin="outside\n")
        read = kcat(namespace, expected[2], "-C", "-e", "-t", "numbers")
    assert sorted(read.split()) == [*records, "outside"]


def test_load_balancers_added_later_are_advertised_and_certified(namespace: Namespace) -> None:
    release = Release(namespace)
    release.deploy(nodes=1)
    ca = namespace.secret("millstream-tls")["ca.crt"]

    # The Service's own name stands in for one that leads to its load balancer.
    host = f"millstream-external-{{id}}.{namespace.name}.svc"
    release.deploy(nodes=1, external={"type": "LoadBalancer", "host": host})
    address = f"{host.format(id=0)}:9094"
    assert advertised(namespace, address) == {0: address}
    assert namespace.secret("millstream-tls")["ca.crt"] == ca


def test_workers_run_a_connector_and_cannot_act_as_nodes(namespace: Namespace) -> None:
    namespace.kubectl("create", "configmap", "input", "--from-literal=words.txt=one\ntwo\n")
    release = Release(namespace)
    release.deploy(
        workers={
            "replicas": 2,
            "env": [{"name": "INPUT", "value": "/input"}],
            "volumes": [{"name": "input", "configMap": {"name": "input"}}],
            "volumeMounts": [{"name": "input", "mountPath": "/input"}],
        }
    )
    worker, _ = namespace.await_ready(2, WORKERS)

    url = f"https://millstream-workers.{namespace.name}.svc:8083/connectors/words/config"
    config = {"connector.class": "file-source", "path": "${INPUT}/words.txt", "topic": "words"}
    nodes, login = namespace.secret("millstream-tls"), namespace.secret("millstream-admin")
    assert fetch(url, ca=nodes["ca.crt"], put=config)[0] == 401
    assert fetch(url, ca=nodes["ca.crt"], put=config, login=login)[0] == 201
    wait_until("the file has been read", lambda: release.read("words") == ["one", "two"])

    files = namespace.exec(worker, "sh", "-c", "cat /etc/millstream/*/*")
    assert nodes["ca.crt"] in files
    assert nodes["tls.key"] not in files
    own = namespace.exec(worker, "sh", "-c", "openssl x509 -noout -subject <$MILLSTREAM_HTTP_CERT")
    assert own.split()[-1].endswith("millstream-worker")


def test_the_pod_monitors_describe_scrapes_that_work(namespace: Namespace) -> None:
    release = Release(namespace)
    release.deploy(nodes=1, workers={"replicas": 1})
    namespace.await_ready(1, WORKERS)
    login = {"username": "prometheus", "password": "open-sesame"}
    release.cli("user", "add", "prometheus", stdin=login["password"])
    release.cli("acl", "allow", "prometheus", "describe", "--cluster")

    values = {"workers": {"replicas": 1}, "metrics": {"podMonitor": True, "loginSecret": "scraper"}}
    only_monitors = ["--show-only", "templates/monitors.yaml"]
    monitors = yaml.safe_load_all(
        namespace.helm("template", NAME, CHART, *only_monitors, values=values)
    )
    for monitor, metric in zip(monitors, ["node_id", "worker_ready"], strict=True):
        labels = monitor["spec"]["selector"]["matchLabels"]
        [pod] = namespace.all("pods", ",".join(f"{key}={labels[key]}" for key in labels))
        [endpoint] = monitor["spec"]["podMetricsEndpoints"]
        ports = {it["name"]: it["containerPort"] for it in pod["spec"]["containers"][0]["ports"]}
        tls = endpoint["tlsConfig"]
        url = f"{endpoint['scheme']}://{tls['serverName']}:{ports[endpoint['port']]}"
        ca = namespace.secret(tls["ca"]["secret"]["name"])[tls["ca"]["secret"]["key"]]
        given = {part: login[source["key"]] for part, source in endpoint["basicAuth"].items()}
        assert f"millstream_{metric} " in fetch(url + endpoint["path"], ca=ca, login=given)[1]


def test_given_secrets_are_used_and_none_is_made(namespace: Namespace) -> None:
    directory, domain = new_directory("certificates"), f"millstream-nodes.{namespace.name}.svc"
    run(str(PROGRAMS / "millstream"), "certs", str(directory), "--node", f"any,*.{domain}")
    files = {"tls.crt": "any.pem", "tls.key": "any.pem", "ca.crt": "ca.pem"}
    generic = ["create", "secret", "generic"]
    namespace.kubectl(*generic, "own", *(f"--from-file={k}={directory / files[k]}" for k in files))
    namespace.kubectl(
        *generic, "root", "--from-literal=username=root", "--from-literal=password=$$"
    )

    release = Release(namespace)
    release.deploy(security={"tlsSecret": "own", "adminSecret": "root"})
    assert release.fill("numbers") == release.read("numbers")
    assert [user["name"] for user in json.loads(release.cli("user", "list", "--json"))] == ["root"]
    assert namespace.all("secrets", "app.kubernetes.io/name=millstream") == []


def test_the_open_mode_needs_no_login_and_leaves_nothing_behind(namespace: Namespace) -> None:
    release = Release(namespace)
    release.deploy(security={"open": True}, storage={"persistent": False}, workers={"replicas": 1})
    records = release.fill("numbers")
    read = run("kcat", "-b", f"millstream.{namespace.name}.svc:9092", "-C", "-e", "-t", "numbers")
    assert sorted(read.split()) == records
    namespace.await_ready(1, WORKERS)
    assert fetch(f"http://millstream-workers.{namespace.name}.svc:8083/connectors") == (200, "[]")

    with pytest.raises(CommandError, match="cannot change one node at a time"):
        release.submit(storage={"persistent": False})
    namespace.helm("uninstall", NAME)
    for plural in ["secrets", "configmaps", "persistentvolumeclaims"]:
        assert namespace.all(plural, "app.kubernetes.io/name=millstream") == []


def test_the_sample_app_runs_with_its_own_rights(namespace: Namespace) -> None:
    release = Release(namespace)
    release.deploy()
    namespace.kubectl("create", "secret", "generic", "edits", "--from-literal=password=open-sesame")
    resources = (DEPLOY.parent / "examples/secured/resources.yaml").read_text()
    apply = "cat >/tmp/edits.yaml && EDITS_PASSWORD=open-sesame millstream apply -f /tmp/edits.yaml"
    namespace.exec("millstream-0", "sh", "-c", apply, stdin=resources)
    namespace.apply((DEPLOY / "examples/edits/app.yaml").read_text())

    def totals(job: str) -> list[str]:
        namespace.kubectl("create", "job", job, "--from=cronjob/edits")
        wait_until("it succeeds", lambda: namespace.get("jobs", job)["status"].get("succeeded"))
        [pod] = namespace.all("pods", f"job-name={job}")
        rows = namespace.logs(pod["metadata"]["name"]).splitlines()
        return [row for row in rows if row.startswith("{")]

    first = totals("first")
    assert sum(json.loads(row)["edits"] for row in first) == 4800
    assert totals("second") == first
