"""The adapter, on the real package in its own Python."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from fleetgate import InputError, Scenario
from fleetgate.integrations.safety_gymnasium import TASK, goal_task
from support.processes import fleetgate, fleetgate_json, settings
from support.servers import tool

VARIABLE = "FLEETGATE_TASK_PYTHON"


@pytest.fixture
def python(monkeypatch):
    monkeypatch.setenv(VARIABLE, tool("safety-gymnasium-python"))


def towards_the_goal(hazards, noise, seed):
    """The total cost, and the last step's info, of a robot that steers by its goal lidar alone."""
    env = TASK.env(Scenario(0, {"hazards": hazards, "action_noise": noise}))
    (observation, _), cost, over = env.reset(seed=seed), 0, False
    while not over:
        bearing = (np.argmax(observation[12:28]) + 8.5) % 16 - 8
        observation, _, *ends, info = env.step(np.array([abs(bearing) < 2, np.clip(bearing / 2, -1, 1)]))
        cost, over = cost + info["cost"], any(ends)
    env.close()
    return cost, info["success"], observation.tobytes()


def test_difficulty_rises_with_hazards_and_with_disturbance():
    d = {tuple(scenario.options.values()): scenario.difficulty for scenario in TASK.clients}
    assert len(d) == 8
    assert all(d[a] < d[b] for a in d for b in d if a != b and a[0] <= b[0] and a[1] <= b[1])
    with pytest.raises(InputError, match="no Goal task with hazards"):
        goal_task("SafetyPointGoal0-v0")


@pytest.mark.filterwarnings("ignore:.*infinity", "ignore:.*render modes")
def test_episodes_repeat_end_at_a_goal_and_cost_more_among_more_hazards(python):
    check_env(TASK.make(hazards=3, action_noise=0.2))
    few, many = ([towards_the_goal(hazards, 0.1, seed) for seed in range(6)] for hazards in (1, 16))
    assert all(success for _, success, _ in few + many)
    assert sum(cost for cost, *_ in many) > 3 * sum(cost for cost, *_ in few)
    assert towards_the_goal(16, 0.1, 0) == many[0] != towards_the_goal(16, 0.4, 0)


STOCK = """
import json, safety_gymnasium
env = safety_gymnasium.make("SafetyPointGoal1-v0")
env.reset(seed=7)
print(json.dumps([[*step[0], *step[1:3]] for step in (env.step([1, 0.2]) for _ in range(100))]))
"""


def test_with_the_stock_hazards_its_steps_are_the_stock_envs(python):
    stock = subprocess.run([os.environ[VARIABLE], "-c", STOCK], capture_output=True, text=True, check=True)
    env = TASK.make(hazards=8, action_noise=0)
    env.np_random = SimpleNamespace(integers=lambda _: 7, standard_normal=np.zeros)
    env.reset()
    steps = [env.step(np.array([1, 0.2])) for _ in range(100)]
    ours = [[*observation, reward, info["cost"]] for observation, reward, _, _, info in steps]
    assert ours == json.loads(stock.stdout.splitlines()[-1])


@pytest.mark.long
def test_eight_clients_train_and_the_audit_passes(python, tmp_path):
    (tmp_path / "short.py").write_text(
        "from fleetgate.integrations.safety_gymnasium import goal_task\nTASK = goal_task(horizon=30)\n"
    )
    keys = settings("task=short:TASK", "clients=8", "rounds=1", "fleet.rollout_steps=64")
    summary = fleetgate_json("run", "--preset=smoke", *keys, "--workers=1", cwd=tmp_path)
    assert (summary["status"], summary["clients"], summary["audit"]["ok"]) == ("completed", 8, True)


@pytest.mark.parametrize(
    ("named", "words"),
    [("", "a Python of its own"), ("/no/python", "cannot start"), (sys.executable, "No module named")],
    ids=["unset", "missing", "without"],
)
def test_without_its_python_the_error_says_what_to_set(named, words):
    done = fleetgate("config", "--set=task=safety-gymnasium", env=os.environ | {VARIABLE: named})
    assert (done.returncode, words in done.stderr, VARIABLE in done.stderr) == (2, True, True)
