"""A real Kubernetes API server with its etcd, on loopback. It has no node, so no pod runs."""

import base64
import contextlib
import http.client
import json
import os
import secrets
import subprocess

import trustme

from tests.servers import Server, ServerError
from tests.support import ROOT, free_port, program

CHART = ROOT / "deploy/chart"


def pod_of(workload):
    """Returns a workload's pod, its only container, and that container's variables."""
    pod = workload["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    return pod, container, {each["name"]: each.get("value") for each in container["env"]}


class Etcd(Server):
    def _command(self):
        peer = f"http://127.0.0.1:{free_port()}"
        return [
            program("etcd"),
            f"--data-dir={self.folder / 'data'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ]

    def _answers(self):
        return _answers_at(self, "/health")


class ApiServer(Server):
    """kubectl and helm get this server's kubeconfig and an empty home, and nothing else."""

    def __init__(self, folder, etcd):
        super().__init__(folder)
        self._etcd = etcd
        self.ca_file = self.folder / "ca.pem"
        authority, token = trustme.CA(), secrets.token_hex()
        certificate = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(self.ca_file)
        certificate.cert_chain_pems[0].write_to_path(self.folder / "cert.pem")
        certificate.private_key_pem.write_to_path(self.folder / "key.pem")
        (self.folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        self._headers = {"Authorization": f"Bearer {token}"}
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._kubeconfig = self.folder / "kubeconfig"
        self._kubeconfig.write_text(json.dumps(config))
        self._kubeconfig.chmod(0o600)

    def run(self, name, *words):
        """Runs kubectl or helm, which must succeed without a warning."""
        environment = {"KUBECONFIG": self._kubeconfig, "HOME": self.folder, "PATH": os.defpath}
        command = [program(name), *words]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "warning" not in done.stderr.lower(), done.stderr

    def workload(self, namespace, kind, name):
        path = f"/apis/apps/v1/namespaces/{namespace}/{kind}/{name}"
        return json.loads(self.request("GET", path))

    def secret(self, namespace, name):
        stored = json.loads(self.request("GET", f"/api/v1/namespaces/{namespace}/secrets/{name}"))
        return {key: base64.b64decode(value) for key, value in stored["data"].items()}

    def _command(self):
        key = self.folder / "key.pem"
        return [
            program("kube-apiserver"),
            f"--etcd-servers={self._etcd.url}",
            "--bind-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # any other refuses a loopback address
            f"--tls-cert-file={self.folder / 'cert.pem'}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--allow-privileged",
        ]

    def _answers(self):
        return _answers_at(self, "/readyz")


def _answers_at(server, path):
    try:
        server.request("GET", path)
    except (OSError, http.client.HTTPException, ServerError):
        return False
    return True


@contextlib.contextmanager
def api_server(folder):
    with Etcd(folder / "etcd") as etcd, ApiServer(folder / "api", etcd) as server:
        yield server
