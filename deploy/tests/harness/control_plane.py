"""The real etcd, API server, controller manager and scheduler."""

import json
import os
import secrets
import socket
import subprocess
from contextlib import ExitStack

from harness.api import PORT, Api, Json
from harness.commands import run
from harness.machine import new_directory
from harness.network import GATEWAY
from harness.waiting import wait_until

_CONTROLLERS = [
    "deployment",
    "disruption",
    "garbage-collector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "persistentvolume-protection",
    "persistentvolumeclaim-protection",
    "replicaset",
    "root-ca-certificate-publisher",
    "serviceaccount",
    "statefulset",
]
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "userGroups": ["system:serviceaccounts:kube-system"]},
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
    ],
}
_ETCD = "http://127.0.0.1:2379"


class ControlPlane:
    def __init__(self, running: ExitStack) -> None:
        self._running = running
        self._directory = new_directory("control-plane")
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        token = secrets.token_hex(16)
        self._make_keys()
        self.api = Api(self._directory / "ca.pem", token)
        os.environ["KUBECONFIG"] = self._write("kubeconfig", json.dumps(self._kubeconfig(token)))
        self._start(
            "etcd",
            f"--data-dir={self._directory}/etcd",
            f"--listen-client-urls={_ETCD}",
            f"--advertise-client-urls={_ETCD}",
        )
        self._start_api_server(token)
        wait_until("the API server is ready", self._is_ready)
        common = [
            f"--kubeconfig={os.environ['KUBECONFIG']}",
            "--leader-elect=false",
            "--secure-port=0",
        ]
        self._start("kube-scheduler", *common)
        self._start(
            "kube-controller-manager",
            *common,
            "--controllers=" + ",".join(f"{name}-controller" for name in _CONTROLLERS),
            f"--root-ca-file={self._directory}/ca.pem",
            "--kube-api-qps=200",
        )

    def audit(self) -> list[Json]:
        """The requests of service accounts so far. A watch is there once it has started."""
        whole_lines = (self._directory / "audit.log").read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole_lines]

    def check_running(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                log = (self._directory / f"{name}.log").read_text()
                raise RuntimeError(f"{name} exited:\n{log[-4000:]}")

    def _start_api_server(self, token: str) -> None:
        directory = self._directory
        self._start(
            "kube-apiserver",
            f"--etcd-servers={_ETCD}",
            f"--bind-address={GATEWAY}",
            f"--advertise-address={GATEWAY}",
            f"--secure-port={PORT}",
            f"--tls-cert-file={directory}/server.pem",
            f"--tls-private-key-file={directory}/server.key",
            "--token-auth-file=" + self._write("tokens", f"{token},admin,admin,system:masters\n"),
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={directory}/server.pem",
            f"--service-account-signing-key-file={directory}/server.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--feature-gates=PodTopologyLabelsAdmission=true",
            # No controller runs that would take its taint off a new node.
            "--disable-admission-plugins=TaintNodesByCondition",
            "--audit-policy-file=" + self._write("audit.json", json.dumps(_AUDIT_POLICY)),
            f"--audit-log-path={directory}/audit.log",
        )

    def _is_ready(self) -> bool:
        self.check_running()
        with socket.socket() as probe:
            is_listening = probe.connect_ex((GATEWAY, PORT)) == 0
        return is_listening and run("kubectl", "get", "--raw", "/readyz") == "ok"

    def _make_keys(self) -> None:
        def certificate(name: str, *options: str) -> None:
            path = self._directory / name
            key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
            files = ["-keyout", f"{path}.key", "-out", f"{path}.pem"]
            run("openssl", "req", "-x509", "-subj", f"/CN={name}", *key, *files, *options)

        certificate("ca")
        certificate(
            "server",
            *("-CA", f"{self._directory}/ca.pem", "-CAkey", f"{self._directory}/ca.key"),
            *("-addext", f"subjectAltName=IP:{GATEWAY},DNS:kubernetes.default.svc"),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
        )

    def _kubeconfig(self, token: str) -> Json:
        server = {
            "server": f"https://{GATEWAY}:{PORT}",
            "certificate-authority": f"{self._directory}/ca.pem",
        }
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }

    def _write(self, name: str, text: str) -> str:
        path = self._directory / name
        path.touch(0o600)
        path.write_text(text)
        return str(path)

    def _start(self, program: str, *arguments: str) -> None:
        with (self._directory / f"{program}.log").open("wb") as log:
            process = subprocess.Popen([program, *arguments], stdout=log, stderr=log)
        self._processes[program] = process
        self._running.callback(process.wait)
        self._running.callback(process.kill)
