"""Evaluating the final models, the index of those evaluations, and the figures that the analysis takes from them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean

import numpy as np

from fleetgate.federation.config import RunConfig
from fleetgate.federation.config_file import stored_config
from fleetgate.federation.personal_report import working_models
from fleetgate.federation.summary import training_health
from fleetgate.sim.episode import EpisodeKey, EpisodeResult, by_scenario, count
from fleetgate.stats.sds import SdsData
from fleetgate.stats.seed_table import SeedRow
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.releases import models_of, own_releases
from fleetgate.study import journal
from fleetgate.study.execution.diagnostic_episodes import collect_diagnostics
from fleetgate.study.execution.evaluation import Evaluation
from fleetgate.study.execution.runner import StudyRunner
from fleetgate.study.folder import RESULTS, VALIDATION, Document
from fleetgate.study.plan.design import Design, Slot
from fleetgate.study.plan.guards import frozen_runs
from fleetgate.study.plan.suites import OF_RELEASES, OWN_SCENARIOS, Test, sealed_tests, validation_tests

Descriptions = dict[str, dict[str, float]]  # each scenario's difficulty components
_PHI = ("d_dist", "d_traf", "d_geo", "d_sem")


class IndexEntry(Document):
    arm: str
    seed: int
    suite: str
    engine: str
    file: str
    sha256: str


class Results(Document):
    evaluations: list[IndexEntry]
    h3: Descriptions = {}


def seed_row(arm: str, seed: int, suite: str, episodes: Sequence[EpisodeResult]) -> SeedRow:
    """Every scenario has as many episodes, so a pooled rate is the equal-weight mean of theirs."""
    rates = count(episodes).rates()
    return SeedRow(arm, seed, suite, rates["sr"], rates["cr"], rates["or"], rates["v_prox"])


def accept_share(stores: Iterable[EmbeddedStore]) -> float | None:
    """The mean of the runs' shares, over the rounds that count for health. None if no test decided one."""
    measured = (training_health(store.summaries(), stored_config(store.header)) for store in stores)
    shares = [health.shares["ACCEPT"] for health in measured if health]
    return fmean(shares) if shares else None


def describe_scenario(config: RunConfig, key: EpisodeKey, engine: str) -> dict[str, float]:
    return config.build_task(engine).describe(key)


def describe_scenarios(runner: StudyRunner, evaluation: Evaluation) -> Descriptions:
    keys = {key.scenario: key for key in evaluation.keys}
    calls = [(evaluation.config, key, evaluation.engine) for key in keys.values()]
    described = runner.call("describing scenarios", describe_scenario, calls)
    return {name: part.result for name, part in zip(keys, described, strict=True)}


def sds_data(
    scenarios: Descriptions,
    episodes: Mapping[int, Sequence[EpisodeResult]],
    id_difficulty: Mapping[str, float] | None = None,
    id_episodes: Mapping[int, Sequence[EpisodeResult]] | None = None,
) -> SdsData:
    """Episodes are by seed."""
    grouped = [by_scenario(results) for results in episodes.values()]
    rates = [[count(seed[name]).rates() for name in scenarios] for seed in grouped]
    phi = np.array([[scenario[name] for name in _PHI] for scenario in scenarios.values()])
    id_d = id_reward = None
    if id_difficulty and id_episodes:
        on_id = [by_scenario(id_episodes[seed]) for seed in episodes]
        id_d = np.array(list(id_difficulty.values()))
        id_reward = np.array([[fmean(r.reward for r in seed[name]) for name in id_difficulty] for seed in on_id])
    return SdsData(
        names=list(scenarios),
        phi=phi,
        d=phi.mean(axis=1),
        d_kin=np.array([scenario["d_kin"] for scenario in scenarios.values()]),
        d_perc=np.array([scenario["d_perc"] for scenario in scenarios.values()]),
        sr=np.array([[scenario["sr"] for scenario in seed] for seed in rates]),
        c_ind=np.array([[scenario["c_ind"] for scenario in seed] for seed in rates]),
        seeds=list(episodes),
        id_d=id_d,
        id_reward=id_reward,
    )


def _evaluate(
    runner: StudyRunner, what: str, slots: Sequence[Slot], tests: Callable[[Slot, RunConfig], list[Test]]
) -> Results:
    study, stores, asked = runner.study, frozen_runs(runner.study, slots), []
    for slot in slots:
        config, store = slot.run_config, stores[slot.run]
        for test in tests(slot, config):
            if test.name == OF_RELEASES:  # the run's own: a choice by hand is no part of a locked plan
                models = models_of(store, own_releases(store, store.summaries())[-1].round)
            else:
                models = working_models(store, by_client=test.name == OWN_SCENARIOS)
            asked.append((slot, test, Evaluation.on(config, models, test.suite, test.each, test.engine)))
    files = runner.evaluate_to_files(what, [evaluation for _, _, evaluation in asked])
    evaluations = [
        IndexEntry(
            arm=slot.arm,
            seed=slot.seed,
            suite=test.name,
            engine=evaluation.config.build_task(evaluation.engine).engine,
            file=file,
            sha256=study.sha256(file),
        )
        for (slot, test, evaluation), file in zip(asked, files, strict=True)
    ]
    h3 = next((describe_scenarios(runner, evaluation) for _, test, evaluation in asked if test.name == "h3"), {})
    return Results(evaluations=evaluations, h3=h3)


def validate(runner: StudyRunner, design: Design) -> None:
    results = _evaluate(runner, "validation", design.slots, lambda _, config: validation_tests(design.plan, config))
    diagnostics = collect_diagnostics(runner, design)
    runner.study.write(VALIDATION, results)
    journal.record(runner.study, "validation", f"Validated {len(design.slots)} runs", VALIDATION, *diagnostics)


def run_sealed_tests(runner: StudyRunner, design: Design) -> None:
    plan, sds_arm = design.plan, design.analysis.sds_arm
    results = _evaluate(
        runner, "sealed tests", design.tested, lambda s, config: sealed_tests(plan, s.arm, config, sds_arm)
    )
    runner.study.write(RESULTS, results)
    journal.record(runner.study, "test", f"Ran the sealed tests: {len(results.evaluations)} evaluations", RESULTS)
