"""What each ingredient of the arm fleet is worth: the preset `quick`, with one changed at a time.

python benchmarks/ablations.py FOLDER [SEEDS]

Each result is kept in FOLDER, so a second call goes on where the first one stopped.
"""

import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from fleetgate.core.files import write_atomic
from fleetgate.core.processes import available_cores

_OWN_ARM = ["arm=own", "arms.own.learner=fleet", "arms.own.optimiser=momentum", "arms.own.server_ops=false"]
VARIANTS = {
    "Nothing changed": [],
    "One centralised learner": ["arm=fleet-centralised"],
    "Raw observations": ["fleet.features=false"],
    "64 units a layer": ["fleet.hidden=[64, 64]"],
    "No cost": ["fleet.multiplier_min=1e-6", "fleet.multiplier_max=1e-6"],
    "Multiplier always least": ["fleet.multiplier_max=0.3"],
    "Multiplier always most": ["fleet.multiplier_min=2"],
    "Every step visited": ["fleet.keep=1", "fleet.minibatch=731"],  # as many gradient steps
    "Constant step size": ["fleet.least_rate=1"],
    "Fresh Adam each round": ["fleet.adam_memory=false"],
    "Noise that cannot fall": ["fleet.least_sigma=1"],
    "No server momentum": ["momentum.mu=0"],
    "SGDA without D": [*_OWN_ARM, "arms.own.rule=sgda"],
    "Equal weights": [*_OWN_ARM, "arms.own.rule=fedavg"],
}
EPISODES = 250  # of each scenario
COLUMNS = {"sr": ".3f", "cr": ".3f", "c_ind": ".3f", "seconds_to_goal": ".1f", "minutes": ".1f"}


def fleetgate(*arguments: str, flags: Sequence[str] = ("--workers=1",)) -> bytes:
    command = [str(Path(sys.executable).with_name("fleetgate")), *arguments, *flags, "--json"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def measured(folder: Path, variant: str, seed: int) -> dict[str, float]:
    file = folder / f"{variant}, seed {seed}.json"
    if not file.exists():
        run = tempfile.mkdtemp(dir=folder)
        started, keys = time.monotonic(), [f"--set={key}" for key in (*VARIANTS[variant], f"seed={seed}")]
        keys.append("--set=release.enabled=false")  # so that a poor variant's own model is measured
        fleetgate("run", "--preset=quick", "--transport=inprocess", f"--out={run}", *keys)
        minutes = (time.monotonic() - started) / 60
        card = fleetgate(
            "evaluate", run, "--engine=twin", f"--episodes={EPISODES}", "--set=driving.maps_per_stratum=32"
        )
        write_atomic(file, json.dumps(json.loads(card) | {"minutes": minutes}).encode())
        shutil.rmtree(run)
    result = json.loads(file.read_text())
    # A driver that never arrives has no time to the goal.
    return {column: math.nan if result[column] is None else result[column] for column in COLUMNS}


def main(folder: Path, seeds: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(available_cores()) as threads:
        started = {(v, seed): threads.submit(measured, folder, v, seed) for seed in range(seeds) for v in VARIANTS}
    print(f"| Variant | {' | '.join(COLUMNS)} | c_ind by seed |")
    for variant in VARIANTS:
        results = [started[variant, seed].result() for seed in range(seeds)]
        means = (format(fmean(each[column] for each in results), form) for column, form in COLUMNS.items())
        by_seed = ", ".join(f"{each['c_ind']:.3f}" for each in results)
        print(f"| {variant} | {' | '.join(means)} | {by_seed} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 2)
