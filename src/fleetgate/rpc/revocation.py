"""A folder's ca.crl: X.509 revocation lists in PEM form, one for each authority.

Our entries also name the certificate's key, and so cover its renewals, of which the authority may have no record.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from fleetgate.core.errors import InputError
from fleetgate.core.files import read_text

REVOKED = "ca.crl"
# An entry's extension, with the key's digest. The arc 2.25 takes any UUID, without registration.
_KEY = x509.ObjectIdentifier("2.25.176857437894042655772599590236667928390")
_OCTETS = b"\x04\x20"  # an extension holds DER, and this begins a string of 32 bytes
_BEGIN, _END = "-----BEGIN X509 CRL-----", "-----END X509 CRL-----"
_MAX_BYTES = 2**24

Lists = list[x509.CertificateRevocationList]
Revoked = frozenset[bytes | tuple[x509.Name, int]]  # digests of keys, and issuers with serial numbers


@lru_cache(8192)
def key_digest(certificate: x509.Certificate) -> bytes:
    key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(key).digest()


@lru_cache(8192)
def _marks(certificate: x509.Certificate) -> Revoked:
    return frozenset([key_digest(certificate), (certificate.issuer, certificate.serial_number)])


def is_revoked(certificate: x509.Certificate, revoked: Revoked) -> bool:
    return not revoked.isdisjoint(_marks(certificate))


def revoked_by(lists: Lists) -> Revoked:
    """A list's dates are ignored: one that is overdue still revokes."""
    entries = [(crl.issuer, entry) for crl in lists for entry in crl]
    keys = (
        found.value.value[len(_OCTETS) :] for _, entry in entries for found in entry.extensions if found.oid == _KEY
    )
    return frozenset([*keys, *((issuer, entry.serial_number) for issuer, entry in entries)])


def signed_by(crl: x509.CertificateRevocationList, authority: x509.Certificate) -> bool:
    key: Any = authority.public_key()
    return crl.issuer == authority.subject and crl.is_signature_valid(key)


def read_lists(path: Path, authorities: Sequence[x509.Certificate]) -> Lists:
    """Empty only if there is no such file. Any damage is an error, since it could hide a revocation."""
    if not os.path.lexists(path):
        return []
    text = read_text(path, "revocation list", _MAX_BYTES)
    *blocks, rest = text.split(_END)
    try:
        if not blocks or rest.strip() or text.count(_BEGIN) != len(blocks):
            raise ValueError
        lists = [x509.load_pem_x509_crl((block + _END).encode()) for block in blocks]
        signed = all(any(signed_by(crl, authority) for authority in authorities) for crl in lists)
    except (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise InputError(f"{path} is damaged, or is no revocation list in PEM form; put a good copy there") from None
    if not signed:
        raise InputError(f"{path} is damaged, or is signed by an authority that is not in ca.crt")
    return lists


def updated(path: Path, lists: Lists, authorities: Sequence[x509.Certificate]) -> bytes:
    """What the file should hold: `lists`, and those that it has of other authorities. Nothing is ever un-revoked."""
    held, issuers = read_lists(path, authorities), {crl.issuer for crl in lists}
    merged = [*(crl for crl in held if crl.issuer not in issuers), *lists]
    if not revoked_by(held) <= revoked_by(merged):
        raise InputError(
            f"{path} revokes certificates that the list to replace it does not, so that list is stale. "
            f"If the authority has lost its own {REVOKED}, copy this file to its folder, and revoke the rest again"
        )
    return b"".join(crl.public_bytes(Encoding.PEM) for crl in merged)


def draft_list(
    authority: x509.Certificate, earlier: Lists, keys: Mapping[int, bytes], serials: Iterable[int]
) -> x509.CertificateRevocationListBuilder:
    """The authority's next list: all that its `earlier` ones hold, `keys` by serial number, and bare `serials`."""
    now = datetime.now(UTC)
    entries = {entry.serial_number: entry for crl in earlier for entry in crl}
    for serial in serials:
        entries.setdefault(serial, x509.RevokedCertificateBuilder(serial, now).build())
    for serial, digest in keys.items():
        when = entries[serial].revocation_date_utc if serial in entries else now
        key = x509.UnrecognizedExtension(_KEY, _OCTETS + digest)
        entries[serial] = x509.RevokedCertificateBuilder(serial, when).add_extension(key, critical=False).build()
    numbers = [found.value.crl_number for crl in earlier for found in crl.extensions if found.oid == x509.CRLNumber.oid]
    return x509.CertificateRevocationListBuilder(
        authority.subject, now, authority.not_valid_after_utc, revoked_certificates=list(entries.values())
    ).add_extension(x509.CRLNumber(max(numbers, default=0) + 1), critical=False)
