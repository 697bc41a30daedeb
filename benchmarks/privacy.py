"""What masking costs a round of the default run, and what noise costs the driver.

python benchmarks/privacy.py masking
python benchmarks/privacy.py noise
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from fleetgate.federation.config_file import load_config
from fleetgate.federation.definition import initial_model
from fleetgate.federation.private_updates import Hiding, multiplier
from fleetgate.store.embedded import EmbeddedStore

TIMED_ROUNDS = {16: 12, 160: 3}  # by the number of clients, after the first
PAIRS = {16: 3, 160: 1}
EPSILON, NOISY_ROUNDS = 8, 100


def fleetgate(*arguments: str) -> Any:
    command = [str(Path(sys.executable).with_name("fleetgate")), *arguments, "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout)


def round_seconds(clients: int, masked: bool) -> float:
    """Over gRPC, with a trained driver."""
    keys = [
        f"clients={clients}",
        f"rounds={TIMED_ROUNDS[clients] + 1}",
        f"privacy.secure_aggregation={str(masked).lower()}",
    ]
    keys += [
        "initial_model=pretrained",
        "fleet.learning_rate=1e-4",
        "curves.refit_every=never",
        "release.enabled=false",
    ]
    with tempfile.TemporaryDirectory() as run:
        fleetgate("run", f"--out={run}", *(f"--set={key}" for key in keys))
        return float(median(row["seconds"] for row in EmbeddedStore(Path(run)).summaries()[1:]))


def masking() -> None:
    for clients, count in PAIRS.items():
        pairs = [(round_seconds(clients, False), round_seconds(clients, True)) for _ in range(count)]
        each = "; ".join(f"{plain:.2f} s and {masked:.2f} s" for plain, masked in pairs)
        print(f"{clients} clients: {median(b / a for a, b in pairs) - 1:+.0%} with masking ({each})", flush=True)


def noise() -> None:
    keys = [f"rounds={NOISY_ROUNDS}", f"privacy.epsilon={EPSILON}"]
    config = load_config(None, "quick", keys)
    size = Hiding(config, initial_model(config, config.build_task()).parameters).size
    print(f"{size:,} parameters, and a noise multiplier of {multiplier(config):.3f}")
    for clients in (16, 100, 1000, 10_000):
        print(f"{clients:,} clients: noise {multiplier(config) * math.sqrt(size) / clients:.3g} times the longest mean")
    for clients in (16, 100):
        with tempfile.TemporaryDirectory() as run:
            sets = [f"--set={key}" for key in (*keys, f"clients={clients}")]
            shown = fleetgate("run", "--preset=quick", f"--out={run}", *sets)
            for model, flags in (("release", []), ("last working model", [f"--round={NOISY_ROUNDS - 1}"])):
                card = fleetgate("evaluate", run, "--engine=twin", "--episodes=100", *flags)
                rates = ", ".join(f"{rate} {card[rate]:.3f}" for rate in ("sr", "cr", "c_ind"))
                print(f"{clients} clients, {model}: {rates}; released round {shown['release']['round']}", flush=True)


if __name__ == "__main__":
    {"masking": masking, "noise": noise}[sys.argv[1]]()
