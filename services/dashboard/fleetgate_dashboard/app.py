"""The dashboard as a FastAPI application: a JSON API, and one page that draws every view from it."""

from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from fleetgate import __version__
from fleetgate_dashboard import clients, comparison, episodes, peers, personal, releases, rounds, runs, trust, words
from fleetgate_dashboard.access import Access, Token, session_routes
from fleetgate_dashboard.history import RunCache
from fleetgate_dashboard.library import Library
from fleetgate_dashboard.problems import PROBLEMS, answer_errors, problem
from fleetgate_dashboard.routing import API

_STATIC = Path(__file__).with_name("static")
_ABOUT = "Read-only. Each table is paged JSON, and is whole at the same path with `.csv`. Rounds count from 0."


def create_app(library: Library, token: str) -> FastAPI:
    app = FastAPI(
        title="Fleetgate",
        version=__version__,
        description=_ABOUT,
        # FastAPI's own pages for the API load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.cache = RunCache(library)
    answer_errors(app)
    app.add_exception_handler(404, _no_route)

    # Before the API, whose routes would each be tried for every script.
    app.mount("/static", StaticFiles(directory=_STATIC))
    for view in ("/", "/runs/{view:path}", "/peer-runs/{view:path}"):
        app.api_route(view, methods=["GET", "HEAD"], include_in_schema=False)(_page)

    # `Access` checks the token. This only puts it in the schema.
    bearer = [Depends(HTTPBearer(auto_error=False))]
    api = APIRouter(prefix=API, responses=PROBLEMS, dependencies=bearer)
    for part in (runs, releases, comparison, rounds, clients, personal, trust, episodes, peers, words):
        api.include_router(part.router)
    app.include_router(api)

    key = Token(token)
    app.include_router(session_routes(key))
    app.add_middleware(Access, token=key)
    return app


async def _no_route(request: Request, error: Exception) -> Response:
    if request.scope["path"].startswith(("/api/", "/static/")):
        return problem(404, "not-found", "there is nothing at this address; /openapi.json lists the routes")
    return FileResponse(_STATIC / "index.html", 404)  # which says so, and leads on


async def _page() -> FileResponse:
    return FileResponse(_STATIC / "index.html")
