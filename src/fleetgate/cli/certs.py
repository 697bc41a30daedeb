"""`certs`: an authority, and the certificates of mutual TLS."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fleetgate.cli.options import Json
from fleetgate.core import terminal
from fleetgate.core.errors import FleetgateError, InputError
from fleetgate.core.files import write_atomic
from fleetgate.report.blocks import Lines, simple_table
from fleetgate.report.terminal import print_result

certs = typer.Typer(no_args_is_help=True, help="Issue, renew and revoke certificates.")


class Role(StrEnum):
    AGGREGATOR = "aggregator"
    EVALUATOR = "evaluator"
    CLIENT = "client"
    OPERATOR = "operator"
    MONITOR = "monitor"
    STORE = "store"
    COORDINATOR = "coordinator"
    PEER = "peer"


Ca = Annotated[Path, typer.Option(metavar="DIR", help="The authority's folder, with ca.crt and ca.key.")]
Days = Annotated[int, typer.Option(min=1, max=3650, help="How long it is valid.")]
Folders = Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders with tls.crt, tls.key and ca.crt.")]
Trusting = Annotated[list[Path], typer.Argument(metavar="DIR...", help="Services' folders, or your authority's.")]
Other = Annotated[Path, typer.Option("--authority", metavar="FILE", help="The other authority's certificate.")]


@certs.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make an authority, valid for ten years. Keep its folder off the servers."""
    from fleetgate.rpc.authority import Authority

    certificate = Authority.create(folder).certificate
    terminal.out(f"Wrote an authority to {folder}, valid until {certificate.not_valid_after_utc:%F}")


@certs.command()
def issue(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Gets tls.crt, tls.key and ca.crt.")],
    ca: Ca,
    role: Annotated[Role, typer.Option()],
    hosts: Annotated[
        list[str] | None, typer.Option("--host", help="A name or address by which a server is dialled. Repeatable.")
    ] = None,
    ids: Annotated[str | None, typer.Option(help="The ids that a client or peer may speak for, such as 0-3,7.")] = None,
    days: Days = 365,
) -> None:
    """Issue a certificate for one role. In a folder whose certificate is revoked, it replaces that and the key."""
    from fleetgate.rpc.authority import Authority
    from fleetgate.rpc.identity import Identity, parse_ids

    identity = Identity(role.value, parse_ids(ids) if ids else frozenset())
    certificate = Authority(ca).issue(folder, identity, hosts or [], days)
    terminal.out(f"Wrote {folder}: {identity}, valid until {certificate.not_valid_after_utc:%F}")


@certs.command()
def renew(folders: Folders, ca: Ca, days: Days = 365) -> None:
    """Renew certificates in place, with the same keys and rights. Running services pick them up."""
    from fleetgate.rpc.authority import Authority

    authority = Authority(ca)
    for folder in folders:
        terminal.out(f"Renewed {folder} until {authority.renew(folder, days).not_valid_after_utc:%F}")


@certs.command()
def revoke(
    ca: Ca,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[DIR_OR_CERT]...", help="Folders, or certificate files.")
    ] = None,
    serials: Annotated[
        list[str] | None, typer.Option("--serial", help="A serial number, as `certs issued` gives it. Repeatable.")
    ] = None,
    role: Annotated[Role | None, typer.Option(help="Every certificate of this role.")] = None,
    ids: Annotated[str | None, typer.Option(help="Every client's certificate, or peer's, with one of these.")] = None,
    unrecorded: Annotated[
        bool, typer.Option("--unrecorded", help="Accept a --serial that the authority has no record of.")
    ] = False,
) -> None:
    """Revoke certificates and all their renewals, for good. Then give the list to the services."""
    from fleetgate.rpc.authority import Authority
    from fleetgate.rpc.identity import CERTIFICATE, DIALLED, Identity, parse_ids, read_certificates
    from fleetgate.rpc.revocation import REVOKED
    from fleetgate.rpc.trust import holder_of

    if not (paths or serials or role or ids):
        raise InputError("say what to revoke: a folder, a certificate file, --serial, --ids or --role")
    authority, numbers = Authority(ca), [*map(_serial, serials or [])]
    chosen = [read_certificates(path / CERTIFICATE if path.is_dir() else path)[0] for path in paths or []]
    recorded = {certificate.serial_number: certificate for certificate in authority.issued()}
    chosen += [recorded[number] for number in numbers if number in recorded]
    if (unknown := [number for number in numbers if number not in recorded]) and not unrecorded:
        raise InputError(f"{ca} has no record of the serial number {unknown[0]:X}; if it is right, add --unrecorded")
    if role or ids:
        chosen += authority.issued_to(Identity((role or Role.CLIENT).value, parse_ids(ids) if ids else frozenset()))

    covered = authority.revoke(chosen, unknown)
    for certificate in covered:
        terminal.out(f"Revoked {holder_of(certificate)}, serial number {certificate.serial_number:X}")
    for number in unknown:
        terminal.out(f"Revoked the serial number {number:X}, but no renewal of it, since its key is not known")
    if any(holder_of(certificate).startswith(DIALLED) for certificate in covered):
        terminal.err(
            "Warning: those who dial a server do not check the list. If its key leaked, replace the authority."
        )
    for folder in filter(Path.is_dir, paths or []):  # so that `show` and `doctor` say so there
        try:
            _write(_with_list([folder], ca / REVOKED))
        except FleetgateError as error:
            terminal.err(f"Warning: {folder} did not get the list: {error}")
    terminal.out(
        f"Services refuse it once they have the list: run `fleetgate certs publish DIR... --list {ca / REVOKED}`, "
        "or your deployment's step that writes the secrets."
    )


def _serial(text: str) -> int:
    digits = text.replace(":", "")
    if not re.fullmatch(r"[0-9A-Fa-f]+", digits) or not 0 < int(digits, 16) < 2**159:
        raise InputError(f"{text!r:.80} is no serial number; give it in hexadecimal, as `fleetgate certs issued` does")
    return int(digits, 16)


def _with_list(folders: list[Path], source: Path) -> dict[Path, bytes]:
    from fleetgate.rpc.identity import read_authorities
    from fleetgate.rpc.revocation import REVOKED, read_lists, updated

    files = {}
    for folder in folders:
        authorities, _ = read_authorities(folder)
        try:
            lists = read_lists(source, authorities)
        except InputError as error:
            raise InputError(f"{folder} cannot take the list: {error}") from None
        if not lists:
            raise InputError(f"there is no list {source}; `fleetgate certs revoke` writes one")
        files[folder / REVOKED] = updated(folder / REVOKED, lists, authorities)
    return files


def _write(files: dict[Path, bytes]) -> None:
    for path, data in files.items():
        write_atomic(path, data)


@certs.command()
def publish(
    folders: Folders,
    source: Annotated[Path, typer.Option("--list", metavar="FILE", help="The authority's ca.crl, or a copy of it.")],
) -> None:
    """Put a revocation list in services' folders, unless it is stale. Running services pick it up."""
    _write(files := _with_list(folders, source))
    terminal.out("\n".join(f"Wrote {path}" for path in files))


@certs.command()
def trust(
    folders: Trusting,
    other: Other,
    roles: Annotated[list[Role], typer.Option("--role", help="client, operator or monitor. Repeatable.")],
    ids: Annotated[str | None, typer.Option(help="The client ids that it may grant, such as 8-15.")] = None,
) -> None:
    """Trust another authority for some callers only, in place of any earlier trust. Running services pick it up."""
    from fleetgate.rpc import limits
    from fleetgate.rpc.identity import parse_ids

    limited = limits.limit(other, [role.value for role in roles], parse_ids(ids) if ids else frozenset())
    _write({path: data for folder in folders for path, data in limits.trusting(folder, limited).items()})
    terminal.out("\n".join(f"In {folder}, {each}" for folder in folders for each in limited))


@certs.command()
def distrust(folders: Trusting, other: Other) -> None:
    """Stop trusting an authority that `trust` added. Running services pick it up."""
    from fleetgate.rpc import limits

    _write({path: data for folder in folders for path, data in limits.distrusting(folder, other).items()})
    terminal.out("\n".join(f"In {folder}, {other} is no longer trusted" for folder in folders))


@certs.command()
def show(folders: Folders, as_json: Json = False) -> None:
    """Say whom certificates are for, when they expire, and whether their folder's list revokes them."""
    from fleetgate.rpc.identity import hosts_of, issued_by, read_credentials
    from fleetgate.rpc.revocation import is_revoked

    rows, cells, notes = [], [], []
    for folder in dict.fromkeys(folders):
        held = read_credentials(folder)
        hosts, expires = hosts_of(held.chain[0]), held.chain[0].not_valid_after_utc
        issuers = [authority for authority in held.all_authorities if issued_by(held.chain[-1], authority)]
        revoked = any(is_revoked(certificate, held.revoked) for certificate in (*held.chain, *issuers))
        about = {"folder": str(folder), "role": held.identity.role, "client_ids": sorted(held.identity.client_ids)}
        trusted = {"revoked": revoked, "limited_authorities": [*map(str, held.limited)]}
        rows.append(about | {"hosts": hosts, "expires": expires.isoformat()} | trusted)
        cells.append([folder, held.identity, " ".join(hosts), "revoked" if revoked else f"{expires:%F}"])
        notes += [f"In {folder}, {each}" for each in held.limited]
    table = simple_table(["folder", "for", "hosts", "expires"], cells, left=4)
    print_result(rows, as_json, lambda _: [table, Lines(notes)] if notes else [table])


@certs.command()
def issued(ca: Ca, as_json: Json = False) -> None:
    """List what an authority has issued, with serial numbers."""
    from fleetgate.rpc.authority import Authority
    from fleetgate.rpc.revocation import is_revoked, revoked_by
    from fleetgate.rpc.trust import holder_of

    authority, rows, cells = Authority(ca), [], []
    listed = revoked_by(authority.lists())
    for certificate in authority.issued():
        serial, holder = f"{certificate.serial_number:X}", holder_of(certificate)
        expires, revoked = certificate.not_valid_after_utc, is_revoked(certificate, listed)
        rows.append({"serial": serial, "for": holder, "expires": expires.isoformat(), "revoked": revoked})
        cells.append([serial, holder, "revoked" if revoked else f"{expires:%F}"])
    print_result(rows, as_json, lambda _: [simple_table(["serial", "for", "expires"], cells, left=3)])
