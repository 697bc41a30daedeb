"""The manifests in k8s/ as data, and their pods as processes on loopback."""

import base64
import json
import re
import ssl
import subprocess
import sys
import urllib.parse
import urllib.request
from contextlib import suppress
from functools import cache
from pathlib import Path

import yaml

from fleetgate.deploy.kubernetes import SECRETS
from support.servers import ROOT, Server, ServerGroup, free_port, listening, tool

OVERLAYS = sorted(path.name for path in (ROOT / "k8s/overlays").iterdir())


@cache
def built(overlay):
    command = [tool("kustomize"), "build", ROOT / "k8s/overlays" / overlay]
    return list(yaml.safe_load_all(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def named(objects, *kinds):
    return {item["metadata"]["name"]: item for item in objects if item["kind"] in kinds}


def workloads(objects):
    return named(objects, "Deployment", "StatefulSet")


def secrets_in(folder):
    secrets = named(yaml.safe_load_all((folder / SECRETS).read_text()), "Secret")
    return {
        name: {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
        for name, secret in secrets.items()
    }


class Pod:
    """What a kubelet would give one replica. A reference to anything that does not exist is a KeyError."""

    def __init__(self, workload, ordinal, config_maps, secrets, init_container=None):
        self.app, template = workload["metadata"]["name"], workload["spec"]["template"]
        self.name, self.labels, self.spec = f"{self.app}-{ordinal}", template["metadata"]["labels"], template["spec"]
        if init_container:
            self.name, self.container, self.steps = init_container["name"], init_container, []
        else:
            [self.container] = self.spec["containers"]
            self.steps = [Pod(workload, 0, config_maps, secrets, each) for each in self.spec.get("initContainers", [])]
        self.ports = {port["name"]: port["containerPort"] for port in self.container.get("ports", [])}

        self.env = {}
        for source in self.container.get("envFrom", []):
            self.env |= config_maps[source["configMapRef"]["name"]]
        for variable in self.container.get("env", []):
            match variable.get("valueFrom"):
                case {"secretKeyRef": {"name": name, "optional": True}} if name not in secrets:
                    pass
                case {"secretKeyRef": {"name": name, "key": key}}:
                    self.env[variable["name"]] = secrets[name][key]
                case {"fieldRef": {"fieldPath": "metadata.name"}}:
                    self.env[variable["name"]] = self.name
                case _:
                    self.env[variable["name"]] = variable["value"]

        def content(volume):
            match volume:
                case {"secret": {"secretName": name}}:
                    return secrets[name]
                case {"configMap": {"name": name}}:
                    return config_maps[name]
                case {"projected": {"sources": sources}}:
                    return {key: text for source in sources for key, text in content(source).items()}
            return {}

        volumes = {claim["metadata"]["name"]: {} for claim in workload["spec"].get("volumeClaimTemplates", [])}
        volumes |= {volume["name"]: content(volume) for volume in self.spec["volumes"]}
        self.files, self.writable = {}, []
        for mount in self.container["volumeMounts"]:
            files, path = volumes[mount["name"]], mount["mountPath"]
            expanded = re.sub(r"\$\((\w+)\)", lambda found: self.env[found[1]], mount.get("subPathExpr", ""))
            if key := expanded or mount.get("subPath"):
                self.files[path] = files[key]
            else:
                self.files |= {f"{path}/{key}": text for key, text in files.items()}
            if not mount.get("readOnly"):
                self.writable.append(path)

    @property
    def command(self):
        return self.container.get("command", []) + self.container.get("args", [])

    def number(self, port):
        return self.ports.get(port, port)


def pods_of(objects, secrets):
    config_maps = {name: item["data"] for name, item in named(objects, "ConfigMap").items()}
    for name, item in named(objects, "Secret").items():  # which Kustomize generates
        secrets = secrets | {name: {key: base64.b64decode(value).decode() for key, value in item["data"].items()}}
    pods = (
        Pod(workload, ordinal, config_maps, secrets)
        for workload in workloads(objects).values()
        for ordinal in range(workload["spec"]["replicas"])
    )
    return {pod.name: pod for pod in pods}


def fetch(url):
    # Like the kubelet, this does not check a probed server's certificate.
    https = urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
    with urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open(url, timeout=10) as reply:
        return reply.read()


class PodProcesses(ServerGroup):
    """Each pod's own command, environment and files, with its paths under `folder` and its ports on loopback."""

    def __init__(self, pods, folder, extra_env):
        super().__init__(folder)
        self.pods = {name: pod for name, pod in pods.items() if pod.app != "grafana"}  # of which there is no build
        self.servers = {}
        self.ports = {(name, port): free_port() for name, pod in self.pods.items() for port in pod.ports.values()}
        steps = [step for pod in self.pods.values() for step in pod.steps]
        for pod in [*self.pods.values(), *steps]:
            for path in pod.writable:
                Path(self.local(pod, path)).mkdir(parents=True)
            for path, text in pod.files.items():
                target = Path(self.local(pod, path))
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_text(self._scrape_config(pod, text) if target.name == "prometheus.yml" else text)
            env = {key: self.local(pod, value) for key, value in pod.env.items()} | extra_env.get(pod.app, {})
            command, log = self._command(pod, pod.command), folder / f"{pod.name}.log"
            self.servers[pod.name] = self.add(Server(command, log, env=env, new_interpreter=True))

    def local(self, pod, text):
        if int(text if text.isdigit() else 0) in pod.ports.values():
            return str(self.ports[pod.name, int(text)])
        text = re.sub(r"(^|=)(?=/)", lambda found: f"{found[1]}{self.folder / pod.name}", text)
        text = re.sub(r"\b([a-z]+):(\d+)", lambda at: f"localhost:{self.ports[f'{at[1]}-0', int(at[2])]}", text)
        text = re.sub(r"(?<=0\.0\.0\.0:)\d+", lambda found: str(self.ports[pod.name, int(found[0])]), text)
        return text.replace("0.0.0.0", "127.0.0.1")

    def _command(self, pod, words):
        program = Path(sys.executable).with_name(words[0]) if words[0].startswith("fleetgate") else tool(words[0])
        return [program, *(self.local(pod, word) for word in words[1:])]

    def _scrape_config(self, pod, text):
        config = json.loads(json.dumps(yaml.safe_load(text)))  # which parts what anchors share
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        (alerting,) = config["alerting"]["alertmanagers"][0]["static_configs"]
        alerting["targets"] = [
            self.local(pod, target) for target in alerting["targets"] if "alertmanager-0" in self.pods
        ]
        for job in config["scrape_configs"]:
            del job["dns_sd_configs"]
            scraped = (other for other in self.pods.values() if other.app == job["job_name"])
            targets = [f"localhost:{self.ports[other.name, other.ports['metrics']]}" for other in scraped]
            job["static_configs"] = [{"targets": targets}]
            job["tls_config"] = {key: self.local(pod, value) for key, value in job["tls_config"].items()}
        return yaml.safe_dump(config)

    def passes(self, pod, probe):
        if "exec" in probe:
            command, env = self._command(pod, probe["exec"]["command"]), self.servers[pod.name].env
            return subprocess.run(command, env=env, capture_output=True, timeout=10).returncode == 0
        port = self.ports[pod.name, pod.number(probe.get("httpGet", probe.get("tcpSocket"))["port"])]
        if get := probe.get("httpGet"):
            with suppress(OSError):
                fetch(f"{get.get('scheme', 'HTTP').lower()}://127.0.0.1:{port}{get['path']}")
                return True
            return False
        return listening(port)

    def failing_probes(self):
        return [
            (name, kind)
            for name, pod in self.pods.items()
            for kind, probe in pod.container.items()
            if kind.endswith("Probe") and not self.passes(pod, probe)
        ]

    def query(self, expression):
        with suppress(OSError):
            port, query = self.ports["prometheus-0", 9090], urllib.parse.urlencode({"query": expression})
            return json.loads(fetch(f"http://127.0.0.1:{port}/api/v1/query?{query}"))["data"]["result"]
        return []

    def start(self):
        """A pod's init containers run to their end first. Such pods start last, since those steps wait for others."""
        for pod in sorted(self.pods.values(), key=lambda pod: len(pod.steps)):
            for step in pod.steps:
                server = self.servers.pop(step.name).start()
                assert server.process.wait() == 0, server.log.read_text()
            self.servers[pod.name].start()
