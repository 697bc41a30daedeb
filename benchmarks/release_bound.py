"""How often a run breaks the release test's promise, on made-up models whose true rates are known.

python benchmarks/release_bound.py [RUNS]

Every round of 100 has a candidate. It always earns more reward, so that only the margins can keep it out.
The first case is played RUNS times, and the others, which take longer, a quarter as often.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean

import numpy as np

from fleetgate.aggregate import release
from fleetgate.aggregate.release.comparison import Results
from fleetgate.aggregate.settings import ReleaseSettings

ROUNDS, SCENARIOS = 100, 6
START = 0.3  # C_ind
OWN_LUCK = 0.2  # the share of its episodes in which a model's luck is its own: 15% of pairs then differ
SETTINGS = ReleaseSettings(enabled=True, candidates=ROUNDS)
# A candidate's C_ind, from the working model's and the release's.
CASES: dict[str, Callable[[float, float], float]] = {
    "half a point above the working model": lambda working, released: working + 0.005,
    "half a point above the release": lambda working, released: released + 0.005,
    "just beyond the margin": lambda working, released: START + SETTINGS.margin_c_ind + 1e-6,
}


def test(candidate: float, releases: list[float], random: np.random.Generator) -> release.Outcome:
    shared, luck = random.random(SETTINGS.max_episodes), dict[int | None, np.ndarray]()

    def drive(place: int | None, each: int) -> Results:
        if place not in luck:
            own = random.random(len(shared)) / OWN_LUCK
            luck[place] = np.where(own < 1, own, shared)
        unsafe = 1.0 * (luck[place][: each * SCENARIOS] < (candidate if place is None else releases[place]))
        return {"sr": np.ones_like(unsafe), "cr": 0 * unsafe, "c_ind": unsafe, "reward": 0 * unsafe + (place is None)}

    level = release.error_level(ROUNDS, SETTINGS)
    return release.outcome(release.release_test(drive, len(releases), SCENARIOS, level, SETTINGS))


def run(case: str, seed: int) -> list[float]:
    """The true C_ind of its releases."""
    random, working, releases = np.random.default_rng(seed), START, [START]
    for _ in release.tested_rounds(ROUNDS, SETTINGS):
        working = CASES[case](working, releases[-1])
        outcome = test(working, releases, random)
        if outcome == "RELEASE":
            releases.append(working)
        elif outcome == "ROLLBACK":
            working = releases[-1]
    return releases


def main(runs: int) -> None:
    print("| Each candidate's C_ind is | Runs that broke the bound | Releases a run | Mean rise of the last |")
    with ProcessPoolExecutor() as pool:
        for place, case in enumerate(CASES):
            made = list(pool.map(partial(run, case), range(runs // 4 if place else runs), chunksize=10))
            broken = sum(max(each) > START + SETTINGS.margin_c_ind + 1e-9 for each in made)
            count, rise = fmean(len(each) - 1 for each in made), fmean(each[-1] - START for each in made)
            print(f"| {case} | {broken} of {len(made):,} | {count:.1f} | {rise:.3f} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
