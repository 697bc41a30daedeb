"""Named starting points for a config, as departures from the protocol.

The fleet learner takes many short rounds and the method's learners a few long ones, so each preset has a form for each.
"""

from typing import Any

from fleetgate.scenarios.mixed import mixed_clients

Keys = dict[str, Any]
DEFAULT = "default"
# Every preset but the protocol has these.
SAFEGUARDS: Keys = {
    "release": {"enabled": True},
    "defence": {"enabled": True},
    "operation": {"min_clients": "two-thirds", "least_wait": 60.0},
}
# A budget of privacy sets this, so that it is refused only where a user asks for it.
UNDER_A_BUDGET: Keys = {"operation": {"telemetry": False}}
_DEVELOPMENT: Keys = SAFEGUARDS | {"namespace": "development", "driving": {"maps_per_stratum": 8}}

_QUICK: Keys = _DEVELOPMENT | {"engine": "twin", "rounds": 12, "release": {"enabled": True, "candidates": 4}}

PRESETS: dict[str, Keys] = {
    DEFAULT: SAFEGUARDS | {"engine": "twin"},
    "protocol": {},
    # The twin, for a few minutes: enough to see a federation learn.
    "quick": _QUICK,
    # With the full banks of maps, since a client with two roads of its own would otherwise meet only 16.
    "mixed": _QUICK | {"clients": mixed_clients(), "driving": {"maps_per_stratum": 32}},
    # Every step of the round on MetaDrive, far too small to learn anything.
    "smoke": _DEVELOPMENT
    | {
        "clients": 4,
        "rounds": 2,
        "iterations": 1,
        "ppo": {"rollout_steps": 512},
        "scoring": {"episodes": 1},
        "acceptance": {"n_eval": 6},
        "finetune": {"episodes": 1},
        "release": {"enabled": True, "candidates": 1, "max_episodes": 6},
    },
}

# A random model hardly moves and never collides, so a lasting cap on collisions from it would shut out every learner.
_FROM_RANDOM: Keys = {
    "arm": "fleet",
    "iterations": 1,
    "curves": {"c_hard": 1.0},
    "sgda": {"beta_max": 2.5},
}
_QUICK_FLEET: Keys = _FROM_RANDOM | {"rounds": 200, "scoring": {"episodes": 2}}
# Laid over the above, for an arm with the fleet learner.
FLEET_PRESETS: dict[str, Keys] = {
    DEFAULT: _FROM_RANDOM
    | {"rounds": 600, "scoring": {"episodes": 4}, "fleet": {"rollout_steps": 20480}}
    | {"driving": {"randomise": {"share": 0.6}}},
    "protocol": {},
    "quick": _QUICK_FLEET,
    "mixed": _QUICK_FLEET,
    "smoke": _FROM_RANDOM | {"fleet": {"rollout_steps": 512}},
}
# And over those, for a user's env. It is far slower than the twin, so the learner makes the most of fewer steps.
_THOROUGH: Keys = {
    "iterations": 4,
    "scoring": {"episodes": 25},
    "release": {"candidates": 4, "max_episodes": 3000},
    "fleet": {"rollout_steps": 2048, "epochs": 8, "keep": 1.0, "minibatch": 128},
}
FLEET_ON_OWN_TASKS: dict[str, Keys] = {DEFAULT: _THOROUGH | {"rounds": 100}, "quick": _THOROUGH | {"rounds": 12}}


def fleet_schedule(rounds: int) -> Keys:
    """The weights sharpen over half the run, as in the protocol. A short run refits its first curves sooner."""
    return {"sgda": {"t_beta": max(rounds // 2, 1)}, "curves": {"refit_every": min(max(rounds // 8, 2), 25)}}
