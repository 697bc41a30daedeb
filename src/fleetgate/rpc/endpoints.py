"""A service's two HTTP ports: metrics, as private as its gRPC, and probes, which give nothing away."""

import logging
import socket
import ssl
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from cryptography import x509
from prometheus_client import CollectorRegistry, Metric, ProcessCollector, disable_created_metrics, generate_latest
from prometheus_client.registry import Collector

from fleetgate import __version__
from fleetgate.core.errors import InputError
from fleetgate.core.network import split_address
from fleetgate.rpc.counters import TRANSFER_BYTES
from fleetgate.rpc.guard import Guard
from fleetgate.rpc.metrics import Computed, gauge
from fleetgate.rpc.security import PLAINTEXT, Pems, Security
from fleetgate.rpc.trust import read_chain, trusted_identity

Page = Callable[[], tuple[HTTPStatus, bytes]]
_SILENCE_SECONDS = 10
log = logging.getLogger(__name__)


class _Handler(BaseHTTPRequestHandler):
    server: "_Server"

    def do_GET(self) -> None:
        if why := self._why_refused():
            status, body = HTTPStatus.FORBIDDEN, f"{why}\n".encode()
        elif page := self.server.pages.get(self.path.partition("?")[0]):
            status, body = page()
        else:
            status, body = HTTPStatus.NOT_FOUND, f"try {' or '.join(self.server.pages)}\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _why_refused(self) -> str | None:
        if not (credentials := self.server.security.credentials()):
            return None
        shown = self.connection._sslobj.get_unverified_chain()  # public only from Python 3.13
        try:
            chain = read_chain("".join(certificate.public_bytes() for certificate in shown).encode())
            identity = trusted_identity(chain, credentials)
        except InputError as error:
            return str(error)
        if self.server.guard:
            self.server.guard.note(identity, chain[0])
        return (
            None if identity.role in ("monitor", "operator") else "this needs a monitor's or an operator's certificate"
        )

    def log_message(self, format: str, *args: Any) -> None:
        pass


@lru_cache(1)
def _tls_context(pems: Pems) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=pems.authorities.decode())
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in gRPC, a trusted authority need not be a root
    context.options |= ssl.OP_NO_TICKET  # a session that a ticket resumes has lost the caller's intermediates
    context.num_tickets = 0
    with tempfile.NamedTemporaryFile(buffering=0) as file:  # `ssl` takes a key only by its path
        file.write(pems.key + pems.chain)
        context.load_cert_chain(file.name)
    return context


class _Server(ThreadingHTTPServer):
    def __init__(self, address: str, pages: Mapping[str, Page], security: Security, guard: Guard | None) -> None:
        self.pages, self.security, self.guard = pages, security, guard
        host, port = split_address(address)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        # On the connection's own thread, so that a silent caller holds up no other.
        request.settimeout(_SILENCE_SECONDS)
        pems = self.security.server_pems()
        with _tls_context(pems).wrap_socket(request, server_side=True) if pems else nullcontext(request) as connection:
            super().finish_request(connection, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("an HTTP request from %s failed", client_address[0], exc_info=True)


@contextmanager
def _serving(address: str, pages: Mapping[str, Page], security: Security, guard: Guard | None) -> Iterator[None]:
    try:
        server = _Server(address, pages, security, guard)
    except OSError as error:
        raise InputError(f"cannot listen on {address}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def serving_metrics(
    address: str | None,
    service: str,
    security: Security,
    collectors: Iterable[Collector],
    guard: Guard | None = None,
    certificates: Callable[[], Mapping[str, x509.Certificate]] = dict,
) -> AbstractContextManager[None]:
    """Nothing without an address. It reports the expiry of its own certificate, the guard's callers' and these."""
    if not address:
        return nullcontext()
    security.check(address)

    def about() -> Iterator[Metric]:
        yield gauge("build_info", "The release", {(__version__, service): 1}, "version", "service")
        known = {**(guard.certificates() if guard else {}), **certificates()}
        if own := security.credentials():
            soonest = min(own.all_authorities, key=lambda authority: authority.not_valid_after_utc)
            known |= {str(own.identity): own.chain[0], "authority": soonest}
        ends = {(subject,): found.not_valid_after_utc.timestamp() for subject, found in known.items()}
        yield gauge("certificate_expiry_timestamp_seconds", "When a certificate expires", ends, "subject")

    disable_created_metrics()
    registry = CollectorRegistry()
    for collector in (ProcessCollector(registry=None), Computed(about), TRANSFER_BYTES, *collectors):
        registry.register(collector)
    return _serving(address, {"/metrics": lambda: (HTTPStatus.OK, generate_latest(registry))}, security, guard)


def serving_probes(address: str | None, is_ready: Callable[[], bool] = lambda: True) -> AbstractContextManager[None]:
    """Nothing without an address. Plain HTTP, since Kubernetes' probes carry no certificate."""

    def ready() -> tuple[HTTPStatus, bytes]:
        return (HTTPStatus.OK, b"ready\n") if is_ready() else (HTTPStatus.SERVICE_UNAVAILABLE, b"not ready\n")

    pages = {"/healthz": lambda: (HTTPStatus.OK, b"alive\n"), "/readyz": ready}
    return _serving(address, pages, PLAINTEXT, None) if address else nullcontext()
