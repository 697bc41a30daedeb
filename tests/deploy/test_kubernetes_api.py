"""A real API server judges the manifests. It has no nodes, so no pod starts."""

import copy
import json
import secrets
import subprocess

import pytest

from fleetgate.deploy.kubernetes import SECRETS, write_secrets
from fleetgate.rpc.authority import Authority
from fleetgate.rpc.identity import Identity
from support.kubernetes import OVERLAYS, built, workloads
from support.servers import ROOT, Server, ServerGroup, free_port, tool

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex(16)
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    Authority.create(folder / "ca").issue(folder, Identity("store"), ["127.0.0.1"])
    (folder / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    (folder / "kubeconfig").touch()
    etcd = [
        *(tool("etcd"), "--data-dir=etcd", "--unsafe-no-fsync"),
        *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}", f"--listen-peer-urls={peer}"),
        *(f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}"),
    ]
    api = [
        *(tool("kube-apiserver"), f"--etcd-servers={store}", "--service-cluster-ip-range=10.96.0.0/24"),
        *("--bind-address=127.0.0.1", f"--secure-port={port}"),
        *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        *("--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", "--token-auth-file=tokens.csv"),
        *("--service-account-key-file=tls.crt", "--service-account-signing-key-file=tls.key"),
        "--service-account-issuer=tester",
        "--allow-privileged",  # so that only Pod Security stands in a privileged pod's way
        "--disable-admission-plugins=ServiceAccount",  # no controller runs that would make the default account
    ]
    client = [
        *(tool("kubectl"), "--kubeconfig=kubeconfig", "--cache-dir=cache", "--warnings-as-errors"),
        *(f"--server=https://127.0.0.1:{port}", "--certificate-authority=ca.crt", f"--token={token}"),
    ]

    def run(*arguments, objects=None):
        given = objects and json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return subprocess.run([*client, *arguments], input=given, capture_output=True, text=True, cwd=folder, env={})

    with ServerGroup(folder) as cluster:
        cluster.add(Server(etcd, folder / "etcd.log"))
        cluster.add(Server(api, folder / "api.log", port))
        cluster.start()
        cluster.wait_for(lambda: run("get", "--raw=/readyz").returncode == 0, pause=0.5)
        assert run("apply", "-f", ROOT / "k8s/base/namespace.yaml").returncode == 0, cluster.logs()
        yield run


def pod_from(workload):
    spec = copy.deepcopy(workload["spec"]["template"]["spec"])
    for claim in workload["spec"].get("volumeClaimTemplates", []):
        spec["volumes"].append({"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": "any"}})
    metadata = {key: workload["metadata"][key] for key in ("name", "namespace")}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_overlay_is_accepted_and_its_pods_are_admitted(kubectl, overlay):
    applied = kubectl("apply", "--validate=strict", "-k", ROOT / "k8s/overlays" / overlay)
    assert (applied.returncode, applied.stderr) == (0, "")
    assert len(applied.stdout.splitlines()) == len(built(overlay))

    pods = [pod_from(workload) for workload in workloads(built(overlay)).values()]
    admitted = kubectl("create", "--dry-run=server", "-f-", objects=pods)
    assert (admitted.returncode, admitted.stderr) == (0, "")
    assert admitted.stdout.count("created") == 9


def test_the_secrets_are_accepted_and_can_be_updated(kubectl, tmp_path):
    for layout in ({}, {"sites": 160, "clients": 160}):
        write_secrets(tmp_path, layout)
        applied = kubectl("apply", "--server-side", "--validate=strict", "-f", tmp_path / SECRETS)
        assert (applied.returncode, applied.stderr) == (0, "")
    assert "client-159.key" in json.loads(kubectl("get", "secret/client", "-n", "fleetgate", "-ojson").stdout)["data"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"securityContext": {"privileged": True}}, 'violates PodSecurity "restricted'),
        ({"securityContext": {}}, "unrestricted capabilities"),  # which `baseline` would allow
        ({"livelinessProbe": {}}, "unknown field"),
    ],
)
def test_a_bad_pod_is_refused(kubectl, change, complaint):
    pod = pod_from(workloads(built("cpu"))["client"])
    pod["spec"]["containers"][0] |= change
    refused = kubectl("create", "--dry-run=server", "--validate=strict", "-f-", objects=[pod])
    assert refused.returncode == 1
    assert complaint in refused.stderr
