"""Servers and channels with matching limits, and retries across them."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from tenacity import Retrying, retry_if_exception, retry_if_exception_type, stop_after_delay, wait_fixed

from fleetgate.core.errors import InputError, RunFailedError
from fleetgate.federation.interfaces import PeerAwayError
from fleetgate.rpc.guard import TOO_MANY_CALLS, admit_any_role
from fleetgate.rpc.security import PLAINTEXT, Pems, Security
from fleetgate.rpc.versions import with_releases_named

S = TypeVar("S")
T = TypeVar("T")
MAX_MESSAGE_BYTES = 4 * 2**20
CALL_SECONDS = 120
_KEEPALIVE_MS = 30_000
_PING_TIMEOUT_MS = 60_000
_PAUSE = wait_fixed(0.25)
_REOPEN_SECONDS = 2.0
_CONNECT_SECONDS = 30  # gRPC gives up a try at connecting after 20
_HEALTH_SECONDS = 10
_Code = grpc.StatusCode
# An expired or revoked certificate is UNAUTHENTICATED, which ends once it is renewed or replaced.
_TRANSIENT = (_Code.UNAVAILABLE, _Code.DEADLINE_EXCEEDED, _Code.CANCELLED, _Code.UNAUTHENTICATED)
_REFUSED = (_Code.INVALID_ARGUMENT, _Code.FAILED_PRECONDITION, _Code.PERMISSION_DENIED, _Code.UNIMPLEMENTED)

# Both ends are set together: a server drops a client that pings more often than it allows.
_SHARED_OPTIONS = [
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
    ("grpc.http2.ping_timeout_ms", _PING_TIMEOUT_MS),  # this, and not keepalive_timeout_ms, ends a silent connection
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
_SERVER_OPTIONS = [("grpc.http2.min_ping_interval_without_data_ms", _KEEPALIVE_MS // 2), ("grpc.so_reuseport", 0)]
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 250),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.dns_min_time_between_resolutions_ms", 2000),  # a restarted container may have a new address
]


class Peer:
    """An address to dial, and the channel to it."""

    def __init__(self, address: str, security: Security = PLAINTEXT) -> None:
        security.check(address)
        self.address, self._security = address, security
        self._lock, self._reopening = threading.Lock(), threading.Lock()
        self._open: tuple[Pems | None, grpc.Channel] | None = None

    def channel(self) -> grpc.Channel:
        with self._lock:
            # A channel keeps the certificate that it began with, so a renewal opens a new one.
            pems = self._security.pems()
            if not self._open or self._open[0] != pems:
                self._open = (pems, self._dial(pems))
            return self._open[1]

    def call(self, stub: Callable[[grpc.Channel], S], call: Callable[[S], T], name: str) -> T:
        """One call, with gRPC's errors as ours. `name` is what they call the peer."""
        try:
            return _translated(lambda: call(stub(self.channel())), f"{name} at {self.address}")
        except PeerAwayError:
            if self._reopening.acquire(blocking=False):
                threading.Thread(target=self._reopen, daemon=True).start()
            raise

    def _reopen(self) -> None:
        """After failed look-ups a channel waits up to 120 s for its next, and no option changes that.

        A new channel looks the name up at once. Calls get it only after its first try at connecting, since
        they would wait for that, while the old channel fails them at once and lets them turn to another peer.
        """
        try:
            old = self._open
            if old and not _connects(old[1]):
                new = self._dial(old[0])
                _connects(new)
                with self._lock:
                    if self._open is old:
                        self._open = (old[0], new)
            time.sleep(_REOPEN_SECONDS)
        finally:
            self._reopening.release()

    def _dial(self, pems: Pems | None) -> grpc.Channel:
        options = _SHARED_OPTIONS + _CHANNEL_OPTIONS
        if pems:
            return grpc.secure_channel(self.address, grpc.ssl_channel_credentials(*pems), options)
        return grpc.insecure_channel(self.address, options)


def _connects(channel: grpc.Channel) -> bool:
    stub: Any = health_pb2_grpc.HealthStub(channel)
    try:
        stub.Check(health_pb2.HealthCheckRequest(), _CONNECT_SECONDS)
    except grpc.RpcError as error:
        return error.code() not in (_Code.UNAVAILABLE, _Code.DEADLINE_EXCEEDED)
    return True


def peers(addresses: str, security: Security) -> list[Peer]:
    """From HOST:PORT, or several with commas between."""
    return [Peer(address.strip(), security) for address in addresses.split(",")]


class _Health(health.HealthServicer):
    """Refuses a revoked caller too, which is how `doctor` tells a site that has no list."""

    def __init__(self, security: Security) -> None:
        super().__init__()
        self._security = security

    def Check(self, request: Any, context: grpc.ServicerContext) -> Any:
        admit_any_role(context, self._security)
        return super().Check(request, context)

    def Watch(self, request: Any, context: grpc.ServicerContext, send_response_callback: Any = None) -> Any:
        admit_any_role(context, self._security)
        return super().Watch(request, context, send_response_callback)


@contextmanager
def serving(
    address: str, register: Callable[[grpc.Server], None], threads: int, security: Security = PLAINTEXT
) -> Iterator[str]:
    """Serve, with standard health, until the block ends. Yields the address, with the port chosen for port 0."""
    security.check(address)
    server = grpc.server(ThreadPoolExecutor(threads), options=_SHARED_OPTIONS + _SERVER_OPTIONS)
    register(server)
    state = _Health(security)  # which begins as SERVING
    health_pb2_grpc.add_HealthServicer_to_server(state, server)
    try:
        credentials = security.server_credentials()
        port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(f"cannot listen on {address}; is the port in use?") from None
    server.start()
    try:
        yield f"{address.rpartition(':')[0]}:{port}"
    finally:
        state.enter_graceful_shutdown()
        server.stop(grace=1).wait()


def _hint(details: str) -> str:
    """A server that refuses a certificate just hangs up, and gRPC says no more than that."""
    if "Endpoint closing" in details:  # this end gave up
        return ". It took the connection and did not answer, so it may be frozen"
    if "failed to connect" in details and re.search(r"(?i)socket closed|handshake|reset by peer|broken pipe", details):
        return ". If it is running, TLS failed: both ends need --tls, with valid certificates that the other trusts"
    return ""


def _is_rate_limited(error: BaseException) -> bool:
    return isinstance(error, grpc.RpcError) and (error.details() or "").startswith(TOO_MANY_CALLS)


def _translated(call: Callable[[], T], peer: str) -> T:
    """With gRPC's errors as ours. A call that is over the rate limit waits its turn."""
    stop, retry = stop_after_delay(CALL_SECONDS), retry_if_exception(_is_rate_limited)
    try:
        return Retrying(stop=stop, wait=_PAUSE, retry=retry, reraise=True)(call)
    except grpc.RpcError as error:
        code, details = error.code(), with_releases_named(error.details() or "")
    # A connection cut in mid-call may surface as an internal error of the transport.
    if code in _TRANSIENT or (code in (_Code.INTERNAL, _Code.UNKNOWN) and "stream" in details.lower()):
        raise PeerAwayError(f"{peer} is not available: {details}{_hint(details)}")
    raise (InputError if code in _REFUSED else RunFailedError)(f"{peer} says: {details}")


def check_health(peer: Peer) -> None:
    stub: Any = health_pb2_grpc.HealthStub(peer.channel())
    answer = _translated(lambda: stub.Check(health_pb2.HealthCheckRequest(), _HEALTH_SECONDS), peer.address)
    if answer.status != health_pb2.HealthCheckResponse.SERVING:
        raise PeerAwayError(f"{peer.address} is stopping")


def retrying(call: Callable[[], T], patience: float, progress: Callable[[], int] = lambda: 0) -> T:
    """Repeat a call while its peer is away, for `patience` seconds from the first failure since `progress` changed."""
    deadlines: dict[int, float] = {}

    def out_of_patience(_: object) -> bool:
        return time.monotonic() > deadlines.setdefault(progress(), time.monotonic() + patience)

    try:
        return Retrying(stop=out_of_patience, wait=_PAUSE, retry=retry_if_exception_type(PeerAwayError), reraise=True)(
            call
        )
    except PeerAwayError as error:
        raise PeerAwayError(f"for {patience:g} s, {error}") from None
