"""Runs of the real round loop whose models drive as a script says."""

import numpy as np

from fleetgate.aggregate.bounds import CHANNELS
from fleetgate.aggregate.check import Update
from fleetgate.core.errors import RunFailedError
from fleetgate.federation.config_file import load_config
from fleetgate.federation.definition import define_run
from fleetgate.federation.interfaces import Contribution
from fleetgate.federation.server.runner import run_to_end
from fleetgate.scenarios import draws
from fleetgate.sim.episode import EpisodeResult
from fleetgate.store.embedded import EmbeddedStore
from support.audit import Drawn

SCRIPTED = ["task=jump", "arm=E2", "hidden=1", "clients=2", "release.candidates=99", "release.max_episodes=1536"]
SCRIPTED += ["defence.enabled=false"]  # since a model's parameters are its script
# Each is SR, CR and C_ind.
IDLE, POOR, FAIR, GOOD = (0.0, 0.0, 0.0), (0.6, 0.2, 0.5), (0.75, 0.1, 0.3), (0.9, 0.03, 0.1)
RECKLESS = (0.9, 0.1, 0.48)


class Scripted(Drawn):
    """`rates` has the start's, and then those of each round's model. A model carries its own in its parameters."""

    def __init__(self, config, rates, fails_in=None):
        super().__init__(config)
        self.rates, self.fails_in, self.starts = rates, fails_in, []

    def train(self, round_, model, on_steps, absent_since, corrections=()):
        if round_ == self.fails_in:
            raise RunFailedError("the site caught fire")
        self.starts.append(model.sha256)
        parameters = with_rates(model[0] if isinstance(model, tuple) else model, self.rates[round_ + 1], round_ + 1)
        claimed = dict(zip(CHANNELS, (1.0, 0.0), strict=False))
        updates = (Update(parameters, claimed, scenario.difficulty) for scenario in self.scenarios)
        return [Contribution(client, update, {}, 1) for client, update in enumerate(updates)]

    def evaluate(self, model, episodes, engine=None, on_episode=None):
        (sr, cr), (c_ind, _) = model.parameters["actor.2.bias"].tolist(), model.parameters["log_std"].tolist()
        results = []
        for scenario, seed in episodes:
            (luck,) = draws.uniform(seed, draws.Component.TASK, 1).tolist()
            outcome = "collision" if luck < cr else "success" if luck >= 1 - sr else "timeout"
            results.append(EpisodeResult(scenario, seed, outcome, luck < c_ind, float(outcome == "success"), 7))
        return results


def with_rates(model, rates, mark):
    sr, cr, c_ind = rates
    return model.parameters | {"actor.2.bias": np.float32([sr, cr]), "log_std": np.float32([c_ind, mark])}


def scripted_config(rounds, *overrides, **options):
    return load_config(None, "smoke", [*SCRIPTED, f"rounds={rounds}", *overrides], **options)


def play_script(store, config, rates, **options):
    run_to_end(store, config, scripted := Scripted(config, rates, **options), scripted)
    return scripted


def created(folder, rates, *overrides):
    config = scripted_config(len(rates) - 1, *overrides)
    start = config.build_task().initial_model(1)
    start = start.with_parameters(with_rates(start, rates[0], 0))
    return EmbeddedStore.create(folder, *define_run(config, model=start)), config


def scripted_run(folder, rates, *overrides):
    store, config = created(folder, rates, *overrides)
    play_script(store, config, rates)
    return store


def outcomes(store):
    return [row["release_outcome"] for row in store.summaries()]
