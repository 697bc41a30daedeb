"""How a process secures its connections: mutual TLS from a folder, or plaintext."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import grpc

from fleetgate.core.errors import InputError
from fleetgate.core.network import check_plaintext, split_address
from fleetgate.rpc import identity as ids
from fleetgate.rpc.identity import Credentials, Role
from fleetgate.rpc.revocation import REVOKED, is_revoked, read_lists, revoked_by

_FILES = (ids.CERTIFICATE, ids.KEY, ids.AUTHORITY, ids.LIMITED, REVOKED)
log = logging.getLogger(__name__)


class Pems(NamedTuple):
    authorities: bytes
    key: bytes
    chain: bytes


class _Held(NamedTuple):
    credentials: Credentials
    dialling: Pems
    serving: Pems


def _hold(held: Credentials) -> _Held:
    if is_revoked(held.chain[0], held.revoked):
        log.warning("our own certificate, for %s, is revoked; it needs a new key", held.identity)
    own = ids.key_pem(held.key), ids.certificates_pem(held.chain)
    dialling, serving = map(ids.certificates_pem, (held.authorities, held.all_authorities))
    return _Held(held, Pems(dialling, *own), Pems(serving, *own))


@contextmanager
def _or_keeping(what: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        log.warning("keeping the %s in use: %s", what, error)


def _stamp(path: Path) -> object:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size, stat.st_mode  # a chmod may have made it readable


class Security:
    """The files are read again when they change, so neither a renewal nor a revocation needs a restart."""

    def __init__(self, folder: Path | None = None, role: Role | None = None, allow_plaintext: bool = False) -> None:
        self.folder, self.allow_plaintext = folder, allow_plaintext
        self._role, self._lock = role, threading.Lock()
        self._paths = [folder / name for name in _FILES] if folder else []
        self._stamps = [*map(_stamp, self._paths)]
        self._held = _hold(self._usable(ids.read_credentials(folder))) if folder else None

    def credentials(self) -> Credentials | None:
        held = self._current()
        return held.credentials if held else None

    def pems(self) -> Pems | None:
        """For dialling. gRPC does not show us a server's certificate, so no limited authority may vouch for one."""
        held = self._current()
        return held.dialling if held else None

    def server_pems(self) -> Pems | None:
        """With the limited authorities too, so a server must check each caller with `trusted_identity`."""
        held = self._current()
        return held.serving if held else None

    def check(self, address: str) -> None:
        host, _ = split_address(address)
        if not self.folder:
            check_plaintext(host, self.allow_plaintext, "Give --tls a certificate's folder")

    def server_credentials(self) -> grpc.ServerCredentials | None:
        shown: Pems | None = None

        def if_changed() -> grpc.ServerCertificateConfiguration | None:
            # gRPC asks at each connection. An answer makes it free the old one, which another handshake may be reading.
            nonlocal shown
            pems = self.server_pems()
            if pems is None or pems == shown:
                return None
            shown = pems
            return grpc.ssl_server_certificate_configuration([(pems.key, pems.chain)], pems.authorities)

        first = if_changed()
        if first is None:
            return None
        # The stubs do not know that None means "unchanged".
        return grpc.dynamic_ssl_server_credentials(
            first,
            if_changed,  # type: ignore[arg-type]
            require_client_authentication=True,
        )

    def _usable(self, held: Credentials) -> Credentials:
        if self._role and held.identity.role != self._role:
            raise InputError(f"the certificate in {self.folder} is for the role {held.identity.role}, not {self._role}")
        if lapse := ids.why_invalid(held.chain[0]):
            raise InputError(f"the certificate in {self.folder} {lapse}; renew it with `fleetgate certs renew`")
        return held

    def _reread(self, folder: Path, held: Credentials) -> Credentials:
        """Part by part, so that a bad certificate holds up no revocation, and a bad list no renewal."""
        with _or_keeping("certificate"):
            identity, chain, key = ids.read_own(folder)
            held = self._usable(held._replace(identity=identity, chain=chain, key=key))
        with _or_keeping("authorities"):
            authorities, limited = ids.read_authorities(folder)
            held = held._replace(authorities=authorities, limited=limited)
        with _or_keeping("revocations"):
            listed = revoked_by(read_lists(folder / REVOKED, held.authorities))
            held = held._replace(revoked=held.revoked | listed)
            if listed != held.revoked:
                raise InputError(f"{folder / REVOKED} is stale or gone; publish the newest list before a restart")
        return held

    def _current(self) -> _Held | None:
        if self.folder and self._held and (stamps := [*map(_stamp, self._paths)]) != self._stamps:
            with self._lock:  # a call that comes meanwhile waits, and is not judged by the old list
                if stamps != self._stamps:
                    self._held = _hold(self._reread(self.folder, self._held.credentials))
                    self._stamps = stamps
        return self._held


PLAINTEXT = Security()
