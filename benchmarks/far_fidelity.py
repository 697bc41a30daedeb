"""The twin beside MetaDrive, far from where it was fitted: in other vehicles, and out of distribution.

python benchmarks/far_fidelity.py [light|heavy|moderate|severe]...

It is the last part of `fleetgate twin check`, for the driver `pretrained` alone.
"""

import sys

from fleetgate.core.pool import WorkerPool
from fleetgate.core.processes import available_cores
from fleetgate.federation.config_file import with_overrides
from fleetgate.lab import fidelity
from fleetgate.policy.model import read_model
from fleetgate.sim.driving.shipped import SHIPPED_MODELS

# The suite, and the vehicle.
CASES = {
    "light": ("train", "light"),
    "heavy": ("train", "heavy"),
    "moderate": ("moderate", "medium"),
    "severe": ("severe", "medium"),
}
IN_METADRIVE, IN_TWIN = 816, 12_000  # which both 3 and 16 scenarios can share


def main(cases: list[str]) -> None:
    model = read_model(SHIPPED_MODELS["pretrained"])
    for case in cases:
        name, vehicle = CASES[case]
        config = with_overrides({"namespace": "development", "driving": {"vehicle": vehicle}}, [])
        suite = fidelity.held_out(config, name)
        with WorkerPool(available_cores(), config.operation) as pool:
            each = (episodes // len(suite.scenarios) for episodes in (IN_METADRIVE, IN_TWIN))
            found = fidelity.Check(config, pool, suite, *each).outcomes(model, lambda _: None)
        for engine in ("metadrive", "twin"):
            print(f"| {case} | {engine} | {' | '.join(f'{100 * found[engine][x]:.1f}' for x in fidelity.RATES)} |")
        paired = found["paired_gap"]
        gaps = (
            "{:+.1f} [{:.1f}, {:.1f}]".format(*(100 * y for y in (paired[x], *paired["intervals_95"][x])))
            for x in fidelity.RATES
        )
        print(f"| {case} | paired gap | {' | '.join(gaps)} | {found['same_outcome']:.0%} end alike", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
