"""From the recorded measures of each upload to the suspects, and from those to the caps on the weights."""

import math
from collections.abc import Iterator

import numpy as np

from fleetgate.audit.findings import Finding, first_difference
from fleetgate.audit.plan import COLLISION, SUCCESS, VIOLATION, Plan
from fleetgate.audit.replayed import Replayed
from fleetgate.core.arrays import Vector
from fleetgate.store.records import Row


def with_caps(weights: Vector, caps: Vector) -> Vector:
    """min(cap, s w), for the s at which they sum to 1. Each client meets its cap at s = cap / w."""
    held = np.flatnonzero(weights > 0)
    order = held[np.argsort(caps[held] / weights[held], kind="stable")]
    for full in range(len(order)):
        scale = (1 - caps[order[:full]].sum()) / weights[order[full:]].sum()
        if scale * weights[order[full]] <= caps[order[full]]:
            return np.asarray(np.minimum(caps, scale * weights))
    return np.asarray((weights > 0) * caps / caps[held].sum())


def set_aside(plan: Plan, rows: list[Row]) -> list[int]:
    """The clients that a robust merge leaves out."""
    left = sorted((row.get("drift_factor", 1) * row.get("haste_factor", 1), row["client_id"]) for row in rows)
    return [client for share, client in left if share < 0.5][: plan.tolerated(len(rows))]


def _derived(plan: Plan, row: Row) -> Row:
    """The measures that follow from others in the row."""
    due: Row = {}
    if "drift_ratio" in row:
        due["drift_factor"] = min(plan.config["defence"]["drift"] / (row["drift_ratio"] or 1), 1.0) ** 2
    if "haste" in row:
        due["haste_factor"] = min(plan.config["defence"]["haste"] / max(row["haste"], 1e-9), 1.0) ** 4
    if "misreported" in row:
        unsafe = sum(row[plan.events(channel)] for channel in (COLLISION, VIOLATION) if channel in plan.channels)
        due["misreported"] = row[SUCCESS.events] - row["check_successes"] + row["check_unsafe"] - unsafe
        others = row["own_scenario"] or plan.config.get("own_task", {}).get("seeding") == "unrepeatable"
        due["misreported_allowed"] = row["n_episodes"] * (0.5 if others else 0.1)
    return due


def _evidence(summary: Row, rows: list[Row]) -> Iterator[tuple[int, str, float]]:
    for row in rows:
        for ground, harmless, total in (("size", 10, 1.5), ("drift", 6, 3)):
            if (ratio := row.get(f"{ground}_ratio")) is not None and len(rows) > 2:
                yield row["client_id"], ground, float(np.log(ratio / harmless)) / total
        if "misreported" in row:
            yield row["client_id"], "claims", (row["misreported"] - row["misreported_allowed"]) / 20
        if row.get("frozen_changed"):
            yield row["client_id"], "frozen", math.inf
    for client, cause in zip(summary.get("left_out", ()), summary.get("left_out_causes", ()), strict=True):
        if cause == "refused":
            yield client, "refused", math.inf


class Defences:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._doubts, self._named = plan, dict[str, float](), dict[str, int]()

    def take_recorded(self, state: Row) -> None:
        recorded = state.get("suspicion", {})
        self._doubts = dict(recorded.get("doubts", {}))
        self._named = {f"{x['ground']}/{x['client']}": x["round"] for x in recorded.get("accusations", ())}

    def caps(self, played: Replayed) -> Vector:
        """For the clients with rows. What differs in the suspects is added to the findings."""
        plan, rows = self._plan, played.record.clients
        caps = np.ones(len(rows))
        if plan.defended:
            suspects, most = self._suspects(played), plan.config["defence"]["weight_cap"]
            caps = np.array([1 if row["client_id"] in suspects else most for row in rows]) / len(rows)
        if plan.robust_merge.endswith("median"):
            caps = caps.clip(max=1 / (2 * plan.tolerated(len(rows)) + 1))
        if plan.masked:
            may_drop_out = len(rows) - math.floor(len(plan.schedule.called(played.round)) * 2 / 3 + 1)
            caps = caps.clip(max=1 / (2 + may_drop_out))
        return caps

    def _suspects(self, played: Replayed) -> list[int]:
        record = played.record
        for row in record.clients:
            if difference := first_difference(row, _derived(self._plan, row), "its other measures give"):
                played.findings.append(Finding(played.round, row["client_id"], "suspects", difference))
        for client, ground, more in () if played.alone else _evidence(record.summary, record.clients):
            name = f"{ground}/{client}"
            doubt = max(self._doubts.pop(name, 0.0) + more, 0.0)
            if doubt >= 1:
                self._named.setdefault(name, played.round)
            elif doubt and name not in self._named:
                self._doubts[name] = doubt
        suspects = sorted({int(name.partition("/")[2]) for name in self._named})
        recorded = Defences(self._plan)
        recorded.take_recorded(record.state)
        _ = played.expect("suspects", record.summary, {"suspects": suspects}, "the measures give") and played.expect(
            "suspects", recorded._listed(), self._listed(), "the measures give"
        )
        return suspects

    def _listed(self) -> Row:
        return {
            "doubts": list(map(list, sorted(self._doubts.items()))),
            "accusations": list(map(list, sorted(self._named.items()))),
        }
