"""What the weights would have been. Each what-if is a new softmax at the round's final beta: they do not add up."""

from typing import NamedTuple

import numpy as np

from fleetgate.audit.curves import Fit
from fleetgate.audit.defences import with_caps
from fleetgate.audit.findings import differ, numbers
from fleetgate.audit.plan import COLLISION, COMPONENTS, Columns, Plan, read_plan, reading
from fleetgate.audit.weights import averaged, logits, score, score_against, softmax
from fleetgate.core.arrays import Vector
from fleetgate.core.errors import FleetgateError, StorageError
from fleetgate.store import tables
from fleetgate.store.columns import CLIENT_COLUMNS
from fleetgate.store.interface import RunStore, StoreDownError
from fleetgate.store.records import RoundRecord, Row

COUNTERFACTUALS = {
    "dw_gate": "every gate open",
    "dw_difficulty": "difficulty ignored",
    "dw_dist": "disturbance left out of D",
    "dw_traf": "traffic left out of D",
    "dw_geo": "road geometry left out of D",
    "dw_sem": "people left out of D",
}
NO_WHAT_IFS = {
    "fedavg": "FedAvg weighs by share alone, so no gate or score enters its weights",
    "own": "the weights come from a rule of your own, which need not use the gate or the score",
}


class Counterfactuals(NamedTuple):
    rows: dict[int, dict[str, float | None]]  # by client id: real weight minus counterfactual weight
    tv_gate: float | None
    tv_difficulty: float | None
    reason: str | None  # why any of them is null


def client_phi(plan: Plan, rows: list[Row], columns: Columns) -> Vector | str:
    """The clients' components, or why they are not known."""
    if plan.clients.phi is None:
        return f"the task {plan.config['task']} has no components of difficulty"
    # Only while a client's D stands still is its smoothed residual its smoothed bound less today's expectation.
    moved = np.any(
        [
            differ(columns[f"ema_{c.letter}"], columns[f"ema_{c.bound}"] - columns[f"expected_{c.rate}"])
            for c in plan.channels
        ],
        axis=0,
    )
    for row, has_moved in zip(rows, moved, strict=True):
        if row["own_scenario"] or has_moved:
            when = "" if row["own_scenario"] else " earlier in its moving averages"
            return f"client {row['client_id']} drove its site's own scenario{when}, whose components are not known"
    return plan.clients.phi[[row["client_id"] for row in rows]]


def _weights(columns: Columns, beta: float) -> Vector:
    weights = softmax(logits(columns, beta))
    return with_caps(weights, columns["weight_cap"]) if "weight_cap" in columns and weights.sum() > 0 else weights


def counterfactuals(plan: Plan, fit: Fit, rows: list[Row], columns: Columns) -> Counterfactuals:
    """For a round of SGDA. `columns` may be the recorded or the replayed ones."""
    without_difficulty = columns["score"] if plan.arm.success_only else score(plan, columns, False)
    changes = {"dw_gate": {"gate": np.ones(len(rows))}, "dw_difficulty": {"score": without_difficulty}}
    if not isinstance(phi := client_phi(plan, rows, columns), str):
        for name, component in zip(COMPONENTS, phi.T, strict=True):
            expected = {c: curve.at(columns["d"] - component / 4) for c, curve in fit.curves.items()}
            base = score_against(plan, columns, expected) if plan.arm.relative else columns["score"]
            changes[f"dw_{name}"] = {"score": base - plan.arm.difficulty * component / 4}
    beta = float(columns["beta_work"][0])
    # The real weights by the same arithmetic, so that a what-if which changes nothing gives exactly 0.
    real = _weights(columns, beta)
    gaps = {name: real - _weights(columns | change, beta) for name, change in changes.items()}
    if not np.isfinite(list(gaps.values())).all():
        raise StorageError("the round's record is damaged: a term of the weights is no number")
    values = zip(*(gap.tolist() for gap in gaps.values()), strict=True)
    by_client: dict[int, dict[str, float | None]] = {
        row["client_id"]: dict.fromkeys(COUNTERFACTUALS) | dict(zip(gaps, own, strict=True))
        for row, own in zip(rows, values, strict=True)
    }
    tv_gate, tv_difficulty = (float(np.abs(gaps[name]).sum() / 2) for name in ("dw_gate", "dw_difficulty"))
    return Counterfactuals(by_client, tv_gate, tv_difficulty, phi if isinstance(phi, str) else None)


def _null(record: RoundRecord, reason: str) -> Counterfactuals:
    with reading(f"the record of round {record.round}"):
        rows = {row["client_id"]: dict.fromkeys(COUNTERFACTUALS) for row in record.clients}
    return Counterfactuals(rows, None, None, reason)


def recorded_counterfactuals(plan: Plan | str, record: RoundRecord) -> Counterfactuals:
    """`plan` may be the reason why there is none."""
    if isinstance(plan, str) or plan.arm.rule in NO_WHAT_IFS:
        return _null(record, plan if isinstance(plan, str) else NO_WHAT_IFS[plan.arm.rule])
    names = ("p", "d", "gate", "score", "beta_work", *averaged(plan), *(f"expected_{c.rate}" for c in plan.channels))
    names += ("weight_cap",) if plan.caps_weights else ()
    try:
        with reading("the round's record"):
            columns = {name: numbers(record.clients, name) for name in names}
            return counterfactuals(plan, Fit.recorded(plan, record.state), record.clients, columns)
    except StorageError as error:
        return _null(record, str(error))


def _plan_or_reason(store: RunStore) -> Plan | str:
    try:
        return read_plan(store)
    except StoreDownError:
        raise
    except FleetgateError as error:
        return str(error)


def round_counterfactuals(store: RunStore, record: RoundRecord) -> Counterfactuals:
    """From this round's record alone, which is taken on trust."""
    return recorded_counterfactuals(_plan_or_reason(store), record)


def client_table(store: RunStore) -> tables.Table:
    """The store's table of clients, with the counterfactual columns."""
    plan, rows = _plan_or_reason(store), []
    for record in store.rounds():
        what_ifs = recorded_counterfactuals(plan, record)
        rows += [row | what_ifs.rows[row["client_id"]] | {"dw_null_reason": what_ifs.reason} for row in record.clients]
    counted = COLLISION.events if isinstance(plan, str) else plan.events(COLLISION)
    columns, rows = tables.table([counted if name == COLLISION.events else name for name in CLIENT_COLUMNS], rows)
    # After the store's own columns.
    added = [*COUNTERFACTUALS, "dw_null_reason"]
    columns = [name for name in columns if name not in added] + added
    return columns, [{name: row[name] for name in columns} for row in rows]
