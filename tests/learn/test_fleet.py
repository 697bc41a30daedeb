"""The fleet learner: its batches, its update against PyTorch's, and the jump task's known answers."""

import gc
import itertools
import weakref

import numpy as np
import pytest

from fleetgate.learn.experience import Sampler, Segment
from fleetgate.learn.fleet.batch import chances, costs, make_batch, minibatches, whole_returns
from fleetgate.learn.fleet.learner import FleetPpo, next_multiplier, start_update
from fleetgate.learn.fleet.moments import expanded, factored
from fleetgate.learn.fleet.torch_update import TorchUpdate
from fleetgate.learn.fleet.update import AdamMemory, BlasUpdate
from fleetgate.learn.local import train_locally
from fleetgate.learn.settings import FleetSettings
from fleetgate.policy.actor import Policy
from fleetgate.policy.model import Model, Noise
from fleetgate.policy.network import Network
from fleetgate.sim.driving.settings import DrivingSettings
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.sim.episode import NO_PENALTY, EpisodeKey, Step, Trace
from fleetgate.sim.jump import JumpEpisode, JumpTask

JUMP = JumpTask(2)
HARDEST = "train/01"  # a jump at speed s ends in a collision with chance s
SETTINGS = FleetSettings(hidden=[32], reward_hidden=[32], rollout_steps=1536, minibatch=128, learning_rate=4e-3)


def sampled(task, model, steps, scenario=HARDEST, first_seed=0):
    """In two rollouts, so that an episode is cut."""
    sampler = Sampler(task, (EpisodeKey(scenario, seed) for seed in itertools.count(first_seed)), NO_PENALTY)
    policy = Policy.of(model)
    return sampler.rollout(policy, 20) + sampler.rollout(policy, steps - 20)


def batch_of(model, segments, penalty=3.0, settings=SETTINGS):
    return make_batch(
        segments, model, start_update(model, settings, FleetPpo().initial_state()).values, penalty, settings
    )


def test_whole_returns_are_the_critics_targets_without_decay():
    model = FleetPpo(SETTINGS).first_model(JUMP, 1)
    model = model.with_parameters(
        model.parameters | {model.network.layers("reward_critic")[-1].bias: np.array([7], np.float32)}
    )
    segments = sampled(JUMP, model, 300)
    batch = batch_of(model, segments, settings=SETTINGS.model_copy(update={"gae_lambda": 1.0}))
    inputs, returns = whole_returns(segments, model, SETTINGS.gamma)
    assert np.array_equal(inputs, batch.inputs)
    np.testing.assert_allclose(returns, batch.targets["reward_critic"], atol=1e-4)


@pytest.mark.parametrize(
    ("near", "outcome", "already_unsafe", "expected"),
    [
        ([0, 1, 1, 0, 1], "success", False, [0, 1.01, 0.01, 0, 1.01]),
        ([1, 0, 0], "offroad", False, [1.01, 0, 2]),
        ([1, 1], "collision", True, [0.01, 2.01]),
    ],
)
def test_each_spell_of_proximity_costs_once_and_an_accident_twice_that(near, outcome, already_unsafe, expected):
    trace = Trace.of([Step(None, 0.0, bool(each), outcome) for each in near])
    assert costs(Segment(trace, already_unsafe, Noise(0, 0)), 2.0) == pytest.approx(expected)


def test_the_probabilities_from_the_draws_are_those_of_the_actor():
    model = JUMP.random_model([8], [8], features=False)
    batch = batch_of(model, sampled(JUMP, model, 200))
    log_std = model.parameters["log_std"]
    z = (batch.actions - model.forward("actor", batch.inputs)) / np.exp(log_std)
    assert batch.log_probabilities == pytest.approx((-0.5 * z**2 - log_std).sum(axis=1), abs=1e-4)


def test_the_features_that_the_twin_hands_over_are_those_of_its_observations():
    task = DrivingTask(DrivingSettings(maps_per_stratum=1, horizon=60), engine="twin")
    model = task.random_model([8], [8], features=True)
    segments = sampled(task, model, 150, "train/15")
    assert all(segment.trace.features.any() for segment in segments)
    without = [segment._replace(trace=segment.trace._replace(features=None)) for segment in segments]
    for ours, theirs in zip(batch_of(model, segments)[:4], batch_of(model, without)[:4], strict=True):
        assert np.array_equal(ours, theirs)


def test_drawn_steps_estimate_the_whole_batchs_mean_with_less_noise_than_even_draws():
    advantages = np.random.default_rng(0).standard_cauchy(2000).clip(-50, 100)
    drawn = chances(np.abs(advantages), 0.3)
    assert drawn.mean() == pytest.approx(0.3, abs=0.01)
    model = JUMP.random_model([8], [8], features=False)
    batch = batch_of(model, sampled(JUMP, model, 30))._replace(chances=drawn)
    one_epoch = SETTINGS.model_copy(update={"epochs": 1})
    epochs = [np.concatenate(list(minibatches(batch, 7, iteration, one_epoch))) for iteration in range(300)]
    assert all(len(set(rows)) == len(rows) and (np.diff(rows) < 0).any() for rows in epochs)
    estimates = [(advantages / drawn)[rows].sum() / len(drawn) for rows in epochs]
    assert np.mean(estimates) == pytest.approx(advantages.mean(), abs=4 * np.std(estimates) / np.sqrt(300))
    assert np.std(estimates) < 0.25 * np.sqrt(np.mean(advantages**2) * (1 / 0.3 - 1) / len(drawn))


def test_a_rollout_without_advantages_or_of_two_steps_still_gives_a_minibatch():
    assert chances(np.zeros(5), 0.3).tolist() == [1] * 5
    model = JUMP.random_model([8], [8], features=False)
    batch = batch_of(model, sampled(JUMP, model, 30))._replace(chances=np.full(2, 1e-9))
    assert [sorted(rows) for rows in minibatches(batch, 0, 0, SETTINGS)] == [[0, 1]] * SETTINGS.epochs


@pytest.mark.parametrize(
    ("hidden", "reward_hidden", "activation"),
    [((128, 128), (64, 64), "relu"), ((70, 9, 130), (5,), "relu"), ((16, 16), None, "tanh")],
)
def test_the_update_equals_pytorchs(hidden, reward_hidden, activation):
    network = Network(input_size=2, hidden=hidden, reward_hidden=reward_hidden, activation=activation, action_size=2)
    model = Model.random("jump", network, np.float32([0.1, 0]), np.float32([2, 1]), seed=1)
    bias = network.layers("actor")[-1].bias
    model = model.with_parameters(model.parameters | {bias: np.float32([0, 1.2])})  # beyond the actions' range
    batch = batch_of(model, sampled(JUMP, model, 600))
    # As if the policy had moved, so that the clip and the cap on the ratio both hold for some rows.
    moved = np.random.default_rng(0).normal(0, 0.6, 600).astype(np.float32)
    batch = batch._replace(log_probabilities=batch.log_probabilities + moved)
    floor = model.parameters["log_std"] - np.float32(1e-4)
    memory = AdamMemory(40, {name: 1e-4 * np.square(x + 0.01) for name, x in model.parameters.items()})
    ours, reference = BlasUpdate(model, 0.2, floor, memory), TorchUpdate(model, 0.2, floor, memory)
    first, *others = minibatches(batch, 0, 0, SETTINGS)

    shown = ours.step(batch, first, 1e-3)
    assert shown == pytest.approx(reference.step(batch, first, 1e-3), rel=1e-3)
    assert 0.2 < shown["clip_fraction"] < 0.95
    gradients = ours.gradients().parameters
    for name, parameter in reference.networks.named_parameters():
        assert gradients[name] == pytest.approx(parameter.grad.numpy(), abs=1e-4 * parameter.grad.abs().max().item())

    for rows in others:
        ours.step(batch, rows, 1e-3)
        reference.step(batch, rows, 1e-3)
    for name, expected in reference.model().parameters.items():
        change = np.linalg.norm(expected - model.parameters[name])
        assert np.linalg.norm(ours.model().parameters[name] - expected) <= 0.02 * change + 1e-7, name
    assert (ours.model().parameters["log_std"] >= floor).all()
    assert ours.memory().steps == reference.memory().steps == 41 + len(others)
    assert factored(ours.memory().second_moments) == pytest.approx(
        factored(reference.memory().second_moments), rel=0.02
    )
    for critic in batch.targets:
        assert ours.values(critic, batch.inputs) == pytest.approx(reference.values(critic, batch.inputs), abs=1e-3)


def test_kept_moments_have_the_means_of_the_true_ones_and_are_exact_for_a_product():
    random = np.random.default_rng(0)
    true = {"any": random.random((4, 7)), "bias": random.random(4), "zero": np.zeros((2, 3))}
    true["product"] = np.outer(random.random(5), random.random(3))
    shapes = {name: x.shape for name, x in true.items()}
    kept = expanded(factored(true), shapes)
    assert factored(kept) == pytest.approx(factored(true))
    assert all(kept[name] == pytest.approx(true[name]) for name in ("bias", "zero", "product"))
    assert {name: x.shape for name, x in expanded(np.zeros(0), shapes).items() if not x.any()} == shapes


@pytest.mark.parametrize("iterations", [10, 1000])
def test_the_multiplier_rises_over_the_same_share_of_any_run(iterations):
    state = {"episodes": 50, "unsafe": 0.5, "multiplier": SETTINGS.multiplier_min}
    path = []
    for _ in range(iterations):
        state["multiplier"] = next_multiplier(state, 1 / iterations, SETTINGS)
        path.append(state["multiplier"])
    assert path[iterations // 5 - 1] < path[3 * iterations // 10] == SETTINGS.multiplier_max == path[-1]
    assert next_multiplier(state | {"unsafe": SETTINGS.d_safe}, 0.1, SETTINGS) == SETTINGS.multiplier_max
    assert next_multiplier(state | {"unsafe": 0.0}, 1.0, SETTINGS) == SETTINGS.multiplier_min
    at_once = SETTINGS.model_copy(update={"multiplier_rise": 1e-3})
    assert next_multiplier(state, 1.0, at_once) == SETTINGS.multiplier_max


def last_round(settings, rounds=10):
    model = JUMP.random_model([8], [8], features=False)
    learner = FleetPpo(SETTINGS.model_copy(update={"rollout_steps": 128, "epochs": 1, "keep": 1.0} | settings))
    when = {"iterations": 1, "round_": rounds - 1, "rounds": rounds}
    return model, train_locally(JUMP, model, HARDEST, range(1000), learner, **when)


@pytest.mark.parametrize(("rounds", "least_rate", "share"), [(10, 0.03, 0.1), (1000, 0.03, 0.03), (10, 1.0, 1.0)])
def test_the_step_size_falls_over_the_run_to_its_floor(rounds, least_rate, share):
    def moved(rounds, least_rate):
        model, trained = last_round({"least_rate": least_rate}, rounds)
        return np.abs(trained.model.parameters["log_std"] - model.parameters["log_std"]).max()

    assert moved(rounds, least_rate) == pytest.approx(share * moved(1, 1.0), rel=0.01)


@pytest.mark.parametrize("kept", [True, False])
def test_adams_memory_is_kept_unless_switched_off(kept):
    state = last_round({"adam_memory": kept})[1].state
    assert (state["adam_steps"], state["adam_moments"].any()) == (kept, kept)


def test_a_rounds_rollout_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        observations = weakref.ref(last_round({})[1].last_rollout[0].trace.observations)
        assert observations() is None
    finally:
        gc.enable()


def speed_learned(task, d_safe):
    learner = FleetPpo(SETTINGS.model_copy(update={"d_safe": d_safe, "multiplier_min": 0.1, "multiplier_max": 3.0}))
    model = train_locally(task, learner.first_model(task, 64), HARDEST, range(10**6), learner, iterations=50).model
    return (model.forward("actor", np.float32([0, 1]))[1] + 1) / 2


@pytest.mark.parametrize("d_safe", [0.25, 0.6])
def test_it_finds_the_best_speed_that_the_constraint_allows(d_safe):
    assert speed_learned(JUMP, d_safe) == pytest.approx(d_safe, abs=0.07)


@pytest.mark.long
def test_it_finds_the_same_speed_when_rewards_are_ten_times_as_large(monkeypatch):
    step = JumpEpisode.step
    monkeypatch.setattr(JumpEpisode, "step", lambda *call: (taken := step(*call))._replace(reward=10 * taken.reward))
    assert speed_learned(JUMP, 0.25) == pytest.approx(0.25, abs=0.07)
