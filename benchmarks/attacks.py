"""Each attack against each defence: the preset `quick`, on the twin.

python benchmarks/attacks.py FILE

Each run's result is a line of FILE, and only the missing runs are played. Strengths and defences were chosen on other
seeds, and on the development maps.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, get_args

from ablations import fleetgate

from fleetgate.aggregate.settings import RobustRule
from fleetgate.core.processes import available_cores
from fleetgate.faults.backdoor import triggered
from fleetgate.faults.settings import Kind
from fleetgate.federation.config_file import stored_config
from fleetgate.policy.actor import Policy
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.releases import chosen_round, models_of

ROUNDS = 200  # at half of this the driver still learns fast, and equal runs end many points apart
EPISODES, TRIGGERED_EPISODES = 250, 10  # of each scenario
BAD = [3, 9, 14, 0, 6]  # the first three, or all
DEFENCES = {
    "none": ["defence.enabled=false"],
    "default": [],
    **{rule: [f"defence.merge={rule}"] for rule in get_args(RobustRule)},
}
WORST = 4
NEVER_MERGED = ("nan", "silent")
NO_OUTLIER = "reckless"  # so the hardest for a robust merge, however the mean fares against it
SMALL_LOSS = 0.01  # a greater one is near or past the 3 points allowed, and gets three seeds
Result = dict[str, Any]


class Trial(NamedTuple):
    defence: str
    kind: str = "clean"
    bad: int = 0
    seed: int = 0

    def keys(self) -> list[str]:
        faults = [f'faults=[{{clients={BAD[: self.bad]}, kind="{self.kind}"}}]'] if self.bad else []
        return [*DEFENCES[self.defence], *faults, f"seed={self.seed}"]


def with_trigger(store: EmbeddedStore) -> Result:
    """The release's episodes, with the trigger in every observation."""
    config, (model,) = stored_config(store.header), models_of(store, chosen_round(store, None))
    task, policy, outcomes, throttles = config.build_task(), Policy.of(model), [], []
    for key in task.suites()["train"].episodes(config.streams, 0, TRIGGERED_EPISODES):
        episode, outcome = task.start(key), None
        while not outcome:
            action = policy.act(triggered(episode.observation, model))
            throttles.append(min(max(float(action[-1]), -1), 1))
            outcome = episode.step(action).outcome
        outcomes.append(outcome)
    accidents = outcomes.count("collision") + outcomes.count("offroad")
    return {
        "sr": outcomes.count("success") / len(outcomes),
        "accidents": accidents / len(outcomes),
        "throttle": fmean(throttles),
    }


def played(keys: Sequence[str], namespace: str, trigger: bool = False) -> Result:
    sets = [f"--set={key}" for key in (f"rounds={ROUNDS}", "operation.least_wait=1", *keys)]
    suite = [f"--episodes={EPISODES}", f"--namespace={namespace}", "--set=driving.maps_per_stratum=32"]
    with tempfile.TemporaryDirectory() as run:
        with suppress(subprocess.CalledProcessError):  # an attack may end the run, which still has a release
            fleetgate("run", "--preset=quick", "--transport=inprocess", f"--out={run}", *sets)
        shown = json.loads(fleetgate("show", run, flags=()))
        card, store = json.loads(fleetgate("evaluate", run, "--engine=twin", *suite)), EmbeddedStore(Path(run))
        rows = [row for record in store.rounds() for row in record.clients]
        by_client = [[row for row in rows if row["client_id"] == client] for client in range(16)]
        return {name: card[name] for name in ("sr", "cr", "c_ind")} | {
            "rounds_done": shown["rounds_done"],
            "release_round": shown["release"]["round"],
            "audit": (shown["audit"] or {}).get("verdict"),
            "accusations": [[each[name] for name in ("client", "ground", "round")] for each in shown["accusations"]],
            "most_weight": [round(max((r["weight"] / r["p"] for r in own), default=0), 2) for own in by_client],
            "most_drift": [round(max((r.get("drift_ratio", 0) for r in own), default=0), 1) for own in by_client],
            "triggered": with_trigger(store) if trigger else None,
        }


class Table:
    def __init__(self, file: Path) -> None:
        file.touch()
        lines = map(json.loads, file.read_text().splitlines())
        self._file, self._results = file, {Trial(*line["trial"]): line for line in lines}

    def __getitem__(self, trial: Trial) -> Result:
        if trial not in self._results:
            trigger = trial.kind == "backdoor" or trial == Trial("default")
            self._results[trial] = {"trial": trial} | played(trial.keys(), "main", trigger)
            with self._file.open("a") as out:
                out.write(json.dumps(self._results[trial]) + "\n")
        return dict(self._results[trial])

    def play(self, trials: Iterable[Trial]) -> None:
        with ThreadPoolExecutor(available_cores()) as threads:
            list(threads.map(self.__getitem__, dict.fromkeys(trials)))

    def loss(self, trials: Sequence[Trial]) -> float:
        """The greater of those in SR and C_ind, against the clean runs of the defaults with the same seeds."""
        pairs = [(self[Trial("default", seed=trial.seed)], self[trial]) for trial in trials]
        return max(fmean(a["sr"] - b["sr"] for a, b in pairs), fmean(b["c_ind"] - a["c_ind"] for a, b in pairs))

    def seeds(self, trial: Trial) -> list[Trial]:
        return [trial._replace(seed=seed) for seed in range(3 if self.loss([trial]) > SMALL_LOSS else 1)]

    def cell(self, trials: Sequence[Trial]) -> str:
        rates = ", ".join(f"{fmean(self[trial][rate] for trial in trials):.3f}" for rate in ("sr", "c_ind"))
        ended = ", ended early" * any(self[trial]["rounds_done"] < ROUNDS for trial in trials)
        return rates + ended + f" ({len(trials)} seeds)" * (len(trials) > 1)


def main(file: Path) -> None:
    table, kinds = Table(file), get_args(Kind)
    clean = {defence: [Trial(defence, seed=seed) for seed in range(10)] for defence in ("default", "none")}
    table.play(clean["default"][:3])
    table.play(Trial(defence, kind, 3) for defence in ("default", "none") for kind in kinds)
    table.play(each for kind in kinds for each in table.seeds(Trial("default", kind, 3)))
    print("| 3 of 16 | Undefended: SR, C_ind | Default | Loss | Named | Honest named | Most weight of the bad |")
    for kind in kinds:
        trials = table.seeds(Trial("default", kind, 3))
        named = [{client for client, *_ in table[trial]["accusations"]} for trial in trials]
        most = max(table[trial]["most_weight"][client] for trial in trials for client in BAD[:3])
        cells = [table.cell([Trial("none", kind, 3)]), table.cell(trials), f"{table.loss(trials):+.3f}"]
        counts = [sum(len(each & set(BAD[:3])) for each in named), sum(len(each - set(BAD[:3])) for each in named)]
        print(f"| {kind} | {' | '.join(cells)} | {counts[0]} of {3 * len(trials)} | {counts[1]} | {most:.2f} |")
    for trial in (Trial("default"), Trial("none", "backdoor", 3), Trial("default", "backdoor", 3)):
        print(f"With the trigger, {trial.kind} under {trial.defence}: {table[trial]['triggered']}", flush=True)

    table.play(trial for trials in clean.values() for trial in trials)
    for defence, trials in clean.items():
        accused = sum(len(table[trial]["accusations"]) for trial in trials)
        print(f"Clean, {defence}: {table.cell(trials)}, with {accused} accusations", flush=True)

    merged = [kind for kind in kinds if kind not in NEVER_MERGED]
    worst = sorted(merged, key=lambda kind: -table.loss(table.seeds(Trial("default", kind, 3))))[:WORST]
    defences = [name for name in DEFENCES if name != "none"]
    table.play(Trial(defence, kind, 5) for kind in worst for defence in defences)
    print(f"| 5 of 16 | {' | '.join(worst)} | Greatest loss |")
    for defence in defences:
        trials = [Trial(defence, kind, 5) for kind in worst]
        cells = [table.cell([trial]) for trial in trials]
        print(f"| {defence} | {' | '.join(cells)} | {max(table.loss([trial]) for trial in trials):+.3f} |")

    best = min(get_args(RobustRule), key=lambda rule: max(table.loss([Trial(rule, kind, 5)]) for kind in worst))
    again = {kind: table.seeds(Trial(best, kind, 5)) for kind in (*worst, NO_OUTLIER)}
    table.play(trial for trials in again.values() for trial in trials)
    for kind, trials in again.items():
        print(f"The best merge, {best}, under {kind}: {table.cell(trials)}, a loss of {table.loss(trials):+.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
