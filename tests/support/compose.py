"""The services of Compose files as processes. Only paths, host names and ports are changed, to local ones."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from fleetgate.rpc.identity import hosts_of, read_certificates
from support.deploy import check_dashboard, check_reader
from support.federation import JUMP, jump_config
from support.servers import ROOT, Server, ServerGroup, free_port, outside_environment, tool

OVERRIDES = ["health.from_round=0"]
VARIABLES = {"FLEETGATE_PRESET": "smoke", "FLEETGATE_SET": " ".join([*JUMP, *OVERRIDES])}
VARIABLES |= {"FLEETGATE_SITE_A_IDS": "0-1", "FLEETGATE_SITE_B_IDS": "2-3", "FLEETGATE_EVALUATOR_WORKERS": "1"}
_PATH = re.compile(r"(?<![\w/-])/(?!/|dev/null)[\w./-]+")
_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-f:]+\]):([0-9]{4})\b|(?<=--tls-port\0)([0-9]{4})|(?<= -p )([0-9]{4})")
_OWN_HOSTS = ("0.0.0.0", "[::]", "127.0.0.1", "localhost", None)


def compose_config(*files, variables=None, profile="operator"):
    """As Compose itself understands them."""
    command = [tool("docker-compose"), "--env-file", os.devnull, *(f"--file={file}" for file in files)]
    done = subprocess.run(
        [*command, "--profile", profile, "config", "--format", "json"],
        env={"PATH": os.environ["PATH"]} | (variables or {}),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))


def embedded_hash(finished_run):
    return finished_run(jump_config(*OVERRIDES)).rounds()[-1].summary["model_sha256"]


class Container:
    def __init__(self, cluster, host, name, spec):
        self.cluster, self.host, self.name, self.spec = cluster, host, name, spec
        self.root = cluster.folder / host / name
        self.root.mkdir(parents=True)
        self.ports = defaultdict(free_port)
        for mount in spec["volumes"]:
            source = Path(mount["source"])
            if mount["type"] == "volume":
                source = cluster.folder / host / "volumes" / source
                source.mkdir(parents=True, exist_ok=True)
            assert source.is_dir()
            target = self.root / mount["target"].lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(source)

    def _address(self, found):
        host, port = found[1], int(found[2] or found[3] or found[4])
        if host in _OWN_HOSTS:
            return f"{host}:" * bool(host) + str(self.ports[port])
        callee, port = self.cluster.route(self, host.strip("[]"), port)
        return f"localhost:{callee.ports[port]}"

    def _local(self, text):
        # Resolved, since MinIO takes no link for its folder.
        text = _PATH.sub(lambda path: str((self.root / path[0].lstrip("/")).resolve()), text)
        text = _ADDRESS.sub(self._address, text).replace("0.0.0.0", "127.0.0.1")
        return text.replace("[::]", "[::1]").replace("\0::\0", "\0::1\0")

    def _command(self, words):
        return self._local("\0".join(words)).split("\0")

    @property
    def _environment(self):
        programs = [Path(sys.executable).parent, ROOT / ".tools/bin", os.environ["PATH"]]
        given = {name: self._local(value) for name, value in self.spec.get("environment", {}).items()}
        return given | {"PATH": os.pathsep.join(map(str, programs))}

    def start(self):
        if "minio-reader" in self.spec.get("depends_on", {}):
            done = self.cluster["minio-reader"].run()
            assert done.returncode == 0, done.stderr
        if self.name == "prometheus":
            link = self.root / "etc/prometheus"
            files = {path.name: path.read_text() for path in link.iterdir()}
            files["prometheus.yml"] = self._local(files["prometheus.yml"])
            for targets in self.root.glob("run/fleetgate/*-targets.json"):
                targets.write_text(self._local(targets.read_text()))
            link.unlink()
            link.mkdir()
            for name, text in files.items():
                (link / name).write_text(text)
        # That script is part of Redis's image.
        entrypoint = [word for word in self.spec["entrypoint"] or [] if word != "docker-entrypoint.sh"]
        command = self._command([*entrypoint, *self.spec["command"]])
        self.server = self.cluster.add(Server(command, self.root / "log", env=self._environment)).start()

    def run(self, *words):
        command, env = self._command(words or self.spec["command"]), outside_environment() | self._environment
        return subprocess.run(command, env=env, cwd=self.root, capture_output=True, text=True)

    def json(self, *words):
        done = self.run(*words, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def healthy(self):
        kind, *words = self.spec["healthcheck"]["test"]
        return self.run(*(["sh", "-c"] if kind == "CMD-SHELL" else []), *words).returncode == 0


class Cluster(ServerGroup):
    """`configs` holds each host's Compose config."""

    def __init__(self, folder, configs):
        super().__init__(folder)
        for program in ("redis-server", "redis-cli", "minio", "prometheus", "alertmanager", "curl", "wget", "setpriv"):
            tool(program)
        self.dialled = set()
        self.containers = [
            Container(self, host, name, spec)
            for host, config in configs.items()
            for name, spec in config["services"].items()
        ]

    def __getitem__(self, name):
        (found,) = (container for container in self.containers if container.name == name)
        return found

    @property
    def daemons(self):
        """Without Grafana, which no package source offers. The dashboard is last, since it waits for MinIO."""
        daemons = [each for each in self.containers if each.spec["restart"] != "no" and each.name != "grafana"]
        return sorted(daemons, key=lambda each: each.name == "dashboard")

    def route(self, caller, host, port):
        """The container and port that Docker would connect the caller to."""
        for callee in self.containers:
            if (callee.host, callee.name) == (caller.host, host):
                assert caller.spec["networks"].keys() & callee.spec["networks"].keys()
                inner = port
            else:
                anywhere = "::" if ":" in host else "0.0.0.0"
                open_ = [each for each in callee.spec.get("ports", []) if each["host_ip"] == anywhere]
                inner = callee.host == host and {int(each["published"]): each["target"] for each in open_}.get(port)
            if inner:
                self.dialled.add((caller, callee, host, port))
                return callee, inner
        raise AssertionError(f"{caller.name} on {caller.host} cannot reach {host}:{port}")

    def check_certificates(self):
        """The processes dial localhost, so the names that containers would dial are checked here."""
        for caller, callee, host, _ in self.dialled:
            if caller.name != "prometheus":
                assert host in hosts_of(read_certificates(callee.root / "run/fleetgate/tls.crt")[0])

    def wait_until_healthy(self, containers):
        self.wait_for(lambda: all(each.healthy() for each in containers), pause=0.5)

    def finished_run(self):
        operator = self["operator"]
        self.wait_for(lambda: re.search("the run (has ended|failed)", self["aggregator"].server.log.read_text()))
        return operator.json("fleetgate", "show", operator.json("fleetgate", "status")["run_id"])

    def check_dashboard(self, run):
        dashboard = self["dashboard"]
        (published,) = dashboard.spec["ports"]
        token = dashboard.run("cat", "/run/fleetgate/dashboard-token").stdout
        check_dashboard(dashboard.ports[published["target"]], token, run["run_id"], run["model_sha256"])
        check_reader(self["redis"].ports[6379], self["minio"].ports[9000], dashboard.root / "run/fleetgate")

    def prometheus(self, path, **arguments):
        url = f"http://127.0.0.1:{self['prometheus'].ports[9090]}/api/v1/{path}?{urlencode(arguments)}"
        with build_opener(ProxyHandler({})).open(url, timeout=30) as reply:
            return json.load(reply)["data"]

    def query(self, expression):
        return self.prometheus("query", query=expression)["result"]
