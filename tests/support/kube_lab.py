"""A live Kubernetes control plane on loopback: etcd, the API server and the scheduler. Nodes are plain objects."""

import json
import secrets
import shutil
import ssl
import subprocess
import tempfile
from datetime import UTC, datetime
from http.client import HTTPSConnection
from pathlib import Path

import trustme

from tests.support import kube
from tests.support.processes import free_port, wait_until
from tests.support.servers import Program


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class KubeLab:
    def __init__(self, etcd_options=""):
        assert shutil.which("kube-apiserver"), "kube-apiserver is not on PATH: run scripts/test-lab"
        self.folder = folder = Path(tempfile.mkdtemp(prefix="kube"))
        self._programs, self._scheduler = [], None
        authority, self.token = trustme.CA(), secrets.token_hex(16)
        served = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(folder / "ca.pem")
        served.cert_chain_pems[0].write_to_path(folder / "cert.pem")
        served.private_key_pem.write_to_path(folder / "key.pem")
        (folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        etcd, peer, port = free_port(), free_port(), free_port()
        self.url = f"https://127.0.0.1:{port}"
        trusting = ssl.create_default_context(cafile=folder / "ca.pem")
        self._connection = HTTPSConnection("127.0.0.1", port, context=trusting)
        self.kubeconfig = self.write_kubeconfig("admin", self.token)
        clients, peers = f"http://127.0.0.1:{etcd}", f"http://127.0.0.1:{peer}"
        self._etcd_url = clients
        commands = {
            etcd: f"etcd --data-dir {folder}/etcd --unsafe-no-fsync --listen-client-urls {clients} "
            f"--advertise-client-urls {clients} --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} "
            f"--initial-cluster default={peers} {etcd_options}",
            port: f"kube-apiserver --etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
            f"--secure-port={port} --endpoint-reconciler-type=none --authorization-mode=RBAC "
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition --service-cluster-ip-range=127.9.0.0/24 "
            f"--tls-cert-file={folder}/cert.pem --tls-private-key-file={folder}/key.pem "
            f"--token-auth-file={folder}/tokens.csv --service-account-issuer={self.url} "
            f"--service-account-key-file={folder}/key.pem --service-account-signing-key-file={folder}/key.pem",
        }
        try:
            for listening, command in commands.items():
                self._programs.append(Program(command.split(), listening))
            self.etcd, self.api_server = self._programs
            self.await_api_server()
            self.start_scheduler()
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._connection.close()
        self.stop_scheduler()
        for program in reversed(self._programs):
            program.kill()
        shutil.rmtree(self.folder)

    def start_scheduler(self):
        """It places no pod until it has read every node and pod."""
        scheduler = ["kube-scheduler", "--secure-port=0", "--leader-elect=false", f"--kubeconfig={self.kubeconfig}"]
        self._scheduler = subprocess.Popen(scheduler, stderr=subprocess.DEVNULL)

    def stop_scheduler(self):
        if self._scheduler:
            self._scheduler.kill()
            self._scheduler.wait()

    def await_api_server(self):
        wait_until(lambda: self._run("get", "--raw", "/readyz").returncode == 0, "the API server", 90)
        wait_until(lambda: self._run("get", "namespace", "default").returncode == 0, "the first namespace", 90)

    def etcdctl(self, *arguments):
        command = ["etcdctl", "--endpoints", self._etcd_url, "--write-out", "json", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, check=True).stdout

    def compact(self):
        """Drops all of the store's history."""
        self.etcdctl("compact", json.loads(self.etcdctl("put", "mark", "1"))["header"]["revision"])

    def write_kubeconfig(self, name, token):
        config = {
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
            "clusters": [{"name": "lab", "cluster": {"server": self.url, "certificate-authority": "ca.pem"}}],
            "users": [{"name": name, "user": {"token": token}}],
        }
        (self.folder / name).write_text(json.dumps(config))
        return self.folder / name

    def _run(self, *arguments, stdin=None):
        command = ["kubectl", "--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "cache", *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, text=True)

    def kubectl(self, *arguments, stdin=None):
        done = self._run(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def request(self, method, path, body=None):
        """The status and the reply. It takes a fraction of kubectl's time."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        self._connection.request(method, path, body and json.dumps(body), headers)
        reply = self._connection.getresponse()
        return reply.status, json.load(reply)

    def create(self, *objects):
        self.kubectl("create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def set_status(self, kind, name, status, namespace="default"):
        patch = json.dumps({"status": status})
        self.kubectl("patch", kind, name, "-n", namespace, "--subresource=status", "--type=merge", "-p", patch)

    def set_ready(self, name, ready, message=""):
        self.set_status("node", name, kube.node(name, ready, since=now(), message=message)["status"])

    def await_scheduler(self):
        def tried():
            pods = json.loads(self.kubectl("get", "pods", "-A", "-o", "json"))["items"]
            return all(pod["spec"].get("nodeName") or pod["status"].get("conditions") for pod in pods)

        wait_until(tried, "the scheduler")

    def cluster_toml(self, name="kube", extra="", kubeconfig=None):
        path = kubeconfig or self.kubeconfig
        return f'[[cluster]]\nname = "{name}"\nscheduler = "kubernetes"\nkubeconfig = "{path}"\n{extra}\n'
