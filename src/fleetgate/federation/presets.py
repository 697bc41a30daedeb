"""Named starting points for a config, as departures from the protocol."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "protocol": {},
    # The twin, for a few minutes: enough to see a federation learn.
    "quick": {
        "engine": "twin",
        "namespace": "development",
        "rounds": 12,
        "driving": {"maps_per_stratum": 8},
    },
    # Every step of the round on MetaDrive, far too small to learn anything.
    "smoke": {
        "namespace": "development",
        "clients": 4,
        "rounds": 2,
        "iterations": 1,
        "ppo": {"rollout_steps": 512},
        "scoring": {"episodes": 1},
        "acceptance": {"n_eval": 6},
        "finetune": {"episodes": 1},
        "driving": {"maps_per_stratum": 8},
    },
}
