"""The Secrets that the manifests in k8s/ mount."""

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field

from fleetgate.core.errors import InputError
from fleetgate.core.files import read_bytes, read_text, write_atomic
from fleetgate.core.settings import Settings, validated
from fleetgate.deploy.secrets import SERVICES, make_folder, provide, publish, site, vault_authority
from fleetgate.rpc.authority import host_name
from fleetgate.rpc.identity import AUTHORITY, CERTIFICATE, KEY, LIMITED, limited_json
from fleetgate.rpc.revocation import REVOKED
from fleetgate.scenarios.streams import MAX_SLOTS

SECRETS, _LAYOUT = "secrets.yaml", "layout.json"
_MAX_SITES = 512  # their certificates share one Secret, which holds 1 MiB
_MAX_FILE_BYTES = 2**20


class Layout(Settings):
    """Kept beside the secrets, so that a renewal need not repeat it, and cannot change it by omission."""

    format_version: Literal[1] = 1
    namespace: Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")] = "fleetgate"
    sites: Annotated[int, Field(ge=1, le=_MAX_SITES)] = 2
    clients: Annotated[int, Field(ge=1, le=MAX_SLOTS)] = 16
    hosts: list[str] = Field(default_factory=list)


def write_secrets(out: Path, changes: Mapping[str, Any]) -> tuple[Layout, list[str]]:
    """Bring `out` up to date with `changes` to its layout, and say what changed."""
    layout = _layout(out, changes)
    # Ids are dealt out in turn, so that adding clients moves none away from the volume with its multiplier.
    pods = {f"client-{n}": site(range(n, layout.clients, layout.sites)) for n in range(layout.sites)}
    needs = SERVICES | pods | {"aggregator": SERVICES["aggregator"].dialled_as(*layout.hosts)}
    make_folder(out, 0o700)
    write_atomic(out / ".gitignore", b"*\n")
    write_atomic(out / _LAYOUT, layout.model_dump_json(indent=2).encode())
    folders = {out / name: need for name, need in needs.items()}
    # A client pod mounts its files one by one, so each must exist even while it lists nothing.
    if not (authority := vault_authority(out / "vault", folders)).lists():
        authority.revoke([])
    changed = provide(out / "vault", folders)
    if not (out / "client-0" / LIMITED).exists():
        publish(out / "client-0" / LIMITED, limited_json([]))

    files = {name: {path.name: path for path in (out / name).glob("[!.]*")} for name in SERVICES if name != "operator"}
    files["client"] = {name: out / "client-0" / name for name in (AUTHORITY, LIMITED, REVOKED)}
    for pod in pods:
        files["client"] |= {f"{pod}.crt": out / pod / CERTIFICATE, f"{pod}.key": out / pod / KEY}
    secrets = [_secret(name, layout.namespace, paths) for name, paths in files.items()]
    write_atomic(out / SECRETS, yaml.safe_dump_all(secrets).encode(), mode=0o600)
    return layout, changed


def _layout(out: Path, changes: Mapping[str, Any]) -> Layout:
    path, kept = out / _LAYOUT, {}
    if path.exists():
        try:
            kept = dict(json.loads(read_text(path, "layout", _MAX_FILE_BYTES)))
        except (TypeError, ValueError):
            raise InputError(f"{path} is damaged; replace its content by {{}}, and give every option again") from None
    elif out.is_dir() and any(out.glob("[!.]*")):
        raise InputError(f"{out} holds other files; choose a new folder, since this one is made private")
    layout = validated(Layout, kept | dict(changes), "options")
    if layout.sites > layout.clients:
        raise InputError(f"{layout.sites} sites need at least as many clients, not {layout.clients}")
    for host in layout.hosts:
        host_name(host)  # before anything is written
    return layout


def _secret(name: str, namespace: str, paths: Mapping[str, Path]) -> dict[str, Any]:
    data = {key: base64.b64encode(read_bytes(path, "secret", _MAX_FILE_BYTES)).decode() for key, path in paths.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": namespace}, "data": data}
