"""The experiment card: what was asked, what was compared and on what terms, and where each config value came from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fleetgate.aggregate.optimiser.fedadam import FedAdam
from fleetgate.aggregate.optimiser.fedavgm import FedAvgM
from fleetgate.aggregate.optimiser.momentum import Momentum
from fleetgate.aggregate.weighting.fedavg import FedAvg
from fleetgate.aggregate.weighting.sgda import Sgda
from fleetgate.core.settings import Settings
from fleetgate.federation.arms import Arm
from fleetgate.federation.config import RunConfig, flattened, protocol_keys
from fleetgate.federation.progress import workload
from fleetgate.report.blocks import Block, Bullets, Column, Paragraph, Section, Table
from fleetgate.report.wording import counted, listed
from fleetgate.stats.plan import AnalysisPlan, Claim, contrast_label
from fleetgate.stats.seed_table import METRIC_NAMES
from fleetgate.study.evidence import Evidence
from fleetgate.study.journal import compact
from fleetgate.study.pilots.tuning import planned_grids
from fleetgate.study.plan.claims import inequalities
from fleetgate.study.plan.departures import departures
from fleetgate.study.report.cells import ARM, CONTRAST, SEEDS, suite_name
from fleetgate.study.report.provenance import AnalysisCode, deviations, provenance
from fleetgate.study.report.runs import Runs
from fleetgate.study.report.training import training
from fleetgate.study.report.verdicts import primary_claims

_LEARNERS = {"lppo-lag": "LPPO-Lag", "ppo-penalty": "PPO-penalty", "fleet": "the fleet learner"}
_LEARNERS |= {"scaffold": "PPO-penalty with SCAFFOLD's correction", "pid-lagrangian": "PID-Lagrangian"}
_OPTIMISERS = {Momentum: "server momentum", FedAvgM: "FedAvgM", FedAdam: "FedAdam"}
_SCORES = {"absolute": "no difficulty", "success": "success only"}
_MERGES = {"normalised": "FedNova's normalised steps", "distilled": "the candidate is distilled"}
_MERGES |= {"heads": "personal heads", "similar": "DSWPA"}
_PARTICIPATION = {
    "random-half": "half the clients, at random, after the first rounds",
    "nearest-half": "half the clients, nearest the mean",
    "rotating-half": "half the clients, in random turns",
}
# A pilot's table may name a key by its last part.
_PICKED_FROM = {"lagrangian.d_safe", "acceptance.n_eval", "acceptance.eps_c", "driving.d_prox", "driving.t_ttc"}
_PER_RUN = ("arm", "seed", "format_version", "initial_model")
_KEY, _VALUE, _MEANING = Column("Key", "code"), Column("Value", "text"), Column("Meaning", "text")


def treatment(arm: Arm) -> dict[str, str]:
    """What an arm does, in words, by factor."""
    match arm.weighting:
        case _ if arm.pooled:
            weights = "none: one central learner"
        case _ if arm.merge.per_client:
            weights = "none: independent learners"
        case Sgda() as rule:
            score = {-1: "difficulty penalised", 1: "difficulty favoured"}.get(rule.difficulty, _SCORES.get(rule.score))
            weights = ", ".join(filter(None, ["SGDA", None if rule.gated else "no gate", score]))
        case FedAvg():
            weights = "FedAvg"
        case _:
            weights = f"own rule {arm.plugins['rule']}"
    own = [f"own {kind} {arm.plugins[kind]}" for kind in ("merge", "optimiser") if kind in arm.plugins]
    own += [words for kind, words in _OPTIMISERS.items() if isinstance(arm.optimiser, kind)]
    server = ["ServerOps", None if arm.finetunes else "no fine-tuning", None if arm.tests_decide else "tests ignored"]
    return {
        "Local learner": _LEARNERS.get(arm.learner.name, f"own learner {arm.learner.name}")
        + (", proximal" if arm.proximal else ""),
        "Aggregation": "; ".join(
            filter(None, [weights, _MERGES.get(arm.merge.name), *own, _PARTICIPATION.get(arm.participation)])
        ),
        "Server": ", ".join(filter(None, server)) if arm.server_ops else "none",
    }


def _metrics(claim: Claim) -> str:
    """The parts that assert a difference; the others only guard against harm."""
    parts = [part for part in claim.parts if part.test != "non_inferior"] or claim.parts
    return listed([f"{METRIC_NAMES[part.metric]} on {suite_name(part.suite)}" for part in parts])


def _refutation(claim: Claim, plan: AnalysisPlan) -> str:
    words = []
    for part in claim.parts:
        rate = METRIC_NAMES[part.metric] + ("" if part.suite == "id" else f" at {suite_name(part.suite)}")
        if part.test == "non_inferior":
            words.append(f"{rate} may {'fall' if part.sign > 0 else 'rise'} by {plan.margin(claim, part):g} or more")
        else:
            words.append(f"{rate} is not shown to {'differ' if part.test == 'differs' else f'be {part.test}'}")
    return ", or ".join(words)


def _design(evidence: Evidence, treatments: Mapping[str, Mapping[str, str]]) -> Table:
    design = evidence.design
    primary = {name: design.analysis.claims[name] for name in primary_claims(evidence)}
    factors = [name.lower() for name in _varied(treatments)]
    if any(arm.set for arm in evidence.plan.arms.values()):
        factors.append("the keys that arms set for themselves")
    controls = list(dict.fromkeys(a for c in primary.values() for a, weight in c.contrast.items() if weight < 0))
    same_start = ["theta_0"] if len({slot.theta_0 for slot in design.slots}) == 1 else []
    shared = "Arms share " + listed([*same_start, "the training seeds", "each seed's test episodes"]) + "."
    seeds = f"N = {len(design.seeds)} ({', '.join(map(str, design.seeds))})"
    refutations = [f"{name} fails if {_refutation(claim, design.analysis)}." for name, claim in primary.items()]
    rows = [
        ("Question", evidence.plan.question),
        ("Independent variable", f"The arm: {listed(factors)}." if factors else "The arm."),
        ("Controls", f"Control arm: {listed(controls)}. {shared}" if controls else shared),
        ("Comparison arms", listed(design.arms)),
        ("Equal budgets", _equal_budgets(evidence)),
        ("Primary metric", "\n".join(f"{name}: {_metrics(claim)}" for name, claim in primary.items()) or None),
        ("Unit of repetition", f"The training seed, never the episode or the client: {seeds}."),
        ("What would refute it", "\n".join(refutations) or None),
        ("Clients", "Their split is synthetic: each trains on a scenario that was designed, not collected."),
    ]
    return Table("card", "The design", [Column("Item", "text"), Column("This study", "text")], rows)


def _varied(treatments: Mapping[str, Mapping[str, str]]) -> list[str]:
    first = next(iter(treatments.values()))
    return [factor for factor in first if any(other[factor] != first[factor] for other in treatments.values())]


def _tested_claims(evidence: Evidence) -> dict[str, Claim]:
    return {name: c for name, c in evidence.design.analysis.claims.items() if name in evidence.analysis["claims"]}


def _budget_gaps(evidence: Evidence, arms: Sequence[str]) -> list[str]:
    loads = {arm: workload(0, evidence.design.config(arm)) for arm in arms}
    amounts = {
        "training steps": {arm: load.train_steps for arm, load in loads.items()},
        "evaluation episodes": {arm: sum(load.episodes.values()) for arm, load in loads.items()},
    }
    return [
        f"{what} differ ({', '.join(f'{arm} has {amount:,}' for arm, amount in by_arm.items())})"
        for what, by_arm in amounts.items()
        if len(set(by_arm.values())) > 1
    ]


def _gaps_by_contrast(evidence: Evidence, contrasts: Sequence[Mapping[str, float]]) -> dict[str, list[str]]:
    slots = evidence.design.slots
    return {contrast_label(c): inequalities(c, slots) + _budget_gaps(evidence, list(c)) for c in contrasts}


def _equal_budgets(evidence: Evidence) -> str | None:
    gaps = _gaps_by_contrast(evidence, [claim.contrast for claim in _tested_claims(evidence).values()])
    if unequal := [label for label, found in gaps.items() if found]:
        others = "; in every other claim, yes" if len(unequal) < len(gaps) else ""
        return f"Not in {listed(unequal)}{others}. See below."
    return "Yes, in every claim's contrast." if gaps else None


def _budgets(evidence: Evidence) -> list[Table]:
    contrasts = [claim.contrast for claim in _tested_claims(evidence).values()]
    contrasts += [described["contrast"] for described in evidence.analysis["contrasts"].values()]
    rows = [
        (label, not gaps, "; ".join(gaps) or None) for label, gaps in _gaps_by_contrast(evidence, contrasts).items()
    ]
    columns = [CONTRAST, Column("Equal", "bool"), Column("What differs", "text")]
    note = (
        "Equal means the same K, T, E, seeds, theta_0, engines, code and hardware, and as many training steps and "
        "evaluation episodes in a run. Where the server's work is itself the treatment, its episodes must differ."
    )
    return [Table("card-budgets", "Whether budgets are equal", columns, rows, note)] if rows else []


def _arms(evidence: Evidence, treatments: Mapping[str, Mapping[str, str]]) -> Table:
    rows: list[Sequence[Any]] = []
    for arm, words in treatments.items():
        config, slots = evidence.design.config(arm), evidence.design.of(arm)
        load = workload(0, config)
        label = arm + (" (exploratory)" if slots[-1].exploratory else " (post hoc)" if slots[-1].late else "")
        sizes = config.client_count, config.rounds, config.iterations, len(slots)
        rows.append((label, *words.values(), *sizes, load.train_steps, sum(load.episodes.values())))
    columns = [ARM, *(Column(factor, "text") for factor in next(iter(treatments.values())))]
    columns += [*(Column(letter, "int") for letter in "KTE"), SEEDS]
    columns += [Column("Training steps", "int"), Column("Evaluation episodes", "int")]
    note = (
        "K clients, T rounds, E local iterations a round. Budgets are of one run, as planned; evaluation is scoring, "
        "the fit grid and the server's episodes. ServerOps is the acceptance test and the fine-tuning."
    )
    return Table("card-arms", "The arms", columns, rows, note)


def _descriptions(settings: Settings, prefix: str = "") -> Iterator[tuple[str, str | None]]:
    for name, field in type(settings).model_fields.items():
        if isinstance(inner := getattr(settings, name), Settings):
            yield from _descriptions(inner, f"{prefix}{name}.")
        else:
            yield prefix + (field.alias or name), field.description


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.6g}" if isinstance(value, float) else compact(value)


def _values(by_arm: Mapping[str, Any]) -> str:
    """The commonest first, then each exception with its arms."""
    groups: dict[str, list[str]] = {}
    for arm, value in by_arm.items():
        groups.setdefault(_shown(value), []).append(arm)
    (common, _), *others = sorted(groups.items(), key=lambda group: -len(group[1]))
    return "; ".join([common, *(f"{value} in {listed(arms)}" for value, arms in others)])


def _grid(key: str, tables: Mapping[str, list[dict[str, Any]]]) -> str | None:
    names = (key, key.rpartition(".")[2]) if key in _PICKED_FROM else (key,)
    tried = {row[name] for rows in tables.values() for row in rows for name in names if name in row}
    return _in_order(tried - {None}) or None


def _in_order(grid: Iterable[float]) -> str:
    return ", ".join(f"{value:g}" for value in sorted(set(grid)))


def _skipped_grids(evidence: Evidence) -> dict[str, tuple[str, Sequence[float]]]:
    """By key: the stage that the plan skipped, and what it would have tried."""
    pilots = evidence.plan.pilots
    offered: dict[str, tuple[str, Sequence[float]]] = {
        "driving.d_prox": ("p0", pilots.p0.d_prox),
        "driving.t_ttc": ("p0", pilots.p0.t_ttc),
        "acceptance.n_eval": ("p1", [*pilots.p1.ladder, *pilots.p1.amended_ladder]),
        "acceptance.eps_c": ("p1", pilots.p1.eps_c),
    }
    for grid in planned_grids(evidence.plan):
        offered |= {key: ("tuning", [point[i] for point in grid.points]) for i, key in enumerate(grid.keys)}
    return {key: found for key, found in offered.items() if found[0] not in evidence.pilots}


def _unsearched(evidence: Evidence, values: Mapping[str, Mapping[str, Any]]) -> list[Table]:
    rows = [
        (stage.capitalize(), key, _values(values[key]), _in_order(grid))
        for key, (stage, grid) in _skipped_grids(evidence).items()
        if key in values
    ]
    columns = [Column("Skipped stage", "text"), _KEY, _VALUE, Column("Grid, not searched", "text")]
    return [Table("card-unsearched", "Values that were stated, not tuned", columns, rows, keys=1)] if rows else []


def _hyperparameters(evidence: Evidence) -> Section:
    values: dict[str, dict[str, Any]] = {}
    for arm in evidence.design.arms:
        for key, value in evidence.design.config(arm).listed_keys().items():
            if key not in _PER_RUN and not key.startswith("operation."):
                values.setdefault(key, {})[arm] = value
    deciders = {key: name for name, found in evidence.pilots.items() for key in found.settings | found.final_settings}
    defaults, meanings = dict(flattened(protocol_keys())), dict(_descriptions(RunConfig()))
    if not evidence.design.slots[0].run_config.own_task:
        meanings["task"] = '"driving", or "jump", a tiny task for tests'
    picked, fixed = [], []
    for key, by_arm in values.items():
        if stage := deciders.get(key):
            grid = _grid(key, evidence.pilots[stage].tables)
            picked.append((stage.capitalize(), key, _values(by_arm), grid, meanings.get(key)))
        else:
            stated = any(value != defaults.get(key) for value in by_arm.values())
            fixed.append((key, _values(by_arm), "plan" if stated else "default", meanings.get(key)))
    order = [stage.capitalize() for stage in evidence.pilots]
    picked.sort(key=lambda row: order.index(row[0]))
    columns = [Column("Stage", "text"), _KEY, _VALUE, Column("Grid", "text"), _MEANING]
    note = "The grid holds the values that the stage tried. A key without one was measured, or set by a rule."
    first = (
        Table("card-calibrated", "Values that the pilots decided", columns, picked, note, keys=1)
        if picked
        else Paragraph("No pilot decided a value.")
    )
    columns = [_KEY, _VALUE, Column("From", "text"), _MEANING]
    note = "None of these was searched. [chosen] marks a value that the method leaves open."
    last = Table("card-fixed", "Fixed values", columns, fixed, note, folded=True)
    return Section("card-keys", "Hyperparameters", [first, *_unsearched(evidence, values), last])


def card(evidence: Evidence, runs: Runs, made_by: AnalysisCode) -> Section:
    treatments = {arm: treatment(evidence.design.config(arm).find_arm()) for arm in evidence.design.arms}
    blocks: list[Block] = [_design(evidence, treatments), _arms(evidence, treatments), *_budgets(evidence)]
    blocks += [_hyperparameters(evidence), training(evidence, runs)]
    listing: list[Block] = [Paragraph("None.")]
    if found := departures(evidence.design):
        listing = [Paragraph(f"The study differs from the protocol in {counted(len(found), 'way')}:"), Bullets(found)]
    blocks += [Section("card-departures", "Departures from the protocol", listing), deviations(evidence)]
    return Section("card", "Experiment card", [*blocks, provenance(evidence, made_by)])
