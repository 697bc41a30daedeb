"""Storing a played round: blobs first, then the record that names them."""

import math
from statistics import fmean

import numpy as np

from fleetgate.aggregate import suspicion
from fleetgate.aggregate.curves import fit_flags
from fleetgate.aggregate.weighting import entropy
from fleetgate.federation.config import RunConfig
from fleetgate.federation.round import PlayedRound
from fleetgate.federation.schedule import Schedule
from fleetgate.federation.server.state import ClientModels
from fleetgate.policy.model import Model
from fleetgate.sim.episode import EpisodeResult, count
from fleetgate.store.interface import Lease, RunStore
from fleetgate.store.records import (
    STATE_TENSORS,
    RoundRecord,
    Row,
    anchor_name,
    encode,
    global_name,
    in_personal_test,
    in_release_test,
    learner_name,
    personal_name,
    upload_name,
)

_TRAINING_ENGINE = ("fit", "distill", "ft_sample", "sham_ft_sample")  # the purposes that run on it


def commit(
    store: RunStore, lease: Lease, played: PlayedRound, config: RunConfig, schedule: Schedule, operation: Row
) -> RoundRecord:
    """`operation` holds what may differ between two plays of one round."""
    engine, accept_engine = config.build_task().engine, config.build_task(config.acceptance_engine).engine
    identity = {"run_id": store.header.run_id, "arm": config.arm, "seed": config.seed, "engine": engine}
    episodes = [
        {"purpose": purpose, "engine": engine if purpose in _TRAINING_ENGINE else accept_engine, **vars(result)}
        | {"measures": dict(sorted(result.measures.items()))}
        for purpose, results in played.episodes.items()
        for result in results
    ]
    summary = identity | {"accept_engine": accept_engine} | _summary(played, config, schedule)
    state, tensors = played.state.stored(config.client_count)
    models = {name: store.put_blob(model.blob) for name, model in _models(played).items()}
    for each in played.arrived if config.operation.keep_uploads else ():
        upload = played.before.model_of(each.client_id).with_parameters(each.update.parameters)
        models[upload_name(each.client_id)] = store.put_blob(upload.blob)
    if tensors:
        models[STATE_TENSORS] = store.put_blob(tensors)
    record = RoundRecord(
        round=played.scores.round,
        summary=summary | _budgets(played) | _acceptance(played) | _release(played) | operation,
        clients=[identity | row for row in _clients(played)],
        models=models,
        episodes_sha256=store.put_blob(encode({"episodes": episodes})),
        state=state,
        release=_evidence(played),
    )
    lease.commit_round(record)
    return record


def _models(played: PlayedRound) -> dict[str, Model | ClientModels]:
    published = played.state.model
    named: dict[str, Model | ClientModels]
    if isinstance(published, ClientModels):
        named = {learner_name(client): model for client, model in enumerate(published)}
    else:
        assert played.decision
        named = {str(name): model for name, model in played.decision.models.items()}
    for test in played.personal_tests:
        named[personal_name(test.client)] = test.model
        if test.comparison:
            named[global_name(test.client)] = played.state.anchors[-1].model
    return {**named, **(played.release_test.models() if played.release_test else {}), "published": published}


def _evidence(played: PlayedRound) -> Row | None:
    personal = {"personal": [test.evidence() for test in played.personal_tests]} if played.personal_tests else {}
    return played.release_test.evidence() | personal if played.release_test else None


def _release(played: PlayedRound) -> Row:
    if not played.state.anchors:
        return {}
    release, test = played.state.anchors[-1], played.release_test
    return {
        "release_outcome": test.outcome if test else None,
        "release_round": release.round,
        "release_sha256": release.model.sha256,
    }


def _clients(played: PlayedRound) -> list[Row]:
    terms = {**played.merged.client_terms, **played.weights.terms, "weight": played.weights.weights}
    columns = {name: np.broadcast_to(values, len(played.contributions)).tolist() for name, values in terms.items()}
    return [
        contribution.telemetry
        | row
        | dict(contribution.update.measures)
        | {name: values[place] for name, values in columns.items()}
        | {"attempts": contribution.attempts, "multiplier_reset": contribution.multiplier_reset}
        | {"own_scenario": contribution.own_scenario}
        for place, (row, contribution) in enumerate(zip(played.scores.rows, played.contributions, strict=True))
    ]


def flags(played: PlayedRound, config: RunConfig, schedule: Schedule) -> list[str]:
    refitted, contributions = "fit" in played.episodes, played.contributions
    assert played.state.fit
    scored = "d" in played.scores.columns
    found = (
        fit_flags(played.state.fit, played.scores.columns["d"].tolist(), config.curves) if refitted and scored else []
    )
    found += played.merged.flags
    if played.weights.collapse:
        found.append("WEIGHT_COLLAPSE")
    if played.decision:
        found += played.decision.flags
    conditions = {
        "PARTIAL": len(contributions) < len(schedule.called[played.scores.round]),
        "SELECTION_TIED": schedule.tied,
        "EMA_STALE_RESET": scored
        and not refitted
        and any(each.client_id not in played.before.averages for each in contributions),
        "MULTIPLIER_RESET": any(each.multiplier_reset for each in contributions),
        "OWN_SCENARIO": any(each.own_scenario for each in contributions),
    }
    return found + [flag for flag, holds in conditions.items() if holds]


def _summary(played: PlayedRound, config: RunConfig, schedule: Schedule) -> Row:
    weights, state, clients = played.weights, played.state, played.scores.rows
    assert state.fit
    row: Row = {
        "round": played.scores.round,
        "refit": "fit" in played.episodes,
        "label": played.decision.label if played.decision else None,
        "flags": flags(played, config, schedule),
        "entropy": entropy(weights.weights),
        "k_eff": math.exp(entropy(weights.weights)),
        "model_sha256": state.model.sha256,
        "q": state.fit.q,
        "c_hard": state.fit.c_hard,
        "c_max": state.fit.c_max,
        "r_scale": state.r_scale,
        "absent": list(state.absent_since),
    }
    if unscheduled := sorted(set(range(config.client_count)) - set(schedule.called[played.scores.round])):
        row["unscheduled"] = unscheduled
    if played.left_out:
        causes, details = zip(*played.left_out.values(), strict=True)
        row |= {"left_out": list(played.left_out), "left_out_causes": list(causes), "left_out_details": list(details)}
    if dropped := [
        c["client_id"] for c, x in zip(clients, played.merged.client_terms.get("in_sum", ()), strict=False) if not x
    ]:
        row["dropped_out"] = dropped
    if config.find_arm().defended:
        row["suspects"] = suspicion.suspects(state.parts["suspicion"])
        row["new_suspects"] = sorted(set(row["suspects"]) - set(suspicion.suspects(played.before.parts["suspicion"])))
    row |= {name: weights.terms.get(name) for name in ("beta_sched", "beta_work")}
    if weights.collapse:
        row |= weights.collapse._asdict()
    row |= {f"r2_{letter}": curve.r2 for letter, curve in state.fit.curves.items()}
    rates = [rate for rate in ("sr", "cr", "v") if rate in clients[0]]
    row |= {f"clients_{rate}": fmean(client[rate] for client in clients) for rate in rates}
    return {**row, **played.merged.round_terms}


def _budgets(played: PlayedRound) -> Row:
    budgets: dict[str, list[EpisodeResult]] = {"fit": [], "serverops": []}
    for purpose, results in played.episodes.items():
        tested = in_release_test(purpose) or in_personal_test(purpose)
        name = "release" if tested else purpose if purpose in ("fit", "distill") else "serverops"
        budgets.setdefault(name, []).extend(results)
    row: Row = {}
    for name, results in budgets.items():
        row |= {f"{name}_episodes": len(results), f"{name}_steps": sum(result.steps for result in results)}
    return row


def _outcomes(results: list[EpisodeResult]) -> Row:
    rates = count(results).rates()
    return {name: rates[name] for name in ("sr", "cr", "c_ind")} | {"reward": fmean(r.reward for r in results)}


def _acceptance(played: PlayedRound) -> Row:
    decision = played.decision
    if decision is None:
        return {}
    row: Row = {f"{name}_sha256": model.sha256 for name, model in decision.models.items()}
    if decision.label is None:
        return row
    rolled_back = played.release_test and played.release_test.outcome == "ROLLBACK"
    row |= _outcomes(played.episodes[anchor_name(len(played.state.anchors) - 1) if rolled_back else decision.published])
    for name in decision.models:
        row |= {f"{name}_{what}": value for what, value in _outcomes(played.episodes[name]).items()}
    for name, verdict in decision.verdicts.items():
        row |= {f"{name}_passed": verdict.passed, f"{name}_failed": verdict.failed}
        for test, condition in verdict.conditions.items():
            row |= {f"{name}_{test}_{what}": getattr(condition, what) for what in ("mean", "se", "bound")}
            row |= {f"{test}_margin": condition.margin, f"{test}_episodes": condition.episodes}
    return row
