"""An own task's ONNX file, in the hands of someone who has only that file and the env."""

import json

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from fleetgate import Scenario, load_policy
from fleetgate.cli.models import export
from support.federation import create
from support.own_task import Dial, task_of

SEES = Dict(target=Box(-1, 1, (1,)), side=Discrete(2, start=5))
DOES = Dict(
    turn=Box(np.float32([-2, 0]), np.float32([1, 3])),
    more=Tuple([MultiDiscrete([2, 3], start=[0, 7]), MultiBinary(2), Box(0, 3, (1,), np.uint8)]),
)


def at(value, path):
    return at(value[path[0]], path[1:]) if path else value


def columns(part, observation):
    value = np.ravel(at(observation, part["path"]))
    return np.eye(part["n"][0])[value[0] - part["start"][0]] if "n" in part else value


def action_part(part, outputs):
    own = outputs[part["first"] :][: part["size"]]
    if part["space"] == "Box":
        value = part["low"] + (own + 1) / 2 * np.subtract(part["high"], part["low"])
        return value if part["dtype"].startswith("float") else value.round()
    if part["space"] == "MultiBinary":
        return (own > 0) * 1
    return np.add(part["start"], [each.argmax() for each in np.split(own, np.cumsum(part["n"])[:-1])])


def test_the_metadata_alone_gives_the_raw_envs_actions(define, tmp_path):
    shown, given = [], []

    def shows(x):
        shown.append({"target": [x], "side": 5 + (x > 0)})
        return shown[-1]

    task = task_of(Dial, sees=SEES, shows=shows, does=DOES, reads=lambda action: given.append(action) or 0)
    run = create(tmp_path / "run", define(task)).folder
    export([str(run)], onnx=tmp_path / "p.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "p.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    inputs, outputs = (json.loads(metadata[name]) for name in ("observation_layout", "action_layout"))

    env, policy = task.env(Scenario(0)), load_policy(run)
    for seed in range(6):
        flat, _ = env.reset(seed=seed)
        row = np.concatenate([columns(part, shown[-1]) for part in inputs], dtype=np.float32)
        ((action,),) = session.run(["action"], {"obs": row[None]})
        env.step(policy(flat))
        assert len(outputs) == 4
        for part in outputs:
            assert action_part(part, action) == pytest.approx(at(given[-1], part["path"]), abs=1e-5)
    assert r"low \[-2.0, 0.0\], high \[1.0, 3.0\]" in (tmp_path / "p.card.md").read_text()
