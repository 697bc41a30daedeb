"""Small runs of the jump task."""

import pickle
import threading
from concurrent.futures import Future

import pytest

from fleetgate.core.errors import RunFailedError
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.config_file import load_config
from fleetgate.federation.definition import define_run
from fleetgate.federation.evaluator import PoolEvaluator
from fleetgate.federation.inprocess import hosting_clients
from fleetgate.federation.interfaces import Assignment, Upload
from fleetgate.federation.server.inbox import Inbox
from fleetgate.federation.server.runner import run_to_end
from fleetgate.policy.model import encode_tensors
from fleetgate.store.embedded import EmbeddedStore

JUMP_IN_ANY_ARM = [
    *("task=jump", "hidden=8", "rounds=3", "ppo.rollout_steps=192", "ppo.epochs=2", "scoring.episodes=10"),
    *("acceptance.n_eval=24", "curves.refit_every=2", "finetune.episodes=4", "finetune.gradient_steps=5"),
]
JUMP = ["arm=E6", *JUMP_IN_ANY_ARM]


def jump_config(*overrides):
    return load_config(None, "smoke", [*JUMP, *overrides])


def create(folder, config, rule_folders=()):
    return EmbeddedStore.create(folder, *define_run(config, rule_folders))


def play(store, config, pool, evaluator=None, accept_reset=False):
    inbox = Inbox(store.header.run_id, config, local=True)
    with hosting_clients(inbox, pool, ClientMemory(store.folder / "clients", accept_reset=accept_reset)):
        run_to_end(store, config, inbox, evaluator or PoolEvaluator(config, pool))
    return store


class FailsInRound(PoolEvaluator):
    """After that round's clients have trained and saved their next multiplier."""

    def __init__(self, config, pool, round_):
        super().__init__(config, pool)
        self.rounds_left = round_

    def finetune(self, model, episodes):
        self.rounds_left -= 1
        if self.rounds_left < 0:
            raise RunFailedError("the evaluator caught fire")
        return super().finetune(model, episodes)


def broken_off(folder, pool, config, rule_folders=()):
    store = create(folder, config, rule_folders)
    with pytest.raises(RunFailedError):
        play(store, config, pool, FailsInRound(config, pool, 1))
    assert (store.status(), store.rounds_done()) == (("failed", "the evaluator caught fire"), 1)
    return store


class Here:
    """A pool whose jobs are pickled as ever, and run in this process, where a test can watch them."""

    def __init__(self, stand_in=None):
        self.stand_in, self.lock = stand_in, threading.Lock()

    def submit(self, function, *arguments, on_steps=None):
        with self.lock:
            (future := Future()).set_result((self.stand_in or function)(*pickle.loads(pickle.dumps(arguments))))
        return future


def honest_upload(config, model, client, round_=0, run_id="run", shift=0.0):
    parameters = encode_tensors({name: array + shift for name, array in model.parameters.items()})
    difficulty = config.build_task().clients()[client].difficulty
    return Upload(Assignment(run_id, round_, client), parameters, 0.6, 0.4, None, difficulty)


def without_timing(store):
    """The records, less what may differ between two plays of one run."""

    def timeless(row):
        return {name: value for name, value in row.items() if name not in ("seconds", "attempts")}

    return [
        (timeless(r.summary), [timeless(c) for c in r.clients], r.models, r.episodes_sha256, r.state)
        for r in store.rounds()
    ]
