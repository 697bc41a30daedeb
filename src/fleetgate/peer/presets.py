"""A peer run's presets. Each is laid over the config's own defaults, which are the method as published."""

from typing import Any

from fleetgate.core.settings import merged

DEFAULT, PROTOCOL = "default", "protocol"

_DEFAULT = {"utc": {"eta": "auto", "costs_among": "chosen"}, "defence": {"enabled": True}}
_COSTLY_LINKS = {
    "rounds": 200,
    # Computing costs about what it does in the authors' code, and links are nine tenths of the energy.
    "energy": {"tau": 0.005, "link_costs": [10.0, 100.0]},
    "classification": {"mislabelled": 2},
}
PRESETS: dict[str, dict[str, Any]] = {
    DEFAULT: _DEFAULT,
    PROTOCOL: {},
    "costly-links": merged(_DEFAULT, _COSTLY_LINKS),
}
# Laid under a preset in driving, by the learner.
FLEET = {
    "learner": "fleet",
    "rounds": 150,
    "iterations": 2,
    "momentum": 0.75,
    "score_episodes": 8,
    # Links cost next to nothing here. By energy UTC would shun a region that computes dearly, and save none.
    "utc": {"alpha": 1.0},
    # A server hears few others, so its steps are noisier than a federation's, and smaller. Its price of a near miss
    # goes higher, since the hard regions sit at the cap, and later, so that it learns to drive first.
    "fleet": {"rollout_steps": 256, "learning_rate": 8e-4, "multiplier_max": 4.0, "multiplier_rise": 0.6},
}
# With no neighbour to average its noise away, momentum makes a driver timid.
ALONE = {"momentum": 0.0}
PPO_PENALTY = {"rounds": 30, "iterations": 2, "ppo": {"rollout_steps": 128}, "driving": {"maps_per_stratum": 8}}
