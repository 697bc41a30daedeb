"""What a stored run comes to so far, as plain data."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from fleetgate.aggregate.acceptance import Candidate
from fleetgate.aggregate.acceptance.health import Health, health
from fleetgate.aggregate.acceptance.pass_test import CONDITIONS
from fleetgate.aggregate.acceptance.power import is_weak, power
from fleetgate.federation.config import RunConfig, departures
from fleetgate.federation.config_file import stored_config
from fleetgate.federation.personal_report import personal_report
from fleetgate.federation.release_report import current_release, first_and_last
from fleetgate.federation.trust_report import trust_report
from fleetgate.store.contents import learner_hashes, round_record
from fleetgate.store.interface import RunStore
from fleetgate.store.records import Row

_POWER_ROUNDS = 10
_ROUND_FIELDS = (
    *("round", "label", "flags", "k_eff", "model_sha256", "sr", "cr", "c_ind", "clients_sr", "clients_cr"),
    "clients_v",
    *("agg_failed", "avg_failed", "ft_failed", "absent", "unscheduled", "release_outcome", "release_round"),
    *("suspects", "new_suspects", "left_out", "left_out_causes", "dropped_out"),
)


def pass_power(rounds: Sequence[Row], config: RunConfig) -> dict[str, Any] | None:
    """From the standard errors of the latest rounds' candidates. None if no test has decided anything."""
    merged = (Candidate.AGGREGATE, Candidate.AVERAGE)
    tested = [(row, name) for row in rounds[-_POWER_ROUNDS:] for name in merged if f"{name}_passed" in row]
    if not (tested and config.find_arm().tests_decide):
        return None
    settings, conditions, weak = config.acceptance, {}, False
    for test in CONDITIONS:
        standard_errors = [row[f"{name}_{test}_se"] for row, name in tested]
        episodes, margin = rounds[-1][f"{test}_episodes"], rounds[-1][f"{test}_margin"]
        conditions[test] = power(standard_errors, episodes, margin, settings)
        weak |= is_weak(conditions[test], episodes, margin)
    return {
        "n_eval": settings.n_eval,
        "weak": weak,
        "conditions": {test: condition._asdict() for test, condition in conditions.items()},
    }


def training_health(rounds: Sequence[Row], config: RunConfig) -> Health | None:
    """None where no test decides: an ACCEPT that is certain says nothing about the training."""
    marks = [[row["label"], *row["flags"]] for row in rounds]
    return health(marks, config.health) if config.find_arm().tests_decide else None


def summarise_run(store: RunStore) -> dict[str, Any]:
    header, status = store.header, store.status()
    config = stored_config(header)
    rounds = store.summaries()
    verdict = training_health(rounds, config)
    last = round_record(store, len(rounds) - 1) if rounds and config.find_arm().merge.per_client else None
    return {
        "run_id": header.run_id,
        "status": status.state,
        "reason": status.reason,
        "rounds_done": len(rounds),
        "rounds": config.rounds,
        "model_sha256": rounds[-1]["model_sha256"] if rounds else header.initial_model_sha256,
        "release": current_release(store, rounds, config),
        "personal": personal_report(store, config),
        "first_and_last": first_and_last(store, rounds, config),
        **trust_report(store, rounds, config),
        "parent": header.config.get("parent"),
        "generic_cost": config.generic_cost,
        "learners": learner_hashes(last) if last else None,
        "initial_model_sha256": header.initial_model_sha256,
        "config_sha256": header.config_sha256,
        "rule_sha256": header.rule_sha256,
        "created": header.created,
        "arm": config.arm,
        "arm_alias": config.find_arm().alias,
        "seed": config.seed,
        "clients": config.client_count,
        "task": config.task,
        "engine": config.build_task().engine,
        "accept_engine": config.build_task(config.acceptance_engine).engine,
        "departures": departures(config),
        "labels": dict(Counter(row["label"] for row in rounds if row["label"])),
        "flags": dict(Counter(flag for row in rounds for flag in row["flags"])),
        "health": verdict._asdict() if verdict else None,
        "pass_power": pass_power(rounds, config),
        "progress": store.progress() if status.state == "running" else None,
        "history": [{name: row.get(name) for name in _ROUND_FIELDS} for row in rounds],
    }
