"""Servers and channels with matching limits, and errors and retries across them."""

import ipaddress
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import grpc

from fleetgate.errors import FleetgateError, InputError, RunFailedError

T = TypeVar("T")
# Peers with different wire versions refuse each other. Adding a field does not change it.
WIRE_VERSION = 1
MAX_MESSAGE_BYTES = 4 * 2**20
_KEEPALIVE_MS = 30_000
_RETRY_SECONDS = 0.25
_PASSING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)

# Both ends are set together: a server drops a client that pings more often than it allows.
_SHARED_OPTIONS = [
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
_SERVER_OPTIONS = [("grpc.http2.min_ping_interval_without_data_ms", _KEEPALIVE_MS // 2), ("grpc.so_reuseport", 0)]
_CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 2000)]


def loopback_host(address: str) -> str:
    """The host of HOST:PORT. Traffic is not encrypted, so it must stay on this machine."""
    host, _, port = address.rpartition(":")
    try:
        local = host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        local = False
    if not (local and port.isdigit()):
        raise InputError(f"{address!r} is no loopback HOST:PORT, such as 127.0.0.1:7000; plaintext works only there")
    return host


def connect(address: str) -> grpc.Channel:
    loopback_host(address)
    return grpc.insecure_channel(address, options=_SHARED_OPTIONS + _CHANNEL_OPTIONS)


@contextmanager
def serving(address: str, register: Callable[[grpc.Server], None], threads: int) -> Iterator[str]:
    """Serve until the block ends. Yields the address, with the port that the system chose for port 0."""
    host = loopback_host(address)
    server = grpc.server(ThreadPoolExecutor(threads), options=_SHARED_OPTIONS + _SERVER_OPTIONS)
    register(server)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(f"cannot listen on {address}; is the port in use?") from None
    server.start()
    try:
        yield f"{host}:{port}"
    finally:
        server.stop(grace=1).wait()


@contextmanager
def answering(context: grpc.ServicerContext) -> Iterator[None]:
    """In a handler: send our errors to the caller, whose `retrying` raises them again."""
    try:
        yield
    except FleetgateError as error:
        code = grpc.StatusCode.INVALID_ARGUMENT if isinstance(error, InputError) else grpc.StatusCode.ABORTED
        context.abort(code, str(error)[:2000])


def check_wire_version(version: int, context: grpc.ServicerContext) -> None:
    if version != WIRE_VERSION:
        context.abort(
            grpc.StatusCode.FAILED_PRECONDITION, f"wire version {version} was offered; this end has {WIRE_VERSION}"
        )


def retrying(call: Callable[[], T], peer: str, patience: float, headway: Callable[[], int] = lambda: 0) -> T:
    """Repeat a call while its peer is away, for `patience` seconds since `headway` last changed."""
    give_up: dict[int, float] = {}
    while True:
        try:
            return call()
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.FAILED_PRECONDITION):
                raise InputError(f"{peer} says: {error.details()}") from None
            if error.code() not in _PASSING:
                raise RunFailedError(f"{peer} says: {error.details()}") from None
            if time.monotonic() > give_up.setdefault(headway(), time.monotonic() + patience):
                raise RunFailedError(f"{peer} could not be reached for {patience:g} s: {error.details()}") from None
            time.sleep(_RETRY_SECONDS)
