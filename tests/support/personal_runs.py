"""A run of unlike vehicles with personal models, whose tests go as a script says."""

from fleetgate.core.errors import RunFailedError
from fleetgate.federation.config_file import load_config
from fleetgate.federation.server.runner import run_to_end
from fleetgate.scenarios import draws
from fleetgate.sim.episode import EpisodeResult
from support.audit import Drawn
from support.federation import create

TYPED = "<img src=x onerror=alert(1)>" + "W" * 50
_KNOBS = "bias=0, ou=0, shock=0, traffic=0.5, geometry=0, vru=0"
# By name: a client's world, and the SR and C_ind there of the starting model and of any other.
_CLIENTS = {
    "van": ('vehicle="heavy", delay=2, roads=["SX"]', (0.6, 0.3), (0.95, 0.02)),
    TYPED: ('vehicle="heavy", friction=0.5', (0.7, 0.6), (0.1, 0.9)),
    "timid": ('vehicle="light", noise=0.02', (0.55, 0.0), (0.1, 0.5)),
    "site": ("vehicle={mass=900}", None, None),  # which trains on a scenario of its own
}
_TINY = ["engine=twin", "initial_model=theta_0", "driving.maps_per_stratum=1", "defence.enabled=false"]
_ARM = ["arm=heads", 'arms.heads={merge="heads", server_ops=false}']


def personal_config(worlds, *overrides):
    clients = ", ".join(f'{{name="{name}", {_KNOBS}, {world}}}' for name, world in worlds.items())
    return load_config(None, "smoke", [*_TINY, *_ARM, f"clients=[{clients}]", *overrides])


class _Scripted(Drawn):
    def __init__(self, config, start, fails_in):
        super().__init__(config, own={(round_, 3) for round_ in range(config.rounds)})
        self.start, self.fails_in = start, fails_in

    def train(self, round_, *rest):
        if round_ == self.fails_in:
            raise RunFailedError("the site caught fire")
        return super().train(round_, *rest)

    def evaluate(self, model, episodes, engine=None, on_episode=None):
        results = []
        for scenario, seed in episodes:
            sr, c_ind = _CLIENTS[scenario][1 + (model.sha256 != self.start)] if scenario in _CLIENTS else (0.7, 0.2)
            (luck,) = draws.uniform(seed, draws.Component.TASK, 1).tolist()
            outcome = "success" if luck >= 1 - sr else "collision" if luck < c_ind / 2 else "timeout"
            results.append(EpisodeResult(scenario, seed, outcome, luck < c_ind, float(outcome == "success"), 7))
        return results


def personal_run(folder, *overrides, fails_in=None):
    """Nothing is released, and only client 0's personal model passes."""
    worlds = {name: world for name, (world, *_) in _CLIENTS.items()}
    config = personal_config(worlds, "rounds=2", "release.max_episodes=256", *overrides)
    store = create(folder, config)
    scripted = _Scripted(config, store.header.initial_model_sha256, fails_in)
    run_to_end(store, config, scripted, scripted)
    return store
