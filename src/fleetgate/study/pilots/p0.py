"""P0: throughput, R_scale, difficulty ranges, the proximity thresholds and the strength of the disturbances."""

import itertools
from collections.abc import Iterator, Sequence

from fleetgate.core.errors import InputError
from fleetgate.federation.config import RunConfig
from fleetgate.federation.report_card import paired_differences
from fleetgate.policy.model import Model
from fleetgate.scenarios.difficulty import components
from fleetgate.sim.driving import people
from fleetgate.sim.driving.own_client import OwnClient
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.episode import EpisodeKey, EpisodeResult, by_scenario, count
from fleetgate.sim.task import Scenario
from fleetgate.store.contents import published_models
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.study.execution.attempts import run_usage
from fleetgate.study.execution.evaluation import Evaluation, EvaluationResult
from fleetgate.study.execution.runner import StudyRunner
from fleetgate.study.folder import Study
from fleetgate.study.pilots import rules
from fleetgate.study.pilots.rules import Rates, Thresholds, rates_at
from fleetgate.study.pilots.stage import (
    Pilot,
    Row,
    StageInput,
    Work,
    all_episodes,
    first_fit_episodes,
    joined,
    stage_size,
)
from fleetgate.study.plan.configs import Keys, blamed_on
from fleetgate.study.plan.pilot_record import PilotOutcome
from fleetgate.study.plan.settings import StudyPlan

COST_DEGENERATE = "COST_DEGENERATE"
D_DIST_WEAK = "D_DIST_WEAK"
SHOCK_RAISED = "SHOCK_RAISED"
_ENDS = [
    OwnClient(name=f"p0/{name}", bias=level, ou=level, shock=level, traffic=0.5, geometry=0.5, vru=0.5)
    for name, level in (("calm", 0.0), ("disturbed", 1.0))
]
_ROUND_OF_THE_ENDS = 1  # of the sds-dev stream, whose round 0 is its own suite's
_SCORES = ("D_dist", "D_traf", "D_geo", "D_sem", "D")


def describe(plan: StudyPlan) -> list[str]:
    p0 = plan.pilots.p0
    raised = f"the shock's {p0.raise_shock} is raised once, {p0.shock_factor:g} times, for all later runs. If CR still"
    return [
        f"{p0.arm} trains ({stage_size(plan, 'p0')}). Its final model is the reference policy.",
        "Throughput, R_scale and the ranges of the difficulty score are measured, and decide nothing.",
        f"The reference policy drives {p0.disturbance_episodes} paired episodes with the three disturbance knobs at 0 "
        f"and at 1, and the others at 1/2. They must move CR by {p0.least_move:g} or more, either way. "
        + ("If CR" if p0.raise_shock == "off" else f"If not, {raised}")
        + " moves less, D_dist is reported as weak. The difficulty score is never reweighted.",
        f"It then drives {p0.episodes} validation episodes of each Train scenario. A pair from d_prox in "
        f"{{{joined(p0.d_prox)}}} and t_ttc in {{{joined(p0.t_ttc)}}} qualifies if C_ind lies in [{p0.c_ind_low:g}, "
        f"{p0.c_ind_high:g}] and CR and V are each at least {p0.least_rate:g}. The qualifying pair nearest the "
        f"defaults is taken. If there is none, the defaults stay and {COST_DEGENERATE} is flagged.",
    ]


def _references(given: StageInput, models: Sequence[Model], settings: Keys) -> list[tuple[RunConfig, Model]]:
    """Each seed's reference policy, with its config under those settings."""
    return list(zip(given.configs("p0", given.plan.pilots.p0.arm, settings), models, strict=True))


def work(given: StageInput) -> Work:
    p0, final = given.plan.pilots.p0, given.final_config()
    if final.task != "driving":
        raise InputError(f"P0 needs the driving task, and {final.task} has no knobs: set pilots.p0.skip = true")
    runs = given.configs("p0", p0.arm)
    if runs[0].find_arm().merge.per_client:
        raise InputError(f"pilots.p0.arm: {p0.arm} ends with no single model that could be the reference policy")
    with blamed_on("pilots.p0.shock_factor"):
        given.final_config(rules.raised_shock(final.driving.knobs, p0))
    scenarios = len(_train_scenarios(final)) + len(final.build_task().suites()["sds-dev"].scenarios)
    each = scenarios * p0.episodes + len(_ENDS) * p0.disturbance_episodes
    return Work(runs, {final.engine: len(runs) * each + first_fit_episodes(final)})


def play(given: StageInput, runner: StudyRunner) -> PilotOutcome:
    p0, pilot = given.plan.pilots.p0, Pilot("P0", runner)
    stores = pilot.train("the reference policy", work(given).runs)
    models = [published_models(store)[0] for store in stores]

    # The shock comes first, so that the thresholds are picked under the shock that the study will have.
    disturbance = _check_disturbance(given, pilot, models)
    final = given.final_config(disturbance.settings)
    policies = _references(given, models, disturbance.settings)
    thresholds = _pick_thresholds(given, pilot, policies, final)

    final = given.final_config(disturbance.settings, thresholds.settings)
    sds_dev = [Evaluation.on(config, [model], "sds-dev", p0.episodes) for config, model in policies]
    picked = Thresholds(final.driving.d_prox, final.driving.t_ttc)
    driven = pilot.evaluate("sds-dev", sds_dev)
    r_scale = f"R_scale is {pilot.first_fit(final).r_scale:.4g} at the present penalty, which tuning may change."
    return pilot.outcome(
        thresholds,
        disturbance,
        PilotOutcome(summary=[r_scale]),
        _difficulty_ranges(final, all_episodes(driven), picked),
        _throughput(runner.study, stores, driven, final.engine),
    )


def _ends(config: RunConfig, model: Model, episodes: int) -> Iterator[Evaluation]:
    """With the disturbance knobs at 0 and at 1. The seeds are the same, and so are the maps, traffic and people."""
    seeds = config.streams.seeds("sds-dev", _ROUND_OF_THE_ENDS, 0, episodes)
    for end in _ENDS:
        keys = [EpisodeKey(str(end.name), seed) for seed in seeds]
        yield Evaluation(config.model_copy(update={"clients": [end]}), [model], keys, config.engine)


def _check_disturbance(given: StageInput, pilot: Pilot, models: Sequence[Model]) -> PilotOutcome:
    p0, rows, summary = given.plan.pilots.p0, [], []
    raised = rules.raised_shock(given.final_config().driving.knobs, p0)
    for settings in [{}, raised] if raised else [{}]:
        configs = _references(given, models, settings)
        driven = pilot.evaluate("disturbances", [d for pair in configs for d in _ends(*pair, p0.disturbance_episodes)])
        calm, disturbed = all_episodes(driven[::2]), all_episodes(driven[1::2])
        low, high = Rates.of(count(calm)), Rates.of(count(disturbed))
        enough, knobs = rules.moves_enough(low, high, p0), configs[0][0].driving.knobs
        lower, upper = paired_differences(disturbed, calm)["intervals_95"]["cr"]
        rows.append(
            {"Shock": "raised" if settings else "as planned", "Steering": knobs.shock_steer}
            | {"Throttle": knobs.shock_throttle, "Steps": knobs.shock_steps, "Paired episodes": len(calm)}
            | {"CR at 0": float(low.cr), "CR at 1": float(high.cr), "Move": float(high.cr - low.cr)}
            | {"95% from": lower, "95% to": upper, "Move in C_ind": float(high.c_ind - low.c_ind), "Enough": enough}
        )
        stronger = f"With the shock's {p0.raise_shock} raised {p0.shock_factor:g} times, they"
        summary.append(
            f"{stronger if settings else 'The disturbance knobs alone'} move CR from {float(low.cr):.3f} to "
            f"{float(high.cr):.3f}, {'at least' if enough else 'less than'} the {p0.least_move:g} that is asked for, "
            f"and C_ind from {float(low.c_ind):.3f} to {float(high.c_ind):.3f}."
        )
        if enough:
            break
    if high.cr < low.cr:
        summary.append(
            f"The disturbances lower CR, by {float(low.cr - high.cr):.3f}. "
            + ("That meets the rule, which asks only for a move, but it does" if enough else "That does")
            + " not support D_dist as a difficulty. C_ind, which also counts leaving the road and near misses, "
            + f"moves by {float(high.c_ind - low.c_ind):+.3f}."
        )
    flags = [SHOCK_RAISED] if settings else []
    if not enough:
        flags.append(D_DIST_WEAK)
        summary.append("D_dist is therefore a weak component. The difficulty score keeps its equal weights.")
    return PilotOutcome(settings=settings, flags=flags, summary=summary, tables={"What the disturbances do": rows})


def _pick_thresholds(
    given: StageInput, pilot: Pilot, policies: Sequence[tuple[RunConfig, Model]], final: RunConfig
) -> PilotOutcome:
    p0, scenarios = given.plan.pilots.p0, _train_scenarios(final)
    evaluations = [Evaluation.on_validation_seeds(c, model, scenarios, p0.episodes, c.engine) for c, model in policies]
    results = all_episodes(pilot.evaluate("the Train scenarios", evaluations))
    grid = itertools.starmap(Thresholds, itertools.product(p0.d_prox, p0.t_ttc))
    measured = {point: rules.rates_at(results, point) for point in grid}
    defaults = Thresholds(final.driving.d_prox, final.driving.t_ttc)
    picked = rules.pick_thresholds(measured, defaults, p0)
    rows = []
    for point, rates in measured.items():
        faults = "; ".join(rules.cost_faults(rates, p0))
        taken = "chosen: the defaults" if point == defaults else "chosen: nearest the defaults"
        why = taken if point == picked else faults or "qualifies, but is no nearer the defaults"
        rows.append({**point._asdict(), "Episodes": len(results), **rates.cells(), "Decision": why})
    kept = picked or defaults
    rates = rules.rates_at(results, kept)
    summary = [
        f"d_prox is {kept.d_prox:g} m and t_ttc {kept.t_ttc:g} s, where the reference policy has C_ind "
        f"{float(rates.c_ind):.3f}, CR {float(rates.cr):.3f} and V {float(rates.v):.3f}."
    ]
    if picked is None:
        summary.append(
            "No pair qualifies, so these are the defaults, and claims that separate kinds of failure are demoted."
        )
    if kept.d_prox >= people.CLEARANCE or kept.t_ttc >= people.LOOK_AHEAD_SECONDS:
        summary.append(
            f"People keep only {people.CLEARANCE:g} m and {people.LOOK_AHEAD_SECONDS:g} s from the car, so at these "
            "thresholds even a car that stands still can be charged a proximity event."
        )
    settings = {f"driving.{name}": value for name, value in kept._asdict().items()}
    flags = [] if picked else [COST_DEGENERATE]
    return PilotOutcome(settings=settings, flags=flags, summary=summary, tables={"Proximity thresholds": rows})


def _train_scenarios(final: RunConfig) -> list[Scenario]:
    task = final.build_task()
    return task.clients() if isinstance(final.clients, list) else task.suites()["train"].scenarios


def _difficulty_ranges(final: RunConfig, sds_dev: list[EpisodeResult], thresholds: Thresholds) -> PilotOutcome:
    task = DrivingTask(final.driving, final.clients, final.engine)

    def scores(scenario: Scenario) -> dict[str, float]:
        return dict(zip(_SCORES, (*components(task.scenario(scenario.name).knobs), scenario.difficulty), strict=True))

    suites = task.suites()
    groups = {"clients": task.clients()} | {name: suites[name].scenarios for name in ("fit", "accept", "validation")}
    ranges: dict[str, Row] = {name: {"Scenarios": name, "Count": len(group)} for name, group in groups.items()}
    for name, group in groups.items():
        for score in _SCORES:
            values = [scores(scenario)[score] for scenario in group]
            ranges[name] |= {f"{score} from": min(values), f"{score} to": max(values)}
    grouped = by_scenario(sds_dev)
    one_high = [
        {"Scenario": s.name, **scores(s), "Episodes": len(grouped[s.name])}
        | rates_at(grouped[s.name], thresholds).cells()
        for s in suites["sds-dev"].scenarios
    ]
    clients, fit = (f"{ranges[name]['D from']:.2f} to {ranges[name]['D to']:.2f}" for name in ("clients", "fit"))
    return PilotOutcome(
        summary=[f"The clients' D runs from {clients}, and the fit grid's from {fit}."],
        tables={"Ranges of the difficulty score": list(ranges.values()), "Each component at its top": one_high},
    )


def _throughput(
    study: Study, stores: Sequence[EmbeddedStore], driven: Sequence[EvaluationResult], engine: str
) -> PilotOutcome:
    """By the workers' CPU time, which includes loading the simulator and building maps."""
    runs = [run_usage(study, store) for store in stores]
    client_work = sum(run.client_steps for run in runs), sum(run.client_seconds for run in runs)
    server_work = (
        sum(run.steps.total() - run.client_steps for run in runs)
        + sum(result.steps for result in all_episodes(driven)),
        sum(run.server_seconds for run in runs) + sum(part.cpu_seconds for part in driven),
    )
    rows: list[Row] = [
        {"Work": work, "Engine": engine, "Steps": steps, "CPU seconds": seconds}
        | {"Steps per CPU second": round(steps / seconds)}
        for work, (steps, seconds) in (("local training and scoring", client_work), ("evaluation", server_work))
        if seconds and steps
    ]
    speeds = " and ".join(f"{row['Steps per CPU second']:,} in {row['Work']}" for row in rows)
    sentence = f"Steps per CPU second on {engine}: {speeds}. That includes loading the simulator and building maps."
    return PilotOutcome(summary=[sentence], tables={"Throughput": rows})
