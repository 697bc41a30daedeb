"""Whether to believe a certificate: its path to an authority, its dates, revocations, and that authority's limits.

`cryptography` checks the signatures. Its own path builder holds certificates to the web's rules, which refuse some
that TLS accepts.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm

from fleetgate.core.errors import InputError
from fleetgate.rpc.identity import Credentials, Identity, identity_of, issued_by, name_of, why_invalid
from fleetgate.rpc.revocation import is_revoked, key_digest

Chain = tuple[x509.Certificate, ...]
_MAX_CHAIN = 10
# A certificate's parts are parsed only as they are read.
_MALFORMED = (
    ValueError,
    UnsupportedAlgorithm,
    x509.DuplicateExtension,
    x509.InvalidVersion,
    x509.UnsupportedGeneralNameType,
)
_identity_of = lru_cache(8192)(identity_of)


class LapsedError(InputError):
    """Out of date or revoked, which ends once the holder has a new certificate."""


def trusted_identity(chain: Sequence[x509.Certificate], credentials: Credentials) -> Identity:
    """Who holds the first certificate, or an InputError with the cause. Intermediates follow it, in any order.

    That whoever shows the chain has its key is for the caller to check.
    """
    check_chain(chain, credentials)
    return _identity_of(chain[0])


def check_chain(chain: Sequence[x509.Certificate], credentials: Credentials) -> None:
    if not 0 < len(chain) <= _MAX_CHAIN:
        raise InputError(f"a chain needs 1 to {_MAX_CHAIN} certificates, not {len(chain)}")
    try:
        path = _path(tuple(chain), credentials.all_authorities)
    except InputError:
        raise
    except _MALFORMED as error:
        raise InputError(f"a certificate is malformed: {error!s:.200}") from None
    for certificate, key in path:
        if why := "is revoked" if is_revoked(certificate, credentials.revoked) else why_invalid(certificate):
            part = "" if certificate == chain[0] else f"the authority {name_of(certificate)} behind "
            raise LapsedError(f"{part}the certificate for {holder_of(chain[0])} {why}")
        for limited in credentials.limited:
            if key_digest(limited.certificate) == key and not limited.permits(_identity_of(chain[0])):
                raise InputError(f"the certificate is for {holder_of(chain[0])}, but its authority {limited}")


@lru_cache(8192)
def read_chain(pem: bytes) -> Chain:
    try:
        return tuple(x509.load_pem_x509_certificates(pem))
    except _MALFORMED as error:
        raise InputError(f"a certificate is malformed: {error!s:.200}") from None


def holder_of(certificate: x509.Certificate) -> str:
    with suppress(InputError):
        return f"{_identity_of(certificate)!s:.200}"
    return name_of(certificate)


def may_issue(certificate: x509.Certificate, intermediates_below: int = 0) -> bool:
    found = {type(extension.value): extension.value for extension in certificate.extensions}
    basic, usage = found.get(x509.BasicConstraints), found.get(x509.KeyUsage)
    if not basic or not basic.ca or (usage and not usage.key_cert_sign):
        return False
    return basic.path_length is None or intermediates_below <= basic.path_length


@lru_cache(8192)
def _path(chain: Chain, authorities: Chain) -> tuple[tuple[x509.Certificate, bytes], ...]:
    """With each key's digest. It goes on past the first authority, since one above that may be limited or revoked."""
    path = [chain[0]]
    chain[0].extensions  # noqa: B018 (so that a malformed one fails here)
    while True:
        arrived = path[-1] in authorities
        candidates = authorities if arrived else (*authorities, *chain[1:])
        issuers = [each for each in candidates if each not in path and issued_by(path[-1], each)]
        if arrived and (not issuers or path[-1].issuer == path[-1].subject):
            return tuple((certificate, key_digest(certificate)) for certificate in path)
        if not issuers:
            raise InputError(f"the certificate for {holder_of(chain[0])} is not from a trusted authority")
        # A renewed authority may be there twice.
        issuer = max(issuers, key=lambda each: (each in authorities, not why_invalid(each), each.not_valid_after_utc))
        old_root = issuer in authorities and issuer.version == x509.Version.v1  # which has no extensions to say so
        if not old_root and not may_issue(issuer, sum(each.issuer != each.subject for each in path[1:])):
            raise InputError(f"{name_of(issuer)} may not issue the certificate of {name_of(path[-1])}")
        path.append(issuer)
