"""The label that a round would have had with fewer accept episodes."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fleetgate.aggregate.acceptance import Candidate, Label, Rollouts
from fleetgate.aggregate.acceptance.pass_test import decide, pass_test
from fleetgate.aggregate.settings import AcceptanceSettings

MAX_SUBSETS = 8


def sizes(n_eval: int, scenarios: int) -> list[int]:
    """Two episodes a scenario, doubled up to n_eval, and n_eval itself."""
    doubled = (scenarios * 2**power for power in range(1, n_eval.bit_length()))
    return [*(size for size in doubled if size < n_eval), n_eval]


def subsets(scenarios: Sequence[str], size: int) -> list[NDArray[np.intp]]:
    """Disjoint, and split equally over the scenarios. The first is what a run with this n_eval would have driven."""
    names = np.array(scenarios)
    places = np.array([np.flatnonzero(names == name) for name in dict.fromkeys(scenarios)])
    each = size // len(places)
    return [places[:, i * each : (i + 1) * each].ravel() for i in range(min(len(names) // size, MAX_SUBSETS))]


def relabel(
    rollouts: Mapping[str, Rollouts],
    subset: NDArray[np.intp],
    r_scale: float,
    collapsed: bool,
    settings: AcceptanceSettings,
) -> Label:
    """`rollouts` has prev and avg, and agg unless the arm is FedAvg."""
    kept = {name: Rollouts(r.rewards[subset], r.unsafe[subset], r.hard[subset]) for name, r in rollouts.items()}
    previous = kept.pop(Candidate.PREVIOUS)
    verdicts = {name: pass_test(own, previous, r_scale, settings) for name, own in kept.items()}
    return decide(verdicts.get(Candidate.AGGREGATE), verdicts[Candidate.AVERAGE], collapsed)[0]
