"""Why a client got its weight, in plain sentences. They tell what the records say; the audit checks that."""

import math
from typing import NamedTuple

import numpy as np

from fleetgate.audit.counterfactuals import recorded_counterfactuals
from fleetgate.audit.defences import set_aside
from fleetgate.audit.findings import numbers
from fleetgate.audit.plan import (
    COLLISION,
    SUCCESS,
    VIOLATION,
    Channel,
    Plan,
    ShapeError,
    planned_rounds,
    read_plan,
    reading,
)
from fleetgate.audit.report import caveats
from fleetgate.audit.weights import averaged, log_total, logits
from fleetgate.core.errors import InputError, StorageError
from fleetgate.report.trust import CAUSES, faults_words, ratio_words, suspect_words
from fleetgate.report.wording import listed
from fleetgate.store.interface import RunStore
from fleetgate.store.records import RoundRecord, Row

_NOUNS = {SUCCESS: "success", COLLISION: "collision", VIOLATION: "violation"}
_MERGED = {
    "momentum": "the weighted average plus the server's momentum",
    "optimised": "its optimiser's step towards the weighted average",
    "personal": "the weighted average, as its global model,",
    "distilled": "the distilled average",
    "own": "the model from your merge or optimiser",
}
_CONDITIONS = {"reward": "reward", "cost": "safety", "hard_cost": "safety when hard"}


class Explanation(NamedTuple):
    round: int
    client: int
    present: bool
    weight: float  # 0 if it was absent
    share: float | None
    # weight = share x gate_factor x score_factor x cap_factor, exactly. The first two are None outside SGDA.
    gate_factor: float | None
    score_factor: float | None
    weights_used: bool  # whether the published model descends from this round's weighted average
    counterfactuals: dict[str, float | None]  # real weight minus counterfactual weight; they do not add up
    sentences: list[str]
    cap_factor: float = 1.0
    suspect: bool = False


def _noun(plan: Plan, channel: Channel) -> str:
    return "cost" if plan.generic_cost and channel == COLLISION else _NOUNS[channel]


def _plural(plan: Plan, channel: Channel) -> str:
    return "cost" if plan.generic_cost and channel == COLLISION else channel.events


def _count(plan: Plan, channel: Channel, row: Row) -> str:
    events = row[plan.events(channel)]
    if plan.generic_cost and channel == COLLISION:
        return f"a cost in {events}"
    return f"{events} {_NOUNS[channel] if events == 1 else channel.events}"


def _gap(value: float) -> str:
    return f"{abs(value):.3f} {'above' if value > 0 else 'below'}" if round(value, 3) else "level with"


def _effect(factor: float) -> str:
    if abs(factor - 1) < 5e-3:
        return "left the weight about where it was"
    return f"multiplied the weight by {factor:#.3g}"


def _rank(record: RoundRecord, row: Row) -> str:
    weight, share, weights = row["weight"], row["p"], numbers(record.clients, "weight")
    start = f"In round {record.round}, client {row['client_id']} got weight {weight:#.3g}"
    if len(weights) == 1:
        return f"{start}: it was the only client in the round."
    if math.isclose(weight, share):
        return f"{start}, which is its share among {len(weights)} clients."
    rank = 1 + int((weights > weight).sum())
    return f"{start}, {weight / share:#.3g} times its share of {share:#.3g}, and ranked {rank} of {len(weights)}."


def _evidence(plan: Plan, row: Row) -> str:
    if plan.noisy:
        return "The run has a budget of privacy, under which no client sends its scores."
    counts = [_count(plan, channel, row) for channel in plan.channels]
    where = " in its site's own scenario" if row["own_scenario"] else ""
    episodes = f"{row['n_episodes']} scoring episode{'' if row['n_episodes'] == 1 else 's'}"
    among = "of" if plan.generic_cost else "in"
    return f"At difficulty D = {row['d']:.2f}{where} it had {listed(counts)} {among} {episodes}."


def _restart(plan: Plan, record: RoundRecord, row: Row) -> list[str]:
    if plan.refits(record.round):
        return ["The curves were fitted in this round, so its smoothed values hold this round alone."]
    fresh = all(row[average] == row[source] for average, source in averaged(plan).items())
    stale = fresh and "EMA_STALE_RESET" in record.summary["flags"]
    if stale:
        return ["Its smoothed values equal this round's alone, as they do for a client back from a missed refit."]
    return []


def _gate(plan: Plan, row: Row, mean_gate: float) -> str:
    if not plan.arm.gated:
        return f"Arm {plan.config['arm']} has no gate, so the cap on {_plural(plan, COLLISION)} played no part."
    margin = f"{_gap(row['ema_margin'])} the cap of {row['c_max']:.3f}"
    floor = ", the least there is," if row["gate"] <= plan.sgda.g_min else ""
    return (
        f"Its smoothed {_noun(plan, COLLISION)} bound was {margin}, for a gate of {row['gate']:#.3g}{floor} "
        f"against an average of {mean_gate:#.3g}: the gate {_effect(row['gate'] / mean_gate)}."
    )


def _score(plan: Plan, row: Row, par: float, factor: float) -> list[str]:
    if plan.arm.relative:
        gaps = [f"{_noun(plan, c)} bound {_gap(row[f'ema_{c.letter}'])}" for c in plan.channels]
        gaps[0] = gaps[0].replace("bound", "bound was")
        source = f"Its smoothed {listed(gaps)} what the curves expect at that difficulty."
        if plan.arm.difficulty:
            source += f" Arm {plan.config['arm']} adds D to the score."
    elif plan.arm.success_only:
        source = f"Arm {plan.config['arm']} scores the smoothed success bound alone: {row['ema_sr_lower']:.3f}."
    else:
        bounds = [f"{row[f'ema_{c.bound}']:.3f} for {_plural(plan, c)}" for c in plan.channels]
        use = {0: "ignores difficulty, and scores", -1: "takes D off the score of", 1: "adds D to the score of"}
        source = f"Arm {plan.config['arm']} {use[plan.arm.difficulty]} the smoothed bounds: {listed(bounds)}."
    cut = ""
    if row["beta_work"] < row["beta_sched"]:
        cut = f" (cut from {row['beta_sched']:.3g}, because the weights were too concentrated)"
    return [
        source,
        f"That is a score of {row['score']:+z.3f}, where {par:+z.3f} was par for the round: "
        f"at sharpness beta = {row['beta_work']:.3g}{cut} the score {_effect(factor)}.",
    ]


def _defences(row: Row, cap_factor: float) -> list[str]:
    sentences = []
    if "d_claimed" in row:
        sentences.append(f"It gave D as {row['d_claimed']:.2f}, which the server cannot check, and so took as 0.")
    if "misreported" in row:
        where = "an easier scenario of its own" if row["own_scenario"] else "the same episodes"
        sentences.append(
            f"The server drove its upload on {where}: {row['check_successes']} succeeded, and "
            f"{row['check_unsafe']} had an unsafe event."
        )
    if abs(cap_factor - 1) >= 5e-3:
        why = f"Its cap of {row['weight_cap']:#.3g}" if cap_factor < 1 else "What the caps took from other clients"
        sentences.append(f"{why} {_effect(cap_factor)}.")
    if (kept := row.get("clip_factor", 1) * row.get("drift_factor", 1)) < 0.995:
        drift = f", and its drift {ratio_words(row['drift_ratio'])} times the median" if "drift_ratio" in row else ""
        sentences.append(
            f"Its update was cut to {kept:.3g} of its length: its largest change of a tensor was "
            f"{ratio_words(row['size_ratio'])} times the usual{drift}."
        )
    if row.get("haste_factor", 1) < 0.995:
        sentences.append(
            f"It has kept asking for more throttle than is usual for its difficulty: its haste is "
            f"{row['haste']:.1f}, so its update was multiplied by {row['haste_factor']:.3g}."
        )
    if row.get("in_sum") is False:
        sentences.append("It dropped out before its masked update arrived, so the others shared its weight.")
    return sentences


def _left_out_of_merge(plan: Plan, record: RoundRecord, client: int) -> list[str]:
    if not (plan.robust_merge or (plan.trims_fallback and record.summary["label"] == "FALLBACK")):
        return []
    aside = set_aside(plan, record.clients)
    if client in aside:
        return ["Drift and haste had taken over half of its update, so the merge left its update out."]
    return [f"The merge left out {len(aside)} of the others' updates, so the rest counted for more."] if aside else []


def _outcome(plan: Plan, summary: Row) -> tuple[bool, str]:
    """Whether the weights were used, and what became of them."""
    if plan.arm.merge == "none":
        return False, "The weights were not used: this arm never averages, and each client keeps its own model."
    if plan.arm.calls == "first":
        return True, "This arm has one learner, on every client's scenario, whose model is published untested."
    # A user's merge is handed the weights, and may ignore them.
    used = "The weights were passed on" if plan.arm.merge == "own" else "The weights were used"
    average = _MERGED.get(plan.arm.merge, "the weighted average")
    if (robust := plan.config.get("defence", {}).get("merge", "arm")) != "arm":
        average = average.replace("the weighted average", f"the merge by {robust}")
    if plan.noisy:
        average = average.replace("the weighted average", "the noisy average")
    if stopped := {"BUDGET_SPENT", "SUM_REFUSED"}.intersection(summary["flags"]):
        return False, f"The weights were not used: the round took no step from the clients' updates ({min(stopped)})."
    by_shares = "the trimmed mean" if plan.trims_fallback else "the average by shares"
    fallback = "half the step" if plan.masked else by_shares
    if not plan.arm.server_ops:
        return True, f"{used}: this arm publishes {average} untested."
    label, tuned = summary["label"], "FT_APPLIED" in summary["flags"]
    if label not in ("ACCEPT", "FALLBACK", "REVERT"):
        raise ShapeError(f"its label {label!r:.40} is none of ACCEPT, FALLBACK and REVERT")
    ending = "was published after fine-tuning" if tuned else "was kept" if label == "REVERT" else "was published"
    if not plan.arm.tests_decide:
        return True, f"The weights were used: the weighted average {ending}, as in this arm no test decides anything."
    if label == "ACCEPT":
        return True, f"{used}: {average} passed its test (ACCEPT) and {ending}."
    if "WEIGHT_COLLAPSE" in summary["flags"]:
        few = "one client" if round(summary["k_eff"], 1) == 1 else f"{summary['k_eff']:.1f} clients"
        why = f"they had collapsed onto about {few}, which bars the weighted average"
    else:
        failed = summary["avg_failed" if plan.arm.rule == "fedavg" else "agg_failed"]
        if not failed:
            raise ShapeError(f"its label is {label}, though the weighted average passed its test")
        why = f"{average} failed its test on {listed([_CONDITIONS[name] for name in failed])}"
    if label == "FALLBACK":
        return False, f"The weights were not used: {why}, so {fallback} {ending} (FALLBACK)."
    also = "" if plan.arm.rule == "fedavg" else f"and {fallback} did not pass either, "
    return False, f"The weights were not used: {why}, {also}so the previous model {ending} (REVERT)."


def _absent(plan: Plan, record: RoundRecord, client: int) -> Explanation:
    used, outcome = _outcome(plan, record.summary)
    since = dict(record.state["absent_since"]).get(client, record.round)
    if plan.arm.calls == "first":
        sentences = [f"Client {client} does not train in this arm: its scenario and its steps go to client 0.", outcome]
        return Explanation(record.round, client, False, 0.0, None, None, None, used, {}, sentences)
    scheduled = client not in record.summary.get("unscheduled", [])
    absence = f"Client {client} was {'absent from' if scheduled else 'not on the schedule for'} round {record.round}"
    causes = dict(zip(record.summary.get("left_out", ()), record.summary.get("left_out_causes", ()), strict=True))
    if client in causes:
        absence += f" ({CAUSES[causes[client]]})"
    if since < record.round:
        absence += f", {'as it had been' if scheduled else 'and had been away'} since round {since}"
    sentences = [
        f"{absence}, so it got no weight: the round closed over {len(record.clients)} of "
        f"{len(plan.clients.names)} clients."
    ]
    if not plan.noisy and record.state["smoothed"]["ema_s"][client] is None:
        sentences.append("It missed a refit of the curves, so its moving averages start again when it returns.")
    elif not plan.noisy:
        sentences.append("Its moving averages stay as they were until it returns, or the curves are refitted.")
    return Explanation(record.round, client, False, 0.0, None, None, None, used, {}, [*sentences, outcome])


def _present(plan: Plan, record: RoundRecord, row: Row) -> Explanation:
    client, (used, outcome) = row["client_id"], _outcome(plan, record.summary)
    what_ifs = recorded_counterfactuals(plan, record).rows[client]
    sentences, gate_factor, score_factor = [_rank(record, row), _evidence(plan, row)], None, None
    if plan.noisy:
        sentences.append("So every client has the same weight.")
    elif plan.arm.merge == "none" or plan.arm.calls == "first":
        sentences.append("The weight is only its share of the round's steps, so these played no part.")
    elif plan.arm.rule == "fedavg":
        rule = "FedNova" if plan.arm.merge == "normalised" else "FedAvg"
        sentences.append(f"Arm {plan.config['arm']} is {rule}, which weighs by share alone, so these played no part.")
    elif plan.arm.rule == "own":
        sentences.append(
            f"The weight came from your rule {plan.config['arms'][plan.config['arm']]['rule']}, which was offered a "
            f"gate of {row['gate']:#.3g} and a score of {row['score']:+z.3f}; the records cannot say how it used them."
        )
    else:
        columns, beta = {name: numbers(record.clients, name) for name in ("p", "gate", "score")}, row["beta_work"]
        mean_gate, gated = float(columns["p"] @ columns["gate"]), columns["p"] * columns["gate"]
        # Par is the score at which a client keeps just the weight that the gates leave it.
        lift = log_total(logits(columns, beta)) - math.log(mean_gate)
        par = lift / beta if beta else float(np.average(columns["score"], weights=gated))
        gate_factor, score_factor = row["gate"] / mean_gate, math.exp(beta * row["score"] - lift)
        sentences += [*_restart(plan, record, row), _gate(plan, row, mean_gate), *_score(plan, row, par, score_factor)]
        asked = {
            "with every gate open": ("dw_gate", plan.arm.gated),
            "with difficulty ignored": ("dw_difficulty", plan.arm.relative or bool(plan.arm.difficulty)),
        }
        others = [
            f"{max(row['weight'] - gap, 0):#.3g} {words}"
            for words, (name, applies) in asked.items()
            if applies and (gap := what_ifs[name]) is not None
        ]
        if others:
            apart = "; these are separate what-ifs, and do not add up" if len(others) > 1 else ""
            sentences.append(f"Its weight would have been {', or '.join(others)}{apart}.")
    weight, share = float(row["weight"]), float(row["p"])
    if not math.isfinite(weight + share + (gate_factor or 0) + (score_factor or 0)):
        raise ShapeError("a term of the weight is no number")
    cap_factor = weight / row["uncapped_weight"] if row.get("uncapped_weight") else 1.0
    sentences += _defences(row, cap_factor)
    sentences += [outcome, *_left_out_of_merge(plan, record, client)]
    return Explanation(
        record.round, client, True, weight, share, gate_factor, score_factor, used, what_ifs, sentences, cap_factor
    )


def explain(store: RunStore, round_: int, client: int) -> Explanation:
    plan = read_plan(store)
    done, clients = store.rounds_done(), len(plan.clients.names)
    with reading(f"the record of round {round_}"):
        # `done` is a count, which falls short of the last round if an earlier one is missing.
        records = store.rounds(round_, round_ + 1) if 0 <= round_ < max(done, planned_rounds(store)) else []
    if not records and 0 <= round_ < done:
        raise StorageError(f"round {round_} is missing from {store.name}; `fleetgate audit` checks the others")
    if not records:
        raise InputError(f"there is no round {round_}: the run has finished {done}, counted from 0")
    if not 0 <= client < clients:
        raise InputError(f"there is no client {client}: the run has {clients}, counted from 0")
    with reading(f"the record of round {round_}"):
        (record,) = records
        if client in record.summary["absent"]:
            explanation = _absent(plan, record, client)
        elif row := next((row for row in record.clients if row["client_id"] == client), None):
            explanation = _present(plan, record, row)
        else:
            raise ShapeError(f"it has no row for client {client}")
        accusations = record.state.get("suspicion", {}).get("accusations", [])
        if any(each["client"] == client for each in accusations):
            explanation = explanation._replace(suspect=True)
            explanation.sentences.insert(1, suspect_words(client, accusations))
        if faults := plan.config.get("faults"):
            explanation.sentences.append(faults_words(faults))
    explanation.sentences.extend(caveats(store, round_, record))
    return explanation
