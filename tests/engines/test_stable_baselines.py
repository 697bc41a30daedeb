"""The env under Stable-Baselines3, as its own docs use one."""

import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env

import fleetgate.sim  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:.*render_mode")


def test_ppo_takes_the_env_by_its_id_in_metadrive():
    model = PPO("MlpPolicy", "fleetgate/Drive-v0", n_steps=64, n_epochs=1, seed=0)
    before = model.policy.parameters_to_vector()
    assert not np.array_equal(model.learn(64).policy.parameters_to_vector(), before)


def test_ppo_learns_to_drive_off_in_a_vector_of_twins():
    envs = make_vec_env("fleetgate/Drive-v0", 2, seed=0, env_kwargs={"engine": "twin"})
    check_env(envs.envs[0].unwrapped)
    model = PPO("MlpPolicy", envs, n_steps=512, learning_rate=2e-3, seed=0, policy_kwargs={"log_std_init": -1})

    def throttle():
        return model.predict(envs.reset(), deterministic=True)[0][:, 1].mean()

    before = throttle()
    model.learn(4096)
    assert throttle() > before + 0.1
    assert len(model.ep_success_buffer) == len(model.ep_info_buffer) > 0
