"""Changing which authorities a folder trusts within limits. These return the files to write, in a safe order."""

from collections.abc import Collection, Sequence
from pathlib import Path

from cryptography import x509

from fleetgate.core.errors import InputError
from fleetgate.rpc import identity as ids
from fleetgate.rpc.authority import AUTHORITY_KEY
from fleetgate.rpc.identity import Identity, Limited, Role, name_of
from fleetgate.rpc.revocation import REVOKED, key_digest, read_lists, signed_by
from fleetgate.rpc.trust import may_issue


def limit(path: Path, roles: Collection[Role], client_ids: frozenset[int]) -> list[Limited]:
    """Each authority in the file."""
    if dialled := [role for role in roles if role in ids.DIALLED]:
        raise InputError(
            f"a limited authority cannot grant the role {dialled[0]}, since those who dial a server check only its "
            "host name; choose among client, operator and monitor"
        )
    if ("client" in roles) != bool(client_ids):
        raise InputError("the role client needs --ids, and no other role takes any")
    grants = tuple(Identity(role, client_ids if role == "client" else frozenset()) for role in dict.fromkeys(roles))
    authorities = ids.read_certificates(path)
    for authority in authorities:
        if not may_issue(authority):
            raise InputError(f"{path} holds the certificate of {name_of(authority)}, which is no authority")
        if lapse := ids.why_invalid(authority):
            raise InputError(f"the authority in {path} {lapse}")
    return [Limited(authority, grants) for authority in dict.fromkeys(authorities)]


def trusting(folder: Path, limited: Sequence[Limited]) -> dict[Path, bytes]:
    return limited_files(
        folder, [*_without(ids.read_limited(folder), [each.certificate for each in limited]), *limited]
    )


def distrusting(folder: Path, path: Path) -> dict[Path, bytes]:
    authorities, held = ids.read_authorities(folder)
    kept = _without(held, ids.read_certificates(path))
    if len(kept) == len(held):
        raise InputError(f"{path} is not among the limited authorities of {folder}")
    # A copy in ca.crt must not outlive its limits.
    return {folder / ids.AUTHORITY: ids.certificates_pem(authorities), folder / ids.LIMITED: ids.limited_json(kept)}


def limited_files(folder: Path, limited: Sequence[Limited]) -> dict[Path, bytes]:
    """With just these limited authorities, each of which leaves ca.crt."""
    before, _ = ids.read_authorities(folder)
    authorities, lists = ids.unlimited(before, limited), read_lists(folder / REVOKED, before)
    own = ids.read_certificates(folder / ids.CERTIFICATE) if (folder / ids.CERTIFICATE).exists() else []
    if not authorities or ((folder / AUTHORITY_KEY).exists() and before[0] not in authorities):
        raise InputError(f"{folder} needs the authority {name_of(before[0])} without limits")
    for each in limited:
        certificate, name = each.certificate, name_of(each.certificate)
        if own and ids.issued_by(own[-1], certificate) and not each.permits(ids.identity_of(own[0])):
            raise InputError(f"{name} issued the certificate in {folder}, which these limits would shut out")
        if any(signed_by(crl, certificate) for crl in lists):
            raise InputError(f"{name} signed {folder / REVOKED}, and a limited authority's list is not accepted")
        for other in authorities:
            if ids.issued_by(certificate, other) or ids.issued_by(other, certificate):
                raise InputError(
                    f"{name} is in one chain with {name_of(other)}, which {folder} trusts without limits, "
                    "so it could still pose as a server; limit both, from one file"
                )
    return {folder / ids.LIMITED: ids.limited_json(limited), folder / ids.AUTHORITY: ids.certificates_pem(authorities)}


def _without(limited: Sequence[Limited], authorities: Sequence[x509.Certificate]) -> list[Limited]:
    keys = set(map(key_digest, authorities))
    return [each for each in limited if key_digest(each.certificate) not in keys]
