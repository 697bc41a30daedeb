"""Passwords and certificates for a deployment: one folder for each service, with only what that service needs.

Containers run under several user ids, so a service's files are readable by all. Whoever calls `provide` keeps other
users out by where the folders lie: each in a volume of its own, or under a private parent.
"""

import hashlib
import secrets
import shutil
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from fleetgate.core.errors import InputError
from fleetgate.core.files import read_text, write_atomic, writing
from fleetgate.rpc import identity as ids
from fleetgate.rpc.authority import Authority, host_name
from fleetgate.rpc.identity import Identity
from fleetgate.rpc.limits import limited_files
from fleetgate.rpc.revocation import REVOKED, updated
from fleetgate.scenarios.design import RUNS

REDIS_PASSWORD, S3_ACCESS_KEY, S3_SECRET_KEY = "redis-password", "s3-access-key", "s3-secret-key"
READER = "reader"  # the dashboard's user, in both stores
READER_PASSWORD = "redis-reader-password"
S3_READER_ACCESS_KEY, S3_READER_SECRET_KEY = "s3-reader-access-key", "s3-reader-secret-key"
RENEW_WITHIN = timedelta(days=90)
_STORE_PASSWORDS = (REDIS_PASSWORD, S3_ACCESS_KEY, S3_SECRET_KEY)
# A run's status is read by a script, and a script may do only what its caller may.
_READER_RIGHTS = "~fleetgate:* +@read -@dangerous +eval +ping"


class Needs(NamedTuple):
    service: str  # a key of SERVICES, or a role
    identity: Identity | None
    passwords: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()

    def dialled_as(self, *hosts: str) -> "Needs":
        return self._replace(hosts=(*self.hosts, *hosts))


# Health checks, and an operator on the same machine, dial localhost.
SERVICES = {
    needs.service: needs
    for needs in (
        Needs("aggregator", Identity("aggregator"), _STORE_PASSWORDS, ("aggregator", "localhost")),
        Needs("evaluator", Identity("evaluator"), (), ("evaluator", "localhost")),
        Needs("operator", Identity("operator"), _STORE_PASSWORDS),
        Needs("dashboard", None, ("dashboard-token", READER_PASSWORD)),
        Needs("redis", Identity("store"), (REDIS_PASSWORD,), ("redis", "localhost")),
        Needs("minio", Identity("store"), (S3_ACCESS_KEY, S3_SECRET_KEY), ("minio", "localhost")),
        Needs("minio-reader", None, (S3_ACCESS_KEY, S3_SECRET_KEY, S3_READER_SECRET_KEY)),
        Needs("prometheus", Identity("monitor")),
        Needs("grafana", None, ("grafana-password", "grafana-secret-key")),
    )
}


def site(client_ids: Iterable[int]) -> Needs:
    return Needs("client", Identity("client", frozenset(client_ids)))


def peer_services(servers: int) -> dict[str, Needs]:
    """By host name."""
    peers = {f"peer-{i}": Needs("peer", Identity("peer", frozenset([i]))) for i in range(servers)}
    services = {"coordinator": Needs("coordinator", Identity("coordinator"), _STORE_PASSWORDS), **peers}
    return {host: needs.dialled_as(host, "localhost") for host, needs in services.items()}


def first_run_warning(client_ids: Collection[int]) -> list[str]:
    """The run that a deployment starts by itself has a client for each run of the design."""
    missing = set(range(RUNS)) - set(client_ids)
    if not missing:
        return []
    return [
        f"Warning: no site has the client ids {ids.format_ids(missing)}, and the first run would wait for them. "
        "Give the aggregator FLEETGATE_SET=clients=N."
    ]


def provide(vault: Path, folders: Mapping[Path, Needs], given: Mapping[str, str] | None = None) -> list[str]:
    """Bring every folder up to date, and say what changed that may need a restart. Safe to repeat, and to cut short.

    `vault` keeps the authority and the passwords, and is for no service. `given` holds passwords that others chose.
    """
    authority = vault_authority(vault, folders)
    given, changes = given or {}, []
    for folder, needs in folders.items():
        make_folder(folder, 0o755)
        if needs.identity:
            changes += _certify(authority, folder, needs.identity, needs.hosts) + _pass_on_trust(authority, folder)
        files = {name: given.get(name) or _password(vault / name) for name in needs.passwords}
        if needs.service in ("dashboard", "minio-reader"):  # which have no certificate, but check those of the stores
            files[ids.AUTHORITY] = (vault / "ca" / ids.AUTHORITY).read_text()
        if needs.service == "dashboard":
            # Under the writer's file names, so that copying the folder overwrites a writer's key that lies there.
            files[S3_ACCESS_KEY] = given.get(S3_READER_ACCESS_KEY, READER)
            files[S3_SECRET_KEY] = given.get(S3_READER_SECRET_KEY) or _password(vault / S3_READER_SECRET_KEY)
        if needs.service == "redis":  # which reads a password only from its command line or its config
            config = folder / "password.conf"
            files[config.name] = _redis_users(files[REDIS_PASSWORD], _password(vault / READER_PASSWORD))
            if config.exists() and config.read_bytes() != files[config.name].encode():
                changes.append(f"updated {config}, which Redis reads only when it starts")
        if needs.service == "minio":  # which insists on these names
            files["public.crt"] = (folder / ids.CERTIFICATE).read_text()
            files["private.key"] = (folder / ids.KEY).read_text()
        for name, text in files.items():
            publish(folder / name, text.encode())
    return changes


def make_folder(folder: Path, mode: int) -> None:
    with writing(folder):
        folder.mkdir(mode, parents=True, exist_ok=True)
        folder.chmod(mode)


def publish(path: Path, data: bytes) -> None:
    """A file that any container can read, whatever the umask. One that is already right is left alone."""
    with writing(path):
        if not path.exists() or path.read_bytes() != data:
            write_atomic(path, data, mode=0o644)
        path.chmod(0o644)


def read_password(path: Path) -> str:
    password = read_text(path, "password file", 2**20).strip()
    if not password:
        raise InputError(f"the password file {path} is empty")
    return password


def _password(path: Path) -> str:
    if not path.exists():
        write_atomic(path, secrets.token_hex(20).encode(), mode=0o600)
    return read_password(path)


def _redis_users(password: str, reader_password: str) -> str:
    digest = hashlib.sha256(reader_password.encode()).hexdigest()
    return f"requirepass {password}\nuser {READER} on #{digest} {_READER_RIGHTS}\n"


def vault_authority(vault: Path, served: Collection[Path]) -> Authority:
    make_folder(vault, 0o700)
    if not (folder := vault / "ca").exists():
        if issued := next((place for place in served if (place / ids.CERTIFICATE).exists()), None):
            raise InputError(
                f"{issued} holds a certificate, but its authority {folder} is gone; "
                "restore that, or remove every service's secrets to start again"
            )
        draft = folder.with_suffix(".partial")
        shutil.rmtree(draft, ignore_errors=True)
        Authority.create(draft)
        with writing(folder):
            draft.rename(folder)
    return Authority(folder)


def _certify(authority: Authority, folder: Path, identity: Identity, hosts: tuple[str, ...]) -> list[str]:
    path, changes = folder / ids.CERTIFICATE, []
    held = ids.read_certificates(path)[0] if path.exists() else None
    if held:
        authority.record(held)
        # Whoever took the old key may still read this folder, so only the operator can tell when a new one is safe.
        if authority.has_revoked(held):
            return [f"{path} is revoked; for a new key, delete that file and run this again"]
    wanted = (authority.certificate.subject, identity, {str(host_name(host).value) for host in hosts})
    with writing(folder):
        if not held or (held.issuer, ids.identity_of(held), set(ids.hosts_of(held)) - {ids.METRICS_HOST}) != wanted:
            path.unlink(missing_ok=True)
            authority.issue(folder, identity, hosts, key_mode=0o644)
            changes.append(f"issued {path}")
        elif held.not_valid_after_utc - datetime.now(UTC) < RENEW_WITHIN:
            authority.renew(folder)
            changes.append(f"renewed {path}")
        for name in (ids.CERTIFICATE, ids.KEY, ids.AUTHORITY):
            (folder / name).chmod(0o644)
    return changes


def _pass_on_trust(authority: Authority, folder: Path) -> list[str]:
    """The vault's revocations and limited authorities."""
    files = {}
    if lists := updated(folder / REVOKED, authority.lists(), ids.read_authorities(folder)[0]):
        files[folder / REVOKED] = lists
    if (authority.folder / ids.LIMITED).exists():
        files |= limited_files(folder, ids.read_limited(authority.folder))
    changes = [f"updated {path}" for path, data in files.items() if not path.exists() or path.read_bytes() != data]
    for path, data in files.items():
        publish(path, data)
    return changes
