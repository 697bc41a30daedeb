"""Routes for a run's clients: who is there, and how each came by its weight."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile
from typing import Literal

import numpy as np
from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse
from pydantic import Field

from fleetgate.aggregate.bounds import CHANNELS
from fleetgate.audit.counterfactuals import COUNTERFACTUALS, round_counterfactuals
from fleetgate.audit.explain import explain
from fleetgate.audit.plan import read_manifest
from fleetgate.core.arrays import Vector
from fleetgate.store.barring import barred
from fleetgate.store.columns import COST_EPISODES
from fleetgate.store.contents import finished_round
from fleetgate.store.records import Row
from fleetgate.store.tables import csv_bytes
from fleetgate_dashboard.history import CLIENT_SERIES, SILENT_SECONDS
from fleetgate_dashboard.routing import CSV, ClientRow, LazyRows, Shape, TheClient, TheRecord, TheRun, attachment, table
from fleetgate_dashboard.runs import weighting

router = APIRouter(tags=["clients"])
_IN_ROUND = "/runs/{run}/rounds/{round}/clients"
_SPOOL_BYTES = 2**25


class Presence(Shape):
    client_id: int
    scenario: str | None = Field(description="Null for a site's own")
    d: float | None
    state: Literal["training", "idle", "silent", "never heard"] | None = Field(description="Null unless it is running")
    silent_seconds: float | None = Field(description="Since its last heartbeat")
    rounds_present: int
    last_round: int | None = Field(description="The latest that it took part in")
    weight: float | None = Field(description="In the latest finished round")
    mean_weight: float | None = Field(description="Over the rounds that it took part in")
    gate: float | None
    lambda_local: float | None
    suspect: bool
    barred: bool
    vehicle: str | None = Field(description="Its class. Null for a site's own scenario, and where it has no world")


class ClientRound(Shape):
    round: int
    weight: float | None = Field(description="Null, like all the rest, where it was absent")
    p: float | None
    gate: float | None
    score: float | None
    lambda_local: float | None
    d: float | None
    sr: float | None
    cr: float | None
    v: float | None
    ema_s: float | None
    ema_c: float | None
    ema_v: float | None
    size_ratio: float | None = Field(description="Its largest change of a tensor, in the usual changes")
    drift_ratio: float | None = Field(description="Its lasting pull away from the others, in the median client's")
    clip_factor: float | None = Field(description="The share of its update's length that clipping left")
    drift_factor: float | None = Field(description="The share of that which the check of drift left")
    haste_factor: float | None = Field(description="And of that, the check on pushing the throttle")
    misreported: float | None = Field(description="Successes and safe episodes claimed, less those the server found")
    misreported_allowed: float | None
    weight_cap: float | None


class SeriesRow(Shape):
    round: int
    values: list[float | None] = Field(description="By client id; null where it was absent, or sent no such telemetry")


class Explanation(Shape):
    sentences: list[str] = Field(description="As `fleetgate explain` prints them")
    record: ClientRow | None = Field(description="Null if the client was absent")  # type: ignore[valid-type]
    k_cap: float
    g_min: float
    alpha: float
    suspect: bool = Field(description="Whether it had been named by this round")
    cap_factor: float = Field(description="The weight over what it was before the caps")


class StepRow(Shape):
    rate: Literal["sr", "cr", "v"]
    events: int
    episodes: int
    observed: float
    bound: float = Field(description="Wilson's: the lower one for SR, and the upper one for CR and V")
    expected: float = Field(description="The curve, at the client's difficulty")
    residual: float
    smoothed: float = Field(description="The moving average that the arm scores: of the residual, or of the bound")
    coefficient: float
    score_term: float = Field(description="These sum to the score")


class SplitRow(Shape):
    term: Literal["log_p", "log_gate", "beta_score", "minus_log_z", "log_cap"]
    value: float = Field(description="These sum to log(weight), exactly")


class CounterfactualRow(Shape):
    name: str
    meaning: str
    weight: float | None = Field(description="What the client would have had")
    difference: float | None = Field(description="The real weight less that. The differences do not add up.")
    total_variation: float | None = Field(description="Between all the real and the counterfactual weights")
    reason: str | None = Field(description="Why it is null")


def _nulled(values: Vector) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _state(silence: float | None, awaited: bool) -> str:
    if silence is None:
        return "never heard"
    return "silent" if silence > SILENT_SECONDS else "training" if awaited else "idle"


@table(router, "/runs/{run}/clients", Presence)
def list_clients(run: TheRun) -> list[Row]:
    """Every client: whether it is alive, and how it has fared."""
    live = run.live(run.store.status())
    silences, awaited = live.get("client_silence"), set(live.get("clients_awaited", ()))
    series = np.array(run.client_series()).reshape(-1, run.config.client_count, len(CLIENT_SERIES))
    record = finished_round(run.store, len(series) - 1) if len(series) else None
    latest, suspects = (record.clients, record.summary.get("suspects", ())) if record else ([], ())
    # The manifest has neither a site's own scenario nor that of a pooled learner.
    pooled, kept_out, rows = run.config.find_arm().pooled, barred(run.store), []
    vehicles = run.vehicles()
    own = {row["client_id"]: row.get("scenario") for row in latest if pooled or row["own_scenario"]}
    for client, scenario in enumerate(read_manifest(run.store)["clients"]):
        weights = series[:, client, CLIENT_SERIES.index("weight")]
        present = np.flatnonzero(np.isfinite(weights))
        last = dict(zip(CLIENT_SERIES, _nulled(series[-1, client]), strict=True)) if len(series) else {}
        rows.append(
            {"client_id": client, "scenario": own.get(client, scenario["name"])}
            | {"d": last["d"] if client in own else scenario["d"]}
            | {"state": _state(silences[client], client in awaited) if silences else None}
            | {"silent_seconds": silences[client] if silences else None}
            | {"rounds_present": len(present), "last_round": int(present[-1]) if len(present) else None}
            | {"mean_weight": float(weights[present].mean()) if len(present) else None}
            | {name: last.get(name) for name in ("weight", "gate", "lambda_local")}
            | {"suspect": client in suspects, "barred": client in kept_out}
            | {"vehicle": vehicles[client] if vehicles and client not in own else None}
        )
    return rows


def _a_column_each(row: Row) -> Row:
    return {"round": row["round"]} | {f"client_{client}": value for client, value in enumerate(row["values"])}


@table(router, "/runs/{run}/series/{column}", SeriesRow, _a_column_each)
def list_series(run: TheRun, column: Literal["weight", "gate", "score", "lambda_local"]) -> Sequence[Row]:
    """One column of the client records, as a matrix of rounds and clients. The CSV has a column for each client."""
    series, place = run.client_series(), CLIENT_SERIES.index(column)
    return LazyRows(range(len(series)), lambda round_: {"round": round_, "values": _nulled(series[round_][:, place])})


@table(router, "/runs/{run}/clients/{client}/rounds", ClientRound)
def list_client_rounds(run: TheRun, client: TheClient) -> list[Row]:
    """One client, round by round."""
    rows = (dict(zip(CLIENT_SERIES, _nulled(each[client]), strict=True)) for each in run.client_series())
    return [{"round": round_} | row for round_, row in enumerate(rows)]


@table(router, _IN_ROUND, ClientRow)
def list_round_clients(run: TheRun, record: TheRecord) -> list[Row]:
    """The record of each client present in a round, with the audit's counterfactuals."""
    differences = round_counterfactuals(run.store, record).rows
    return [row | differences.get(row["client_id"], {}) for row in record.clients]


@router.get("/runs/{run}/client-records.csv", response_class=StreamingResponse, responses=CSV)
def client_records_csv(request: Request, run: TheRun) -> StreamingResponse:
    """The client records of every round."""
    columns = list(ClientRow.model_fields)
    # Whole before any is sent, so that a damaged round is an error and no short file.
    with ExitStack() as stack:
        spool = stack.enter_context(SpooledTemporaryFile(_SPOOL_BYTES))
        heading = csv_bytes(columns, [])
        spool.write(heading)
        for round_ in range(run.store.rounds_done()):
            rows = [dict.fromkeys(columns) | row for row in list_round_clients(run, finished_round(run.store, round_))]
            spool.write(csv_bytes(columns, rows).removeprefix(heading))
        stack.pop_all()

    def chunks() -> Iterator[bytes]:
        with spool:
            spool.seek(0)
            yield from iter(lambda: spool.read(2**20), b"")

    return StreamingResponse(chunks(), media_type="text/csv", headers=attachment(request))


def _row_of(rows: Sequence[Row], client: int) -> Row | None:
    return next((row for row in rows if row["client_id"] == client), None)


@router.get(_IN_ROUND + "/{client}")
def explain_client(run: TheRun, record: TheRecord, client: TheClient) -> Explanation:
    """Why the client got its weight."""
    sgda, found = run.config.sgda, explain(run.store, record.round, client)
    row = _row_of(list_round_clients(run, record), client)
    return Explanation(**found._asdict(), record=row, k_cap=sgda.k_cap, g_min=sgda.g_min, alpha=sgda.alpha)


@table(router, _IN_ROUND + "/{client}/steps", StepRow)
def list_steps(run: TheRun, record: TheRecord, client: TheClient) -> list[Row]:
    """From counts to the score, for each rate. Empty if the client was absent, or the run has a budget of privacy."""
    row = _row_of(record.clients, client)
    if not row or run.config.privacy.noisy:
        return []
    rule, steps = weighting(run), []
    of_residuals = rule["score_of"] == "residuals"
    coefficients = (1.0, 0.0, 0.0) if rule["success_only"] else (1.0, -row["lambda"], -row["mu"])
    for c, coefficient in zip(CHANNELS, coefficients, strict=True):
        if c.rate in row:
            events = row[c.events if c.events in row else COST_EPISODES]
            smoothed = row[f"ema_{c.letter if of_residuals else c.bound}"]
            steps.append(
                {"rate": c.rate, "events": events, "episodes": row["n_episodes"], "observed": row[c.rate]}
                | {"bound": row[c.bound], "expected": row[f"expected_{c.rate}"], "residual": row[f"e_{c.letter}"]}
                | {"smoothed": smoothed, "coefficient": coefficient, "score_term": coefficient * smoothed}
            )
    return steps


@table(router, _IN_ROUND + "/{client}/split", SplitRow)
def list_split(run: TheRun, record: TheRecord, client: TheClient) -> list[Row]:
    """log w = log p + log g + beta score - log Z + log cap factor. Empty if it was absent, or the rule is not SGDA."""
    row = _row_of(record.clients, client)
    if not row or "log_z" not in row:
        return []
    terms = {name: row[name] for name in ("log_p", "log_gate", "beta_score")} | {"minus_log_z": -row["log_z"]}
    if "weight_cap" in row:
        terms["log_cap"] = math.log(explain(run.store, record.round, client).cap_factor)
    return [{"term": term, "value": value} for term, value in terms.items()]


@table(router, _IN_ROUND + "/{client}/counterfactuals", CounterfactualRow)
def list_counterfactuals(run: TheRun, record: TheRecord, client: TheClient) -> list[Row]:
    """Each is a whole new softmax, so they do not add up. Empty if the client was absent."""
    row = _row_of(record.clients, client)
    if not row:
        return []
    found, rows = round_counterfactuals(run.store, record), []
    variations = {"dw_gate": found.tv_gate, "dw_difficulty": found.tv_difficulty}
    for name, meaning in COUNTERFACTUALS.items():
        difference = found.rows.get(client, {}).get(name)
        rows.append(
            {"name": name, "meaning": meaning, "difference": difference, "total_variation": variations.get(name)}
            | {"weight": None if difference is None else row["weight"] - difference}
            | {"reason": found.reason if difference is None else None}
        )
    return rows
