"""What an API server does not check: that the parts fit together."""

import re
import subprocess
from itertools import product
from pathlib import PurePosixPath

import pytest
import yaml
from cryptography import x509

from fleetgate.deploy.kubernetes import write_secrets
from fleetgate.rpc.identity import hosts_of, identity_of
from support.kubernetes import OVERLAYS, PodProcesses, built, named, pods_of, secrets_in, workloads
from support.servers import ROOT, tool

FLOWS = {
    ("client", "aggregator", 7000),
    ("aggregator", "evaluator", 7001),
    ("aggregator", "redis", 6379),
    ("aggregator", "minio", 9000),
    ("dashboard", "redis", 6379),
    ("dashboard", "minio", 9000),
    ("prometheus", "aggregator", 9100),
    ("prometheus", "evaluator", 9100),
    ("prometheus", "client", 9100),
    ("prometheus", "alertmanager", 9093),
    ("grafana", "prometheus", 9090),
}
GKE_DRIVER = "/usr/local/nvidia/lib64"  # which its device plugin mounts
SCRAPE_CONFIG = "/etc/prometheus/prometheus.yml"


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    write_secrets(folder := tmp_path_factory.mktemp("secrets"), {})
    return secrets_in(folder)


@pytest.fixture(params=OVERLAYS)
def objects(request):
    return built(request.param)


@pytest.fixture
def pods(objects, secrets):
    return pods_of(objects, secrets)


def certificate(pod):
    return x509.load_pem_x509_certificate(pod.files["/run/fleetgate/tls.crt"].encode())


def selects(selector, labels):
    assert all(term["operator"] == "In" for term in selector.get("matchExpressions", []))
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(term["key"]) in term["values"] for term in selector.get("matchExpressions", [])
    )


def behind(service, port, pods):
    """The pods that a Service's port, by name or number, leads to, each with its own port."""
    [entry] = [entry for entry in service["spec"]["ports"] if port in (entry["name"], entry["port"])]
    found = [pod for pod in pods.values() if selects({"matchLabels": service["spec"]["selector"]}, pod.labels)]
    return [(pod, pod.number(entry.get("targetPort", entry["port"]))) for pod in found]


def test_every_path_that_a_pod_names_is_mounted(pods):
    for pod in pods.values():
        words = [word.rpartition("=")[2] for word in [*pod.command, *pod.env.values()] if word != GKE_DRIVER]
        paths = [PurePosixPath(word) for word in words if word.startswith("/")]
        assert paths
        for path in paths:
            given = any(PurePosixPath(file).is_relative_to(path) for file in pod.files)
            assert given or any(path.is_relative_to(folder) for folder in pod.writable), (pod.name, path)


def test_what_a_pod_dials_listens_there_under_a_certified_name(objects, pods):
    services, dialled = named(objects, "Service"), []
    for pod in pods.values():
        for host, port in re.findall(
            r"\b([a-z-]+):(\d+)", " ".join([*pod.env.values(), pod.files.get(SCRAPE_CONFIG, "")])
        ):
            dialled += [(pod, host, *target) for target in behind(services[host], int(port), pods)]
    for job in yaml.safe_load(pods["prometheus-0"].files[SCRAPE_CONFIG])["scrape_configs"]:
        port, host = re.fullmatch(r"_(\w+)\._tcp\.([\w-]+)", job["dns_sd_configs"][0]["names"][0]).groups()
        assert services[host]["spec"]["clusterIP"] == "None"  # or DNS would not name each pod
        for peer, number in behind(services[host], port, pods):
            assert peer.app == job["job_name"]
            dialled.append((pods["prometheus-0"], job["tls_config"]["server_name"], peer, number))

    assert {(pod.app, peer.app, port) for pod, _, peer, port in dialled} == FLOWS
    for _, name, peer, port in dialled:
        assert re.search(rf"(0\.0\.0\.0:|--tls-port ){port}\b", " ".join([*peer.command, *peer.env.values()]))
        assert peer.app in ("prometheus", "alertmanager") or name in hosts_of(certificate(peer))


def test_the_dashboards_service_leads_to_where_it_listens(objects, pods):
    [(pod, port)] = behind(named(objects, "Service")["dashboard"], 8000, pods)
    assert (pod.app, pod.env["FLEETGATE_LISTEN"]) == ("dashboard", f"0.0.0.0:{port}")


def test_the_network_policies_allow_the_needed_flows_and_no_other(objects, pods):
    policies = [policy["spec"] for policy in named(objects, "NetworkPolicy").values()]
    ends = {pod.app: ("fleetgate", pod.labels) for pod in pods.values()} | {
        "stranger": ("fleetgate", {"app": "stranger"}),
        "foreign client": ("default", {"app": "client"}),
        "dns": ("kube-system", {"k8s-app": "kube-dns"}),
        "other system pod": ("kube-system", {}),
    }

    def matches(peer, namespace, labels):
        spaces = peer.get("namespaceSelector", {"matchLabels": {"kubernetes.io/metadata.name": "fleetgate"}})
        in_space = selects(spaces, {"kubernetes.io/metadata.name": namespace})
        return in_space and selects(peer.get("podSelector", {}), labels)

    def lets(end, direction, side, other, port):
        namespace, labels = ends[end]
        binding = [p for p in policies if direction in p["policyTypes"] and selects(p["podSelector"], labels)]
        if namespace != "fleetgate" or not binding:
            return True
        # A rule without peers or ports would allow all of them, and is a KeyError here.
        return any(
            any(matches(peer, *ends[other]) for peer in rule[side]) and port in [p["port"] for p in rule["ports"]]
            for policy in binding
            for rule in policy.get(direction.lower(), [])
        )

    ports = {53, 443, *(port for pod in pods.values() for port in pod.ports.values())}
    allowed = {
        (source, target, port)
        for source, target, port in product(ends, ends, ports)
        if "fleetgate" in (ends[source][0], ends[target][0])
        and lets(source, "Egress", "to", target, port)
        and lets(target, "Ingress", "from", source, port)
    }
    assert allowed == FLOWS | {(source, "dns", 53) for source in ["alertmanager", *(flow[0] for flow in FLOWS)]}


def test_a_pod_holds_its_own_key_and_no_other(pods):
    keys = {name: {text for text in pod.files.values() if "PRIVATE KEY" in text} for name, pod in pods.items()}
    assert {name: len(held) for name, held in keys.items() if len(held) != 1} == dict.fromkeys(
        ("dashboard-0", "alertmanager-0", "grafana-0"), 0
    )
    assert len(set().union(*keys.values())) == len(pods) - 3
    sites = [identity_of(certificate(pod)).client_ids for pod in pods.values() if pod.app == "client"]
    assert sorted(id_ for ids in sites for id_ in ids) == list(range(16))


def test_every_pod_is_probed_bounded_and_confined(pods):
    for pod in pods.values():
        assert {"readinessProbe", "livenessProbe"} <= pod.container.keys()
        assert all({"cpu", "memory"} <= pod.container["resources"][kind].keys() for kind in ("requests", "limits"))
        assert pod.container["securityContext"]["readOnlyRootFilesystem"]
        assert not pod.spec["automountServiceAccountToken"]
        assert "FLEETGATE_ALLOW_PLAINTEXT" not in pod.env


def test_the_gpu_overlay_gives_the_evaluator_alone_a_gpu_and_uses_it(secrets):
    assert [name for name, workload in workloads(built("gpu")).items() if "nvidia" in str(workload)] == ["evaluator"]
    assert "nvidia" not in str(built("cpu"))
    pods = pods_of(built("gpu"), secrets)
    assert pods["evaluator-0"].container["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert pods["evaluator-0"].env == pods_of(built("cpu"), secrets)["evaluator-0"].env | {
        "LD_LIBRARY_PATH": GKE_DRIVER
    }
    assert pods["aggregator-0"].env["FLEETGATE_SET"] == "arm=E6 device=cuda"


def test_the_pods_run_the_images_rules_and_board_that_compose_does(secrets):
    pods = pods_of(built("cpu"), secrets)
    images = set(re.findall(r"IMAGE:-([^}]+)}", (ROOT / "docker-compose.yml").read_text()))
    assert {pod.container["image"] for pod in pods.values()} == images
    for name, path in [
        ("prometheus", "alerts.yml"),
        ("alertmanager", "alertmanager.yml"),
        ("grafana", "dashboards/fleetgate.json"),
    ]:
        assert pods[f"{name}-0"].files[f"/etc/{name}/{path}"] == (ROOT / "deploy" / name / path).read_text()


def test_promtool_accepts_the_scrape_config(secrets, tmp_path):
    pod = pods_of(built("cpu"), secrets)["prometheus-0"]
    cluster = PodProcesses({pod.name: pod}, tmp_path, {})
    config = tmp_path / pod.name / SCRAPE_CONFIG[1:]
    config.write_text(pod.files[SCRAPE_CONFIG].replace("/run/fleetgate", cluster.local(pod, "/run/fleetgate")))
    checked = subprocess.run([tool("promtool"), "check", "config", config], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    assert "1 rule files found" in checked.stdout
