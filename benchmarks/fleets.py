"""Each class of vehicle in the preset `mixed`, under each way of sharing a model.

python benchmarks/fleets.py FILE

Each run's result is a line of FILE, and only the missing runs are played. The preset and the arms' keys were chosen on
other seeds, and on the development maps.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean, stdev

import scipy
from ablations import fleetgate
from trials import Result, results

from fleetgate.federation.config_file import load_config, to_toml, with_listed_clients
from fleetgate.scenarios.cars import PLATFORMS

SEEDS, EPISODES, RATES = range(5), 250, ("sr", "cr", "c_ind")
ALONE, GLOBAL = "Each class alone", "One global model"
VARIANTS = {
    # Its release test would drive each learner in the others' vehicles, so it hands out its last models.
    "Local only": ["arm=fleet-local", "release.enabled=false"],
    ALONE: [],
    GLOBAL: [],
    "Personal heads": ["arm=fleet-heads"],
    "DSWPA": ["arm=fleet-dswpa"],
}


def trained(folder: Path, keys: list[str], only: str | None = None) -> Result:
    config = with_listed_clients(load_config(preset="mixed", overrides=[*keys, "operation.least_wait=600"]), only)
    folder.with_suffix(".toml").write_text(to_toml(config))
    return dict(json.loads(fleetgate("run", f"{folder}.toml", "--transport=inprocess", f"--out={folder}")))


def driven(run: Path, *more: str) -> Result:
    options = "--suite=own", "--engine=twin", "--namespace=main", f"--episodes={EPISODES}"
    card = json.loads(fleetgate("evaluate", str(run), *options, *more))
    classes = {row["vehicle"]: [row[rate] for rate in RATES] for row in card["classes"]}
    return {"classes": classes, "worst": [card["worst_client"][rate] for rate in RATES]}


def played(variant: str, seed: int) -> Result:
    keys = [*VARIANTS[variant], f"seed={seed}"]
    with tempfile.TemporaryDirectory() as scratch:
        if variant == ALONE:
            # On the whole fleet's episodes, so that every variant meets the same ones.
            listed = load_config(preset="mixed").every_key()["clients"]
            tables = (", ".join(f"{key} = {json.dumps(value)}" for key, value in each.items()) for each in listed)
            fleet, classes = f"--set=clients=[{{{'}, {'.join(tables)}}}]", {}
            for name in PLATFORMS:
                trained(Path(scratch, name), keys, name)
                classes[name] = driven(Path(scratch, name), fleet)["classes"][name]
            return {"classes": classes}
        shown = trained(run := Path(scratch, "run"), keys)
        result = driven(run) | {"release_round": shown["release"]["round"], "suspects": shown["suspects"]}
        if shown["personal"]:
            result["outcomes"] = [row["outcome"] for row in shown["personal"]]
            result["untested"] = driven(run, f"--round={shown['rounds'] - 1}")["classes"]
            result["global"] = driven(run, "--suite=clients")["classes"]
        return result


def _means(rows: list[list[float]]) -> str:
    return ", ".join(f"{fmean(column):.3f}" for column in zip(*rows, strict=True))


def _changes(rows: list[list[float]], others: list[list[float]]) -> str:
    """In points, with half of a 95% interval over the seeds."""
    half = scipy.stats.t.ppf(0.975, len(rows) - 1) / len(rows) ** 0.5
    gaps = ([100 * (a[rate] - b[rate]) for a, b in zip(rows, others, strict=True)] for rate in range(len(RATES)))
    return ", ".join(f"{fmean(gap):+.1f} ±{half * stdev(gap):.1f}" for gap in gaps)


def main(file: Path) -> None:
    runs = results(file, played, VARIANTS, SEEDS)

    def of(variant: str, name: str, which: str = "classes") -> list[list[float]]:
        return [run[which][name] for run in runs[variant]]

    print(f"| SR, CR, C_ind | {' | '.join(PLATFORMS)} | Worst client |")
    for variant, own in runs.items():
        worst = _means([run["worst"] for run in own]) if "worst" in own[0] else ""
        print(f"| {variant} | {' | '.join(_means(of(variant, name)) for name in PLATFORMS)} | {worst} |")
    for variant, own in runs.items():
        if variant != ALONE:
            cells = (_changes(of(variant, name), of(ALONE, name)) for name in PLATFORMS)
            print(f"| Transfer: {variant} | {' | '.join(cells)} |")
        if "outcomes" in own[0]:
            for which, title in (("classes", "as handed out"), ("untested", "all personal models")):
                cells = (_changes(of(variant, name, which), of(variant, name, "global")) for name in PLATFORMS)
                print(f"| {variant}, {title}, less its own global model | {' | '.join(cells)} |")
            outcomes = [outcome for run in own for outcome in run["outcomes"]]
            print(f"{variant}: { ({outcome: outcomes.count(outcome) for outcome in sorted(set(outcomes))}) }")
    print("Suspects:", sum(len(run.get("suspects") or ()) for own in runs.values() for run in own))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
