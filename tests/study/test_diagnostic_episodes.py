"""Which episodes are driven for the diagnostics, and what is kept of them."""

import shutil
from concurrent.futures import Future
from statistics import fmean

import numpy as np
import pytest

from fleetgate.federation import jobs
from fleetgate.scenarios.streams import owner
from fleetgate.sim.episode import EpisodeKey
from fleetgate.sim.jump import JumpTask
from fleetgate.store.contents import published_model
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.study.execution.diagnostic_data import RunDiagnostics, SplitObservations, diagnostics_file
from fleetgate.study.execution.diagnostic_episodes import (
    checkpoint_rounds,
    collect_diagnostics,
    diagnostic_episode_count,
)
from fleetgate.study.execution.executor import metered
from fleetgate.study.execution.runner import StudyRunner
from fleetgate.study.plan.design import current_design


class Here:
    """Runs each job in this process, where a test can watch it."""

    workers = 1

    def submit(self, function, *arguments):
        (future := Future()).set_result(metered(None, function, *arguments))
        return future


@pytest.fixture
def started(monkeypatch):
    keys, start = [], JumpTask.start
    monkeypatch.setattr(JumpTask, "start", lambda task, key: keys.append(key) or start(task, key))
    return keys


@pytest.fixture
def study(study_at):
    return study_at("trained")


def last_run(study):
    slot = current_design(study).slots[-1]
    return (
        slot.run_config,
        EmbeddedStore(study.run_folder(slot.run)),
        study.read(diagnostics_file(slot.run), RunDiagnostics),
    )


def test_it_drives_validation_episodes_only_and_counts_them_all(study, started):
    design = current_design(study)
    shutil.rmtree(study.folder / "survey")
    files = collect_diagnostics(StudyRunner(study, Here()), design)
    assert {owner(key.seed) for key in started} == {("main", "validation")}
    assert len(started) == sum(study.read_json(file)["spent"]["episodes"] for file in files)
    assert len(started) == diagnostic_episode_count([slot.run_config for slot in design.slots])


def test_it_resumes_with_what_is_lacking_and_repeats_itself(study, started):
    design = current_design(study)
    lost = diagnostics_file(design.slots[0].run)
    before = study.read_json(lost)
    (study.folder / lost).unlink()
    collect_diagnostics(StudyRunner(study, Here()), design)
    assert len(started) == before["spent"]["episodes"]
    assert study.read_json(lost) | {"spent": None} == before | {"spent": None}


def test_a_pruned_model_leaves_a_gap_in_the_curve(study):
    design, (_, store, _) = current_design(study), last_run(study)
    store.delete_blob(store.rounds()[0].models["published"])
    (study.folder / diagnostics_file(design.slots[-1].run)).unlink()
    collect_diagnostics(StudyRunner(study, Here()), design)
    assert [checkpoint.rounds for checkpoint in last_run(study)[2].checkpoints] == [0, 2]


def test_checkpoints_are_few_and_end_with_the_last_model():
    assert checkpoint_rounds(100, 100) == [*range(0, 101, 5)]
    assert checkpoint_rounds(100, 12) == [0, 5, 10, 12]
    assert checkpoint_rounds(3, 0) == [0]


def test_a_checkpoint_is_of_the_model_published_after_so_many_rounds(study):
    config, store, found = last_run(study)
    keys = config.build_task().suites()["validation"].episodes(config.streams, 0, config.scoring.episodes)
    rewards = [
        fmean(result.reward for result in jobs.evaluate(config, published_model(store, t), keys, config.engine))
        for t in range(config.rounds)
    ]
    assert len(set(rewards)) == config.rounds
    assert [checkpoint.reward for checkpoint in found.checkpoints[1:]] == pytest.approx(rewards)


def test_a_forecast_is_the_critics_before_the_first_action(study):
    config, store, found = last_run(study)
    model, forecasts = published_model(store), [each for each in found.forecasts if not each.sampled]
    for client, made in zip(range(config.client_count), forecasts, strict=True):
        keys = [EpisodeKey(made.scenario, s) for s in config.streams.seeds("validation", 0, client, len(made.unsafe))]
        first = np.array([config.build_task().start(key).observation for key in keys])
        np.testing.assert_allclose(made.risks, model.forward("cost_critic", first), atol=6e-5)
        assert made.unsafe == [result.unsafe for result in jobs.evaluate(config, model, keys, config.engine)]


def test_observations_are_drawn_from_all_steps_alike(study):
    clients = study.read(last_run(study)[2].split, SplitObservations).clients
    on_last_step = np.concatenate([each.inputs()[..., 1] for each in clients])
    assert set(on_last_step.sum(axis=1)) == {2, 3}  # of 8 draws from 3 steps
