"""The raw inputs in a round's record: who was there, with what counts, at what difficulty."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fleetgate.audit.findings import TOLERANCE, Finding, disagreement, first_difference, number, numbers, shown
from fleetgate.audit.plan import COLLISION, Channel, Plan
from fleetgate.core.arrays import Vector
from fleetgate.store.records import RoundRecord, Row


class Uploads(NamedTuple):
    ids: list[int]
    counts: dict[Channel, Vector]
    d: Vector


def identity(plan: Plan, round_: int) -> Row:
    return {"round": round_, "run_id": plan.header.run_id, "arm": plan.config["arm"], "seed": plan.config["seed"]}


def attendance_findings(plan: Plan, round_: int, record: RoundRecord) -> list[Finding]:
    return [Finding(round_, client, "attendance", why) for client, why in _attendance(plan, round_, record)]


def _attendance(plan: Plan, round_: int, record: RoundRecord) -> Iterator[tuple[int | None, str]]:
    everyone, ids = range(len(plan.clients.names)), [row.get("client_id") for row in record.clients]
    absent = record.summary["absent"]
    valid = [client for client in ids if type(client) is int and client in everyone]
    rows, listed, called = Counter(valid), set(absent), set(plan.schedule.called(round_))
    for client in everyone:
        if rows[client] > 1:
            yield client, f"it has {rows[client]} rows"
        elif rows[client] == (client in listed):
            yield client, "it has a row, but is listed as absent" if rows[client] else "its row is missing"
        elif rows[client] and client not in called:
            yield client, "it has a row, but the arm's schedule leaves it out of this round"
    if len(valid) < len(ids):
        yield None, "a row belongs to no client of this run"
    elif not ids:
        yield None, "the round has no clients"
    elif len(rows) == len(valid) and valid != sorted(valid):
        yield None, "the rows are not in the order of the clients' ids"
    elif record.summary.get("left_out", missed := sorted(called & listed)) != missed:
        yield None, "left_out does not list the clients that were called on and are absent"


def _impossible(plan: Plan, round_: int, row: Row) -> tuple[str, str] | None:
    """What is wrong with the raw values of one row, without regard to any other."""
    client, episodes, own = row["client_id"], plan.config["scoring"]["episodes"], row["own_scenario"]
    for channel in plan.channels:
        events = row.get(plan.events(channel))
        if type(events) is not int or not 0 <= events <= episodes:
            return "count", f"{plan.events(channel)} is {shown(events)}, which is no count of {episodes} episodes"
    for channel in plan.channels:
        events, rate = row[plan.events(channel)], row.get(channel.rate)
        if not abs(number(rate) - events / episodes) <= TOLERANCE:
            source = f"{plan.events(channel)} = {events} of {episodes} gives"
            return "count", disagreement(channel.rate, rate, events / episodes, source)
    for channel in () if plan.generic_cost else plan.channels:
        if channel != COLLISION and row[channel.events] + row[COLLISION.events] > episodes:
            counts = f"{channel.events} = {row[channel.events]} and collisions = {row[COLLISION.events]}"
            return "count", f"{counts} cannot both come from {episodes} episodes"
    if own and not 0 <= number(row.get("d")) <= 1:
        return "scenario", f"d is {shown(row.get('d'))}, which is no difficulty"
    known: Row = (
        {"scenario": None} if own else {"scenario": plan.clients.names[client], "d": float(plan.clients.d[client])}
    )
    if own and plan.defended:
        known = {"scenario": None, "d": 0.0}
    if plan.arm.calls == "first":
        known = {"scenario": "pooled", "d": float(plan.clients.d.mean())}
    if difference := first_difference(row, known, "the scenario manifest has"):
        return "scenario", difference
    fixed = identity(plan, round_) | {"n_episodes": episodes}
    if plan.arm.merge == "normalised":
        ppo = plan.config["ppo"]
        fixed["tau"] = plan.config["iterations"] * ppo["epochs"] * (ppo["rollout_steps"] // ppo["minibatch"])
    difference = first_difference(row, fixed, "the run has")
    return ("record", difference) if difference else None


def read_uploads(plan: Plan, round_: int, record: RoundRecord) -> tuple[Uploads | None, list[Finding]]:
    """None if they are not fit to replay the round from."""
    if findings := attendance_findings(plan, round_, record):
        return None, findings
    rows = record.clients
    findings = [Finding(round_, row["client_id"], *fault) for row in rows if (fault := _impossible(plan, round_, row))]
    counts, d = {c: numbers(rows, plan.events(c)) for c in plan.channels}, numbers(rows, "d")
    events = np.array(list(counts.values()))
    usable = np.isfinite(d).all() and ((events >= 0) & (events <= plan.config["scoring"]["episodes"])).all()
    return Uploads([row["client_id"] for row in rows], counts, d) if usable else None, findings
