"""Checked before every handler: who may call, for which clients, and how often."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn

import grpc
from cryptography import x509

from fleetgate.core.errors import FleetgateError, InputError
from fleetgate.federation.interfaces import PeerAwayError
from fleetgate.rpc.counters import CALLS_REFUSED
from fleetgate.rpc.identity import Identity, Role, format_ids
from fleetgate.rpc.security import PLAINTEXT, Security
from fleetgate.rpc.trust import LapsedError, check_chain, read_chain, trusted_identity

# For each certificate, or in plaintext each connection.
CALLS_A_SECOND = 200
BURST = 1000
CALLS_AT_ONCE = 64
TOO_MANY_CALLS = "too many calls"
_MAX_IDLE_CALLERS = 10_000
_RECENT_SECONDS = 3600
log = logging.getLogger(__name__)


@dataclass
class _TokenBucket:
    filled: float  # when
    tokens: float
    in_flight: int = 0


class Caller(NamedTuple):
    context: grpc.ServicerContext
    identity: Identity | None  # None in plaintext, where anyone may do anything
    check_again: Callable[[], object] = lambda: None

    def speaks_for(self, client_ids: Collection[int]) -> None:
        self.check_again()  # a stream may have been held open since before a revocation
        _check_ids(self, client_ids)


def _check_ids(caller: Caller, client_ids: Collection[int]) -> None:
    if caller.identity and (others := set(client_ids) - caller.identity.client_ids):
        who = f"{caller.identity.role} {format_ids(others):.200}"
        why = f"the certificate is for {caller.identity}, and may not speak for {who}"
        _refuse(caller.context, grpc.StatusCode.PERMISSION_DENIED, why)


def _refuse(context: grpc.ServicerContext, code: grpc.StatusCode, why: str) -> NoReturn:
    CALLS_REFUSED.labels("identity").inc()
    log.warning("refused a call: %s", why, extra={"peer": context.peer()})
    context.abort(code, why)


def _shown(context: grpc.ServicerContext) -> tuple[bytes, bytes]:
    """The caller's certificate, and the others that it sent. Those are not the chain that TLS verified."""
    auth = context.auth_context()
    own: Iterable[Any] = auth.get("x509_pem_cert", ())
    others: Iterable[Any] = auth.get("x509_pem_cert_chain", ())
    return b"".join(own), b"".join(others)


def _code(error: InputError) -> grpc.StatusCode:
    return grpc.StatusCode.UNAUTHENTICATED if isinstance(error, LapsedError) else grpc.StatusCode.PERMISSION_DENIED


def admit_any_role(context: grpc.ServicerContext, security: Security) -> None:
    if credentials := security.credentials():
        try:
            check_chain(read_chain(b"".join(_shown(context))), credentials)
        except InputError as error:
            context.abort(_code(error), str(error))


class Guard:
    def __init__(self, security: Security = PLAINTEXT) -> None:
        self._security = security
        self._lock = threading.Lock()
        self._buckets: dict[object, _TokenBucket] = {}
        self._seen: dict[str, tuple[float, x509.Certificate]] = {}

    def note(self, identity: Identity, certificate: x509.Certificate) -> None:
        self._seen[str(identity)] = (time.monotonic(), certificate)

    def certificates(self) -> dict[str, x509.Certificate]:
        """What each recent caller last showed. One that has left for good must not be reported for ever."""
        since = time.monotonic() - _RECENT_SECONDS
        return {name: certificate for name, (when, certificate) in self._seen.copy().items() if when > since}

    @contextmanager
    def admit(self, context: grpc.ServicerContext, role: Role, client_ids: Collection[int] = ()) -> Iterator[Caller]:
        """Our errors inside the block go to the caller, whose `Peer.call` raises them again."""
        pem, others = _shown(context)
        with self._rate_limited(pem or context.peer(), context):
            identify = partial(self._identify, pem + others, role, context)
            caller = Caller(context, identify(), identify)
            _check_ids(caller, client_ids)
            try:
                yield caller
            except PeerAwayError as error:
                context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
            except FleetgateError as error:
                code = grpc.StatusCode.INVALID_ARGUMENT if isinstance(error, InputError) else grpc.StatusCode.ABORTED
                context.abort(code, str(error)[:2000])

    def _identify(self, pem: bytes, role: Role, context: grpc.ServicerContext) -> Identity | None:
        """At every call: TLS knows nothing of revocations and limits, and checks dates only as a connection opens."""
        if not (credentials := self._security.credentials()):
            return None
        try:
            chain = read_chain(pem)
            identity = trusted_identity(chain, credentials)
        except InputError as error:
            _refuse(context, _code(error), str(error))
        if identity.role != role:
            why = f"the certificate is for the role {identity.role}, and this call needs {role}"
            _refuse(context, grpc.StatusCode.PERMISSION_DENIED, why)
        self.note(identity, chain[0])
        return identity

    @contextmanager
    def _rate_limited(self, caller: object, context: grpc.ServicerContext) -> Iterator[None]:
        with self._lock:
            now = time.monotonic()
            if len(self._buckets) > _MAX_IDLE_CALLERS:
                self._buckets = {key: bucket for key, bucket in self._buckets.items() if bucket.in_flight}
            bucket = self._buckets.setdefault(caller, _TokenBucket(now, BURST))
            bucket.tokens = min(BURST, bucket.tokens + (now - bucket.filled) * CALLS_A_SECOND)
            bucket.filled = now
            allowed = bucket.tokens >= 1 and bucket.in_flight < CALLS_AT_ONCE
            if allowed:
                bucket.tokens -= 1
                bucket.in_flight += 1
        if not allowed:
            CALLS_REFUSED.labels("rate").inc()
            limits = f"{TOO_MANY_CALLS}: the limits are {CALLS_A_SECOND} a second and {CALLS_AT_ONCE} at once"
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, limits)
        try:
            yield
        finally:
            with self._lock:
                bucket.in_flight -= 1
