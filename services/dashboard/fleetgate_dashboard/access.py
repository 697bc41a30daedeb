"""Who may read: anyone on this machine, or whoever has the token."""

import hashlib
import hmac
import time

from fastapi import APIRouter, Request, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fleetgate.network import is_loopback
from fleetgate_dashboard.problems import problem

_SESSION_SECONDS = 7 * 24 * 3600
_GUARDED = ("/api/", "/openapi.json")  # the page and its scripts hold no data
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class Token:
    """A browser gets a signed, expiring cookie in exchange for it, so that links and downloads work."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()
        # Cookies ignore ports, and one host may have several dashboards.
        self.cookie = f"fleetgate_{self._signed('cookie')[:8]}"

    def _signed(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(), hashlib.sha256).hexdigest()

    def session(self, now: float) -> str:
        ends = str(int(now) + _SESSION_SECONDS)
        return f"{ends}.{self._signed(ends)}"

    def is_session(self, value: str, now: float) -> bool:
        ends, _, signature = value.partition(".")
        return hmac.compare_digest(signature.encode(), self._signed(ends).encode()) and now < int(ends)

    def is_bearer(self, request: Request) -> bool:
        scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(offered.strip().encode(), self._secret)

    def admits(self, request: Request) -> bool:
        return self.is_bearer(request) or self.is_session(request.cookies.get(self.cookie, ""), time.time())


def _needs_token() -> Response:
    refusal = problem(401, "token", "this dashboard needs its token")
    refusal.headers["WWW-Authenticate"] = "Bearer"
    return refusal


def session_routes(token: Token) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.post("/session")
    def sign_in(request: Request) -> Response:
        if not token.is_bearer(request):
            return _needs_token()
        response, secure = Response(status_code=204), request.url.scheme == "https"
        session = token.session(time.time())
        response.set_cookie(token.cookie, session, _SESSION_SECONDS, secure=secure, httponly=True, samesite="strict")
        return response

    @router.delete("/session")
    def sign_out() -> Response:
        (response := Response(status_code=204)).delete_cookie(token.cookie)
        return response

    return router


def _names_loopback(request: Request) -> bool:
    host = request.headers.get("Host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return is_loopback(name)


class Access:
    def __init__(self, app: ASGIApp, token: Token | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        if self._token:
            guarded = request.scope["path"].startswith(_GUARDED)
            return _needs_token() if guarded and not self._token.admits(request) else None
        # Or any web page could read the runs, by pointing its own name at 127.0.0.1.
        if not _names_loopback(request):
            return problem(403, "host", "without a token, the dashboard answers only as localhost or 127.0.0.1")
        return None
