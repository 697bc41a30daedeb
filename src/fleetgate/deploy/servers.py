"""Sharing the services of docker-compose.yml out among an inventory's servers, with a folder to copy to each."""

import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from fleetgate.core.errors import InputError
from fleetgate.core.files import read_bytes, read_text, user_path, write_atomic, writing
from fleetgate.core.settings import merged
from fleetgate.deploy import secrets
from fleetgate.deploy.inventory import Inventory
from fleetgate.rpc.identity import AUTHORITY, certificates_pem, parse_ids, read_certificates
from fleetgate.store.settings import REDIS_URL, S3_URL, store_settings

Document = dict[str, Any]
SITE = "site"
STORE_CA = "store-ca.crt"
_SECRETS = "/run/fleetgate"
_REDIS_USERNAME = "FLEETGATE_REDIS_USERNAME"
# Every service has its metrics on 9100, and several may share a server.
_HOST_PORTS = {("evaluator", 9100): 9102, (SITE, 9100): 9104}
# A server has no checkout to build from, gets its secrets ready-made, and publishes ports from one network.
_SINGLE_MACHINE_KEYS = ("build", "pull_policy", "networks")
# The images are built elsewhere. With this, Docker refuses one that was built for another type of CPU.
_PLATFORM = "${FLEETGATE_PLATFORM:-linux/amd64}"
_COMPOSE, _GPU, _PROMETHEUS = "docker-compose.yml", "docker-compose.gpu.yml", "deploy/prometheus/prometheus.yml"
_VAULT = ".vault"  # which no host can be called, and `scp OUT/*` leaves behind
_HEADER = "# Written by `fleetgate deploy servers`. Put changes in .env or docker-compose.override.yml.\n"
_MAX_BYTES = 2**24


class Placed(NamedTuple):
    service: str
    host: str


class Link(NamedTuple):
    caller: Placed
    callee: Placed
    port: int  # on the callee's host


def _deep_copy(document: Document) -> Document:
    """A copy in which, unlike in YAML with anchors, a change to one part changes no other."""
    return dict(json.loads(json.dumps(document)))


def _on_storage(inventory: Inventory) -> list[str]:
    wanted = {
        "redis": not inventory.redis,
        "minio": not inventory.s3,
        "minio-reader": not inventory.s3 and not inventory.missing_readers,
        "dashboard": not inventory.missing_readers,
        "prometheus": True,
        "alertmanager": True,
        "grafana": True,
    }
    return [name for name, is_wanted in wanted.items() if is_wanted]


class Topology:
    def __init__(self, inventory: Inventory, compose: Document, gpu: Document, prometheus: Document) -> None:
        self._name, self._is_ipv6 = compose["name"], inventory.is_ipv6
        source = (merged(compose, gpu) if inventory.aggregator.gpu else compose)["services"]
        places = [
            *(Placed(name, inventory.aggregator.host) for name in ("aggregator", "evaluator", "operator")),
            *(Placed(SITE, site.host) for site in inventory.clients),
            *(Placed(name, inventory.storage.host) for name in _on_storage(inventory)),
        ]
        self.services = {place: self._standalone(source, place.service) for place in places}
        self.links: list[Link] = []
        for place, service in self.services.items():
            steps = {name: step for name, step in service.pop("depends_on", {}).items() if self._places_of(name)}
            if steps:
                service["depends_on"] = steps
            environment = service.get("environment", {})
            environment |= {name: self._redirected(place, value) for name, value in environment.items()}
            if REDIS_URL in environment:
                self._use_existing_stores(inventory, place, environment)
        self.prometheus = _deep_copy(prometheus)
        # Without the peers' job: they run on one machine only.
        self.prometheus["scrape_configs"] = [
            job for job in self.prometheus["scrape_configs"] if "static_configs" in job
        ]
        scraper = Placed("prometheus", inventory.storage.host)
        for job in self.prometheus["scrape_configs"]:
            port = int(job["static_configs"][0]["targets"][0].rpartition(":")[2])
            scraped = self._places_of(SITE if job["job_name"] == "client" else job["job_name"])
            job["static_configs"] = [{"targets": [self._address(scraper, callee, port) for callee in scraped]}]
        for place in {link.callee for link in self.links} & self.services.keys():
            if self._uses_ipv6(place.host):
                _listen_on_ipv6(self.services[place])

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(place.host for place in self.services))

    def compose(self, host: str) -> Document:
        services = {place.service: service for place, service in self.services.items() if place.host == host}
        mounts = [mount for service in services.values() for mount in service["volumes"]]
        volumes = [mount["source"] for mount in mounts if mount["type"] == "volume"]
        compose = {"name": self._name, "services": services, "volumes": {name: {} for name in volumes}}
        if self._uses_ipv6(host):
            compose["networks"] = {"default": {"enable_ipv6": True}}
        return compose

    def port_list(self, host: str) -> str:
        incoming = [link for link in self.links if link.callee.host == host]
        outgoing = [link for link in self.links if link.caller.host == host]
        rows = [
            ("DIRECTION", "TCP PORT", "PEER", "SERVICE"),
            *(("in", str(port), caller.host, callee.service) for caller, callee, port in incoming),
            *(("out", str(port), callee.host, callee.service) for _, callee, port in outgoing),
        ]
        width = max(len(row[2]) for row in rows)
        return "".join(
            f"{way:9}  {port:8}  {peer:{width}}  {service}\n" for way, port, peer, service in dict.fromkeys(rows)
        )

    @staticmethod
    def _standalone(source: Mapping[str, Document], name: str) -> Document:
        original = "site-a" if name == SITE else name
        if original not in source:
            raise InputError(f"docker-compose.yml has no service {original}; use a checkout of this release")
        kept = source[original].items()
        service = _deep_copy({key: value for key, value in kept if key not in _SINGLE_MACHINE_KEYS})
        service["volumes"] = [_mount(name, *text.split(":")[:2]) for text in service["volumes"]]
        service["platform"] = _PLATFORM
        return service

    def _uses_ipv6(self, host: str) -> bool:
        return any(self._is_ipv6(callee.host) for caller, callee, _ in self.links if host in (caller.host, callee.host))

    def _places_of(self, service: str) -> list[Placed]:
        return [place for place in self.services if place.service == service]

    def _redirected(self, caller: Placed, value: str) -> str:
        """With each SERVICE:PORT in it replaced by where the caller finds that."""

        def address(found: re.Match[str]) -> str:
            callees = self._places_of(found[1])
            return self._address(caller, callees[0], int(found[2])) if callees else found[0]

        return re.sub(r"\b([a-z]+):([0-9]+)", address, value)

    def _address(self, caller: Placed, callee: Placed, port: int) -> str:
        if caller.host == callee.host:
            return f"{callee.service}:{port}"
        published = _HOST_PORTS.get((callee.service, port), port)
        if all((link.callee, link.port) != (callee, published) for link in self.links):
            anywhere = "::" if self._is_ipv6(callee.host) else "0.0.0.0"
            mapping = {"host_ip": f"${{FLEETGATE_BIND:-{anywhere}}}", "published": str(published), "target": port}
            self.services[callee].setdefault("ports", []).append(mapping)
        self.links.append(Link(caller, callee, published))
        return f"[{callee.host}]:{published}" if ":" in callee.host else f"{callee.host}:{published}"

    def _use_existing_stores(self, inventory: Inventory, caller: Placed, environment: Document) -> None:
        redis, s3 = inventory.redis, inventory.s3
        chosen = {REDIS_URL: redis.url, _REDIS_USERNAME: redis.username} if redis else {}
        if redis and redis.reader and caller.service == "dashboard":
            chosen[_REDIS_USERNAME] = redis.reader.username
        chosen |= {S3_URL: s3.url, "FLEETGATE_S3_REGION": s3.region} if s3 else {}
        chosen |= {"FLEETGATE_STORE_CA": f"{_SECRETS}/{STORE_CA}"} if redis or s3 else {}
        # Compose would take a lone $ for a variable.
        environment |= {name: value.replace("$", "$$") for name, value in chosen.items() if value}
        urls = {name: environment[name] for name in (REDIS_URL, S3_URL)}
        stores = store_settings(urls | {"FLEETGATE_S3_ACCESS_KEY": "-", "FLEETGATE_S3_SECRET_KEY": "-"})
        assert stores
        for name, existing, endpoint in (("redis", redis, stores.redis), ("s3", s3, stores.s3)):
            if existing:
                self.links.append(Link(caller, Placed(name, endpoint.host), endpoint.port))


def _listen_on_ipv6(service: Document) -> None:
    """Docker forwards a published IPv6 port to the container's IPv6 address. IPv4 callers are still served."""

    def on_both(text: str) -> str:
        return text.replace("0.0.0.0:", "[::]:").replace("--bind 0.0.0.0", "--bind 0.0.0.0 ::")

    command = service["command"]
    service["command"] = on_both(command) if isinstance(command, str) else [on_both(word) for word in command]
    service["environment"] = {name: on_both(value) for name, value in service.get("environment", {}).items()}


def _mount(service: str, source: str, target: str) -> Document:
    if target == _SECRETS:
        source = f"./secrets/{service}"
    if not source.startswith("./"):
        return {"type": "volume", "source": f"{service}-data", "target": target}
    # With an empty folder for its secrets, MinIO or Grafana would start on a default password.
    return {"type": "bind", "source": source, "target": target, "read_only": True, "bind": {"create_host_path": False}}


def write_servers(inventory: Inventory, beside: Path, checkout: Path, out: Path) -> list[str]:
    """Returns a report. The inventory's paths are relative to `beside`."""
    if not (checkout / _PROMETHEUS).is_file():
        raise InputError(f"{checkout.resolve()} is no checkout of Fleetgate; run this in one, or give --checkout")
    if out.exists() and not (out / _VAULT).is_dir() and any(out.iterdir()):
        raise InputError(f"{out} is not empty and has no {_VAULT}; choose a new folder, or restore that")
    topology = Topology(inventory, *(_load(checkout / name) for name in (_COMPOSE, _GPU, _PROMETHEUS)))
    given, authorities = _of_existing_stores(inventory, beside)

    secrets.make_folder(out / _VAULT, 0o700)
    write_atomic(out / ".gitignore", b"*\n")
    for host in topology.hosts:
        secrets.make_folder(out / host / "secrets", 0o700)
    with_secrets = (at for at in topology.services if at.service != "alertmanager")
    folders = {out / at.host / "secrets" / at.service: _needs(inventory, at) for at in with_secrets}
    report = secrets.provide(out / _VAULT, folders, given)
    for folder, needs in folders.items():
        if given and needs.service in ("aggregator", "operator", "dashboard"):
            secrets.publish(folder / STORE_CA, (folder / AUTHORITY).read_bytes() + authorities)

    for host in topology.hosts:
        compose = topology.compose(host)
        write_atomic(out / host / _COMPOSE, (_HEADER + yaml.safe_dump(compose, sort_keys=False)).encode())
        write_atomic(out / host / "ports.txt", topology.port_list(host).encode())
        for folder in (out / host / "secrets").iterdir():
            if folder.is_dir() and folder not in folders:  # of a service that has moved away
                with writing(folder):
                    shutil.rmtree(folder)
        report.append(f"{out / host}: {', '.join(compose['services'])}")
    _write_monitoring(topology, checkout, out / inventory.storage.host)

    if inventory.missing_readers:
        report.append(
            "Warning: the dashboard is left out, since it needs a read-only account in each store. "
            f"Add {' and '.join(inventory.missing_readers)} to the inventory."
        )
    report += secrets.first_run_warning({id_ for site in inventory.clients for id_ in parse_ids(site.ids)})
    stale = [path.parent for path in sorted(out.glob(f"*/{_COMPOSE}")) if path.parent.name not in topology.hosts]
    still = "its passwords still work, and so does any certificate that you have not revoked"
    return report + [f"{folder} is no longer in the inventory, but {still}" for folder in stale]


def _load(path: Path) -> Document:
    try:
        document = yaml.safe_load(read_text(path, "file", _MAX_BYTES))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} holds no table of keys")
    return document


def _needs(inventory: Inventory, place: Placed) -> secrets.Needs:
    if place.service == SITE:
        return secrets.site(parse_ids(next(site.ids for site in inventory.clients if site.host == place.host)))
    needs = secrets.SERVICES[place.service]
    return needs.dialled_as(place.host) if place.service in ("aggregator", "redis", "minio") else needs


def _of_existing_stores(inventory: Inventory, beside: Path) -> tuple[dict[str, str], bytes]:
    """Their passwords, and the authorities to trust for them."""
    redis, s3 = inventory.redis, inventory.s3
    files = {}
    if redis:
        files[secrets.REDIS_PASSWORD] = redis.password_file
    if redis and redis.reader:
        files[secrets.READER_PASSWORD] = redis.reader.password_file
    if s3:
        files[secrets.S3_ACCESS_KEY] = s3.access_key_file
        files[secrets.S3_SECRET_KEY] = s3.secret_key_file
    if s3 and s3.reader:
        files[secrets.S3_READER_ACCESS_KEY] = s3.reader.access_key_file
        files[secrets.S3_READER_SECRET_KEY] = s3.reader.secret_key_file
    bundles = [beside / user_path(store.ca_file) for store in (redis, s3) if store and store.ca_file]
    passwords = {name: secrets.read_password(beside / user_path(file)) for name, file in files.items()}
    writing_secrets = {passwords.get(secrets.REDIS_PASSWORD), passwords.get(secrets.S3_SECRET_KEY)}
    for name in (secrets.READER_PASSWORD, secrets.S3_READER_SECRET_KEY):
        if name in passwords and passwords[name] in writing_secrets:
            raise InputError(f"{files[name]} holds the secret of an account that writes; a reader needs its own")
    return passwords, b"".join(certificates_pem(read_certificates(bundle)) for bundle in bundles)


def _write_monitoring(topology: Topology, checkout: Path, server: Path) -> None:
    for part in ("deploy/prometheus", "deploy/alertmanager", "deploy/grafana"):
        for path in [checkout / part, *sorted((checkout / part).rglob("*"))]:
            if path.is_dir():
                secrets.make_folder(server / path.relative_to(checkout), 0o755)
            else:
                secrets.publish(server / path.relative_to(checkout), read_bytes(path, "file", _MAX_BYTES))
    secrets.publish(server / _PROMETHEUS, yaml.safe_dump(topology.prometheus, sort_keys=False).encode())
