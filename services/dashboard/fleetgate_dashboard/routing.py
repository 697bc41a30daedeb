"""What the API's routes share: their parameters, the types of stored rows, and tables that come as JSON or CSV."""

import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Generic, TypeVar, overload

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field, create_model

from fleetgate.aggregate.acceptance import Label
from fleetgate.aggregate.release import Outcome
from fleetgate.audit.counterfactuals import COUNTERFACTUALS
from fleetgate.store.columns import CLIENT_COLUMNS, CLIENT_DEFENCE_COLUMNS, COST_EPISODES, ROUND_COLUMNS
from fleetgate.store.contents import finished_round
from fleetgate.store.records import RoundRecord, Row
from fleetgate.store.tables import csv_bytes
from fleetgate_dashboard.history import Run, RunCache

T = TypeVar("T")
Rows = TypeVar("Rows", bound=Callable[..., Sequence[Row]])
API = "/api/v1"
MAX_PAGE = 1000
_CHOICES = ("candidate", "client", "view", "metric", "by", "q")
_NAME_LENGTH = 200
CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}
# An export has these only where a round does.
_OCCASIONAL = ("suspects", "new_suspects", "left_out", "left_out_causes", "left_out_details", "dropped_out")
# By a column's name, or the end of it. Any other is a float, or null.
_ALWAYS = dict.fromkeys(("run_id", "arm"), str) | dict.fromkeys(("seed", "round", "client_id"), int)
_NULLABLE: dict[tuple[str, ...], Any] = {
    ("label",): Label,
    ("release_outcome",): Outcome,
    ("engine", "sha256"): str,
    ("refit", "passed", "multiplier_reset", "own_scenario", "in_sum"): bool,
    ("scenario",): str,  # after own_scenario, since the first match decides
    ("flags", "failed", "left_out_causes", "left_out_details"): list[str],
    ("absent", "unscheduled", "suspects", "left_out", "dropped_out"): list[int],
    (
        "episodes",
        "fit_steps",
        "serverops_steps",
        "distill_steps",
        "release_steps",
        "release_round",
        "attempts",
        "successes",
        "collisions",
        "violations",
        "frozen_changed",
        "check_unsafe",
        "check_steps",
        "misreported",
        "sums_charged",
    ): int,
}


class Shape(BaseModel):
    """Every field is in every reply, so that the schema promises what is sent."""

    model_config = ConfigDict(json_schema_serialization_defaults_required=True)


class Page(Shape, Generic[T]):
    items: list[T]
    total: int = Field(description="Rows in the whole table")
    offset: int
    limit: int


async def _cache(request: Request) -> RunCache:
    cache: RunCache = request.app.state.cache
    return cache


TheCache = Annotated[RunCache, Depends(_cache)]
RunKey = Annotated[str, Path(max_length=4096, description="A run's key, or its id")]
# Of a round, a client or an episode. It has no upper limit, since the run itself says how many it has.
Index = Annotated[int, Path(ge=0)]


def _run(cache: TheCache, run: RunKey) -> Run:
    return cache.open(run)


TheRun = Annotated[Run, Depends(_run)]


def _record(run: TheRun, round: Index) -> RoundRecord:
    return finished_round(run.store, round)


def _client(run: TheRun, client: Index) -> int:
    run.check_client(client)
    return client


TheRecord = Annotated[RoundRecord, Depends(_record)]
TheClient = Annotated[int, Depends(_client)]


class LazyRows(Sequence[Row], Generic[T]):
    """Rows that are made only for the page that is asked for."""

    def __init__(self, items: Sequence[T], make: Callable[[T], Row]) -> None:
        self._items, self._make = items, make

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        return list(map(self._make, self._items[index])) if isinstance(index, slice) else self._make(self._items[index])


def attachment(request: Request) -> dict[str, str]:
    """The header that names a download after its URL, so that different files get different names."""
    path, _, suffix = request.scope["path"].removeprefix(f"{API}/").removeprefix("runs/").rpartition(".")
    choices = filter(None, map(request.query_params.get, _CHOICES))
    whole = "-".join([path.replace("/", "-"), *choices, *sorted(request.query_params.getlist("run"))])
    stem = re.sub(r"[^A-Za-z0-9_-]", "-", whole)[-_NAME_LENGTH:]
    if stem != whole:
        stem += "-" + hashlib.sha256(whole.encode(errors="replace")).hexdigest()[:8]
    name = f"{stem}.{suffix}"
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def table(
    router: APIRouter, path: str, shape: type[Shape], flatten: Callable[[Row], Row] | None = None
) -> Callable[[Rows], Rows]:
    """Serve a function's rows at `path`, a page at a time, and whole at `path`.csv. Its parameters are the routes'."""
    columns = list(shape.model_fields)
    page_of: Any = Page.__class_getitem__(shape)

    def register(rows_of: Rows) -> Rows:
        def page(
            rows: Annotated[Sequence[Row], Depends(rows_of)],
            offset: Annotated[int, Query(ge=0, le=2**31)] = 0,
            limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
        ) -> Any:
            return page_of(items=rows[offset : offset + limit], total=len(rows), offset=offset, limit=limit)

        def download(request: Request, rows: Annotated[Sequence[Row], Depends(rows_of)]) -> Response:
            lines = [flatten(row) if flatten else {name: row.get(name) for name in columns} for row in rows[:]]
            data = csv_bytes(list(lines[0]) if lines else columns, lines)
            return Response(data, media_type="text/csv", headers=attachment(request))

        name, about = rows_of.__name__, rows_of.__doc__
        as_csv: dict[str, Any] = {"response_class": Response, "responses": CSV}
        router.add_api_route(f"{path}.csv", download, name=f"{name}_csv", description=about, **as_csv)
        router.add_api_route(path, page, name=name, description=about, response_model=page_of)
        return rows_of

    return register


def _field(column: str) -> tuple[Any, Any]:
    if column in _ALWAYS:
        return _ALWAYS[column], ...
    kind = next((kind for endings, kind in _NULLABLE.items() if column.endswith(endings)), float)
    return kind | None, Field(None)


def _shape(name: str, columns: Sequence[str]) -> type[Shape]:
    fields: dict[str, Any] = {column: _field(column) for column in columns}
    return create_model(name, __base__=Shape, **fields)


RoundRow = _shape("RoundRow", (*ROUND_COLUMNS, *_OCCASIONAL, "sums_charged"))
ClientRow = _shape("ClientRow", (*CLIENT_COLUMNS, *COUNTERFACTUALS, COST_EPISODES, *CLIENT_DEFENCE_COLUMNS))
