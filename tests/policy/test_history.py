"""A driver that reads its last commands and the car's response."""

import numpy as np
import onnxruntime
import pytest

from fleetgate.api.policy import Policy as UsersPolicy
from fleetgate.core.errors import InputError
from fleetgate.exporting.onnx_policy import onnx_policy
from fleetgate.federation.config_file import load_config
from fleetgate.federation.definition import define_run
from fleetgate.learn.fleet.learner import FleetPpo
from fleetgate.learn.local import train_locally
from fleetgate.learn.settings import FleetSettings
from fleetgate.policy import mlp
from fleetgate.policy.actor import Policy
from fleetgate.policy.model import Noise, decode_model, read_model
from fleetgate.sim.driving.shipped import SHIPPED_MODELS
from fleetgate.sim.driving.task import ENGINES, DrivingTask
from fleetgate.sim.episode import Episode
from support.driving import SEEDS, SETTINGS, start

TASK = DrivingTask(SETTINGS, engine="twin")


def driver(steps):
    """It moves off, and every input matters to it."""
    model = TASK.random_model([16], [16], True, steps)
    last = {"actor.1.weight": 10 * model.parameters["actor.1.weight"], "actor.1.bias": np.float32([0, 0.6])}
    return model.with_parameters(model.parameters | last)


MODEL = driver(3)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_bias_is_the_response_less_the_command_before_it(engine):
    trace = start(engine=engine, bias=1).play(Policy.of(MODEL), 12, Noise(1, 0))
    history = trace.observations[:, 275:].reshape(13, 3, 6)
    assert not history[0].any()
    np.testing.assert_array_equal(history[1:, 0, :2], trace.actions.clip(-1, 1))
    np.testing.assert_array_equal(history[1:, 1:], history[:-1, :-1])
    np.testing.assert_allclose(history[2:, 0, 2] - history[2:, 1, 0], 0.06, atol=1e-6)


def test_the_compiled_loop_equals_the_plain_one_however_an_episode_is_cut():
    policy, (whole, cut) = Policy.of(MODEL), (start(engine="twin", ou=0.3) for _ in range(2))
    plain = Episode.play(whole, policy, 15, Noise(1, 0))
    parts = [cut.play(policy, 5, Noise(1, first)) for first in (0, 5, 10)]
    np.testing.assert_array_equal(np.concatenate([part.actions for part in parts]), plain.actions)
    np.testing.assert_array_equal(parts[-1].observations, plain.observations[10:])
    np.testing.assert_array_equal(parts[-1].features, mlp.unscaled_inputs(MODEL, plain.observations[10:]))
    np.testing.assert_allclose(MODEL.inputs(plain.observations[10:]), parts[-1].features * MODEL.scale, atol=1e-3)


@pytest.mark.parametrize("steps", [1, 3])
def test_onnx_and_python_carry_the_history_as_an_episode_does(steps):
    model = decode_model(driver(steps).file(), "")
    silent = Policy.of(model)._replace(sigma=np.zeros(2, np.float32))
    trace = start(engine="twin", ou=0.3).play(silent, 15, Noise(0, 0))
    observations, driven = trace.observations[:-1, :275], trace.actions.clip(-1, 1)

    session, history = onnxruntime.InferenceSession(onnx_policy(model, "run")), np.zeros((1, 6 * steps), np.float32)
    for seen, due in zip(observations, driven, strict=True):
        action, history = session.run(["action", "next_history"], {"obs": seen[None], "history": history})
        np.testing.assert_allclose(action[0], due, atol=1e-4)
    np.testing.assert_allclose(history[0], trace.observations[-1, 275:], atol=1e-4)

    policy = UsersPolicy(model)
    np.testing.assert_array_equal(list(map(policy, observations)), driven)
    assert (policy(observations[0]) != driven[0]).any()
    policy.reset()
    np.testing.assert_array_equal(policy(observations[0]), driven[0])
    with pytest.raises(InputError, match="one observation at a time"):
        policy(observations)


def test_the_learner_trains_the_weights_that_read_it():
    learner = FleetPpo(FleetSettings(rollout_steps=256, minibatch=64))
    trained = train_locally(TASK, MODEL, "train/03", SEEDS, learner, iterations=1).model
    moved = trained.parameters["actor.0.weight"] != MODEL.parameters["actor.0.weight"]
    assert moved[:, 128:].any(axis=0).all()


def test_the_default_and_the_shipped_driver_have_none():
    config = load_config()
    assert config.find_arm().learner.first_model(TASK, 64).network.history is None
    assert read_model(SHIPPED_MODELS["pretrained"]).network.history is None
    with pytest.raises(InputError, match="starting model has its own, of 0"):
        define_run(load_config(overrides=["initial_model=pretrained", "fleet.history=2"]))
    with pytest.raises(InputError, match="jump has no car"):
        load_config(overrides=["task=jump", "fleet.history=2"])
