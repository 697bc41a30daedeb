"""What a history and drawn dynamics are worth out of distribution: the preset `quick`, on the twin.

python benchmarks/actuator.py FILE
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from ablations import fleetgate
from trials import Result, results

_HISTORY, _DRAWN = "fleet.history=4", "driving.randomise.share=0.6"
VARIANTS = {"Neither": [], "A history": [_HISTORY], "Drawn dynamics": [_DRAWN], "Both": [_HISTORY, _DRAWN]}
SEEDS = range(3)
EPISODES = {"train": 200, "mild": 500, "moderate": 500, "severe": 500, "extreme": 500}  # of each scenario


def played(variant: str, seed: int) -> Result:
    keys = [f"--set={key}" for key in (*VARIANTS[variant], f"seed={seed}", "operation.least_wait=600")]
    result = {}
    with tempfile.TemporaryDirectory() as run:
        fleetgate("run", "--preset=quick", "--transport=inprocess", f"--out={run}", *keys)
        for suite, episodes in EPISODES.items():
            options = f"--suite={suite}", f"--episodes={episodes}", "--engine=twin", "--namespace=main"
            card = json.loads(fleetgate("evaluate", run, *options))
            result[suite] = {name: card.get(name) for name in ("sr", "cr", "c_ind", "in_distribution")}
            result[suite]["sr_by_scenario"] = [row["sr"] for row in card["scenarios"]]
    return result


def main(file: Path) -> None:
    print(f"| SR, C_ind | {' | '.join(EPISODES)} |")
    for variant, runs in results(file, played, VARIANTS, SEEDS).items():
        cells = (
            ", ".join(f"{fmean(run[suite][rate] for run in runs):.2f}" for rate in ("sr", "c_ind"))
            + " (inside)" * bool(runs[0][suite]["in_distribution"])
            for suite in EPISODES
        )
        print(f"| {variant} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
