"""Runs of the real round loop on drawn results, which reach in milliseconds what training would seldom produce."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
from typer.testing import CliRunner

from fleetgate.aggregate.bounds import CHANNELS
from fleetgate.aggregate.check import Update
from fleetgate.cli import app
from fleetgate.federation.config_file import load_config
from fleetgate.federation.definition import define_run
from fleetgate.federation.interfaces import Contribution
from fleetgate.federation.schedule import client_scenarios, schedule
from fleetgate.federation.server.runner import run_to_end
from fleetgate.learn.teachers import Distilled
from fleetgate.policy.model import Model
from fleetgate.policy.network import Network
from fleetgate.sim.episode import EpisodeResult
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.records import decode, encode, encode_checked

# Margins at which drawn candidates pass about half the time.
DRAWN = [
    *("clients=6", "rounds=6", "hidden=1", "curves.refit_every=4", "scoring.episodes=12", "sgda.t_beta=4"),
    *("acceptance.n_eval=24", "acceptance.eps_c=0.25", "acceptance.reward_margin=0.3", "operation.min_clients=1"),
    "defence.enabled=false",  # drawn uploads are no honest ones
]


class Drawn:
    """A fleet and an evaluator. It sends no telemetry. `absent` and `own` hold (round, client) pairs."""

    def __init__(self, config, absent=(), own=(), diverging=False):
        self.config, self.task, self.absent, self.own = config, config.build_task(), absent, own
        self.scenarios = client_scenarios(config)
        self.random, self.diverging = np.random.default_rng(config.seed), diverging
        self.difficulty = {s.name: s.difficulty for suite in self.task.suites().values() for s in suite.scenarios}

    def train(self, round_, model, on_steps, absent_since, corrections=()):
        contributions, channels = [], CHANNELS[: 2 + self.task.has_violations]
        for client in schedule(self.config).called[round_]:
            scenario, start = self.scenarios[client], model[client] if isinstance(model, tuple | list) else model
            d = 0.77 if (own := (round_, client) in self.own) else scenario.difficulty
            hit = 0.05 + 0.6 * d * self.random.random()
            counts = self.random.multinomial(self.config.scoring.episodes, [0.8 * (1 - hit), hit, 0.2 * (1 - hit)])
            update = Update(
                self._moved(start, self.random.normal()),
                dict(zip(channels, (counts / self.config.scoring.episodes).tolist(), strict=False)),
                d,
            )
            if own and self.config.find_arm().defended:
                update = update.measured(update.parameters, d_claimed=d)._replace(difficulty=0.0)
            if (round_, client) not in self.absent:
                contributions.append(Contribution(client, update, {}, 1, own_scenario=own))
        return contributions

    def evaluate(self, model, episodes, engine=None, on_episode=None):
        results = []
        for (scenario, seed), (luck, near, reward) in zip(
            episodes, self.random.random((len(episodes), 3)), strict=True
        ):
            hit = 0.05 + 0.4 * self.difficulty[scenario]
            outcome = (
                "collision" if luck < hit else "offroad" if luck > 0.95 else "timeout" if luck > 0.9 else "success"
            )
            results.append(EpisodeResult(scenario, seed, outcome, bool(near < 0.1), float(10 * reward - 1), 7))
        return results

    def finetune(self, model, episodes):
        return model.with_parameters(self._moved(model, np.nan if self.diverging else 0.5)), self.evaluate(
            model, episodes
        )

    def distill(self, model, teachers, episodes):
        return Distilled(model.with_parameters(self._moved(model, 0.25)), 0.2, 0.1), self.evaluate(model, episodes)

    def _moved(self, model, shift):
        return {name: array + np.float32(shift) for name, array in model.parameters.items()}

    def waiting_for(self):
        return []

    liveness = waiting_for

    def machines(self):
        return {}

    left_out = machines

    def bar(self, clients):
        pass


def drawn_run(folder, *overrides, rule_folders=(), **script):
    config = load_config(None, "smoke", ["arm=E6", *DRAWN, *overrides])
    task = config.build_task()
    sizes = np.zeros(task.observation_size, np.float32), np.ones(task.observation_size, np.float32)
    model = Model.random(task.name, Network.standard(task.observation_size, 1, task.action_size), *sizes, 0)
    store = EmbeddedStore.create(folder, *define_run(config, rule_folders, model))
    run_to_end(store, config, drawn := Drawn(config, **script), drawn)
    return store


def copied(store, folder):
    return EmbeddedStore(shutil.copytree(store.folder, folder))


def sql(store, statement, *values):
    with closing(sqlite3.connect(store.folder / "run.sqlite")) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        return database.execute(statement, values).fetchall()


def tamper(store, round_, change):
    """`change` edits the round's record in place, and record["episodes"] if it likes. It is left with no checksum."""
    ((stored,),) = sql(store, "SELECT record FROM rounds WHERE round = ?", round_)
    record = decode(stored, "")
    record["episodes"] = json.loads(store.get_blob(sha256 := record["episodes_sha256"]))["episodes"]
    change(record)
    if (changed := store.put_blob(encode({"episodes": record.pop("episodes")}))) != sha256:
        record["episodes_sha256"] = changed
    sql(
        store,
        "UPDATE rounds SET record = ? WHERE round = ?",
        json.dumps({"format_version": 1} | record).encode(),
        round_,
    )


def named(report):
    return [(finding["round"], finding["client"], finding["check"]) for finding in report["findings"]]


def edit_header(store, change):
    """Returns the run opened again, since a store reads its header once."""
    change(header := decode(sql(store, "SELECT header FROM run")[0][0], ""))
    sql(store, "UPDATE run SET header = ?", encode_checked(header))
    return EmbeddedStore(store.folder)


def command(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code
    return result


def said(*arguments, code=0):
    return " ".join(command(*arguments, code=code).stdout.split())
