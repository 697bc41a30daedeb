"""Whom a run does not trust, whom it went without, and what it keeps private, as plain data."""

import math
from collections.abc import Sequence
from dataclasses import asdict

from fleetgate.aggregate import suspicion
from fleetgate.federation.config import RunConfig
from fleetgate.federation.private_updates import Hiding, account, multiplier
from fleetgate.federation.schedule import called_in
from fleetgate.policy.model import Model
from fleetgate.report.trust import NO_STEP
from fleetgate.store.barring import barred
from fleetgate.store.contents import round_record
from fleetgate.store.interface import RunStore
from fleetgate.store.ledger import sums_charged
from fleetgate.store.records import Row

_DROWNED = 10
_LEFT_OUT = ("left_out", "left_out_causes", "left_out_details")


def trust_report(store: RunStore, summaries: Sequence[Row], config: RunConfig) -> Row:
    """Part of `show --json`. It reads at most one round."""
    named = summaries and summaries[-1].get("suspects")
    state = round_record(store, summaries[-1]["round"]).state["suspicion"] if named else {}
    missed: dict[tuple[int, str], Row] = {}
    for row in summaries:
        for client, cause, detail in zip(*(row.get(name, ()) for name in _LEFT_OUT), strict=True):
            missed.setdefault((client, cause), {"client": client, "cause": cause, "rounds": 0, "first_detail": detail})
            missed[client, cause]["rounds"] += 1
    return {
        "faults": store.header.config.get("faults", []),
        "defended": config.find_arm().defended,
        "suspects": suspicion.suspects(state),
        "accusations": state.get("accusations", []),
        "left_out": [missed[pair] for pair in sorted(missed)],
        "barred": [{"client": client} | _decision(asdict(each)) for client, each in barred(store).items()],
        "secure_aggregation": config.privacy.secure_aggregation,
        "privacy": account(config, sums_charged(store)) if config.privacy.noisy else None,
        "rounds_without_step": {flag: n for flag in NO_STEP if (n := sum(flag in row["flags"] for row in summaries))},
    }


def _decision(barring: Row) -> Row:
    return {name: barring[name] for name in ("rounds_done", "reason", "by", "at")}


def noise_words(config: RunConfig, model: Model) -> str:
    """For before a run, which at most sizes would learn nothing."""
    ratio = (
        multiplier(config)
        * math.sqrt(Hiding(config, model.parameters).size)
        / len(called_in(config, config.rounds - 1))
    )
    words = f"For epsilon {config.privacy.epsilon:g}, each round's noise is {ratio:,.1f} times as long "
    words += "as the longest mean update."
    return words + (
        " Expect to learn little or nothing: that takes more clients, or a smaller model." if ratio > _DROWNED else ""
    )
