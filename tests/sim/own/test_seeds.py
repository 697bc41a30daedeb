"""The seeds that an env is given, and envs that do not follow them."""

import json
import random
import shutil
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest

from fleetgate import InputError
from fleetgate.core import approval
from fleetgate.core.pool import WorkerPool
from fleetgate.federation import jobs
from fleetgate.federation.config_file import stored_config
from fleetgate.lab.text import evaluation_blocks
from fleetgate.policy.model import decode_model
from fleetgate.report.terminal import to_text
from fleetgate.sim.episode import EpisodeKey
from fleetgate.store.contents import episode_results
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.workflow.evaluating import Request, evaluation
from support.own_task import Dial, task_of


def first_observations(config, seeds):
    return [config.build_task().start(EpisodeKey("train/00", seed)).observation[0] for seed in seeds]


def test_every_seed_fits_a_c_int(define):
    class TakesAnInt(Dial):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=int(np.int32(seed)))

    assert len(set(first_observations(define(task_of(TakesAnInt)), range(40)))) == 40


class FixedInReset(Dial):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=7)


class OwnGenerator(Dial):
    def __init__(self):
        super().__init__()
        self.rng = np.random.RandomState(7)

    def draw(self):
        return self.rng.random()


class Global(Dial):
    def draw(self):
        return (np.random.random() + random.random()) / 2  # noqa: NPY002


class FixedGlobal(Dial):
    def __init__(self):
        super().__init__()
        random.seed(7)

    def draw(self):
        return random.random()


class Deterministic(FixedInReset):
    def draw(self):
        return 0.5


@pytest.mark.parametrize(
    ("kind", "generator"),
    [(FixedInReset, "FixedInReset.np_random"), (OwnGenerator, "OwnGenerator.rng"), (FixedGlobal, "random")],
)
def test_an_env_that_draws_the_same_numbers_for_every_seed_is_refused(define, kind, generator):
    with pytest.raises(InputError, match=f"ignores its seed: in train/00, {generator} gave the same"):
        define(task_of(kind))


def test_an_env_that_draws_from_the_global_generators_follows_its_seed(define, caplog):
    ours = random.getstate()
    config = define(task_of(Global))
    assert (caplog.text, random.getstate()) == ("", ours)
    one, other, again = first_observations(config, [1, 2, 1])
    assert one == again != other


def test_an_env_whose_seeded_draws_seldom_matter_draws_no_warning(define, caplog):
    class RareGust(Dial):
        def draw(self):
            return 0.5 * (super().draw() > 1e-4)

    define(task_of(RareGust))
    assert not caplog.text


def test_a_fixed_layout_from_a_generator_of_its_own_runs_and_the_generator_is_named(define, caplog):
    class Maze(Dial):
        def __init__(self):
            super().__init__()
            self.maps = np.random.default_rng(7)
            self.wall = self.maps.random()

        def reset(self, *, seed=None, options=None):
            self.door = self.maps.random()
            return super().reset(seed=seed)

        def draw(self):
            return self.wall * self.door

    assert define(task_of(Maze)).own_task.seeding == "copies"
    assert "the same episode, and Maze.maps the same random numbers" in caplog.text


@pytest.fixture
def evaluated(define, monkeypatch):
    """`evaluate`, with its jobs run here, where the task is."""

    def submit(_, job, *arguments):
        future = Future()
        future.set_result(job(*arguments))
        return future

    monkeypatch.setattr(WorkerPool, "__init__", lambda _, workers, operation: sizes.append(workers))
    monkeypatch.setattr(WorkerPool, "__exit__", lambda *_: None)
    monkeypatch.setattr(WorkerPool, "submit", submit)
    sizes = []

    def card(task, **options):
        define(task)
        return evaluation(
            Request("initial", "train", episodes=50, overrides=["task=mine:TASK"], workers=2), **options
        ) | {"workers": sizes[-1]}

    return card


def test_a_deterministic_env_runs_and_its_copies_count_once(evaluated, caplog):
    card = evaluated(task_of(Deterministic), against="initial")
    assert (card["sr"], card["episodes"]) == (1, 50)
    assert card["intervals_95"]["sr"] == pytest.approx([0.2065, 1], abs=1e-4)  # Wilson's, for 1 of 1
    assert card["change"]["intervals_95"]["sr"] == [-1, 1]
    assert "deterministic or ignores its seed" in to_text(evaluation_blocks(card))
    assert "every seed gave the same episode" in caplog.text


def test_different_episodes_with_one_result_all_count(evaluated):
    class Easy(Dial):
        def draw(self):
            return 0.5 + super().draw() / 100

    card = evaluated(task_of(Easy, pays=lambda _: 1))
    assert card["intervals_95"]["sr"] == pytest.approx([0.9287, 1], abs=1e-4)  # for 50 of 50


def test_an_env_with_one_generator_for_all_episodes_is_named_and_played_by_one_worker(evaluated, caplog):
    class Shared(Dial):
        draw = np.random.default_rng(7).random

    assert evaluated(task_of(Shared))["workers"] == 1
    assert "two different episodes" in caplog.text


def test_evaluate_says_that_its_reward_includes_penalties(evaluated):
    card = evaluated(task_of(reads=lambda _: 9, pays=lambda _: 1))
    assert (card["reward"], card["reward_includes_penalties"]) == (1.5, {"lambda3": 0.5})
    assert "Mean reward 1.5. It includes penalties: 0.5 for each step with a cost" in to_text(evaluation_blocks(card))


def test_a_stored_run_keeps_its_config_and_the_episodes_that_it_had(tmp_path, monkeypatch):
    monkeypatch.setenv(approval.VARIABLE, "")
    folder = shutil.copytree(Path(__file__).parents[2] / "store/own_task_format_1", tmp_path / "run")
    shutil.copy(folder / "corridor.py.txt", tmp_path / "stored_corridor.py")
    store = EmbeddedStore(folder)
    config = stored_config(store.header)
    assert json.dumps(config.as_dict()["own_task"]) == json.dumps(store.header.config["own_task"])

    config = config.model_copy(update={"task": config.task.replace("corridor:", "stored_corridor:")})
    approval.approve(config.task, [tmp_path])
    stored = episode_results(store, store.rounds()[0], "prev")[0]
    model = decode_model(store.get_blob(store.header.initial_model_sha256), "theta_0")
    again = jobs.evaluate(config, model, [EpisodeKey(result.scenario, result.seed) for result in stored], "")
    assert [(result.outcome, result.costly) for result in again] == [(each.outcome, each.costly) for each in stored]
