"""The example app in a real Flower simulation, beside our own round on the same replies."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from fleetgate import GymTask, Scenario
from fleetgate.aggregate.bounds import CHANNELS
from fleetgate.aggregate.check import Update
from fleetgate.federation.config import RunConfig
from fleetgate.federation.interfaces import Contribution
from fleetgate.federation.progress import Progress
from fleetgate.federation.round import Federation
from fleetgate.federation.server.state import ServerState
from fleetgate.sim.episode import EpisodeResult
from fleetgate.sim.jump import JumpTask
from fleetgate.sim.own.outline import Outline, scenarios_of
from support.servers import ROOT, Server, free_port

BIN = Path(sys.executable).parent
EPISODES = 50

pytestmark = pytest.mark.long  # it deploys a SuperLink, which starts a Ray cluster


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Flower would start a SuperLink by itself, and leave it running."""
    folder, port = tmp_path_factory.mktemp("flower"), free_port()
    env = {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "FLWR_HOME": str(folder),
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(port),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    }
    command = [BIN / "flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1", "--port", port]
    with Server(command, folder / "log", port, env) as superlink:
        done = subprocess.run(
            [
                *(BIN / "flwr", "run", ROOT / "examples/flower", "--stream"),
                *("--federation-config", "num-supernodes=4", "--run-config", f"history='{folder}/history.json'"),
            ],
            env=os.environ | env,
            capture_output=True,
            text=True,
        )
        for child in psutil.Process(superlink.process.pid).children(recursive=True):
            child.kill()
    assert (folder / "history.json").exists(), done.stdout + done.stderr
    return json.loads((folder / "history.json").read_text())


def our_weights(history):
    def scenarios(difficulties):
        return [Scenario(d) for d in difficulties]

    fit, clients = scenarios(history[0]["grid"]["d"]), scenarios(history[0]["d"])
    task = GymTask(name="braking", make="", clients=clients, fit=fit, accept=fit[:6], collisions=True)
    outline = Outline(**dict(scenarios_of(task)), observation_size=2, action_size=2, source_sha256="")
    keys = {"scoring": {"episodes": EPISODES}, "curves": {"refit_every": 3}, "clients": 4, "arm": "E5"}
    config, model = RunConfig(task="braking", own_task=outline, **keys), JumpTask(1).initial_model(2)

    def counts(rates, place):
        return {channel: round(rates[channel.rate][place] * EPISODES) for channel in CHANNELS}

    def train(t, *_):
        rates = [{c: n / EPISODES for c, n in counts(history[t], i).items()} for i in range(len(history[t]["d"]))]
        updates = [Update(model.parameters, own, d) for own, d in zip(rates, history[t]["d"], strict=True)]
        return [Contribution(i, update, {}, 1) for i, update in enumerate(updates)]

    def evaluate(model, episodes, *_):
        results = []
        for number, key in enumerate(episodes):
            place, turn = divmod(number, EPISODES)
            fitting = key.scenario.startswith("fit")
            successes, collisions, violations = counts(history[t]["grid"], place).values() if fitting else (0, 0, 0)
            outcome = "collision" if turn >= EPISODES - collisions else "success" if turn < successes else "timeout"
            results.append(EpisodeResult(*key, outcome, turn < violations, 1.0, 1))
        return results

    def finetune(model, episodes):
        return model, evaluate(model, episodes)

    server = SimpleNamespace(train=train, left_out=dict, evaluate=evaluate, finetune=finetune)
    federation, state = (
        Federation(config, config.find_arm(), server, server, Progress(config, 0, id)),
        ServerState(model),
    )
    for t in range(len(history)):
        played = federation.play_round(t, state)
        state = played.state
        yield played.weights.weights.tolist()


def test_the_example_gives_our_aggregators_weights_to_the_bit(history):
    assert [each["grid"] is not None for each in history] == [True, False, False, True, False]
    assert [each["weights"] for each in history] == list(our_weights(history))
    assert max(max(each["weights"]) / min(each["weights"]) for each in history) > 2


def test_the_example_learns_and_every_round_has_one_label(history):
    assert [each["accept"] + each["fallback"] + each["revert"] for each in history] == [1] * 5
    assert [(each["clients"], each["refused"]) for each in history] == [([0, 1, 2, 3], 0)] * 5
    assert sum(history[3]["grid"]["sr"]) > sum(history[0]["grid"]["sr"]) + 4
